# SPDX-License-Identifier: GPL-2.0
"""What a context can ask for, and commands for regions and memory that no provider would send."""

import contextlib
import ctypes
import errno
import mmap
import os
import random
import re
from pathlib import Path

import pytest
from harness.cgroup import Cgroup
from harness.process import run, wait_until
from harness.rules import Rules
from harness.verbs import ALL_ACCESS
from pyverbs import enums as e
from verbs.backings import DM_ACCESS
from verbs.dma_buf import exported, exporting, held

from device.raw_context import DEVICE_MEMORY, DMA_BUF, REREGISTRATION, RawContext, word

PAGE, MEGABYTE = mmap.PAGESIZE, 1 << 20
FEATURES = REREGISTRATION | DMA_BUF | DEVICE_MEMORY
TRANSLATION, ACCESS = e.IBV_REREG_MR_CHANGE_TRANSLATION, e.IBV_REREG_MR_CHANGE_ACCESS


@contextlib.contextmanager
def fails(number):
    with pytest.raises(OSError, match=re.escape(os.strerror(number))):
        yield


def opened(host, features=FEATURES):
    context = RawContext(host)
    context.open(word(features))
    return context


@pytest.fixture
def address():
    memory = mmap.mmap(-1, 4 * PAGE, flags=mmap.MAP_PRIVATE)
    yield ctypes.addressof(ctypes.c_char.from_buffer(memory))
    memory.close()


@pytest.fixture
def buffer():
    with exporting():
        descriptor = exported(4 * PAGE)
        yield descriptor
        os.close(descriptor)


@pytest.fixture
def verbs(address, buffer):
    def with_a_dm(context, pd):
        context.reg_dm_mr(pd, context.alloc_dm(8), 0, 8, DM_ACCESS)

    return {
        "rereg_mr": lambda context, pd: context.rereg_mr(context.reg_mr(pd, address, 8, 0), ACCESS),
        "reg_dmabuf_mr": lambda context, pd: context.reg_dmabuf_mr(pd, buffer, 0, 8, 0),
        "alloc_dm": lambda context, _: context.alloc_dm(8),
        "reg_dm_mr": with_a_dm,
    }


@pytest.mark.short
@pytest.mark.parametrize("asked", (b"", bytes(4), bytes(8), bytes(24)), ids=len)
def test_a_context_that_asks_for_nothing_gets_nothing(pair, asked):
    with RawContext(pair.a) as context:
        assert context.open(asked, 16) == bytes(16)
        assert context.max_dm_size() == 0
        with fails(errno.EOPNOTSUPP):
            context.query()


@pytest.mark.short
def test_a_newer_provider_gets_what_both_know(pair):
    asked = word(FEATURES | 1 << 63)
    with RawContext(pair.a) as context:
        with fails(errno.EOPNOTSUPP):
            context.open(asked + word(1))
        with fails(errno.EINVAL):
            context.open(asked, response_size=4)
        assert context.open(asked + bytes(8), 16) == word(FEATURES) + bytes(8)
        assert context.query(16) == word(FEATURES) + bytes(8)
        assert context.max_dm_size() == 16 * MEGABYTE


@pytest.mark.short
@pytest.mark.parametrize(
    ("verb", "feature"),
    [("rereg_mr", REREGISTRATION), ("reg_dmabuf_mr", DMA_BUF), ("alloc_dm", DEVICE_MEMORY)],
)
def test_a_verb_needs_its_feature(pair, verbs, verb, feature):
    for features in (0, FEATURES & ~feature):
        with opened(pair.a, features) as context, fails(errno.EOPNOTSUPP):
            verbs[verb](context, context.alloc_pd())
    with opened(pair.a, feature) as context:
        verbs[verb](context, context.alloc_pd())


@pytest.mark.debug
def test_bad_changes_leave_a_region_as_it_was(pair, address, buffer):
    with opened(pair.a) as context:
        pd = context.alloc_pd()
        mr = context.reg_mr(pd, address, 100, ALL_ACCESS)
        for number, change in (
            (errno.EINVAL, {"address": address, "length": 0}),
            (errno.EINVAL, {"address": address, "length": (1 << 64) - 1}),
            (errno.EFAULT, {"address": PAGE, "length": 8}),
            (errno.EOPNOTSUPP, {"address": address, "length": 8, "driver_input": word(1)}),
        ):
            with fails(number):
                context.rereg_mr(mr, TRANSLATION, **change)
            assert context.query_mr(mr) == (address, 100)
        context.rereg_mr(mr, TRANSLATION, address + 8, 200)
        assert context.query_mr(mr) == (address + 8, 200)

        in_buffer = context.reg_dmabuf_mr(pd, buffer, 16, 300, 0)
        in_device = context.reg_dm_mr(pd, context.alloc_dm(500), 16, 400, DM_ACCESS)
        for flags in (TRANSLATION, ACCESS):
            with fails(errno.EOPNOTSUPP):
                context.rereg_mr(in_buffer, flags, address, 8, access=ALL_ACCESS)
            with fails(errno.EINVAL):
                context.rereg_mr(in_device, flags, address, 8)
        assert [context.query_mr(mr) for mr in (in_buffer, in_device)] == [(16, 300), (0, 400)]


@pytest.mark.debug
def test_bad_dma_bufs_and_ranges(pair, buffer):
    with opened(pair.a) as context:
        pd = context.alloc_pd()
        for offset, length in ((0, 0), (0, 4 * PAGE + 1), (4 * PAGE, 1), (8, (1 << 64) - 4)):
            with fails(errno.EINVAL):
                context.reg_dmabuf_mr(pd, buffer, offset, length, 0)
        for number, descriptor in ((errno.EBADF, -1), (errno.EINVAL, context.descriptor)):
            with fails(number):
                context.reg_dmabuf_mr(pd, descriptor, 0, 8, 0)
        assert held() == (1, 0, 0, 0)
        mr = context.reg_dmabuf_mr(pd, buffer, 4 * PAGE - 1, 1, 0)
        assert held() == (1, 1, 1, 1)
        context.dereg_mr(mr)
        assert held() == (1, 0, 0, 0)


@pytest.mark.parametrize(
    ("quirk", "number"),
    [
        ("io memory", errno.EOPNOTSUPP),
        ("no vmap", errno.EOPNOTSUPP),
        ("movable", errno.EOPNOTSUPP),
        ("read-only", errno.EACCES),
        ("no attachment", errno.EBUSY),
        ("no cpu access", errno.EIO),
    ],
)
@pytest.mark.debug
def test_a_buffer_that_cannot_be_used_is_let_go(pair, quirk, number):
    with exporting(), open(exported(PAGE, quirk), "rb") as file, opened(pair.a) as context:
        pd = context.alloc_pd()
        with fails(number):
            context.reg_dmabuf_mr(pd, file.fileno(), 0, 8, ALL_ACCESS)
        assert held() == (1, 0, 0, 0)
        if quirk == "read-only":
            context.reg_dmabuf_mr(pd, file.fileno(), 0, 8, e.IBV_ACCESS_REMOTE_READ)


@pytest.mark.debug
def test_bad_requests_about_device_memory(pair):
    with opened(pair.a) as context, opened(pair.a) as other:
        for request in ((0,), (16 * MEGABYTE + 1,), (1 << 32,), (8, PAGE.bit_length())):
            with fails(errno.EINVAL):
                context.alloc_dm(*request)
        pd, dm = context.alloc_pd(), context.alloc_dm(100, PAGE.bit_length() - 1)
        for request in (
            (0, 101, DM_ACCESS),
            (101, 0, DM_ACCESS),
            (0, 100, ALL_ACCESS),
            (0, 100, DM_ACCESS | e.IBV_ACCESS_ON_DEMAND),
        ):
            with fails(errno.EINVAL):
                context.reg_dm_mr(pd, dm, *request)
        with fails(errno.EINVAL):
            context.find_dm(pd)

        offset, length = context.find_dm(dm)
        assert length == 100
        for attempt in (lambda: context.map(offset, PAGE + 1), lambda: other.map(offset, length)):
            with fails(errno.EINVAL):
                attempt()

        mr = context.reg_dm_mr(pd, dm, 0, 100, DM_ACCESS)
        with fails(errno.EBUSY):
            context.free_dm(dm)
        context.dereg_mr(mr)
        context.free_dm(dm)
        with fails(errno.EINVAL):
            context.map(offset, length)


def test_device_memory_is_charged_to_its_creator_while_it_is_mapped(pair):
    with Cgroup("device_memory") as group, group.entered(), opened(pair.a) as context:

        def megabytes():
            return int((group.path / "memory.current").read_text()) / MEGABYTE

        before, dm = megabytes(), context.alloc_dm(16 * MEGABYTE)
        with context.map(*context.find_dm(dm)):
            context.free_dm(dm)
            assert megabytes() > before + 14
        wait_until(lambda: megabytes() < before + 4, "the charge to end")


@pytest.mark.debug
def test_freed_memory_is_not_seen_through_an_old_mapping(pair):
    with opened(pair.a) as context:
        dm = context.alloc_dm(PAGE)
        with context.map(*context.find_dm(dm)) as old:
            context.free_dm(dm)
            with context.map(*context.find_dm(context.alloc_dm(PAGE))) as new:
                old[:3], new[3:6] = b"old", b"new"
                assert (old[:6], new[:6]) == (b"old\0\0\0", b"\0\0\0new")


@pytest.mark.debug
def test_commands_with_random_arguments_leave_nothing(pair, address, buffer):
    def resources():
        pinned = re.search(r"VmPin:.*", Path("/proc/self/status").read_text())[0]
        return run("rdma", "resource", "show", pair.a.device).output, pinned

    chance, before, accepted = random.Random(1), resources(), set()
    sizes = (0, 1, 8, PAGE, PAGE + 1, 4 * PAGE, 1 << 31, 1 << 63, (1 << 64) - 1)
    rights = (0, 1, ALL_ACCESS, DM_ACCESS, DM_ACCESS, ALL_ACCESS | e.IBV_ACCESS_ON_DEMAND, 1 << 19)

    def size():
        return chance.choice(sizes[: chance.choice((4, None))])

    with opened(pair.a) as context:
        pd, handles = context.alloc_pd(), []
        handles += [pd, context.alloc_dm(PAGE), context.reg_mr(pd, address, PAGE, ALL_ACCESS)]
        for _ in range(2000):
            one, recent = chance.choice(handles[:3]), chance.choice([*handles[3:][-3:], 999])
            access, start = chance.choice(rights), chance.choice((address, size()))
            verb, *arguments = chance.choice(
                (
                    (context.alloc_dm, size(), chance.randrange(20)),
                    (context.reg_dm_mr, pd, one, size(), size(), access),
                    (context.reg_dmabuf_mr, pd, buffer, size(), size(), access),
                    (context.rereg_mr, one, chance.randrange(9), start, size(), pd, access),
                    (context.dereg_mr, recent),
                    (context.free_dm, recent),
                )
            )
            with contextlib.suppress(OSError):
                if (made := verb(*arguments)) is not None:
                    handles.append(made)
                accepted.add(verb)
    assert len(accepted) == 6
    assert (resources(), held()) == (before, (1, 0, 0, 0))


def test_fault_rules_reach_each_verb(network, driver, verbs):
    host, _ = network.pair(driver, None)
    with opened(host) as context, Rules(host.device) as rules:
        pd = context.alloc_pd()
        for name, verb in verbs.items():
            rules.add(f"fail {name} errno=ENOSPC")
            with fails(errno.ENOSPC):
                verb(context, pd)
            rules.add("clear")
            verb(context, pd)
        rules.add("raise DEVICE_FATAL; clear")
        for name in ("reg_dmabuf_mr", "alloc_dm"):
            with fails(errno.EIO):
                verbs[name](context, pd)


@pytest.mark.debug
def test_a_mapping_is_shared_with_a_child_and_outlives_the_module(lab, network):
    host, _ = network.pair(lab.driver, None)
    with opened(host) as context:
        dm = context.alloc_dm(MEGABYTE)
        context.reg_dm_mr(context.alloc_pd(), dm, 0, MEGABYTE, DM_ACCESS)
        with context.map(*context.find_dm(dm)) as memory:
            assert memory[:] == bytes(MEGABYTE)
            lab.module.unload()
            with fails(errno.EIO):
                context.find_dm(dm)
            if (child := os.fork()) == 0:
                memory[-5:] = b"child"
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            assert memory[-5:] == b"child"


def test_device_memory_is_limited_in_whole_pages(lab, network, kernel_log):
    limit = 3 * PAGE + 8
    lab.reload(max_dm_size=limit)
    host, _ = network.pair(lab.driver, None)
    with opened(host) as context:
        assert context.max_dm_size() == limit
        with fails(errno.EINVAL):
            context.alloc_dm(limit + 1)
        assert kernel_log.lines(f"length is {limit + 1}, and the limit is {limit}")
        context.free_dm(context.alloc_dm(limit))
        with opened(host) as other:
            for length in (1, 1, PAGE + 1):
                other.alloc_dm(length)
            with fails(errno.ENOMEM):
                context.alloc_dm(1)
        context.alloc_dm(limit)
