// SPDX-License-Identifier: GPL-2.0

//! The measurement of the round-trip time. One packet is timed at once, so each sample ends a round.

use super::sequence::Sequence;
use crate::transport::Instant;
use core::mem;

/// A packet that is being timed.
#[derive(Clone, Copy)]
pub(super) struct Timed {
    pub(super) sequence: Sequence,
    pub(super) sent: Instant,
    /// The size of the window then.
    pub(super) window: u32,
    pub(super) is_repeat: bool,
}

#[derive(Default)]
pub(super) struct Rtt {
    timed: Option<Timed>,
    smoothed: u64,
    variation: u64,
    latest: u64,
    recent: u64,
    longer: u64,
    base: u64,
    least: u64,
    /// There has been more than one sample. The first may include a timeout.
    is_settled: bool,
}

impl Rtt {
    /// Zero before the first measurement, as are the others.
    pub(super) fn smoothed(&self) -> u64 {
        self.smoothed
    }

    pub(super) fn latest(&self) -> u64 {
        self.latest
    }

    /// The latest, but no longer than those before it, since a busy CPU can stretch any one.
    pub(super) fn recent(&self) -> u64 {
        self.recent
    }

    /// The longer of the last two.
    pub(super) fn longer(&self) -> u64 {
        self.longer
    }

    /// The round trip when nothing of ours waits in a queue.
    pub(super) fn base(&self) -> u64 {
        self.base
    }

    pub(super) fn set_base(&mut self, base: u64) {
        self.base = base;
    }

    /// The round trip with nothing in any queue, as far as that has been seen.
    pub(super) fn least(&self) -> u64 {
        self.least
    }

    pub(super) fn set_least(&mut self, least: u64) {
        self.least = least;
    }

    /// A time that few answers exceed, with a margin of at least `margin`.
    pub(super) fn bound(&self, margin: u64) -> u64 {
        self.smoothed
            .saturating_add(self.variation.saturating_mul(4).max(margin))
    }

    /// Whether the round trip is mostly distance, and not queue.
    pub(super) fn is_distant(&self) -> bool {
        self.base > self.smoothed >> 1
    }

    /// Whether no answer can come within `time`, even if `least` has some queue in it.
    pub(super) fn is_too_short(&self, time: u64) -> bool {
        let least = match self.least {
            0 => self.recent,
            least => least.min(self.recent),
        };
        time < least >> 1
    }

    /// Whether a new packet should be timed. Until there is a measurement, one that `is_prompt` to
    /// be answered is not insisted on: nothing is probed without one.
    pub(super) fn wants(&self, is_prompt: bool) -> bool {
        self.timed.is_none() && (is_prompt || self.smoothed == 0)
    }

    pub(super) fn time(&mut self, timed: Timed) {
        self.timed = Some(timed);
    }

    /// Forgets the timed packet, whose answer would now include the repair of a loss.
    pub(super) fn cancel(&mut self) {
        self.timed = None;
    }

    /// Takes the timed packet, if `executed` has passed it.
    #[inline]
    pub(super) fn take_answered(&mut self, executed: Sequence) -> Option<Timed> {
        self.timed.take_if(|timed| timed.sequence < executed)
    }

    /// Adds the sample of a packet that is answered `now`. Returns `false` if it is a repeat, and
    /// that is so soon that the answer must be to an earlier copy.
    #[inline]
    pub(super) fn measure(&mut self, timed: &Timed, now: Instant) -> bool {
        let sample = now.since(timed.sent).max(1);
        if timed.is_repeat && self.is_too_short(sample) {
            return false;
        }
        let previous = mem::replace(&mut self.latest, sample);
        self.recent = match previous {
            0 => sample,
            _ => previous.max(self.smoothed).min(sample),
        };
        self.smooth(sample);
        self.is_settled = previous != 0;
        self.longer = previous.max(sample);
        // Two samples must agree, since one can be cut short by reordering.
        if !timed.is_repeat && (self.base == 0 || self.longer < self.base) {
            self.base = self.longer;
            if self.least == 0 || self.base < self.least {
                self.least = self.base;
            }
        }
        true
    }

    /// Adds a sample to the averages, with TCP's weights of an eighth and a quarter.
    fn smooth(&mut self, sample: u64) {
        if self.smoothed == 0 || !self.is_settled && sample < self.smoothed >> 1 {
            (self.smoothed, self.variation) = (sample, sample >> 1);
            return;
        }
        let error = self.smoothed.abs_diff(sample);
        self.variation =
            (self.variation.saturating_sub(self.variation >> 2)).saturating_add(error >> 2);
        self.smoothed =
            (self.smoothed.saturating_sub(self.smoothed >> 3)).saturating_add(sample >> 3);
    }
}
