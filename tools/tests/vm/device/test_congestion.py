# SPDX-License-Identifier: GPL-2.0
"""ECN marks and congestion notification packets."""

import time

import pytest
from harness.packets import Capture, Op, aeth, packet, reth
from harness.verbs import Endpoint, connected, transfer
from pyverbs import enums as e

from device.conftest import PEER_QPN

ECT0, CONGESTED = 2, 3
FIRST_WINDOW = 10
both_versions = pytest.mark.parametrize("version", (4, 6))


def ecn_of_a_write(pair, version, **route):
    with Capture(pair.a) as wire:
        transfer(*connected(pair, version=version, **route), "write", 8192)
    return {frame.tos & 3 for frame in wire.sent()}


@both_versions
def test_packets_are_ecn_capable_only_if_the_traffic_class_says_so(pair, version):
    assert ecn_of_a_write(pair, version) == {0}
    assert ecn_of_a_write(pair, version, traffic_class=0x68 | ECT0) == {ECT0}


@both_versions
@pytest.mark.parametrize(
    ("asked", "sent"), [(105, 105), (106, 106), (107, 106), (3, 2), (255, 254)]
)
def test_no_traffic_class_goes_out_as_congestion_experienced(pair, version, asked, sent):
    before = [host.device.counters() for host in pair]
    with Capture(pair.a) as wire:
        ends = connected(pair, version=version, traffic_class=asked)
        for operation in ("write", "read"):
            transfer(*ends, operation, 8192)
        transfer(*connected(pair, e.IBV_QPT_UC, version=version, traffic_class=asked), "send", 8192)
        a, b = (Endpoint(host, e.IBV_QPT_UD, version=version) for host in pair)
        b.post_recv(200)
        a.post_datagram(a.ah(b.ip, traffic_class=asked), b.qpn, 100)
        b.complete()
    assert {frame.tos for frame in wire.sent()} == {sent}
    assert {frame.tos for frame in wire.received() if frame.opcode != Op.ACKNOWLEDGE} == {sent}
    for host, counters in zip(pair, before, strict=True):
        assert not {"rx_ecn_marked", "tx_cnp"} & set(host.device.changes(counters))


@pytest.mark.parametrize(("pairing", "operation"), [("c-us", "write"), ("us-c", "read")])
def test_the_c_drivers_class_107_is_not_taken_for_congestion(lab, pairing, operation):
    """It sends the class as it is, so all its packets look marked."""
    pair = lab.pair(pairing)
    ours = (pair.a if pairing == "us-c" else pair.b).device
    before = ours.counters()
    transfer(*connected(pair, traffic_class=107), operation, 1 << 16)
    changes = ours.changes(before)
    assert changes["rx_ecn_marked"] >= 64 and "tx_cnp" not in changes


def test_the_switch_makes_packets_ecn_capable(lab, network):
    lab.reload(ecn=1)
    pair = network.pair(lab.driver, lab.driver)
    assert ecn_of_a_write(pair, 4) == ecn_of_a_write(pair, 6) == {ECT0}


@both_versions
def test_a_mark_is_answered_with_a_standard_cnp(scripted):
    end = scripted.endpoint()
    before = scripted.device.counters()
    write = packet(Op.WRITE_ONLY, end.qpn, 0, reth(end.address, end.rkey, 4) + b"data", ack=True)
    scripted.inject.send(write, tos=CONGESTED)

    cnp = scripted.wire.expect(lambda frame: frame.opcode == Op.CNP, "a CNP")
    assert (cnp.qpn, cnp.psn, cnp.body) == (PEER_QPN, 0, bytes(16)) and cnp.has_right_icrc()
    scripted.wire.expect(lambda frame: frame.opcode == Op.ACKNOWLEDGE)
    assert end.memory[:4] == b"data"
    changes = scripted.device.changes(before)
    assert changes["rx_ecn_marked"] == changes["tx_cnp"] == 1


def second_flight(scripted, notify):
    """How many packets a QP sends after its first window is acknowledged."""
    end = scripted.endpoint(timeout=0)

    def highest_psn():
        """Where the QP has stopped. Only a pause can show that nothing more is coming."""
        previous = None
        while previous != (psn := max((frame.psn for frame in wire.received()), default=0)):
            previous = psn
            time.sleep(0.5)
        return psn

    with Capture(scripted.peer) as wire:
        for _ in range(60):
            end.post_rdma(e.IBV_WR_RDMA_WRITE, end, 1024)
        # The time until the ACK sets the pace of the second flight, so it must be short.
        first = FIRST_WINDOW - 1
        wire.expect(lambda frame: frame.psn == first, "the first flight")
        if notify:
            scripted.inject.send(packet(Op.CNP, end.qpn, 0, bytes(16)))
        scripted.inject.send(packet(Op.ACKNOWLEDGE, end.qpn, first, aeth()))
        wire.expect(lambda frame: frame.psn > first, "the second flight")
        flight = highest_psn() - first
    end.close()
    return flight


def test_a_cnp_slows_the_sender(scripted):
    before = scripted.device.counter("rx_cnp")
    assert second_flight(scripted, notify=True) < second_flight(scripted, notify=False)
    assert scripted.device.counter("rx_cnp") == before + 1


@pytest.mark.parametrize("pairing", ("us-us", "c-us"))
def test_a_transfer_through_a_marking_queue(lab, pairing):
    pair = lab.pair(pairing, bridged=True)
    before = pair.b.device.counter("tx_cnp")
    pair.set_faults("netem loss 5% ecn")
    try:
        transfer(*connected(pair, size=1 << 20, traffic_class=ECT0), "write", 1 << 16, count=16)
    finally:
        pair.set_faults(None)
    assert pair.b.device.counter("tx_cnp") > before
