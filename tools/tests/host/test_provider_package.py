# SPDX-License-Identifier: GPL-2.0
"""The provider's package, under the real dpkg, in a root that has only rdma-core's stock provider.

What libibverbs makes of each arrangement of files is in the in-VM test_provider.py.
"""

import subprocess
from pathlib import Path

import pytest
from conftest import CHECKOUT

pytestmark = pytest.mark.timeout(600)

(INSTALLED,) = Path("/usr/lib").glob("*/libibverbs/librxe-rdmav*.so")
FOLDER, NAME = INSTALLED.parent.relative_to("/"), INSTALLED.name
LATER = "librxe-rdmav999.so"


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("provider")
    subprocess.run([CHECKOUT / "scripts/build-provider-deb", folder], check=True)
    return next(folder.glob("*.deb"))


class Root:
    def __init__(self, path):
        self._work, self._path = path, path / "root"
        (self._path / "var/lib/dpkg").mkdir(parents=True)

    def dpkg(self, *argv):
        options = [f"--root={self._path}", "--force-script-chrootless", f"--log={self._work}/log"]
        subprocess.run(["dpkg", *options, "--ignore-depends=libc6,libgcc-s1", *argv], check=True)

    def install_rdma_core(self, version, name):
        """Its stock provider is a file that holds the version."""
        for package in ("libibverbs1", "ibverbs-providers"):
            tree = self._work / f"{package}_{version}"
            (tree / "DEBIAN").mkdir(parents=True)
            (tree / "DEBIAN/control").write_text(
                f"Package: {package}\nVersion: {version}\nArchitecture: all\n"
                "Maintainer: nobody\nDescription: a stand-in\n"
            )
            if package == "ibverbs-providers":
                (tree / FOLDER).mkdir(parents=True)
                (tree / FOLDER / name).write_text(version)
            subprocess.run(["dpkg-deb", "--build", tree], check=True)
            self.dpkg("--install", f"{tree}.deb")

    def providers(self):
        contents = {file.name: file.read_bytes() for file in (self._path / FOLDER).iterdir()}
        return {name: "ours" if b"rust_rxe" in it else it.decode() for name, it in contents.items()}

    def remove_ours(self, package):
        self.dpkg("--purge", package.name.partition("_")[0])
        assert (self._path / "var/lib/dpkg/diversions").read_text() == ""


@pytest.fixture
def root(ours, tmp_path):
    root = Root(tmp_path)
    root.install_rdma_core("56.1", NAME)
    root.dpkg("--install", ours)
    return root


def test_installing_twice_and_removing_leaves_what_was_there(root, ours):
    root.dpkg("--install", ours)
    assert root.providers() == {NAME: "ours", f"{NAME}.stock": "56.1"}
    root.remove_ours(ours)
    assert root.providers() == {NAME: "56.1"}


def test_an_upgrade_with_the_same_interface_renews_the_displaced_provider(root, ours):
    root.install_rdma_core("56.2", NAME)
    assert root.providers() == {NAME: "ours", f"{NAME}.stock": "56.2"}
    root.remove_ours(ours)
    assert root.providers() == {NAME: "56.2"}


def test_an_upgrade_to_another_interface_gets_its_own_provider(root, ours):
    root.install_rdma_core("999.0", LATER)
    assert root.providers() == {NAME: "ours", LATER: "999.0"}
    root.dpkg("--configure", "--pending")
    root.remove_ours(ours)
    assert root.providers() == {LATER: "999.0"}
