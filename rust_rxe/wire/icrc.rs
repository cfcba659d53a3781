// SPDX-License-Identifier: GPL-2.0

//! The invariant CRC.
//!
//! It is Ethernet's CRC-32 over eight bytes of ones, the IP, UDP and transport headers, the payload
//! and the pad. Fields that the network may change count as ones.
//!
//! A call of the CRC has a high fixed cost, so a packet gets just one, over its bytes as they are.
//! The CRC is linear: what the IPv4 id and the masking of the BTH change comes from tables.

use super::{
    ip::{
        length_field,
        Envelope,
        IPV4_SIZE,
        IPV6_SIZE,
        UDP_SIZE, //
    },
    ICRC_SIZE, //
};

/// A CRC-32 with the reflected Ethernet polynomial.
pub trait Crc32 {
    /// Feeds `data` to the register `crc`, inverting neither, as the kernel's `crc32_le` does.
    fn update(crc: u32, data: &[u8]) -> u32;
}

/// The ones that stand for InfiniBand's local route header.
const LRH_SIZE: usize = 8;

// Offsets in a pseudo header. It is aligned to its end, so that UDP does not move.
const IPV6: usize = LRH_SIZE;
const UDP: usize = IPV6 + IPV6_SIZE;
const IPV4: usize = UDP - IPV4_SIZE;
const ID: usize = IPV4 + 4;
const SIZE: usize = UDP + UDP_SIZE;

/// The byte of the BTH with the congestion bits, and the reserved ones beside them.
const BTH_VARIANT: usize = 4;

const POLYNOMIAL: u32 = 0xedb8_8320;

/// What each value of one byte adds to the register as it stands at the start of the BTH.
struct Effect([u32; 256]);

impl Effect {
    /// For the byte that is `distance` before the BTH, or after its start if that is negative.
    #[expect(
        clippy::arithmetic_side_effects,
        clippy::indexing_slicing,
        reason = "it runs at compile time"
    )]
    const fn new(distance: isize) -> Self {
        let mut table = [0; 256];
        let mut byte = 0;
        while byte < table.len() {
            let (mut register, mut bits) = (byte as u32, distance * 8);
            while bits > 0 {
                register = (register >> 1) ^ (POLYNOMIAL * (register & 1));
                bits -= 1;
            }
            while bits < 0 {
                let shifted_out = register >> 31;
                register = ((register ^ (POLYNOMIAL * shifted_out)) << 1) | shifted_out;
                bits += 1;
            }
            table[byte] = register;
            byte += 1;
        }
        Self(table)
    }

    #[inline]
    fn of(&self, byte: u8) -> u32 {
        self.0.get(usize::from(byte)).copied().unwrap_or(0)
    }
}

static ID_HIGH: Effect = Effect::new((SIZE - ID) as isize);
static ID_LOW: Effect = Effect::new((SIZE - ID - 1) as isize);
static VARIANT: Effect = Effect::new(-(BTH_VARIANT as isize));

/// All that the ICRC covers before the BTH, with the variant fields masked.
#[derive(Clone, Copy, Debug)]
pub struct PseudoHeader {
    /// With an IPv4 id of zero.
    bytes: [u8; SIZE],
    /// The register after `bytes`, once it has been worked out.
    register: Option<u32>,
    /// The IPv4 id of the first segment. `None` for IPv6.
    first_id: Option<u16>,
    index: u16,
}

impl PseudoHeader {
    /// Masks a packet's headers. Gives `None` for IPv4 options and IPv6 extension headers.
    #[inline]
    pub fn new(ip_and_udp_headers: &[u8]) -> Option<Self> {
        let envelope = Envelope::parse(ip_and_udp_headers)?;
        let mut bytes = [0xff; SIZE];
        let first_id = envelope.source.is_ipv4().then_some(envelope.id);
        if first_id.is_some() {
            bytes[IPV4..].copy_from_slice(ip_and_udp_headers.get(..SIZE - IPV4)?);
            bytes[ID..ID + 2].fill(0);
            // The TOS, the TTL and the header checksum.
            bytes[IPV4 + 1] = 0xff;
            bytes[IPV4 + 8] = 0xff;
            bytes[IPV4 + 10] = 0xff;
            bytes[IPV4 + 11] = 0xff;
        } else {
            bytes[IPV6..].copy_from_slice(ip_and_udp_headers.get(..SIZE - IPV6)?);
            // The traffic class, the flow label and the hop limit.
            bytes[IPV6] |= 0x0f;
            bytes[IPV6 + 1..IPV6 + 4].fill(0xff);
            bytes[IPV6 + 7] = 0xff;
        }
        // The UDP checksum.
        bytes[UDP + 6..].fill(0xff);
        Some(Self {
            bytes,
            register: None,
            first_id,
            index: 0,
        })
    }

    /// Becomes the pseudo header of segment `index` of an aggregate, as the kernel segments it.
    ///
    /// `udp_payload_len` is that of the segment, with its ICRC.
    #[inline]
    pub fn set_segment(&mut self, index: u16, udp_payload_len: usize) {
        self.index = index;
        let udp_length = length_field(UDP_SIZE, udp_payload_len).to_be_bytes();
        if self.register.is_some() && self.bytes[UDP + 4..UDP + 6] == udp_length {
            return;
        }
        self.register = None;
        self.bytes[UDP + 4..UDP + 6].copy_from_slice(&udp_length);
        if self.first_id.is_some() {
            let length = length_field(IPV4_SIZE + UDP_SIZE, udp_payload_len).to_be_bytes();
            self.bytes[IPV4 + 2..IPV4 + 4].copy_from_slice(&length);
        } else {
            self.bytes[IPV6 + 4..IPV6 + 6].copy_from_slice(&udp_length);
        }
    }
}

/// What the ICRCs of equally long segments have in common.
#[derive(Clone, Copy, Debug)]
pub struct Seed {
    /// The register after the pseudo header, with an IPv4 id of zero.
    register: u32,
    /// The IPv4 id of the segment in hand, and what the next adds to it.
    id: u16,
    step: u16,
}

impl Seed {
    /// For the segment that `pseudo_header` is set to. With `ids_count_up`, each later one has the
    /// next IPv4 id.
    #[inline]
    pub fn new<C: Crc32>(pseudo_header: &mut PseudoHeader, ids_count_up: bool) -> Self {
        let (headers, id) = match pseudo_header.first_id {
            Some(first) => (
                &pseudo_header.bytes[IPV4 - LRH_SIZE..],
                first.wrapping_add(pseudo_header.index),
            ),
            None => (&pseudo_header.bytes[..], 0),
        };
        let register = pseudo_header
            .register
            .get_or_insert_with(|| C::update(!0, headers));
        Self {
            register: *register,
            id,
            step: (ids_count_up && pseudo_header.first_id.is_some()).into(),
        }
    }

    /// The ICRC of the segment in hand, as it goes on the wire. `packet` runs from the BTH to the
    /// end of the pad. It then moves on to the next segment.
    #[inline]
    pub fn next_icrc<C: Crc32>(&mut self, packet: &[u8]) -> [u8; ICRC_SIZE] {
        let [high, low] = self.id.to_be_bytes();
        self.id = self.id.wrapping_add(self.step);
        // Bytes too few to be a packet still get a value, for the caller to find wrong.
        let zeros = packet.get(BTH_VARIANT).map_or(0, |byte| !byte);
        let register = self.register ^ ID_HIGH.of(high) ^ ID_LOW.of(low) ^ VARIANT.of(zeros);
        (!C::update(register, packet)).to_le_bytes()
    }
}

/// The ICRC of one packet, as [`Seed::next_icrc`] gives it.
#[inline]
pub fn compute<C: Crc32>(pseudo_header: &mut PseudoHeader, packet: &[u8]) -> [u8; ICRC_SIZE] {
    Seed::new::<C>(pseudo_header, false).next_icrc::<C>(packet)
}
