# SPDX-License-Identifier: GPL-2.0
"""Notification, size, resizing and overflow of CQs."""

import os
import select

import pytest
from pyverbs import enums as e
from pyverbs.cq import CQ, CompChannel
from pyverbs.qp import QPCap

from verbs.support import FLUSHED, End, each_type, ends, exchange, join, refused, run_program

pytestmark = pytest.mark.debug

SOLICITED = e.IBV_SEND_SIGNALED | e.IBV_SEND_SOLICITED


class Channel:
    """Gives an end a CQ with a completion channel."""

    def __init__(self, end):
        # pyverbs hides the channel's descriptor, which is the lowest that is free.
        self._descriptor = os.dup(0)
        os.close(self._descriptor)
        self._channel = CompChannel(end.context)
        assert "infinibandevent" in os.readlink(f"/proc/self/fd/{self._descriptor}")
        self._cq = CQ(end.context, 64, None, self._channel)
        end.replace_qp(cq=self._cq)

    def _take(self, timeout):
        ready = select.select([self._descriptor], [], [], timeout)[0]
        if ready:
            self._channel.get_cq_event(self._cq)
            self._cq.ack_events(1)
        return bool(ready)

    def fires(self):
        return self._take(20)

    def is_quiet(self):
        return not self._take(0.1)


@pytest.mark.short
def test_arming_gives_one_event(pair):
    a, b = ends(pair)
    sender, receiver = Channel(a), Channel(b)
    exchange(*join(a, b))
    assert receiver.is_quiet()
    for _ in range(2):
        a.cq.req_notify()
        b.cq.req_notify()
        exchange(a, b)
        exchange(a, b)
        assert sender.fires() and receiver.fires()
        assert receiver.is_quiet()


@each_type()
def test_solicited_only(pair, qp_type):
    a, b = ends(pair, qp_type)
    channel = Channel(b)
    join(a, b)
    b.cq.req_notify(solicited_only=True)
    exchange(a, b)
    assert channel.is_quiet()
    b.post_recv(4000)
    a.send(1000 if qp_type == e.IBV_QPT_UD else 3000, flags=SOLICITED)
    assert channel.fires()
    b.complete()


def test_a_solicited_write_with_immediate_and_an_error_also_wake(pair):
    a, b = ends(pair)
    channel = Channel(b)
    join(a, b)
    b.receive([])
    b.receive([])
    b.cq.req_notify(solicited_only=True)
    a.post(e.IBV_WR_RDMA_WRITE_WITH_IMM, [a.sge(3000)], b, flags=SOLICITED)
    assert channel.fires()
    b.complete()
    b.cq.req_notify(solicited_only=True)
    b.move_to(e.IBV_QPS_ERR)
    assert channel.fires()
    assert b.statuses() == [FLUSHED]


def test_arming_for_solicited_does_not_narrow_an_arming_for_all(pair):
    a, b = ends(pair)
    channel = Channel(b)
    join(a, b)
    b.cq.req_notify()
    b.cq.req_notify(solicited_only=True)
    exchange(a, b)
    assert channel.fires()


@pytest.mark.parametrize("size", [262144, 1048576])
def test_a_large_cq(pair, size):
    a, b = ends(pair)
    b.replace_qp(cq=CQ(b.context, size))
    assert b.cq.cqe >= size
    exchange(*join(a, b))


def fill_with_flushes(end, count):
    for wr_id in range(count):
        end.post_recv(10, wr_id=wr_id)
    end.move_to(e.IBV_QPS_ERR)


def test_a_cq_holds_as_many_as_it_says(pair):
    a = End(pair.a)
    cq = CQ(a.context, 100)
    fill_with_flushes(a.replace_qp(cq=cq, capacity=QPCap(1, cq.cqe)), cq.cqe)
    assert a.next_event(0.2) is None
    assert a.outcomes(cq.cqe) == [(wr_id, FLUSHED) for wr_id in range(cq.cqe)]


@pytest.mark.short
def test_resizing_keeps_what_waits_and_refuses_to_drop_it(pair):
    a = End(pair.a)
    fill_with_flushes(a, 40)
    assert a.next_event(0.2) is None
    assert a.outcomes(5) == [(wr_id, FLUSHED) for wr_id in range(5)]
    with refused():
        a.cq.resize(8)
    for size in (5000, 35):
        a.cq.resize(size)
        assert a.cq.cqe >= size
    assert a.cq.cqe < 5000
    assert a.outcomes(35) == [(wr_id, FLUSHED) for wr_id in range(5, 40)]
    assert a.is_idle()


def test_resizing_under_traffic_loses_nothing(pair):
    run_program("cq_resize", pair, 100)


def test_an_overflow_raises_cq_err_and_fails_every_qp_on_the_cq(pair):
    a, b = ends(pair)
    cq = CQ(a.context, 4)
    join(a.replace_qp(cq=cq), b)
    idle = a.sibling()
    for _ in range(cq.cqe + 1):
        a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 10)
    events = [a.next_event() for _ in range(3)]
    assert events.count(e.IBV_EVENT_CQ_ERR) == 1
    assert events.count(e.IBV_EVENT_QP_FATAL) == 2
    a.wait_for_state(e.IBV_QPS_ERR)
    assert idle.state() == e.IBV_QPS_ERR
