# SPDX-License-Identifier: GPL-2.0
"""The recipe that prepares for blktests, and storage arranged as blktests arranges it.

Debian does not package blktests, so it is not run. It asks for the C driver by name, finds the
device's interface in `rdma link`, and puts both ends of a connection on that one device.
"""

import contextlib
from pathlib import Path

import pytest
from device.test_replacing import PACKAGING, tree  # noqa: F401
from harness import recipes
from harness.kernel import RUST, is_loaded
from harness.network import Device
from harness.process import run, wait_until
from harness.verbs import pattern

from consumers.storage import EXTENTS, ScsiTarget, read_direct, wait_for_disk, write_direct
from consumers.test_scsi import SRP_PORT, log_out_of_srp

pytestmark = pytest.mark.slow

NETDEV, ADDRESS = "storage0", "203.0.113.1"


@contextlib.contextmanager
def installed(modules, scratch):
    """The files of `make install`, in their places. Meanwhile modprobe finds few other modules."""
    (scratch / "rust_rxe").symlink_to(PACKAGING)
    with contextlib.ExitStack() as undo:
        for source, target in (modules, (scratch, "/usr/share")):
            run("mount", "--bind", source, target)
            undo.callback(run, "umount", target)
        undo.callback(Path("/etc/modprobe.d/replace-rxe.conf").unlink, missing_ok=True)
        yield


@pytest.fixture
def device(lab, tree, tmp_path):  # noqa: F811
    device = Device(f"{NETDEV}_rxe")
    lab.unload()
    run("modprobe", "-a", "rdma_rxe", "rdma_ucm")
    with contextlib.ExitStack() as undo:
        undo.callback(lab.unload)
        run("ip", "link", "add", NETDEV, "up", "type", "dummy")
        undo.callback(run, "ip", "link", "delete", NETDEV)
        run("ip", "address", "add", f"{ADDRESS}/24", "dev", NETDEV)
        with installed(tree, tmp_path):
            recipes.follow("Stand in for the C driver")
            run("modprobe", "rdma_rxe")
            run("rdma", "link", "add", device, "type", "rxe", "netdev", NETDEV)
        assert is_loaded(RUST) and not is_loaded("rdma_rxe")
        assert run("rdma", "link", "show", f"{device}/1").output.split()[-2:] == ["netdev", NETDEV]
        device.gid_index(ADDRESS)
        yield device
        run("rdma", "link", "delete", device)


@pytest.fixture
def fabric(device):
    """`modules` depends on this, so that the consumers are unloaded before the device goes."""


def compare_blocks(device, remote, backing):
    packets = device.counter("rcvd_pkts")
    for seed, (source, sink) in enumerate([(remote, backing), (backing, remote)]):
        for offset, length in EXTENTS:
            data = pattern(length, seed + offset)
            write_direct(source, offset, data)
            intact = read_direct(sink, offset, length) == data
            assert intact, f"{length} bytes written to {source} differ on {sink}"
    assert device.counter("rcvd_pkts") - packets >= 2 * sum(size for _, size in EXTENTS) // 1024


def test_nvme_within_one_device(disk, device, modules):
    modules("nvmet_rdma")
    modules("nvme_rdma")
    with contextlib.ExitStack() as undo:
        recipes.follow("Export a disk", SERVER=ADDRESS, DISK=disk)
        undo.callback(recipes.follow, "Withdraw the disk")
        recipes.follow("Connect to the disk", SERVER=ADDRESS)
        undo.callback(wait_until, lambda: not any(Path("/sys/class/nvme").iterdir()), "it to go")
        undo.callback(recipes.follow, "Disconnect from the disk")
        compare_blocks(device, wait_for_disk("Linux"), disk)


def test_srp_within_one_device(disk, device, modules):
    run("modprobe", "-a", "sd_mod", "target_core_iblock")
    modules("ib_srpt")
    modules("ib_srp", "ch_count=4", "indirect_sg_entries=2048")
    with ScsiTarget() as target:
        target.folder("srpt", {"discovery_auth/rdma_cm_port": SRP_PORT})
        port = target.folder("srpt/0x" + device.port("gids/0").replace(":", ""))
        group = target.folder(port / "tpgt_1")
        lun = target.export(group, disk)
        port_id = "0x" + device.port("gids/0").replace(":", "")[16:].zfill(32)
        initiator = target.folder(group / "acls" / port_id)
        target.link(target.folder(initiator / "lun_0") / "disk", lun)
        (group / "enable").write_text("1")

        guid = Path("/sys/module/ib_srpt/parameters/srpt_service_guid").read_text().strip()[2:]
        target.callback(log_out_of_srp, device)
        Path(f"/sys/class/infiniband_srp/srp-{device}-1/add_target").write_text(
            f"id_ext={guid},ioc_guid={guid},src={ADDRESS},dest={ADDRESS}:{SRP_PORT}"
        )
        compare_blocks(device, wait_for_disk(target.MODEL), disk)
