// SPDX-License-Identifier: GPL-2.0

//! Copies of packets that cannot be taken yet. They are bounded for each queue pair and device.

use crate::driver::{
    device::Device,
    network::Arrival,
    quota::{
        Quota,
        Share, //
    },
};
use crate::transport::Stream;
use crate::wire::{
    Packet,
    Psn, //
};
use kernel::{
    list::{
        impl_list_arc_safe,
        impl_list_item,
        List,
        ListArc,
        ListLinks, //
    },
    prelude::*,
    rbtree::RBTree,
    sync::Arc,
};

/// The most packets in one of a queue pair's queues. It is above the transport's largest window.
const MAX_PACKETS: usize = 1024;

/// What a copy costs beside its bytes.
const OVERHEAD: u32 = 192;

/// The bytes of a packet, from the BTH up to the ICRC.
pub(super) struct PacketCopy {
    bytes: KVec<u8>,
    _share: Share,
}

impl PacketCopy {
    fn new(quota: &Arc<Quota>, packet: &[u8]) -> Option<Self> {
        let share = quota
            .take(u32::try_from(packet.len()).ok()?.checked_add(OVERHEAD)?)
            .ok()?;
        let mut bytes = KVec::new();
        bytes
            .extend_from_slice(packet, GFP_ATOMIC | __GFP_NOWARN)
            .ok()?;
        Some(Self {
            bytes,
            _share: share,
        })
    }
}

impl AsRef<[u8]> for PacketCopy {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A packet that waits for its queue pair's lock, or for a page.
#[pin_data]
pub(super) struct Parcel {
    pub(super) arrival: Arrival,
    pub(super) packet: PacketCopy,
    #[pin]
    links: ListLinks,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Parcel { untracked; }
}

impl_list_item! {
    impl ListItem<0> for Parcel { using ListLinks { self.links }; }
}

/// A queue of parcels.
#[derive(Default)]
pub(super) struct Parcels {
    list: List<Parcel>,
    length: usize,
}

impl Parcels {
    pub(super) fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Adds a copy of `packet`, if there is room.
    pub(super) fn push_copy(
        &mut self,
        device: &Device,
        arrival: &Arrival,
        packet: &Packet<'_>,
    ) -> Option<()> {
        if self.length >= MAX_PACKETS {
            return None;
        }
        let packet = PacketCopy::new(&device.quotas.waiting, packet.bytes)?;
        let parcel = try_pin_init!(Parcel { arrival: *arrival, packet, links <- ListLinks::new() });
        self.list
            .push_back(ListArc::pin_init(parcel, GFP_ATOMIC | __GFP_NOWARN).ok()?);
        self.length = self.length.saturating_add(1);
        Some(())
    }

    /// Moves all of `other` to the back, unless this queue is full.
    pub(super) fn append(&mut self, other: &mut Self) {
        if self.length < MAX_PACKETS {
            self.list.push_all_back(&mut other.list);
            self.length = self
                .length
                .saturating_add(core::mem::take(&mut other.length));
        }
    }

    pub(super) fn pop(&mut self) -> Option<ListArc<Parcel>> {
        self.length = self.length.saturating_sub(1);
        self.list.pop_front()
    }

    /// Puts back what `pop` gave.
    pub(super) fn put_back(&mut self, parcel: ListArc<Parcel>) {
        self.length = self.length.saturating_add(1);
        self.list.push_front(parcel);
    }
}

/// The packets of one stream that came before their turn.
#[derive(Default)]
struct Early {
    packets: RBTree<u32, PacketCopy>,
    length: usize,
}

/// The packets that the transport holds.
#[derive(Default)]
pub(super) struct Held {
    requests: Early,
    responses: Early,
}

impl Held {
    fn of(&mut self, stream: Stream) -> &mut Early {
        match stream {
            Stream::Requests => &mut self.requests,
            Stream::Responses => &mut self.responses,
        }
    }

    /// Keeps a copy of `packet`, if there is room. There must be none for `psn`.
    pub(super) fn hold(
        &mut self,
        device: &Device,
        stream: Stream,
        psn: Psn,
        packet: &[u8],
    ) -> Option<()> {
        let early = self.of(stream);
        let copy = (early.length < MAX_PACKETS)
            .then(|| PacketCopy::new(&device.quotas.held, packet))??;
        early
            .packets
            .try_create_and_insert(psn.get(), copy, GFP_ATOMIC | __GFP_NOWARN)
            .ok()?;
        early.length = early.length.saturating_add(1);
        Some(())
    }

    pub(super) fn release(&mut self, stream: Stream, psn: Psn) -> Option<PacketCopy> {
        let early = self.of(stream);
        let copy = early.packets.remove(&psn.get())?;
        early.length = early.length.saturating_sub(1);
        Some(copy)
    }

    pub(super) fn discard(&mut self, stream: Stream) {
        *self.of(stream) = Early::default();
    }
}
