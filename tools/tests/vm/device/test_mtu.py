# SPDX-License-Identifier: GPL-2.0
"""The active MTU, and what happens to messages and paths that exceed it."""

import pytest
from harness.packets import Capture
from harness.process import wait_until
from harness.verbs import GRH_SIZE, Endpoint, connect, connected, pattern, start_transfer, transfer
from pyverbs import enums as e

from device.raw_commands import RawQp

HEADERS = 96
STEPS = {352: 256, 607: 256, 608: 512, 1119: 512, 1120: 1024, 2143: 1024, 2144: 2048}
STEPS |= {4191: 2048, 4192: 4096, 9000: 4096, 65535: 4096}


def active_mtu(end):
    code = end.context.query_port(1).active_mtu
    assert e.IBV_MTU_256 <= code <= e.IBV_MTU_4096
    return 128 << code


def set_mtu(host, mtu):
    host.set_mtu(mtu)
    wait_until(lambda: host.device.port("netdev_mtu") == str(mtu), "the port to see the MTU")


def test_the_active_mtu_follows_the_netdev(network, driver):
    host, _ = network.pair(driver, None)
    end = Endpoint(host)
    for mtu, active in [*STEPS.items(), *reversed(STEPS.items())]:
        set_mtu(host, mtu)
        assert active_mtu(end) == active, f"at a netdev MTU of {mtu}"
        assert host.device.port("max_payload") == str(mtu - HEADERS)
        assert host.device.is_active()


def test_the_port_is_down_while_nothing_fits(network, driver, kernel_log):
    host, _ = network.pair(driver, None)
    end = Endpoint(host)
    set_mtu(host, 351)
    wait_until(lambda: end.next_event() == e.IBV_EVENT_PORT_ERR, "PORT_ERR")
    assert not host.device.is_active() and active_mtu(end) == 256
    assert kernel_log.lines(f"{host.device}: port down: the MTU of eth0 is 351, and 352 is the")

    set_mtu(host, 352)
    wait_until(lambda: end.next_event() == e.IBV_EVENT_PORT_ACTIVE, "PORT_ACTIVE")
    assert host.device.is_active()


def test_a_link_can_be_added_where_nothing_fits(network, driver):
    host, _ = network.pair(None, None)
    host.set_mtu(68)
    device = host.add_device(driver)
    assert not device.is_active() and device.port("max_payload") == "0"


def test_a_write_with_immediate_of_the_offered_mtu_arrives_over_ipv6(network, driver):
    pair = network.pair(driver, driver)
    for mtu in (2128, 2144, 4176, 4192):
        for host in pair:
            set_mtu(host, mtu)
        size = active_mtu(Endpoint(pair.a))
        a, b = connected(pair, version=6, mtu=size.bit_length() - 8)
        a.memory[:size] = pattern(size)
        b.post_recv(0)
        a.post_rdma(e.IBV_WR_RDMA_WRITE_WITH_IMM, b, size, immediate=7)
        a.complete()
        assert b.complete()[0].imm_data == 7 and b.memory[:size] == pattern(size)


@pytest.mark.parametrize("multicast", (False, True), ids=("unicast", "multicast"))
def test_a_ud_message_over_the_mtu_never_reaches_the_wire(lab, multicast, kernel_log, network):
    # A device of its own, whose log is not being rate-limited already.
    pair = network.pair(lab.driver, lab.driver)
    a, b = (Endpoint(host, e.IBV_QPT_UD) for host in pair)
    address, qpn = ("233.252.0.1", 0xFFFFFF) if multicast else (b.ip, b.qpn)
    if multicast:
        RawQp(b).set_membership(f"::ffff:{address}", True)
    ah = a.ah(address)
    b.post_recv(GRH_SIZE + 2048)

    with Capture(pair.a) as wire:
        a.post_datagram(ah, qpn, 1025)
        a.post_datagram(ah, qpn, 1024)
        a.complete(2)
        assert b.complete()[0].byte_len == GRH_SIZE + 1024
    assert len(wire.sent()) == 1 and a.state() == e.IBV_QPS_RTS
    assert pair.a.device.counter("tx_ud_too_long") == 1
    assert kernel_log.lines(
        f"QP {a.qpn}: dropped a UD message of 1025 bytes: the port's MTU is 1024"
    )

    for _ in range(4):
        for _ in range(50):
            a.post_datagram(ah, qpn, 2000)
        a.complete(50)
    assert pair.a.device.counter("tx_ud_too_long") == 201
    assert len(kernel_log.lines("dropped a UD message")) <= 30
    if multicast:
        RawQp(b).set_membership(f"::ffff:{address}", False)


@pytest.mark.parametrize("mtu", (2048, 4096))
def test_a_path_mtu_above_the_ports_serves_whatever_fits(network, driver, mtu):
    pair, code = network.pair(driver, driver), mtu.bit_length() - 8
    for version in (4, 6):
        a, b = connected(pair, version=version, mtu=code)
        assert a.qp.query(e.IBV_QP_PATH_MTU)[0].path_mtu == code
        within_a_device = connected([pair.a, pair.a], version=version, mtu=code)
        for operation in ("write", "read", "send"):
            # More than the port's MTU, and less than the netdev's.
            transfer(a, b, operation, 1400, count=8)
            transfer(*within_a_device, operation, 20000)


@pytest.mark.parametrize("qp_type", (e.IBV_QPT_RC, e.IBV_QPT_UC), ids=("rc", "uc"))
def test_a_path_mtu_above_the_ports_is_logged_once(network, driver, kernel_log, qp_type):
    a, b = (Endpoint(host, qp_type) for host in network.pair(driver, driver))
    a.connect_to(b.ip, b.qpn, mtu=e.IBV_MTU_4096)
    b.connect_to(a.ip, a.qpn, mtu=e.IBV_MTU_1024)
    transfer(a, b, "send", 1000, count=4)
    (line,) = kernel_log.lines("path MTU")
    assert f"{a.device}: " in line


@pytest.mark.debug
@pytest.mark.parametrize(
    ("qp_type", "operation", "status"),
    [
        pytest.param(e.IBV_QPT_RC, "send", e.IBV_WC_LOC_LEN_ERR, id="rc-send"),
        pytest.param(e.IBV_QPT_RC, "write", e.IBV_WC_LOC_LEN_ERR, id="rc-write"),
        pytest.param(e.IBV_QPT_UC, "send", e.IBV_WC_LOC_LEN_ERR, id="uc-send"),
        pytest.param(e.IBV_QPT_RC, "read", e.IBV_WC_REM_OP_ERR, id="rc-read"),
    ],
)
def test_a_message_whose_packets_do_not_fit_fails_and_says_why(
    network, driver, kernel_log, qp_type, operation, status
):
    pair = network.pair(driver, driver)
    for version, length in ((4, 1500), (6, 20000)):
        # With no timeout, nothing but the length can fail it.
        ends = [Endpoint(host, qp_type, version=version) for host in pair]
        a, b = connect(*ends, mtu=e.IBV_MTU_4096, timeout=0)
        transfer(a, b, operation, 1000)
        before = [end.device.counter("tx_too_long") for end in ends]
        source, sink = start_transfer(a, b, operation, length)
        assert a.poll(timeout=10)[0].status == status
        assert sink.memory[:length] == bytes(length)
        assert source.device.counter("tx_too_long") > before[ends.index(source)]
        lines = kernel_log.lines(f"{source.device}: QP {source.qpn}")
        assert any("does not fit" in line for line in lines), lines
