# SPDX-License-Identifier: GPL-2.0
"""Data stays intact, and QPs alive, on networks that lose, reorder, queue and go down."""

import time

import pytest
from harness.packets import Op, aeth, packet
from harness.process import wait_until
from harness.verbs import connected, finish_transfer, pattern, start_transfer, transfer
from pyverbs import enums as e

pytestmark = pytest.mark.debug

OPERATIONS = ("write", "read", "send")
SMALL_QUEUE = "tbf rate 50mbit burst 16k limit 16k"
FAULTS = {
    "loss": "netem loss 3%",
    "reordering": "netem delay 1ms reorder 10%",
    "duplication": "netem duplicate 10%",
    "corruption": "netem corrupt 3%",
    "everything": "netem delay 1ms 1ms loss 1% duplicate 2% corrupt 1%",
}


@pytest.fixture
def bridged(lab, pairing):
    pair = lab.pair(pairing, bridged=True)
    yield pair
    pair.set_faults(None)


def fault_cases():
    for pairing in ("us-us", "us-c", "c-us"):
        for version in (4, 6):
            for fault in FAULTS:
                quick = version == 4 and (fault == "everything" or pairing == "us-us")
                yield pytest.param(pairing, version, fault, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(("pairing", "version", "fault"), list(fault_cases()))
def test_data_is_intact(bridged, version, fault):
    a, b = connected(bridged, size=1 << 20, version=version, timeout=15, psn=0xFFFF00)
    bridged.set_faults(FAULTS[fault])
    sent = [host.packets_sent() for host in bridged]
    for seed, operation in enumerate(OPERATIONS):
        # Under reordering the C driver asks for each READ response some 70 times, of any peer.
        transfer(a, b, operation, 30001, count=12, seed=seed, timeout=300)
    assert all(
        host.packets_sent() > before + 300 for host, before in zip(bridged, sent, strict=True)
    )


@pytest.mark.parametrize("pairing", ["us-us"])
def test_a_lost_packet_is_resent_without_those_after_it(bridged):
    a, b = connected(bridged, size=4 << 20)
    bridged.set_faults("netem loss 2%")
    before = a.device.counter("tx_resent_packets")
    transfer(a, b, "write", 1 << 16, count=64)
    lost = bridged.bridge.queue_drops("port1")
    # Going back N would resend a window for each loss.
    assert 0 < a.device.counter("tx_resent_packets") - before < 10 * lost


@pytest.mark.parametrize("pairing", ["us-c"])
def test_repeated_reads_do_not_swamp_a_slow_responder(bridged):
    # The C driver answers every repeat in turn, so each one delays the rest.
    a, b = connected(bridged, size=8 << 20, depth=128, timeout=16)
    bridged.set_faults("netem delay 1ms reorder 1%")
    before = a.device.counter("rx_unexpected_response")
    transfer(a, b, "read", 1 << 16, count=128, timeout=300)
    needed = (8 << 20) // 1024
    assert a.device.counter("rx_unexpected_response") - before < needed // 2


@pytest.mark.parametrize("pairing", ["us-c"])
@pytest.mark.parametrize(
    "opcode", (e.IBV_WR_RDMA_READ, e.IBV_WR_RDMA_WRITE), ids=("empty_read", "empty_write")
)
def test_a_read_is_repeated_in_spite_of_an_empty_request_behind_it(bridged, opcode):
    # The C driver fails its QP if it has to repeat a READ after such a request.
    a, b = connected(bridged, timeout=17)
    b.memory[:64] = pattern(64)
    bridged.bridge.shape("netem loss 100%", "port0")
    a.post_together(a.rdma_request(e.IBV_WR_RDMA_READ, b, 64), a.rdma_request(opcode, b, 0))
    wait_until(lambda: bridged.bridge.queue_drops("port0") > 1, "two answers to be lost")
    bridged.set_faults(None)
    a.complete(2)
    assert a.memory[:64] == pattern(64)


@pytest.fixture
def queued(lab):
    """A pair whose sending interfaces a test may shape."""
    pair = lab.pair(mtu=1501)
    yield pair
    for host in pair:
        host.shape(None)


@pytest.mark.parametrize("offloads", (True, False), ids=("offloads_on", "offloads_off"))
@pytest.mark.parametrize(
    ("operation", "length", "count"),
    [("write", 1 << 16, 16), ("send", 1 << 16, 16), ("read", 1 << 16, 16), ("write", 2 << 20, 1)],
)
def test_a_small_queue_at_the_sender_only_slows_it(queued, offloads, operation, length, count):
    queued.set_offloads(offloads)
    sender = queued.b if operation == "read" else queued.a
    sender.shape(SMALL_QUEUE)
    a, b = connected(queued, size=2 << 20)
    transfer(a, b, operation, length, count)
    assert sender.queue_drops() > 0
    assert a.state() == b.state() == e.IBV_QPS_RTS


@pytest.mark.parametrize(
    ("side", "operation"),
    [
        ("a", "write"),
        ("b", "read"),
        pytest.param("a", "read", marks=pytest.mark.slow),
        pytest.param("b", "write", marks=pytest.mark.slow),
        pytest.param("a", "send", marks=pytest.mark.slow),
    ],
)
def test_a_link_that_is_down_for_two_seconds_loses_nothing(network, driver, side, operation):
    pair = network.pair(driver, driver)
    host, other = (pair.a, pair.b) if side == "a" else (pair.b, pair.a)
    # 1.07 s for each of eight tries.
    a, b = connected(pair, size=4 << 20, timeout=18)
    for end in pair:
        end.shape("tbf rate 2mbit burst 64k limit 128k")
    source, sink = start_transfer(a, b, operation, 1 << 16, 64)
    host.ip("link set eth0 down")
    assert sink.memory[-4096:] == bytes(4096), "the transfer ended before the outage"
    time.sleep(2)
    host.ip("link set eth0 up")
    host.fix_neighbours(other)
    other.fix_neighbours(host)
    for end in pair:
        end.shape(None)
    finish_transfer(a, b, operation, 64)
    intact = sink.memory[:] == source.memory[:]
    assert intact


@pytest.mark.parametrize("retries", (0, 3, 7))
def test_a_silent_peer_exhausts_the_retries(scripted, retries):
    timeout = 4.096e-6 * 2**14
    end = scripted.endpoint(timeout=14, retry_cnt=retries)
    before = scripted.device.counter("retry_exceeded_err")
    started = time.monotonic()
    end.post_send(64)
    end.post_send(64)
    statuses = [completion.status for completion in end.poll(2)]

    assert statuses == [e.IBV_WC_RETRY_EXC_ERR, e.IBV_WC_WR_FLUSH_ERR]
    # Early resends use up no retries, so it cannot have been sooner.
    assert time.monotonic() - started >= (retries + 1) * timeout
    assert sum(frame.psn == 0 for frame in scripted.wire.received()) >= retries + 1
    assert end.state() == e.IBV_QPS_ERR
    assert scripted.device.counter("retry_exceeded_err") == before + 1


def test_a_receiver_that_is_not_ready_is_asked_again(any_pair):
    a, b = connected(any_pair)
    before = a.device.counter("rcvd_rnr_err")
    a.memory[:5000] = pattern(5000)
    a.post_send(5000)
    wait_until(lambda: a.device.counter("rcvd_rnr_err") > before + 8, "nine RNR NAKs")
    b.post_recv(5000)
    a.complete()
    assert b.complete()[0].byte_len == 5000 and b.memory[:5000] == pattern(5000)


def test_a_sequence_nak_makes_the_requester_resend_from_there(scripted):
    end = scripted.endpoint(timeout=0)
    end.post_send(4096)
    scripted.wire.expect(lambda frame: frame.opcode == Op.SEND_LAST)
    scripted.inject.send(packet(Op.ACKNOWLEDGE, end.qpn, 2, aeth(0x60)))
    wait_until(lambda: [f.psn for f in scripted.wire.received()].count(2) > 1, "a resend")
    scripted.inject.send(packet(Op.ACKNOWLEDGE, end.qpn, 3, aeth(msn=1)))
    end.complete()
    assert [frame.psn for frame in scripted.wire.received()].count(1) == 1
