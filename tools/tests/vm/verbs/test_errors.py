# SPDX-License-Identifier: GPL-2.0
"""Requests that fail: their status, the flush that follows, and the events."""

import time

import pytest
from harness.packets import Capture, Op
from harness.process import wait_until
from harness.verbs import ALL_ACCESS, pattern
from pyverbs import enums as e
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.wr import SGE

from verbs.support import FLUSHED, OK, UNUSED_QPN, End, Remote, each_type, ends, join, joined

pytestmark = pytest.mark.debug

SIZE = 4096
FAULTS = ["wrong key", "freed key", "other pd", "past the end", "before the start", "wraps round"]
RIGHTS = {
    "write": (e.IBV_WR_RDMA_WRITE, e.IBV_ACCESS_REMOTE_WRITE),
    "read": (e.IBV_WR_RDMA_READ, e.IBV_ACCESS_REMOTE_READ),
    "atomic": (e.IBV_WR_ATOMIC_FETCH_AND_ADD, e.IBV_ACCESS_REMOTE_ATOMIC),
}


def faulty(end, fault, length, access=ALL_ACCESS):
    """An address and a key that do not give `length` bytes."""
    start = end.address + SIZE
    end.second_pd = PD(end.context)
    end.region = MR(end.second_pd if fault == "other pd" else end.pd, SIZE, access, address=start)
    key = end.region.rkey ^ (fault == "wrong key")
    if fault == "freed key":
        end.region.close()
    addresses = {
        "past the end": start + SIZE - length + 8,
        "before the start": start - 8,
        "wraps round": 2**64 - 8,
    }
    return Remote(addresses.get(fault, start), key)


def faulty_sge(end, fault, length, access=ALL_ACCESS):
    place = faulty(end, fault, length, access)
    return SGE(place.address, length, place.rkey)


def post_to(a, operation, remote):
    opcode = RIGHTS[operation][0]
    if operation == "atomic":
        a.post_atomic(opcode, remote, 1)
    else:
        a.post(opcode, [a.sge(3000)], remote)


@pytest.mark.parametrize("fault", FAULTS)
def test_send_from_bad_memory(pair, fault):
    a, b = joined(pair)
    b.post_recv(SIZE)
    b.post_recv(SIZE)
    a.send(10, wr_id=1)
    a.post(e.IBV_WR_SEND, [faulty_sge(a, fault, 100)], wr_id=2)
    a.send(10, wr_id=3)
    assert a.outcomes(3) == [(1, OK), (2, e.IBV_WC_LOC_PROT_ERR), (3, FLUSHED)]
    assert a.state() == e.IBV_QPS_ERR
    b.complete()
    assert b.is_idle()


@pytest.mark.parametrize("fault", ["wrong key", "other pd", "past the end", "read only"])
def test_read_into_bad_memory(pair, fault):
    a, b = joined(pair)
    b.memory[:SIZE] = pattern(SIZE)
    sink = faulty_sge(a, fault, 100, 0 if fault == "read only" else ALL_ACCESS)
    a.post(e.IBV_WR_RDMA_READ, [sink], b)
    assert a.statuses() == [e.IBV_WC_LOC_PROT_ERR]
    assert a.is_untouched()


@pytest.mark.parametrize("fault", ["wrong key", "other pd", "past the end", "read only"])
def test_receive_into_bad_memory(pair, fault):
    a, b = joined(pair)
    a.memory[:100] = pattern(100)
    b.receive([faulty_sge(b, fault, 100, 0 if fault == "read only" else ALL_ACCESS)], wr_id=1)
    b.post_recv(100, wr_id=2)
    a.send(100)
    assert b.outcomes(2) == [(1, e.IBV_WC_LOC_PROT_ERR), (2, FLUSHED)]
    assert a.statuses() == [e.IBV_WC_REM_OP_ERR]
    assert b.is_untouched()


def test_a_receive_is_checked_only_as_far_as_it_is_filled(pair):
    """perftest posts receives that reach past their region."""
    a, b = joined(pair)
    a.memory[:2992] = pattern(2992)
    sge = faulty_sge(b, "past the end", 3000)
    b.receive([sge])
    a.send(2992)
    assert b.complete()[0].byte_len == 2992
    assert b.memory[2 * SIZE - 2992 : 2 * SIZE] == pattern(2992)


@pytest.mark.parametrize("operation", RIGHTS)
@pytest.mark.parametrize("fault", [*FAULTS, "no right"])
def test_bad_remote_memory(pair, operation, fault):
    a, b = joined(pair)
    source, sink = (b, a) if operation == "read" else (a, b)
    source.memory[:] = pattern(len(source.memory))
    access = ALL_ACCESS & ~RIGHTS[operation][1] if fault == "no right" else ALL_ACCESS
    b.post_recv(10)
    post_to(a, operation, faulty(b, fault, 8 if operation == "atomic" else 3000, access))
    a.send(10)
    assert a.statuses(2) == [e.IBV_WC_REM_ACCESS_ERR, FLUSHED]
    assert b.next_event() == e.IBV_EVENT_QP_ACCESS_ERR
    assert b.statuses() == [FLUSHED]
    assert a.state() == b.state() == e.IBV_QPS_ERR
    assert sink.is_untouched()


@pytest.mark.parametrize("operation", RIGHTS)
def test_a_qp_without_the_remote_right(pair, operation):
    a, b = joined(pair)
    a.memory[:3000] = pattern(3000)
    b.modify(e.IBV_QP_ACCESS_FLAGS, qp_access_flags=ALL_ACCESS & ~RIGHTS[operation][1])
    post_to(a, operation, b)
    assert (a.statuses()[0], b.next_event()) in [
        (e.IBV_WC_REM_INV_REQ_ERR, e.IBV_EVENT_QP_REQ_ERR),
        (e.IBV_WC_REM_ACCESS_ERR, e.IBV_EVENT_QP_ACCESS_ERR),
    ]
    assert b.is_untouched()
    assert a.memory[:3000] == pattern(3000)


@pytest.mark.parametrize("room", [100, 2500], ids=["first packet", "last packet"])
def test_a_receive_that_is_too_small(pair, room):
    a, b = joined(pair)
    a.memory[:3000] = pattern(3000)
    b.post_recv(room, wr_id=1)
    b.post_recv(SIZE, SIZE, wr_id=2)
    a.send(3000)
    assert b.outcomes(2) == [(1, e.IBV_WC_LOC_LEN_ERR), (2, FLUSHED)]
    assert a.statuses() == [e.IBV_WC_REM_INV_REQ_ERR]
    assert b.memory[room:] == bytes(len(b.memory) - room)


def test_an_unsignalled_request_that_fails_completes(pair):
    a, b = ends(pair)
    join(a.replace_qp(signal_all=False), b)
    a.post(e.IBV_WR_RDMA_WRITE, [a.sge(10)], b, wr_id=1, flags=0)
    a.post(e.IBV_WR_RDMA_WRITE, [a.sge(10)], faulty(b, "wrong key", 10), wr_id=2, flags=0)
    a.post(e.IBV_WR_RDMA_WRITE, [a.sge(10)], b, wr_id=3, flags=0)
    assert a.outcomes(2) == [(2, e.IBV_WC_REM_ACCESS_ERR), (3, FLUSHED)]


@each_type()
def test_requests_posted_before_and_after_an_error_are_flushed(pair, qp_type):
    a, _ = joined(pair, qp_type)
    for wr_id in range(3):
        a.post_recv(100, wr_id=wr_id)
    a.move_to(e.IBV_QPS_ERR)
    assert a.outcomes(3) == [(wr_id, FLUSHED) for wr_id in range(3)]
    a.send(10, wr_id=3)
    assert a.outcomes(1) == [(3, FLUSHED)]
    # A receive rings no doorbell.
    for wr_id in (4, 5):
        a.post_recv(100, wr_id=wr_id)
        assert a.outcomes(1) == [(wr_id, FLUSHED)]


@pytest.mark.parametrize(
    ("qp_type", "opcode"),
    [
        pytest.param(e.IBV_QPT_UC, e.IBV_WR_RDMA_READ, id="uc read"),
        pytest.param(e.IBV_QPT_UC, e.IBV_WR_ATOMIC_FETCH_AND_ADD, id="uc atomic"),
        pytest.param(e.IBV_QPT_UD, e.IBV_WR_RDMA_WRITE, id="ud write"),
        pytest.param(e.IBV_QPT_RC, e.IBV_WR_TSO, id="rc tso"),
    ],
)
def test_an_opcode_that_the_type_cannot_carry(pair, qp_type, opcode):
    a, b = joined(pair, qp_type)
    a.memory[:8] = pattern(8)
    request = a.request(opcode, 8)
    if qp_type == e.IBV_QPT_UD:
        request.set_wr_ud(a.peer_ah, b.qpn, a.peer_qkey)
    else:
        request.set_wr_rdma(b.rkey, b.address)
    a.qp.post_send(request)
    assert a.statuses() == [e.IBV_WC_LOC_QP_OP_ERR]
    assert b.is_untouched()


@pytest.mark.parametrize("opcode", [e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE_WITH_IMM])
def test_rnr_retry_7_waits_for_a_late_receive(any_pair, opcode):
    a, b = joined(any_pair, rnr_retry=7)
    a.memory[:3000] = pattern(3000)
    before = a.device.counter("rcvd_rnr_err")
    a.post(opcode, [a.sge(3000)], b)
    wait_until(lambda: a.device.counter("rcvd_rnr_err") > before + 10, "more than seven RNR NAKs")
    assert a.is_idle()
    b.post_recv(3000)
    a.complete()
    assert b.complete()[0].byte_len == 3000
    assert b.memory[:3000] == pattern(3000)


@pytest.mark.parametrize("retries", [0, 3, 6])
def test_rnr_retries_run_out(wire, retries):
    a, b = joined(wire, rnr_retry=retries)
    before = a.device.counter("rcvd_rnr_err")
    a.send(10, wr_id=1)
    assert a.outcomes(1) == [(1, e.IBV_WC_RNR_RETRY_EXC_ERR)]
    assert a.device.counter("rcvd_rnr_err") - before == retries + 1
    assert (a.state(), b.state()) == (e.IBV_QPS_ERR, e.IBV_QPS_RTS)


def test_an_rnr_nak_carries_the_responders_timer_and_is_obeyed(wire):
    a, b = joined(wire, rnr_retry=1)
    timer_of_123_ms = 27
    b.modify(e.IBV_QP_MIN_RNR_TIMER, min_rnr_timer=timer_of_123_ms)
    with Capture(wire.a) as capture:
        start = time.monotonic()
        a.send(10)
        assert a.statuses() == [e.IBV_WC_RNR_RETRY_EXC_ERR]
        assert time.monotonic() - start > 0.12
    naks = {frame.body[0] for frame in capture.received() if frame.opcode == Op.ACKNOWLEDGE}
    assert naks == {0x20 | timer_of_123_ms}


@pytest.mark.parametrize("retries", [0, 2, 7])
def test_a_silent_peer_exhausts_the_retries(wire, retries):
    a = End(wire.a)
    timeout = 14
    a.connect_to(wire.b.ipv4, UNUSED_QPN, timeout=timeout, retry_cnt=retries)
    with Capture(wire.a) as capture:
        start = time.monotonic()
        a.send(10, wr_id=1)
        a.send(10, wr_id=2)
        assert a.outcomes(2) == [(1, e.IBV_WC_RETRY_EXC_ERR), (2, FLUSHED)]
        assert time.monotonic() - start > 0.9 * (retries + 1) * 4.096e-6 * 2**timeout
    assert len([frame for frame in capture.sent() if frame.psn == 0]) > retries
    assert a.state() == e.IBV_QPS_ERR


def test_timeout_0_never_gives_up(wire):
    a = End(wire.a)
    a.connect_to(wire.b.ipv4, UNUSED_QPN, timeout=0, retry_cnt=0)
    a.send(10)
    time.sleep(1)
    assert a.is_idle()
    assert a.state() == e.IBV_QPS_RTS


def test_a_request_is_sent_again_until_the_peer_is_ready(pair):
    a, b = ends(pair)
    a.connect_to(b.ip, b.qpn, timeout=16)
    a.memory[:3000] = pattern(3000)
    b.post_recv(3000)
    a.send(3000)
    assert a.stays_idle()
    b.connect_to(a.ip, a.qpn)
    a.complete()
    b.complete()
    assert b.memory[:3000] == pattern(3000)
