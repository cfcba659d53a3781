# SPDX-License-Identifier: GPL-2.0
"""NVMe over Fabrics, set up by the recipe. The first side of a pairing is the host."""

import json
import time
from pathlib import Path

import pytest
from harness import recipes
from harness.process import Process, run, wait_until
from harness.rules import Rules

from consumers.storage import CONFIGFS, compare_blocks, wait_for_disk

pytestmark = pytest.mark.debug

NQN = "nqn.2026-01.org.example:disk"
EXPORT = CONFIGFS / "nvmet/ports/1/subsystems" / NQN


class Host:
    def connect(self, fabric):
        recipes.follow("Connect to the disk", SERVER=fabric.server.ip)
        self.disk = wait_for_disk("Linux")
        (self.controller,) = Path("/sys/class/nvme").iterdir()

    def disconnect(self):
        recipes.follow("Disconnect from the disk")
        wait_until(lambda: not any(Path("/sys/class/nvme").iterdir()), "the controller to go")

    def is_live(self):
        return (self.controller / "state").read_text().strip() == "live"


@pytest.fixture
def use_srq():
    return False


@pytest.fixture
def host(disk, fabric, modules, use_srq):
    modules("nvmet_rdma", f"use_srq={use_srq:d}")
    modules("nvme_rdma")
    recipes.follow("Export a disk", SERVER=fabric.server.ip, DISK=disk)
    host = Host()
    try:
        host.connect(fabric)
        yield host
    finally:
        host.disconnect()
        recipes.follow("Withdraw the disk")


def start_fio(host, report, *options):
    """Random writes of many sizes at depth 128, each read back and checked."""
    return Process(
        *("fio", "--name=verify", f"--filename={host.disk}", "--ioengine=libaio", "--direct=1"),
        *("--rw=randwrite", "--bsrange=4k-64k", "--iodepth=128", "--size=12m", "--thread"),
        *("--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0"),
        *("--output-format=json", f"--output={report}", *options),
    )


def check_report(report):
    text = report.read_text()
    (job,) = json.loads(text[text.index("{") :])["jobs"]
    assert job["error"] == 0
    assert job["read"]["io_bytes"] > 0
    return job


def wait_for_load(fabric, fio):
    packets = fabric.packets()
    fio.wait_for(lambda: fabric.packets() > packets + 500, "traffic", 60)


def survive(host, fabric, disk, report, *disruptions):
    """fio sees no error and no wrong byte, whatever happens meanwhile."""
    stop = report.with_suffix(".stop")
    fio = start_fio(
        host, report, "--loops=100000", "--verify_backlog=256", f"--trigger-file={stop}"
    )
    for disrupt in disruptions:
        wait_for_load(fabric, fio)
        disrupt()
        wait_until(host.is_live, "the host to reconnect", 90)
    # Enough for all that was in flight to be written again and read back.
    packets = fabric.server.device.counter("sent_pkts")
    fio.wait_for(lambda: fabric.server.device.counter("sent_pkts") > packets + 10000, "reads", 90)
    stop.touch()
    fio.wait()
    check_report(report)
    compare_blocks(fabric, host.disk, disk)


@pytest.mark.short
def test_fio_verifies_at_depth_128(host, fabric, disk, tmp_path):
    start_fio(host, tmp_path / "report").wait(150)
    job = check_report(tmp_path / "report")
    assert job["read"]["io_bytes"] == job["write"]["io_bytes"] == 12 << 20
    assert job["iodepth_level"][">=64"] > 0
    compare_blocks(fabric, host.disk, disk)


@pytest.mark.parametrize("use_srq", [True], ids=["srq"])
@pytest.mark.parametrize("pairing", ["us-us"])
def test_target_with_a_shared_receive_queue(host, fabric, disk):
    compare_blocks(fabric, host.disk, disk)


@pytest.fixture
def adaptive(fabric):
    for side in (fabric.client, fabric.server):
        run("rdma", "dev", "set", side.device, "adaptive-moderation", "on")


@pytest.mark.parametrize("pairing", ["us-us"])
def test_adaptive_moderation(adaptive, host, fabric, disk, tmp_path):
    """The core changes the terms only above 1,000 completions a second, so that is not awaited."""
    for side in (fabric.client, fabric.server):
        listing = run("rdma", "resource", "show", "cq", "dev", side.device).output
        assert "adaptive-moderation on" in listing
    start_fio(host, tmp_path / "report").wait(150)
    check_report(tmp_path / "report")
    compare_blocks(fabric, host.disk, disk)


def test_reconnects_under_load(host, fabric, disk, tmp_path):
    def reset_by_host():
        (host.controller / "reset_controller").write_text("1")

    def drop_by_target():
        subsystem = EXPORT.resolve()
        EXPORT.unlink()
        wait_until(lambda: not host.is_live(), "the host to notice")
        EXPORT.symlink_to(subsystem)

    survive(host, fabric, disk, tmp_path / "report", reset_by_host, drop_by_target)


@pytest.mark.parametrize("pairing", ["us-us"])
@pytest.mark.parametrize(
    "rule",
    [
        "raise CQ_ERR nth=5; fail alloc_mr nth=3 errno=ENOMEM",
        pytest.param(
            "fail request opcode=send nth=5 status=RETRY_EXC_ERR; fail modify_qp nth=2 errno=EIO",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "raise QP_FATAL nth=5; fail create_qp nth=2 errno=EIO", marks=pytest.mark.slow
        ),
    ],
    ids=["cq", "request", "qp"],
)
def test_recovers_from_injected_faults(host, fabric, disk, tmp_path, rule):
    """The first rule breaks the connection, and the second the first attempt to mend it."""
    (host.controller / "reconnect_delay").write_text("1")
    rules = Rules(fabric.client.device)

    def strike():
        rules.add(rule)
        wait_until(lambda: rules.fired() == [1, 1], "both rules to fire", 90)

    survive(host, fabric, disk, tmp_path / "report", strike)


@pytest.mark.parametrize(
    "pairing", ["us-us", *(pytest.param(p, marks=pytest.mark.slow) for p in ("us-c", "c-us"))]
)
def test_disconnects_under_load(host, fabric, disk, tmp_path):
    fio = start_fio(host, tmp_path / "report", "--loops=100000")
    wait_for_load(fabric, fio)
    host.disconnect()
    assert fio.wait(check=False).status != 0
    host.connect(fabric)
    compare_blocks(fabric, host.disk, disk)


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("pairing", ["us-us"])
def test_survives_an_outage_of_a_minute(host, fabric, disk, tmp_path):
    def cut():
        with fabric.outage():
            time.sleep(60)
            assert not host.is_live()

    survive(host, fabric, disk, tmp_path / "report", cut)
