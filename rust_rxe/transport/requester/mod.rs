// SPDX-License-Identifier: GPL-2.0

//! The requester: it turns send requests into packets, and responses into completions.
//!
//! Its sequence numbers keep this order:
//!
//! ```text
//! queue.first() <= acked <= executed <= sent
//!                  acked <= cursor   <= sent
//! ```

mod congestion;
mod peer;
mod queue;
mod recovery;
mod request;
mod response;
mod rtt;
mod scoreboard;
mod send;
mod sequence;
mod splits;
mod timers;
mod wait;

pub use self::queue::SendSlot;

use self::{
    congestion::{
        Congestion,
        Signal, //
    },
    peer::Peer,
    queue::Queue,
    recovery::Recovery,
    rtt::Rtt,
    scoreboard::Scoreboard,
    sequence::Sequence,
    splits::Splits,
    timers::Timers, //
};
use super::{
    context::{
        Context,
        Stop, //
    },
    time::earliest,
    Failure,
    Host,
    Instant,
    Sender,
    Status,
    Tables,
    Tuning, //
};
use crate::wire::Psn;

/// The next packet to send, in order.
#[derive(Clone, Copy, Default)]
struct Cursor {
    /// Its request's place in the queue.
    index: usize,
    /// Where its request starts.
    first: Sequence,
    at: Sequence,
}

pub(super) struct Requester<T: Tables> {
    queue: Queue,
    cursor: Cursor,
    /// All before this is done: acknowledged, or answered and placed.
    acked: Sequence,
    /// The peer has executed all before this, though responses may be missing.
    executed: Sequence,
    /// All before this has been sent at least once.
    sent: Sequence,
    /// The end of the latest packet that asked for an answer.
    asked: Sequence,
    /// The outstanding request packets that need a reply.
    replies_due: u8,
    splits: Splits,
    /// The last split that `acked` has passed.
    part_start: Sequence,
    scoreboard: Scoreboard<T>,
    /// It has met an absent page, so the silence may be its own doing.
    needs_page: bool,
    peer: Peer,
    congestion: Congestion,
    rtt: Rtt,
    recovery: Recovery,
    timers: Timers,
}

impl<T: Tables> Requester<T> {
    pub(super) fn new(tuning: &Tuning) -> Self {
        Self {
            queue: Queue::default(),
            cursor: Cursor::default(),
            acked: Sequence::default(),
            executed: Sequence::default(),
            sent: Sequence::default(),
            asked: Sequence::default(),
            replies_due: 0,
            splits: Splits::default(),
            part_start: Sequence::default(),
            scoreboard: Scoreboard::new(),
            needs_page: false,
            peer: Peer::default(),
            congestion: Congestion::new(tuning),
            rtt: Rtt::default(),
            recovery: Recovery::default(),
            timers: Timers::default(),
        }
    }

    pub(super) fn psn(&self) -> Psn {
        self.sent.psn()
    }

    pub(super) fn set_psn(&mut self, psn: Psn) {
        if self.is_drained() {
            // Later than every sequence number so far, so that none of those seems to lie ahead.
            let first = self.sent.max(Sequence::new(psn));
            self.restart_at(first.plus(psn.since(first.psn())));
            self.recovery = Recovery::new(self.sent);
        }
    }

    pub(super) fn window(&self) -> u32 {
        self.congestion.limit()
    }

    pub(super) fn rtt(&self) -> u64 {
        self.rtt.smoothed()
    }

    pub(super) fn base_rtt(&self) -> u64 {
        self.rtt.base()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let waits = earliest(
            self.congestion.deadline(),
            self.recovery.reordering.deadline(),
        );
        earliest(self.timers.deadline(), waits)
    }

    pub(super) fn is_drained(&self) -> bool {
        !self.queue.has_begun(0)
    }

    pub(super) fn is_held_back(&self) -> bool {
        self.queue.has_fetched(self.cursor.index)
    }

    /// Whether the sequence numbers are in the order above. The distances between them rely on it.
    pub(super) fn is_in_order(&self) -> bool {
        [self.queue.first(), self.acked, self.executed, self.sent].is_sorted()
            && [self.acked, self.cursor.at, self.sent].is_sorted()
    }

    /// The failure that ends the send queue, once the requests before it have completed.
    pub(super) fn failure(&self) -> Option<Failure> {
        self.queue.failure()
    }

    /// Slows down for a CNP, which is about a packet that has yet to be acknowledged.
    pub(super) fn congested(&mut self, tuning: &Tuning) {
        self.heed(Signal::Mark, self.executed, tuning);
    }

    /// Slows down for a mark on the response that has just been taken.
    pub(super) fn marked(&mut self, tuning: &Tuning) {
        self.heed(Signal::Mark, self.executed.previous(), tuning);
    }

    /// Sends what may be sent. New requests begin only if `open`.
    pub(super) fn pass(
        &mut self,
        open: bool,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<(), Stop> {
        if !cx.service.is_reliable() {
            return self.send_unreliable(open, cx);
        }
        let placed = self.advance(cx);
        if self.timers.is_waiting() || self.failure().is_some() {
            return placed;
        }
        let mut asked = Ok(());
        if placed.is_ok() {
            self.look_for_loss(cx);
            asked = self.ask_again(cx);
        }
        let sent = asked
            .and_then(|()| self.send_probe(cx))
            .and_then(|()| self.resend(cx))
            .and_then(|()| self.send(open, cx))
            .and_then(|()| self.ask_before_failure(cx));
        self.needs_page |= sent == Err(Stop::Absent);
        sent.and(placed)
    }

    /// Completes every request that is fetched or posted, with an error.
    pub(super) fn flush(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        // The fetched ones go at once, so that the queue is empty on any return to RTS.
        while let Some(entry) = self.queue.oldest(cx) {
            self.queue.retire(&entry, self.queue.flush_status(), cx);
        }
        let result = self.flush_posted(cx);
        self.restart_at(self.sent);
        result
    }

    fn flush_posted(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        while let Some(entry) = self.queue.fetch(0, self.sent, cx) {
            self.queue.retire(&entry, Status::Flushed, cx);
            cx.spend()?;
        }
        Ok(())
    }

    fn restart_at(&mut self, first: Sequence) {
        self.queue.set_first(first);
        (self.acked, self.executed, self.sent) = (first, first, first);
        self.rewind();
    }

    /// Moves the cursor to the oldest packet that the peer has not executed.
    fn rewind(&mut self) {
        self.cursor = Cursor {
            index: 0,
            first: self.queue.first(),
            at: self.executed,
        };
        self.asked = self.executed;
    }
}
