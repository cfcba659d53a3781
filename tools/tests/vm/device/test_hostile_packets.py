# SPDX-License-Identifier: GPL-2.0
"""Packets with a right ICRC and anything else wrong, aimed at live QPs."""

import ctypes
import json
import mmap
import random
from pathlib import Path

import pytest
from harness.packets import UC, UD, Injector, Op, aeth, atomic_eth, deth, packet, reth
from harness.process import run, wait_until
from harness.verbs import QKEY, Endpoint
from pyverbs import enums as e
from pyverbs.mr import MR
from pyverbs.wr import SGE, SendWR

from device.conftest import PEER_QPN
from device.guarded import SECRET, SIZE, Bystander, Guarded, edge_value

pytestmark = pytest.mark.debug

QP_TYPES = {"rc": (e.IBV_QPT_RC, 0), "uc": (e.IBV_QPT_UC, UC), "ud": (e.IBV_QPT_UD, UD)}
FLUSH, ATOMIC_WRITE, SEND_WITH_INVALIDATE, WRITE_WITH_IMMEDIATE = 0x1C, 0x1D, 0x17, 0x0B


def message(rng, guarded):
    """The opcodes and bodies of a well-formed message, near the edges of a region."""
    start, region = rng.choice(guarded.regions)
    length = rng.choice((0, 1, 8, 100, 1024))
    address = start + rng.choice((0, 0, 8, SIZE - length, SIZE - length + 1, SIZE - 2048, -1, -8))
    key, data, full = region.rkey, b"\x55" * length, b"\x55" * 1024
    return rng.choice(
        (
            [(Op.SEND_ONLY, data)],
            [(Op.SEND_FIRST, full), (Op.SEND_MIDDLE, full), (Op.SEND_LAST, data)],
            [(SEND_WITH_INVALIDATE, key.to_bytes(4) + data)],
            [(Op.WRITE_ONLY, reth(address, key, length) + data)],
            [(Op.WRITE_ONLY, reth(address, key, 1) + data)],
            [(WRITE_WITH_IMMEDIATE, reth(address, key, length) + bytes(4) + data)],
            [(Op.WRITE_FIRST, reth(address, key, 2048) + full)]
            + [(Op.WRITE_MIDDLE, full)] * rng.randrange(3)
            + [(Op.WRITE_LAST, full)],
            [(Op.READ_REQUEST, reth(address, key, rng.choice((length, 3000, SIZE + 1))))],
            [(rng.choice((Op.FETCH_ADD, Op.COMPARE_SWAP)), atomic_eth(address, key, 1))],
            [(ATOMIC_WRITE, reth(address, key, 8) + bytes(8))],
            [(FLUSH, (1).to_bytes(4) + reth(address, key, length))],
            [(Op.ACKNOWLEDGE, aeth(rng.getrandbits(8)))],
            [(Op.ATOMIC_ACKNOWLEDGE, aeth() + bytes(8))],
            [(Op.READ_RESPONSE_ONLY, aeth() + data)],
            [(Op.READ_RESPONSE_FIRST, aeth() + full), (Op.READ_RESPONSE_LAST, aeth() + full)],
            [(Op.CNP, bytes(16))],
        )
    )


def mutate(rng, transport):
    """Changes anything but the QP number: other QPs of the device are no target."""
    raw = bytearray(transport)
    match rng.randrange(6):
        case 0:
            raw[0] = rng.getrandbits(8) if rng.random() < 0.3 else raw[0] & 0xE0 | rng.randrange(32)
        case 1:
            at = rng.choice([*range(1, 5), *range(8, min(len(raw), 44))])
            raw[at] ^= 1 << rng.randrange(8)
        case 2:
            at = rng.randrange(8, min(len(raw), 44), 4)
            raw[at : at + 4] = edge_value(rng, 32).to_bytes(4)
        case 3:
            raw = (raw + bytes(64))[: rng.randrange(12, len(raw) + 64)]
    return bytes(raw)


def burst(rng, guarded, transport_bits):
    packets = []
    for opcode, body in (part for _ in range(3) for part in message(rng, guarded)):
        if transport_bits == UD:
            opcode, body = Op.SEND_ONLY, deth(QKEY, PEER_QPN) + body
        psn = len(packets) if rng.random() < 0.8 else rng.randrange(-2, 6) % (1 << 24)
        made = packet(opcode | transport_bits, guarded.end.qpn, psn, body, ack=True)
        packets.append(mutate(rng, made))
    return packets


def make_busy(rng, scripted, end):
    """Restarts a QP with receives, and requests, that end exactly where its region does."""
    end.reset()
    end.cq.poll(128)
    for length in (100, 3072, 3072):
        end.post_recv(length, SIZE - length)
    if end.qp_type != e.IBV_QPT_UD:
        end.connect_to(scripted.peer.address(scripted.version), PEER_QPN, timeout=0)
    if end.qp_type == e.IBV_QPT_RC:
        length = rng.choice((1, 100, 1500))
        end.post_rdma(e.IBV_WR_RDMA_READ, end, length, SIZE - length)
        end.post_send(100)


@pytest.mark.parametrize(
    ("kind", "version", "rounds"),
    [("rc", 4, 150), ("rc", 6, 50), ("uc", 4, 50), ("ud", 6, 50)]
    + [pytest.param(kind, 4, 3000, marks=pytest.mark.slow) for kind in QP_TYPES],
)
@pytest.mark.timeout(900)
def test_mutated_packets_stay_inside_their_keys(scripted, kind, rounds):
    qp_type, transport_bits = QP_TYPES[kind]
    rng = random.Random(rounds)
    guarded = Guarded(Endpoint(scripted.host, qp_type, version=scripted.version))
    bystander, untouched = Bystander(scripted.host), guarded.open_bytes
    damaged = scripted.device.counter("rx_icrc_errors")

    for number in range(rounds):
        make_busy(rng, scripted, guarded.end)
        packets = burst(rng, guarded, transport_bits)
        if number % 2:
            longest = max(map(len, packets[:-1]))
            padded = [transport.ljust(longest, b"\x55") for transport in packets[:-1]]
            scripted.inject.send_aggregate([*padded, packets[-1][:longest]])
        else:
            for transport in packets:
                scripted.inject.send(transport)
        assert guarded.is_intact(), f"in round {number}: {[p[:48].hex() for p in packets]}"

    bystander.check()
    assert guarded.is_intact() and guarded.open_bytes != untouched
    assert scripted.device.counter("rx_icrc_errors") == damaged
    for frame in scripted.wire.received():
        padding = frame.ip[len(frame.ip) - 4 - frame.pad : -4]
        assert SECRET[:4] not in frame.body and not any(padding) and frame.has_right_icrc()


def test_keys_are_random_and_not_reused_at_once(pair):
    end = Endpoint(pair.a)
    keys = []
    for _ in range(200):
        region = MR(end.pd, 64, e.IBV_ACCESS_REMOTE_READ, address=end.address)
        keys.append(region.rkey)
        region.close()
    assert len(set(keys)) == len(keys)
    assert len({second - first for first, second in zip(keys, keys[1:], strict=False)}) > 150
    assert len({key >> 8 for key in keys}) > 150


def kernel_key_and_address(device):
    domains = json.loads(run("rdma", "-j", "resource", "show", "pd", "dev", device).output)
    (key,) = {int(pd["local_dma_lkey"], 16) for pd in domains if "local_dma_lkey" in pd} - {0}
    with Path("/proc/kallsyms").open() as symbols:
        return key, next(int(line[:16], 16) for line in symbols if line.endswith(" _stext\n"))


def test_a_kernel_key_is_useless_to_a_user_and_to_the_wire(scripted):
    key, address = kernel_key_and_address(scripted.device)
    sender = scripted.endpoint()
    sender.qp.post_send(SendWR(num_sge=1, sg=[SGE(address, 64, key)]))
    assert sender.poll()[0].status == e.IBV_WC_LOC_PROT_ERR and not scripted.wire.received()

    target = scripted.endpoint()
    scripted.inject.send(packet(Op.READ_REQUEST, target.qpn, 0, reth(address, key, 64)))
    answer = scripted.wire.expect(lambda _: True)
    assert (answer.opcode, answer.body[0]) == (Op.ACKNOWLEDGE, 0x62)


def test_a_flood_cannot_fill_the_log(scripted, kernel_log):
    ends, bystander = [scripted.endpoint() for _ in range(60)], Bystander(scripted.host)
    before = scripted.device.counter("rx_unknown_qp")
    scripted.inject.send_aggregate(
        [packet(Op.READ_REQUEST, end.qpn, 0, reth(0, 0x1234, 64)) for end in ends]
    )
    for _ in range(100):
        scripted.inject.send_aggregate([packet(Op.SEND_ONLY, 0xABCDEF, 0, bytes(64))] * 60)
    bystander.check()
    assert all(end.state() == e.IBV_QPS_ERR for end in ends)
    assert scripted.device.counter("rx_unknown_qp") >= before + 3000
    assert len(kernel_log.lines()) < len(ends)


def test_a_read_of_two_gibibytes_shares_the_cpu_and_can_be_stopped(lab):
    # Readable only, so that the kernel's zero page can back all of it.
    length, pair = 1 << 31, lab.pair("us-none")
    memory = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    end, bystander = Endpoint(pair.a), Bystander(pair.a)
    region = MR(end.pd, length, e.IBV_ACCESS_REMOTE_READ, address=address)
    end.connect_to(pair.b.ipv4, PEER_QPN, mtu=e.IBV_MTU_256)
    before = pair.a.device.counter("sent_pkts")

    with Injector(pair.b, pair.a) as inject:
        inject.send(packet(Op.READ_REQUEST, end.qpn, 0, reth(address, region.rkey, length)))
    wait_until(lambda: pair.a.device.counter("sent_pkts") > before + 5000, "the response")
    bystander.check()
    end.close()
    assert pair.a.device.counter("sent_pkts") - before < length // 256
