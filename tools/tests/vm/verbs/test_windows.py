# SPDX-License-Identifier: GPL-2.0
"""Memory windows of both types, and invalidation from user space."""

import pytest
from harness.kernel import C
from harness.verbs import ALL_ACCESS, REMOTE_ACCESS, pattern
from pyverbs import enums as e
from pyverbs.pd import PD
from pyverbs.wr import SendWR

from verbs.support import OK, Remote, join, joined, refused
from verbs.window import LENGTH, START, Window

pytestmark = pytest.mark.debug
both_types = pytest.mark.parametrize("kind", [e.IBV_MW_TYPE_1, e.IBV_MW_TYPE_2], ids=["1", "2"])

WRITE, READ = e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ


def status_of(a, opcode, remote, length=100):
    a.post(opcode, [a.sge(length)], remote)
    return a.statuses()[0]


def invalidate(end, key):
    end.qp.post_send(SendWR(opcode=e.IBV_WR_LOCAL_INV, imm_data=key))
    return end.poll()[0]


@both_types
def test_a_window_gives_rights_that_its_region_lacks(pair, kind):
    a, b = joined(pair)
    window = Window(b, kind, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_MW_BIND).bind()
    a.memory[:LENGTH] = pattern(LENGTH)
    assert status_of(a, WRITE, window, LENGTH) == OK
    assert b.memory[START - 1 : START + LENGTH + 1] == b"\0" + pattern(LENGTH) + b"\0"
    assert status_of(a, READ, window.at(LENGTH - 100)) == OK
    assert a.memory[:100] == pattern(LENGTH)[-100:]
    a.post_atomic(e.IBV_WR_ATOMIC_FETCH_AND_ADD, window, 0)
    a.complete()
    assert a.word() == b.word(START)


@both_types
def test_a_window_on_a_uc_qp(pair, kind):
    a, b = joined(pair, e.IBV_QPT_UC)
    window = Window(b, kind).bind()
    a.memory[:LENGTH] = pattern(LENGTH)
    b.receive([])
    assert status_of(a, e.IBV_WR_RDMA_WRITE_WITH_IMM, window, LENGTH) == OK
    b.complete()
    assert b.memory[START : START + LENGTH] == pattern(LENGTH)


@both_types
@pytest.mark.parametrize("opcode", [WRITE, READ], ids=["write", "read"])
@pytest.mark.parametrize("offset", [-1, LENGTH - 2999, 20000], ids=["before", "across", "beyond"])
def test_outside_the_window_but_inside_its_region(pair, kind, opcode, offset):
    a, b = joined(pair)
    source, sink = (a, b) if opcode == WRITE else (b, a)
    source.memory[:] = pattern(len(source.memory))
    window = Window(b, kind).bind()
    assert status_of(a, opcode, window.at(offset), 3000) == e.IBV_WC_REM_ACCESS_ERR
    assert sink.is_untouched()


@both_types
@pytest.mark.parametrize("opcode", [WRITE, READ], ids=["write", "read"])
def test_a_right_of_the_region_that_the_window_lacks(pair, kind, opcode):
    a, b = joined(pair)
    source, sink = (a, b) if opcode == WRITE else (b, a)
    source.memory[:] = pattern(len(source.memory))
    other_right = e.IBV_ACCESS_REMOTE_READ if opcode == WRITE else e.IBV_ACCESS_REMOTE_WRITE
    assert status_of(a, opcode, Window(b, kind).bind(other_right)) == e.IBV_WC_REM_ACCESS_ERR
    assert sink.is_untouched()


def test_a_zero_based_window(pair):
    a, b = joined(pair)
    window = Window(b, e.IBV_MW_TYPE_2).bind(REMOTE_ACCESS | e.IBV_ACCESS_ZERO_BASED)
    a.memory[:100] = pattern(100)
    assert status_of(a, WRITE, Remote(10, window.rkey)) == OK
    assert b.memory[START + 10 : START + 110] == pattern(100)
    assert status_of(a, WRITE, Remote(LENGTH - 99, window.rkey)) == e.IBV_WC_REM_ACCESS_ERR


@both_types
@pytest.mark.parametrize("fault", ["past the region", "not bindable", "read-only region"])
def test_a_bad_bind(pair, kind, fault):
    _, b = joined(pair)
    rights = {"not bindable": ALL_ACCESS, "read-only region": e.IBV_ACCESS_MW_BIND}
    window = Window(b, kind, rights.get(fault, ALL_ACCESS | e.IBV_ACCESS_MW_BIND))
    length = len(b.memory) - START + 1 if fault == "past the region" else LENGTH
    assert window.try_to_bind(length=length).status == e.IBV_WC_MW_BIND_ERR


def test_a_window_of_another_pd_is_not_bound(pair):
    _, b = joined(pair)
    window = Window(b, e.IBV_MW_TYPE_2, pd=PD(b.context))
    assert window.try_to_bind().status == e.IBV_WC_MW_BIND_ERR


def test_type_2_is_not_bound_twice(pair):
    _, b = joined(pair)
    assert Window(b, e.IBV_MW_TYPE_2).bind().try_to_bind().status == e.IBV_WC_MW_BIND_ERR


@pytest.mark.parametrize("length", [LENGTH, 0], ids=["elsewhere", "to nothing"])
def test_binding_type_1_again_ends_the_old_key(pair, length):
    a, b = joined(pair)
    window = Window(b, e.IBV_MW_TYPE_1).bind()
    old = window.at(0)
    window.bind(start=START + 8, length=length)
    if length:
        assert status_of(a, WRITE, window) == OK
    assert status_of(a, WRITE, Remote(old.address + 8, old.rkey)) == e.IBV_WC_REM_ACCESS_ERR


@both_types
def test_only_type_1_serves_other_qps(pair, kind):
    a, b = joined(pair)
    window = Window(b, kind).bind()
    other, _peer = join(a.sibling(), b.sibling())
    expected = OK if kind == e.IBV_MW_TYPE_1 else e.IBV_WC_REM_ACCESS_ERR
    assert status_of(other, WRITE, window) == expected


@both_types
def test_a_region_stays_while_a_window_is_bound_to_it(pair, kind):
    a, b = joined(pair)
    window = Window(b, kind).bind()
    with refused():
        window.region.close()
    assert status_of(a, WRITE, window) == OK
    window.window.close()
    window.region.close()
    assert status_of(a, WRITE, window) == e.IBV_WC_REM_ACCESS_ERR


def test_a_qp_is_destroyed_while_a_window_is_bound_to_it(pair):
    a, b = joined(pair)
    window = Window(b, e.IBV_MW_TYPE_2).bind()
    other, _peer = join(a.sibling(), b.sibling())
    b.qp.close()
    assert status_of(other, WRITE, window) == e.IBV_WC_REM_ACCESS_ERR


def test_local_invalidate(pair):
    a, b = joined(pair)
    window = Window(b, e.IBV_MW_TYPE_2)
    for _ in range(2):
        assert status_of(a, WRITE, window.bind()) == OK
        done = invalidate(b, window.rkey)
        assert (done.status, done.opcode) == (OK, e.IBV_WC_LOCAL_INV)
    assert status_of(a, WRITE, window) == e.IBV_WC_REM_ACCESS_ERR


@pytest.mark.parametrize("length", [10, 3000])
def test_send_with_invalidate(any_pair, length):
    a, b = joined(any_pair)
    window = Window(b, e.IBV_MW_TYPE_2).bind()
    b.post_recv(length)
    a.post(e.IBV_WR_SEND_WITH_INV, [a.sge(length)], immediate=window.rkey)
    a.complete()
    (done,) = b.complete()
    # The C driver gives user space the kernel's value of this flag, which differs.
    assert done.wc_flags & (e.IBV_WC_IP_CSUM_OK if b.host.driver == C else e.IBV_WC_WITH_INV)
    assert (done.imm_data, done.byte_len) == (window.rkey, length)
    assert status_of(a, WRITE, window) == e.IBV_WC_REM_ACCESS_ERR


@pytest.mark.parametrize("victim", ["type 1", "region", "other pd"])
@pytest.mark.parametrize("remote", [False, True], ids=["local", "remote"])
def test_a_key_that_may_not_be_invalidated_stays_valid(pair, victim, remote):
    a, b = joined(pair)
    kind = e.IBV_MW_TYPE_1 if victim == "type 1" else e.IBV_MW_TYPE_2
    target = b if victim == "region" else Window(b, kind).bind()
    caller, owner = joined(pair) if victim == "other pd" else join(a.sibling(), b.sibling())
    if remote:
        owner.post_recv(10)
        caller.post(e.IBV_WR_SEND_WITH_INV, [caller.sge(10)], immediate=target.rkey)
        assert caller.statuses() != [OK]
    else:
        assert invalidate(owner, target.rkey).status != OK
    assert status_of(a, WRITE, target) == OK
