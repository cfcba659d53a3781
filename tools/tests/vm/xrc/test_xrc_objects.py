# SPDX-License-Identifier: GPL-2.0
"""Domains, XRC SRQs and both types of QP: their limits, their listing, and faults on demand."""

import ctypes
import errno
import json
import os
import random
import re
import struct

import pytest
from device.guarded import edge_value
from device.test_hostile_process import PRODUCER, SLOTS, mapped_rings
from device.test_qp_details import expect
from harness.cgroup import Cgroup
from harness.features import targets_can_be_opened
from harness.process import run
from harness.rules import Rules
from harness.verbs import connect, transfer
from pyverbs import enums as e
from pyverbs.qp import QP, QPInitAttr
from verbs.support import OK, program_words, refused

from xrc.support import (
    CREATIONS,
    Initiator,
    Target,
    create_initiator,
    create_srq,
    joined,
    open_domain,
)

pytestmark = pytest.mark.provider


def test_bad_arguments(pair, tmp_path):
    b = Target(pair.b)
    assert b.context.query_device().device_cap_flags & e.IBV_DEVICE_XRC
    with (tmp_path / "domain").open("w") as file:
        with refused(errno.EAGAIN):
            open_domain(b.context, file.fileno(), 0)
        with open_domain(b.context, file.fileno()), refused(errno.EINVAL):
            open_domain(b.context, file.fileno(), os.O_CREAT | os.O_EXCL)
    with refused(errno.EINVAL):
        create_srq(b, b.domain, 1 << 21)
    with refused(errno.EINVAL):
        create_initiator(b, 1 << 21)
    with refused(errno.EINVAL):
        QP(b.pd, QPInitAttr(e.IBV_QPT_RC, scq=b.cq, rcq=b.cq, srq=b.srq))


@pytest.mark.short
def test_threads_join_a_group_through_an_opened_target(pair):
    output = run(*program_words("xrc_multicast", pair), timeout=150).output
    assert output.strip() == ("passed" if targets_can_be_opened() else "refused")


def test_each_counts_against_a_limit(lab, network):
    lab.reload(max_pd=6, max_qp=6, max_srq=6)
    end = Target(network.pair(lab.driver, None).a)
    # The device has QP 1, beside what `end` has.
    for kind, room in (("domain", 5), ("srq", 5), ("initiator", 4), ("target", 4)):
        made = [CREATIONS[kind](end) for _ in range(room)]
        with refused(errno.ENOMEM):
            CREATIONS[kind](end)
        for thing in made:
            thing.close()
        CREATIONS[kind](end).close()


@pytest.mark.parametrize("kind", ("srq", "initiator", "target"))
def test_each_is_charged_to_its_creator(pair, kind):
    end = Target(pair.a)
    with Cgroup("xrc") as group, group.entered():
        made = [CREATIONS[kind](end) for _ in range(200)]
        charged = re.search(r"^kernel (\d+)", (group.path / "memory.stat").read_text(), re.M)
        assert int(charged[1]) > len(made) * 2048


@pytest.mark.parametrize("kind", CREATIONS)
def test_each_counts_against_the_rdma_cgroup(pair, kind):
    end = Target(pair.a)
    with Cgroup("xrc", "rdma") as group, group.entered():
        limit = group.path / "rdma.max"
        limit.write_text(f"{end.device} hca_object=3")
        try:
            made = [CREATIONS[kind](end) for _ in range(3)]
            with refused(errno.EAGAIN):
                CREATIONS[kind](end)
            for thing in made:
                thing.close()
        finally:
            # If a group goes with a limit, Linux 6.18 crashes as the device is removed.
            limit.write_text(f"{end.device} hca_object=max")


def test_the_listing(pair):
    a, b = joined(pair)
    for end, name in ((a, "XRC_INI"), (b, "XRC_TGT")):
        where = ("link", f"{end.device}/1", "lqpn", end.qpn)
        (shown,) = json.loads(run("rdma", "-j", "resource", "show", "qp", *where).output)
        assert shown["type"] == name
    (srq,) = json.loads(run("rdma", "-j", "resource", "show", "srq", "dev", b.device).output)
    assert srq["type"] == "XRC" and "cqn" in srq
    a.post_send(8)
    expect(a, peer=b.ip, sq_used=1, rq_used=None, waits_for="peer_receive")
    expect(b, peer=a.ip, sq_used=None, last_srq=b.srqn, srq_used=0, waits_for="receive")
    b.post_recv(8)
    a.complete()
    expect(b, recv_cq_used=1, waits_for="nothing")


@pytest.mark.debug
def test_fault_rules(pair):
    a, b = joined(pair)
    with Rules(b.device) as rules:
        for kind, verb in (("domain", "open_xrcd"), ("srq", "create_srq"), ("target", "create_qp")):
            rules.add(f"fail {verb} nth=1 errno=ENOSPC")
            with refused(errno.ENOSPC):
                CREATIONS[kind](b)
        rules.add("clear; drop rx opcode=send nth=3; duplicate rx opcode=0xac; rnr nth=2")
        for operation in ("send", "read"):
            transfer(a, b, operation, 5000, count=3)
        assert all(rules.fired())


@pytest.mark.parametrize("event", ("SRQ_ERR", "CQ_ERR"))
def test_an_event_strikes_the_latest_srq_and_spares_the_others(pair, event):
    a, b = joined(pair)
    other = b.another_srq()
    transfer(a.to(other), other, "send", 8)
    with Rules(b.device) as rules:
        rules.add(f"raise {event} qp={b.qpn}")
        assert b.next_event() == getattr(e, f"IBV_EVENT_{event}")
    transfer(a.to(b), b, "send", 8)
    a.to(other).post_rdma(e.IBV_WR_RDMA_WRITE, other, 8)
    assert a.statuses() == [e.IBV_WC_REM_INV_REQ_ERR]


@pytest.mark.slow
def test_a_failed_device(network, driver):
    _, b = joined(network.pair(driver, driver))
    Rules(b.device).add("raise DEVICE_FATAL")
    events = {b.next_event(), b.next_event()}
    assert events == {e.IBV_EVENT_DEVICE_FATAL, e.IBV_EVENT_QP_LAST_WQE_REACHED}
    for create in CREATIONS.values():
        with refused(errno.EIO):
            create(b)
    b.close()


@pytest.mark.slow
def test_the_strict_mode(lab, network, kernel_log):
    lab.reload(strict=1, strict_delay_us=200000)
    a, b = joined(network.pair(lab.driver, lab.driver))
    other = b.another_srq()
    for operation, end in (("send", b), ("read", other), ("write", b)):
        transfer(a.to(end), end, operation, 5000, count=2)
    expect(b, waits_for="nothing")
    assert not kernel_log.lines("strict: ")
    b.memory[:8] = bytes(8)
    read = a.rdma_request(e.IBV_WR_RDMA_READ, b, 8, offset=8)
    a.post_together(read, a.rdma_request(e.IBV_WR_RDMA_WRITE, b, 8))
    a.complete(2)
    assert a.memory[8:16] == a.memory[:8] != bytes(8)
    assert kernel_log.lines("it needs IBV_SEND_FENCE")


def new_ring(create):
    """What `create` makes, and the bytes of its ring."""
    others = mapped_rings()
    made = create()
    ((start, stop),) = mapped_rings() - others
    return made, memoryview((ctypes.c_ubyte * (stop - start)).from_address(start)).cast("B")


@pytest.mark.debug
def test_hostile_rings(pair):
    """Any number in a send entry, and any count in a receive, reach nothing outside the domain."""
    rng, a, b = random.Random(4), Initiator(pair.a), Target(pair.b)
    stranger = b.another_srq(open_domain(b.context))
    stranger.post_recv(100)
    a.memory[:100] = b"x" * 100
    qp, sends = new_ring(lambda: create_initiator(a))
    a.use(qp)
    b.srq, receives = new_ring(lambda: create_srq(b, b.domain))
    b.srqn = b.srq.get_srq_num()

    def last_entry(ring):
        log2_size, mask = struct.unpack_from("II", ring)
        return SLOTS + ((struct.unpack_from("I", ring, PRODUCER)[0] - 1 & mask) << log2_size)

    seen = set()
    for _ in range(40):
        connect(a, b)
        number = rng.choice((b.srqn, b.srqn, stranger.srqn, edge_value(rng, 32)))
        count = rng.choice((1, 3, edge_value(rng, 32)))
        if number == b.srqn:
            b.post_recv(100)
            struct.pack_into("I", receives, last_entry(receives) + 28, count)
        a.move_to(e.IBV_QPS_SQD)
        a.post_send(100)
        struct.pack_into("I", sends, last_entry(sends) + 8, number)
        a.move_to(e.IBV_QPS_RTS)
        (status,) = a.statuses()
        assert (status == OK) == (number == b.srqn and count in (1, 2))
        seen.add(status)
        for end in (a, b):
            end.reset()
    assert seen >= {OK, e.IBV_WC_LOC_QP_OP_ERR, e.IBV_WC_REM_INV_REQ_ERR, e.IBV_WC_REM_OP_ERR}
    assert stranger.is_untouched() and stranger.is_idle()
