# SPDX-License-Identifier: GPL-2.0
"""`make KDIR=`, `make install` and their messages."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

PREPARED = Path("/opt/rust_rxe/stock/build")
MINIMAL = Path("/opt/rust_rxe/minimal")
RELEASE = Path("/opt/rust_rxe/release").read_text().strip()
AWKWARD = 'it\'s a "tree" $(shell touch ran) $(touch ran) `touch ran`; $HOME'


def tree(folder, config, metadata):
    (folder / "rust").mkdir(parents=True)
    (folder / ".config").write_text(config)
    if metadata:
        (folder / "rust/libkernel.rmeta").touch()
    return folder


def refusal(checkout, *targets, **variables):
    result = checkout.make(*targets, **variables)
    assert result.returncode != 0
    assert not list(checkout.path.rglob("ran")) and not list(checkout.path.rglob("*.ko"))
    return result.stderr


def test_a_tree_without_rust_support(checkout, tmp_path):
    kdir = tree(tmp_path / AWKWARD, "# CONFIG_RUST is not set\n", metadata=False)
    message = refusal(checkout, KDIR=kdir)
    assert f"'{kdir}' has no Rust support" in message and "CONFIG_RUST=y" in message


def test_debians_headers_lack_the_metadata(checkout):
    message = refusal(checkout, KDIR=f"/usr/src/linux-headers-{RELEASE}")
    assert "lacks its Rust metadata" in message and "prepare-kernel" in message


def test_a_tree_built_by_another_rustc(checkout, tmp_path):
    config = (MINIMAL / ".config").read_text()
    config = re.sub("(RUSTC_VERSION_TEXT=).*", r'\1"rustc 1.1.0 (other)"', config)
    message = refusal(checkout, KDIR=tree(tmp_path / AWKWARD, config, metadata=True))
    ours = subprocess.check_output(["rustc", "--version"], text=True).strip()
    assert "another rustc, 'rustc 1.1.0 (other)'" in message and ours in message


def test_a_folder_that_is_no_kernel_tree(checkout, tmp_path):
    assert "not a configured kernel tree" in refusal(checkout, KDIR=tmp_path)


def test_a_path_that_kbuild_would_take_for_code(checkout, tmp_path):
    kdir = tree(tmp_path / AWKWARD, (PREPARED / ".config").read_text(), metadata=True)
    assert "Kbuild cannot work in" in refusal(checkout, KDIR=kdir)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_prepared_tree_builds_the_module_and_describes_it_to_editors(checkout, monkeypatch):
    # A user need not have rustfmt, and without it bindgen writes one long line.
    monkeypatch.setenv("RUSTFMT", "/nonexistent")
    result = checkout.make("module", "rust-analyzer", KDIR=PREPARED)
    assert result.returncode == 0, result.stderr
    assert checkout.run("modinfo", "-F", "name", "rust_rxe.ko").stdout == "rust_rxe\n"
    crate = json.loads((checkout.path / "rust-project.json").read_text())["crates"][-1]
    assert Path(crate["root_module"]).exists() and Path(crate["env"]["RUST_RXE_BINDINGS"]).exists()


@pytest.mark.timeout(900)
def test_a_kernel_with_the_fewest_options_compiles_the_module(checkout):
    assert "CONFIG_TRACEPOINTS=y" not in (MINIMAL / ".config").read_text()
    # That kernel is not built, so there are no symbols to link against.
    objects = ("rust_rxe.o", "KRUSTFLAGS=-Dwarnings")
    result = checkout.run("scripts/kbuild", MINIMAL, ".", "build", *objects)
    assert result.returncode == 0, result.stderr
    assert (checkout.path / "build/rust_rxe.o").exists()


def test_install_and_uninstall(checkout, tmp_path, module):
    shutil.copy(module, checkout.path / "rust_rxe.ko")
    prefix = tmp_path / AWKWARD
    modules = prefix / "lib/modules" / RELEASE

    assert checkout.make("install", INSTALL_MOD_PATH=prefix).returncode == 0
    assert (modules / "updates/rust_rxe.ko").read_bytes() == module.read_bytes()
    assert (prefix / "usr/share/rust_rxe/replace-rxe.conf").exists()
    assert (prefix / "usr/local/lib/systemd/system/rust_rxe@.service").exists()
    assert "alias rdma-link-rust_rxe rust_rxe" in (modules / "modules.alias").read_text()

    assert checkout.make("uninstall", INSTALL_MOD_PATH=prefix).returncode == 0
    assert not list(prefix.rglob("*rust_rxe*"))
    assert "rust_rxe" not in (modules / "modules.alias").read_text()


def test_help_lists_every_target(checkout):
    makefile = (checkout.path / "Makefile").read_text().replace("\\\n", "")
    targets = re.search(r"^\.PHONY:(.*)", makefile, re.MULTILINE)[1].split()
    listed = [line.split()[0] for line in checkout.make("help").stdout.splitlines()]
    assert sorted(listed) == sorted(targets)
