# SPDX-License-Identifier: GPL-2.0
"""SRQs: sharing, the limit event, resizing and the last-WQE event."""

import errno

import pytest
from harness.verbs import pattern
from pyverbs import enums as e
from pyverbs.srq import SrqAttr

from verbs.support import End, each_type, ends, exchange, join, refused

pytestmark = pytest.mark.debug


def sharing(pair, qp_type=e.IBV_QPT_RC, **options):
    a, b = ends(pair, qp_type)
    return join(a, b.use_srq(**options))


def consume(a, b, count=1):
    """The ids of the receives that the next messages take."""
    for _ in range(count):
        a.send(10)
    a.complete(count)
    return [done.wr_id for done in b.complete(count)]


@each_type()
def test_qps_take_receives_in_turn(pair, qp_type):
    first = sharing(pair, qp_type, max_sge=2)
    second = join(*(end.sibling() for end in first))
    length = 1000 if qp_type == e.IBV_QPT_UD else 3000
    for index in range(4):
        b = first[1]
        b.receive([b.sge(500, 4000 * index), b.sge(3000, 4000 * index + 500)], wr_id=index)
    for index, (a, b) in enumerate([first, second, second, first]):
        a.memory[:length] = pattern(length, index)
        a.send(length)
        a.complete()
        (done,) = b.complete()
        assert (done.wr_id, done.qp_num) == (index, b.qpn)
        start = 4000 * index + b.header
        assert b.memory[start : start + length] == pattern(length, index)


def test_an_empty_srq_means_rnr(pair):
    a, b = sharing(pair)
    with a.counting("rcvd_rnr_err"):
        a.send(10)
    b.post_recv(10)
    a.complete()
    b.complete()


def test_the_limit_event_comes_once_for_each_arming(pair):
    a, b = sharing(pair)
    for wr_id in range(8):
        b.post_recv(10, wr_id=wr_id)
    for limit, above in [(6, 2), (3, 1)]:
        b.srq.modify(SrqAttr(srq_limit=limit), e.IBV_SRQ_LIMIT)
        assert b.srq.query().srq_limit == limit
        consume(a, b, above)
        assert b.next_event(0.1) is None
        consume(a, b)
        assert b.next_event() == e.IBV_EVENT_SRQ_LIMIT_REACHED
        assert b.srq.query().srq_limit == 0
        consume(a, b)
        assert b.next_event(0.1) is None
    with refused(errno.EINVAL):
        b.srq.modify(SrqAttr(srq_limit=b.srq.query().max_wr + 1), e.IBV_SRQ_LIMIT)


def test_resizing_keeps_the_receives_in_order(pair):
    a, b = sharing(pair, depth=15)
    assert b.context.query_device().device_cap_flags & e.IBV_DEVICE_SRQ_RESIZE
    for wr_id in range(12):
        b.post_recv(10, wr_id=wr_id)
    assert consume(a, b, 9) == list(range(9))
    for wr_id in range(12, 22):
        b.post_recv(10, wr_id=wr_id)
    with refused():
        b.srq.modify(SrqAttr(max_wr=3), e.IBV_SRQ_MAX_WR)
    b.srq.modify(SrqAttr(max_wr=60), e.IBV_SRQ_MAX_WR)
    assert b.srq.query().max_wr >= 60
    for wr_id in range(22, 69):
        b.post_recv(10, wr_id=wr_id)
    assert consume(a, b, 55) == list(range(9, 64))
    b.srq.modify(SrqAttr(max_wr=7), e.IBV_SRQ_MAX_WR)
    assert consume(a, b, 5) == list(range(64, 69))


@each_type()
def test_a_failed_qp_raises_last_wqe_and_leaves_the_receives_to_others(pair, qp_type):
    a, b = sharing(pair, qp_type)
    others = join(a.sibling(), b.sibling())
    b.post_recv(100, wr_id=5)
    b.move_to(e.IBV_QPS_ERR)
    assert b.next_event() == e.IBV_EVENT_QP_LAST_WQE_REACHED
    assert b.stays_idle()
    assert consume(*others) == [5]
    assert b.next_event(0) is None


def test_a_qp_that_fails_by_itself_raises_last_wqe(pair):
    a, b = sharing(pair)
    b.post_recv(10)
    a.send(100)
    assert b.statuses() == [e.IBV_WC_LOC_LEN_ERR]
    while (event := b.next_event()) != e.IBV_EVENT_QP_LAST_WQE_REACHED:
        assert event == e.IBV_EVENT_QP_REQ_ERR


def test_the_most_sges(pair):
    a, b = End(pair.a), End(pair.b)
    count = b.context.query_device().max_srq_sge
    exchange(*join(a, b.use_srq(max_sge=count)))
    a.memory[: 100 * count] = pattern(100 * count)
    b.receive([b.sge(100, 200 * index) for index in range(count)])
    a.send(100 * count)
    b.complete()
    assert b"".join(b.memory[200 * i : 200 * i + 100] for i in range(count)) == pattern(100 * count)
