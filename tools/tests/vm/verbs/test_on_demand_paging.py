# SPDX-License-Identifier: GPL-2.0
"""Regions whose pages are not pinned."""

import contextlib
import ctypes
import mmap
import os
import re

import pytest
from harness import provider
from harness.cgroup import Cgroup
from harness.features import cgroups_list_page_tables
from harness.process import wait_until
from harness.verbs import pattern
from pyverbs import enums as e
from pyverbs.wr import SGE

from verbs.on_demand import PAGE, SIZE, unpin
from verbs.support import End, Remote, each_type, ends, huge_pages, join, joined, run_program

pytestmark = pytest.mark.debug
both_kinds = pytest.mark.parametrize("kind", ["explicit", "implicit"])

MEMFD_SECRET = 447


def test_capabilities(pair):
    caps = End(pair.a).context.query_device_ex().odp_caps
    messages = e.IBV_ODP_SUPPORT_SEND | e.IBV_ODP_SUPPORT_RECV | e.IBV_ODP_SUPPORT_SRQ_RECV
    one_sided = e.IBV_ODP_SUPPORT_WRITE | e.IBV_ODP_SUPPORT_READ | e.IBV_ODP_SUPPORT_ATOMIC
    assert caps.general_caps == e.IBV_ODP_SUPPORT | e.IBV_ODP_SUPPORT_IMPLICIT
    assert caps.rc_odp_caps & (messages | one_sided) == messages | one_sided
    assert caps.uc_odp_caps & (messages | one_sided) == messages | e.IBV_ODP_SUPPORT_WRITE
    assert caps.ud_odp_caps & (messages | one_sided) == messages
    assert caps.xrc_odp_caps == (caps.rc_odp_caps if provider.chosen() == provider.OURS else 0)


@both_kinds
@pytest.mark.parametrize("operation", ["write", "read", "send"])
@pytest.mark.short
def test_bytes_land_at_their_address(pair, kind, operation):
    a, b = (unpin(end, kind, start=100) for end in joined(pair))
    source, sink = (b, a) if operation == "read" else (a, b)
    for offset, length in [(100, 1), (1234, 500), (PAGE - 1, 2), (PAGE + 2049, 5 * PAGE)]:
        sink.memory.madvise(mmap.MADV_DONTNEED)
        data = pattern(length, offset)
        source.memory[offset : offset + length] = data
        if operation == "send":
            b.post_recv(length, offset)
            a.send(length, offset)
            b.complete()
        else:
            a.post_rdma(getattr(e, f"IBV_WR_RDMA_{operation.upper()}"), b, length, offset, offset)
        a.complete()
        assert sink.memory[:] == bytes(offset) + data + bytes(SIZE - offset - length)


@both_kinds
@each_type()
@pytest.mark.parametrize("shared", [False, True], ids=["rq", "srq"])
def test_a_message_between_absent_pages(pair, kind, qp_type, shared):
    a, b = ends(pair, qp_type)
    join(unpin(a, kind), unpin(b.use_srq() if shared else b, kind))
    a.memory[PAGE - 500 : PAGE] = pattern(500)
    b.post_recv(2000, 2 * PAGE - 20)
    a.send(1000, PAGE - 500)
    a.complete()
    assert b.complete()[0].byte_len == b.header + 1000
    start = 2 * PAGE - 20 + b.header
    assert b.memory[start : start + 1000] == pattern(500) + bytes(500)


@both_kinds
def test_a_uc_write_waits_for_absent_pages(pair, kind):
    a, b = (unpin(end, kind) for end in joined(pair, e.IBV_QPT_UC))
    a.memory[: 3 * PAGE] = pattern(3 * PAGE)
    b.receive([])
    a.post_rdma(e.IBV_WR_RDMA_WRITE_WITH_IMM, b, 3 * PAGE, remote_offset=100)
    b.complete()
    assert b.memory[100 : 100 + 3 * PAGE] == pattern(3 * PAGE)


@both_kinds
def test_an_atomic_between_absent_pages_runs_once(pair, kind):
    a, b = (unpin(end, kind) for end in joined(pair))
    word = Remote(b.address + PAGE + 24, b.rkey)
    for index in range(3):
        a.post_atomic(e.IBV_WR_ATOMIC_FETCH_AND_ADD, word, 5, offset=index * PAGE + 8)
    a.complete(3)
    assert [a.word(index * PAGE + 8) for index in range(3)] == [0, 5, 10]
    assert b.word(PAGE + 24) == 15


@both_kinds
def test_a_page_that_was_only_read_is_copied_before_a_write(pair, kind):
    a, b = joined(pair)
    unpin(b, kind)
    a.post_rdma(e.IBV_WR_RDMA_READ, b, 2 * PAGE)
    a.complete()
    a.memory[:100] = pattern(100)
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 100)
    a.complete()
    assert b.memory[: 2 * PAGE] == pattern(100) + bytes(2 * PAGE - 100)


@both_kinds
def test_a_page_that_the_process_may_not_write_is_not_written(pair, kind):
    a, b = joined(pair)
    unpin(b, kind)
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 100)
    a.complete()
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(b.address), PAGE, mmap.PROT_READ) == 0
    a.memory[:100] = pattern(100)
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 100)
    assert a.statuses()[0] in (e.IBV_WC_REM_ACCESS_ERR, e.IBV_WC_REM_OP_ERR)
    assert b.is_untouched()


@pytest.mark.parametrize("address", [PAGE, 0xFFFF888000000000], ids=["unmapped", "kernel"])
def test_an_implicit_region_covers_only_what_the_process_has_mapped(pair, address):
    a, b = joined(pair)
    unpin(a, "implicit")
    b.post_recv(100)
    a.post(e.IBV_WR_SEND, [SGE(address, 100, a.mr.lkey)])
    assert a.statuses() == [e.IBV_WC_LOC_PROT_ERR]
    assert b.is_idle()


@both_kinds
def test_secret_memory_is_out_of_reach(pair, kind):
    """Its pages are not in the kernel's direct map."""
    secret = ctypes.CDLL(None).syscall(MEMFD_SECRET, 0)
    assert secret >= 0
    os.ftruncate(secret, SIZE)
    memory = mmap.mmap(secret, SIZE)
    os.close(secret)
    memory[:100] = pattern(100)

    a, b = joined(pair)
    unpin(a, kind, memory=memory)
    b.post_recv(100)
    a.send(100)
    assert a.statuses() == [e.IBV_WC_LOC_PROT_ERR]
    assert b.is_untouched()

    a, b = joined(pair)
    a.post_rdma(e.IBV_WR_RDMA_WRITE, unpin(b, kind, memory=memory), 100)
    assert a.statuses()[0] in (e.IBV_WC_REM_ACCESS_ERR, e.IBV_WC_REM_OP_ERR)
    assert memory[:100] == pattern(100)


@pytest.fixture
def charges():
    """Puts this process in a cgroup of its own, and gives a reader of that group's memory.stat."""
    with Cgroup("on_demand") as group, group.entered():
        statistics = group.path / "memory.stat"
        yield lambda name: int(re.search(rf"^{name} (\d+)", statistics.read_text(), re.M)[1])


def test_what_faults_allocate_is_charged_to_the_process(pair, charges):
    """Each read finds the zero page, but needs a page table and an entry in the driver's table."""
    stride, batches, batch = PAGE * (PAGE // 8), 8, 64
    faults = batches * batch
    memory = mmap.mmap(-1, faults * stride, flags=mmap.MAP_PRIVATE | mmap.MAP_NORESERVE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    a, b = joined(pair)
    unpin(b, "implicit", memory=memory)
    page_tables, kernel = charges("pagetables"), charges("kernel")
    for first in range(0, faults, batch):
        for index in range(first, first + batch):
            a.post_rdma(e.IBV_WR_RDMA_READ, b, 1, remote_offset=index * stride)
        a.complete(batch)
    # The figures lag by a batch of charges for each CPU.
    if cgroups_list_page_tables():
        wait_until(
            lambda: charges("pagetables") - page_tables >= faults * PAGE * 0.9, "page tables"
        )
    wait_until(lambda: charges("kernel") - kernel >= faults * (PAGE + 64), "the driver's table")


def disturbances():
    """The quick part has every disturbance with both kinds of region and both sizes of page."""
    for index, disturbance in enumerate(["madvise", "fork", "munmap"]):
        for row, kind in enumerate(["explicit", "implicit"]):
            for column, pages in enumerate(["small", "huge"]):
                slow = (index + row + column) % 2
                yield pytest.param(kind, pages, disturbance, marks=[pytest.mark.slow] * slow)
    yield "explicit", "transparent", "fork"
    yield pytest.param("implicit", "transparent", "fork", marks=pytest.mark.slow)


@pytest.mark.parametrize(("kind", "pages", "disturbance"), list(disturbances()))
def test_pages_go_away_during_a_transfer(pair, kind, pages, disturbance):
    with huge_pages() if pages == "huge" else contextlib.nullcontext():
        run_program("odp_transfer", pair, kind, pages, disturbance)


@both_kinds
def test_prefetch(pair, kind):
    run_program("odp_prefetch", pair, kind)
