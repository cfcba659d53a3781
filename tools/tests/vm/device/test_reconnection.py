# SPDX-License-Identifier: GPL-2.0
"""Nothing of an old connection is executed in a new one, between the same QPs."""

import pytest
from harness.packets import SEQUENCE_NAK, Capture, Injector, Op, aeth, atomic_eth, packet, reth
from harness.process import wait_until
from harness.verbs import connect, connected, transfer
from pyverbs import enums as e

pytestmark = pytest.mark.debug

DIGITS = b"0123456789"
# Where nothing of the new connection writes.
ELSEWHERE = 64
STRAYS = {
    "send": lambda end: (Op.SEND_ONLY, b"O"),
    "write": lambda end: (Op.WRITE_ONLY, reth(end.address + ELSEWHERE, end.rkey, 1) + b"O"),
    "atomic": lambda end: (Op.FETCH_ADD, atomic_eth(end.address + ELSEWHERE, end.rkey, 1)),
}


def rejoin(a, b, **options):
    for end in (a, b):
        end.reset()
    connect(a, b, **options)


def spell(a, b, text, at_a_time):
    """Sends each byte as a message of its own, and returns what was received."""
    a.memory[: len(text)] = text
    for offset in range(len(text)):
        b.post_recv(1, offset)
    for first in range(0, len(text), at_a_time):
        offsets = range(first, min(first + at_a_time, len(text)))
        a.post_together(*(a.request(e.IBV_WR_SEND, 1, offset) for offset in offsets))
        a.complete(len(offsets))
    b.complete(len(text), timeout=5)
    return b.memory[: len(text)]


@pytest.mark.parametrize("at_a_time", (10, 1), ids=("together", "one by one"))
@pytest.mark.parametrize(
    ("stray", "first_psn", "ahead"),
    [("send", 0, 5), ("send", 0, 1), ("send", 0xFFFFFD, 9), ("write", 0, 5), ("atomic", 0, 2)],
)
def test_a_stray_packet_before_the_first(pair, stray, first_psn, ahead, at_a_time):
    a, b = connected(pair, psn=first_psn)
    transfer(a, b, "send", 1, count=10)
    # The retries run out before a held packet would expire.
    rejoin(a, b, psn=first_psn, timeout=14)
    opcode, body = STRAYS[stray](b)
    answers = b.device.counter("sent_pkts")
    with Injector(pair.a, pair.b) as inject:
        inject.send(packet(opcode, b.qpn, (first_psn + ahead) % (1 << 24), body, ack=True))
    wait_until(lambda: b.device.counter("sent_pkts") > answers, "a NAK")
    assert spell(a, b, DIGITS, at_a_time) == DIGITS
    assert b.memory[ELSEWHERE : ELSEWHERE + 8] == bytes(8) and b.is_idle()


def test_packets_before_the_first_are_dropped_with_one_nak(scripted):
    end = scripted.endpoint()
    for offset in range(5):
        end.post_recv(1, offset)
    before = scripted.device.counters()
    scripted.deliver(*(packet(Op.SEND_ONLY, end.qpn, psn, b"O", ack=True) for psn in (2, 1, 3)))
    scripted.deliver(packet(Op.SEND_ONLY, end.qpn, 0, b"0", ack=True))
    end.complete()
    scripted.expect_ack(0)
    assert end.is_idle() and end.memory[:4] == b"0\0\0\0"
    assert scripted.sequence_naks().count(0) == 1
    assert "rx_held_packets" not in scripted.device.changes(before)


def test_a_later_copy_replaces_a_held_packet(scripted):
    end = scripted.endpoint()
    for offset in range(3):
        end.post_recv(1, offset)
    arrivals = ((0, b"0"), (2, b"O"), (2, b"2"), (1, b"1"), (2, b"2"))
    scripted.deliver(*(packet(Op.SEND_ONLY, end.qpn, *sent, ack=True) for sent in arrivals))
    end.complete(3)
    assert end.memory[:3] == b"012"


@pytest.mark.parametrize("delay", ("150ms", "400ms"))
def test_a_drained_connection_leaves_nothing_on_a_long_path(lab, delay):
    pair = lab.pair(bridged=True)
    a, b = connected(pair, timeout=20)
    pair.bridge.shape(f"netem delay {delay}", "port1")
    try:
        with Capture(pair.a) as wire:
            assert spell(a, b, b"ppppp", 5) == b"ppppp"
            rejoin(a, b, timeout=20)
            assert spell(a, b, DIGITS, 10) == DIGITS
    finally:
        pair.set_faults(None)
    # Whether a repeat would reach the new connection depends on how quick the reset is.
    assert [frame.psn for frame in wire.sent()] == [*range(5), *range(10)]


@pytest.mark.parametrize(("length", "count"), [(1, 1), (3000, 1), (1, 4)])
def test_a_sequence_nak_acknowledges_all_before_it(scripted, length, count):
    end = scripted.endpoint(timeout=0)
    for _ in range(count):
        end.post_send(length)
    unsent = count * -(-length // 1024)
    scripted.wire.expect(lambda frame: frame.psn == unsent - 1)
    scripted.inject.send(packet(Op.ACKNOWLEDGE, end.qpn, unsent, aeth(SEQUENCE_NAK, count)))
    end.complete(count, timeout=5)

    end.post_send(1)
    scripted.wire.expect(lambda frame: frame.psn == unsent, "the next request")
    scripted.inject.send(packet(Op.ACKNOWLEDGE, end.qpn, unsent, aeth(msn=count + 1)))
    end.complete()
