# SPDX-License-Identifier: GPL-2.0
"""Our responder, before requesters that spend a retry on each NAK, or round their read depth."""

import pytest
from harness.packets import Op, atomic_eth, packet, reth
from harness.process import wait_until
from harness.verbs import connected, pattern
from pyverbs import enums as e
from pyverbs.mr import MR

pytestmark = pytest.mark.debug


def write(end, psn, ack=True):
    """Puts its PSN, plus one, at that offset."""
    body = reth(end.address + psn, end.rkey, 1) + bytes([psn + 1])
    return packet(Op.WRITE_ONLY, end.qpn, psn, body, ack)


def read(end, psn, length=8, key=None):
    return packet(
        Op.READ_REQUEST, end.qpn, psn, reth(end.address + 8 * psn, key or end.rkey, length)
    )


def add(end, psn):
    return packet(Op.FETCH_ADD, end.qpn, psn, atomic_eth(end.address, end.rkey, 1), ack=True)


def answers(scripted, requests):
    """Sends requests that get one response each, and returns the PSN and data of each of those."""
    first = len(scripted.wire.received())
    for count, request in enumerate(requests, first + 1):
        scripted.inject.send(request)
        wait_until(lambda n=count: len(scripted.wire.received()) >= n, "a response", timeout=5)
    return [(frame.psn, frame.body[4:]) for frame in scripted.wire.received()[first:]]


@pytest.mark.parametrize("ack", (True, False), ids=("each asks for an ACK", "none asks"))
@pytest.mark.parametrize("late", (0, 1, 5))
def test_a_late_packet_draws_one_nak_however_the_rest_arrive(scripted, late, ack):
    end, count = scripted.endpoint(), late + 17
    swapped = [late + offset + (1 if offset % 2 else -1) for offset in range(1, 17)]
    scripted.deliver(*(write(end, psn, ack) for psn in (*range(late), *swapped)))
    scripted.deliver(*(write(end, psn, psn == count - 1) for psn in range(late, count)))
    scripted.expect_ack(count - 1)
    assert scripted.sequence_naks().count(late) == 1
    assert end.memory[:count] == bytes(range(1, count + 1))


def test_a_late_original_does_not_make_later_naks_repeat(scripted):
    end = scripted.endpoint()
    scripted.deliver(*(write(end, psn, ack=False) for psn in (0, 2, 1, 5, 4, 7, 6, 9, 8)))
    scripted.deliver(*(write(end, psn, psn == 9) for psn in range(3, 10)))
    scripted.expect_ack(9)
    assert scripted.sequence_naks().count(3) == 1


def test_a_request_that_fills_one_gap_and_uncovers_another_gets_its_nak(scripted):
    end = scripted.endpoint()
    scripted.deliver(*(write(end, psn) for psn in (0, 2, 4, 1)))
    scripted.wire.expect(lambda frame: frame.is_sequence_nak() and frame.psn == 3, "NAK 3", 10)
    # By now 4 may have been held for too long. Only a held 4 could have drawn that NAK.
    scripted.deliver(write(end, 3), write(end, 4))
    scripted.expect_ack(4)
    assert scripted.sequence_naks() == [1, 3] and end.memory[:5] == bytes(range(1, 6))


@pytest.mark.parametrize("kind", ("write", "atomic"))
def test_a_read_that_waited_behind_a_gap_does_not_see_the_request_after_it(scripted, kind):
    """The two become due at the same moment, which a real requester seldom brings about."""
    end = scripted.endpoint()
    target = end.address + 16
    later = {
        "write": packet(Op.WRITE_ONLY, end.qpn, 3, reth(target, end.rkey, 4) + b"data"),
        "atomic": packet(Op.FETCH_ADD, end.qpn, 3, atomic_eth(target, end.rkey, 1)),
    }[kind]
    scripted.deliver(write(end, 0), read(end, 2), later, write(end, 1), read(end, 2), later)
    first = scripted.wire.expect(lambda frame: frame.opcode == Op.READ_RESPONSE_ONLY)
    wait_until(lambda: end.memory[16:24] != bytes(8), "the later request")
    assert first.body[4:] == bytes(8)


def test_a_duplicate_is_acknowledged_while_there_is_a_gap(scripted):
    end = scripted.endpoint()
    assert [psn for psn, _ in answers(scripted, (write(end, 0), write(end, 2)))] == [0, 1]
    scripted.inject.send(write(end, 0))
    wait_until(
        lambda: [frame.psn for frame in scripted.wire.received() if frame.is_ack()] == [0, 0],
        "a second ACK",
        timeout=5,
    )


@pytest.mark.parametrize(("depth", "rounded"), [(3, 4), (5, 8), (9, 16), (4, 4)])
@pytest.mark.parametrize("make", (read, add), ids=("read", "atomic"))
def test_the_read_depth_is_remembered_rounded_up(scripted, make, depth, rounded):
    end = scripted.endpoint(rd_atomic=depth)
    end.memory[:1024] = pattern(1024)
    requests = [make(end, psn) for psn in range(rounded)]
    first, memory = answers(scripted, requests), end.memory[:1024]
    assert len({data for _, data in first}) == rounded
    assert answers(scripted, requests) == first
    assert end.memory[:1024] == memory


@pytest.mark.parametrize("opcode", ("RDMA_READ", "ATOMIC_FETCH_AND_ADD"))
def test_the_c_driver_at_depth_three_loses_its_first_responses(lab, opcode):
    pair = lab.pair("c-us", bridged=True)
    a, b = connected(pair, rd_atomic=3, retry_cnt=6, timeout=18)
    requests = [a.request(getattr(e, f"IBV_WR_{opcode}"), 8, 8 * index) for index in range(4)]
    for index, request in enumerate(requests):
        if opcode == "RDMA_READ":
            b.memory[8 * index] = index
            request.set_wr_rdma(b.rkey, b.address + 8 * index)
        else:
            request.set_wr_atomic(b.rkey, b.address, 1)
    a.memory[:32] = pattern(32)
    pair.bridge.shape("netem loss 100%", "port0")
    try:
        before = b.device.counter("sent_pkts")
        a.post_together(*requests)
        wait_until(lambda: b.device.counter("sent_pkts") >= before + 4, "four responses")
    finally:
        pair.set_faults(None)
    a.complete(4)
    assert list(memoryview(a.memory[:32]).cast("Q")) == [0, 1, 2, 3]
    assert b.memory[0] == (0 if opcode == "RDMA_READ" else 4)


def test_a_forgotten_read_is_served(scripted):
    end = scripted.endpoint(rd_atomic=2)
    end.memory[:1024] = pattern(1024)
    requests = [read(end, psn) for psn in range(7)]
    first = answers(scripted, requests[:6])
    assert answers(scripted, requests) == [*first, (6, end.memory[48:56])]


@pytest.mark.parametrize(
    "case", ("atomic", "read past the expected PSN", "forgotten key", "remembered key")
)
def test_a_repeat_that_cannot_be_answered_is_a_counted_drop(scripted, case):
    end = scripted.endpoint(rd_atomic=2)
    region = MR(end.pd, 1024, e.IBV_ACCESS_REMOTE_READ, address=end.address)
    requests = [add(end, 0), *(read(end, psn, key=region.rkey) for psn in range(1, 6))]
    answers(scripted, requests)
    region.close()
    repeat = {
        "atomic": requests[0],
        "read past the expected PSN": read(end, 1, 6 * 1024),
        "forgotten key": requests[1],
        "remembered key": requests[5],
    }[case]
    before = scripted.device.counter("rx_stale_request")
    scripted.inject.send(repeat)
    wait_until(lambda: scripted.device.counter("rx_stale_request") == before + 1, "the drop", 10)

    assert answers(scripted, [add(end, 6)]) == [(6, (1).to_bytes(8))]
    assert len(scripted.wire.received()) == 7 and end.state() == e.IBV_QPS_RTS
