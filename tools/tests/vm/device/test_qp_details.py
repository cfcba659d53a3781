# SPDX-License-Identifier: GPL-2.0
"""What `rdma -dd resource show qp` says of a QP's peer, its queues and what it waits for."""

import json

import pytest
from harness import provider
from harness.features import need_userfaultfd
from harness.packets import Op, packet
from harness.process import run, wait_until
from harness.userfault import WithheldPage
from pyverbs import enums as e
from verbs.on_demand import PAGE, unpin
from verbs.support import UNUSED_QPN, End, Remote, ends, join, joined, refused

FOR_EVER = {"timeout": 0}


def details(device, qpn):
    where = ("link", f"{device}/1", "lqpn", qpn)
    (shown,) = json.loads(run("rdma", "-j", "-dd", "resource", "show", "qp", *where).output)
    return {name[4:]: value for name, value in shown.items() if name.startswith("drv_")}


def expect(end, **wanted):
    seen = {}

    def agrees():
        shown = details(end.device, end.qpn)
        seen.update({name: shown.get(name) for name in wanted})
        return seen == wanted

    try:
        wait_until(agrees, "the QP's details", 10)
    finally:
        assert seen == wanted


def unanswered(pair):
    end = End(pair.a)
    end.connect_to(pair.b.ipv4, UNUSED_QPN, **FOR_EVER)
    return end


@pytest.mark.short
def test_the_peer_and_how_full_each_queue_is(pair):
    a, b = joined(pair, version=6)
    capacity = a.qp.query(e.IBV_QP_CAP)[1].cap
    sizes = {"sq_size": capacity.max_send_wr, "rq_size": capacity.max_recv_wr}
    expect(a, peer=b.ip, sq_used=0, rq_used=0, waits_for="nothing", **sizes)
    for _ in range(3):
        b.post_recv(10)
    expect(b, peer=a.ip, rq_used=3)

    for _ in range(5):
        a.send(10)
    expect(a, sq_used=2, send_cq_used=3, waits_for="peer_receive")
    expect(b, rq_used=0, recv_cq_used=3, waits_for="receive")
    for _ in range(2):
        b.post_recv(10)
    a.complete(5)
    expect(a, sq_used=0, send_cq_used=0, waits_for="nothing")


def test_a_shared_queue_and_the_kernels_own_qp(pair):
    a, b = ends(pair)
    join(a, b.use_srq())
    b.post_recv(10)
    expect(b, srq_used=1, srq_size=b.srq.query().max_wr, rq_used=None)
    shown = details(a.device, 1)
    assert 0 < shown["rq_used"] <= shown["rq_size"] and "peer" not in shown


def test_it_waits_for_a_state(pair):
    end = End(pair.a)
    expect(end, peer=None, waits_for="state_rtr")
    end.connect_to(pair.b.ipv4, UNUSED_QPN, state=e.IBV_QPS_RTR)
    expect(end, peer=pair.b.ipv4, waits_for="nothing")
    with refused():
        end.send(10)
    # The stock provider has put the request in the ring by the time that the doorbell is refused.
    if provider.chosen() == provider.STOCK:
        expect(end, sq_used=1, waits_for="state_rts")
    else:
        expect(end, sq_used=0, waits_for="nothing")
    end.move_to(e.IBV_QPS_ERR)
    expect(end, waits_for="state_reset")


def test_a_drained_queue_waits_for_rts(pair):
    a, b = joined(pair)
    a.move_to(e.IBV_QPS_SQD)
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 10)
    expect(a, sq_used=1, waits_for="state_rts")
    a.move_to(e.IBV_QPS_RTS)
    a.complete()


def test_it_waits_for_an_answer(pair):
    nowhere = Remote(0, 1)
    write, read, atomic = (unanswered(pair) for _ in range(3))
    write.post_rdma(e.IBV_WR_RDMA_WRITE, nowhere, 10)
    expect(write, sq_used=1, waits_for="ack")
    atomic.post_atomic(e.IBV_WR_ATOMIC_FETCH_AND_ADD, nowhere, 1)
    expect(atomic, waits_for="atomic_response")
    read.post_rdma(e.IBV_WR_RDMA_READ, nowhere, 10)
    expect(read, waits_for="read_response")
    for _ in range(3):
        read.send(10, flags=e.IBV_SEND_FENCE)
    expect(read, sq_used=4, waits_for="fence")


def test_it_waits_for_the_peers_packets(scripted):
    end = scripted.endpoint()
    end.post_recv(4096)
    scripted.deliver(packet(Op.SEND_FIRST, end.qpn, 0, bytes(1024)))
    expect(end, waits_for="rest_of_message")
    scripted.deliver(packet(Op.SEND_LAST, end.qpn, 2, bytes(1024)))
    expect(end, waits_for="resend")


def test_it_waits_for_a_page(pair):
    need_userfaultfd()
    a, b = joined(pair)
    unpin(a, "explicit")
    with WithheldPage(a.address) as withheld:
        a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 10)
        withheld.wait_until_wanted()
        expect(a, waits_for="page")
        withheld.supply(bytes(PAGE))
        a.complete()


def test_it_waits_for_the_local_queue(network, driver):
    a, b = joined(network.pair(driver, driver), e.IBV_QPT_UC, size=1 << 20)
    a.host.shape("tbf rate 8kbit burst 16k limit 4m")
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 1 << 20)
    expect(a, sq_used=1, waits_for="local_queue")
    a.host.shape(None)
