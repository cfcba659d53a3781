// SPDX-License-Identifier: GPL-2.0

//! The requests that have a response of their own: READ, the atomics and FLUSH.
//!
//! The latest are remembered in a ring. A repeated READ reads memory again. Any other repeated
//! request gets its first answer, and is not executed again. So a READ can be answered even when
//! it has been forgotten, and the others cannot.

use super::{
    brake::Brake,
    message::reached,
    Reject, //
};
use crate::transport::{
    context::{
        length_of,
        ring_index,
        Context,
        Sent,
        Stop,
        NO_OPCODE, //
    },
    Atomic,
    Counter,
    Denied,
    Failure,
    Flush,
    Host,
    Payload,
    Right,
    Sender,
    Tables,
    MAX_MESSAGE,
    WORD_SIZE, //
};
use crate::wire::{
    Header,
    Kind,
    Mtu,
    Packet,
    Position,
    Psn,
    Service,
    Srqn,
    Trailer, //
};

/// The forgotten READs that can wait for one pass. The peer has to ask again for any more.
const MAX_FORGOTTEN: usize = 8;

/// Room to remember one READ, atomic or FLUSH request of the peer.
#[derive(Clone, Debug)]
pub struct ReplySlot {
    /// The address of a READ, or the earlier value of an atomic's word.
    value: u64,
    rkey: u32,
    /// The SRQ in whose PD that key counts, for XRC.
    srq: Srqn,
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
            srq: Srqn::new(0),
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
    /// The slots that serve `max_dest_rd_atomic`. `rdma_rxe`, mlx4, mlx5 and hns round their own
    /// depth up to a power of two.
    pub fn count_for(max_dest_rd_atomic: u8) -> usize {
        match usize::from(max_dest_rd_atomic) {
            0 => 0,
            depth => depth.next_power_of_two(),
        }
    }

    /// Whether all of the response has been sent at least once.
    fn is_sent(&self, mtu: Mtu) -> bool {
        self.sent >= mtu.packets(self.length)
    }

    /// The PSN of the next packet to send.
    fn next_psn(&self) -> Psn {
        let is_repeating = self.repeat_next < self.repeat_end;
        self.psn.plus(if is_repeating {
            self.repeat_next
        } else {
            self.sent
        })
    }

    /// Has `packets` of the response sent again, from `index` on.
    fn ask_again(&mut self, index: u32, packets: u32) {
        (self.repeat_next, self.repeat_end) = (index, index.saturating_add(packets));
        self.repeat_starts = true;
    }

    fn denied(&self) -> Failure {
        Failure::PeerKey {
            kind: Kind::Read,
            rkey: self.rkey,
            address: self.value,
            length: self.length,
        }
    }

    fn address_of(&self, index: u32, mtu: Mtu) -> u64 {
        self.value.wrapping_add(mtu.span(index).into())
    }

    /// Sends the packets that are due. Returns where and why a READ failed, if it did.
    fn send(
        &mut self,
        brake: &mut Brake,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<Option<(Psn, Failure)>, Stop> {
        while self.repeat_next < self.repeat_end {
            let index = self.repeat_next;
            let Sent::Packets(count) =
                self.transmit(index, self.repeat_starts, self.repeat_end, brake, cx)?
            else {
                // The READ may be long complete, and its key rightly gone.
                cx.host.count(Counter::StaleRequest);
                self.repeat_end = 0;
                break;
            };
            self.repeat_next = index.wrapping_add(count);
            self.repeat_starts = false;
            if index == self.sent {
                self.sent = self.repeat_next;
            }
        }
        let packets = cx.mtu().packets(self.length);
        while self.sent < packets {
            let sent = self.transmit(self.sent, self.sent == 0, packets, brake, cx)?;
            match sent.or_failure(|| self.denied()) {
                Ok(count) => self.sent = self.sent.wrapping_add(count),
                Err(failure) => return Ok(Some((self.psn.plus(self.sent), failure))),
            }
        }
        Ok(None)
    }

    /// Sends the run at `index`, of a response that stops before the packet `end`.
    #[inline]
    fn transmit(
        &self,
        index: u32,
        starts: bool,
        end: u32,
        brake: &mut Brake,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<Sent, Stop> {
        let room = brake.room(cx.now, cx.tuning);
        if room == 0 {
            return Err(Stop::Paced);
        }
        let last = end.wrapping_sub(1);
        let position = Position::new(starts, index == last);
        let is_resend = index < self.sent;
        let count = match position {
            Position::Middle if is_resend => last.min(self.sent).wrapping_sub(index),
            Position::Middle => last.wrapping_sub(index),
            _ => 1,
        };
        let kind = match self.request {
            Kind::CompareSwap | Kind::FetchAdd => Kind::AtomicAcknowledge,
            _ => Kind::ReadResponse,
        };
        let Some(mut header) = cx.header(kind, position, Trailer::None, self.psn.plus(index))
        else {
            return Ok(Sent::Failed(NO_OPCODE));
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
        if cx.service == Service::Extended
            && payload != Payload::None
            && cx.host.select_srq(self.srq).is_err()
        {
            return Ok(Sent::Failed(Failure::PeerSrq(self.srq)));
        }
        let sent = cx.transmit(&mut header, payload, count.min(room), is_resend)?;
        if let Sent::Packets(count) = sent {
            brake.charge(count, cx.now);
        }
        Ok(sent)
    }
}

/// The order of the slots in the host's table. An age of 1 is the latest request.
pub(super) struct Replies<T: Tables> {
    /// The slot that the next request takes.
    next: usize,
    /// The slots in use.
    used: usize,
    /// The age of the oldest slot that may have something to send.
    due: usize,
    /// Repeats of READs that have left the ring. The first `forgotten_due` have yet to be sent.
    forgotten: Option<T::Spare<ReplySlot>>,
    forgotten_due: usize,
}

impl<T: Tables> Replies<T> {
    pub(super) fn new() -> Self {
        Self {
            next: 0,
            used: 0,
            due: 0,
            forgotten: None,
            forgotten_due: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.due == 0
    }

    /// Whether a READ has yet to read all of its memory.
    #[inline]
    pub(super) fn is_reading(&self, cx: &Context<'_, impl Host>) -> bool {
        // Only READs follow such a READ, and they are answered in order.
        self.due > 0
            && self
                .slot(1, cx)
                .is_some_and(|latest| latest.request == Kind::Read && !latest.is_sent(cx.mtu()))
    }

    /// The PSN at which [`send`](Self::send) has stopped.
    pub(super) fn next_psn(&self, cx: &Context<'_, impl Host>) -> Psn {
        let forgotten = self.forgotten.as_deref().and_then(<[_]>::first);
        let slot = forgotten.or_else(|| self.slot(self.due, cx));
        slot.map_or(Psn::new(0), ReplySlot::next_psn)
    }

    fn slot<'a>(&self, age: usize, cx: &'a Context<'_, impl Host>) -> Option<&'a ReplySlot> {
        cx.replies.get(self.index(age, cx.replies.len()))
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
        self.next = ring_index(0, used, to.len());
        self.used = used;
        self.due = self.due.min(used);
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
        if self.due == size && !oldest.is_sent(mtu) {
            return Err(match cx.attributes.is_strict {
                // CAST: The table of a strict responder is just as long as that depth.
                true => Failure::TooManyReplies(request, size as u8).into(),
                false => Reject::Busy,
            });
        }

        let (value, length) = perform(packet, cx)?;
        if let Some(slot) = cx.replies.get_mut(self.next) {
            *slot = ReplySlot {
                value,
                rkey: header.rkey,
                srq: header.srq,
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

    /// Queues the response to a duplicate, which lies before `expected`. Returns `false` if it can
    /// have none.
    pub(super) fn repeat(
        &mut self,
        header: &Header,
        expected: Psn,
        msn: u32,
        cx: &mut Context<'_, impl Host>,
    ) -> bool {
        let (mtu, size) = (cx.mtu(), cx.replies.len());
        for age in 1..=self.used {
            let Some(slot) = cx.replies.get_mut(self.index(age, size)) else {
                return false;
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
                && header.srq == slot.srq
                && header.address == slot.address_of(index, mtu)
                && length <= slot.length.saturating_sub(mtu.span(index));
            let matches = header.code.kind() == slot.request && (slot.length == 0 || same_bytes);
            if matches {
                let packets = mtu.packets(length.min(slot.length));
                slot.ask_again(index, packets);
                self.due = self.due.max(age);
            }
            return matches;
        }
        self.repeat_forgotten(header, expected, msn, cx)
    }

    fn repeat_forgotten(
        &mut self,
        header: &Header,
        expected: Psn,
        msn: u32,
        cx: &mut Context<'_, impl Host>,
    ) -> bool {
        let Header { psn, length, .. } = *header;
        let packets = cx.mtu().packets(length);
        if header.code.kind() != Kind::Read
            || cx.replies.is_empty()
            || packets > expected.since(psn)
            || (header.code.has_xrceth() && cx.host.select_srq(header.srq).is_err())
            || check_read(header, cx).is_err()
        {
            return false;
        }
        self.forgotten = self.forgotten.take().or_else(|| T::spare(MAX_FORGOTTEN));
        let forgotten = self.forgotten.as_deref_mut().unwrap_or_default();
        let mut waiting = forgotten.iter().take(self.forgotten_due);
        let place = waiting.position(|slot| slot.psn == psn);
        let place = place.unwrap_or(self.forgotten_due);
        let Some(slot) = forgotten.get_mut(place) else {
            return false;
        };
        *slot = ReplySlot {
            value: header.address,
            rkey: header.rkey,
            srq: header.srq,
            length,
            psn,
            msn,
            sent: packets,
            ..ReplySlot::default()
        };
        slot.ask_again(0, packets);
        self.forgotten_due = self.forgotten_due.max(place.saturating_add(1));
        true
    }

    /// Sends the responses that are due, oldest first. Returns the READ that failed, if one did.
    #[inline]
    pub(super) fn send(
        &mut self,
        brake: &mut Brake,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<Option<(Psn, Failure)>, Stop> {
        while let Some(forgotten @ [_, ..]) = self.forgotten.as_deref_mut() {
            if let Some(oldest) = forgotten.first_mut() {
                oldest.send(brake, cx)?;
            }
            forgotten.rotate_left(1);
            self.forgotten_due = self.forgotten_due.saturating_sub(1);
            self.forgotten.take_if(|_| self.forgotten_due == 0);
        }
        while self.due > 0 {
            let index = self.index(self.due, cx.replies.len());
            let Some(mut slot) = cx.replies.get(index).cloned() else {
                self.due = 0;
                let failure = Failure::Invariant("a reply that is due has a slot");
                return Ok(Some((Psn::new(0), failure)));
            };
            let result = slot.send(brake, cx);
            if let Some(stored) = cx.replies.get_mut(index) {
                stored.clone_from(&slot);
            }
            if let Some(failed) = result? {
                self.due = 0;
                return Ok(Some(failed));
            }
            self.due = self.due.saturating_sub(1);
        }
        Ok(None)
    }
}

fn check_read(header: &Header, cx: &mut Context<'_, impl Host>) -> Result<(), Failure> {
    let (kind, rkey, address, length) = (Kind::Read, header.rkey, header.address, header.length);
    match length {
        _ if !cx.attributes.remote_read => Err(Failure::PeerAccess(kind)),
        // An empty READ need not have a valid key.
        0 => Ok(()),
        1..=MAX_MESSAGE => cx
            .host
            .check_remote(rkey, address, length, Right::Read)
            .map_err(|Denied| Failure::PeerKey {
                kind,
                rkey,
                address,
                length,
            }),
        _ => Err(Failure::PeerLength(header.opcode(), length)),
    }
}

/// Checks a request and does what it asks, short of reading. Returns its slot's value and length.
fn perform(packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) -> Result<(u64, u32), Reject> {
    let header = &packet.header;
    let Header { rkey, address, .. } = *header;
    let kind = header.code.kind();
    let (enabled, length) = match kind {
        Kind::Read => {
            check_read(header, cx)?;
            return Ok((address, header.length));
        }
        Kind::Flush => (true, header.length),
        Kind::AtomicWrite => (cx.attributes.remote_write, WORD_SIZE),
        _ => (cx.attributes.remote_atomic, WORD_SIZE),
    };
    if !enabled {
        return Err(Failure::PeerAccess(kind).into());
    }
    if kind != Kind::Flush && address & const { WORD_SIZE as u64 - 1 } != 0 {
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
