// SPDX-License-Identifier: GPL-2.0

//! The IP and UDP headers around a packet.

use super::{
    bytes::{
        Reader,
        Writer, //
    },
    UDP_PORT, //
};
use core::net::{
    IpAddr,
    Ipv6Addr, //
};

pub(super) const IPV4_SIZE: usize = 20;
pub(super) const IPV6_SIZE: usize = 40;
pub(super) const UDP_SIZE: usize = 8;

/// Version 4, and a header of five words: no options.
const IPV4_PLAIN: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
const PROTOCOL_UDP: u8 = 17;
const FLOW_LABEL_MASK: u32 = 0xf_ffff;
const ECN_CONGESTED: u8 = 0x3;

/// The fields of the IP and UDP headers that differ between RoCEv2 packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The sender. The packet is IPv4 if both addresses are.
    pub source: IpAddr,
    /// The receiver, or a multicast group.
    pub destination: IpAddr,
    /// The IPv6 traffic class or IPv4 TOS, with its ECN bits.
    pub traffic_class: u8,
    /// The IPv6 hop limit or IPv4 TTL.
    pub hop_limit: u8,
    /// The IPv6 flow label.
    pub flow_label: u32,
    /// The IPv4 id.
    pub id: u16,
    /// The UDP source port, which only spreads flows.
    pub source_port: u16,
}

impl Envelope {
    /// The largest [`size`](Self::size).
    pub const MAX_SIZE: usize = IPV6_SIZE + UDP_SIZE;

    /// The bytes in the IP and UDP headers.
    pub const fn size(&self) -> usize {
        match (self.source, self.destination) {
            (IpAddr::V4(_), IpAddr::V4(_)) => IPV4_SIZE + UDP_SIZE,
            _ => IPV6_SIZE + UDP_SIZE,
        }
    }

    /// Whether a router has marked the packet "congestion experienced".
    pub const fn is_congested(&self) -> bool {
        self.traffic_class & ECN_CONGESTED == ECN_CONGESTED
    }

    /// Writes the first [`size`](Self::size) bytes of `out`. The UDP checksum is zero.
    #[inline]
    pub fn emit(&self, udp_payload_len: usize, out: &mut [u8]) {
        let mut out = Writer(out);
        self.emit_ip(udp_payload_len, &mut out);
        // One field is checked against the room, and stored, faster than four.
        let ([a, b], [c, d]) = (self.source_port.to_be_bytes(), UDP_PORT.to_be_bytes());
        let [e, f] = length_field(UDP_SIZE, udp_payload_len).to_be_bytes();
        out.bytes([a, b, c, d, e, f, 0, 0]);
    }

    /// The 40 bytes that precede a received datagram. An IPv4 header takes the last 20.
    pub fn route_header(&self, udp_payload_len: usize) -> [u8; 40] {
        let mut header = [0; IPV6_SIZE];
        let mut out = Writer(&mut header);
        if self.size() < Self::MAX_SIZE {
            out.bytes([0; IPV6_SIZE - IPV4_SIZE]);
        }
        self.emit_ip(udp_payload_len, &mut out);
        header
    }

    #[inline]
    fn emit_ip(&self, udp_payload_len: usize, out: &mut Writer<'_>) {
        if let (IpAddr::V4(source), IpAddr::V4(destination)) = (self.source, self.destination) {
            let length = length_field(IPV4_SIZE + UDP_SIZE, udp_payload_len);
            let word = |high: u16, low: u16| (u32::from(high) << 16) | u32::from(low);
            let mut words = [
                word(u16::from_be_bytes([IPV4_PLAIN, self.traffic_class]), length),
                word(self.id, DONT_FRAGMENT),
                word(u16::from_be_bytes([self.hop_limit, PROTOCOL_UDP]), 0),
                source.to_bits(),
                destination.to_bits(),
            ];
            words[2] |= u32::from(checksum(words));
            out.words(words);
        } else {
            let class = u32::from(self.traffic_class) << 20;
            out.u32((6 << 28) | class | (self.flow_label & FLOW_LABEL_MASK));
            out.u16(length_field(UDP_SIZE, udp_payload_len));
            out.bytes([PROTOCOL_UDP, self.hop_limit]);
            out.bytes(ipv6_octets(self.source));
            out.bytes(ipv6_octets(self.destination));
        }
    }

    /// Reads an IP header that a UDP header follows directly.
    ///
    /// Lengths, checksums and the destination port are the network stack's to check.
    #[inline]
    pub fn parse(ip_and_udp_headers: &[u8]) -> Option<Self> {
        let mut input = Reader(ip_and_udp_headers);
        let first @ [version, tos, ..] = input.bytes::<4>()?;
        let (protocol, mut envelope) = if version == IPV4_PLAIN {
            let id = input.u16()?;
            let [_, _, hop_limit, protocol, _, _] = input.bytes()?;
            let envelope = Self {
                source: input.bytes::<4>()?.into(),
                destination: input.bytes::<4>()?.into(),
                traffic_class: tos,
                hop_limit,
                flow_label: 0,
                id,
                source_port: 0,
            };
            (protocol, envelope)
        } else if version >> 4 == 6 {
            let [_, _, protocol, hop_limit] = input.bytes()?;
            let envelope = Self {
                source: Ipv6Addr::from(input.bytes::<16>()?).into(),
                destination: Ipv6Addr::from(input.bytes::<16>()?).into(),
                traffic_class: (version << 4) | (tos >> 4),
                hop_limit,
                flow_label: u32::from_be_bytes(first) & FLOW_LABEL_MASK,
                id: 0,
                source_port: 0,
            };
            (protocol, envelope)
        } else {
            return None;
        };
        let [high, low, ..] = input.bytes::<UDP_SIZE>()?;
        envelope.source_port = u16::from_be_bytes([high, low]);
        (protocol == PROTOCOL_UDP).then_some(envelope)
    }
}

/// The value of a length field that counts `headers` and the UDP payload.
pub(super) fn length_field(headers: usize, udp_payload_len: usize) -> u16 {
    u16::try_from(headers.saturating_add(udp_payload_len)).unwrap_or(u16::MAX)
}

/// The Internet checksum: the complement of a sum whose carries wrap around.
#[inline]
fn checksum(words: [u32; 5]) -> u16 {
    let sum = words.iter().fold(0u32, |sum, &word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum.wrapping_add(carry.into())
    });
    // CAST: The upper half of this sum is that of both halves, with its carry.
    !((sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16)
}

fn ipv6_octets(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}
