// SPDX-License-Identifier: GPL-2.0

//! Finds out when requests are posted faster than they can be sent one by one.
//!
//! A doorbell that sends its own request never lets a batch build up. So now and then a few
//! doorbells in quick succession are left to the worker, and that goes on while they share its
//! runs. Each try that fails doubles the wait for the next.

use crate::abstractions::time;
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};

/// The fewest and the most doorbells between two tries.
const MIN_INTERVAL: u32 = 16;
const MAX_INTERVAL: u32 = 1024;

/// How many doorbells in a row may get a run of their own: in a try, and once it has succeeded.
const TRY: u32 = 3;
const GRACE: u32 = 16;

/// The pause, in nanoseconds, that ends a burst.
const PAUSE: u64 = 2_000_000;

/// Racing doorbells can only make it misjudge.
pub(super) struct Burst {
    /// The doorbells until the next try. Zero during one.
    countdown: Atomic<u32>,
    interval: Atomic<u32>,
    credit: Atomic<u32>,
    last_rung: Atomic<u64>,
}

impl Burst {
    pub(super) fn new() -> Self {
        Self {
            countdown: Atomic::new(MIN_INTERVAL),
            interval: Atomic::new(MIN_INTERVAL),
            credit: Atomic::new(0),
            last_rung: Atomic::new(0),
        }
    }

    /// Counts a doorbell, and says whether to leave it to the worker.
    pub(super) fn defers(&self) -> bool {
        if let Some(left) = self.countdown.load(Relaxed).checked_sub(1) {
            self.countdown.store(left, Relaxed);
            if left == 0 {
                self.credit.store(TRY, Relaxed);
                self.last_rung.store(time::now(), Relaxed);
            }
            return false;
        }
        let is_prompt = self.is_prompt();
        if let Some(left) = self
            .credit
            .load(Relaxed)
            .checked_sub(1)
            .filter(|_| is_prompt)
        {
            self.credit.store(left, Relaxed);
            return true;
        }
        let interval = self.interval.load(Relaxed);
        self.countdown.store(interval, Relaxed);
        self.interval
            .store(interval.saturating_mul(2).min(MAX_INTERVAL), Relaxed);
        false
    }

    /// Times a doorbell, and says whether it follows the last without a pause.
    pub(super) fn is_prompt(&self) -> bool {
        let now = time::now();
        now.saturating_sub(self.last_rung.xchg(now, Relaxed)) < PAUSE
    }

    /// Notes that a doorbell found the worker called already.
    pub(super) fn note_shared_run(&self) {
        self.credit.store(GRACE, Relaxed);
        self.interval.store(MIN_INTERVAL, Relaxed);
    }
}
