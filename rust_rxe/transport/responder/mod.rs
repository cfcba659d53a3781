// SPDX-License-Identifier: GPL-2.0

//! The responder: it executes the peer's requests in order, once each, and answers them.

mod brake;
mod gaps;
mod message;
mod replies;
mod stall;
mod unreliable;
mod wait;

pub use self::replies::ReplySlot;

use self::{
    brake::Brake,
    message::Reassembly,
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
    Sender,
    Status,
    Stream,
    Tables, //
};
use crate::wire::{
    Kind,
    NakCode,
    Position,
    Psn,
    Run,
    Service,
    Syndrome,
    Trailer, //
};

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
    /// A later one found no room, and no NAK has told the peer of a gap.
    is_cut_short: bool,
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

/// The acknowledgement that the next pass sends, after any replies.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Owed {
    #[default]
    Nothing,
    Ack,
    /// That of one new message of one packet, which may have an answer coming.
    LoneAck,
    Sequence,
    SequenceAgain,
    NotReady,
    Refused(Psn, NakCode),
}

pub(super) struct Responder<T: Tables> {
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
    reassembly: Reassembly,
    replies: Replies<T>,
    brake: Brake,
    failure: Option<Failure>,
}

impl<T: Tables> Responder<T> {
    pub(super) fn new() -> Self {
        Self {
            psn: Psn::default(),
            expected: Expected::default(),
            has_begun: false,
            last_plain: Psn::default(),
            last_arrival: Psn::default(),
            msn: 0,
            owed: Owed::default(),
            held: None,
            stall: None,
            reassembly: Reassembly::default(),
            replies: Replies::new(),
            brake: Brake::default(),
            failure: None,
        }
    }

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
        let braked = self.brake.deadline();
        earliest(earliest(overtaken, expires), earliest(stalled, braked))
    }

    /// Slows down for a CNP.
    pub(super) fn congested(&mut self, now: Instant) {
        self.brake.notify(now);
    }

    /// Whether a pass has nothing to do but acknowledge one short message.
    pub(super) fn owes_lone_ack(&self) -> bool {
        self.owed == Owed::LoneAck
            && self.replies.is_idle()
            && self.held.is_none()
            && self.stall.is_none()
    }

    /// An ACK that could not leave with the answer has nothing more to wait for.
    pub(super) fn note_answer(&mut self) {
        if self.owed == Owed::LoneAck {
            self.owed = Owed::Ack;
        }
    }

    /// The failure that ends the queue pair, once earlier requests have had their replies or the
    /// way out is `blocked`.
    pub(super) fn failure(&self, blocked: bool) -> Option<Failure> {
        self.failure.filter(|_| blocked || self.replies.is_idle())
    }

    /// Returns how many packets of `run` it has taken, or `None` if an unreliable one has stalled.
    #[inline]
    pub(super) fn receive(&mut self, run: Run<'_>, cx: &mut Context<'_, impl Host>) -> Option<u32> {
        // Any PSN may be among the held ones, so each needs a look.
        let run = if self.held.is_some() {
            run.front(1)
        } else {
            run
        };
        if !cx.service.is_reliable() {
            return self.receive_unreliable(run, cx);
        }
        if self.failure.is_some() {
            cx.host.add(Counter::BadQpState, run.count());
            return Some(run.count());
        }
        let (psn, mut taken) = (run.first.header.psn, 1);
        match psn.since(self.psn) {
            0 => {
                self.has_begun = true;
                if self.expected == Expected::Held {
                    // This copy takes the place of any that is held.
                    cx.host.release(Stream::Requests, psn);
                }
                self.note_retry(cx.now);
                self.accept(run, cx);
                taken = self.psn.since(psn).min(run.count()).max(1);
                // The next pass goes on from wherever this stops.
                let _ = self.release_held(cx);
            }
            1..Psn::HALF => self.receive_early(run.first, cx),
            _ => self.receive_duplicate(run.first, cx),
        }
        self.last_arrival = psn.plus(taken).previous();
        Some(taken)
    }

    /// Executes held packets whose turn has come, and sends replies and then the acknowledgement.
    pub(super) fn pass(&mut self, cx: &mut Context<'_, impl Sender>) -> Result<(), Stop> {
        let released = loop {
            let released = self.release_held(cx);
            match self.replies.send(&mut self.brake, cx) {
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
        if !cx.service.is_reliable() {
            return self.expire_unreliable(cx);
        }
        self.brake.expire(cx.now);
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
    pub(super) fn stop(&mut self, service: Service, host: &mut impl Host) {
        self.discard_held(host);
        self.replies = Replies::new();
        self.stall = None;
        self.expected = Expected::Awaited;
        let status = self.failure.map_or(Status::Flushed, Failure::status);
        // Those who hold an XRC target need not be those who see its completions.
        if self.reassembly.abort(status, host) && service != Service::Extended {
            return;
        }
        // An error that no completion reports becomes an event.
        match self.failure.map(Failure::nak_code) {
            Some(NakCode::Access | NakCode::InvalidSrq) => host.raise(Event::AccessViolation),
            Some(NakCode::InvalidRequest) => host.raise(Event::InvalidRequest),
            Some(NakCode::Operation) => host.raise(Event::Fatal),
            None => {}
        }
    }

    /// Flushes the receive that is being filled. An XRC target's may be another process's.
    pub(super) fn give_back_receive(&mut self, host: &mut impl Host) {
        self.reassembly.abort(Status::Flushed, host);
    }

    pub(super) fn flush(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        while self.reassembly.flush_one(cx.host) {
            cx.spend()?;
        }
        Ok(())
    }

    /// Executes packets from the expected PSN on. Returns `false` if that needs an absent page.
    #[inline]
    fn accept(&mut self, run: Run<'_>, cx: &mut Context<'_, impl Host>) -> bool {
        let packet = run.first;
        match self.execute(run, cx) {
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

    /// Returns the number of PSNs that the executed packets take.
    #[inline]
    fn execute(&mut self, run: Run<'_>, cx: &mut Context<'_, impl Host>) -> Result<u32, Reject> {
        let header = &run.first.header;
        let psns;
        // A READ returns memory as it was, and its key may go with any later request. The protocol
        // promises that only to a request that is fenced.
        if header.code.kind() != Kind::Read
            && self.replies.is_reading(cx)
            && !cx.attributes.is_strict
        {
            return Err(Reject::Busy);
        }
        if header.code.has_xrceth() {
            self.reassembly.select(header.srq, cx.host)?;
        }
        if matches!(header.code.kind(), Kind::Send | Kind::Write) {
            psns = self.reassembly.take(run, cx)?;
            self.last_plain = header.psn.plus(psns).previous();
            // An answer that was owed for this PSN now has to say that it arrived.
            self.owed = match (self.owed, run.front(psns).asks_for_ack()) {
                (Owed::Nothing, false) => Owed::Nothing,
                (Owed::Nothing, true) if header.code.position() == Position::Only => Owed::LoneAck,
                _ => Owed::Ack,
            };
        } else if self.reassembly.is_mid_message() {
            return Err(Failure::PeerOpcode(header.opcode()).into());
        } else {
            psns = self
                .replies
                .execute(run.first, self.msn.wrapping_add(1), cx)?;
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
                if held.is_cut_short {
                    self.report_gap();
                }
                self.discard_held(cx.host);
            }
        }
        self.psn = self.psn.plus(psns);
    }

    fn refuse(&mut self, psn: Psn, failure: Failure) {
        self.failure = Some(failure);
        self.expected = Expected::Awaited;
        self.stall = None;
        self.owed = Owed::Refused(psn, failure.nak_code());
    }

    fn acknowledge(&mut self, cx: &mut Context<'_, impl Sender>) -> Result<(), Stop> {
        let (psn, syndrome) = match self.owed {
            Owed::Nothing => return Ok(()),
            Owed::Ack | Owed::LoneAck => (self.last_plain, Syndrome::ACK),
            Owed::Sequence | Owed::SequenceAgain => (self.psn, Syndrome::Sequence),
            Owed::NotReady => (self.psn, Syndrome::NotReady(cx.attributes.min_rnr_timer)),
            Owed::Refused(psn, code) => (psn, Syndrome::Refused(code)),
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
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<(), Stop> {
        if let Some(mut header) = cx.header(Kind::Acknowledge, Position::Only, Trailer::None, psn) {
            header.syndrome = syndrome;
            header.msn = self.msn;
            cx.transmit(&mut header, Payload::None, 1, false)?;
        }
        Ok(())
    }
}
