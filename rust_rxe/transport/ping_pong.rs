// SPDX-License-Identifier: GPL-2.0

//! Lets an ACK wait for the message that answers its request, so that both leave in one batch.
//!
//! A wait that no answer ends delays the peer's completion for nothing. So a queue pair first earns
//! credit by answering promptly, and pays for each such wait with enough of it to make them rare.

use super::{
    time::MICROSECOND,
    Attributes,
    Instant, //
};

/// An answer is prompt within this many round trips of the empty path. The latest ones would
/// include the peer's own waits.
const PROMPT_RTTS: u64 = 4;

/// The longest wait, in round trips. A shorter one would keep the host busy with its timer.
const WAIT_RTTS: u64 = 16;

/// The longest wait on any path: far less than a requester waits before it probes a clean one.
const MAX_WAIT: u64 = 500 * MICROSECOND;

/// The prompt answers that pay for one needless wait. They take some thirty times as long.
const PRICE: u16 = 256;

/// Those that pay for a late answer, which the ACK has waited for or would have.
const LATE_PRICE: u16 = 16;

/// The needless waits that can follow each other, once a program has changed its ways.
const MAX_CREDIT: u16 = 4 * PRICE;

#[derive(Default)]
pub(super) struct PingPong {
    credit: u16,
    /// When the request that has yet to be answered came.
    asked: Option<Instant>,
    /// When its ACK stops waiting.
    until: Option<Instant>,
}

impl PingPong {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.until
    }

    /// Whether the ACK waits for now, if all that is owed `is_lone_ack`.
    #[inline]
    pub(super) fn waits(
        &mut self,
        is_lone_ack: bool,
        now: Instant,
        rtt: u64,
        attributes: &Attributes,
    ) -> bool {
        match self.until {
            Some(until) if !is_lone_ack || until <= now => self.give_up(),
            None if is_lone_ack => {
                if self.asked.is_some() {
                    self.give_up();
                }
                let wait = rtt.saturating_mul(WAIT_RTTS).min(MAX_WAIT);
                // The peer's timeout is likely to be the same as ours.
                let timeout = attributes.exact_timeout_ns();
                let wait = timeout.map_or(wait, |timeout| wait.min(timeout >> 1));
                self.until = (self.credit >= PRICE).then(|| now.plus(wait));
                self.asked = Some(now);
            }
            _ => {}
        }
        self.until.is_some()
    }

    /// Notes that a new request has gone out, which ends any wait.
    #[inline]
    pub(super) fn note_answer(&mut self, now: Instant, rtt: u64) {
        let prompt = rtt.saturating_mul(PROMPT_RTTS).min(MAX_WAIT);
        match self.asked.take() {
            Some(asked) if now.since(asked) < prompt => {
                self.credit = self.credit.saturating_add(1).min(MAX_CREDIT);
            }
            Some(_) => self.credit = self.credit.saturating_sub(LATE_PRICE),
            None => {}
        }
        self.until = None;
    }

    fn give_up(&mut self) {
        self.credit = self.credit.saturating_sub(PRICE);
        (self.asked, self.until) = (None, None);
    }
}
