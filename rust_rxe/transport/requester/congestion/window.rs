// SPDX-License-Identifier: GPL-2.0

//! The congestion window: what the path holds, and an allowance of packets that wait in its queue.
//!
//! The round trip tells how many do wait. Each flow is allowed a few whatever its rate, so a slow
//! one grows where a fast one shrinks, and they converge on equal shares. A queue that overflows
//! or marks before the allowance is used up lowers it.

use super::{
    scale,
    Rtt,
    Signal,
    TARGET_DELAY, //
};
use crate::transport::Tuning;
use core::mem;

/// Sizes count in fractions of a packet. Below one, a packet goes only every few round trips.
pub(super) const PACKET: u32 = 1 << 12;

const MIN_SIZE: u32 = PACKET / 16;

/// The part of the allowance that does not follow the rate.
const MIN_ALLOWANCE: u32 = 4 * PACKET;

/// The most of the part that does, in batches: half of what a Linux queue takes by default.
const MAX_ALLOWANCE: u32 = 8;

/// The most that one loss takes. It takes an eighth of a smaller window.
const LOSS_COST: u32 = 2 * PACKET;

/// The packets that make up for a loss. So loss alone shrinks a window only above one in nine.
const LOSS_PACKETS: u32 = 8;

/// What each adds beyond that. It favours the smallest windows, which makes a crowd fair.
const FAIR_GAIN: u32 = PACKET / 64;

/// For how many packets after a loss or a mark the window grows no faster than that.
const WARY_PACKETS: u32 = 1024;

/// The rounds without a queue after which growth doubles in each.
const CALM_ROUNDS: u8 = 2;

pub(super) struct Window {
    size: u32,
    allowance: u32,
    /// The allowance without what it has to match a rival.
    burst: u32,
    /// What the queue is known to take.
    depth: u32,
    /// The size at the last signal. It is approached in ever smaller steps.
    ceiling: u32,
    /// What this round may add, and has added.
    growth: u32,
    grown: u32,
    wary_packets: u32,
    /// The rounds in a row that found no queue.
    calm_rounds: u8,
    /// The window has held the sender back in this round, and in the last. Else it does not grow.
    is_limited: bool,
    was_limited: bool,
    /// Nothing has been lost or marked yet.
    is_starting: bool,
    /// Every loss lowers `depth`, so it has to come back as fast as TCP's window does.
    goes_back: bool,
}

impl Window {
    pub(super) fn new(tuning: &Tuning) -> Self {
        let size = tuning.first_window.saturating_mul(PACKET);
        Self {
            size,
            allowance: size,
            burst: size,
            depth: u32::MAX,
            ceiling: 0,
            growth: size,
            grown: 0,
            wary_packets: 0,
            calm_rounds: u8::MAX,
            is_limited: false,
            was_limited: false,
            is_starting: true,
            goes_back: false,
        }
    }

    pub(super) fn size(&self) -> u32 {
        self.size
    }

    pub(super) fn burst(&self) -> u32 {
        self.burst.min(self.depth)
    }

    pub(super) fn depth(&self) -> u32 {
        self.depth
    }

    /// Whether there has been a loss or a mark lately.
    pub(super) fn is_wary(&self) -> bool {
        self.wary_packets > 0
    }

    /// Whether it has held the sender back, in this round or the last.
    pub(super) fn limits(&self) -> bool {
        self.is_limited || self.was_limited
    }

    pub(super) fn note_limited(&mut self) {
        self.is_limited = true;
    }

    pub(super) fn stop_growing(&mut self) {
        (self.growth, self.grown) = (0, 0);
    }

    /// Spreads the round's growth over its packets. Returns whether there was any for these.
    #[inline]
    pub(super) fn acknowledge(&mut self, count: u32, tuning: &Tuning) -> bool {
        self.wary_packets = self.wary_packets.saturating_sub(count);
        let left = self.growth.saturating_sub(self.grown);
        if !self.limits() || left == 0 {
            return false;
        }
        let before = self.size.saturating_sub(self.grown);
        let mut gain = scale(self.growth, count.into(), before.div_ceil(PACKET).into());
        if self.is_wary() {
            let each = (self.loss_cost() / LOSS_PACKETS).saturating_add(FAIR_GAIN);
            gain = gain.min(each.saturating_mul(count));
        }
        gain = gain.min(left);
        self.grown = self.grown.saturating_add(gain);
        let max_size = tuning.max_window.saturating_mul(PACKET);
        self.size = self.size.saturating_add(gain).min(max_size);
        true
    }

    /// Takes the round trip of a packet that left when the size was `timed`. `rival` is the delay
    /// that we may add to match others.
    #[inline]
    pub(super) fn end_round(&mut self, timed: u32, rtt: &Rtt, rival: u64, tuning: &Tuning) {
        let batch = tuning.batch.saturating_mul(PACKET);
        let own = scale(timed, TARGET_DELAY, rtt.recent()).min(batch.saturating_mul(MAX_ALLOWANCE));
        self.burst = own.saturating_add(MIN_ALLOWANCE);
        let wanted = self.burst.saturating_add(scale(timed, rival, rtt.recent()));
        if self.is_limited && self.depth < wanted {
            let is_contested = self.goes_back || rival > TARGET_DELAY >> 1;
            let least = if is_contested { PACKET } else { PACKET / 8 };
            self.depth = self.depth.saturating_add((self.depth >> 7).max(least));
        }
        self.allowance = wanted.min(self.depth);

        // One long sample stops growth, but it takes two to shrink.
        let excess = queued(timed, rtt.recent(), rtt).saturating_sub(self.allowance);
        if excess > 0 {
            let size = timed.saturating_sub(excess).max(self.size >> 1);
            self.size = self.size.min(size);
        }
        let growth = self.plan_growth(queued(timed, rtt.latest(), rtt));
        // Its effect shows two rounds later, by when a large window must not have grown fourfold.
        let most = match (self.is_starting, self.is_wary()) {
            (true, _) => batch.max(self.size >> 1),
            (false, false) => batch.max(self.size >> 4),
            // A repair lets the queue run down, so the samples show less of it than there is.
            (false, true) => (self.size >> 3)
                .clamp(PACKET, batch.max(PACKET))
                .max(self.size >> 4),
        };
        self.growth = growth.min(self.size).min(most);
        (self.grown, self.was_limited) = (0, mem::take(&mut self.is_limited));
    }

    /// Half of what the queue has room for, or more if the path is far from full.
    fn plan_growth(&mut self, queued: u32) -> u32 {
        let growth = self.allowance.saturating_sub(queued) >> 1;
        if queued > self.allowance >> 1 {
            self.calm_rounds = 0;
            return growth;
        }
        if self.size < self.ceiling {
            return growth.max(self.ceiling.wrapping_sub(self.size) >> 2);
        }
        self.calm_rounds = self.calm_rounds.saturating_add(self.is_limited.into());
        let doublings = self.calm_rounds.saturating_sub(CALM_ROUNDS).min(20);
        growth.saturating_mul(1 << doublings)
    }

    fn loss_cost(&self) -> u32 {
        (self.size >> 3).min(LOSS_COST)
    }

    pub(super) fn lose(&mut self, is_news: bool) {
        if is_news {
            self.size = self.size.saturating_sub(self.loss_cost()).max(MIN_SIZE);
        }
        (self.wary_packets, self.is_starting) = (WARY_PACKETS, false);
    }

    pub(super) fn heed(&mut self, signal: Signal, rtt: &Rtt) {
        // The packet that met the full queue left about a round ago.
        let then = self.size.saturating_sub(self.growth.min(self.size >> 1));
        let queued = queued(then, rtt.latest(), rtt);
        let pipe = then.saturating_sub(queued);
        // The last sample may be from before the queue filled.
        let fitted = queued.max(self.allowance >> 1).min(self.allowance);
        self.goes_back = signal == Signal::GoBack;
        self.depth = match signal {
            Signal::Overflow | Signal::LocalDrop => fitted >> 1,
            Signal::GoBack | Signal::Mark => scale(fitted, 4, 5),
        }
        .max(match signal {
            // Smaller batches would cost the hosts more than they save the link.
            Signal::GoBack => self.depth.min(4 * MIN_ALLOWANCE),
            _ => MIN_ALLOWANCE,
        });
        let size = match signal {
            Signal::Overflow => scale(pipe, 7, 8).saturating_add(self.depth),
            Signal::GoBack => self.size.saturating_sub(queued).saturating_add(self.depth),
            Signal::Mark => scale(self.size, 3, 4),
            Signal::LocalDrop => self.size >> 1,
        };
        self.size = self.size.min(size).max(MIN_SIZE);
        self.allowance = self.allowance.min(self.depth);
        (self.wary_packets, self.is_starting) = (WARY_PACKETS, false);
        if signal != Signal::GoBack {
            (self.ceiling, self.calm_rounds) = (then, 0);
        }
        self.stop_growing();
    }

    /// Goes down to two packets, to come back to where it was.
    pub(super) fn restart(&mut self) {
        self.ceiling = self.size;
        self.size = self.size.min(2 * PACKET);
        self.stop_growing();
    }
}

/// What waits in queues, of a window of `size` whose round trip is `sample`.
fn queued(size: u32, sample: u64, rtt: &Rtt) -> u32 {
    match rtt.base() {
        0 => 0,
        base => scale(size, sample.saturating_sub(base), sample),
    }
}
