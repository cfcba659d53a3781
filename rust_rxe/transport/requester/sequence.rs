// SPDX-License-Identifier: GPL-2.0

//! Sequence numbers that do not wrap, and sets of them.

use crate::wire::Psn;

/// A PSN, extended so that it has an order. One message can take half of all PSNs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sequence(u64);

impl Sequence {
    pub(super) fn new(psn: Psn) -> Self {
        Self(psn.get().into())
    }

    pub(super) fn psn(self) -> Psn {
        // CAST: A PSN is the low bits.
        Psn::new(self.0 as u32)
    }

    pub(super) fn plus(self, count: u32) -> Self {
        Self(self.0.wrapping_add(count.into()))
    }

    pub(super) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// The packets from `earlier` up to this one, or zero if it is not earlier.
    pub(super) fn since(self, earlier: Self) -> u32 {
        u32::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(u32::MAX)
    }
}

const WORDS: usize = 16;

/// A set of sequence numbers that all lie within [`Marks::SPAN`] of each other.
#[derive(Default)]
pub(super) struct Marks([u64; WORDS]);

impl Marks {
    pub(super) const SPAN: u32 = WORDS as u32 * u64::BITS;

    fn locate(sequence: Sequence) -> (usize, u64) {
        // CAST: Only the low bits are used.
        ((sequence.0 >> 6) as usize % WORDS, 1 << (sequence.0 & 63))
    }

    pub(super) fn contains(&self, sequence: Sequence) -> bool {
        let (word, bit) = Self::locate(sequence);
        self.0.get(word).is_some_and(|word| word & bit != 0)
    }

    pub(super) fn insert(&mut self, sequence: Sequence) {
        let (word, bit) = Self::locate(sequence);
        if let Some(word) = self.0.get_mut(word) {
            *word |= bit;
        }
    }

    /// Returns whether `sequence` was in the set.
    pub(super) fn remove(&mut self, sequence: Sequence) -> bool {
        let present = self.contains(sequence);
        let (word, bit) = Self::locate(sequence);
        if let Some(word) = self.0.get_mut(word) {
            *word &= !bit;
        }
        present
    }

    /// The lowest member from `start` up to `end`, or else `end`.
    pub(super) fn first_in(&self, start: Sequence, end: Sequence) -> Sequence {
        let limit = end.min(start.plus(Self::SPAN));
        let mut at = start;
        while at < limit {
            let (word, bit) = Self::locate(at);
            let ahead = self.0.get(word).map_or(0, |word| word & bit.wrapping_neg());
            // Without a member, this leads to the next word.
            at = at.plus(ahead.trailing_zeros().wrapping_sub(bit.trailing_zeros()));
            if ahead != 0 && at < limit {
                return at;
            }
        }
        end
    }
}
