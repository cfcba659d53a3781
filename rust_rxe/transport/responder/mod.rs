// SPDX-License-Identifier: GPL-2.0

//! The responder: it executes the peer's requests in order, once each, and answers them.
//!
//! A reliable responder holds the packets that come after a gap, and sends one sequence NAK for it:
//! some requesters spend a retry on each.

mod message;
mod replies;
mod stall;
mod unreliable;

pub use self::replies::ReplySlot;

use self::{
    message::Inbox,
    replies::Replies,
    stall::Stall, //
};
use super::{
    context::{
        Context,
        Stop, //
    },
    time::{
        earliest,
        MILLISECOND,
        SECOND, //
    },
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

/// How long a packet that may have overtaken others waits for them. GRO keeps a packet for a tick
/// of the slowest clock, 10 ms, and more on a busy CPU. Only a loss lets this time run out.
const OVERTAKING_TIME: u64 = 50 * MILLISECOND;

/// Why the expected packet was not executed. Nothing of it counts as consumed.
enum Reject {
    /// It needs a page that is absent.
    Stalled,
    /// It needs a receive.
    NotReady,
    /// A reply has to be sent first.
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
    /// A later packet came first, but one that may have overtaken it. It has until this time.
    Overtaken(Instant),
    /// A later packet came first, and the peer has been told.
    Missing {
        /// The peer has been seen to resend a run of packets, not a single one.
        went_back: bool,
    },
    /// It drew an RNR NAK. The peer will resend all that follows it.
    NotReady,
}

/// The acknowledgement that the next run sends, after any replies.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Owed {
    #[default]
    Nothing,
    Ack,
    Sequence,
    SequenceAgain,
    NotReady,
    Refusal(Psn, Refusal),
}

#[derive(Default)]
pub(super) struct Responder {
    psn: Psn,
    expected: Expected,
    /// A packet has come in order. Any before that may be left from an earlier connection.
    has_begun: bool,
    /// The latest SEND or WRITE packet. An ACK names this, never a request with a response of its
    /// own, which `rdma_rxe` would then complete without data.
    last_plain: Psn,
    /// The latest packet to arrive, in order or not.
    last_arrival: Psn,
    msn: u32,
    owed: Owed,
    held: Option<Held>,
    stall: Option<Stall>,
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
        let overtaken = match self.expected {
            Expected::Overtaken(until) => Some(until),
            _ => None,
        };
        let expires = self.held.map(|held| held.expires);
        let stalled = self.stall.and_then(|stall| stall.due);
        earliest(earliest(overtaken, expires), stalled)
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
        if cx.service != Service::Reliable {
            return self.receive_unreliable(packet, cx);
        }
        if self.failure.is_some() {
            cx.host.count(Counter::BadQpState);
            return Ok(());
        }

        let psn = packet.header.psn;
        match psn.since(self.psn) {
            0 => {
                self.has_begun = true;
                if self.expected == Expected::Held {
                    // This copy takes the place of any that is held.
                    cx.host.release(Stream::Requests, psn);
                }
                self.note_retry(cx.now);
                self.accept(packet, cx);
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
            match self.replies.send(cx) {
                Ok(None) => {}
                Ok(Some((psn, failure))) => self.refuse(psn, failure),
                Err(Stop::Absent) => {
                    self.note_stall(self.replies.next_psn(cx), cx);
                    return self.report_stall(cx).and(Err(Stop::Absent));
                }
                Err(stop) => return Err(stop),
            }
            // A held request may have waited for those replies.
            if released.is_err() || self.expected != Expected::Held {
                break released;
            }
        };
        self.stall.take_if(|stall| stall.psn != self.psn);
        self.report_stall(cx)?;
        self.acknowledge(cx)?;
        released
    }

    pub(super) fn expire(&mut self, cx: &mut Context<'_, impl Host>) {
        if !cx.now.has_reached(self.deadline()) {
            return;
        }
        if cx.service != Service::Reliable {
            return self.expire_unreliable(cx);
        }
        if matches!(self.expected, Expected::Overtaken(until) if until <= cx.now) {
            self.report_gap();
        }
        if let Some(stall) = &mut self.stall {
            stall.expire(cx.now);
        }
        match &mut self.held {
            Some(held) if held.expires > cx.now => {}
            // They wait for us, not for the peer.
            Some(held) if self.expected == Expected::Held => held.expires = cx.now.plus(HOLD_TIME),
            _ => self.discard_held(cx.host),
        }
    }

    /// Ends all work on entering the error state. An ACK or NAK that is owed still goes out.
    pub(super) fn stop(&mut self, host: &mut impl Host) {
        self.discard_held(host);
        self.replies = Replies::default();
        self.stall = None;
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

    /// Executes the packet with the expected PSN. Returns `false` if it needs an absent page.
    #[inline]
    fn accept(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) -> bool {
        match self.execute(packet, cx) {
            Ok(psns) => self.advance(psns, cx),
            Err(Reject::Stalled) => {
                // A reply that is stalled too comes first.
                if self.replies.is_idle() || self.stall.is_none() {
                    self.note_stall(self.psn, cx);
                }
                self.postpone(packet, cx);
                return false;
            }
            Err(Reject::NotReady) => {
                cx.host.count(Counter::RnrSent);
                self.await_retry(cx.host);
                self.stall = None;
                self.owed = Owed::NotReady;
            }
            Err(Reject::Busy) => self.postpone(packet, cx),
            Err(Reject::Failed(failure)) => self.refuse(self.psn, failure),
        }
        true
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
        // A READ returns memory as it was, and its key may go with any later request.
        if header.code.kind() != Kind::Read && self.replies.is_reading(cx) {
            return Err(Reject::Busy);
        }
        if matches!(header.code.kind(), Kind::Send | Kind::Write) {
            self.inbox.take(packet, cx)?;
            self.last_plain = header.psn;
            // An answer that was owed for this PSN now has to say that it arrived.
            if header.ack_request || self.owed != Owed::Nothing {
                self.owed = Owed::Ack;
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
        } else if self.stall.is_some_and(|stall| stall.psn == self.psn) {
            // The RNR NAK that is to come has the peer send it again.
            self.await_retry(cx.host);
        } else {
            self.report_gap();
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
                    self.report_gap();
                }
                break;
            };
            if !self.accept(&packet, cx) {
                return Err(Stop::Absent);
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
        let highest = self.held.map_or(0, |held| held.highest.since(self.psn));
        if distance > HOLD_DISTANCE || !self.has_begun {
            cx.host.count(Counter::HoldOverflow);
        } else if self.hold(packet, cx) {
            cx.host.count(Counter::HeldPackets);
        }
        match &mut self.expected {
            Expected::Awaited if cx.host.may_have_overtaken() => {
                self.expected = Expected::Overtaken(cx.now.plus(OVERTAKING_TIME));
            }
            Expected::Overtaken(_) if cx.host.may_have_overtaken() => {}
            Expected::Awaited | Expected::Overtaken(_) => self.report_gap(),
            // A late original looks the same, so it too rules out another NAK.
            Expected::Missing { went_back } if distance < highest => *went_back = true,
            // The newest packet again, alone and not right behind its first copy: the peer probes
            // for a NAK that it has missed.
            Expected::Missing { went_back: false }
                if distance == highest && self.last_arrival.since(self.psn) >= Psn::HALF =>
            {
                if self.owed != Owed::Sequence {
                    self.owed = Owed::SequenceAgain;
                }
            }
            _ => {}
        }
    }

    fn receive_duplicate(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) {
        cx.host.count(Counter::DuplicateRequests);
        let header = &packet.header;
        if let Expected::Missing { went_back } = &mut self.expected {
            *went_back |= header.psn == self.last_arrival.plus(1);
        }
        if matches!(header.code.kind(), Kind::Send | Kind::Write) {
            if self.owed == Owed::Nothing {
                self.owed = Owed::Ack;
            }
        } else if self.has_begun && self.replies.repeat(header, self.psn, self.msn, cx) {
            self.note_retry(cx.now);
        } else {
            cx.host.count(Counter::StaleRequest);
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
        }
    }

    /// Drops all from the expected PSN on, until the peer sends that again.
    fn await_retry(&mut self, host: &mut impl Host) {
        self.discard_held(host);
        self.expected = Expected::NotReady;
    }

    fn report_gap(&mut self) {
        self.expected = Expected::Missing { went_back: false };
        self.owed = Owed::Sequence;
    }

    fn note_stall(&mut self, psn: Psn, cx: &Context<'_, impl Host>) {
        if self.stall.is_none_or(|stall| stall.psn != psn) {
            self.stall = Some(Stall::new(psn, cx.now, cx.attributes));
        }
    }

    #[inline]
    fn note_retry(&mut self, now: Instant) {
        if let Some(stall) = &mut self.stall {
            stall.note_retry(now);
        }
    }

    /// Sends the RNR NAK of a stall, if one is owed.
    fn report_stall(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        let Some(mut stall) = self.stall.filter(|stall| stall.is_owed) else {
            return Ok(());
        };
        let timer = stall.rnr_timer(cx.now, cx.attributes);
        self.answer(stall.psn, Syndrome::NotReady(timer), cx)?;
        cx.host.count(Counter::RnrSent);
        stall.is_owed = false;
        self.stall = Some(stall);
        if stall.psn == self.psn {
            // The peer may give up now, and then the request must not take effect.
            self.await_retry(cx.host);
            self.owed = Owed::Nothing;
        }
        Ok(())
    }

    fn refuse(&mut self, psn: Psn, failure: Failure) {
        self.failure = Some(failure);
        self.expected = Expected::Awaited;
        self.stall = None;
        self.owed = Owed::Refusal(psn, failure.refusal());
    }

    fn acknowledge(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        let (psn, syndrome) = match self.owed {
            Owed::Nothing => return Ok(()),
            Owed::Ack => (self.last_plain, Syndrome::ACK),
            Owed::Sequence | Owed::SequenceAgain => (self.psn, Syndrome::Sequence),
            Owed::NotReady => (self.psn, Syndrome::NotReady(cx.attributes.min_rnr_timer)),
            Owed::Refusal(psn, refusal) => (psn, Syndrome::Refused(refusal)),
        };
        self.answer(psn, syndrome, cx)?;
        if self.owed == Owed::Sequence {
            cx.host.count(Counter::OutOfSequence);
        }
        self.owed = Owed::Nothing;
        Ok(())
    }

    fn answer(
        &self,
        psn: Psn,
        syndrome: Syndrome,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<(), Stop> {
        if let Some(mut header) = cx.header(Kind::Acknowledge, Position::Only, Trailer::None, psn) {
            header.syndrome = syndrome;
            header.msn = self.msn;
            cx.transmit(&header, Payload::None)?;
        }
        Ok(())
    }
}
