# SPDX-License-Identifier: GPL-2.0
"""Regions in dma-bufs and in device memory: their data, their bounds, and their end."""

import os

import pytest
from harness.process import wait_until
from harness.verbs import finish_transfer, pattern, start_transfer, transfer
from pyverbs import enums as e
from pyverbs.device import DM, Context
from pyverbs.mr import DmaBufMR

from verbs.backings import BACKINGS, use_device_memory, use_dma_buf
from verbs.dma_buf import exporting, held, udmabuf
from verbs.support import Remote, joined

pytestmark = pytest.mark.provider

SIZE = 1 << 18
MESSAGES = SIZE // 4096
# What is posted takes about half a second to pass.
SLOW_LINK = "tbf rate 4mbit burst 16k limit 256k"
# The debug kernel has no udmabuf.
each_backing = pytest.mark.parametrize(
    "backing",
    [pytest.param(name, marks=() if name == "udmabuf" else pytest.mark.debug) for name in BACKINGS],
)


@pytest.fixture(scope="module", autouse=True)
def _exporter():
    with exporting():
        yield


@pytest.fixture
def slow_pair(network, driver):
    pair = network.pair(driver, driver)
    for host in pair:
        host.shape(SLOW_LINK)
    return pair


@each_backing
def test_transfers_between_two_such_regions(pair, backing):
    a, b = (BACKINGS[backing](end, SIZE) for end in joined(pair))
    for seed, operation in enumerate(("write", "read", "send")):
        transfer(a, b, operation, 20004, count=12, seed=seed)


@each_backing
def test_atomics(pair, backing):
    a, b = (BACKINGS[backing](end, SIZE) for end in joined(pair))
    word = Remote(b.address + 5000, b.rkey)
    a.post_atomic(e.IBV_WR_ATOMIC_FETCH_AND_ADD, word, 7)
    a.post_atomic(e.IBV_WR_ATOMIC_CMP_AND_SWP, word, 7, swap=1 << 40, offset=8)
    a.complete(2)
    assert (a.word(0), a.word(8), b.word(5000)) == (0, 7, 1 << 40)


@each_backing
def test_a_region_is_only_its_part_of_the_memory(pair, backing):
    start, length = 5004, 9000
    a, b = joined(pair)
    BACKINGS[backing](b, SIZE, start=start, length=length)
    a.memory[: length + 1] = data = pattern(length + 1)
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, length)
    a.complete()
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 1, remote_offset=length)
    assert a.statuses() == [e.IBV_WC_REM_ACCESS_ERR]
    intact = b.memory[:] == (bytes(start) + data[:length]).ljust(SIZE, b"\0")
    assert intact


@each_backing
def test_rights_are_checked(pair, backing):
    a, b = joined(pair)
    BACKINGS[backing](b, SIZE, access=e.IBV_ACCESS_REMOTE_READ)
    transfer(a, b, "read", 100)
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 100, remote_offset=100)
    assert a.statuses() == [e.IBV_WC_REM_ACCESS_ERR]
    assert b.memory[100:200] == bytes(100)


def test_the_last_file_of_a_udmabuf_is_closed_under_traffic(slow_pair):
    """Nothing but the region then holds the memory, so the data is read back through it."""
    a, b = joined(slow_pair, size=SIZE)
    descriptor = udmabuf(SIZE)
    region = DmaBufMR(b.pd, SIZE, b.access, descriptor)
    b.address, b.rkey = 0, region.rkey
    start_transfer(a, b, "write", 4096, MESSAGES)
    a.complete()
    os.close(descriptor)
    a.complete(MESSAGES - 1)
    written, a.memory[:] = a.memory[:], bytes(SIZE)
    a.post_rdma(e.IBV_WR_RDMA_READ, b, SIZE)
    a.complete()
    intact = a.memory[:] == written
    assert intact


def test_other_regions_in_a_udmabuf_leave_its_data_alone(pair):
    """scripts/check also runs this with bounce buffers, whose contents are soon out of date."""
    a, b = joined(pair)
    descriptor = udmabuf(SIZE)
    use_dma_buf(b, os.dup(descriptor))
    transfer(a, b, "write", 20000)
    with DmaBufMR(b.pd, SIZE, b.access, descriptor):
        os.close(descriptor)
    intact = b.memory[:20000] == a.memory[:20000]
    assert intact


@pytest.mark.debug
def test_a_region_alone_keeps_its_dma_buf(pair):
    a, b = joined(pair)
    BACKINGS["dma-buf"](b, SIZE).memory.close()
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 5000)
    a.complete()
    assert held() == (1, 1, 1, 1)
    b.mr.close()
    wait_until(lambda: held() == (0, 0, 0, 0), "the buffer to be released")


@pytest.mark.slow
@each_backing
def test_deregistering_under_traffic(slow_pair, backing):
    a, b = joined(slow_pair, size=SIZE)
    BACKINGS[backing](b, SIZE)
    start_transfer(a, b, "write", 4096, MESSAGES)
    a.complete()
    b.mr.close()
    left = b.memory[:]
    assert e.IBV_WC_REM_ACCESS_ERR in a.statuses(MESSAGES - 1)
    unchanged = b.memory[:] == left
    assert unchanged


@pytest.mark.debug
def test_unloading_the_module_under_traffic(lab, slow_pair):
    a, b = joined(slow_pair)
    BACKINGS["dma-buf"](a, SIZE)
    BACKINGS["device memory"](b, SIZE)
    start_transfer(a, b, "write", 4096, MESSAGES)
    a.complete()
    lab.module.unload()
    assert held()[1:] == (0, 0, 0)
    assert b.memory[:4096] == a.memory[:4096] != bytes(4096)


@pytest.mark.debug
def test_device_memory_is_imported_and_survives_the_importers_death(pair):
    a, b = joined(pair)
    use_device_memory(b, SIZE)
    if (child := os.fork()) == 0:
        try:
            context = Context(cmd_fd=os.dup(b.context.cmd_fd))
            imported = DM(context, handle=b.memory.dm.handle)
            imported.copy_to_dm(SIZE - 8, b"imported", 8)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    a.post_rdma(e.IBV_WR_RDMA_READ, b, 8, remote_offset=SIZE - 8)
    finish_transfer(a, b, "read")
    assert a.memory[:8] == b"imported"
