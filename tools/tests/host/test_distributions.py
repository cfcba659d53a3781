# SPDX-License-Identifier: GPL-2.0
"""Plain `make` on Debian, Ubuntu and Arch: the tools that it picks, and what it asks for.

Ubuntu's and Arch's trees are arranged here as their packages arrange them, from Debian's kernel.
"""

import shutil

import pytest

OTHER_RUSTC = "rustc 1.91.1 (ed61e7d7e 2025-11-07) (built from a source tarball)"
ARCH_RUSTC = "rustc 1.98.1 (48a229cea 2026-09-01) (Arch Linux rust 1:1.98.1-1)"
ARM64 = {"X86_64": None, "ARM64": "y"}
GCC_9 = {"GCC_VERSION": "90500", "CC_VERSION_TEXT": '"x86_64-linux-gnu-gcc-9 (Ubuntu) 9.5.0"'}


@pytest.fixture
def refusal(checkout_there):
    def refusal(*targets, **variables):
        result = checkout_there.make(*targets, **variables)
        said = [line for line in result.stderr.splitlines() if not line.startswith("make")]
        assert result.returncode != 0 and len(said) == 1, result.stderr
        return said[0].removeprefix("error: ")

    return refusal


@pytest.fixture
def chosen(checkout_there):
    def chosen(**variables):
        result = checkout_there.make(**variables)
        assert result.returncode == 0, result.stderr
        return dict(word.split("=") for word in result.stdout.split())

    return chosen


def hwe(system):
    """The link dangles, and the default compilers are too old."""
    system.ubuntu(source="linux-hwe-7.3", real=True)
    assert not (system.headers / "rust").exists()
    for tool, versioned, old in (("rustc", "1.85", "1.75.0"), ("bindgen", "0.71", "0.66.1")):
        shutil.copy(f"/usr/bin/{tool}", system.folder / f"bin/{tool}-{versioned}")
        system.claim(f"usr/bin/{tool}", f"{tool} {old}")


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "arrange",
    [
        hwe,
        pytest.param(lambda system: system.ubuntu(real=True), id="ubuntu", marks=pytest.mark.slow),
        pytest.param(lambda system: system.arch(real=True), id="arch", marks=pytest.mark.slow),
    ],
)
def test_the_module_builds_from_headers_and_metadata(system, checkout_there, arrange):
    arrange(system)
    result = checkout_there.make()
    assert result.returncode == 0, result.stderr
    assert checkout_there.run("modinfo", "-F", "name", "rust_rxe.ko").stdout == "rust_rxe\n"


@pytest.mark.parametrize("path", ["debian", "ubuntu", "arch", "KDIR"])
def test_an_unsupported_kernel_gets_one_sentence(system, refusal, path):
    getattr(system, path, system.arch)()
    variables = {"KDIR": system.headers} if path == "KDIR" else {}
    supported = (system.headers / ".config").read_text()
    for change, cause in (
        ({"version": "6.17.13"}, "needs Linux 6.18 or later, not 6.17.13"),
        ({"version": "6.9.0"}, "needs Linux 6.18 or later, not 6.9.0"),
        ({"RUST": None}, "has no Rust support"),
        ({"INFINIBAND_ON_DEMAND_PAGING": None}, "lacks CONFIG_INFINIBAND_ON_DEMAND_PAGING,"),
        ({"PREEMPT_RT": "y"}, "is a real-time kernel"),
        ({"X86_64": None, "RISCV": "y"}, "neither x86-64 nor arm64"),
    ):
        (system.headers / ".config").write_text(supported)
        system.configure(**change)
        said = refusal(**variables)
        assert cause in said and ". " not in said


@pytest.mark.parametrize("version", ["6.18.0", "7.10.1", "10.0.0-rc1"])
def test_the_oldest_series_and_newer_ones_are_tried(system, chosen, version):
    system.arch()
    system.configure(version)
    assert chosen()["ARCH"] == "x86"


@pytest.mark.parametrize(
    ("os_release", "release", "advice"),
    [
        ("ID=debian", "7.2.9+deb14-arm64", "Run: apt install linux-headers-7.2.9+deb14-arm64"),
        ("ID=debian", "6.12.5+deb13-amd64", "needs Linux 6.18 or later, not 6.12.5+deb13-amd64"),
        ("ID=ubuntu", "7.0.0-9-generic", "Run: apt install linux-headers-7.0.0-9-generic"),
        ('ID=pop\nID_LIKE="ubuntu debian"', "7.0.0-9-generic", "apt install linux-headers-7.0.0-9"),
        ("ID=ubuntu", "7.3.0-mine", "Name its tree with KDIR="),
        ("ID=fedora", "7.3.0-200.fc44.x86_64", "Name its tree with KDIR="),
    ],
)
def test_missing_headers(system, refusal, os_release, release, advice):
    system.boot(os_release, release)
    assert advice in refusal()


def test_headers_without_metadata_on_another_distribution(system, refusal):
    system.ubuntu(metadata=False)
    (system.folder / "etc/os-release").write_text("ID=other\n")
    assert "lack its Rust metadata" in refusal()


def test_editors_need_more_than_metadata(system, refusal):
    system.arch()
    assert "editors need the kernel's Rust sources" in refusal("rust-analyzer")


@pytest.mark.parametrize(
    ("release", "source"),
    [("6.18.15+deb13-amd64", "linux-source-6.18"), ("7.12.1+deb14-amd64", "linux-source-7.12")],
)
def test_debian_asks_for_the_kernels_source(system, refusal, release, source):
    system.debian(release)
    system.record(source, "10-1")
    system.record("flex", None)
    assert refusal().endswith(f"Run: apt install {source}=9-1 flex")


def test_debian_asks_for_the_kernels_rustc_and_not_the_newest(system, refusal):
    system.debian()
    system.configure(RUSTC_VERSION_TEXT=f'"{OTHER_RUSTC}"')
    system.offer("rustc=1.99.1+dfsg1-1", "rustc=1.91.1+dfsg1-2", "rustc=1.85.1+dfsg1-1")
    line = " ".join(f"{name}=1.91.1+dfsg1-2" for name in ("rustc", "libstd-rust-dev", "rust-src"))
    assert refusal().endswith(f"Run: apt install {line}")
    system.offer("rustc=1.99.1+dfsg1-1", "rustc=1.91.10+dfsg1-1")
    assert "built by rustc 1.91.1, which apt does not offer" in refusal()


def test_debian_asks_for_the_library_source_of_that_rustc(system, refusal):
    system.debian()
    system.record("rustc", "1.85.1+dfsg1-1")
    system.record("rust-src", "1.99.1+dfsg1-1")
    assert refusal().endswith("Run: apt install rust-src=1.85.1+dfsg1-1")


def test_debian_needs_no_source_once_the_tree_is_made(system, chosen):
    system.debian()
    system.record("linux-source-7.3", None)
    (system.headers / "Module.symvers").write_text("symbols")
    tree = system.folder / ".cache/rust_rxe" / system.release / "build"
    shutil.copytree(system.headers, tree)
    (tree / "rust").mkdir()
    (tree / "rust/libkernel.rmeta").touch()
    assert chosen()["RUSTC"] == "rustc"


def test_ubuntu_asks_for_everything_in_one_line(system, refusal):
    system.ubuntu(source="linux-hwe-7.3", metadata=False)
    system.configure(RUSTC_VERSION_TEXT=f'"{OTHER_RUSTC}"', **GCC_9)
    system.claim("usr/bin/bindgen", "bindgen 0.66.1")
    system.offer("bindgen-0.71=1")
    line = "linux-lib-rust-7.3.0-5-generic rustc-1.91 gcc-9 bindgen-0.71"
    assert refusal().endswith(f"Run: apt install {line}")


def test_ubuntu_asks_for_the_metadata_by_the_name_that_apt_knows(system, refusal):
    system.ubuntu(source="linux-oem", metadata=False)
    system.offer("linux-oem-lib-rust-7.3.0-5-generic=1")
    assert refusal().endswith("Run: apt install linux-oem-lib-rust-7.3.0-5-generic")


def test_ubuntu_has_no_metadata_for_arm64(system, refusal):
    system.ubuntu(metadata=False, machine="aarch64")
    system.configure(**ARM64)
    assert "Ubuntu has no package of Rust metadata" in refusal()


def test_ubuntus_versioned_compilers_are_chosen(system, chosen):
    system.ubuntu()
    system.configure(RUSTC_VERSION_TEXT=f'"{OTHER_RUSTC}"', **GCC_9)
    system.configure(BINDGEN_VERSION_TEXT='"bindgen 0.65.1"')
    system.claim("usr/bin/bindgen", "bindgen 0.66.1")
    for version in ("0.65", "0.71"):
        system.claim(f"bin/bindgen-{version}", f"bindgen {version}.1")
    system.claim("bin/rustc-1.91", OTHER_RUSTC)
    system.claim("bin/x86_64-linux-gnu-gcc-9", "x86_64-linux-gnu-gcc-9 (Ubuntu) 9.5.0")
    tools = chosen()
    assert (tools["RUSTC"], tools["BINDGEN"]) == ("rustc-1.91", "bindgen-0.71")
    assert (tools["CC"], tools["RUSTFLAGS_MODULE"]) == ("x86_64-linux-gnu-gcc-9", "")


def test_ubuntus_rustc_has_had_a_point_release(system, refusal):
    system.ubuntu()
    system.configure(RUSTC_VERSION_TEXT=f'"{OTHER_RUSTC}"')
    system.claim("bin/rustc-1.91", OTHER_RUSTC.replace("1.91.1", "1.91.2"))
    system.record("rustc-1.91", "1.91.2")
    assert f"built by another rustc, '{OTHER_RUSTC}'" in refusal()


def test_arch_asks_for_the_headers_of_the_running_kernel(system, refusal):
    system.arch()
    shutil.rmtree(system.headers)
    assert refusal().endswith("Run: pacman -S linux-lts-headers")
    shutil.rmtree(system.modules)
    assert "reboot" in refusal()


@pytest.mark.parametrize(
    ("offered", "line"),
    [
        ("1:1.98.1-1", "pacman -S rust rust-bindgen"),
        ("1:1.99.0-1", "pacman -U /var/cache/pacman/pkg/rust-1:1.98.1-1-x86_64.pkg.tar.zst"),
    ],
)
def test_arch_asks_for_the_kernels_rustc(system, refusal, offered, line):
    system.arch()
    system.configure(RUSTC_VERSION_TEXT=f'"{ARCH_RUSTC}"')
    system.program("usr/bin/bindgen", "exit 127")
    system.claim("bin/pacman", f"Name            : rust\nVersion         : {offered}")
    assert refusal().endswith(f"Run: {line}")


def test_the_distributions_rustc_is_found_behind_another(system, chosen):
    system.arch()
    system.claim("bin/rustc", OTHER_RUSTC)
    assert chosen()["RUSTC"] == "/usr/bin/rustc"


def test_rustups_toolchains_are_searched(system, chosen):
    system.arch()
    system.configure(RUSTC_VERSION_TEXT=f'"{OTHER_RUSTC}"')
    system.claim(".rustup/toolchains/stable/bin/rustc", OTHER_RUSTC)
    assert chosen()["RUSTC"].endswith("/toolchains/stable/bin/rustc")


def test_a_tool_that_the_user_names_is_used_or_refused(system, chosen, refusal):
    system.arch()
    system.claim("bin/mine", OTHER_RUSTC)
    assert f"'mine' is '{OTHER_RUSTC}'" in refusal(RUSTC="mine")
    assert "needs bindgen 0.71 or later" in refusal(BINDGEN="absent")
    system.configure(RUSTC_VERSION_TEXT=f'"{OTHER_RUSTC}"')
    assert chosen(RUSTC="mine")["RUSTC"] == "mine"
    system.claim("bin/a;b", OTHER_RUSTC)
    assert "Kbuild cannot work in 'a;b'" in refusal(RUSTC="a;b")


@pytest.mark.parametrize(
    ("machine", "options", "variables", "arch", "prefix"),
    [
        ("x86_64", ARM64, {}, "arm64", "aarch64-linux-gnu-"),
        ("x86_64", ARM64, {"ARCH": "", "CROSS_COMPILE": ""}, "arm64", "aarch64-linux-gnu-"),
        ("x86_64", ARM64, {"ARCH": "arm64", "CROSS_COMPILE": "mine-"}, "arm64", "mine-"),
        ("aarch64", ARM64, {}, "arm64", ""),
        ("aarch64", {}, {}, "x86", "x86_64-linux-gnu-"),
    ],
)
def test_the_tree_decides_the_architecture(
    system, chosen, machine, options, variables, arch, prefix
):
    system.ubuntu(machine=machine)
    system.configure(CC_VERSION_TEXT='"gcc (GCC) 14.2.0"', GCC_VERSION="140200", **options)
    system.claim(f"bin/{prefix}gcc", "gcc (GCC) 14.2.0")
    tools = chosen(KDIR=system.headers, **variables)
    assert (tools["ARCH"], tools["CROSS_COMPILE"], tools["CC"]) == (arch, prefix, f"{prefix}gcc")


def test_a_tree_that_clang_built_needs_no_cross_compiler(system, chosen):
    system.arch()
    system.configure(CC_IS_CLANG="y", CC_IS_GCC=None, GCC_VERSION="0", **ARM64)
    tools = chosen(KDIR=system.headers)
    assert (tools["ARCH"], tools["LLVM"], tools["CROSS_COMPILE"]) == ("arm64", "1", "")


def test_an_architecture_or_a_prefix_that_does_not_fit(system, refusal):
    system.arch()
    tree = system.headers
    said = refusal(KDIR=tree, ARCH="arm64")
    assert said == f"ARCH is 'arm64', but the kernel in '{tree}' is for x86_64"
    assert "needs absent-gcc" in refusal(KDIR=tree, CROSS_COMPILE="absent-")
