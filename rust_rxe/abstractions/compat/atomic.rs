// SPDX-License-Identifier: GPL-2.0

//! What `kernel::sync::atomic` lacks before 7.1.

use crate::abstractions::read_once;
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};

/// An atomic `bool`, which orders nothing.
pub(crate) struct AtomicFlag(Atomic<u32>);

impl AtomicFlag {
    pub(crate) const fn new(value: bool) -> Self {
        Self(Atomic::new(value as u32))
    }

    #[inline]
    pub(crate) fn load(&self, _: Relaxed) -> bool {
        read(&self.0) != 0
    }

    #[inline]
    pub(crate) fn store(&self, value: bool, ordering: Relaxed) {
        self.0.store(value.into(), ordering);
    }
}

/// A load with no ordering. That of `Atomic` is, on every series, a call to C.
#[inline]
pub(crate) fn read(value: &Atomic<u32>) -> u32 {
    // SAFETY: The pointer is to a live, aligned word. `atomic_read` is this same `READ_ONCE()`.
    unsafe { read_once(value.as_ptr()) }
}

/// Subtracts one, with no ordering. It stands in for `fetch_sub`.
#[inline]
pub(crate) fn decrement(count: &Atomic<u32>) {
    // Atomic addition wraps.
    count.add(1u32.wrapping_neg(), Relaxed);
}
