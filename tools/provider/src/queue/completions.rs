// SPDX-License-Identifier: GPL-2.0

//! The ring of a CQ.

use super::ring::Ring;
use crate::errno::Result;
use crate::sys::Mapped;
use crate::uapi::{
    arming,
    layout::{CompletionEntry, CompletionTimes, Plain},
};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const ENTRY: usize = size_of::<CompletionEntry>();

/// How often a poll has taken a CQ's last entry. A poster that has just done so is likely to wait
/// for its next request, which then should not wait for others.
#[derive(Default)]
pub(crate) struct Drains(AtomicU32);

impl Drains {
    #[inline]
    pub(crate) fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

pub(crate) struct Completions {
    ring: Ring<ENTRY>,
}

impl Completions {
    pub(crate) fn new(memory: Mapped) -> Result<Self> {
        Ring::new(memory).map(|ring| Self { ring })
    }

    /// Frees the slots before `index`, of the entries that end at `end`.
    #[inline]
    fn release(&mut self, index: u32, end: u32, drains: &Drains) {
        self.ring.set_consumer(index);
        if index == end {
            drains.0.store(drains.get().wrapping_add(1), Relaxed);
        }
    }

    /// Moves the oldest entries to `places`, and counts them.
    #[inline]
    pub(crate) fn take(
        &mut self,
        places: &mut [MaybeUninit<[u8; ENTRY]>],
        drains: &Drains,
    ) -> usize {
        let (mut index, end) = (self.ring.consumer(), self.ring.producer());
        let mut count = 0;
        while index != end && count < places.len() {
            places[count].write(*self.ring.slot(index).0);
            index = self.ring.after(index);
            count += 1;
        }
        if count > 0 {
            self.release(index, end, drains);
        }
        count
    }

    /// Removes the oldest entry, after `read` has seen it and what follows it in its slot.
    #[inline]
    pub(crate) fn take_one(
        &mut self,
        drains: &Drains,
        read: impl FnOnce(&[u8], &[u8]),
    ) -> Option<()> {
        let (index, end) = (self.ring.consumer(), self.ring.producer());
        (index != end).then(|| {
            let (entry, tail) = self.ring.slot(index);
            read(entry, tail);
            self.release(self.ring.after(index), end, drains);
        })
    }

    /// Removes the entries of a QP. The rest close up towards the newest, since only the
    /// consumer's index is ours to move.
    pub(crate) fn forget(&mut self, qp: u32) {
        let (oldest, mut index) = (self.ring.consumer(), self.ring.producer());
        let mut kept = index;
        for _ in 0..self.ring.distance(oldest, index) {
            index = self.ring.before(index);
            let (&mut entry, tail) = self.ring.slot(index);
            if CompletionEntry::read(&entry).qp_num != qp {
                let times = CompletionTimes::read(tail);
                kept = self.ring.before(kept);
                let (place, tail) = self.ring.slot(kept);
                *place = entry;
                times.write(tail);
            }
        }
        self.ring.set_consumer(kept);
    }

    /// Asks for an event. If this returns `false`, it is to be asked for by the system call.
    #[inline]
    pub(crate) fn arm(&self, solicited_only: bool) -> bool {
        arming::arm(self.ring.arming(), solicited_only)
    }
}
