// SPDX-License-Identifier: GPL-2.0

//! How far apart losses are, which tells those of a full queue from those of a bad link.

use super::Sequence;
use core::mem;

/// A path counts as no cleaner than one loss in this many packets, so that a change shows soon.
const MAX_DISTANCE: u32 = 1 << 14;

/// Losses that come closer than this, on average, are not put down to a bad link.
const MIN_DISTANCE: u32 = 8;

/// Nor is one that comes this many times sooner than usual.
const SURPRISE: u32 = 128;

/// The average has a fraction of this many bits, and is over as many losses as they can count.
const SHIFT: u32 = 4;

#[derive(Default)]
pub(super) struct Losses {
    /// The end of what was last repaired.
    end: Sequence,
    /// Zero before the first loss.
    average: u32,
    was_repeated: bool,
}

impl Losses {
    pub(super) fn new(first: Sequence) -> Self {
        Self {
            end: first,
            ..Self::default()
        }
    }

    /// The packets from one loss to the next, on average.
    pub(super) fn distance(&self) -> u32 {
        self.average >> SHIFT
    }

    /// Notes that all before `end` has been repaired, or had no need.
    pub(super) fn pass(&mut self, end: Sequence) {
        self.end = self.end.max(end);
    }

    /// Notes a missing request. Returns `true` if it is the second in a row to have gone twice.
    pub(super) fn note_repeat(&mut self, start: Sequence) -> bool {
        let was_repeated = start < self.end;
        mem::replace(&mut self.was_repeated, was_repeated) && was_repeated
    }

    /// Notes a gap. Returns `true` if it suggests a queue that overflows.
    pub(super) fn note(&mut self, start: Sequence, end: Sequence) -> bool {
        if start < self.end {
            return false;
        }
        let (usual, distance) = (self.distance(), start.since(self.end).saturating_add(1));
        let distance = distance.min(MAX_DISTANCE);
        self.end = end;
        self.average = match self.average {
            0 => distance.max(4 * MIN_DISTANCE) << SHIFT,
            average => average.wrapping_sub(usual).saturating_add(distance),
        };
        distance.saturating_mul(SURPRISE) < usual || self.distance() < MIN_DISTANCE
    }
}
