# SPDX-License-Identifier: GPL-2.0
"""Traffic within one device, which crosses `lo` only with shortcut=0."""

import pytest
from harness.kernel import RUST
from harness.network import Network
from harness.packets import UD, Capture, Op
from harness.programs import rping
from harness.verbs import connect, transfer
from pyverbs import enums as e
from verbs.support import End, exchange, join


def addresses(host):
    return {"ipv4": host.ipv4, "ipv6": host.ipv6, "link_local": f"fe80::ff:fe00:{host.number:x}"}


def test_the_shortcut_keeps_packets_off_lo(pair):
    with Capture(pair.a, "lo") as wire:
        transfer(*connect(End(pair.a), End(pair.a)), "write", 3000)
    assert not wire.frames()


class TestWithoutTheShortcut:
    @pytest.fixture(scope="class")
    def host(self, lab):
        lab.reload(shortcut=0)
        with Network(lab.module) as network:
            yield network.pair(RUST, None).a
        lab.unload()

    @pytest.mark.parametrize("kind", ["ipv4", "ipv6", "link_local"])
    def test_rc_ud_and_rdma_cm_cross_lo(self, host, kind):
        address = addresses(host)[kind]
        before = host.device.counters()
        a, b = connect(End(host, address=address), End(host, address=address))
        for operation in ("write", "read", "send"):
            transfer(a, b, operation, 30000)

        # A capture sees a batch as one frame, so these messages have one packet each.
        with Capture(host, "lo") as wire:
            transfer(a, b, "write", 500)
            exchange(*join(*(End(host, e.IBV_QPT_UD, address=address) for _ in range(2))))
        opcodes = {frame.opcode for frame in wire.frames()}
        assert opcodes >= {Op.WRITE_ONLY, Op.ACKNOWLEDGE, UD + Op.SEND_ONLY}
        (datagram,) = (frame for frame in wire.received() if frame.opcode == UD + Op.SEND_ONLY)
        assert datagram.has_right_icrc()

        with Capture(host, "lo") as wire:
            rping(host, host, address + "%eth0" * (kind == "link_local"))
        assert 1 in {frame.qpn for frame in wire.frames()}
        assert not {"rx_icrc_errors", "tx_no_route"} & set(host.device.changes(before))

    def test_from_one_of_its_interfaces_to_another(self, host):
        host.ip(
            "link add link eth0 name upper up type macvlan",
            "address add 198.51.100.1/24 dev upper",
            # The RDMA core resolves these as if they were on another host.
            f"neighbour add 198.51.100.1 lladdr {host.mac} dev eth0",
            f"neighbour add {host.ipv4} lladdr {host.mac} dev upper",
        )
        with Capture(host, "lo") as wire:
            transfer(*connect(End(host), End(host, address="198.51.100.1")), "write", 500)
        assert {frame.opcode for frame in wire.frames()} == {Op.WRITE_ONLY, Op.ACKNOWLEDGE}
