// SPDX-License-Identifier: GPL-2.0

//! The requests that have a response of their own: READ, the atomics and FLUSH.
//!
//! The latest are remembered in a ring. A repeated READ reads memory again. Any other repeated
//! request gets its first answer, and is not executed again.

use super::{
    message::reached,
    Reject, //
};
use crate::{
    transport::{
        context::{
            length_of,
            ring_index,
            Context,
            Sent,
            Stop, //
        },
        Atomic,
        Denied,
        Failure,
        Flush,
        Host,
        Payload,
        Right,
        MAX_MESSAGE,
        WORD_SIZE, //
    },
    wire::{
        Header,
        Kind,
        Mtu,
        Packet,
        Position,
        Psn,
        Trailer, //
    }, //
};

/// Room to remember one READ, atomic or FLUSH request of the peer.
#[derive(Clone, Debug)]
pub struct ReplySlot {
    /// The address of a READ, or the earlier value of an atomic's word.
    value: u64,
    rkey: u32,
    /// The bytes in the response.
    length: u32,
    psn: Psn,
    msn: u32,
    /// The packets of the response that have been sent at least once.
    sent: u32,
    /// The packets that were asked for again, and have yet to go.
    repeat_next: u32,
    repeat_end: u32,
    repeat_starts: bool,
    request: Kind,
}

impl Default for ReplySlot {
    fn default() -> Self {
        Self {
            value: 0,
            rkey: 0,
            length: 0,
            psn: Psn::new(0),
            msn: 0,
            sent: 0,
            repeat_next: 0,
            repeat_end: 0,
            repeat_starts: false,
            request: Kind::Read,
        }
    }
}

impl ReplySlot {
    fn address_of(&self, index: u32, mtu: Mtu) -> u64 {
        self.value.wrapping_add(mtu.span(index).into())
    }

    /// Sends the packets that are due. Returns the PSN at which a READ lost its key, if it did.
    fn send(&mut self, cx: &mut Context<'_, impl Host>) -> Result<Option<Psn>, Stop> {
        while self.repeat_next < self.repeat_end {
            let index = self.repeat_next;
            let next = index.saturating_add(1);
            let position = Position::new(self.repeat_starts, next == self.repeat_end);
            if self.transmit(index, position, cx)? == Sent::Denied {
                // The READ may be long complete, and its key rightly gone.
                self.repeat_end = 0;
                break;
            }
            if index < self.sent {
                cx.count_resent();
            }
            if index == self.sent {
                self.sent = next;
            }
            self.repeat_next = next;
            self.repeat_starts = false;
        }

        let packets = cx.mtu().packets(self.length);
        while self.sent < packets {
            let next = self.sent.saturating_add(1);
            let position = Position::new(self.sent == 0, next == packets);
            if self.transmit(self.sent, position, cx)? == Sent::Denied {
                return Ok(Some(self.psn.plus(self.sent)));
            }
            self.sent = next;
        }
        Ok(None)
    }

    #[inline]
    fn transmit(
        &self,
        index: u32,
        position: Position,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<Sent, Stop> {
        let kind = match self.request {
            Kind::CompareSwap | Kind::FetchAdd => Kind::AtomicAcknowledge,
            _ => Kind::ReadResponse,
        };
        let Some(mut header) = cx.header(kind, position, Trailer::None, self.psn.plus(index))
        else {
            return Ok(Sent::Denied);
        };
        header.msn = self.msn;
        if kind == Kind::AtomicAcknowledge {
            header.operand = self.value;
        }
        let mtu = cx.mtu();
        let payload = match self.length.saturating_sub(mtu.span(index)) {
            0 => Payload::None,
            rest => Payload::Remote {
                rkey: self.rkey,
                address: self.address_of(index, mtu),
                length: rest.min(mtu.bytes()),
            },
        };
        cx.transmit(&header, payload)
    }
}

/// The order of the slots in the host's table. An age of 1 is the latest request.
#[derive(Default)]
pub(super) struct Replies {
    /// The slot that the next request takes.
    next: usize,
    /// The slots in use.
    used: usize,
    /// The age of the oldest slot that may have something to send.
    due: usize,
}

impl Replies {
    pub(super) fn is_idle(&self) -> bool {
        self.due == 0
    }

    fn index(&self, age: usize, size: usize) -> usize {
        ring_index(self.next, size.saturating_sub(age), size)
    }

    /// Copies the latest requests into a table of another size.
    pub(super) fn move_to(&mut self, from: &[ReplySlot], to: &mut [ReplySlot]) {
        let used = self.used.min(to.len());
        for (slot, age) in to.iter_mut().zip((1..=used).rev()) {
            if let Some(old) = from.get(self.index(age, from.len())) {
                slot.clone_from(old);
            }
        }
        *self = Self {
            next: ring_index(0, used, to.len()),
            used,
            due: self.due.min(used),
        };
    }

    /// Executes a new request and queues its response. Returns the number of PSNs that it takes.
    pub(super) fn execute(
        &mut self,
        packet: &Packet<'_>,
        msn: u32,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<u32, Reject> {
        let header = &packet.header;
        let request = header.code.kind();
        let (mtu, size) = (cx.mtu(), cx.replies.len());
        let oldest = cx
            .replies
            .get(self.next)
            .ok_or(Failure::NoReplySlots(request))?;
        // The peer exceeds `max_dest_rd_atomic`. `rdma_rxe` lets it, and programs rely on that.
        if self.due == size && oldest.sent < mtu.packets(oldest.length) {
            return Err(Reject::Busy);
        }

        let (value, length) = perform(packet, cx)?;
        if let Some(slot) = cx.replies.get_mut(self.next) {
            *slot = ReplySlot {
                value,
                rkey: header.rkey,
                length,
                psn: header.psn,
                msn,
                request,
                ..ReplySlot::default()
            };
        }
        self.next = ring_index(self.next, 1, size);
        self.used = self.used.saturating_add(1).min(size);
        self.due = self.due.saturating_add(1).min(size);
        Ok(mtu.packets(length))
    }

    /// Queues the response to a duplicate. One that matches no remembered request gets none.
    pub(super) fn repeat(&mut self, header: &Header, cx: &mut Context<'_, impl Host>) {
        let (mtu, size) = (cx.mtu(), cx.replies.len());
        for age in 1..=self.used {
            let Some(slot) = cx.replies.get_mut(self.index(age, size)) else {
                return;
            };
            let index = header.psn.since(slot.psn);
            if index >= mtu.packets(slot.length) {
                continue;
            }
            let length = match header.code.kind() {
                Kind::Read => header.length,
                _ => 0,
            };
            let same_bytes = header.rkey == slot.rkey
                && header.address == slot.address_of(index, mtu)
                && length <= slot.length.saturating_sub(mtu.span(index));
            if header.code.kind() == slot.request && (slot.length == 0 || same_bytes) {
                slot.repeat_next = index;
                slot.repeat_end = index
                    .saturating_add(mtu.packets(length))
                    .min(mtu.packets(slot.length));
                slot.repeat_starts = true;
                self.due = self.due.max(age);
            }
            return;
        }
    }

    /// Sends the responses that are due, oldest first. Returns the READ that failed, if one did.
    #[inline]
    pub(super) fn send(
        &mut self,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<Option<(Psn, Failure)>, Stop> {
        while self.due > 0 {
            let index = self.index(self.due, cx.replies.len());
            let mut slot = cx.replies.get(index).cloned().unwrap_or_default();
            let result = slot.send(cx);
            if let Some(stored) = cx.replies.get_mut(index) {
                stored.clone_from(&slot);
            }
            if let Some(psn) = result? {
                self.due = 0;
                let failure = Failure::PeerKey {
                    kind: Kind::Read,
                    rkey: slot.rkey,
                    address: slot.value,
                    length: slot.length,
                };
                return Ok(Some((psn, failure)));
            }
            self.due = self.due.saturating_sub(1);
        }
        Ok(None)
    }
}

/// Checks a request and does what it asks, short of reading. Returns its slot's value and length.
fn perform(packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) -> Result<(u64, u32), Reject> {
    let header = &packet.header;
    let Header { rkey, address, .. } = *header;
    let kind = header.code.kind();
    let (enabled, length) = match kind {
        Kind::Read => (cx.attributes.remote_read, header.length),
        Kind::Flush => (true, header.length),
        Kind::AtomicWrite => (cx.attributes.remote_write, WORD_SIZE),
        _ => (cx.attributes.remote_atomic, WORD_SIZE),
    };
    if !enabled {
        return Err(Failure::PeerAccess(kind).into());
    }
    if !matches!(kind, Kind::Read | Kind::Flush) && address & const { WORD_SIZE as u64 - 1 } != 0 {
        return Err(Failure::PeerAlignment(address).into());
    }
    let denied = Failure::PeerKey {
        kind,
        rkey,
        address,
        length,
    };
    let bad_length = |length| Failure::PeerLength(header.opcode(), length);

    match kind {
        Kind::Read if length > MAX_MESSAGE => Err(bad_length(length).into()),
        // An empty READ need not have a valid key.
        Kind::Read if length == 0 => Ok((address, 0)),
        Kind::Read => {
            cx.host
                .check_remote(rkey, address, length, Right::Read)
                .map_err(|Denied| denied)?;
            Ok((address, length))
        }
        Kind::Flush => {
            let flush = Flush {
                placement: header.placement,
                level: header.level,
            };
            cx.host
                .flush(rkey, address, length, flush)
                .map_err(|Denied| denied)?;
            Ok((0, 0))
        }
        Kind::AtomicWrite if header.length != WORD_SIZE => Err(bad_length(header.length).into()),
        Kind::AtomicWrite => {
            let data = packet.payload.try_into();
            let data = data.map_err(|_| bad_length(length_of(packet.payload)))?;
            reached(cx.host.atomic_write(rkey, address, data), denied)?;
            Ok((0, 0))
        }
        _ => {
            let operation = match kind {
                Kind::CompareSwap => Atomic::CompareSwap {
                    compare: header.compare,
                    swap: header.operand,
                },
                _ => Atomic::FetchAdd(header.operand),
            };
            let earlier = reached(cx.host.atomic(rkey, address, operation), denied)?;
            Ok((earlier, 0))
        }
    }
}
