# SPDX-License-Identifier: GPL-2.0
"""Both ways to install, each on a new Debian machine, which is then booted."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

CHECKOUT = Path(__file__).parents[3]
RELEASE = Path("/opt/rust_rxe/release").read_text().strip()
SECOND_RELEASE = RELEASE.replace("-amd64", "-cloud-amd64")
BASE = "systemd-sysv udev kmod initramfs-tools iproute2 rdma-core ibverbs-providers rdmacm-utils"
APT = ("apt-get", "install", "-y", "-q")

_ENTER = """
for path in /dev /proc /sys; do mount --rbind $path "$0$path"; done
exec chroot "$0" env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root \
    DEBIAN_FRONTEND=noninteractive ${http_proxy:+"http_proxy=$http_proxy"} "$@"
"""


def run(*argv, check=True, **options):
    result = subprocess.run(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    output = result.stdout.decode(errors="replace")
    assert not check or result.returncode == 0, output[-6000:]
    return output


class Machine:
    def __init__(self, root):
        self.root = root

    def run(self, *argv, check=True):
        return run("unshare", "--mount", "sh", "-ec", _ENTER, self.root, *argv, check=check)

    def install_kernel(self, release):
        packages = (f"linux-image-{release}", f"linux-headers-{release}")
        return self.run(*APT, "-t", "trixie-backports", *packages)

    def follow_advice(self, said):
        self.run(*APT, *re.search(r"Run: apt install (.*)", said)[1].split())

    def ping_after_boot(self, release):
        """The shipped unit adds the link, and that loads the module."""
        self.run("systemctl", "enable", "rust_rxe@eth0")
        shutil.copy(Path(__file__).with_name("first-boot"), self.root / "etc/rc.local")
        disk, boot = self.root.with_name("disk"), self.root / "boot"
        run("mkfs.ext4", "-Fq", "-d", self.root, disk, "8G")
        console = run(
            *("timeout", "600", "qemu-system-x86_64", "-nographic", "-no-reboot", "-nic", "none"),
            *("-cpu", "max,-erms,-fsrm", "-smp", "2", "-m", "1G"),
            *("-drive", f"file={disk},format=raw,if=virtio"),
            *("-kernel", boot / f"vmlinuz-{release}", "-initrd", boot / f"initrd.img-{release}"),
            "-append",
            "root=/dev/vda rw console=ttyS0 quiet panic=-1 systemd.mask=serial-getty@ttyS0.service",
        )
        disk.unlink()
        assert "link rxe_eth0/1 state ACTIVE" in console, console
        assert console.count("ping data: rdma-ping-") == 3 and "mismatch" not in console, console


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    root = tmp_path_factory.mktemp("pristine") / "root"
    run(
        *("unshare", "--mount", "mmdebstrap", "--variant=apt", "--mode=root", f"--include={BASE}"),
        *("--dpkgopt=force-unsafe-io", "--skip=cleanup/apt/lists", "trixie", root),
        *("/etc/apt/sources.list", "/etc/apt/sources.list.d/backports.list"),
    )
    Machine(root).install_kernel(RELEASE)
    yield root
    run("rm", "-rf", "--one-file-system", root)


@pytest.fixture
def machine(pristine, tmp_path):
    root = tmp_path / "root"
    run("cp", "-a", pristine, root)
    yield Machine(root)
    run("rm", "-rf", "--one-file-system", root)


def test_the_package(machine, package):
    shutil.copy(package, machine.root / "package.deb")
    machine.follow_advice(machine.run(*APT, "--no-install-recommends", "/package.deb"))
    machine.run("dkms", "autoinstall", "-k", RELEASE)
    assert "DKMS" in machine.run("modinfo", "-k", RELEASE, "-Fsigner", "rust_rxe")
    machine.ping_after_boot(RELEASE)

    machine.install_kernel(SECOND_RELEASE)
    machine.ping_after_boot(SECOND_RELEASE)

    real_time = RELEASE.replace("-amd64", "-rt-amd64")
    said = machine.run(*APT, "-t", "trixie-backports", f"linux-headers-{real_time}")
    assert f"rust_rxe is not built for Linux {real_time}" in said


def test_a_clone(machine, tmp_path):
    (tmp_path / "gitconfig").write_text("[safe]\ndirectory = *\n")
    trusting = {**os.environ, "GIT_CONFIG_GLOBAL": tmp_path / "gitconfig"}
    run("git", "clone", CHECKOUT.as_uri(), machine.root / "clone", env=trusting)
    uname = machine.root / "usr/local/bin/uname"
    uname.write_text(f'#!/bin/sh\n[ "$1" = -r ] || exec /bin/uname "$@"\necho {RELEASE}\n')
    uname.chmod(0o755)
    machine.run(*APT, "make")

    machine.follow_advice(machine.run("make", "-C", "/clone", check=False))
    assert "Preparing a tree" in machine.run("make", "-C", "/clone")
    assert "Preparing a tree" not in machine.run("make", "-C", "/clone", "module", "install")
    uname.unlink()
    shutil.rmtree(machine.root / "root/.cache")
    machine.ping_after_boot(RELEASE)
