# SPDX-License-Identifier: GPL-2.0
"""Sends, writes and reads that succeed."""

import pytest
from harness.packets import Capture, Op
from harness.verbs import pattern, transfer
from pyverbs import enums as e
from pyverbs.mr import MR
from pyverbs.qp import QPCap
from pyverbs.wr import SGE, SendWR

from verbs.support import UNUSED_QPN, End, Remote, each_type, ends, exchange, join, joined

pytestmark = pytest.mark.debug

# Every pad length, and both sides of each packet boundary at a path MTU of 1024.
LENGTHS = [0, 1, 2, 3, 4, 1023, 1024, 1025, 2048, 2049, 20001]
IMMEDIATE = 0x01020304
INLINE = e.IBV_SEND_SIGNALED | e.IBV_SEND_INLINE


@each_type()
@pytest.mark.parametrize("version", [4, 6])
def test_send(any_pair, qp_type, version):
    a, b = joined(any_pair, qp_type, version=version)
    for length in [n for n in LENGTHS if n <= 1024 or qp_type != e.IBV_QPT_UD]:
        for opcode in (e.IBV_WR_SEND, e.IBV_WR_SEND_WITH_IMM):
            data = pattern(length, length + opcode)
            a.memory[7 : 7 + length] = data
            b.memory[: b.header + length + 9] = bytes(b.header + length + 9)
            b.post_recv(b.header + length + 5, 1, wr_id=2**63 + length)
            a.post(opcode, [a.sge(length, 7)], wr_id=length, immediate=IMMEDIATE)
            (sent,), (received,) = a.complete(), b.complete()
            assert (sent.wr_id, sent.opcode, sent.qp_num) == (length, e.IBV_WC_SEND, a.qpn)
            assert (received.wr_id, received.opcode) == (2**63 + length, e.IBV_WC_RECV)
            assert (received.byte_len, received.qp_num) == (b.header + length, b.qpn)
            immediate = received.imm_data if received.wc_flags & e.IBV_WC_WITH_IMM else None
            assert immediate == (IMMEDIATE if opcode == e.IBV_WR_SEND_WITH_IMM else None)
            assert b.memory[1 + b.header : b.header + length + 9] == data + bytes(8)


@each_type("rc", "uc")
def test_write(any_pair, qp_type):
    a, b = joined(any_pair, qp_type)
    for length in LENGTHS:
        data = pattern(2 * length, length)
        a.memory[: 2 * length] = data
        b.memory[: 2 * length + 11] = bytes(2 * length + 11)
        b.receive([], wr_id=length)
        a.post_rdma(e.IBV_WR_RDMA_WRITE, b, length, 0, 3)
        opcode = e.IBV_WR_RDMA_WRITE_WITH_IMM
        a.post_rdma(opcode, b, length, length, 3 + length, immediate=IMMEDIATE)
        assert [done.opcode for done in a.complete(2)] == [e.IBV_WC_RDMA_WRITE] * 2
        (told,) = b.complete()
        assert (told.wr_id, told.opcode) == (length, e.IBV_WC_RECV_RDMA_WITH_IMM)
        assert (told.byte_len, told.imm_data) == (length, IMMEDIATE)
        assert told.wc_flags & e.IBV_WC_WITH_IMM
        assert b.memory[: 2 * length + 11] == bytes(3) + data + bytes(8)
    assert b.is_idle()


def test_read(any_pair):
    a, b = joined(any_pair)
    for length in LENGTHS:
        data = pattern(length, length)
        b.memory[5 : 5 + length] = data
        a.memory[: length + 11] = bytes(length + 11)
        a.post_rdma(e.IBV_WR_RDMA_READ, b, length, 3, 5)
        (done,) = a.complete()
        assert (done.opcode, done.byte_len) == (e.IBV_WC_RDMA_READ, length)
        assert a.memory[: length + 11] == bytes(3) + data + bytes(8)
    assert b.is_idle()


@pytest.mark.parametrize("operation", ["send", "write", "read"])
def test_many_long_messages_across_the_psn_wrap(any_pair, operation):
    a, b = joined(any_pair, size=1 << 21, psn=2**24 - 700)
    transfer(a, b, operation, 100_003, count=20)


@pytest.mark.parametrize("mtu", [256, 512, 1024, 2048, 4096])
def test_each_path_mtu(lab, mtu):
    a, b = joined(lab.pair(mtu=9000), mtu=getattr(e, f"IBV_MTU_{mtu}"))
    for operation in ("send", "write", "read"):
        transfer(a, b, operation, 3 * mtu + 1, count=2)


@pytest.mark.parametrize("operation", ["send", "write", "read"])
def test_two_qps_of_one_device(pair, operation):
    a, b = joined([pair.a, pair.a], size=1 << 20)
    transfer(a, b, operation, 100_003, count=8)


@pytest.mark.parametrize(
    ("mtu", "netdev_mtu", "payload"),
    [(e.IBV_MTU_1024, 2128, 1024), (e.IBV_MTU_2048, 4176, 2048), (e.IBV_MTU_2048, 2144, 2048)],
)
def test_ipv6_write_with_immediate_of_the_offered_mtu(lab, network, mtu, netdev_mtu, payload):
    a, b = ends(network.pair(lab.driver, lab.driver, netdev_mtu), version=6)
    assert a.context.query_port(1).active_mtu == mtu
    join(a, b, mtu=mtu)
    a.memory[:payload] = pattern(payload)
    b.receive([])
    a.post_rdma(e.IBV_WR_RDMA_WRITE_WITH_IMM, b, payload, immediate=IMMEDIATE)
    a.complete()
    assert b.complete()[0].byte_len == payload
    assert b.memory[:payload] == pattern(payload)


def scattered(end, lengths):
    """SGEs in falling order of address, each in a region of its own, and their offsets."""
    offsets = [(len(lengths) - index) * 2000 + index for index in range(len(lengths))]
    end.regions = [MR(end.pd, 2000, end.access, address=end.address + at) for at in offsets]
    pieces = zip(end.regions, lengths, strict=True)
    return [SGE(mr.buf, length, mr.lkey) for mr, length in pieces], offsets


@pytest.mark.parametrize("operation", ["send", "write", "read"])
def test_the_most_sges(pair, operation):
    a, b = ends(pair, size=1 << 17)
    count = a.context.query_device().max_sge
    join(*(end.replace_qp(capacity=QPCap(4, 4, count, count)) for end in (a, b)))
    lengths = [index * 331 % 1500 for index in range(count)]
    total = sum(lengths)
    (b if operation == "read" else a).memory[:] = pattern(1 << 17)

    def gathered(end, offsets, lengths):
        return b"".join(end.memory[at : at + n] for at, n in zip(offsets, lengths, strict=True))

    local, local_offsets = scattered(a, lengths)
    if operation == "send":
        remote, remote_offsets = scattered(b, lengths[::-1])
        b.receive(remote)
        a.post(e.IBV_WR_SEND, local)
        assert b.complete()[0].byte_len == total
    else:
        a.post(getattr(e, f"IBV_WR_RDMA_{operation.upper()}"), local, b)
    a.complete()
    at_b = gathered(b, remote_offsets, lengths[::-1]) if operation == "send" else b.memory[:total]
    assert gathered(a, local_offsets, lengths) == at_b != bytes(total)


@each_type()
def test_inline_data_needs_no_key_and_is_copied_at_once(pair, qp_type):
    a, b = joined(pair, qp_type)
    a.memory[:256] = pattern(256)
    b.post_recv(1000)
    a.post(e.IBV_WR_SEND, [SGE(a.address, 5, 0), SGE(a.address + 5, 251, 0)], flags=INLINE)
    a.memory[:256] = bytes(256)
    a.complete()
    assert b.complete()[0].byte_len == b.header + 256
    assert b.memory[b.header : b.header + 256] == pattern(256)


def test_inline_write_of_two_packets(pair):
    a, b = join(*ends(pair, max_inline=512), mtu=e.IBV_MTU_256)
    a.memory[:500] = pattern(500)
    a.post(e.IBV_WR_RDMA_WRITE, [SGE(a.address, 500, 0)], b, flags=INLINE)
    a.complete()
    assert b.memory[:501] == pattern(500) + b"\0"


def test_an_empty_write_or_read_needs_no_key(pair):
    a, b = joined(pair)
    for opcode in (e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ):
        a.post(opcode, [a.sge(0)], Remote(0, 0))
        a.complete()
    exchange(a, b)


@each_type()
def test_unsignalled_requests_complete_silently_and_free_their_slots(pair, qp_type):
    a, b = ends(pair, qp_type)
    join(a.replace_qp(signal_all=False, capacity=QPCap(8, 8)), b)
    for turn in range(6):
        for index in range(8):
            b.post_recv(100)
            a.send(10, wr_id=8 * turn + index, flags=e.IBV_SEND_SIGNALED * (index == 7))
        b.complete(8)
        assert a.complete()[0].wr_id == 8 * turn + 7
    assert a.is_idle()


def test_a_qp_that_signals_all_ignores_the_flag(pair):
    a, b = joined(pair)
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 10, flags=0, wr_id=5)
    assert a.complete()[0].wr_id == 5


def test_a_list_of_mixed_requests_completes_in_order(pair):
    a, b = joined(pair)
    opcodes = [e.IBV_WR_RDMA_READ, e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE] * 8
    requests = []
    for index, opcode in reversed(list(enumerate(opcodes))):
        following = requests[-1] if requests else None
        requests.append(SendWR(index, opcode, 1, sg=[a.sge(3000)], next_wr=following))
        requests[-1].set_wr_rdma(b.rkey, b.address)
    for _ in range(8):
        b.post_recv(3000, 4000)
    a.qp.post_send(requests[-1])
    assert [done.wr_id for done in a.complete(24)] == list(range(24))
    b.complete(8)


def test_a_fenced_send_carries_what_the_read_before_it_fetched(wire):
    a, b = joined(wire)
    wire.set_faults("netem delay 10ms")
    b.memory[:20000] = pattern(20000)
    b.post_recv(20000, 30000)
    a.post_rdma(e.IBV_WR_RDMA_READ, b, 20000)
    a.send(20000, flags=e.IBV_SEND_SIGNALED | e.IBV_SEND_FENCE)
    a.complete(2)
    b.complete()
    assert b.memory[30000:50000] == pattern(20000)


@pytest.mark.parametrize("limit", [1, 3])
def test_reads_in_flight_stay_within_max_rd_atomic(wire, limit):
    a = End(wire.a)
    a.connect_to(wire.b.ipv4, UNUSED_QPN, rd_atomic=limit, timeout=15, retry_cnt=1)
    with Capture(wire.a) as capture:
        for _ in range(8):
            a.post(e.IBV_WR_RDMA_READ, [a.sge(64)], Remote(4096, 1))
        assert a.statuses() == [e.IBV_WC_RETRY_EXC_ERR]
    asked = {frame.psn for frame in capture.sent() if frame.opcode == Op.READ_REQUEST}
    assert asked == set(range(limit))
