# SPDX-License-Identifier: GPL-2.0
"""These tests run as root inside the build root, which stands in for a user's machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
PREPARED = Path("/opt/rust_rxe/stock/build")


def copy_checkout(destination):
    destination.mkdir()
    for name in ("Makefile", "Kbuild"):
        shutil.copy(CHECKOUT / name, destination)
    for name in ("rust_rxe", "scripts", "tools/ci", "tools/faults", "tools/packaging"):
        shutil.copytree(CHECKOUT / name, destination / name)
    return destination


class Checkout:
    """A copy of the project, and the user who runs `make` in it."""

    def __init__(self, path, prefix=()):
        self.path, self._prefix = path, prefix

    def run(self, *argv, stdin=""):
        return subprocess.run(
            [*self._prefix, *argv], cwd=self.path, input=stdin, capture_output=True, text=True
        )

    def under(self, *prefix):
        """The same, with that command in front of each."""
        return Checkout(self.path, (*prefix, *self._prefix))

    def make(self, *targets, **variables):
        return self.run("make", *targets, *(f"{name}={value}" for name, value in variables.items()))


@pytest.fixture(scope="session")
def module():
    """What `make test` has built for the stock kernel."""
    return Path(os.environ.get("MODULE") or CHECKOUT / "results/stock/rust_rxe.ko")


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    subprocess.run([CHECKOUT / "scripts/build-deb", folder], check=True)
    return next(folder.glob("*.deb"))


@pytest.fixture
def checkout(tmp_path):
    return Checkout(copy_checkout(tmp_path / "checkout"))


_PRETEND = """
set -e
folder=$1 && shift
for path in /usr/src /usr/lib/modules /etc/os-release /usr/bin/rustc /usr/bin/bindgen; do
    mount --bind "$folder$path" $path
done
exec env -i PATH="$folder/bin:/usr/sbin:/usr/bin" HOME="$folder" DPKG_ADMINDIR="$folder/dpkg" "$@"
"""

# Stands in for Kbuild, where only the choice of tools matters.
_RECORDING_MAKEFILE = """
modules:
\t@echo "ARCH=$(ARCH) CROSS_COMPILE=$(CROSS_COMPILE) CC=$(CC) LLVM=$(LLVM)"
\t@echo "RUSTC=$(RUSTC) BINDGEN=$(BINDGEN) RUSTFLAGS_MODULE=$(RUSTFLAGS_MODULE)"
\t@cp {module} $(MO)/rust_rxe.ko
"""


class System:
    """Another distribution, as far as a build can tell, in a mount namespace of its own.

    It starts with this root's compilers and list of packages, and with no kernel.
    """

    def __init__(self, folder, module):
        self.folder, self._module = folder, module
        self.prefix = ("unshare", "--mount", "sh", "-c", _PRETEND, "sh", folder)
        for name in ("bin", "dpkg", "etc", "usr/bin", "usr/src", "usr/lib/modules"):
            (folder / name).mkdir(parents=True)
        for name in ("etc/os-release", "usr/bin/rustc", "usr/bin/bindgen"):
            shutil.copy(f"/{name}", folder / name)
        shutil.copy("/var/lib/dpkg/status", folder / "dpkg")
        self.offer()

    def program(self, path, script):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / path).chmod(0o755)

    def claim(self, path, version):
        self.program(path, f"echo '{version}'")

    def offer(self, *packages):
        """What apt can install, each as NAME=VERSION."""
        lines = "".join(f"{package.replace('=', ' | ')} | main Packages\n" for package in packages)
        self.program("bin/apt-cache", f"printf '{lines}' | awk -v name=\"$2\" '$1 == name'")

    def record(self, package, version):
        """Tells dpkg that a package is installed, or with None that it is not."""
        status = self.folder / "dpkg/status"
        stanzas = status.read_text().strip().split("\n\n")
        stanzas = [stanza for stanza in stanzas if not stanza.startswith(f"Package: {package}\n")]
        if version:
            stanzas.append(
                f"Package: {package}\nStatus: install ok installed\nArchitecture: all\n"
                f"Version: {version}\nMaintainer: none\nDescription: none"
            )
        status.write_text("\n\n".join(stanzas) + "\n")

    def boot(self, os_release, release, machine="x86_64"):
        self.release = release
        self.modules = self.folder / "usr/lib/modules" / release
        self.modules.mkdir()
        (self.folder / "etc/os-release").write_text(os_release)
        answers = f'-r) echo {release} ;; -m) echo {machine} ;; *) exec /bin/uname "$@"'
        self.program("bin/uname", f"case $1 in {answers}; esac")

    def configure(self, version=None, **options):
        """Changes the headers' options. None turns one off."""
        config = (self.headers / ".config").read_text()
        if version:
            config = re.sub(r"\S+(?= Kernel Configuration)", version, config)
        for name, value in options.items():
            config = re.sub(f"(?m)^CONFIG_{name}=.*\n", "", config)
            config += f"CONFIG_{name}={value}\n" if value else ""
        (self.headers / ".config").write_text(config)

    def _install_headers(self, headers, real):
        self.headers = headers
        headers.mkdir(exist_ok=True)
        shutil.copy(PREPARED / ".config", headers)
        if not real:
            (headers / "include").mkdir()
            self.configure(JUMP_LABEL=None)
            (headers / "Makefile").write_text(_RECORDING_MAKEFILE.format(module=self._module))
            return
        # Source and generated files share one folder, and there is no Rust source in it.
        source = (PREPARED / "source").resolve()
        shared = ("include", "scripts", "arch/x86/include")
        for tree, parts in (
            (source, (*shared, "arch/x86/Makefile")),
            (PREPARED, (*shared, "tools")),
        ):
            for part in parts:
                (headers / part).parent.mkdir(parents=True, exist_ok=True)
                subprocess.run(["cp", "-asfT", tree / part, headers / part], check=True)
        shutil.copy(source / "Makefile", headers)
        shutil.copy(PREPARED / "Module.symvers", headers)

    def _install_metadata(self, folder, real):
        folder.mkdir(parents=True)
        (folder / "libkernel.rmeta").touch()
        for file in (*PREPARED.glob("rust/*.rmeta"), *PREPARED.glob("rust/*.so")) if real else ():
            shutil.copy(file, folder)

    def _install_deb_headers(self, real):
        name = f"linux-headers-{self.release}"
        self._install_headers(self.folder / "usr/src" / name, real)
        (self.modules / "build").symlink_to(f"/usr/src/{name}")

    def debian(self, release="7.3.8+deb13-amd64", machine="x86_64"):
        self.boot("ID=debian\n", release, machine)
        self._install_deb_headers(real=False)
        for package in (f"linux-headers-{release}", f"linux-source-{release.rsplit('.', 1)[0]}"):
            self.record(package, "9-1")

    def ubuntu(self, source="linux", metadata=True, real=False, machine="x86_64"):
        """The link is named after the kernel's source package, but the metadata's is not."""
        self.boot("ID=ubuntu\nID_LIKE=debian\n", "7.3.0-5-generic", machine)
        self._install_deb_headers(real)
        (self.headers / "rust").symlink_to(f"../{source}-lib-rust-{self.release}/rust")
        if metadata:
            self._install_metadata(
                self.folder / f"usr/src/linux-lib-rust-{self.release}/rust", real
            )
        if metadata and real:
            generated = self.folder / f"usr/src/linux-lib-rust-{self.release}/rust/kernel"
            shutil.copytree(PREPARED / "rust/kernel", generated)

    def arch(self, real=False):
        self.boot("ID=arch\n", "7.3.8-1-lts")
        (self.modules / "pkgbase").write_text("linux-lts\n")
        self._install_headers(self.modules / "build", real)
        self._install_metadata(self.headers / "rust", real)


@pytest.fixture
def system(tmp_path, module):
    return System(tmp_path / "system", module)


@pytest.fixture
def checkout_there(system, checkout):
    return Checkout(checkout.path, system.prefix)


# In a mount namespace of its own: the user exists and may use sudo, and the cache holds this root.
_AS_USER = """
set -e
folder=$1 && shift
mount --bind / "$folder/cache/root"
mount --bind "$folder/sudoers" /etc/sudoers
mount --bind "$folder/passwd" /etc/passwd
mount --bind "$folder/shadow" /etc/shadow
export RUST_RXE_CACHE="$folder/cache"
exec setpriv --reuid 4242 --regid 4242 --clear-groups "$@"
"""


@pytest.fixture
def users_checkout():
    """An ordinary user's, under a name that a careless script would take for code."""
    folder = Path(subprocess.check_output(["mktemp", "-d"], text=True).strip())
    folder.chmod(0o755)
    (folder / "cache/root").mkdir(parents=True)
    (folder / "sudoers").write_text("Defaults !fqdn\ntester ALL=(ALL) NOPASSWD:SETENV: ALL\n")
    (folder / "passwd").write_text("root:x:0:0::/root:/bin/sh\ntester:x:4242:4242::/:/bin/sh\n")
    (folder / "shadow").write_text("root:*:1::::::\ntester:*:1::::::\n")
    path = copy_checkout(folder / "my 'checkout' \"$HOME\" `id`")
    subprocess.run(["chown", "-R", "4242:4242", path], check=True)
    yield Checkout(path, ("unshare", "--mount", "sh", "-c", _AS_USER, "sh", folder))
    # rmdir cannot follow a mount into the build root.
    (folder / "cache/root").rmdir()
    shutil.rmtree(folder)
