// SPDX-License-Identifier: GPL-2.0

//! Spares a process the doorbells that would change nothing, and finds the WQEs that had none.
//!
//! A hush begins at a doorbell. While it lasts, the ring is looked at before each question to the
//! schedule. It ends when nothing is sure to bring another, or with a pass that found nothing to
//! do: a process that only moves its index gets two passes for each system call.

use super::schedule::{
    Outcome,
    Schedule, //
};
use crate::abstractions::{
    barrier::smp_mb,
    memory::Shared, //
};
use crate::driver::uapi::{
    doorbell::{
        Doorbell,
        Hush, //
    },
    layout::RingHeader,
    word::Word, //
};
use core::mem::{
    self,
    offset_of, //
};
use kernel::sync::{
    atomic::{
        Atomic,
        Relaxed,
        Release, //
    },
    Arc, //
};

const WORD: usize = offset_of!(RingHeader, doorbell);
const PRODUCER: usize = offset_of!(RingHeader, producer_index);

impl Word for Atomic<u32> {
    #[inline]
    fn get(&self) -> u32 {
        self.load(Relaxed)
    }

    #[inline]
    fn set(&self, value: u32) {
        self.store(value, Relaxed);
    }

    #[inline]
    fn set_release(&self, value: u32) {
        self.store(value, Release);
    }

    #[inline]
    fn replace(&self, value: u32) -> u32 {
        self.xchg(value, Relaxed)
    }

    #[inline]
    fn full_barrier() {
        smp_mb();
    }
}

/// Why the schedule is asked.
#[derive(Clone, Copy)]
pub(crate) enum Visit<'a> {
    Doorbell,
    Pass(&'a Outcome),
    Other,
}

/// The doorbell of a send ring whose process heeds its word.
pub(crate) struct Bell {
    ring: Arc<Shared>,
    mask: u32,
    /// During a hush, the schedule knows of all WQEs before this index.
    seen: u32,
    is_hushed: bool,
}

impl Bell {
    pub(crate) fn new(ring: Arc<Shared>, mask: u32) -> Self {
        Self {
            ring,
            mask,
            seen: 0,
            is_hushed: false,
        }
    }

    #[inline]
    fn header(&self) -> Doorbell<'_, Atomic<u32>> {
        Doorbell {
            word: self.ring.word::<WORD>(),
            producer: self.ring.word::<PRODUCER>(),
            mask: self.mask,
        }
    }

    /// Comes before each question to `schedule`.
    #[inline(never)]
    pub(crate) fn listen(&mut self, schedule: &mut Schedule, visit: Visit<'_>) {
        if !self.is_hushed && !matches!(visit, Visit::Doorbell) {
            return;
        }
        let index = self.header().listen();
        let posted = index.wrapping_sub(mem::replace(&mut self.seen, index)) & self.mask;
        let unannounced = match visit {
            // It brings a pass, for whatever is there.
            Visit::Doorbell if !mem::replace(&mut self.is_hushed, true) => 0,
            Visit::Doorbell => posted.saturating_sub(1),
            Visit::Pass(outcome) if outcome.is_held_back => 0,
            Visit::Pass(outcome) => {
                self.is_hushed = outcome.wqes > 0;
                // The WQEs that the pass has retired can make room for a whole lap of the index.
                posted.max(u32::from(self.is_hushed && index != outcome.fetched_to))
            }
            Visit::Other => posted,
        };
        if unannounced > 0 {
            schedule.note_unannounced(unannounced);
        }
    }

    /// Comes after each.
    #[inline(never)]
    pub(crate) fn hush(&mut self, schedule: &Schedule) {
        self.is_hushed = self.is_hushed && !schedule.needs_doorbell();
        if self.is_hushed {
            let hush = schedule.room_in_batch().map_or(Hush::All, Hush::Batch);
            self.header().hush(hush, self.seen);
        }
    }
}

impl Drop for Bell {
    /// The process may outlive its device, and learns of that from its doorbell.
    fn drop(&mut self) {
        self.header().listen();
    }
}
