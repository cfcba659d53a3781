# SPDX-License-Identifier: GPL-2.0
"""SRP and iSER, against the kernel's SCSI target. The first side of a pairing is the initiator."""

from pathlib import Path

import pytest
from harness.process import Process, run, wait_until

from consumers.storage import CONFIGFS, QUICK_WITHOUT_C, ScsiTarget, compare_blocks, wait_for_disk

pytestmark = pytest.mark.parametrize("pairing", QUICK_WITHOUT_C)

SRP_PORT = 5555
IQN = "iqn.2026-01.org.example:disk"


def log_out_of_srp(client):
    for port in Path("/sys/class/srp_remote_ports").iterdir():
        (port / "delete").write_text("1")
    # Some kernels remove the port first, and crash if the target then disconnects before they do.
    wait_until(
        lambda: "type RC" not in run("rdma", "resource", "show", "qp", "link", client).output,
        "the logout",
        60,
    )
    wait_until(lambda: not any(Path("/sys/class/srp_remote_ports").iterdir()), "the port to go", 60)


def test_srp(disk, fabric, modules):
    run("modprobe", "-a", "sd_mod", "target_core_iblock")
    modules("ib_srpt")
    modules("ib_srp")
    client, server = fabric.client, fabric.server
    with ScsiTarget() as target:
        target.folder("srpt", {"discovery_auth/rdma_cm_port": SRP_PORT})
        port = target.folder("srpt/0x" + server.device.port("gids/0").replace(":", ""))
        group = target.folder(port / "tpgt_1")
        lun = target.export(group, disk)
        port_id = "0x" + client.device.port("gids/0").replace(":", "")[16:].zfill(32)
        initiator = target.folder(group / "acls" / port_id)
        target.link(target.folder(initiator / "lun_0") / "disk", lun)
        (group / "enable").write_text("1")

        guid = Path("/sys/module/ib_srpt/parameters/srpt_service_guid").read_text().strip()[2:]
        target.callback(log_out_of_srp, client.device)
        Path(f"/sys/class/infiniband_srp/srp-{client.device}-1/add_target").write_text(
            f"id_ext={guid},ioc_guid={guid},src={client.ip},dest={server.ip}:{SRP_PORT}"
        )
        compare_blocks(fabric, wait_for_disk(target.MODEL), disk)


def test_iser(disk, fabric, modules, tmp_path):
    run("modprobe", "-a", "sd_mod", "target_core_iblock")
    modules("ib_isert")
    modules("ib_iser")
    portal = f"{fabric.server.ip}:3260"
    with ScsiTarget() as target:
        target.folder(CONFIGFS / "target/iscsi")
        target.folder(f"iscsi/{IQN}")
        open_to_all = {
            "attrib/authentication": 0,
            "attrib/generate_node_acls": 1,
            "attrib/demo_mode_write_protect": 0,
        }
        group = target.folder(f"iscsi/{IQN}/tpgt_1", open_to_all)
        target.export(group, disk)
        target.folder(group / "np" / portal, {"iser": 1})
        (group / "enable").write_text("1")

        name = tmp_path / "initiator"
        name.write_text("InitiatorName=iqn.2026-01.org.example:client\n")
        daemon = target.enter_context(Process("iscsid", "--foreground", "--initiatorname", name))
        daemon.wait_for(lambda: "@ISCSIADM" in Path("/proc/net/unix").read_text(), "its socket")
        node = ["iscsiadm", "--mode=node", "--targetname", IQN, "--portal", portal, "-I", "iser"]
        run(*node, "--op=new")
        target.callback(run, *node, "--op=delete")
        run(*node, "--login")
        target.callback(run, *node, "--logout")
        compare_blocks(fabric, wait_for_disk(target.MODEL), disk)
