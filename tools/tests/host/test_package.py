# SPDX-License-Identifier: GPL-2.0
"""The DKMS package, unpacked in a folder of its own, under the real dkms."""

import os
import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(1800)

RELEASE = Path("/opt/rust_rxe/release").read_text().strip()


def output(*argv):
    return subprocess.check_output(argv, text=True).strip()


class Dkms:
    def __init__(self, package, root, prefix=()):
        self.root, self._prefix = root, prefix
        output("dpkg-deb", "-x", package, root)
        (root / "dkms").mkdir()
        added = self.run("add", f"rust-rxe/{output('dpkg-deb', '-f', package, 'Version')}")
        assert added.returncode == 0, added.stdout

    def run(self, *argv):
        trees = {"dkmstree": "dkms", "sourcetree": "usr/src", "installtree": "modules"}
        options = [word for name, path in trees.items() for word in (f"--{name}", self.root / path)]
        return subprocess.run(
            [*self._prefix, "dkms", *argv, *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def upgrade_to(self, release, headers=f"/usr/src/linux-headers-{RELEASE}"):
        """What the installation of a kernel's headers sets off."""
        (self.root / "modules" / release).mkdir(parents=True)
        (self.root / "modules" / release / "build").symlink_to(headers)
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
    assert "rust_rxe needs Linux 6.18 or later, not 6.12.0" in said and not built


def test_missing_source_is_named_and_breaks_no_upgrade(dkms, tmp_path, monkeypatch):
    stanzas = Path("/var/lib/dpkg/status").read_text().split("\n\n")
    kept = [stanza for stanza in stanzas if not stanza.startswith("Package: linux-source-")]
    (tmp_path / "dpkg").mkdir()
    (tmp_path / "dpkg/status").write_text("\n\n".join(kept))
    version = output("dpkg-query", "-Wf", "${Version}", f"linux-headers-{RELEASE}")
    monkeypatch.setenv("DPKG_ADMINDIR", os.fspath(tmp_path / "dpkg"))
    said, built = dkms.upgrade_to(RELEASE)
    assert f"apt install linux-source-7.3={version}\n" in said and not built


def test_the_package_depends_on_nothing_that_only_debian_needs(package):
    depends = output("dpkg-deb", "-f", package, "Depends")
    assert not re.search("linux-source|rust-src|rustc", depends)
    # Ubuntu 24.04's own bindgen is too old.
    assert "bindgen (>= 0.71) | bindgen-0.71" in depends


def test_ubuntus_kernel_is_built_for(package, system, tmp_path):
    system.ubuntu(source="linux-hwe-7.3")
    dkms = Dkms(package, tmp_path / "root", (*system.prefix, "ARCH=riscv"))
    said, built = dkms.upgrade_to(system.release, system.headers)
    assert built, said


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "packages are missing. Run: apt install linux-lib-rust-7.3.0-5-generic\n"),
        ({"CRC32": None}, "Linux 7.3.0-5-generic lacks CONFIG_CRC32, which rust_rxe needs\n"),
    ],
)
def test_ubuntus_kernel_is_passed_over_with_the_reason(package, system, tmp_path, options, reason):
    system.ubuntu(metadata=False)
    system.configure(**options)
    dkms = Dkms(package, tmp_path / "root", system.prefix)
    said, built = dkms.upgrade_to(system.release, system.headers)
    assert f"rust_rxe is not built for Linux {system.release}: {reason}" in said and not built


# Runs a command in a copy of this root, whose changes go to the folder $0.
_IN_OVERLAY = """
mkdir -p "$0/upper" "$0/work" "$0/root"
mount -t overlay overlay -o "lowerdir=/,upperdir=$0/upper,workdir=$0/work" "$0/root"
for path in /dev /proc /sys /etc/resolv.conf; do mount --rbind $path "$0/root$path"; done
exec chroot "$0/root" env DEBIAN_FRONTEND=noninteractive "$@"
"""


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_installing_the_package_builds_for_every_installed_series(package, tmp_path):
    def run(*argv):
        return output("unshare", "--mount", "sh", "-ec", _IN_OVERLAY, tmp_path, *argv)

    run("sh", "-c", 'find /usr/lib/modules/* -prune ! -name "$0" -exec rm -r {} +', RELEASE)
    run("apt-get", "update", "-qq")
    flavour = re.escape(RELEASE[RELEASE.index("+") :])
    offered = run("apt-cache", "pkgnames", "linux-headers-7.2.")
    patches = re.findall(rf"(?m)^linux-headers-7\.2\.(\d+){flavour}$", offered)
    assert patches, "Debian no longer offers Linux 7.2"
    older = f"7.2.{max(patches, key=int)}+{RELEASE.partition('+')[2]}"
    version = run("apt-cache", "madison", f"linux-headers-{older}").split()[2]
    apt = ("apt-get", "install", "-yq", "--no-install-recommends")
    run(*apt, "-t", "trixie-backports", f"linux-headers-{older}", f"linux-source-7.2={version}")

    # The newest kernel runs, so DKMS by itself would leave the older one out.
    uname = f'#!/bin/sh\n[ "$1" = -r ] || exec /bin/uname.real "$@"\necho {RELEASE}\n'
    run("sh", "-c", 'cp /bin/uname /bin/uname.real && printf %s "$0" >/bin/uname', uname)
    said = run("sh", "-c", 'exec "$@" 2>&1', "sh", *apt, package)
    for release in (older, RELEASE):
        built = run("find", f"/usr/lib/modules/{release}", "-name", "rust_rxe.ko*")
        assert built, said
        assert run("modinfo", "-Fvermagic", built).split()[0] == release
