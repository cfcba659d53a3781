// SPDX-License-Identifier: GPL-2.0

//! The measurement of the round-trip time.

use super::sequence::Sequence;
use crate::transport::{
    time::MILLISECOND,
    Instant, //
};
use core::mem;

/// The delay that batching and scheduling add to a path on which nothing queues.
const NOISE: u64 = 2 * MILLISECOND;

/// How much longer than that of an empty path the round trip has become.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Queueing {
    #[default]
    None,
    /// The path is full.
    Some,
    /// More waits in queues than is on its way.
    Much,
}

#[derive(Default)]
pub(super) struct Rtt {
    /// The one packet that is being timed.
    timed: Option<(Sequence, Instant)>,
    smoothed: u64,
    variation: u64,
    latest: u64,
    /// The round trip of the empty path. Zero until it has been measured twice.
    base: u64,
}

impl Rtt {
    /// Zero before the first measurement.
    pub(super) fn smoothed(&self) -> u64 {
        self.smoothed
    }

    pub(super) fn base(&self) -> u64 {
        self.base
    }

    /// A time that few answers exceed.
    pub(super) fn bound(&self) -> u64 {
        self.smoothed
            .saturating_add(self.variation.saturating_mul(4))
    }

    /// The longest round trip that does not point to a queue.
    pub(super) fn unqueued(&self) -> u64 {
        self.base.saturating_add(self.base >> 2).max(NOISE)
    }

    /// Notes a new packet. Until there is a measurement, one that `is_prompt` to be answered is not
    /// insisted on: nothing is probed without one, and too long a time does no harm.
    pub(super) fn time(&mut self, sequence: Sequence, is_prompt: bool, now: Instant) {
        if is_prompt || self.smoothed == 0 {
            self.timed.get_or_insert((sequence, now));
        }
    }

    /// Forgets the timed packet, whose answer would now include the repair of a loss, unless it is
    /// to give the first measurement.
    pub(super) fn cancel(&mut self) {
        if self.smoothed != 0 {
            self.forget();
        }
    }

    /// Forgets the timed packet.
    pub(super) fn forget(&mut self) {
        self.timed = None;
    }

    /// Measures, if `executed` has passed the timed packet. That happens once in a round trip.
    pub(super) fn measure(&mut self, executed: Sequence, now: Instant) -> Option<Queueing> {
        let (_, sent) = self.timed.take_if(|(sequence, _)| *sequence < executed)?;
        let sample = now.since(sent).max(1);
        self.smooth(sample);

        // Two samples must agree, since one can be cut short by reordering or stretched by a stall.
        let previous = mem::replace(&mut self.latest, sample);
        let longer = previous.max(sample);
        if previous != 0 && (self.base == 0 || longer < self.base) {
            self.base = longer;
        }
        // Packets leave in bursts, so a long path is kept full only by twice what it holds.
        let full = self.base.saturating_mul(2).max(NOISE).saturating_add(NOISE);
        Some(match previous.min(sample) {
            shorter if shorter > full.saturating_mul(2) => Queueing::Much,
            shorter if shorter > full => Queueing::Some,
            _ => Queueing::None,
        })
    }

    /// Takes the path as it is now for the empty one.
    pub(super) fn rebase(&mut self) {
        self.base = self.smoothed;
    }

    /// Adds a sample to the averages, with TCP's weights of an eighth and a quarter.
    pub(super) fn smooth(&mut self, sample: u64) {
        if self.smoothed == 0 {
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
