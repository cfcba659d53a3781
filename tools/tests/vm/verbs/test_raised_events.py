# SPDX-License-Identifier: GPL-2.0
"""The asynchronous events that fault rules raise, and what follows each."""

import errno

import pytest
from harness.process import wait_until
from harness.rules import Rules
from harness.verbs import ALL_ACCESS
from pyverbs import enums as e
from pyverbs.mr import MR
from pyverbs.srq import SrqAttr

from verbs.support import FLUSHED, OK, End, ends, exchange, join, joined, refused

pytestmark = pytest.mark.debug


@pytest.fixture
def rules(pair):
    with Rules(pair.a.device) as file:
        yield file
        file.add("raise PORT_ACTIVE")


def events(end, count):
    """The next events, and no more, in the order of their numbers."""
    raised = sorted(end.next_event() for _ in range(count))
    assert end.next_event(0.15) is None
    return raised


def test_qp_fatal_flushes_that_qp(pair, rules):
    (a, _), other = joined(pair), joined(pair)
    a.post_recv(8, wr_id=5)
    rules.add(f"raise IBV_EVENT_QP_FATAL qp={a.qpn}")
    assert events(a, 1) == [e.IBV_EVENT_QP_FATAL]
    assert (a.outcomes(1), a.state(), rules.fired()) == ([(5, FLUSHED)], e.IBV_QPS_ERR, [1])
    exchange(*other)


@pytest.mark.parametrize("opcode", ["send", "recv"])
def test_an_event_waits_for_the_nth_request(pair, rules, opcode):
    a, b = joined(pair)
    rules.add(f"raise QP_FATAL opcode={opcode} nth=3")
    for _ in range(2):
        exchange(a, b)
        exchange(b, a)
    sender, receiver = (a, b) if opcode == "send" else (b, a)
    receiver.post_recv(8)
    sender.send(8)
    assert events(a, 1) == [e.IBV_EVENT_QP_FATAL]
    assert a.statuses() == [FLUSHED if opcode == "send" else OK]


def test_no_message_is_taken_after_the_nth(pair, rules):
    a, b = joined(pair)
    rules.add("raise QP_FATAL opcode=recv nth=2")
    for _ in range(5):
        a.post_recv(8)
    b.post_together(*(b.request(e.IBV_WR_SEND, 8) for _ in range(5)))
    assert a.statuses(5) == [OK, OK, FLUSHED, FLUSHED, FLUSHED]


def test_a_failed_request_and_an_event_at_once_flush_the_rest(pair, rules):
    a, _ = joined(pair, e.IBV_QPT_UC)
    rules.add("fail request nth=2 status=GENERAL_ERR; raise PORT_ERR nth=2")
    a.post_together(*(a.request(e.IBV_WR_SEND, 8) for _ in range(3)))
    assert a.statuses(3) == [OK, e.IBV_WC_GENERAL_ERR, FLUSHED]


def test_cq_err_fails_every_qp_of_the_cq(pair, rules):
    a, b = joined(pair)
    sibling = a.sibling()
    rules.add(f"raise CQ_ERR qp={a.qpn}")
    assert events(a, 3) == [e.IBV_EVENT_CQ_ERR, e.IBV_EVENT_QP_FATAL, e.IBV_EVENT_QP_FATAL]
    assert a.state() == sibling.state() == e.IBV_QPS_ERR
    a.send(8)
    assert a.stays_idle()
    assert b.state() == e.IBV_QPS_RTS


def test_srq_err_fails_every_qp_of_the_srq(pair, rules):
    a, b = ends(pair)
    join(a.use_srq(), b)
    sibling, bystander = a.sibling(), End(pair.a)
    a.post_recv(8)
    rules.add(f"raise SRQ_ERR qp={a.qpn}")
    of_each = [e.IBV_EVENT_QP_FATAL, e.IBV_EVENT_QP_LAST_WQE_REACHED]
    assert events(a, 5) == sorted([e.IBV_EVENT_SRQ_ERR, *of_each, *of_each])
    assert a.state() == sibling.state() == e.IBV_QPS_ERR
    assert a.is_idle()
    with refused(errno.EIO):
        a.srq.modify(SrqAttr(srq_limit=1), e.IBV_SRQ_LIMIT)
    rules.add(f"raise SRQ_ERR qp={bystander.qpn}")
    assert (rules.fired(), bystander.state()) == ([1, 0], e.IBV_QPS_INIT)


def test_a_port_that_is_down_passes_nothing(pair, rules):
    (a, b), (impatient, _) = joined(pair, timeout=19), joined(pair, timeout=10, retry_cnt=1)
    downs = a.device.counter("link_downed")
    rules.add("raise PORT_ERR")
    assert events(a, 1) == [e.IBV_EVENT_PORT_ERR]
    assert a.context.query_port(1).state == e.IBV_PORT_DOWN
    for end in (a, b):
        end.post_recv(8)
    for end in (a, b, impatient):
        end.send(8)
    assert impatient.statuses() == [e.IBV_WC_RETRY_EXC_ERR]
    assert a.stays_idle()
    assert b.is_idle()
    rules.add("raise PORT_ACTIVE")
    assert events(a, 1) == [e.IBV_EVENT_PORT_ACTIVE]
    for end in (a, b):
        end.complete(2)
    assert a.device.counter("link_downed") == downs + 1


def test_a_port_comes_back_by_itself(pair, rules):
    a, b = joined(pair, timeout=19)
    rules.add("raise PORT_ERR for=200ms nth=1")
    exchange(a, b)
    assert [a.next_event(), a.next_event()] == [e.IBV_EVENT_PORT_ERR, e.IBV_EVENT_PORT_ACTIVE]


def test_a_port_can_flap_more_often_than_there_are_rules(pair, rules):
    rules.add("raise PORT_ERR; raise PORT_ACTIVE\n" * 70)
    assert rules.fired() == [70, 70]


def test_after_device_fatal_only_teardown_works(lab, network):
    pair = network.pair(lab.driver, lab.driver)
    a, b = joined(pair, timeout=10)
    a.post_recv(8)
    Rules(a.device).add("raise DEVICE_FATAL; clear")
    assert events(a, 1) == [e.IBV_EVENT_DEVICE_FATAL]
    assert a.statuses() == [FLUSHED]
    a.send(8)
    assert a.statuses() == [FLUSHED]
    b.send(8)
    assert b.statuses() == [e.IBV_WC_RETRY_EXC_ERR]
    with refused(errno.EIO):
        MR(a.pd, 4096, ALL_ACCESS)
    a.move_to(e.IBV_QPS_RESET)
    a.close()
    pair.a.delete_device()
    wait_until(pair.a.add_device(lab.driver).is_active, "the new device")
    exchange(*joined(pair))
