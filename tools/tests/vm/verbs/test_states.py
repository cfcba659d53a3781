# SPDX-License-Identifier: GPL-2.0
"""The QP state machine, and query_qp."""

import errno

import pytest
from harness.verbs import QKEY, REMOTE_ACCESS, pattern
from pyverbs import enums as e
from pyverbs.wr import SGE

from verbs.support import FLUSHED, End, each_type, ends, exchange, join, joined, refused

pytestmark = pytest.mark.debug

EVERY_ATTRIBUTE = (1 << 21) - 1


def test_query_returns_what_was_set(pair):
    a = End(pair.a, version=6, depth=20, max_sge=3, max_inline=60)
    route = {"traffic_class": 0x28, "flow_label": 0x12345}
    limits = {"timeout": 19, "retry_cnt": 5, "rnr_retry": 4}
    a.connect_to(pair.b.ipv6, 0x1234, 0xABCDEF, e.IBV_MTU_512, rd_atomic=3, **limits, **route)
    attributes, created = a.qp.query(EVERY_ATTRIBUTE)
    expected = limits | {
        "qp_state": e.IBV_QPS_RTS,
        "path_mtu": e.IBV_MTU_512,
        "dest_qp_num": 0x1234,
        "rq_psn": 0xABCDEF,
        "sq_psn": 0xABCDEF,
        "max_rd_atomic": 3,
        "max_dest_rd_atomic": 3,
        "min_rnr_timer": 12,
        "port_num": 1,
        "pkey_index": 0,
    }
    assert {name: getattr(attributes, name) for name in expected} == expected
    assert attributes.qp_access_flags & REMOTE_ACCESS == REMOTE_ACCESS
    address = attributes.ah_attr
    assert {name: getattr(address, name) for name in route} == route
    assert (address.dgid, address.sgid_index) == (pair.b.gid(6), a.gid_index)
    assert (created.qp_type, created.sq_sig_all) == (e.IBV_QPT_RC, 1)
    capacity = created.cap
    assert min(capacity.max_send_wr, capacity.max_recv_wr) >= 20
    assert min(capacity.max_send_sge, capacity.max_recv_sge) >= 3
    assert capacity.max_inline_data >= 60


def test_query_of_a_ud_qp_follows_its_qkey(pair):
    a, b = ends(pair, e.IBV_QPT_UD)
    assert b.qp.query(e.IBV_QP_QKEY)[0].qkey == QKEY
    b.modify(e.IBV_QP_QKEY, qkey=77)
    assert b.qp.query(e.IBV_QP_QKEY)[0].qkey == 77
    exchange(*join(a, b))


@each_type("rc", "uc")
def test_only_the_steps_of_the_state_machine_are_taken(pair, qp_type):
    a = End(pair.a, qp_type)

    def cannot_reach(*states):
        before = a.state()
        for state in states:
            with refused(errno.EINVAL):
                a.move_to(state)
        assert a.state() == before

    # RTR from INIT is a step, but not without its attributes. So are INIT and RTS below.
    cannot_reach(e.IBV_QPS_RTR, e.IBV_QPS_RTS, e.IBV_QPS_SQD, e.IBV_QPS_SQE)
    a.connect_to(pair.b.ipv4, 100, state=e.IBV_QPS_RTR)
    cannot_reach(e.IBV_QPS_INIT, e.IBV_QPS_RTR, e.IBV_QPS_RTS, e.IBV_QPS_SQD, e.IBV_QPS_SQE)
    a.reset()
    a.connect_to(pair.b.ipv4, 100)
    cannot_reach(e.IBV_QPS_INIT, e.IBV_QPS_RTR, e.IBV_QPS_SQE)
    for _ in range(2):
        a.move_to(e.IBV_QPS_ERR)
    cannot_reach(e.IBV_QPS_INIT, e.IBV_QPS_RTR, e.IBV_QPS_RTS, e.IBV_QPS_SQD)
    a.move_to(e.IBV_QPS_RESET)
    assert a.state() == e.IBV_QPS_RESET
    cannot_reach(e.IBV_QPS_INIT, e.IBV_QPS_RTR, e.IBV_QPS_RTS)


@pytest.mark.parametrize(
    ("mask", "values"),
    [
        pytest.param(e.IBV_QP_DEST_QPN, {"dest_qp_num": 5}, id="dest_qp_num"),
        pytest.param(e.IBV_QP_PATH_MTU, {"path_mtu": e.IBV_MTU_256}, id="path_mtu"),
        pytest.param(e.IBV_QP_SQ_PSN, {"sq_psn": 5}, id="sq_psn"),
        pytest.param(e.IBV_QP_QKEY, {"qkey": 5}, id="qkey"),
        pytest.param(e.IBV_QP_MIN_RNR_TIMER, {"min_rnr_timer": 32}, id="min_rnr_timer"),
    ],
)
def test_a_bad_change_is_refused_even_without_a_new_state(pair, mask, values):
    a, b = joined(pair)
    with refused(errno.EINVAL):
        a.modify(mask, **values)
    exchange(a, b, pattern(3000))


@pytest.mark.parametrize(
    "option", [{"timeout": 32}, {"retry_cnt": 8}, {"rnr_retry": 8}, {"mtu": 0}, {"mtu": 6}], ids=str
)
def test_a_value_out_of_range_is_refused(pair, option):
    a = End(pair.a)
    with refused(errno.EINVAL):
        a.connect_to(pair.b.ipv4, 100, **option)


@each_type()
def test_a_reset_forgets_all_work_and_the_qp_is_used_again(pair, qp_type):
    a, b = joined(pair, qp_type)
    exchange(a, b)
    b.post_recv(100, 5000, wr_id=99)
    for end in (a, b):
        end.reset()
    join(a, b, psn=5000)
    exchange(a, b, b"a second life")
    assert a.is_idle() and b.is_idle()


def test_a_failed_qp_is_used_again_after_a_reset(pair):
    a, b = joined(pair, rnr_retry=0)
    a.send(10)
    assert a.statuses() == [e.IBV_WC_RNR_RETRY_EXC_ERR]
    for end in (a, b):
        end.reset()
    exchange(*join(a, b))


@each_type("rc", "uc")
def test_the_first_packet_in_rtr_raises_comm_est_once(pair, qp_type):
    a, b = ends(pair, qp_type)
    a.connect_to(b.ip, b.qpn)
    b.connect_to(a.ip, a.qpn, state=e.IBV_QPS_RTR)
    assert b.next_event(0) is None
    exchange(a, b)
    assert b.next_event() == e.IBV_EVENT_COMM_EST
    exchange(a, b)
    assert b.next_event(0.1) is None
    assert a.next_event(0) is None


def drain(end):
    mask = e.IBV_QP_STATE | e.IBV_QP_EN_SQD_ASYNC_NOTIFY
    end.modify(mask, qp_state=e.IBV_QPS_SQD, en_sqd_async_notify=1)


@each_type()
def test_sqd_holds_new_sends_and_still_receives(pair, qp_type):
    a, b = joined(pair, qp_type)
    drain(a)
    assert a.next_event() == e.IBV_EVENT_SQ_DRAINED
    assert a.state() == e.IBV_QPS_SQD
    b.post_recv(100, 1000)
    a.send(10, wr_id=7)
    exchange(b, a)
    assert a.stays_idle() and b.is_idle()
    a.move_to(e.IBV_QPS_RTS)
    assert a.complete()[0].wr_id == 7
    b.complete()


def test_sqd_finishes_the_send_in_flight_before_it_is_drained(pair):
    a, b = joined(pair)
    with a.counting("rcvd_rnr_err"):
        a.send(3000)
    drain(a)
    assert a.next_event(0.15) is None
    assert a.qp.query(e.IBV_QP_STATE)[0].sq_draining
    b.post_recv(3000)
    assert a.next_event() == e.IBV_EVENT_SQ_DRAINED
    a.complete()
    b.complete()
    assert not a.qp.query(e.IBV_QP_STATE)[0].sq_draining

    a.modify(e.IBV_QP_STATE | e.IBV_QP_TIMEOUT, qp_state=e.IBV_QPS_SQD, timeout=20)
    a.move_to(e.IBV_QPS_RTS)
    assert a.qp.query(e.IBV_QP_TIMEOUT)[0].timeout == 20
    exchange(a, b)


def test_sqd_raises_no_event_unless_asked(pair):
    a, _ = joined(pair)
    a.move_to(e.IBV_QPS_SQD)
    assert a.next_event(0.15) is None


@each_type("uc", "ud")
def test_a_send_error_leads_to_sqe_which_receives_and_recovers(pair, qp_type):
    a, b = joined(pair, qp_type)
    a.post_recv(100, 1000, wr_id=3)
    a.post(e.IBV_WR_SEND, [SGE(a.address, 10, a.mr.lkey ^ 1)], wr_id=1)
    a.send(10, wr_id=2)
    assert a.outcomes(2) == [(1, e.IBV_WC_LOC_PROT_ERR), (2, FLUSHED)]
    assert a.state() == e.IBV_QPS_SQE
    b.send(10)
    b.complete()
    assert a.complete()[0].wr_id == 3
    a.move_to(e.IBV_QPS_RTS)
    exchange(a, b)


def test_port_events_follow_the_link(lab, network):
    pair = network.pair(lab.driver, None)
    a = End(pair.a)

    def next_port_event():
        while (event := a.next_event()) == e.IBV_EVENT_GID_CHANGE:
            pass
        return event

    pair.b.ip("link set eth0 down")
    assert next_port_event() == e.IBV_EVENT_PORT_ERR
    assert a.context.query_port(1).state == e.IBV_PORT_DOWN
    pair.b.ip("link set eth0 up")
    assert next_port_event() == e.IBV_EVENT_PORT_ACTIVE
    assert a.context.query_port(1).state == e.IBV_PORT_ACTIVE
    while a.next_event(0.1) is not None:
        pass
    pair.a.ip("address add 198.51.100.1/24 dev eth0")
    assert a.next_event() == e.IBV_EVENT_GID_CHANGE
