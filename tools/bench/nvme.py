# SPDX-License-Identifier: GPL-2.0
"""NVMe over Fabrics under fio, with a RAM disk behind the target.

The host and the target exist only in the initial namespace. So both devices are there, and routing
rules send what is addressed to the other over the veth. The drivers cannot share a namespace's UDP
port, so each run sets the whole thing up.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness.network import Device
from harness.process import run, wait_until

from bench.model import INSTRUCTIONS, Sample
from bench.testbed import Testbed

SEQUENTIAL, RANDOM = "128 KiB sequential MiB/s", "4 KiB random IOPS"
ADDRESSES = ("203.0.113.1", "203.0.113.2")
SUBSYSTEM = "nqn.2026-01.example:bench"


class Job(NamedTuple):
    """Reads and writes in equal parts, at depth 32."""

    name: str
    pattern: str
    size: int


SEQUENTIAL_JOB = Job("128 KiB sequential", "rw", 128 << 10)
RANDOM_JOB = Job("4 KiB random", "randrw", 4 << 10)


def _ip(*commands: str) -> None:
    run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")


def _add_interfaces(undo: ExitStack) -> None:
    _ip(
        "link add nvme0 address 02:00:00:00:02:00 type veth"
        " peer name nvme1 address 02:00:00:00:02:01",
        "rule add priority 100 lookup local",
        "rule delete priority 0",
    )
    undo.callback(
        _ip, "link delete nvme0", "rule add priority 0 lookup local", "rule delete priority 100"
    )
    for side, (own, peer) in enumerate((ADDRESSES, ADDRESSES[::-1])):
        netdev, table = f"nvme{side}", side + 1
        Path("/proc/sys/net/ipv4/conf", netdev, "accept_local").write_text("1")
        rules = [f"priority 10 to {peer} {by} lookup {table}" for by in ("iif lo", f"oif {netdev}")]
        _ip(
            f"link set {netdev} up",
            f"address add {own}/32 dev {netdev}",
            f"route add {peer} dev {netdev} src {own} table {table}",
            f"neighbour add {peer} lladdr 02:00:00:00:02:0{1 - side} dev {netdev} nud permanent",
            *(f"rule add {rule}" for rule in rules),
        )
        undo.callback(_ip, *(f"rule delete {rule}" for rule in rules))


def _add_devices(undo: ExitStack, driver: str) -> None:
    for side, address in enumerate(ADDRESSES):
        device = Device(f"rxe_nvme{side}")
        run("rdma", "link", "add", device, "type", driver, "netdev", f"nvme{side}")
        undo.callback(run, "rdma", "link", "delete", device)
        device.gid_index(address)


def _configure(undo: ExitStack, folder: Path, **settings: str) -> Path:
    folder.mkdir()
    undo.callback(folder.rmdir)
    for name, value in settings.items():
        (folder / name).write_text(value)
    return folder


def _connect(undo: ExitStack, transport: str) -> Path:
    run("modprobe", "-a", f"nvmet_{transport}", f"nvme_{transport}")
    target = Path("/sys/kernel/config/nvmet")
    subsystem = _configure(undo, target / "subsystems" / SUBSYSTEM, attr_allow_any_host="1")
    _configure(undo, subsystem / "namespaces/1", device_path="/dev/ram0", enable="1")
    address = {"addr_adrfam": "ipv4", "addr_traddr": ADDRESSES[1], "addr_trsvcid": "4420"}
    port = _configure(undo, target / "ports/1", addr_trtype=transport, **address)
    link = port / "subsystems/bench"
    link.symlink_to(subsystem)
    undo.callback(link.unlink)
    run("nvme", "connect", "-t", transport, "-a", ADDRESSES[1], "-w", ADDRESSES[0], "-n", SUBSYSTEM)
    undo.callback(run, "nvme", "disconnect", "-n", SUBSYSTEM)
    return wait_until(lambda: next(Path("/dev").glob("nvme*n1"), None), "the NVMe disk")


@contextmanager
def _disk(testbed: Testbed, contender: str) -> Iterator[Path]:
    driver = testbed.drivers[contender][0]
    testbed.clear()
    run("modprobe", "brd", "rd_nr=1", "rd_size=65536")
    with ExitStack() as undo:
        _add_interfaces(undo)
        if driver is not None:
            testbed.module.provide(driver)
            _add_devices(undo, driver)
        yield _connect(undo, "tcp" if driver is None else "rdma")


def _operations_per_second(disk: Path, job: Job, *limit: str, streams: int = 1) -> float:
    """Of the median stream. They run one after another."""
    output = run(
        *("fio", "--output-format=json", f"--filename={disk}", "--direct=1", "--stonewall"),
        *("--ioengine=libaio", "--iodepth=32", f"--rw={job.pattern}", f"--bs={job.size}", *limit),
        *["--name=bench"] * streams,
    ).output
    results = json.loads(output[output.index("{") :])["jobs"]
    return median(float(result["read"]["iops"] + result["write"]["iops"]) for result in results)


def nvme(testbed: Testbed, contender: str) -> Sample:
    with _disk(testbed, contender) as disk:
        sequential, random = (
            _operations_per_second(disk, job, "--time_based", "--runtime=2")
            for job in (SEQUENTIAL_JOB, RANDOM_JOB)
        )
    return {SEQUENTIAL: sequential * SEQUENTIAL_JOB.size / (1 << 20), RANDOM: random}


def instructions(testbed: Testbed, job: Job, contender: str) -> Sample:
    """Those of fio, the host and the target together, for one read or write."""
    count = min(2048, (32 << 20) // job.size)
    with _disk(testbed, contender) as disk:
        # The RAM disk allocates a page when that is first written.
        run("dd", "if=/dev/zero", "of=/dev/ram0", "bs=1M", "count=64", "oflag=direct")
        # A stream may fall into batches, which are cheaper, or share the clock with other work.
        rate = _operations_per_second(disk, job, f"--number_ios={count}", streams=3)
    return {INSTRUCTIONS: 1e6 / rate}
