# SPDX-License-Identifier: GPL-2.0
"""The DKMS package, unpacked in a folder of its own, under the real dkms."""

import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(1800)

RELEASE = Path("/opt/rust_rxe/release").read_text().strip()


def output(*argv):
    return subprocess.check_output(argv, text=True).strip()


class Dkms:
    def __init__(self, package, root):
        self.root = root
        output("dpkg-deb", "-x", package, root)
        (root / "dkms").mkdir()
        added = self.run("add", f"rust-rxe/{output('dpkg-deb', '-f', package, 'Version')}")
        assert added.returncode == 0, added.stdout

    def run(self, *argv):
        trees = {"dkmstree": "dkms", "sourcetree": "usr/src", "installtree": "modules"}
        options = [word for name, path in trees.items() for word in (f"--{name}", self.root / path)]
        return subprocess.run(
            ["dkms", *argv, *options], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def upgrade_to(self, release):
        """What the installation of a kernel's headers sets off."""
        (self.root / "modules" / release).mkdir(parents=True)
        (self.root / "modules" / release / "build").symlink_to(f"/usr/src/linux-headers-{RELEASE}")
        result = self.run("autoinstall", "-k", release)
        assert result.returncode == 0, result.stdout
        return result.stdout, list((self.root / "modules" / release).glob("updates/**/*.ko*"))


@pytest.fixture
def dkms(package, tmp_path):
    return Dkms(package, tmp_path)


def test_the_package_has_the_modules_version_and_enables_nothing(package, module):
    assert output("dpkg-deb", "-f", package, "Version") == output("modinfo", "-Fversion", module)
    files = output("dpkg-deb", "-c", package)
    assert "usr/share/rust_rxe/replace-rxe.conf" in files and "rust_rxe@.service" in files
    assert "modprobe.d" not in files


def test_an_unsupported_kernel_is_passed_over(dkms):
    said, built = dkms.upgrade_to("6.12.0+deb13-amd64")
    assert "rust_rxe supports Linux 7.3, not 6.12.0" in said and not built


def test_missing_source_is_named_and_breaks_no_upgrade(dkms, tmp_path, monkeypatch):
    stanzas = Path("/var/lib/dpkg/status").read_text().split("\n\n")
    kept = [stanza for stanza in stanzas if not stanza.startswith("Package: linux-source-")]
    (tmp_path / "dpkg").mkdir()
    (tmp_path / "dpkg/status").write_text("\n\n".join(kept))
    version = output("dpkg-query", "-Wf", "${Version}", f"linux-headers-{RELEASE}")
    monkeypatch.setenv("DPKG_ADMINDIR", os.fspath(tmp_path / "dpkg"))
    said, built = dkms.upgrade_to(RELEASE)
    assert f"apt install linux-source-7.3={version}\n" in said and not built
