// SPDX-License-Identifier: GPL-2.0

//! The congestion window: how many PSNs may be outstanding.
//!
//! It grows additively and shrinks by a factor, so that flows converge on equal shares. A loss
//! shrinks it only with a second sign of congestion, since random loss has none. Above two batches
//! it also follows the delay, so that it settles near the bandwidth-delay product.

use super::{
    rtt::Queueing,
    sequence::{
        Marks,
        Sequence, //
    },
};

/// The packets that the host sends in one trip through the network stack, near enough.
const BATCH: u32 = 64;

const MIN: u32 = 2;
const INITIAL: u32 = BATCH / 2;

/// Enough to keep both ends busy on a short path. Delay alone never takes the window below it.
const PIPELINE: u32 = 2 * BATCH;

/// 960: within the requester's sets, and the 1,000 packets that a Linux queue takes by default.
const MAX: u32 = Marks::SPAN - BATCH;

/// What a peer that discards early packets leaves of the window, since each loss costs all of it.
const GO_BACK: u32 = BATCH / 2;

/// The round trips of lasting delay after which the path itself is taken to have grown longer.
const REBASE_ROUNDS: u32 = 64;

pub(super) struct Window {
    size: u32,
    /// Below this, the window doubles in each round trip.
    threshold: u32,
    /// Acknowledged packets that have yet to add up to a step.
    credit: u32,
    /// Round trips since the window last shrank.
    calm_rounds: u32,
    /// Round trips in a row in which only delay kept the window at [`PIPELINE`].
    delayed_rounds: u32,
    queueing: Queueing,
    /// The window held the sender back, so there is reason to grow it.
    limited: bool,
    /// What was sent before this is from before the window last shrank.
    shrunk_at: Sequence,
    /// The losses among the packets before `losses_end`.
    losses: u32,
    losses_end: Sequence,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: INITIAL,
            threshold: MAX,
            credit: 0,
            calm_rounds: 0,
            delayed_rounds: 0,
            queueing: Queueing::None,
            limited: false,
            shrunk_at: Sequence::default(),
            losses: 0,
            losses_end: Sequence::default(),
        }
    }
}

impl Window {
    /// The PSNs that may be outstanding. A large window opens in whole batches.
    pub(super) fn limit(&self) -> u32 {
        match self.size {
            PIPELINE.. => self.size & !(BATCH - 1),
            size => size,
        }
    }

    /// The packets between two requests for an ACK, and the least that a part of a READ asks for.
    pub(super) fn step(&self) -> u32 {
        match self.size {
            PIPELINE.. => BATCH,
            size => (size >> 2).max(1),
        }
    }

    pub(super) fn note_limited(&mut self) {
        self.limited = true;
    }

    /// Grows for `count` packets that brought the acknowledged ones up to `acked`.
    pub(super) fn acknowledge(&mut self, count: u32, acked: Sequence) {
        let ceiling = match self.queueing {
            Queueing::None => MAX,
            Queueing::Some | Queueing::Much => PIPELINE,
        };
        if !self.limited || acked <= self.shrunk_at || self.size >= ceiling {
            return;
        }
        let growth = if self.size < self.threshold {
            count.min(self.threshold.saturating_sub(self.size))
        } else {
            // One packet in a round trip, and more the longer that nothing has gone wrong.
            let per_round = (self.calm_rounds >> 3).clamp(1, BATCH);
            self.credit = self.credit.saturating_add(count.saturating_mul(per_round));
            let growth = self.credit.checked_div(self.size).unwrap_or(0);
            self.credit = self.credit.checked_rem(self.size).unwrap_or(0);
            growth
        };
        self.size = self.size.saturating_add(growth).min(ceiling);
    }

    /// Ends a round trip. Returns `true` if its delay is no queue of ours.
    pub(super) fn end_round(&mut self, queueing: Queueing) -> bool {
        self.queueing = queueing;
        self.limited = false;
        self.calm_rounds = self.calm_rounds.saturating_add(1);
        if queueing == Queueing::Much && self.size > PIPELINE {
            self.size = self.size.saturating_sub(self.size >> 3).max(PIPELINE);
            self.threshold = self.size;
        }
        self.delayed_rounds = match (queueing, self.size) {
            (Queueing::Some | Queueing::Much, PIPELINE) => self.delayed_rounds.saturating_add(1),
            _ => 0,
        };
        self.delayed_rounds >= REBASE_ROUNDS
    }

    /// Counts a loss at `acked`, and shrinks if there are more than chance explains.
    pub(super) fn lose(&mut self, acked: Sequence, sent: Sequence) {
        if acked >= self.losses_end {
            (self.losses, self.losses_end) = (0, sent);
        }
        self.losses = self.losses.saturating_add(1);
        if self.losses > (self.size >> 3).max(4) {
            self.shrink(acked, sent);
        }
    }

    /// Shrinks by a quarter, once for all that was sent before `sent`.
    pub(super) fn shrink(&mut self, acked: Sequence, sent: Sequence) {
        self.reduce(self.size.saturating_sub(self.size.div_ceil(4)), acked, sent);
    }

    /// As [`shrink`](Self::shrink), but by half.
    pub(super) fn halve(&mut self, acked: Sequence, sent: Sequence) {
        self.reduce(self.size >> 1, acked, sent);
    }

    /// Shrinks for a loss after which everything is sent again.
    pub(super) fn go_back(&mut self) {
        if self.size > GO_BACK {
            self.settle((self.size >> 1).max(GO_BACK));
        }
    }

    /// Starts afresh after a timeout, to double back up to where it was.
    pub(super) fn restart(&mut self) {
        self.threshold = self.threshold.max(self.size);
        self.size = MIN;
    }

    fn reduce(&mut self, size: u32, acked: Sequence, sent: Sequence) {
        if acked >= self.shrunk_at && acked < sent {
            self.shrunk_at = sent;
            self.settle(size.max(MIN));
        }
    }

    fn settle(&mut self, size: u32) {
        (self.size, self.threshold) = (size, size);
        (self.credit, self.calm_rounds) = (0, 0);
    }
}
