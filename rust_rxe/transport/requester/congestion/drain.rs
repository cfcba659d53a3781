// SPDX-License-Identifier: GPL-2.0

//! Drains: about once a second, every flow takes its packets out of the queue.
//!
//! Otherwise a flow that joins a standing queue would take it for distance, and add its own. They
//! all go by the time of day, so that they drain together. The delay that is left is the path's, or
//! that of a rival such as TCP, which fills any queue and would starve a flow that gives way.

use super::{
    scale,
    Rtt,
    Timed,
    PACKET, //
};
use crate::transport::{
    time::MILLISECOND,
    Instant,
    Tuning, //
};
use core::mem;

/// The time between two drains, in nanoseconds. Longer ones are its multiples.
const PERIOD: u64 = 1 << 30;

/// The least round trips between two drains. One takes two or three.
const PERIOD_RTTS: u64 = 16;

/// The longest queue in which we hold our own against a rival.
const MAX_CONTESTED_DELAY: u64 = 128 * MILLISECOND;

/// The drains in a row that must leave the same delay, to show that the path has grown longer.
const STEADY_DRAINS: u8 = 4;

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Idle,
    Draining {
        /// The window meanwhile.
        size: u32,
        /// When the queue is empty of what was sent before, and when the drain may end.
        emptied: Instant,
        until: Instant,
        shortest: u64,
    },
    /// The next sample is from before the queue has come back.
    Refilling,
}

#[derive(Default)]
pub(super) struct Drain {
    phase: Phase,
    next: Instant,
    /// The least round trip, before the latest sample.
    previous_least: u64,
    /// What the last drain left, and how many in a row have left about that.
    left: u64,
    steady_drains: u8,
}

impl Drain {
    /// The largest window for now.
    pub(super) fn size(&self) -> u32 {
        match self.phase {
            Phase::Draining { size, .. } => size,
            _ => u32::MAX,
        }
    }

    /// The delay that we may add beyond our own target. It is less than the rival's, so that two
    /// flows which take each other for rivals wind down.
    pub(super) fn rival_delay(&self, rtt: &Rtt) -> u64 {
        let theirs = rtt.base().saturating_sub(rtt.least());
        let ours = theirs.saturating_sub(theirs >> 2);
        ours.min(MAX_CONTESTED_DELAY.saturating_sub(theirs))
    }

    /// Whether the round trip shows any queue, ours or not.
    fn has_queue(&self, rtt: &Rtt) -> bool {
        rtt.recent().saturating_sub(rtt.least()) > rtt.least() >> 4
    }

    /// Begins a drain of a window of `size`, if one is due and there is a queue.
    #[inline]
    pub(super) fn begins(&mut self, size: u32, rtt: &Rtt, now: Instant, tuning: &Tuning) -> bool {
        now >= self.next && self.begin(size, rtt, now, tuning)
    }

    #[cold]
    fn begin(&mut self, size: u32, rtt: &Rtt, now: Instant, tuning: &Tuning) -> bool {
        // One short sample may have missed the queue.
        let (due, round) = (self.next, rtt.recent().max(rtt.smoothed()));
        let period = rtt
            .least()
            .saturating_mul(PERIOD_RTTS)
            .clamp(PERIOD, 4 * PERIOD);
        let mask = period.next_power_of_two().wrapping_sub(1);
        let time_of_day = now.0.wrapping_add(tuning.clock_offset.into());
        self.next = now.plus((!time_of_day & mask).wrapping_add(1));

        // A flow that was idle has missed it.
        let until = due.plus(round.saturating_mul(2));
        if now >= until || !self.has_queue(rtt) || rtt.least() == 0 {
            return false;
        }
        // Less than the path seems to hold, since `least` may include a queue.
        let pipe = scale(size, rtt.least(), round);
        self.phase = Phase::Draining {
            size: scale(pipe, 3, 4).max(PACKET),
            emptied: due.plus(round),
            until,
            shortest: round,
        };
        true
    }

    /// Looks at the latest sample. Returns `true` if a drain has made it useless to the window.
    #[inline]
    pub(super) fn takes(&mut self, timed: &Timed, rtt: &mut Rtt, now: Instant) -> bool {
        let least = mem::replace(&mut self.previous_least, rtt.least());
        match &mut self.phase {
            Phase::Idle => return false,
            Phase::Refilling => self.phase = Phase::Idle,
            Phase::Draining {
                size,
                emptied,
                until,
                shortest,
            } => {
                if rtt.latest() < least.saturating_sub(least >> 3) {
                    *size = (*size >> 1).max(PACKET);
                }
                *shortest = rtt.latest().min(*shortest);
                if timed.sent >= *emptied && now >= *until {
                    let shortest = *shortest;
                    self.end(shortest, rtt);
                }
            }
        }
        true
    }

    fn end(&mut self, shortest: u64, rtt: &mut Rtt) {
        self.phase = Phase::Refilling;
        let is_steady = shortest.abs_diff(mem::replace(&mut self.left, shortest)) < shortest >> 8;
        self.steady_drains = match is_steady {
            true => self.steady_drains.saturating_add(1),
            false => 0,
        };
        if shortest < rtt.least() || self.steady_drains >= STEADY_DRAINS {
            rtt.set_least(shortest);
        }
        rtt.set_base(shortest.min(rtt.least().saturating_add(MAX_CONTESTED_DELAY)));
    }
}
