// SPDX-License-Identifier: GPL-2.0

//! Spares a process the doorbells that would change nothing, and finds the WQEs that had none.
//!
//! A hush begins as a doorbell leaves the QP busy. While it lasts, the ring is looked at after each
//! pass, and at each kick between passes. It ends when nothing is sure to bring another, or with a
//! pass that found nothing to do: a process that only moves its index gets two passes for each call.

use super::schedule::{
    Outcome,
    Schedule,
    Step, //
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
const CAUGHT_UP: usize = offset_of!(RingHeader, caught_up);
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Every post rings.
    Open,
    /// The thread that rang is doing the pass, and so cannot post. A hush would only cost it time.
    Rung,
    Hushed,
}

/// The doorbell of a send ring whose process heeds its word.
pub(crate) struct Bell {
    ring: Arc<Shared>,
    mask: u32,
    /// During a hush, the schedule knows of all WQEs before this index.
    seen: u32,
    phase: Phase,
}

impl Bell {
    pub(crate) fn new(ring: Arc<Shared>, mask: u32) -> Self {
        Self {
            ring,
            mask,
            seen: 0,
            phase: Phase::Open,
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

    /// Comes before each question to `schedule`. Says whether [`hush`](Self::hush) must follow that.
    #[inline(always)]
    pub(crate) fn listen(&mut self, schedule: &mut Schedule, visit: Visit<'_>) -> bool {
        match (self.phase, visit) {
            // It brings a pass, for whatever is there.
            (Phase::Open | Phase::Rung, Visit::Doorbell) => {
                (self.phase, self.seen) = (Phase::Rung, self.header().index());
                if self.ring.word::<CAUGHT_UP>().get() != 0 {
                    schedule.note_caught_up();
                }
            }
            (Phase::Rung, Visit::Pass(outcome)) if outcome.wqes > 0 || outcome.is_held_back => {
                self.seen = outcome.fetched_to;
            }
            (Phase::Rung, Visit::Pass(_)) => self.phase = Phase::Open,
            (Phase::Open, _) => {}
            // The end of that pass will listen.
            (_, Visit::Other) if schedule.is_in_pass() => return false,
            _ => self.find_unannounced(schedule, visit),
        }
        self.phase != Phase::Open
    }

    #[inline(never)]
    fn find_unannounced(&mut self, schedule: &mut Schedule, visit: Visit<'_>) {
        let index = self.header().listen();
        let posted = index.wrapping_sub(mem::replace(&mut self.seen, index)) & self.mask;
        let unannounced = match visit {
            Visit::Doorbell => {
                // Only one that cannot wait rings now.
                schedule.note_caught_up();
                posted.saturating_sub(1)
            }
            Visit::Pass(outcome) if outcome.is_held_back => 0,
            // The WQEs that it has retired can make room for a whole lap of the index.
            Visit::Pass(outcome) if outcome.wqes > 0 => {
                posted.max(u32::from(index != outcome.fetched_to))
            }
            Visit::Pass(_) => {
                self.phase = Phase::Open;
                posted
            }
            Visit::Other => posted,
        };
        if unannounced > 0 {
            schedule.note_unannounced(unannounced);
        }
    }

    /// Comes after a question whose answer was `step`.
    #[inline]
    pub(crate) fn hush(&mut self, schedule: &Schedule, step: Step) {
        if schedule.needs_doorbell() {
            self.phase = Phase::Open;
        } else if (self.phase, step) != (Phase::Rung, Step::Pass) {
            self.phase = Phase::Hushed;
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
