# SPDX-License-Identifier: GPL-2.0
"""Events of one kind that come faster than the driver's worker delivers them."""

import contextlib
import os
from pathlib import Path

from pyverbs import enums as e
from pyverbs.srq import SrqAttr

from verbs.support import ends, join, joined

WORKER_CPUS = Path("/sys/bus/workqueue/devices/rust_rxe/cpumask")


@contextlib.contextmanager
def worker_kept_waiting():
    """This thread takes the workers' only CPU, for as long as it does not sleep."""
    cpus, own = WORKER_CPUS.read_text(), os.sched_getaffinity(0)
    WORKER_CPUS.write_text("1")
    os.sched_setaffinity(0, {0})
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        os.sched_setaffinity(0, own)
        WORKER_CPUS.write_text(cpus)


def expect_events(end, kind, count):
    assert [end.next_event(5) for _ in range(count)] == [kind] * count
    assert end.next_event(0.1) is None


def test_each_drain_is_reported(pair):
    a, _ = joined(pair)
    mask = e.IBV_QP_STATE | e.IBV_QP_EN_SQD_ASYNC_NOTIFY
    with worker_kept_waiting():
        for _ in range(5):
            a.modify(mask, qp_state=e.IBV_QPS_SQD, en_sqd_async_notify=1)
            a.move_to(e.IBV_QPS_RTS)
    expect_events(a, e.IBV_EVENT_SQ_DRAINED, 5)


def test_each_arming_of_an_srq_is_reported(pair):
    a, b = ends(pair)
    join(a, b.use_srq())
    with worker_kept_waiting():
        for _ in range(5):
            b.post_recv(10)
            b.srq.modify(SrqAttr(srq_limit=1), e.IBV_SRQ_LIMIT)
            a.send(10)
            a.complete()
    expect_events(b, e.IBV_EVENT_SRQ_LIMIT_REACHED, 5)
