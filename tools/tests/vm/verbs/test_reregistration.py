# SPDX-License-Identifier: GPL-2.0
"""`ibv_rereg_mr`: what changes, what is refused, and requests that are under way."""

import ctypes
import errno
import itertools
import mmap

import pytest
from harness.features import need_userfaultfd
from harness.userfault import WithheldPage
from harness.verbs import ALL_ACCESS, pattern, start_transfer, transfer
from pyverbs import enums as e
from pyverbs.mr import MR
from pyverbs.pd import PD

from verbs.on_demand import ON_DEMAND, SIZE, unpin
from verbs.support import OK, Remote, joined, refused
from verbs.window import Window

pytestmark = [pytest.mark.provider, pytest.mark.debug]

DENIED = [e.IBV_WC_REM_ACCESS_ERR]
KINDS = {"pinned": ALL_ACCESS, "on demand": ON_DEMAND}


def change(end, pd=None, address=None, length=SIZE, access=None, region=None):
    flags = e.IBV_REREG_MR_CHANGE_PD * (pd is not None)
    flags |= e.IBV_REREG_MR_CHANGE_TRANSLATION * (address is not None)
    flags |= e.IBV_REREG_MR_CHANGE_ACCESS * (access is not None)
    (region or end.mr).rereg(flags, pd or end.pd, address or 0, length, access or 0)


def move(end, **changes):
    """Gives the end's region other memory. Returns the old, and a way to aim at it."""
    old = end.memory, Remote(end.address, end.rkey)
    end.memory = mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE)
    end.address = ctypes.addressof(ctypes.c_char.from_buffer(end.memory))
    change(end, address=end.address, **changes)
    return old


def write(a, target):
    a.post_rdma(e.IBV_WR_RDMA_WRITE, target, 8)
    return a.statuses()


@pytest.mark.parametrize(("before", "after"), list(itertools.product(KINDS, repeat=2)))
def test_other_memory(pair, before, after):
    a, b = joined(pair, size=SIZE)
    if before == "on demand":
        unpin(b, "explicit")
    transfer(a, b, "write", SIZE)
    old_memory, old = move(b, access=None if before == after else KINDS[after])
    assert b.mr.rkey == old.rkey
    for operation in ("write", "read", "send"):
        transfer(a, b, operation, SIZE, seed=2)
    assert write(a, old) == DENIED
    unchanged = old_memory[:] == pattern(SIZE, 1)
    assert unchanged


@pytest.mark.parametrize("kind", KINDS)
def test_rights_are_taken_and_given(pair, kind):
    a, b = joined(pair)
    move(b, access=KINDS[kind])
    read_only = KINDS[kind] & ~ALL_ACCESS | e.IBV_ACCESS_REMOTE_READ
    change(b, access=read_only)
    transfer(a, b, "read", 100)
    change(b, access=KINDS[kind])
    transfer(a, b, "write", 100)
    change(b, access=read_only)
    assert write(a, b) == DENIED


def test_zero_based_addresses_come_and_go(pair):
    a, b = joined(pair)
    change(b, access=ALL_ACCESS | e.IBV_ACCESS_ZERO_BASED)
    from_zero = Remote(16, b.rkey)
    a.memory[:8] = b"at zero."
    assert write(a, from_zero) == [OK] and b.memory[16:24] == b"at zero."
    change(b, access=ALL_ACCESS)
    transfer(a, b, "write", 100)
    assert write(a, from_zero) == DENIED


def test_a_region_leaves_its_domain(pair):
    a, b = joined(pair)
    other = PD(b.context)
    region = MR(other, SIZE, ALL_ACCESS, address=b.address)
    target = Remote(b.address, region.rkey)
    change(b, pd=b.pd, region=region)
    other.close()
    assert write(a, target) == [OK]
    change(b, pd=PD(b.context), region=region)
    assert write(a, target) == DENIED


def test_a_refused_change_changes_nothing(pair):
    a, b = joined(pair)
    b.mr = MR(b.pd, SIZE, e.IBV_ACCESS_REMOTE_READ, address=b.address)
    b.rkey, other = b.mr.rkey, PD(b.context)
    for number, changes in (
        # The pages were pinned only for reading.
        (errno.EACCES, {"access": ALL_ACCESS}),
        (errno.EINVAL, {"access": e.IBV_ACCESS_ON_DEMAND}),
        (errno.EINVAL, {"access": e.IBV_ACCESS_REMOTE_WRITE}),
        (errno.EFAULT, {"address": mmap.PAGESIZE, "access": 0}),
    ):
        with refused(number):
            change(b, pd=other, **changes)
        transfer(a, b, "read", 100)
    change(b, address=b.address, access=ALL_ACCESS)
    transfer(a, b, "write", 100)


@pytest.mark.parametrize("kind", (e.IBV_MW_TYPE_1, e.IBV_MW_TYPE_2))
def test_a_bound_window_forbids_it(pair, kind):
    a, b = joined(pair)
    window = Window(b, kind).bind()
    for changes in ({"access": 0}, {"address": b.address, "length": 8}, {"pd": PD(b.context)}):
        with refused(errno.EBUSY):
            change(b, region=window.region, **changes)
        assert write(a, window.at(0)) == [OK]
    window.window.close()
    change(b, region=window.region, access=0)


@pytest.mark.parametrize("operation", ("write", pytest.param("read", marks=pytest.mark.slow)))
def test_no_request_fails_while_the_same_memory_is_registered_again(network, driver, operation):
    pair, count, total = network.pair(driver, driver), 32, 1 << 18
    for host in pair:
        host.shape("tbf rate 4mbit burst 16k limit 256k")
    a, b = joined(pair, size=total)
    source, sink = start_transfer(a, b, operation, total // count, count)
    done, rounds = [], 0
    while len(done) < count:
        for end in (a, b):
            change(
                end, address=end.address, length=total, access=(ALL_ACCESS, ON_DEMAND)[rounds % 2]
            )
        done += a.poll()
        rounds += 1
    assert {completion.status for completion in done} == {OK}
    intact = sink.memory[:] == source.memory[:]
    assert intact


def test_a_write_that_waits_for_a_page_lands_in_the_new_memory(pair):
    need_userfaultfd()
    a, b = joined(pair)
    unpin(b, "explicit")
    change(b, access=ON_DEMAND | e.IBV_ACCESS_ZERO_BASED)
    a.memory[:8] = b"intended"
    with WithheldPage(b.address) as withheld:
        a.post_rdma(e.IBV_WR_RDMA_WRITE, Remote(0, b.rkey), 8)
        withheld.wait_until_wanted()
        old_memory, _ = move(b)
        withheld.supply(b"")
    a.complete()
    assert (old_memory[:8], b.memory[:8]) == (bytes(8), b"intended")
