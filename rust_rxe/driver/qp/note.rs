// SPDX-License-Identifier: GPL-2.0

//! How work reaches the owner of a queue pair. `tools/ordering` compiles this file too.

use crate::abstractions::barrier::smp_mb;
use kernel::sync::atomic::{
    Atomic,
    Full,
    Relaxed, //
};

/// How many runs an owner does for others' notes before it calls the worker.
const ROUNDS: usize = 4;

/// Says that there is work that no run has seen yet.
pub(super) struct Note(Atomic<u32>);

impl Note {
    pub(super) fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// Asks for a run that sees all that the caller has stored. Unless the caller is the owner, it
    /// tries the lock next.
    pub(super) fn leave(&self) {
        // A lock that is tried in vain orders nothing.
        self.0.xchg(1, Full);
    }

    /// Calls `run`, lets go of `ownership`, and does so again for the notes left meanwhile. `run`
    /// says whether it has left work, and so does the result.
    pub(super) fn serve<G>(
        &self,
        mut ownership: G,
        try_lock: impl Fn() -> Option<G>,
        mut run: impl FnMut(&mut G) -> bool,
    ) -> bool {
        for round in 1..=ROUNDS {
            self.0.xchg(0, Full);
            let has_more = run(&mut ownership);
            drop(ownership);
            // Either we see a note, or its writer finds the lock free.
            smp_mb();
            let is_wanted = self.0.load(Relaxed) != 0;
            if has_more || (is_wanted && round == ROUNDS) {
                return true;
            }
            match is_wanted.then(&try_lock).flatten() {
                Some(again) => ownership = again,
                None => break,
            }
        }
        false
    }
}
