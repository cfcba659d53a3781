// SPDX-License-Identifier: GPL-2.0

//! The responder: it executes the peer's requests in order, once each, and answers them.
//!
//! A reliable responder holds the packets that come after a gap. While it does, its every answer is
//! a sequence NAK, so a plain ACK tells the requester that nothing is held.

mod message;
mod replies;
mod unreliable;

pub use self::replies::ReplySlot;

use self::{
    message::Inbox,
    replies::Replies, //
};
use super::{
    context::{
        Context,
        Stop, //
    },
    time::SECOND,
    Counter,
    Event,
    Failure,
    Host,
    Instant,
    Payload,
    Stalled,
    Status,
    Stream, //
};
use crate::wire::{
    Kind,
    Packet,
    Position,
    Psn,
    Refusal,
    Service,
    Syndrome,
    Trailer, //
};

/// The furthest ahead that a packet is held, in PSNs.
const HOLD_DISTANCE: u32 = 4096;

/// How long packets are held for a peer that does not fill the gap.
const HOLD_TIME: u64 = SECOND;

/// Why the expected packet was not executed. Nothing of it counts as consumed.
enum Reject {
    /// It needs a page that is absent.
    Stalled,
    /// It needs a receive.
    NotReady,
    /// It needs the slot of a reply that has yet to be sent.
    Busy,
    Failed(Failure),
}

impl From<Failure> for Reject {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// The packets that the host holds for us.
#[derive(Clone, Copy)]
struct Held {
    highest: Psn,
    expires: Instant,
}

/// What we have found out about the expected PSN.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expected {
    /// Nothing.
    #[default]
    Awaited,
    /// It may be among the held packets.
    Held,
    /// A later packet came first.
    Missing,
    /// It found no receive. The peer will resend all that follows it.
    NotReady,
}

/// The acknowledgement that the next run sends, after any replies.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Owed {
    #[default]
    Nothing,
    /// An ACK, or a sequence NAK if there is a gap.
    Position,
    NotReady,
    Refusal(Psn, Refusal),
}

#[derive(Default)]
pub(super) struct Responder {
    psn: Psn,
    expected: Expected,
    /// The latest SEND or WRITE packet. An ACK names this, never a request with a response of its
    /// own, which `rdma_rxe` would then complete without data.
    last_plain: Psn,
    /// The latest packet to arrive, in order or not.
    last_arrival: Psn,
    msn: u32,
    owed: Owed,
    held: Option<Held>,
    inbox: Inbox,
    replies: Replies,
    failure: Option<Failure>,
}

impl Responder {
    pub(super) fn psn(&self) -> Psn {
        self.psn
    }

    pub(super) fn set_psn(&mut self, psn: Psn) {
        self.psn = psn;
        self.last_plain = psn.previous();
    }

    pub(super) fn move_replies(&mut self, from: &[ReplySlot], to: &mut [ReplySlot]) {
        self.replies.move_to(from, to);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.held.map(|held| held.expires)
    }

    /// The failure that ends the queue pair, once earlier requests have had their replies or the
    /// way out is `blocked`.
    pub(super) fn failure(&self, blocked: bool) -> Option<Failure> {
        self.failure.filter(|_| blocked || self.replies.is_idle())
    }

    #[inline]
    pub(super) fn receive(
        &mut self,
        packet: &Packet<'_>,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<(), Stalled> {
        if self.failure.is_some() {
            cx.host.count(Counter::BadQpState);
            return Ok(());
        }
        if cx.service != Service::Reliable {
            return self.receive_unreliable(packet, cx);
        }

        let psn = packet.header.psn;
        match psn.since(self.psn) {
            0 => {
                if self.expected == Expected::Held {
                    // This copy takes the place of any that is held.
                    cx.host.release(Stream::Requests, psn);
                }
                self.accept(packet, cx)?;
                // The next run goes on from wherever this stops.
                let _ = self.release_held(cx);
            }
            1..Psn::HALF => self.receive_early(packet, cx),
            _ => self.receive_duplicate(packet, cx),
        }
        self.last_arrival = psn;
        Ok(())
    }

    /// Executes held packets whose turn has come, and sends replies and then the acknowledgement.
    pub(super) fn run(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        let released = loop {
            let released = self.release_held(cx);
            if let Some((psn, failure)) = self.replies.send(cx)? {
                self.refuse(psn, failure);
            }
            // Sending may have freed the slot that a held request waits for.
            if released.is_err() || self.expected != Expected::Held {
                break released;
            }
        };
        self.acknowledge(cx)?;
        released
    }

    pub(super) fn expire(&mut self, now: Instant, host: &mut impl Host) {
        if now.has_reached(self.deadline()) {
            self.discard_held(host);
        }
    }

    /// Ends all work on entering the error state. An ACK or NAK that is owed still goes out.
    pub(super) fn stop(&mut self, host: &mut impl Host) {
        self.discard_held(host);
        self.replies = Replies::default();
        self.expected = Expected::Awaited;
        let status = self.failure.map_or(Status::Flushed, Failure::status);
        if self.inbox.abort(status, host) {
            return;
        }
        // An error that no completion reports becomes an event.
        match self.failure.map(Failure::refusal) {
            Some(Refusal::Access) => host.raise(Event::AccessViolation),
            Some(Refusal::InvalidRequest) => host.raise(Event::InvalidRequest),
            Some(Refusal::Operation) => host.raise(Event::Fatal),
            None => {}
        }
    }

    pub(super) fn flush(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        while self.inbox.flush_one(cx.host) {
            cx.spend()?;
        }
        Ok(())
    }

    /// Executes the packet with the expected PSN.
    #[inline]
    fn accept(
        &mut self,
        packet: &Packet<'_>,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<(), Stalled> {
        match self.execute(packet, cx) {
            Ok(psns) => self.advance(psns, cx),
            Err(Reject::Stalled) => return Err(Stalled),
            Err(Reject::NotReady) => {
                cx.host.count(Counter::RnrSent);
                self.discard_held(cx.host);
                self.expected = Expected::NotReady;
                self.owed = Owed::NotReady;
            }
            Err(Reject::Busy) => self.postpone(packet, cx),
            Err(Reject::Failed(failure)) => self.refuse(self.psn, failure),
        }
        Ok(())
    }

    /// Returns the number of PSNs that the packet takes.
    #[inline]
    fn execute(
        &mut self,
        packet: &Packet<'_>,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<u32, Reject> {
        let header = &packet.header;
        let mut psns = 1;
        if matches!(header.code.kind(), Kind::Send | Kind::Write) {
            self.inbox.take(packet, cx)?;
            self.last_plain = header.psn;
            // An answer that was owed for this PSN now has to say that it arrived.
            if header.ack_request || self.owed != Owed::Nothing {
                self.owed = Owed::Position;
            }
        } else if self.inbox.is_mid_message() {
            return Err(Failure::PeerOpcode(header.opcode()).into());
        } else {
            psns = self.replies.execute(packet, self.msn.wrapping_add(1), cx)?;
            // The reply acknowledges all before it.
            self.owed = Owed::Nothing;
        }
        if header.code.position().ends() {
            self.msn = self.msn.wrapping_add(1);
        }
        Ok(psns)
    }

    #[inline]
    fn advance(&mut self, psns: u32, cx: &mut Context<'_, impl Host>) {
        self.expected = Expected::Awaited;
        if let Some(held) = &mut self.held {
            if held.highest.since(self.psn) >= psns {
                held.expires = cx.now.plus(HOLD_TIME);
                self.expected = Expected::Held;
            } else {
                self.discard_held(cx.host);
            }
        }
        self.psn = self.psn.plus(psns);
    }

    /// Keeps the expected packet for a later run.
    fn postpone(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) {
        if self.hold(packet, cx) {
            self.expected = Expected::Held;
        } else {
            self.report_gap(cx.host);
        }
    }

    #[inline]
    fn release_held(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        let mut gap_filled = false;
        while self.expected == Expected::Held {
            let psn = self.psn;
            let copy = cx.host.release(Stream::Requests, psn);
            let Some(Ok(packet)) = copy.as_ref().map(|copy| Packet::parse(copy.as_ref())) else {
                // Without a packet released, this is reordering as likely as loss: the rest of the
                // gap may be on its way. A resent packet asks for an answer in any case.
                self.expected = Expected::Awaited;
                if gap_filled || self.owed != Owed::Nothing {
                    self.report_gap(cx.host);
                }
                break;
            };
            if self.accept(&packet, cx).is_err() {
                self.postpone(&packet, cx);
                return Err(Stop::Pending);
            }
            if self.psn == psn {
                break;
            }
            gap_filled = true;
            // Only progress is charged: a packet that waits for a reply must leave it the budget.
            cx.spend()?;
        }
        Ok(())
    }

    fn receive_early(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) {
        if self.expected == Expected::NotReady {
            return cx.host.count(Counter::NoReceive);
        }
        let distance = packet.header.psn.since(self.psn);
        let resent = self
            .held
            .is_some_and(|held| distance <= held.highest.since(self.psn));
        // A requester that goes back has passed the gap once more, without filling it.
        let passed_again = resent && self.last_arrival.since(self.psn) >= distance;

        if distance > HOLD_DISTANCE {
            cx.host.count(Counter::HoldOverflow);
        } else if self.hold(packet, cx) {
            cx.host.count(Counter::HeldPackets);
        }
        match self.expected {
            Expected::Awaited => self.report_gap(cx.host),
            Expected::Missing if passed_again => self.owed = Owed::Position,
            _ => {}
        }
    }

    fn receive_duplicate(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) {
        cx.host.count(Counter::DuplicateRequests);
        let header = &packet.header;
        if !matches!(header.code.kind(), Kind::Send | Kind::Write) {
            self.replies.repeat(header, cx);
        } else if header.ack_request && self.owed == Owed::Nothing {
            self.owed = Owed::Position;
        }
    }

    fn hold(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) -> bool {
        let psn = packet.header.psn;
        if !cx.host.hold(Stream::Requests, psn, packet.bytes) {
            return false;
        }
        let held = self.held.get_or_insert(Held {
            highest: psn,
            expires: cx.now.plus(HOLD_TIME),
        });
        if psn.since(self.psn) > held.highest.since(self.psn) {
            held.highest = psn;
        }
        true
    }

    fn discard_held(&mut self, host: &mut impl Host) {
        if self.held.take().is_some() {
            host.discard_held(Stream::Requests);
            self.expected = Expected::Awaited;
        }
    }

    fn report_gap(&mut self, host: &mut impl Host) {
        host.count(Counter::OutOfSequence);
        self.expected = Expected::Missing;
        self.owed = Owed::Position;
    }

    fn refuse(&mut self, psn: Psn, failure: Failure) {
        self.failure = Some(failure);
        self.expected = Expected::Awaited;
        self.owed = Owed::Refusal(psn, failure.refusal());
    }

    fn acknowledge(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        let (psn, syndrome) = match self.owed {
            Owed::Nothing => return Ok(()),
            Owed::Position if self.expected == Expected::Missing => (self.psn, Syndrome::Sequence),
            Owed::Position => (self.last_plain, Syndrome::ACK),
            Owed::NotReady => (self.psn, Syndrome::NotReady(cx.attributes.min_rnr_timer)),
            Owed::Refusal(psn, refusal) => (psn, Syndrome::Refused(refusal)),
        };
        if let Some(mut header) = cx.header(Kind::Acknowledge, Position::Only, Trailer::None, psn) {
            header.syndrome = syndrome;
            header.msn = self.msn;
            cx.transmit(&header, Payload::None)?;
        }
        self.owed = Owed::Nothing;
        Ok(())
    }
}
