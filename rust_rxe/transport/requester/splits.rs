// SPDX-License-Identifier: GPL-2.0

//! Where the outstanding READs have been cut into parts. A repeat has to keep those bounds.

use super::sequence::Sequence;
use crate::wire::Psn;

/// The PSNs at which a part ends and its READ goes on, oldest first.
#[derive(Default)]
pub(super) struct Splits {
    psns: [Psn; Self::CAPACITY as usize],
    len: u8,
}

impl Splits {
    pub(super) const CAPACITY: u8 = 32;

    pub(super) fn is_full(&self) -> bool {
        self.len >= Self::CAPACITY
    }

    /// Adds one that is later than all others.
    pub(super) fn push(&mut self, split: Sequence) {
        if let Some(psn) = self.psns.get_mut(usize::from(self.len)) {
            *psn = split.psn();
            self.len = self.len.wrapping_add(1);
        }
    }

    /// Removes the oldest.
    pub(super) fn pop(&mut self) {
        self.len = self.len.saturating_sub(1);
        for index in 0..usize::from(self.len) {
            if let Some([psn, next, ..]) = self.psns.get_mut(index..) {
                *psn = *next;
            }
        }
    }

    /// The first that is later than `sequence`. All are later than `acked`.
    #[inline]
    pub(super) fn after(&self, sequence: Sequence, acked: Sequence) -> Option<Sequence> {
        let psns = self.psns.iter().take(self.len.into());
        psns.map(|psn| acked.plus(psn.since(acked.psn())))
            .find(|&split| split > sequence)
    }
}
