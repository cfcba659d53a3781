# SPDX-License-Identifier: GPL-2.0
"""What is particular to UC and UD."""

import ipaddress

import pytest
from harness.packets import UC, Capture, Injector, Op, packet
from harness.verbs import QKEY, pattern
from pyverbs import enums as e
from pyverbs.addr import AH
from pyverbs.pd import PD

from verbs.support import End, Remote, each_type, exchange, joined

pytestmark = pytest.mark.debug


@each_type("uc", "ud")
def test_a_message_with_no_receive_is_lost_and_never_answered(wire, qp_type):
    a, b = joined(wire, qp_type)
    with Capture(wire.a) as capture:
        with b.counting("rcvd_pkts"):
            a.send(100)
            a.complete()
        assert b.stays_idle()
        exchange(a, b)
    assert not capture.received()
    assert b.is_idle()


def test_uc_drops_a_message_with_a_hole_and_takes_the_next(wire):
    b = End(wire.b, e.IBV_QPT_UC)
    b.connect_to(wire.a.ipv4, 100)
    b.post_recv(4096, wr_id=1)
    b.post_recv(4096, 4096, wr_id=2)
    with Injector(wire.a, wire.b) as injector:
        injector.send(packet(UC + Op.SEND_FIRST, b.qpn, 0, bytes(1024)))
        injector.send(packet(UC + Op.SEND_LAST, b.qpn, 2, bytes(8)))
        injector.send(packet(UC + Op.SEND_FIRST, b.qpn, 7, pattern(1024)))
        injector.send(packet(UC + Op.SEND_LAST, b.qpn, 8, b"end"))
    (done,) = b.complete()
    assert (done.wr_id, done.byte_len) == (1, 1027)
    assert b.memory[:1027] == pattern(1024) + b"end"
    assert b.is_idle()


def test_uc_drops_a_write_with_a_wrong_key(pair):
    a, b = joined(pair, e.IBV_QPT_UC)
    a.memory[:3000] = pattern(3000)
    a.post(e.IBV_WR_RDMA_WRITE, [a.sge(3000)], Remote(b.address + 100, b.rkey ^ 1))
    a.complete()
    exchange(a, b)
    assert b.memory[100:3100] == bytes(3000)


@pytest.mark.parametrize("version", [4, 6])
def test_a_ud_receive_names_its_sender(pair, version):
    a, b = joined(pair, e.IBV_QPT_UD, version=version)
    b.post_recv(200)
    a.send(100)
    (done,) = b.complete()
    assert done.src_qp == a.qpn
    assert done.wc_flags & e.IBV_WC_GRH
    addresses = b"".join(ipaddress.ip_address(end.ip).packed for end in (a, b))
    assert b.memory[:40].endswith(addresses)
    assert b.memory[20 if version == 4 else 0] >> 4 == version
    a.complete()

    # The library checks the IPv4 header's checksum on the way.
    back = AH(b.pd, wc=done, grh=b.address, port_num=1)
    a.post_recv(200)
    b.post_datagram(back, done.src_qp, 10)
    assert a.complete()[0].src_qp == b.qpn


def test_a_qkey_with_its_high_bit_set_means_the_qps_own(wire):
    a, b = joined(wire, e.IBV_QPT_UD)
    a.peer_qkey = 0x80000000
    with Capture(wire.a) as capture:
        exchange(a, b)
    assert [int.from_bytes(frame.body[:4]) for frame in capture.sent()] == [QKEY]


def test_a_wrong_qkey_is_a_counted_drop(pair):
    a, b = joined(pair, e.IBV_QPT_UD)
    before = b.context.query_port(1).qkey_viol_cntr
    b.post_recv(100)
    with b.counting("rx_bad_qkey"):
        a.post_datagram(a.peer_ah, b.qpn, 10, qkey=QKEY + 1)
    assert b.context.query_port(1).qkey_viol_cntr == before + 1
    assert b.is_idle()
    a.send(20)
    assert b.complete()[0].byte_len == 60


def test_a_datagram_longer_than_its_receive_is_dropped_and_leaves_it(pair):
    a, b = joined(pair, e.IBV_QPT_UD)
    a.memory[:100] = pattern(100)
    b.post_recv(139)
    with b.counting("rx_too_long"):
        a.send(100)
    a.send(10)
    assert b.complete()[0].byte_len == 50
    assert b.memory[139:200] == bytes(61)


def test_an_address_handle_of_another_pd_is_refused(pair):
    a, b = joined(pair, e.IBV_QPT_UD)
    b.post_recv(100)
    other_pd = PD(a.context)
    a.peer_ah = AH(other_pd, attr=a.route(b.ip))
    a.send(10)
    assert a.statuses()[0] in (e.IBV_WC_LOC_QP_OP_ERR, e.IBV_WC_LOC_PROT_ERR)
    assert b.stays_idle()
