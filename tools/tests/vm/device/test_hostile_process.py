# SPDX-License-Identifier: GPL-2.0
"""A process that rewrites its mapped rings, and calls verbs with any arguments."""

import contextlib
import ctypes
import random
import struct
import threading
from pathlib import Path

import pytest
from harness.packets import Capture
from harness.verbs import Endpoint, connect, connected, transfer
from pyverbs import enums as e
from pyverbs.addr import AH
from pyverbs.cq import CQ
from pyverbs.mr import MR, MW
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr

from device.guarded import SECRET, SIZE, Bystander, Guarded, edge_value
from device.raw_commands import RawQp

pytestmark = [pytest.mark.debug, pytest.mark.timeout(900)]

PRODUCER, CAUGHT_UP, CONSUMER, SLOTS = 128, 136, 256, 384
ARMING, DOORBELL = PRODUCER + 4, CONSUMER + 4


def mapped_rings():
    lines = Path("/proc/self/maps").read_text().splitlines()
    ranges = (line.split()[0].split("-") for line in lines if "/infiniband/uverbs" in line)
    return {(int(start, 16), int(end, 16)) for start, end in ranges}


def endpoint_with_rings(host, **options):
    """An endpoint, and the bytes of its three rings, of which the first is the completion ring."""
    others = mapped_rings()
    end = Endpoint(host, **options)
    rings = [
        memoryview((ctypes.c_ubyte * (stop - start)).from_address(start)).cast("B")
        for start, stop in sorted(mapped_rings() - others)
    ]
    assert len(rings) == 3
    return end, sorted(rings, key=lambda ring: -int.from_bytes(ring[4:8], "little"))


def scribble(rng, targets):
    ring, (slot_size, slots) = rng.choice(targets)
    if rng.random() < 0.25:
        at = rng.choice((0, 4, PRODUCER, PRODUCER, PRODUCER, CONSUMER, ARMING, DOORBELL, CAUGHT_UP))
        value = rng.randrange(slots)
    else:
        at = SLOTS + rng.randrange(slots) * slot_size + rng.randrange(0, slot_size, 4)
        value = int.from_bytes(ring[at : at + 4], "little") + rng.choice((-8, -1, 1, 8, SIZE))
    value = edge_value(rng, 32) if rng.random() < 0.4 else value % (1 << 32)
    ring[at : at + 4] = value.to_bytes(4, "little")


@pytest.mark.each_provider
@pytest.mark.parametrize("rounds", (100, pytest.param(3000, marks=pytest.mark.slow)))
def test_rings_rewritten_while_the_driver_reads_them(pair, rounds):
    a, rings = endpoint_with_rings(pair.a, depth=7, max_inline=64, completions=1023)
    b = Endpoint(pair.b)
    # Local reads need no right, so only memory outside every region is secret here.
    guards, bystander = (Guarded(a), Guarded(b)), Bystander(pair.a)
    for guard in guards:
        guard.regions.pop()[1].close()
    geometry = [(1 << ring[0], int.from_bytes(ring[4:8], "little") + 1) for ring in rings]

    # Well-formed entries to start each round from.
    connect(a, b)
    raw = RawQp(a)
    for opcode in (e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ, e.IBV_WR_SEND) * 2:
        a.post_recv(3000, SIZE - 3000)
        b.post_recv(3000)
        a.post_rdma(opcode, b, 3000, SIZE - 3000, SIZE - 3000)
    a.complete(6)
    originals = [bytes(ring) for ring in rings[1:]]
    # A CQ that seems full is broken for good, and its QP with it, so its ring joins in last.
    completions, *targets = zip(rings, geometry, strict=True)
    rng, stop = random.Random(rounds), threading.Event()

    def keep_scribbling(own_rng):
        while not stop.wait(0.0005):
            scribble(own_rng, targets)

    scribbler = threading.Thread(target=keep_scribbling, args=(random.Random(1),))
    with Capture(pair.a) as wire:
        scribbler.start()
        try:
            for left in range(rounds, 0, -1):
                # Once the CQ is broken, the QP cannot be readied.
                for end in (a, b):
                    with contextlib.suppress(PyverbsError):
                        end.reset()
                b.cq.poll(128)
                rings[0][CONSUMER : CONSUMER + 4] = rings[0][PRODUCER : PRODUCER + 4]
                if left == rounds // 10:
                    targets.append(completions)
                for ring, original in zip(rings[1:], originals, strict=True):
                    ring[:] = original
                for _ in range(rng.randrange(12)):
                    scribble(rng, targets)
                # A send that is already in the ring may fail the QP as soon as it is ready.
                with contextlib.suppress(PyverbsError, OSError):
                    connect(b, a, timeout=10)
                    b.post_recv(3000)
                    b.post_send(2000)
                    # The library would trust the ring.
                    raw.ring_doorbell()
        finally:
            stop.set()
            scribbler.join()
            # They may be trading RNR NAKs for ever, faster than the capture can be read.
            for end in (a, b):
                end.modify(e.IBV_QP_STATE, qp_state=e.IBV_QPS_RESET)

    bystander.check()
    assert all(guard.is_intact() for guard in guards)
    assert len(wire.sent()) > rounds
    assert not any(SECRET in frame.body for frame in wire.frames())


def test_rings_show_nothing_of_the_kernels(pair):
    a, rings = endpoint_with_rings(pair.a)
    assert not any(any(ring[8:]) for ring in rings)
    cqes, *work_queues = rings

    b = Endpoint(pair.b)
    connect(a, b)
    for operation in ("write", "read", "send"):
        transfer(a, b, operation, 3000, count=4)
        transfer(b, a, operation, 3000, count=4)
    a.post_recv(8)
    a.modify(e.IBV_QP_STATE, qp_state=e.IBV_QPS_ERR)
    a.poll()

    def cqe(wr_id, opcode, length=3000, status=e.IBV_WC_SUCCESS):
        return struct.pack("Q8I2H4B16x", wr_id, status, opcode, 0, length, 0, a.qpn, *[0] * 6, 1, 0)

    opcodes = (e.IBV_WC_RDMA_WRITE, e.IBV_WC_RDMA_READ, e.IBV_WC_SEND, e.IBV_WC_RECV)
    expected = b"".join(cqe(wr_id, opcode) for opcode in opcodes for wr_id in range(4))
    expected += cqe(0, e.IBV_WC_RECV, 0, e.IBV_WC_WR_FLUSH_ERR)
    assert bytes(cqes[SLOTS:]).rstrip(b"\0") == expected.rstrip(b"\0")
    work_queues.sort(key=lambda ring: ring[PRODUCER])
    # Our provider's own word.
    work_queues[1][CAUGHT_UP] &= ~1
    for ring, used in zip((cqes, *work_queues), (17, 5, 12), strict=True):
        header = {PRODUCER // 4: used, CONSUMER // 4: used}
        assert {
            at: word for at, word in enumerate(ring[:SLOTS].cast("I")) if word and at > 1
        } == header
    # Each word of a WQE is one of the process's own, or a half of one of its addresses.
    offsets = range(0, 4 * 3000, 3000)
    addresses = [end.address + offset for end in (a, b) for offset in offsets]
    own = {half for address in addresses for half in divmod(address, 1 << 32)}
    own |= {*range(16), 3000, a.mr.lkey, b.rkey}
    for ring in work_queues:
        assert set(ring[SLOTS:].cast("I")) <= own


def test_unknown_input_is_refused_and_unused_room_is_zeroed(pair):
    raw = RawQp(Endpoint(pair.a, e.IBV_QPT_UD))
    assert raw.allocate_pd(bytes(8)) == bytes(8)
    with pytest.raises(OSError, match="Operation not supported"):
        raw.allocate_pd(bytes(7) + b"\1")


def test_unknown_input_is_refused_for_an_srqs_limit(pair):
    end = Endpoint(pair.a, e.IBV_QPT_UD)
    raw, srq = RawQp(end), SRQ(end.pd, SrqInitAttr(SrqAttr(max_wr=4)))
    with pytest.raises(OSError, match="Operation not supported"):
        raw.set_srq_limit(bytes(15) + b"\1")
    assert srq.query().srq_limit == 0
    raw.set_srq_limit(bytes(16))
    assert srq.query().srq_limit == 1


QP_ATTRIBUTES = {
    "path_mtu": (e.IBV_QP_PATH_MTU, 3),
    "dest_qp_num": (e.IBV_QP_DEST_QPN, 32),
    "rq_psn": (e.IBV_QP_RQ_PSN, 32),
    "sq_psn": (e.IBV_QP_SQ_PSN, 32),
    "qp_access_flags": (e.IBV_QP_ACCESS_FLAGS, 31),
    "pkey_index": (e.IBV_QP_PKEY_INDEX, 16),
    "max_rd_atomic": (e.IBV_QP_MAX_QP_RD_ATOMIC, 8),
    "max_dest_rd_atomic": (e.IBV_QP_MAX_DEST_RD_ATOMIC, 8),
    "min_rnr_timer": (e.IBV_QP_MIN_RNR_TIMER, 8),
    "port_num": (e.IBV_QP_PORT, 8),
    "timeout": (e.IBV_QP_TIMEOUT, 8),
    "retry_cnt": (e.IBV_QP_RETRY_CNT, 8),
    "rnr_retry": (e.IBV_QP_RNR_RETRY, 8),
    "qkey": (e.IBV_QP_QKEY, 32),
}


def random_calls(rng, a, b):
    """Functions that each make one call, or a few, with wild arguments."""

    def wild(bits=31):
        return edge_value(rng, bits)

    def small():
        return wild() if rng.random() < 0.3 else rng.randrange(34)

    def create_qp():
        capacity = QPCap(small(), small(), small(), small(), small())
        QP(a.pd, QPInitAttr(rng.randrange(1, 6), scq=a.cq, rcq=a.cq, cap=capacity)).close()

    def modify_qp():
        chosen = rng.sample(list(QP_ATTRIBUTES), rng.randrange(3))
        values = {name: wild(QP_ATTRIBUTES[name][1]) for name in chosen}
        mask = sum(QP_ATTRIBUTES[name][0] for name in chosen) | rng.choice((0, e.IBV_QP_STATE))
        a.modify(mask, qp_state=rng.choice((*range(8), e.IBV_QPS_RTS, e.IBV_QPS_SQD)), **values)

    def reconnect():
        for end in (a, b):
            end.reset()
            end.cq.poll(128)
        sane = {"psn": 0, "timeout": 10, "retry_cnt": 7, "rnr_retry": 7, "rd_atomic": 4, "mtu": 3}
        name = rng.choice(list(sane))
        connect(a, b, **sane | {name: wild({"psn": 32, "mtu": 3}.get(name, 8))})

    def post():
        request = a.request(rng.randrange(16), wild(32), wild(), flags=wild(5) & ~e.IBV_SEND_INLINE)
        request.set_wr_rdma(rng.choice((b.rkey, wild(32))), rng.choice((b.address, wild(64))))
        a.post_rdma(rng.choice((e.IBV_WR_RDMA_READ, e.IBV_WR_RDMA_WRITE)), b, 2000)
        b.post_recv(wild(32), wild())
        a.qp.post_send(request)

    def use_cq():
        with CQ(a.context, small(), comp_vector=rng.choice((0, 0, wild()))) as cq:
            cq.resize(small())

    def use_srq():
        with SRQ(a.pd, SrqInitAttr(SrqAttr(small(), small(), small()))) as srq:
            srq.modify(SrqAttr(small(), small(), small()), wild(3))

    def register():
        address = rng.choice((a.address, a.address + 1, wild(64) or 1))
        MR(a.pd, rng.choice((100, wild())), rng.choice((wild(), wild(7))), address=address).close()

    def create_ah():
        AH(a.pd, attr=a.route(b.ip, wild(8), flow_label=wild(32), traffic_class=wild(8))).close()

    def allocate_window():
        MW(a.pd, rng.randrange(4)).close()

    others = (create_qp, use_cq, use_srq, register, create_ah, allocate_window)
    return (*others, modify_qp, modify_qp, reconnect, reconnect, post, post)


@pytest.mark.parametrize("count", (800, pytest.param(20000, marks=pytest.mark.slow)))
def test_verbs_with_random_arguments(pair, count):
    rng = random.Random(count)
    a, b = connected(pair)
    guards, bystander = (Guarded(a), Guarded(b)), Bystander(pair.a)
    calls = random_calls(rng, a, b)
    accepted, refused = set(), set()
    for _ in range(count):
        call = rng.choice(calls)
        try:
            call()
            accepted.add(call)
        except PyverbsError:
            refused.add(call)

    bystander.check()
    assert all(guard.is_intact() for guard in guards)
    assert accepted == set(calls) and len(refused) >= 7
