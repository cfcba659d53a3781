// SPDX-License-Identifier: GPL-2.0

//! On a path that reorders packets, a gap gets a round trip to fill by itself.

use super::Sequence;
use crate::transport::Instant;

/// The real losses in a row after which gaps are repaired at once again.
const MAX_CREDIT: u8 = 4;

#[derive(Default)]
pub(in crate::transport::requester) struct Reordering {
    credit: u8,
    /// The gaps before this have had their time.
    overdue: Sequence,
    /// Those before this will have had it by then.
    waiting: Option<(Sequence, Instant)>,
}

impl Reordering {
    pub(in crate::transport::requester) fn is_likely(&self) -> bool {
        self.credit > 0
    }

    pub(in crate::transport::requester) fn deadline(&self) -> Option<Instant> {
        self.waiting.map(|(_, deadline)| deadline)
    }

    #[inline]
    pub(super) fn expire(&mut self, now: Instant) {
        if let Some((end, _)) = self.waiting.take_if(|(_, deadline)| *deadline <= now) {
            self.overdue = end;
        }
    }

    /// Notes a gap that was filled by a packet which was only late.
    pub(in crate::transport::requester) fn note_late(&mut self) {
        self.credit = self.credit.saturating_add(1).min(MAX_CREDIT);
    }

    /// Notes a gap that is being repaired.
    pub(super) fn note_loss(&mut self) {
        self.credit = self.credit.saturating_sub(1);
    }

    /// Whether the gap at `start` has had its time. If not, those before `end` have until `deadline`.
    pub(super) fn is_overdue(&mut self, start: Sequence, end: Sequence, deadline: Instant) -> bool {
        let is_overdue = start < self.overdue;
        if !is_overdue {
            self.waiting.get_or_insert((end, deadline));
        }
        is_overdue
    }
}
