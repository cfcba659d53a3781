# SPDX-License-Identifier: GPL-2.0
"""Our requester, before responders that answer no more than they must."""

import struct
import time

import pytest
from harness.packets import Op, aeth, packet
from harness.process import wait_until
from harness.verbs import Endpoint, pattern
from pyverbs import enums as e

from device.conftest import PEER_QPN

pytestmark = pytest.mark.debug

MTU = 1024


def exchange_one_packet(scripted, end, delay=0):
    """Uses PSN 0, and lets the requester measure a round trip."""
    end.post_send(1)
    scripted.wire.expect(lambda frame: frame.opcode == Op.SEND_ONLY)
    time.sleep(delay)
    scripted.inject.send(packet(Op.ACKNOWLEDGE, end.qpn, 0, aeth(msn=1)))
    end.complete()


@pytest.mark.parametrize("first_psn", (0, 1), ids=("first request", "later request"))
@pytest.mark.parametrize(
    ("opcode", "packets"), [("RDMA_WRITE", 64), ("RDMA_WRITE", 33), ("SEND", 120)]
)
def test_a_responder_that_acknowledges_only_whole_messages(scripted, opcode, packets, first_psn):
    end = Endpoint(scripted.host, size=packets * MTU)
    end.connect_to(scripted.peer.ipv4, PEER_QPN)
    if first_psn:
        exchange_one_packet(scripted, end)
    for message in range(2):
        psns = range(first_psn + message * packets, first_psn + (message + 1) * packets)
        end.post_rdma(getattr(e, f"IBV_WR_{opcode}"), end, packets * MTU)
        wait_until(
            lambda psns=psns: {frame.psn for frame in scripted.wire.received()}.issuperset(psns),
            "the whole message",
            timeout=10,
        )
        acknowledgement = aeth(msn=first_psn + message + 1)
        scripted.inject.send(packet(Op.ACKNOWLEDGE, end.qpn, psns[-1], acknowledgement))
        end.complete()


def responses(end, data, first_psn):
    parts = [data[at : at + MTU] for at in range(0, len(data), MTU)]
    middle = [Op.READ_RESPONSE_MIDDLE] * (len(parts) - 2)
    several = [Op.READ_RESPONSE_FIRST, *middle, Op.READ_RESPONSE_LAST]
    opcodes = several if len(parts) > 1 else [Op.READ_RESPONSE_ONLY]
    return [
        packet(opcode, end.qpn, psn, (b"" if opcode in middle else aeth(msn=2)) + part)
        for psn, (opcode, part) in enumerate(zip(opcodes, parts, strict=True), first_psn)
    ]


@pytest.mark.parametrize("delay", (0, 0.05), ids=("near", "far"))
@pytest.mark.parametrize("lost", ((0,), (2,), (2, 5), (7,)), ids=str)
def test_a_responder_that_repeats_a_read_only_to_its_end(scripted, lost, delay):
    end, data = scripted.endpoint(timeout=0), pattern(8 * MTU)
    exchange_one_packet(scripted, end, delay)
    seen, ends = len(scripted.wire.received()), [0]
    end.post_rdma(e.IBV_WR_RDMA_READ, end, len(data))

    def completion():
        nonlocal seen
        for frame in scripted.wire.received()[seen:]:
            seen += 1
            address, _, length = struct.unpack("!QII", frame.body)
            start, stop = address - end.address, address - end.address + length
            # On a long path the READ comes in parts, and each is a request with its own end.
            is_new = start == ends[-1]
            if is_new:
                ends.append(stop)
            if stop in ends:
                answer = responses(end, data[start:stop], frame.psn)
                for index, response in enumerate(answer, start // MTU):
                    if not (is_new and index in lost):
                        scripted.inject.send(response)
        return end.cq.poll(1)[1]

    assert wait_until(completion, "the READ to complete", timeout=10)[0].status == e.IBV_WC_SUCCESS
    assert end.memory[: len(data)] == data
