// SPDX-License-Identifier: GPL-2.0

//! One direction of a bottleneck: a queue that drops its tail, a link, and a delay.

use crate::{happens, SECOND};
use fastrand::Rng;
use std::ops::Range;

/// Times are in nanoseconds, and sizes in bytes.
#[derive(Clone, Debug, Default)]
pub struct Path {
    pub bits_per_second: u64,
    pub one_way: u64,
    pub queue: u64,
    /// The queue length above which packets get an ECN mark.
    pub mark_above: Option<u64>,
    /// The probability that a packet begins a burst of losses, and the packets in one.
    pub loss: f64,
    pub loss_burst: u32,
    /// The probability that a packet skips the queue and the delay, as with netem's `reorder`.
    pub reordering: f64,
    /// When the link has a tenth of its rate.
    pub slow: Range<u64>,
}

impl Path {
    fn rate(&self, now: u64) -> u64 {
        self.bits_per_second / if self.slow.contains(&now) { 10 } else { 1 }
    }

    /// The bytes that the link can carry in a period.
    pub(super) fn capacity(&self, period: Range<u64>) -> f64 {
        let slow =
            (self.slow.end.min(period.end)).saturating_sub(self.slow.start.max(period.start));
        let time = (period.end - period.start) as f64 - 0.9 * slow as f64;
        self.bits_per_second as f64 / 8.0 * time / SECOND as f64
    }
}

pub(super) enum Fate {
    Lost,
    Overtakes,
    Arrives { time: u64, is_marked: bool },
}

#[derive(Default)]
pub(super) struct Port {
    /// When the link will have sent all that it has taken, in picoseconds.
    idle_at: u64,
    losses_left: u32,
}

impl Port {
    /// How long a packet would wait now.
    pub(super) fn wait(&self, now: u64) -> u64 {
        (self.idle_at / 1000).saturating_sub(now)
    }

    pub(super) fn carry(&mut self, path: &Path, bytes: u64, now: u64, rng: &mut Rng) -> Fate {
        if self.losses_left == 0 && happens(rng, path.loss) {
            self.losses_left = path.loss_burst.max(1);
        }
        if self.losses_left > 0 {
            self.losses_left -= 1;
            return Fate::Lost;
        }
        let start = self.idle_at.max(now * 1000);
        let picoseconds_per_byte = 8000 * SECOND / path.rate(start / 1000);
        let queued = (start - now * 1000) / picoseconds_per_byte;
        if queued + bytes > path.queue {
            return Fate::Lost;
        }
        self.idle_at = start + bytes * picoseconds_per_byte;
        if happens(rng, path.reordering) {
            return Fate::Overtakes;
        }
        Fate::Arrives {
            time: self.idle_at / 1000 + path.one_way,
            is_marked: path.mark_above.is_some_and(|mark| queued > mark),
        }
    }
}
