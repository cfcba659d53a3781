# SPDX-License-Identifier: GPL-2.0
"""The installed module: loading by itself, and standing in for the C driver."""

import platform
import re
import shutil
from pathlib import Path

import pytest
from harness import programs
from harness.kernel import RUST, C, is_loaded
from harness.process import run

PACKAGING = Path(__file__).parents[3] / "packaging"
SELFTESTS = Path("/opt/rust_rxe/stock/source/tools/testing/selftests")
# depmod over all of the kernel's modules would take minutes here.
NEEDED = ("rdma_rxe", "rdma_ucm", "tun", "veth", "dummy")


@pytest.fixture(scope="module")
def tree(lab, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("installed")
    modules = Path("lib/modules", platform.release())
    needs = run("modinfo", "-F", "depends", lab.module.path).output.strip().split(",")
    listed = run("modprobe", "--show-depends", "-a", *NEEDED, *needs).output
    (prefix / modules / "updates").mkdir(parents=True)
    for path in set(re.findall(r"^insmod (\S+)", listed, re.MULTILINE)):
        shutil.copy(path, prefix / modules)
    for path in (Path("/") / modules).glob("modules.builtin*"):
        shutil.copy(path, prefix / modules)
    shutil.copy(lab.module.path, prefix / modules / "updates/rust_rxe.ko")
    run("depmod", "-b", prefix)
    return prefix / modules, Path("/") / modules


@pytest.fixture
def installed(lab, tree):
    """Neither driver is loaded, and modprobe can find both."""
    lab.unload()
    run("modprobe", "-r", "rdma_rxe")
    run("modprobe", "rdma_ucm")
    run("mount", "--bind", *tree)
    yield
    run("umount", tree[1])
    lab.unload()


@pytest.fixture
def replacing(installed):
    link = Path("/etc/modprobe.d/replace-rxe.conf")
    link.symlink_to(PACKAGING / link.name)
    yield
    link.unlink()


def add_links(pair, link_type):
    for host in pair:
        host.run("rdma", "link", "add", f"auto{host.number}", "type", link_type, "netdev", "eth0")


def test_the_systemd_units_commands_load_the_module(installed, network):
    pair = network.pair(None, None)
    unit = (PACKAGING / "rust_rxe@.service").read_text().replace("%I", "eth0")
    start, stop = (re.search(f"^Exec{key}=-?(.*)", unit, re.M)[1] for key in ("Start", "Stop"))
    pair.a.run(*start.split())
    assert is_loaded(RUST)
    pair.b.add_device(RUST).gid_index(pair.b.ipv4)
    programs.rping(pair.a, pair.b)
    pair.a.run(*stop.split())
    assert "rxe_eth0" not in run("rdma", "link", "show").output


def test_the_c_drivers_commands_reach_this_driver(replacing, network):
    pair = network.pair(None, None)
    add_links(pair, C)
    assert is_loaded(RUST) and not is_loaded("rdma_rxe")
    programs.rping(pair.a, pair.b)

    run("modprobe", "-r", "rdma_rxe")
    assert not is_loaded(RUST)
    run("modprobe", "rdma_rxe")
    assert is_loaded(RUST) and not is_loaded("rdma_rxe")


def test_the_two_cannot_both_hold_the_link_type(installed, kernel_log):
    run("modprobe", "rdma_rxe")
    assert run("modprobe", RUST, "replace_rxe=1", check=False).status != 0
    assert [line for line in kernel_log.lines(RUST) if "rdma_rxe" in line]

    run("rmmod", "rdma_rxe")
    run("modprobe", RUST, "replace_rxe=1")
    assert run("modprobe", "rdma_rxe", check=False).status != 0 and not is_loaded("rdma_rxe")


def selftests():
    scripts = sorted(path.name for path in SELFTESTS.glob("rdma/*.sh"))
    assert scripts
    # That one makes six rounds of devices, with a hundred commands.
    return [pytest.param(s, marks=pytest.mark.slow if "names" in s else ()) for s in scripts]


@pytest.mark.parametrize("script", selftests())
def test_the_kernels_own_selftest(replacing, tmp_path, kernel_log, script):
    # With no udev, /dev/net/tun exists only while its module is loaded.
    run("modprobe", "tun")
    (tmp_path / "kselftest").symlink_to(SELFTESTS / "kselftest")
    (tmp_path / "rdma").mkdir()
    text = (SELFTESTS / "rdma" / script).read_text()
    changed = tmp_path / "rdma" / script
    changed.write_text(text.replace("1.1.1.", "203.0.113.").replace("2.2.2.", "198.51.100."))

    skipped = re.findall(
        r"^ok \d+ .*SKIP.*", run("bash", changed, timeout=170).output, re.MULTILINE
    )

    # Debian 13's `rdma` cannot move and rename in one command, whatever the driver.
    assert all("move with requested destination name" in line for line in skipped)
    assert not kernel_log.lines("rdma_rxe: loaded")
