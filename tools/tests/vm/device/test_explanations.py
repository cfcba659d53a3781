# SPDX-License-Identifier: GPL-2.0
"""The log, `rdma resource`, the tracepoints, and the lists of them in the documentation."""

import re
from pathlib import Path

import pytest
from harness.packets import Op, packet
from harness.process import run
from harness.verbs import Endpoint, connected, transfer
from pyverbs import enums as e
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPCap, QPInitAttr

MANUAL = Path(__file__).parents[4] / "Documentation/troubleshooting.md"
TRACING = Path("/sys/kernel/tracing")


def documented(section):
    text = MANUAL.read_text().split(f"## {section}\n")[1].split("\n## ")[0]
    return set(re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE))


def test_every_counter_and_tracepoint_is_documented(pair):
    assert documented("Counters") == set(pair.a.device.counters())
    events = {path.name for path in (TRACING / "events/rust_rxe").iterdir() if path.is_dir()}
    assert documented("Tracepoints") == events


def test_every_wait_is_documented():
    source = (MANUAL.parents[1] / "rust_rxe/transport/wait.rs").read_text()
    assert documented("What a QP waits for") - {"waits_for"} == set(
        re.findall(r'=> "(\w+)"', source)
    )


@pytest.mark.short
def test_the_firmware_version_is_the_modules(lab, pair):
    version = run("modinfo", "-F", "version", lab.module.path).output.strip()
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    device = pair.a.device
    assert (device.path / "fw_ver").read_text() == f"{version}\n"
    assert f" fw {version} " in run("rdma", "dev", "show", device).output
    assert re.search(r"fw_ver:\s+(\S+)", run("ibv_devinfo", "-d", device).output)[1] == version


def test_every_tracepoint_fires(scripted):
    (TRACING / "trace").write_text("")
    (TRACING / "events/rust_rxe/enable").write_text("1")
    try:
        end = scripted.endpoint(timeout=10, retry_cnt=1)
        scripted.inject.send(packet(Op.SEND_ONLY, 0xABCDEF))
        scripted.inject.send(packet(Op.SEND_ONLY, end.qpn))
        end.post_send(64)
        end.poll()
    finally:
        (TRACING / "events/rust_rxe/enable").write_text("0")
    trace = (TRACING / "trace").read_text()
    assert set(re.findall(r" (rust_rxe_\w+): ", trace)) == documented("Tracepoints")
    assert "rx_unknown_qp" in trace and scripted.device.name in trace


def test_refusals_and_failures_name_their_cause(network, driver, kernel_log):
    # Devices of its own, whose logs are not being rate-limited already.
    pair = network.pair(driver, driver)
    a, b = connected(pair)

    def logged(prefix, value):
        return [line for line in kernel_log.lines(prefix) if value in line.partition(prefix)[2]]

    with pytest.raises(PyverbsError):
        QP(a.pd, QPInitAttr(scq=a.cq, rcq=a.cq, cap=QPCap(max_send_sge=77)))
    assert logged(f"{a.device}: refused to create a QP: ", "77")

    spare = Endpoint(pair.a)
    with pytest.raises(PyverbsError):
        spare.connect_to(b.ip, b.qpn, rd_atomic=200)
    assert logged(f"{a.device}: QP {spare.qpn}: refused to modify: ", "200")

    transfer(a, b, "write", 64)
    b.rkey = 0x1234
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 64)
    assert a.poll()[0].status == e.IBV_WC_REM_ACCESS_ERR
    for end in (a, b):
        assert len(logged(f"{end.device}: QP {end.qpn} failed: ", "0x1234")) == 1

    where = ("link", f"{a.device}/1", "lqpn", a.qpn)
    shown = run("rdma", "-dd", "resource", "show", "qp", *where).output
    for field in ("state ERR", "sq-psn", "rq-psn", "window", "rtt_us", "resent", "last_error"):
        assert field in shown


def test_a_gid_that_the_interface_lacks_is_explained(network, driver, kernel_log):
    host, peer = network.pair(driver, driver)
    # As with a random link-local address. With none at all, the core refuses before we are asked.
    host.ip("address flush dev eth0 scope link", "address add fe80::1234/64 dev eth0 nodad")
    a = Endpoint(host, address=f"fe80::ff:fe00:{host.number:x}")
    assert a.gid_index == 0
    a.connect_to(f"fe80::ff:fe00:{peer.number:x}", 17)
    (line,) = kernel_log.lines(f"{host.device}: GID 0 is {a.ip}")
    assert f"lacks: use GID {host.gid_index(4)}, {host.ipv4}" in line
