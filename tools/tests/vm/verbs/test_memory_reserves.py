# SPDX-License-Identifier: GPL-2.0
"""Packets in memory from the reserves serve the kernel's consumers, and are never kept waiting."""

import pytest
from harness.packets import Capture, Injector, Op, packet, reth
from harness.process import wait_until
from harness.verbs import pattern
from pyverbs import enums as e

from verbs.kernel_modules import holding, loaded, scenario
from verbs.support import each_type, exchange, joined

pytestmark = [pytest.mark.debug, pytest.mark.usefixtures("consumer_module")]


def from_reserves(host):
    return loaded("reserve_marker", f"interface={host.netdev}", runner=host.run)


@pytest.mark.parametrize(
    ("name", "qp_type", "length", "version"),
    [
        ("send", "rc", 30001, 4),
        ("send", "uc", 30001, 6),
        ("send", "ud", 1000, 4),
        ("write", "rc", 20001, 6),
        ("read", "rc", 100001, 4),
    ],
)
def test_a_kernel_consumer_takes_them(pair, name, qp_type, length, version):
    for host in pair:
        with from_reserves(host):
            scenario(pair, name, qp_type, length, version=version)


@each_type()
def test_for_a_process_they_are_a_counted_drop(pair, qp_type):
    a, b = joined(pair, qp_type, timeout=18)
    a.memory[:100] = pattern(100)
    b.post_recv(200)
    with from_reserves(pair.b):
        with b.counting("rx_low_memory"):
            a.send(100)
        assert b.is_idle() and b.is_untouched()
    a.complete()
    if qp_type != e.IBV_QPT_RC:
        a.send(100)
        a.complete()
    assert b.complete()[0].byte_len == b.header + 100
    exchange(a, b)


def test_none_is_held_behind_a_gap(pair):
    device = pair.a.device
    with (
        holding(pair, "hold_keys") as held,
        Injector(pair.b, pair.a) as inject,
        Capture(pair.b) as wire,
        from_reserves(pair.a),
    ):

        def send(step, opcode, data=b""):
            psn, target = (
                held["expected_psn"] + step,
                reth(held["address"], held["registered_key"], 4),
            )
            inject.send(packet(opcode, held["qpn"], psn, target + data, ack=True))

        send(0, Op.WRITE_ONLY, b"zero")
        wire.expect(lambda frame: frame.is_ack(), "an ACK", timeout=10)
        before = device.counters()
        send(2, Op.WRITE_ONLY, b"held")
        wait_until(lambda: "rx_low_memory" in device.changes(before), "the drop", timeout=10)
        send(1, Op.WRITE_ONLY, b"next")
        send(2, Op.READ_REQUEST)
        response = wire.expect(lambda frame: frame.opcode == Op.READ_RESPONSE_ONLY, "a response")
        assert response.body[4:] == b"next"
        changes = device.changes(before)
        assert changes["rx_low_memory"] == 1 and "rx_held_packets" not in changes


def test_none_is_held_behind_a_page_fault(pair):
    before = pair.b.device.counter("rx_low_memory")
    with from_reserves(pair.b):
        scenario(pair, "user_region", "rc", first=1)
    assert pair.b.device.counter("rx_low_memory") > before
