# SPDX-License-Identifier: GPL-2.0
"""`rdma statistic qp`: sets of counters for QPs, and the port's totals beside them."""

import json

import pytest
from harness.process import run
from pyverbs import enums as e
from verbs.support import End, exchange, joined

pytestmark = pytest.mark.debug


@pytest.fixture
def pair(network, driver):
    """The mode is the port's, so these tests share no device."""
    return network.pair(driver, driver)


def statistic(command, device, *words):
    return run("rdma", "-j", "statistic", "qp", command, "link", f"{device}/1", *words).output


def sets(device):
    """Each set, by the numbers of its QPs."""
    return {tuple(sorted(one["lqpn"])): one for one in json.loads(statistic("show", device))}


def send(a, b, count):
    for _ in range(count):
        exchange(a, b)


@pytest.mark.short
def test_manual_binding(pair):
    device = pair.a.device
    (a, a_peer), (b, b_peer), (other, other_peer) = (joined(pair) for _ in range(3))
    send(a, a_peer, 1)
    statistic("bind", device, "lqpn", a.qpn)
    number = sets(device)[a.qpn,]["cntn"]
    statistic("bind", device, "lqpn", b.qpn, "cntn", number)
    send(a, a_peer, 2)
    send(b, b_peer, 4)
    send(other, other_peer, 8)
    send(a_peer, a, 3)
    both = sets(device)[a.qpn, b.qpn]
    assert (both["rdma_sends"], both["rdma_recvs"]) == (6, 3)
    assert min(both["sent_pkts"], both["rcvd_pkts"]) >= 9 and both["sent_bytes"] > 0
    assert device.counter("rdma_sends") == 15

    statistic("unbind", device, "cntn", number, "lqpn", a.qpn)
    send(a, a_peer, 1)
    assert sets(device)[b.qpn,]["rdma_sends"] == 6
    b.close()
    assert not sets(device)

    # What a set has counted stays in the totals, and in the standard counters, once each.
    totals = device.counters()
    assert (totals["rdma_sends"], totals["rdma_recvs"]) == (16, 3)
    assert totals["sent_pkts"] == pair.b.device.counter("rcvd_pkts")
    assert totals["sent_pkts"] == int(device.port("counters/port_xmit_packets"))


def test_automatic_binding_and_errors(pair):
    device = pair.a.device
    statistic("set", device, "auto", "pid,type", "on")
    a, b = joined(pair, rnr_retry=1)
    idle = End(pair.a)
    datagrams, sender = joined(pair, e.IBV_QPT_UD)
    a.send(10)
    assert a.statuses() == [e.IBV_WC_RNR_RETRY_EXC_ERR]
    with datagrams.counting("rx_no_receive"):
        sender.send(10)

    shown = sets(device)
    assert set(shown) == {(a.qpn, idle.qpn), (datagrams.qpn,)}
    errors = ("retry_rnr_exceeded_err", "rx_no_receive")
    assert [shown[a.qpn, idle.qpn][name] for name in errors] == [1, 0]
    assert [shown[datagrams.qpn,][name] for name in errors] == [0, 1]
    assert [device.counter(name) for name in errors] == [1, 1]

    statistic("set", device, "auto", "off")
    statistic("unbind", device, "cntn", shown[a.qpn, idle.qpn]["cntn"])
    assert set(sets(device)) == {(datagrams.qpn,)}
    assert [device.counter(name) for name in errors] == [1, 1]


def test_a_device_goes_with_bound_qps(pair):
    a, b = joined(pair)
    statistic("bind", a.device, "lqpn", a.qpn)
    exchange(a, b)
    assert sets(a.device)[a.qpn,]["rdma_sends"] == 1
    pair.a.delete_device()
    assert not a.device.exists()
