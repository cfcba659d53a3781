# SPDX-License-Identifier: GPL-2.0
"""Compare-and-swap, fetch-and-add, ATOMIC_WRITE and FLUSH."""

import mmap

import pytest
from harness.packets import Capture, Injector, Op, atomic_eth, packet
from harness.process import wait_until
from harness.verbs import ALL_ACCESS, pattern
from pyverbs import enums as e
from pyverbs.mr import MR

from verbs.support import End, Remote, ends, join, joined, run_program

pytestmark = pytest.mark.debug

ADD, SWAP = e.IBV_WR_ATOMIC_FETCH_AND_ADD, e.IBV_WR_ATOMIC_CMP_AND_SWP
FLUSH_OPCODE = 0x1C
WITH_FLUSH = ALL_ACCESS | e.IBV_ACCESS_FLUSH_GLOBAL


def test_results(any_pair):
    a, b = joined(any_pair)
    b.set_word(0x01020304FFFFFFFF)
    for opcode, operand, swap, after in [
        (ADD, 2, 0, 0x0102030500000001),
        (SWAP, 1, 9, 0x0102030500000001),
        (SWAP, 0x0102030500000001, 2**64 - 1, 2**64 - 1),
        (ADD, 3, 0, 2),
    ]:
        before = b.word()
        a.post_atomic(opcode, b, operand, swap)
        (done,) = a.complete()
        assert done.opcode == (e.IBV_WC_FETCH_ADD if opcode == ADD else e.IBV_WC_COMP_SWAP)
        assert (done.byte_len, a.word(), b.word()) == (8, before, after)


@pytest.mark.parametrize("fault", ["loss 10%", "duplicate 30%", "delay 2ms reorder 30%"])
def test_each_runs_once_on_a_bad_network(wire, fault):
    count = 120
    a, b = join(*ends(wire, depth=count), timeout=15)
    wire.set_faults(f"netem {fault}")
    for index in range(count):
        a.post_atomic(ADD, b, 1, offset=8 * index)
    a.complete(count, timeout=90)
    assert [a.word(8 * index) for index in range(count)] == list(range(count))
    assert b.word() == count


def test_a_repeated_request_gets_the_first_answer(wire):
    b = End(wire.b)
    b.connect_to(wire.a.ipv4, 100)
    b.set_word(40)
    with Injector(wire.a, wire.b) as injector, Capture(wire.a) as capture:

        def answer_to(psn):
            def answers():
                return [f for f in capture.received() if f.opcode == Op.ATOMIC_ACKNOWLEDGE]

            seen = len(answers())
            injector.send(packet(Op.FETCH_ADD, b.qpn, psn, atomic_eth(b.address, b.rkey, 1), True))
            (answer,) = wait_until(lambda: answers()[seen:], "an answer")
            return answer.psn, int.from_bytes(answer.body[4:])

        psns = [0, 0, 1, 0, 1]
        assert [answer_to(psn) for psn in psns] == [(psn, 40 + psn) for psn in psns]
    assert b.word() == 42


def test_a_misaligned_request_is_invalid(wire):
    b = End(wire.b)
    b.connect_to(wire.a.ipv4, 100)
    with Injector(wire.a, wire.b) as injector, Capture(wire.a) as capture:
        injector.send(packet(Op.FETCH_ADD, b.qpn, 0, atomic_eth(b.address + 4, b.rkey, 1), True))
        nak = capture.expect(lambda frame: frame.opcode == Op.ACKNOWLEDGE)
    assert nak.body[0] == 0x61
    assert b.next_event() == e.IBV_EVENT_QP_REQ_ERR
    assert b.is_untouched()


def test_atomic_against_the_cpu(pair):
    run_program("cpu_atomics", pair, 5000)
    assert End(pair.b).context.query_device().atomic_caps == e.IBV_ATOMIC_GLOB


def extended(pair, access=WITH_FLUSH):
    a, b = ends(pair, access=access)
    a.replace_qp(send_ops=e.IBV_QP_EX_WITH_FLUSH | e.IBV_QP_EX_WITH_ATOMIC_WRITE)
    a.qp.wr_flags = e.IBV_SEND_SIGNALED
    return join(a, b)


def outcome(a, builder, *arguments):
    a.qp.wr_start()
    builder(*arguments)
    a.qp.wr_complete()
    return a.poll()[0]


def test_atomic_write_and_flush_reach_an_absent_page(pair):
    a, b = extended(pair)
    b.memory.madvise(mmap.MADV_DONTNEED)
    region = MR(b.pd, 4096, WITH_FLUSH | e.IBV_ACCESS_ON_DEMAND, address=b.address)
    faults = b.device.counter("odp_faults")
    flush = (region.rkey, b.address, 16, e.IBV_FLUSH_GLOBAL, e.IBV_FLUSH_RANGE)
    assert outcome(a, a.qp.wr_flush, *flush).status == e.IBV_WC_SUCCESS
    done = outcome(a, a.qp.wr_atomic_write, region.rkey, b.address + 8, b"12345678")
    assert done.status == e.IBV_WC_SUCCESS and b.device.counter("odp_faults") > faults
    assert b.memory[:24] == bytes(8) + b"12345678" + bytes(8)


def test_atomic_write(any_pair):
    a, b = extended(any_pair)
    done = outcome(a, a.qp.wr_atomic_write, b.rkey, b.address + 8, b"12345678")
    assert (done.status, done.opcode) == (e.IBV_WC_SUCCESS, e.IBV_WC_ATOMIC_WRITE)
    assert b.memory[:24] == bytes(8) + b"12345678" + bytes(8)


@pytest.mark.parametrize("fault", ["misaligned", "wrong key", "no right"])
def test_bad_atomic_write(pair, fault):
    a, b = extended(pair)
    read_only = MR(b.pd, 4096, e.IBV_ACCESS_REMOTE_READ, address=b.address)
    target = {
        "misaligned": Remote(b.address + 4, b.rkey),
        "wrong key": Remote(b.address, b.rkey ^ 1),
        "no right": Remote(b.address, read_only.rkey),
    }[fault]
    done = outcome(a, a.qp.wr_atomic_write, target.rkey, target.address, b"12345678")
    expected = e.IBV_WC_REM_INV_REQ_ERR if fault == "misaligned" else e.IBV_WC_REM_ACCESS_ERR
    assert done.status == expected
    assert b.is_untouched()


@pytest.mark.parametrize("level", [e.IBV_FLUSH_RANGE, e.IBV_FLUSH_MR], ids=["range", "region"])
def test_flush_follows_the_write_before_it(wire, level):
    """The C driver cannot be the peer: its ICRC of a FLUSH covers the headers twice."""
    a, b = extended(wire)
    a.memory[:20000] = pattern(20000)
    with Capture(wire.a) as capture:
        a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 20000)
        outcome(a, a.qp.wr_flush, b.rkey, b.address, 20000, e.IBV_FLUSH_GLOBAL, level)
        assert a.complete()[0].opcode == e.IBV_WC_FLUSH
    flush = next(frame for frame in capture.sent() if frame.opcode == FLUSH_OPCODE)
    assert flush.has_right_icrc()
    assert flush.body[:4] == (level << 4 | e.IBV_FLUSH_GLOBAL).to_bytes(4)
    assert b.memory[:20000] == pattern(20000)
    assert a.memory[:20000] == pattern(20000)


@pytest.mark.parametrize("fault", ["past the end", "no right", "not persistent"])
def test_bad_flush(pair, fault):
    a, b = extended(pair)
    region = MR(b.pd, 4096, ALL_ACCESS if fault == "no right" else WITH_FLUSH, address=b.address)
    length = 4097 if fault == "past the end" else 4096
    placement = e.IBV_FLUSH_PERSISTENT if fault == "not persistent" else e.IBV_FLUSH_GLOBAL
    done = outcome(a, a.qp.wr_flush, region.rkey, b.address, length, placement, e.IBV_FLUSH_RANGE)
    assert done.status in (e.IBV_WC_REM_ACCESS_ERR, e.IBV_WC_REM_INV_REQ_ERR)
