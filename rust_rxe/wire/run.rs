// SPDX-License-Identifier: GPL-2.0

//! Runs: one packet, or consecutive Middle packets of one message.
//!
//! A Middle packet has a BTH, an XRCETH if it is an XRC request, and a full payload. So the packets
//! of a run differ only in their PSNs, and in that the last may ask for an ACK.

use super::{
    header::ACK_REQUEST,
    Header,
    Packet,
    Position,
    Psn,
    BTH_SIZE,
    XRCETH_SIZE, //
};
use core::iter;

/// The headers of the next packet of a run.
#[derive(Clone, Copy, Debug)]
pub struct Template {
    /// All before the byte with the AckReq bit.
    fixed: [u8; 8],
    psn: Psn,
    xrceth: Option<[u8; XRCETH_SIZE]>,
}

#[inline]
fn xrceth_of(header: &Header) -> Option<[u8; XRCETH_SIZE]> {
    let srq = header.code.has_xrceth().then_some(header.srq);
    srq.map(|srq| srq.get().to_be_bytes())
}

impl Template {
    /// For the packet after `packet`, if a run can go on from there.
    #[inline]
    pub fn after(packet: &Packet<'_>) -> Option<Self> {
        let header = &packet.header;
        let is_unpadded =
            packet.bytes.len().checked_sub(header.size()) == Some(packet.payload.len());
        let may_go_on = header.code.position() == Position::Middle && !header.ack_request;
        (may_go_on && is_unpadded).then_some(Self {
            fixed: *packet.bytes.first_chunk()?,
            psn: header.psn.plus(1),
            xrceth: xrceth_of(header),
        })
    }

    /// For the Middle packet that `header` describes.
    #[inline]
    pub fn new(header: &Header) -> Self {
        let mut fixed = [0; 8];
        header.emit(0, &mut fixed);
        Self {
            fixed,
            psn: header.psn,
            xrceth: xrceth_of(header),
        }
    }

    /// Writes the headers at the start of `packet`, and moves on to the next PSN.
    #[inline]
    pub fn stamp(&mut self, ack_request: bool, packet: &mut [u8]) {
        let Some((bth, rest)) = packet.split_first_chunk_mut::<BTH_SIZE>() else {
            return;
        };
        let [a, b, c, d, e, f, g, h] = self.fixed;
        let [_, high, middle, low] = self.psn.get().to_be_bytes();
        self.psn = self.psn.plus(1);
        let ack = if ack_request { ACK_REQUEST } else { 0 };
        *bth = [a, b, c, d, e, f, g, h, ack, high, middle, low];
        if let Some((xrceth, place)) = self.xrceth.zip(rest.first_chunk_mut()) {
            *place = xrceth;
        }
    }

    /// If `packet` begins with the headers, moves on, and says whether it asks for an ACK.
    #[inline]
    pub fn accept(&mut self, packet: &[u8]) -> Option<bool> {
        let (fixed, rest) = packet.split_first_chunk()?;
        let (word, rest) = rest.split_first_chunk()?;
        let word = u32::from_be_bytes(*word);
        let is_for_another = |xrceth| rest.first_chunk() != Some(&xrceth);
        if *fixed != self.fixed
            || Psn::new(word) != self.psn
            || self.xrceth.is_some_and(is_for_another)
        {
            return None;
        }
        self.psn = self.psn.plus(1);
        Some(word.to_be_bytes()[0] & ACK_REQUEST != 0)
    }
}

/// A received run.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    /// Its first packet.
    pub first: &'a Packet<'a>,
    /// The bytes of the others. Each is as long as the first, and a [`Template`] has accepted it.
    pub followers: &'a [&'a [u8]],
}

impl<'a> Run<'a> {
    /// A run of one.
    #[inline]
    pub fn of(first: &'a Packet<'a>) -> Self {
        Self {
            first,
            followers: &[],
        }
    }

    /// The number of packets.
    #[inline]
    pub fn count(&self) -> u32 {
        self.payloads().count()
    }

    /// The first `count` packets, but at least one.
    #[inline]
    pub fn front(self, count: u32) -> Self {
        let followers = self.followers.get(..count.saturating_sub(1) as usize);
        Self {
            followers: followers.unwrap_or(self.followers),
            ..self
        }
    }

    /// The packet after the first `count`, and its followers.
    #[inline]
    pub fn rest(&self, count: u32) -> Option<(Packet<'a>, &'a [&'a [u8]])> {
        let rest = self.followers.get(count.checked_sub(1)? as usize..)?;
        let (next, followers) = rest.split_first()?;
        Some((Packet::parse(next).ok()?, followers))
    }

    /// Whether the last packet asks for an ACK.
    #[inline]
    pub fn asks_for_ack(&self) -> bool {
        match self.followers.last() {
            None => self.first.header.ack_request,
            Some(last) => last.get(8).is_some_and(|byte| byte & ACK_REQUEST != 0),
        }
    }

    /// The payloads.
    #[inline]
    pub fn payloads(&self) -> Payloads<'a> {
        Payloads {
            first: self.first.payload,
            followers: self.followers,
        }
    }
}

/// The payloads of a run, which are all equally long.
#[derive(Clone, Copy, Debug)]
pub struct Payloads<'a> {
    first: &'a [u8],
    followers: &'a [&'a [u8]],
}

impl<'a> Payloads<'a> {
    /// A single one.
    #[inline]
    pub fn of(payload: &'a [u8]) -> Self {
        Self {
            first: payload,
            followers: &[],
        }
    }

    /// How many there are.
    #[inline]
    pub fn count(&self) -> u32 {
        // CAST: A run is part of one UDP datagram.
        (self.followers.len() as u32).wrapping_add(1)
    }

    /// The length of each.
    #[inline]
    pub fn each_len(&self) -> usize {
        self.first.len()
    }

    /// Each in turn.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        let length = self.first.len();
        // A follower has no pad, so its payload is its end.
        let payload = move |packet: &&'a [u8]| packet.get(packet.len().wrapping_sub(length)..);
        iter::once(self.first).chain(self.followers.iter().filter_map(payload))
    }
}
