# SPDX-License-Identifier: GPL-2.0
"""RoCEv2 frames, made and read with nothing of the driver's: crafting, capture and the ICRC."""

import enum
import ipaddress
import socket
import struct
import zlib
from dataclasses import dataclass

from harness.process import wait_until

ROCE_PORT = 4791
_ETHERNET, _UDP, _BTH, _ICRC = 14, 8, 12, 4
_ETH_P_ALL, _SO_RCVBUFFORCE, _SOL_PACKET, _PACKET_VNET_HDR = 3, 33, 263, 15
_NEEDS_CHECKSUM, _GSO_UDP_L4 = 1, 5


class Op(enum.IntEnum):
    """RC's opcodes. Add UC or UD for those of the other transports."""

    SEND_FIRST = 0x00
    SEND_MIDDLE = 0x01
    SEND_LAST = 0x02
    SEND_ONLY = 0x04
    WRITE_FIRST = 0x06
    WRITE_MIDDLE = 0x07
    WRITE_LAST = 0x08
    WRITE_ONLY = 0x0A
    READ_REQUEST = 0x0C
    READ_RESPONSE_FIRST = 0x0D
    READ_RESPONSE_MIDDLE = 0x0E
    READ_RESPONSE_LAST = 0x0F
    READ_RESPONSE_ONLY = 0x10
    ACKNOWLEDGE = 0x11
    ATOMIC_ACKNOWLEDGE = 0x12
    COMPARE_SWAP = 0x13
    FETCH_ADD = 0x14
    CNP = 0x81


UC, UD = 0x20, 0x60
SEQUENCE_NAK = 0x60


def packet(opcode, qpn, psn=0, body=b"", ack=False, pkey=0xFFFF, version=0):
    """A BTH, then `body` (further headers and the payload), then the pad. No ICRC."""
    pad = -len(body) % 4
    header = struct.pack("!BBHII", opcode, pad << 4 | version, pkey, qpn, ack << 31 | psn)
    return header + body + bytes(pad)


def reth(address, rkey, length):
    return struct.pack("!QII", address, rkey, length)


def deth(qkey, source_qpn):
    return struct.pack("!II", qkey, source_qpn)


def aeth(syndrome=0x1F, msn=0):
    return struct.pack("!I", syndrome << 24 | msn)


def atomic_eth(address, rkey, operand, compare=0):
    return struct.pack("!QIQQ", address, rkey, operand, compare)


def icrc(datagram):
    """The ICRC of an IP datagram that ends just before it."""
    masked = bytearray(datagram)
    if masked[0] >> 4 == 4:
        udp, variant = 20, (1, 8, 10, 11)
    else:
        masked[0] |= 0x0F
        udp, variant = 40, (1, 2, 3, 7)
    for offset in (*variant, udp + 6, udp + 7, udp + _UDP + 4):
        if offset < len(masked):
            masked[offset] = 0xFF
    return zlib.crc32(b"\xff" * 8 + masked).to_bytes(4, "little")


def _sum(data):
    return int.from_bytes(data) % 0xFFFF or 0xFFFF


def ip_and_udp(source, destination, length, ip_id=1, tos=0, checksum=0):
    """The headers for a UDP payload of `length` bytes."""
    addresses = ipaddress.ip_address(source).packed + ipaddress.ip_address(destination).packed
    udp = struct.pack("!HHHH", 0xC000, ROCE_PORT, _UDP + length, checksum)
    if ":" in source:
        return struct.pack("!IHBB", 6 << 28 | tos << 20, _UDP + length, 17, 64) + addresses + udp
    start = struct.pack("!BBHHHBB", 0x45, tos, 20 + _UDP + length, ip_id, 0x4000, 64, 17)
    return start + struct.pack("!H", 0xFFFF - _sum(start + addresses)) + addresses + udp


def datagram(source, destination, transport, **options):
    """An IP datagram around a `packet`, with a right ICRC and a zero UDP checksum."""
    covered = ip_and_udp(source, destination, len(transport) + _ICRC, **options) + transport
    return covered + icrc(covered)


@dataclass
class Frame:
    """A captured RoCEv2 frame."""

    raw: bytes
    outgoing: bool

    def __post_init__(self):
        self.ip = self.raw[_ETHERNET:]
        self.version = self.ip[0] >> 4
        udp = self.ip[20 if self.version == 4 else 40 :]
        # A crafted frame may be shorter than its headers.
        udp = udp.ljust(_UDP + _BTH, b"\0")
        self.source_port, _, _, self.udp_checksum = struct.unpack_from("!HHHH", udp)
        self.opcode, flags, self.pkey, qpn, psn = struct.unpack_from("!BBHII", udp, _UDP)
        self.pad, self.qpn, self.psn = flags >> 4 & 3, qpn & 0xFFFFFF, psn & 0xFFFFFF
        self.migrated = bool(flags & 0x40)
        self.body = udp[_UDP + _BTH : len(udp) - _ICRC - self.pad]
        first_word = int.from_bytes(self.ip[:4])
        self.tos = self.ip[1] if self.version == 4 else first_word >> 20 & 0xFF
        self.hop_limit = self.ip[8 if self.version == 4 else 7]
        self.flow_label = first_word & 0xFFFFF if self.version == 6 else None

    def is_ack(self):
        return self.opcode == Op.ACKNOWLEDGE and self.body[0] < 0x20

    def is_sequence_nak(self):
        return self.opcode == Op.ACKNOWLEDGE and self.body[0] == SEQUENCE_NAK

    def has_right_icrc(self):
        return icrc(self.ip[:-_ICRC]) == self.ip[-_ICRC:]


def _is_roce(raw):
    protocol, udp = {b"\x08\x00": (23, 34), b"\x86\xdd": (20, 54)}.get(raw[12:14], (0, 0))
    return udp and raw[protocol] == 17 and int.from_bytes(raw[udp + 2 : udp + 4]) == ROCE_PORT


class Capture:
    """The RoCEv2 frames that cross a netdev, either way, from now on.

    With offloads on, a batch appears as one long frame.
    """

    def __init__(self, host, netdev="eth0"):
        with host.entered():
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 128 << 20)
            self._socket.bind((netdev, _ETH_P_ALL))
        self._socket.setblocking(False)
        self._frames = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.frames()
        self._socket.close()

    def frames(self):
        while self._socket.fileno() >= 0:
            try:
                raw, (_, _, kind, *_) = self._socket.recvfrom(66000)
            except BlockingIOError:
                break
            if _is_roce(raw):
                self._frames.append(Frame(raw, kind == socket.PACKET_OUTGOING))
        return self._frames

    def sent(self):
        return [frame for frame in self.frames() if frame.outgoing]

    def received(self):
        return [frame for frame in self.frames() if not frame.outgoing]

    def expect(self, wanted, what="a frame", timeout=20):
        """The first received frame that `wanted` accepts, once there is one."""
        return wait_until(lambda: next(filter(wanted, self.received()), None), what, timeout)


def write_pcap(path, frames):
    records = (struct.pack("<4I", 0, 0, len(f.raw), len(f.raw)) + f.raw for f in frames)
    path.write_bytes(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 66000, 1) + b"".join(records))


class Injector:
    """Sends crafted frames from one test host's eth0 to its neighbour."""

    def __init__(self, host, target, version=4):
        self.source, self.destination = host.address(version), target.address(version)
        macs = bytes.fromhex((target.mac + host.mac).replace(":", ""))
        self._ethernet = macs + (b"\x08\x00" if version == 4 else b"\x86\xdd")
        with host.entered():
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
            self._socket.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
            self._socket.bind((host.netdev, 0))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()

    def datagram(self, transport, source=None, **options):
        return datagram(source or self.source, self.destination, transport, **options)

    def send(self, transport, **options):
        """Sends a `packet`. Options: source, ip_id, tos."""
        self.send_datagram(self.datagram(transport, **options))

    def send_datagram(self, raw):
        self._socket.send(bytes(10) + self._ethernet + raw)

    def send_aggregate(self, transports, **options):
        self.send_frame(self.aggregate(transports, **options))

    def send_frame(self, frame):
        self._socket.send(frame)

    def aggregate(self, transports, id_step=1, damaged=None):
        """Packets of one length (the last may be shorter) as a single GSO frame.

        The packet at index `damaged` gets a wrong ICRC.
        """
        headers = len(ip_and_udp(self.source, self.destination, 0))
        segments = [
            bytearray(self.datagram(transport, ip_id=1 + index * id_step)[headers:])
            for index, transport in enumerate(transports)
        ]
        if damaged is not None:
            segments[damaged][-1] ^= 1
        payload = b"".join(segments)
        addresses = b"".join(
            ipaddress.ip_address(ip).packed for ip in (self.source, self.destination)
        )
        pseudo_header = _sum(addresses + struct.pack("!HH", 17, _UDP + len(payload)))
        start = ip_and_udp(self.source, self.destination, len(payload), checksum=pseudo_header)
        end = _ETHERNET + headers
        offload = struct.pack(
            "<BBHHHH", _NEEDS_CHECKSUM, _GSO_UDP_L4, end, len(segments[0]), end - _UDP, 6
        )
        return offload + self._ethernet + start + payload
