// SPDX-License-Identifier: GPL-2.0

//! The atomics in which `uapi` writes its hand-overs, as a process has them.

use crate::uapi::word::{ProcessWord, Word};
use std::sync::atomic::{
    fence, AtomicU32,
    Ordering::{Acquire, Relaxed, Release, SeqCst},
};

impl Word for AtomicU32 {
    fn get(&self) -> u32 {
        self.load(Relaxed)
    }

    fn set(&self, value: u32) {
        self.store(value, Relaxed);
    }

    fn set_release(&self, value: u32) {
        self.store(value, Release);
    }

    fn replace(&self, value: u32) -> u32 {
        self.swap(value, Relaxed)
    }

    fn full_barrier() {
        fence(SeqCst);
    }
}

impl ProcessWord for AtomicU32 {
    fn or_acquire(&self, bits: u32) -> u32 {
        self.fetch_or(bits, Acquire)
    }
}
