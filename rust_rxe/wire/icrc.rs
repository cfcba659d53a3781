// SPDX-License-Identifier: GPL-2.0

//! The invariant CRC.
//!
//! It is Ethernet's CRC-32 over eight bytes of ones, the IP, UDP and transport headers, the payload
//! and the pad. Fields that the network may change count as ones.

use super::{
    ip::{
        length_field,
        Envelope,
        IPV4_SIZE,
        IPV6_SIZE,
        UDP_SIZE, //
    },
    BTH_SIZE,
    ICRC_SIZE, //
};

/// A CRC-32 with the reflected Ethernet polynomial.
pub trait Crc32 {
    /// Feeds `data` to the register `crc`, inverting neither, as the kernel's `crc32_le` does.
    fn update(crc: u32, data: &[u8]) -> u32;
}

/// The ones that stand for InfiniBand's local route header.
const LRH_SIZE: usize = 8;

// Offsets in a pseudo header. It is aligned to its end, so that UDP and the BTH do not move.
const IPV6: usize = LRH_SIZE;
const UDP: usize = IPV6 + IPV6_SIZE;
const IPV4: usize = UDP - IPV4_SIZE;
const BTH: usize = UDP + UDP_SIZE;
const SIZE: usize = BTH + BTH_SIZE;

/// All that the ICRC covers before the BTH, with the variant fields masked.
#[derive(Clone, Copy, Debug)]
pub struct PseudoHeader {
    /// With room for the BTH, so that one call of the CRC covers both.
    bytes: [u8; SIZE],
    /// The IPv4 id of the first segment. `None` for IPv6.
    first_id: Option<u16>,
}

impl PseudoHeader {
    /// Masks a packet's headers. Gives `None` for IPv4 options and IPv6 extension headers.
    pub fn new(ip_and_udp_headers: &[u8]) -> Option<Self> {
        let envelope = Envelope::parse(ip_and_udp_headers)?;
        let headers = ip_and_udp_headers.get(..envelope.size())?;
        let mut bytes = [0xff; SIZE];
        let first_id = envelope.source.is_ipv4().then_some(envelope.id);
        if first_id.is_some() {
            bytes[IPV4..BTH].copy_from_slice(headers);
            // The TOS, the TTL and the header checksum.
            bytes[IPV4 + 1] = 0xff;
            bytes[IPV4 + 8] = 0xff;
            bytes[IPV4 + 10] = 0xff;
            bytes[IPV4 + 11] = 0xff;
        } else {
            bytes[IPV6..BTH].copy_from_slice(headers);
            // The traffic class, the flow label and the hop limit.
            bytes[IPV6] |= 0x0f;
            bytes[IPV6 + 1..IPV6 + 4].fill(0xff);
            bytes[IPV6 + 7] = 0xff;
        }
        // The UDP checksum.
        bytes[UDP + 6..BTH].fill(0xff);
        Some(Self { bytes, first_id })
    }

    /// Becomes the pseudo header of segment `index` of an aggregate, as the kernel segments it.
    ///
    /// `udp_payload_len` is that of the segment, with its ICRC.
    #[inline]
    pub fn set_segment(&mut self, index: u16, udp_payload_len: usize) {
        let udp_length = length_field(UDP_SIZE, udp_payload_len).to_be_bytes();
        self.bytes[UDP + 4..UDP + 6].copy_from_slice(&udp_length);
        if let Some(first_id) = self.first_id {
            let length = length_field(IPV4_SIZE + UDP_SIZE, udp_payload_len).to_be_bytes();
            let id = first_id.wrapping_add(index).to_be_bytes();
            self.bytes[IPV4 + 2..IPV4 + 4].copy_from_slice(&length);
            self.bytes[IPV4 + 4..IPV4 + 6].copy_from_slice(&id);
        } else {
            self.bytes[IPV6 + 4..IPV6 + 6].copy_from_slice(&udp_length);
        }
    }
}

/// The ICRC of `packet`, which runs from the BTH to the end of the pad, as it goes on the wire.
#[inline]
pub fn compute<C: Crc32>(pseudo_header: &PseudoHeader, packet: &[u8]) -> [u8; ICRC_SIZE] {
    let mut bytes = pseudo_header.bytes;
    // Bytes too few to be a packet still get a value, for the caller to find wrong.
    let (bth, rest) = packet
        .split_first_chunk()
        .unwrap_or((&[0; BTH_SIZE], packet));
    bytes[BTH..].copy_from_slice(bth);
    // The congestion bits, and the reserved ones beside them.
    bytes[BTH + 4] = 0xff;

    let headers = match pseudo_header.first_id {
        Some(_) => &bytes[IPV4 - LRH_SIZE..],
        None => &bytes[..],
    };
    (!C::update(C::update(!0, headers), rest)).to_le_bytes()
}
