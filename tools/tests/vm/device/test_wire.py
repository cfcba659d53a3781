# SPDX-License-Identifier: GPL-2.0
"""What is on the wire, judged by other people's decoders and by the harness's own CRC."""

import pytest
from harness import programs
from harness.packets import Capture, Op, packet, reth, write_pcap
from harness.process import run, wait_until
from harness.verbs import GRH_SIZE, Endpoint, connected, pattern, transfer
from pyverbs import enums as e

both_versions = pytest.mark.parametrize("version", (4, 6))


def varied_traffic(pair, version):
    """Every pad length, in single packets and in long messages. Returns all that `a` saw."""
    pair.set_offloads(False)
    with Capture(pair.a) as capture:
        a, b = connected(pair, version=version)
        for operation in ("send", "write", "read"):
            for length in (1, 2, 3, 4, 8193, 8194, 8195, 8196):
                transfer(a, b, operation, length)
        source, sink = (Endpoint(host, e.IBV_QPT_UD, version=version) for host in pair)
        for length in (1, 2, 3, 4):
            sink.post_recv(GRH_SIZE + length)
            source.post_datagram(source.ah(sink.ip), sink.qpn, length)
            sink.complete()
    assert {frame.pad for frame in capture.sent()} == {0, 1, 2, 3}
    assert {frame.pad for frame in capture.received()} == {0, 1, 2, 3}
    return capture.frames()


def check_with_scapy(frames):
    # Imported here because it takes seconds.
    from scapy.contrib.roce import BTH
    from scapy.layers.inet import IP

    for frame in frames:
        decoded = IP(frame.ip)
        del decoded[BTH].icrc
        assert bytes(decoded)[-4:] == frame.ip[-4:], frame.raw.hex()


def test_scapy_agrees_with_every_ipv4_icrc(pair):
    frames = varied_traffic(pair, 4)
    check_with_scapy({(f.opcode, f.pad, f.outgoing): f for f in frames}.values())
    assert all(frame.has_right_icrc() for frame in frames)


def test_an_independent_crc_agrees_with_every_ipv6_icrc(pair):
    assert all(frame.has_right_icrc() for frame in varied_traffic(pair, 6))


def test_without_batching_frames_are_single_with_a_zero_udp_checksum(lab, network, driver):
    lab.reload(batching=0)
    pair = network.pair(driver, driver)
    for version in (4, 6):
        with Capture(pair.a) as with_offloads:
            pair.set_offloads(True)
            transfer(*connected(pair, version=version), "write", 65536)
        frames = with_offloads.frames() + varied_traffic(pair, version)
        assert all(len(frame.raw) <= 1514 for frame in frames)
        assert all(frame.udp_checksum == 0 and frame.has_right_icrc() for frame in frames)
        if version == 4:
            check_with_scapy({(f.opcode, f.pad): f for f in frames}.values())


@both_versions
def test_with_batching_many_packets_cross_the_stack_as_one(pair, version):
    pair.set_offloads(True)
    with Capture(pair.b) as capture:
        transfer(*connected(pair, version=version), "write", 65536)
    assert max(len(frame.raw) for frame in capture.received()) > 4 * 1024


@both_versions
def test_frames_merged_again_by_gro_are_accepted(pair, version):
    pair.set_offloads(False, gro=True)
    before = pair.b.device.counter("rx_icrc_errors")
    transfer(*connected(pair, size=1 << 20, version=version), "write", 1 << 18, count=4)
    assert pair.b.device.counter("rx_icrc_errors") == before


def test_ipv4_packets_may_not_be_fragmented(pair):
    assert all(frame.ip[6] & 0x40 for frame in varied_traffic(pair, 4))


def test_every_packet_says_that_its_path_is_migrated(pair):
    """As hardware's do, when no alternate path is armed."""
    frames = varied_traffic(pair, 4)
    with Capture(pair.a) as capture:
        pair.set_offloads(True)
        transfer(*connected(pair, e.IBV_QPT_UC, version=6), "send", 3000)
    assert {frame.migrated for frame in frames + capture.frames()} == {True}


def test_tshark_finds_nothing_malformed(pair, tmp_path):
    pair.set_offloads(False)
    with Capture(pair.a) as capture:
        for version in (4, 6):
            programs.rping(pair.a, pair.b, version=version)
            a, b = connected(pair, version=version)
            for operation in ("send", "write", "read"):
                transfer(a, b, operation, 5001)
    write_pcap(tmp_path / "roce.pcap", capture.frames())
    # Guessing at the protocol inside a random payload would find faults that are not there.
    decoded = run(
        *("tshark", "-n", "-r", tmp_path / "roce.pcap", "--disable-protocol", "rpcordma"),
        *("-T", "fields", "-e", "infiniband.bth.opcode", "-e", "_ws.malformed"),
        timeout=150,
    )
    rows = [line.split("\t") for line in decoded.output.splitlines() if "\t" in line]
    assert rows == [[str(frame.opcode), ""] for frame in capture.frames()]


def write_packets(end, data):
    """A write in packets of one length, as an aggregate needs them: each a message of its own."""
    return [
        packet(Op.WRITE_ONLY, end.qpn, psn, reth(end.address + at, end.rkey, 512) + part, ack=True)
        for psn, at in enumerate(range(0, len(data), 512))
        for part in [data[at : at + 512]]
    ]


@pytest.mark.parametrize(("version", "id_step"), [(4, 1), (4, 0), (6, 0)])
def test_an_aggregate_is_taken_apart(scripted, id_step):
    end, data = scripted.endpoint(), pattern(4096)
    scripted.inject.send_aggregate(write_packets(end, data), id_step=id_step)
    scripted.wire.expect(lambda frame: frame.opcode == Op.ACKNOWLEDGE and frame.psn == 7)
    assert end.memory[:4096] == data


@both_versions
def test_a_damaged_packet_of_an_aggregate_places_nothing(scripted):
    end, data = scripted.endpoint(), pattern(4096)
    before = scripted.device.counter("rx_icrc_errors")
    scripted.inject.send_aggregate(write_packets(end, data), damaged=3)
    wait_until(lambda: scripted.device.counter("rx_icrc_errors") == before + 1, "the drop")
    scripted.wire.expect(lambda frame: frame.body[0] == 0x60 and frame.psn == 3, "a NAK")
    assert end.memory[:4096] == data[:1536] + bytes(2560)


@both_versions
def test_fields_that_routers_change_are_not_covered(scripted, version):
    end, data = scripted.endpoint(), pattern(512)
    (transport,) = write_packets(end, data)
    # The ICRC of a packet with one traffic class, on a packet with another.
    icrc = scripted.inject.datagram(transport)[-4:]
    scripted.inject.send_datagram(scripted.inject.datagram(transport, tos=0x68)[:-4] + icrc)
    scripted.wire.expect(lambda frame: frame.opcode == Op.ACKNOWLEDGE)
    assert end.memory[:512] == data


@both_versions
def test_header_fields_come_from_the_address(scripted, version):
    end = scripted.endpoint(traffic_class=0x68, flow_label=0x12345)
    end.post_send(4096)
    scripted.wire.expect(lambda frame: frame.opcode == Op.SEND_LAST)
    fields = {(f.tos, f.flow_label) for f in scripted.wire.received()}
    assert fields == {(0x68, 0x12345 if version == 6 else None)}
