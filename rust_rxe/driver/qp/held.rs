// SPDX-License-Identifier: GPL-2.0

//! Packets that came before their turn. Those of a batch stay in their skb.

use crate::abstractions::net::{
    Contents,
    Datagrams,
    BLOCK_SIZE, //
};
use crate::driver::{
    prelude::*,
    table::{
        Quota,
        Share, //
    }, //
};
use crate::transport::{
    Stream,
    Tuning, //
};
use crate::wire::Psn;
use kernel::alloc::Flags;

/// The most packets of one stream.
const MAX_PACKETS: usize = Tuning::LINUX.hold as usize;
/// The most memory that those of a QP may tie up. At MTU 4096 that can be as few as 2,048.
const MAX_MEMORY: u32 = 16 << 20;

/// The pages of a shorter skb can be many times what its `truesize` says.
const MIN_KEPT: usize = BLOCK_SIZE / 2;

fn atomic() -> Flags {
    GFP_ATOMIC | __GFP_NOWARN
}

enum Bytes {
    Skb(Contents),
    /// A packet that came in a short skb, was not contiguous, or is held again.
    Copy(KVec<u8>),
}

/// Memory that is charged to a QP and to its device, until this is dropped.
pub(super) type Charge = [Share; 2];

/// Memory with held packets, charged to the QP and to the device.
pub(super) struct Kept {
    bytes: Bytes,
    _shares: Charge,
}

/// The bytes of a packet, from the BTH up to the ICRC.
pub(super) struct HeldPacket {
    kept: Arc<Kept>,
    index: usize,
    length: usize,
}

fn packet_in(contents: &Contents, index: usize, length: usize) -> Option<&[u8]> {
    let mut reader = contents.reader();
    reader.skip(index);
    reader.in_place(length)
}

impl AsRef<[u8]> for HeldPacket {
    fn as_ref(&self) -> &[u8] {
        match &self.kept.bytes {
            Bytes::Skb(contents) => packet_in(contents, self.index, self.length).unwrap_or(&[]),
            Bytes::Copy(bytes) => bytes,
        }
    }
}

/// The packets that the transport holds.
pub(super) struct Held {
    /// For requests and for responses: the packets by their PSNs, and their number.
    streams: [(RBTree<u32, HeldPacket>, usize); 2],
    quotas: [Arc<Quota>; 2],
}

impl Held {
    pub(super) fn new(device_quota: Arc<Quota>) -> Result<Self> {
        Ok(Self {
            streams: Default::default(),
            quotas: [Quota::new(MAX_MEMORY)?, device_quota],
        })
    }

    fn of(&mut self, stream: Stream) -> &mut (RBTree<u32, HeldPacket>, usize) {
        let [requests, responses] = &mut self.streams;
        match stream {
            Stream::Requests => requests,
            Stream::Responses => responses,
        }
    }

    /// Takes `memory` from what held packets may have, if there is as much.
    pub(super) fn charge(&self, memory: u32) -> Option<Charge> {
        let [qp, device] = &self.quotas;
        Some([qp.take(memory).ok()?, device.take(memory).ok()?])
    }

    fn keep(&self, bytes: Bytes, memory: u32) -> Option<Arc<Kept>> {
        let _shares = self.charge(memory)?;
        Arc::new(Kept { bytes, _shares }, atomic()).ok()
    }

    /// Keeps `packet`, if there is room. There must be none for `psn`. It may be the one at an
    /// index of an skb, whose other held packets then share a place with it.
    pub(super) fn hold(
        &mut self,
        stream: Stream,
        psn: Psn,
        packet: &[u8],
        likely: Option<(&Datagrams, usize, &mut Option<Arc<Kept>>)>,
    ) -> Option<()> {
        if self.of(stream).1 >= MAX_PACKETS {
            return None;
        }
        let length = packet.len();
        let is_there = |skb: &Contents, index| {
            packet_in(skb, index, length).map(<[u8]>::as_ptr) == Some(packet.as_ptr())
        };
        let likely =
            likely.filter(|(skb, index, _)| skb.len() >= MIN_KEPT && is_there(skb, *index));
        let (kept, index) = match likely {
            Some((_, index, Some(kept))) => (kept.clone(), index),
            Some((skb, index, place)) => {
                let kept = self.keep(Bytes::Skb(skb.keep()), skb.memory())?;
                (place.insert(kept).clone(), index)
            }
            None => {
                let (mut copy, memory) = (KVec::new(), length.next_power_of_two());
                copy.extend_from_slice(packet, atomic()).ok()?;
                (self.keep(Bytes::Copy(copy), memory.try_into().ok()?)?, 0)
            }
        };
        let held = HeldPacket {
            kept,
            index,
            length,
        };
        let (packets, count) = self.of(stream);
        packets.insert(RBTreeNode::new(psn.get(), held, atomic()).ok()?);
        *count = count.wrapping_add(1);
        Some(())
    }

    /// Whether the packet held under `psn` has just these bytes.
    pub(super) fn has(&mut self, stream: Stream, psn: Psn, packet: &[u8]) -> bool {
        let held = self.of(stream).0.get(&psn.get());
        held.is_some_and(|held| held.as_ref() == packet)
    }

    pub(super) fn release(&mut self, stream: Stream, psn: Psn) -> Option<HeldPacket> {
        let (packets, count) = self.of(stream);
        let packet = packets.remove(&psn.get());
        packet.inspect(|_| *count = count.wrapping_sub(1))
    }

    pub(super) fn discard(&mut self, stream: Stream) {
        *self.of(stream) = Default::default();
    }
}
