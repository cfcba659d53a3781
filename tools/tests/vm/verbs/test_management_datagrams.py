# SPDX-License-Identifier: GPL-2.0
"""QP 1 and the port's standard counters."""

import pytest
from harness.packets import UD, Injector, Op, deth, packet
from harness.process import run, wait_until
from harness.verbs import transfer

from verbs.support import BUILT, joined

pytestmark = pytest.mark.debug

GSI_QKEY = 0x80010000
SEGMENT = 216


def send_mads(pair, length, version=6):
    run("modprobe", "ib_umad")
    ports = [w for host in pair for w in (host.device, host.gid_index(version), host.gid(version))]
    before = pair.b.device.counter("rcvd_pkts")
    assert "passed" in run(BUILT / "programs/mad_transfer", *ports, length, timeout=150).output
    assert pair.b.device.counter("rcvd_pkts") - before >= length / SEGMENT


@pytest.mark.parametrize("version", [4, 6])
def test_single_mads(any_pair, version):
    send_mads(any_pair, SEGMENT, version)


def test_rmpp(any_pair):
    send_mads(any_pair, 300 * SEGMENT + 17)


@pytest.mark.parametrize(
    ("length", "loss"), [(SEGMENT, "20%"), (40 * SEGMENT + 17, "4%")], ids=["single", "rmpp"]
)
def test_under_loss(wire, length, loss):
    wire.set_faults(f"netem loss {loss}")
    # A MAD's loss costs seconds, so there are few of them, and a run may lose none.
    for _ in range(20):
        send_mads(wire, length)
        if wire.bridge.queue_drops("port1"):
            return
    pytest.fail("the network lost nothing")


@pytest.mark.parametrize(
    ("counter", "qkey", "pkey"),
    [("rx_bad_qkey", 0x1234, 0xFFFF), ("rx_bad_pkey", GSI_QKEY, 0x8001)],
)
def test_a_wrong_key_is_a_counted_drop(wire, counter, qkey, pkey):
    device = wire.b.device
    before = device.counter(counter)
    with Injector(wire.a, wire.b) as injector:
        for keys in [(GSI_QKEY, 0xFFFF), (qkey, pkey)]:
            body = deth(keys[0], 1) + bytes(256)
            injector.send(packet(UD + Op.SEND_ONLY, 1, body=body, pkey=keys[1]))
    wait_until(lambda: device.counter(counter) > before, f"{counter} to rise")
    send_mads(wire, SEGMENT)
    assert device.counter(counter) == before + 1


def test_standard_port_counters(wire):
    def read(host):
        folder = host.device.path / "ports/1/counters"
        names = ["port_xmit_data", "port_xmit_packets", "port_rcv_data", "port_rcv_packets"]
        return [int((folder / name).read_text()) for name in names]

    a, b = joined(wire)
    before = read(wire.a) + read(wire.b)
    transfer(a, b, "write", 60 * 1024)
    moved = [now - then for now, then in zip(read(wire.a) + read(wire.b), before, strict=True)]
    (sent_words, sent_packets, _, acks), (_, _, received_words, received_packets) = (
        moved[:4],
        moved[4:],
    )
    assert sent_packets >= 60 and received_packets >= 60
    assert 0 < acks <= sent_packets
    # Data is counted in words of four bytes, headers included.
    assert 60 * 256 < sent_words < sent_packets * 300
    assert 60 * 256 < received_words < received_packets * 300
    for name in ("link_downed", "port_rcv_errors", "port_xmit_discards"):
        assert wire.a.device.port(f"counters/{name}").isdigit()
