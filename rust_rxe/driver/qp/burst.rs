// SPDX-License-Identifier: GPL-2.0

//! Finds out when a process posts small requests faster than they can be sent one by one.
//!
//! Each doorbell sends its own request, so such a process never lets a batch build up. Its
//! doorbells are left to the worker, for as long as that finds several requests at a time.

use crate::transport::Instant;

/// How many unsignalled requests in a row make a burst.
const STREAK: u8 = 16;

/// How many runs in a row may find a single request before the burst is over.
const GRACE: u8 = 4;

/// The pause, in nanoseconds, that ends a burst.
const PAUSE: u64 = 500_000;

#[derive(Default)]
pub(super) struct Burst {
    streak: u8,
    /// How many requests this run has fetched.
    fetched: u8,
    /// The last of them is signalled, so the process may be waiting for it.
    is_awaited: bool,
    until: Instant,
}

impl Burst {
    pub(super) fn note_post(&mut self, signalled: bool) {
        self.fetched = self.fetched.saturating_add(1);
        self.is_awaited = signalled;
    }

    /// Notes a request of the peer's. In a conversation, each message is waited for.
    pub(super) fn note_answer(&mut self) {
        self.streak = 0;
    }

    /// Ends a run. If it fetched anything, returns the time until which doorbells go to the worker.
    pub(super) fn end_run(&mut self, now: Instant) -> Option<Instant> {
        let is_prompt = now < self.until;
        self.streak = match (core::mem::take(&mut self.fetched), self.streak) {
            (0, _) => return None,
            (2.., STREAK..) => STREAK + GRACE,
            (_, STREAK) => 0,
            (_, STREAK..) if is_prompt => self.streak.saturating_sub(1),
            _ if is_prompt && !self.is_awaited => self.streak.saturating_add(1),
            _ => 0,
        };
        self.until = Instant(now.0.saturating_add(PAUSE));
        Some(if self.streak >= STREAK {
            self.until
        } else {
            Instant(0)
        })
    }
}
