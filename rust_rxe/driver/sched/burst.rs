// SPDX-License-Identifier: GPL-2.0

//! Finds out when WQEs are posted faster than they can be sent one by one.
//!
//! A doorbell that sends its own WQE never lets a batch build up. So those of a burst wait. Every
//! time here is one that was measured on this QP.

use super::policy::BULK;
use core::mem;

/// How many early doorbells in a row start a burst.
const EARLY_DOORBELLS: u8 = 4;
/// The most doorbells that share a pass: as many short packets as GRO would merge.
const MAX_BATCH: u32 = 64;
/// The most that they may stand for: enough to make one thread switch a small part of their cost.
const BATCH_BYTES: u32 = 4 * BULK;

#[derive(Clone, Debug, Default)]
pub(super) struct Burst {
    early: u8,
    /// The CQ's mark when it was last found empty.
    cq_mark: Option<u32>,
    /// Since the last doorbell the peer has sent a request, or the poster has said that it may wait.
    pub(super) has_caught_up: bool,
    /// When the last turn that fetched WQEs ended, and how long it took.
    ended: u64,
    pub(super) took: u64,
    /// How many WQEs like the last fill a batch.
    pub(super) batch: u32,
}

impl Burst {
    /// Notes a doorbell behind `waiting` others, and says whether it can wait too.
    pub(super) fn defers(&mut self, cq_mark: Option<u32>, waiting: u32, now: u64) -> bool {
        let has_emptied_cq =
            cq_mark.is_some() && mem::replace(&mut self.cq_mark, cq_mark) != cq_mark;
        let has_caught_up = mem::take(&mut self.has_caught_up) || has_emptied_cq;
        // A poster that has caught up may be about to wait.
        let is_early =
            waiting > 0 || (!has_caught_up && now.saturating_sub(self.ended) < self.took);
        self.early = match self.early {
            early if is_early => early.saturating_add(1),
            // The poster may only have been preempted, so a burst that has paid off gets one more try.
            early if early > EARLY_DOORBELLS => EARLY_DOORBELLS,
            _ => 0,
        };
        !has_caught_up && self.early >= EARLY_DOORBELLS && waiting.saturating_add(1) < self.batch
    }

    /// Notes that a pass has fetched `wqes`, for `bytes` in all.
    pub(super) fn note_fetched(&mut self, wqes: u32, bytes: u32) {
        let average = bytes.checked_div(wqes).unwrap_or(0);
        self.batch = BATCH_BYTES
            .checked_div(average)
            .map_or(MAX_BATCH, |batch| batch.min(MAX_BATCH));
    }

    /// Notes a turn that has fetched some.
    pub(super) fn note_turn(&mut self, began: u64, ended: u64) {
        (self.ended, self.took) = (ended, ended.saturating_sub(began));
    }
}
