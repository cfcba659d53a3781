# SPDX-License-Identifier: GPL-2.0
"""The data path over emulated Ethernet cards, which pad, filter, checksum and merge frames."""

import pytest
from harness import programs
from harness.network import CARDS, Network
from harness.verbs import GRH_SIZE, QKEY, Endpoint, connected, pattern, transfer
from pyverbs import enums as e

pytestmark = pytest.mark.debug
both_versions = pytest.mark.parametrize("version", (4, 6))

# Around the shortest Ethernet frame, every pad, and around one packet and many.
LENGTHS = (0, 1, 2, 3, 4, 1023, 1024, 1025, 4096, 30001)
SIGNS_OF_HARM = {"out_of_seq_request", "rx_uc_dropped", "rx_icrc_errors", "rx_malformed"}


def setups():
    for card in CARDS:
        for pairing, mtu in (("us-us", 1500), ("us-us", 9000), ("us-c", 1500), ("c-us", 1500)):
            marks = [pytest.mark.slow] * ((pairing, mtu) != ("us-us", 1500))
            yield pytest.param((card, pairing, mtu), id=f"{card}-{pairing}-{mtu}", marks=marks)


@pytest.fixture(scope="module", params=list(setups()))
def cabled(request, lab):
    card, pairing, mtu = request.param
    with Network(lab.module) as network:
        yield network.pair(*lab.drivers(pairing), mtu, card=card)


@pytest.fixture(params=("gro_on", pytest.param("gro_off", marks=pytest.mark.slow)))
def cards(request, cabled):
    """Afterwards, no packet may have been damaged or out of order."""
    for host in cabled:
        host.run("ethtool", "-K", host.netdev, *request.param.split("_"))
    before = [host.device.counters() for host in cabled]
    yield cabled
    for host, counters in zip(cabled, before, strict=True):
        changes = host.device.changes(counters)
        assert not SIGNS_OF_HARM & set(changes), changes


def connect_cards(cards, qp_type=e.IBV_QPT_RC, **options):
    largest = Endpoint(cards.a).context.query_port(1).active_mtu
    return connected(cards, qp_type, mtu=largest, **options)


@both_versions
def test_messages_of_each_length(cards, version):
    a, b = connect_cards(cards, version=version, size=1 << 17)
    for operation in ("write", "read", "send"):
        for length in LENGTHS:
            transfer(a, b, operation, length, count=3, seed=length)
    a, b = connect_cards(cards, e.IBV_QPT_UC, version=version, size=1 << 17)
    for length in LENGTHS:
        transfer(a, b, "send", length, count=3, seed=length)


@pytest.mark.parametrize("operation", ("write", "read", "send"))
def test_a_stream(cards, operation):
    transfer(*connect_cards(cards, size=1 << 20), operation, 1 << 16, count=16)


@pytest.mark.parametrize("qp_type", (e.IBV_QPT_UC, e.IBV_QPT_RC), ids=("uc", "rc"))
@pytest.mark.parametrize("length", (4096, 2048, 9000))
def test_a_padded_frame_does_not_overtake_those_before_it(cards, qp_type, length):
    """An empty SEND over IPv4 is the one request that is shorter than Ethernet allows."""
    a, b = connect_cards(cards, qp_type)
    for seed in range(20):
        a.memory[:length] = pattern(length, seed)
        b.post_recv(0)
        write = a.rdma_request(e.IBV_WR_RDMA_WRITE, b, length)
        a.post_together(write, a.request(e.IBV_WR_SEND, 0))
        assert b.complete()[0].byte_len == 0
        arrived = b.memory[:length] == a.memory[:length]
        assert arrived, f"in round {seed}"
        a.complete(2)


@both_versions
def test_datagrams_arrive_in_order(cards, version):
    a, b = (Endpoint(host, e.IBV_QPT_UD, version=version) for host in cards)
    ah, lengths = a.ah(b.ip), (1024, 1024, 1024, 0, 1, 500, 500, 1024, 3)
    a.memory[:1024] = pattern(1024)
    requests = [a.request(e.IBV_WR_SEND, length) for length in lengths]
    for index, request in enumerate(requests):
        request.set_wr_ud(ah, b.qpn, QKEY)
        b.post_recv(2048, index * 2048)
    a.post_together(*requests)
    for index, (length, done) in enumerate(zip(lengths, b.complete(len(lengths)), strict=True)):
        start = index * 2048 + GRH_SIZE
        assert b.memory[start : index * 2048 + done.byte_len] == a.memory[:length]


def test_atomics(cards):
    a, b = connect_cards(cards)
    requests = [a.request(e.IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 8 * index) for index in range(16)]
    for request in requests:
        request.set_wr_atomic(b.rkey, b.address, 1)
    a.post_together(*requests)
    a.complete(16)
    assert list(memoryview(a.memory[:128]).cast("Q")) == list(range(16))


def test_rping(cards):
    programs.rping(cards.a, cards.b)
