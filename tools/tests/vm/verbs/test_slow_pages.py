# SPDX-License-Identifier: GPL-2.0
"""On-demand pages that take long to arrive, or for which there is no memory."""

import contextlib
import mmap
import os
import signal
import struct
import time
from pathlib import Path

import pytest
from harness.cgroup import Cgroup
from harness.features import faults_can_wait_for_userfaultfd, need_userfaultfd
from harness.process import wait_until
from harness.userfault import WithheldPage
from harness.verbs import pattern
from pyverbs import enums as e

from verbs.on_demand import PAGE, unpin
from verbs.support import OK, End, Remote, each_type, joined

pytestmark = pytest.mark.debug

MTU, LENGTH = 1024, 3 * PAGE
# Longer than the eight timeouts of 67 ms that `timeout` 14 allows.
DELAY = 0.7
OPERATIONS = ("write", "read", "send", "atomic")


def post(a, b, operation, offset=0):
    """A request whose last packet is the one at `offset`."""
    length = offset + MTU
    if operation == "atomic":
        a.post_atomic(
            e.IBV_WR_ATOMIC_FETCH_AND_ADD, Remote(b.address + offset, b.rkey), 1, offset=offset
        )
    elif operation == "send":
        b.post_recv(length)
        a.send(length)
    else:
        a.post_rdma(getattr(e, f"IBV_WR_RDMA_{operation.upper()}"), b, length)


@contextlib.contextmanager
def withholding(a, b, operation, slow, page, kind="explicit"):
    """Posts a request that needs a page of `slow`, supplies it afterwards, and checks the data."""
    need_userfaultfd()
    start = page * PAGE
    unpin(slow, kind)
    before = {a: pattern(LENGTH, 1), b: pattern(LENGTH, 2)}
    for end, content in before.items():
        end.memory[:LENGTH] = content
    slow.memory.madvise(mmap.MADV_DONTNEED, start, PAGE)
    with WithheldPage(slow.address + start) as withheld:
        post(a, b, operation, start)
        withheld.wait_until_wanted()
        yield
        withheld.supply(before[slow][start : start + PAGE])
        a.complete()
    if operation == "send":
        b.complete()
    if operation == "atomic":
        (old,) = struct.unpack_from("Q", before[b], start)
        assert (a.word(start), b.word(start)) == (old, old + 1)
    else:
        sent = before[b if operation == "read" else a][: start + MTU]
        intact = a.memory[: len(sent)] == b.memory[: len(sent)] == sent
        assert intact


def slow_cases():
    """The quick part has each operation at each end, with its first page slow or its last."""
    for row, operation in enumerate(OPERATIONS):
        for column, side in enumerate(("requester", "responder")):
            for page in (0, 2):
                quick = bool(page) == bool((row + column) % 2)
                yield pytest.param(operation, side, page, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(("operation", "side", "page"), list(slow_cases()))
def test_a_slow_page_outlasts_the_retries(pair, operation, side, page):
    a, b = joined(pair, timeout=14)
    with withholding(a, b, operation, a if side == "requester" else b, page):
        time.sleep(DELAY)
        assert a.is_idle()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_c_driver_waits_for_our_slow_page(lab, operation):
    a, b = joined(lab.pair("c-us"), timeout=14)
    with withholding(a, b, operation, b, page=0):
        time.sleep(DELAY)
        assert a.is_idle()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_stalled_responder_says_that_it_is_not_ready(pair, operation):
    a, b = joined(pair)
    before = a.device.counter("rcvd_rnr_err")
    with withholding(a, b, operation, b, page=0, kind="implicit"):
        wait_until(lambda: a.device.counter("rcvd_rnr_err") > before, "an RNR NAK", timeout=10)


@each_type("rc", "uc")
@pytest.mark.parametrize("side", (0, 1), ids=("requester", "responder"))
def test_a_page_from_userfaultfd(pair, qp_type, side):
    ends = joined(pair, qp_type)
    with withholding(*ends, "send", ends[side], page=0):
        assert ends[1].is_idle()


@pytest.mark.short
def test_a_kernel_that_cannot_wait_for_userfaultfd_fails_the_request(pair):
    a, b = joined(pair)
    unpin(b, "explicit")
    with WithheldPage(b.address) as withheld:
        post(a, b, "write")
        if faults_can_wait_for_userfaultfd():
            withheld.wait_until_wanted()
            withheld.supply(b"")
        assert (a.statuses() == [OK]) == faults_can_wait_for_userfaultfd()


def test_a_withheld_page_stalls_no_other_qp_and_lets_its_own_go(pair):
    need_userfaultfd()
    a, b = joined(pair)
    unpin(b, "explicit")
    with WithheldPage(b.address) as withheld:
        post(a, b, "write")
        withheld.wait_until_wanted()
        c, d = (unpin(end, "explicit") for end in joined(pair))
        post(c, d, "write")
        c.complete()
        b.qp.close()
        withheld.supply(b"")
    assert b.is_untouched()


@contextlib.contextmanager
def stopped_peer(host, a):
    """A process that lends `a` on-demand memory and a receive. Gives its pid and that memory."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            Path("/proc/self/oom_score_adj").write_text("-1000")
            b = unpin(End(host), "explicit")
            b.connect_to(a.ip, a.qpn)
            b.post_recv(LENGTH)
            os.write(writing, struct.pack("3Q", b.qpn, b.address, b.rkey))
            os.kill(os.getpid(), signal.SIGSTOP)
        finally:
            os._exit(1)
    try:
        assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
        qpn, *memory = struct.unpack("3Q", os.read(reading, 24))
        a.connect_to(host.ipv4, qpn)
        yield pid, Remote(*memory)
    finally:
        os.close(reading)
        os.close(writing)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


@pytest.mark.parametrize("opcode", ("RDMA_WRITE", "RDMA_READ", "SEND"))
def test_a_fault_that_finds_no_memory_is_logged_as_that(network, driver, kernel_log, opcode):
    # Devices of its own, whose logs are not being rate-limited already.
    pair = network.pair(driver, driver)
    a = End(pair.a)
    with Cgroup("no_memory") as group, stopped_peer(pair.b, a) as (pid, memory):
        (group.path / "memory.max").write_text("0")
        group.add(pid)
        a.post(getattr(e, f"IBV_WR_{opcode}"), [a.sge(100)], memory)
        status = a.statuses()[0]
    lines = kernel_log.lines(f"{pair.b.device}: QP")
    # The cgroup's search for a process to kill prints a call trace. That is no fault.
    assert [line for line in kernel_log.reports() if "Call Trace" not in line] == []
    kernel_log.clear()
    assert status != OK
    assert any("no memory" in line for line in lines), lines
    assert not any("key" in line or "right" in line for line in lines), lines
