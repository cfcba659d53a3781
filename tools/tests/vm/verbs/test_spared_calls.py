# SPDX-License-Identifier: GPL-2.0
"""Posting and arming without a system call."""

import contextlib
import os

import pytest
from harness.process import wait_until
from harness.rules import Rules
from pyverbs import enums as e

from verbs.support import FLUSHED, OK, ends, join, joined, refused, run_program
from verbs.test_completion_queues import Channel

pytestmark = [pytest.mark.debug, pytest.mark.provider]


@contextlib.contextmanager
def without_system_calls(end):
    """A verb that calls the kernel fails meanwhile."""
    descriptor = end.context.cmd_fd
    kept = os.dup(descriptor)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(kept, descriptor)
        os.close(kept)


def fence_behind_a_lost_read(a, b, rules):
    """Leaves `a` with two WQEs, of which the second is held back until the rules are cleared."""
    rules.add("drop rx")
    a.post_rdma(e.IBV_WR_RDMA_READ, b, 8)
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 8, flags=e.IBV_SEND_SIGNALED | e.IBV_SEND_FENCE)
    wait_until(lambda: rules.fired()[0], "the READ to be lost")


def test_no_wake_up_is_lost(pair):
    run_program("wake_ups", pair, 400)


@pytest.mark.parametrize("depth", [1, 3, 7])
def test_no_wqe_is_lost_in_a_small_ring(pair, depth):
    run_program("small_rings", pair, depth)


def test_arming_needs_no_call_and_outlasts_a_resize(pair):
    a, b = ends(pair)
    channel = Channel(a)
    join(a, b)
    with without_system_calls(a):
        a.cq.req_notify()
    a.cq.resize(1000)
    assert channel.is_quiet()
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 8)
    assert channel.fires()


@pytest.mark.parametrize("ending", ["answer", "error"])
def test_posts_behind_a_wqe_that_is_held_back_need_no_call(pair, ending):
    a, b = joined(pair, timeout=19)
    a.memory[8:16] = b"no bells"
    with Rules(b.device) as rules:
        fence_behind_a_lost_read(a, b, rules)
        with without_system_calls(a):
            for offset in range(8, 16):
                a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 1, offset, offset)
        if ending == "error":
            a.move_to(e.IBV_QPS_ERR)
    assert a.statuses(10) == [OK if ending == "answer" else FLUSHED] * 10
    assert (b.memory[8:16] == b"no bells") == (ending == "answer")


def test_a_post_is_refused_once_a_hushed_qp_has_been_reset(pair):
    a, b = joined(pair, timeout=19)
    with Rules(b.device) as rules:
        fence_behind_a_lost_read(a, b, rules)
        a.reset()
        with refused():
            a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 8)


def test_a_process_learns_that_its_device_has_gone(lab):
    pair = lab.pair()
    a, b = joined(pair, timeout=19)
    fence_behind_a_lost_read(a, b, Rules(b.device))
    lab.clear()
    for verb in (a.cq.req_notify, lambda: a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 8)):
        with refused():
            verb()


def test_a_strict_qp_wants_every_doorbell(lab):
    lab.reload(strict=1)
    try:
        a, b = joined(lab.pair(), timeout=19)
        fence_behind_a_lost_read(a, b, Rules(b.device))
        with without_system_calls(a), refused():
            a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 8)
    finally:
        lab.unload()
