# SPDX-License-Identifier: GPL-2.0
"""The ibv_wr_* calls and the extended CQ, which fill and read the rings in their own way."""

import socket

import pytest
from harness.process import wait_until
from harness.verbs import QKEY, pattern
from pyverbs import enums as e
from pyverbs.cq import CQEX, CqInitAttrEx, PollCqAttr

from verbs.support import each_type, ends, join

pytestmark = pytest.mark.debug

SENDS = e.IBV_QP_EX_WITH_SEND | e.IBV_QP_EX_WITH_SEND_WITH_IMM
SETTERS = {
    "sge": lambda a: a.qp.wr_set_sge(a.sge(200)),
    # The provider adds up a wrong length for SGEs that differ in size.
    "sge list": lambda a: a.qp.wr_set_sge_list(2, [a.sge(30), a.sge(170, 30)]),
    "inline": lambda a: a.qp.wr_set_inline_data(a.address, 200),
}


@each_type()
@pytest.mark.parametrize("setter", SETTERS)
def test_send(pair, qp_type, setter):
    a, b = ends(pair, qp_type)
    join(a.replace_qp(send_ops=SENDS), b)
    a.memory[:200] = pattern(200)
    b.post_recv(1000)
    a.qp.wr_start()
    a.qp.wr_id, a.qp.wr_flags = 7, e.IBV_SEND_SIGNALED
    a.qp.wr_send_imm(0x01020304)
    if qp_type == e.IBV_QPT_UD:
        a.qp.wr_set_ud_addr(a.peer_ah, b.qpn, QKEY)
    SETTERS[setter](a)
    a.qp.wr_complete()
    assert a.complete()[0].wr_id == 7
    (done,) = b.complete()
    assert (done.byte_len, socket.ntohl(done.imm_data)) == (b.header + 200, 0x01020304)
    assert b.memory[b.header : b.header + 200] == pattern(200)


def test_a_batch_of_one_sided_requests(pair):
    a, b = ends(pair)
    operations = e.IBV_QP_EX_WITH_RDMA_WRITE | e.IBV_QP_EX_WITH_RDMA_READ
    operations |= e.IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | e.IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
    join(a.replace_qp(send_ops=operations), b)
    a.memory[:3000] = pattern(3000)
    a.qp.wr_start()
    a.qp.wr_rdma_write(b.rkey, b.address + 8)
    a.qp.wr_set_sge(a.sge(3000))
    a.qp.wr_rdma_read(b.rkey, b.address + 8)
    a.qp.wr_set_sge(a.sge(3000, 4000))
    a.qp.wr_atomic_fetch_add(b.rkey, b.address, 5)
    a.qp.wr_set_sge(a.sge(8, 8000))
    a.qp.wr_atomic_cmp_swp(b.rkey, b.address, 5, 9)
    a.qp.wr_set_sge(a.sge(8, 8008))
    a.qp.wr_complete()
    a.complete(4)
    assert a.memory[4000:7000] == pattern(3000)
    assert (a.word(8000), a.word(8008), b.word()) == (0, 5, 9)


def test_an_aborted_batch_is_not_sent(pair):
    a, b = ends(pair)
    join(a.replace_qp(send_ops=SENDS), b)
    b.post_recv(100)
    for length, finish in [(10, a.qp.wr_abort), (20, a.qp.wr_complete)]:
        a.qp.wr_start()
        a.qp.wr_send()
        a.qp.wr_set_sge(a.sge(length))
        finish()
    assert b.complete()[0].byte_len == 20


def test_extended_cq(pair):
    a, b = ends(pair, e.IBV_QPT_UD)
    fields = e.IBV_WC_EX_WITH_BYTE_LEN | e.IBV_WC_EX_WITH_QP_NUM | e.IBV_WC_EX_WITH_SRC_QP
    cq = CQEX(b.context, CqInitAttrEx(cqe=16, wc_flags=fields))
    join(a, b.replace_qp(cq=cq))
    for index in range(3):
        b.post_recv(100, wr_id=index)
        a.send(index)
        wait_until(lambda: cq.start_poll(PollCqAttr()) == 0, "a completion")
        seen = cq.status, cq.wr_id, cq.read_opcode(), cq.read_byte_len()
        numbers = cq.read_qp_num(), cq.read_src_qp()
        cq.end_poll()
        assert seen == (e.IBV_WC_SUCCESS, index, e.IBV_WC_RECV, 40 + index)
        assert numbers == (b.qpn, a.qpn)
