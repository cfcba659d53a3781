// SPDX-License-Identifier: GPL-2.0

//! Orders a peer's READs and atomics among its other requests, as this host's CPUs see them.
//!
//! `tools/ordering` compiles this file too.

use crate::abstractions::barrier::smp_mb;
use crate::transport;
use kernel::sync::atomic::{
    Atomic,
    Full,
    Relaxed,
    Release, //
};

/// Calls `copy`, which loads the payload of a READ response.
#[inline]
pub(super) fn read<R>(is_first: bool, copy: impl FnOnce() -> R) -> R {
    // Locks let a load pass an earlier store, but a READ may not pass a WRITE.
    if is_first {
        smp_mb();
    }
    copy()
}

/// Executes `operation`, and returns the word's earlier value.
pub(super) fn atomic(word: &Atomic<u64>, operation: transport::Atomic) -> u64 {
    match operation {
        transport::Atomic::FetchAdd(amount) => word.fetch_add(amount, Full),
        transport::Atomic::CompareSwap { compare, swap } => {
            // An exchange that fails orders nothing, and peers use one to read a word.
            smp_mb();
            let (Ok(seen) | Err(seen)) = word.cmpxchg(compare, swap, Relaxed);
            smp_mb();
            seen
        }
    }
}

/// Executes an ATOMIC WRITE.
pub(super) fn atomic_write(word: &Atomic<u64>, data: [u8; 8]) {
    word.store(u64::from_ne_bytes(data), Release);
}
