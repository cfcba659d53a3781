# SPDX-License-Identifier: GPL-2.0
"""Every dropped packet is counted under its reason, and under no other."""

import json

import pytest
from harness.packets import UC, UD, Op, aeth, atomic_eth, deth, packet, reth
from harness.process import wait_until
from harness.verbs import GRH_SIZE, QKEY, Endpoint
from pyverbs import enums as e

from device.conftest import PEER_QPN

pytestmark = pytest.mark.debug

C_COUNTERS = {
    *("sent_pkts", "rcvd_pkts", "duplicate_request", "out_of_seq_request", "rcvd_rnr_err"),
    *("send_rnr_err", "rcvd_seq_err", "ack_deferred", "retry_exceeded_err", "send_err"),
    *("retry_rnr_exceeded_err", "completer_retry_err", "link_downed", "rdma_sends", "rdma_recvs"),
    *("sent_bytes", "rcvd_bytes"),
}
TRAFFIC = {
    "sent_pkts",
    "rcvd_pkts",
    "sent_bytes",
    "rcvd_bytes",
    "ack_deferred",
    "tx_resent_packets",
}
UNUSED_QPN = 0xABCDEF
DATA = b"\x55" * 64


def expect_counted(device, action, *names):
    before = device.counters()
    action()
    for name in names:
        wait_until(lambda name=name: device.counter(name) > before[name], name, timeout=10)
    changes = {key: count for key, count in device.changes(before).items() if key not in TRAFFIC}
    assert changes == dict.fromkeys(names, 1)


def write(end, opcode=Op.WRITE_ONLY, **options):
    return packet(opcode, end.qpn, body=reth(end.address, end.rkey, 64) + DATA, **options)


def datagram(end, qkey=QKEY, data=DATA):
    return packet(UD + Op.SEND_ONLY, end.qpn, body=deth(qkey, PEER_QPN) + data)


RC_DROPS = {
    "unknown QP": ("rx_unknown_qp", lambda end: packet(Op.SEND_ONLY, UNUSED_QPN)),
    "QP 0": ("rx_unknown_qp", lambda end: packet(UD + Op.SEND_ONLY, 0, body=deth(0, 0))),
    "short RETH": ("rx_malformed", lambda end: packet(Op.WRITE_ONLY, end.qpn, body=bytes(8))),
    "header version": ("rx_malformed", lambda end: write(end, version=1)),
    "undefined opcode": ("rx_bad_opcode", lambda end: write(end, 0x1F)),
    "UC opcode": ("rx_bad_opcode", lambda end: write(end, UC + Op.WRITE_ONLY)),
    "UD opcode": ("rx_bad_opcode", datagram),
    "P_Key": ("rx_bad_pkey", lambda end: write(end, pkey=0x8001)),
    "stray response": (
        "rx_unexpected_response",
        lambda end: packet(Op.READ_RESPONSE_ONLY, end.qpn, 5, aeth() + DATA),
    ),
}


@pytest.mark.parametrize("version", (4, 6))
@pytest.mark.parametrize("case", RC_DROPS)
def test_a_bad_packet_leaves_an_rc_qp_as_it_was(scripted, case):
    counter, make = RC_DROPS[case]
    end = scripted.endpoint()
    expect_counted(scripted.device, lambda: scripted.inject.send(make(end)), counter)
    assert end.memory[:64] == bytes(64) and not scripted.wire.received()

    scripted.inject.send(write(end, ack=True))
    scripted.wire.expect(lambda frame: frame.opcode == Op.ACKNOWLEDGE and frame.body[0] < 0x20)
    assert end.memory[:64] == DATA


@pytest.mark.parametrize("version", (4, 6))
@pytest.mark.parametrize(
    "case", ("valid", "unknown QP", "undefined opcode", "short RETH", "P_Key", "header version")
)
def test_damage_counts_as_damage_whatever_the_packet_says(scripted, case):
    end = scripted.endpoint()
    raw = bytearray(scripted.inject.datagram(RC_DROPS.get(case, (0, write))[1](end)))
    raw[-5] ^= 0x10
    expect_counted(scripted.device, lambda: scripted.inject.send_datagram(raw), "rx_icrc_errors")
    assert end.memory[:64] == bytes(64)


def test_a_qp_that_has_been_destroyed_is_forgotten(scripted):
    end = scripted.endpoint()
    good = scripted.inject.datagram(write(end))
    scripted.deliver(write(end))
    end.close()
    damaged = good[:-1] + bytes([good[-1] ^ 1])
    for raw, counter in ((damaged, "rx_icrc_errors"), (good, "rx_unknown_qp")):
        expect_counted(scripted.device, lambda raw=raw: scripted.inject.send_datagram(raw), counter)


def test_a_datagram_too_short_for_a_header(scripted):
    expect_counted(scripted.device, lambda: scripted.inject.send(bytes(4)), "rx_malformed")


@pytest.mark.parametrize("qp_type", (e.IBV_QPT_RC, e.IBV_QPT_UC), ids=("rc", "uc"))
@pytest.mark.parametrize(("version", "source"), [(4, "198.51.100.9"), (6, "2001:db8:1::9")])
def test_a_packet_from_another_address_than_the_peers(scripted, qp_type, source):
    scripted.host.sysctl("ipv4/conf/all/rp_filter", 0)
    end = scripted.endpoint(qp_type)
    forged = write(end, Op.WRITE_ONLY + (UC if qp_type == e.IBV_QPT_UC else 0))
    expect_counted(
        scripted.device, lambda: scripted.inject.send(forged, source=source), "rx_wrong_source"
    )
    assert end.memory[:64] == bytes(64)


def test_a_qp_that_is_not_ready(scripted):
    end = Endpoint(scripted.host)
    expect_counted(scripted.device, lambda: scripted.inject.send(write(end)), "rx_bad_qp_state")


def test_a_wrong_qkey(scripted):
    end = scripted.endpoint(e.IBV_QPT_UD)
    end.post_recv(GRH_SIZE + 64)
    expect_counted(scripted.device, lambda: scripted.inject.send(datagram(end, 5)), "rx_bad_qkey")
    assert end.is_idle()


def test_a_datagram_with_no_receive(scripted):
    end = scripted.endpoint(e.IBV_QPT_UD)
    expect_counted(scripted.device, lambda: scripted.inject.send(datagram(end)), "rx_no_receive")


def test_a_datagram_longer_than_its_receive(scripted):
    end = scripted.endpoint(e.IBV_QPT_UD)
    end.post_recv(GRH_SIZE + 63)
    expect_counted(scripted.device, lambda: scripted.inject.send(datagram(end)), "rx_too_long")
    assert end.memory[GRH_SIZE + 63] == 0


def test_the_middle_of_a_uc_message_without_its_start(scripted):
    end = scripted.endpoint(e.IBV_QPT_UC)
    middle = packet(UC + Op.SEND_MIDDLE, end.qpn, 3, bytes(1024))
    expect_counted(scripted.device, lambda: scripted.inject.send(middle), "rx_uc_dropped")


def test_a_duplicate_is_acknowledged_and_not_executed(scripted):
    end = scripted.endpoint()
    add = packet(Op.FETCH_ADD, end.qpn, 0, atomic_eth(end.address, end.rkey, 1), ack=True)
    scripted.inject.send(add)
    first = scripted.wire.expect(lambda frame: frame.opcode == Op.ATOMIC_ACKNOWLEDGE)
    expect_counted(scripted.device, lambda: scripted.inject.send(add), "duplicate_request")
    wait_until(lambda: len(scripted.wire.received()) == 2, "a second answer")
    assert scripted.wire.received()[1].body[4:] == first.body[4:]
    assert int.from_bytes(end.memory[:8], "little") == 1


def test_a_send_with_no_receive_is_answered_not_ready(scripted):
    end = scripted.endpoint()
    send = packet(Op.SEND_ONLY, end.qpn, 0, DATA, ack=True)
    expect_counted(scripted.device, lambda: scripted.inject.send(send), "send_rnr_err")
    scripted.wire.expect(lambda frame: frame.body[0] >> 5 == 1, "an RNR NAK")


def begun_with_an_early_write(scripted):
    """An endpoint that expects PSN 1, and a WRITE for it with PSN 2."""
    end = scripted.endpoint()
    scripted.inject.send(write(end, ack=True))
    scripted.expect_ack(0)
    target = reth(end.address, end.rkey, 4)
    return end, packet(Op.WRITE_ONLY, end.qpn, 2, target + b"last", ack=True)


def test_a_packet_ahead_of_its_turn_is_held(scripted):
    end, early = begun_with_an_early_write(scripted)
    counters = ("out_of_seq_request", "rx_held_packets")
    expect_counted(scripted.device, lambda: scripted.inject.send(early), *counters)
    scripted.wire.expect(lambda frame: frame.is_sequence_nak() and frame.psn == 1, "a NAK")
    assert end.memory[:64] == DATA


def test_a_held_packet_is_executed_in_order(scripted):
    end, early = begun_with_an_early_write(scripted)
    # A packet is held for a second, so nothing slow may come between the two.
    for datagram in [scripted.inject.datagram(sent) for sent in (early, write(end, psn=1))]:
        scripted.inject.send_datagram(datagram)
    scripted.expect_ack(2)
    assert end.memory[:64] == b"last" + DATA[4:]


def test_the_packets_that_a_qp_holds_are_bounded(scripted):
    end = scripted.endpoint()
    scripted.inject.send(write(end, ack=True))
    scripted.expect_ack(0)
    batches = [
        scripted.inject.aggregate(
            [packet(Op.SEND_MIDDLE, end.qpn, psn, bytes(4)) for psn in range(first, first + 60)]
        )
        for first in range(100, 4300, 60)
    ]
    before = scripted.device.counters()
    for psn, batch in enumerate(batches, 1):
        scripted.inject.send_frame(batch)
        # What is held expires a second after the last progress, which a slow kernel would outlast.
        scripted.inject.send(write(end, psn=psn))
    wait_until(lambda: scripted.device.changes(before).get("rcvd_pkts") == 4270, "the packets")
    changes = scripted.device.changes(before)
    # The 68th batch finds PSN 68 expected, and is held as far as 4,096 past that.
    held = 68 + 4096 - 100 + 1
    assert (changes["rx_held_packets"], changes["rx_hold_overflow"]) == (held, 4200 - held)


def test_a_repeat_of_a_held_packet_needs_no_room(scripted):
    def overflows(repeats):
        end = scripted.endpoint()
        scripted.inject.send(write(end, ack=True))
        scripted.expect_ack(0)
        # The first batch stays in its skb, so to let go of one of its packets frees nothing.
        # The rest are copied, until the QP's 16 MiB are full.
        psns = [range(1000, 1008), *(range(first, first + 3) for first in range(1008, 3108, 3))]
        psns += [range(1000, 1002)] * repeats
        batches = [
            scripted.inject.aggregate(
                [packet(Op.SEND_MIDDLE, end.qpn, psn, bytes(4096)) for psn in batch]
            )
            for batch in psns
        ]
        writes = [scripted.inject.datagram(write(end, psn=1 + n)) for n in range(len(batches))]
        before = scripted.device.counters()
        sent = before["rcvd_pkts"]
        for held, batch, progress in zip(psns, batches, writes, strict=True):
            scripted.inject.send_frame(batch)
            scripted.inject.send_datagram(progress)
            sent += len(held) + 1
            # All at once would overflow the socket.
            wait_until(lambda n=sent: scripted.device.counter("rcvd_pkts") == n, "the packets")
        return scripted.device.changes(before)["rx_hold_overflow"]

    assert overflows(repeats=1) == overflows(repeats=0) > 0


def test_a_misaligned_atomic_is_refused(scripted):
    end = scripted.endpoint()
    scripted.inject.send(packet(Op.FETCH_ADD, end.qpn, 0, atomic_eth(end.address + 4, end.rkey, 1)))
    scripted.wire.expect(lambda frame: frame.body[0] == 0x61, "an invalid request NAK")
    assert end.memory[:16] == bytes(16)


def test_a_datagram_with_no_route(network, driver):
    host, peer = network.pair(driver, None)
    # IPv4 would take a destination without a route to be on the link.
    end = Endpoint(host, e.IBV_QPT_UD, version=6)
    ah = end.ah(peer.ipv6)
    host.ip("route delete 2001:db8::/64")
    end.post_datagram(ah, PEER_QPN, 64)
    end.complete()
    assert host.device.counter("tx_no_route") == 1


def test_rdma_statistic_shows_the_counters(pair):
    shown = pair.a.run("rdma", "-j", "statistic", "show", "link", f"{pair.a.device}/1").output
    assert set(json.loads(shown)[0]) >= C_COUNTERS | {"rx_icrc_errors", "rx_unknown_qp"}
