// SPDX-License-Identifier: GPL-2.0

//! The lock of a queue. The extended calls hold it from one call to another.

use std::cell::UnsafeCell;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Relaxed, Release},
};

/// How often a waiter looks before it gives its CPU away, perhaps to the holder.
const SPINS: u32 = 128;

pub(super) struct Lock<T> {
    is_held: AtomicBool,
    is_needed: bool,
    value: UnsafeCell<T>,
}

impl<T> Lock<T> {
    /// With `has_one_thread`, it does nothing: the program must have promised that.
    pub(super) unsafe fn new(value: T, has_one_thread: bool) -> Self {
        Self {
            is_held: AtomicBool::new(false),
            is_needed: !has_one_thread,
            value: value.into(),
        }
    }

    #[inline]
    pub(super) fn try_acquire(&self) -> bool {
        !self.is_needed || !self.is_held.swap(true, Acquire)
    }

    #[inline]
    pub(super) fn acquire(&self) {
        if !self.try_acquire() {
            self.wait();
        }
    }

    #[cold]
    fn wait(&self) {
        loop {
            for _ in 0..SPINS {
                if !self.is_held.load(Relaxed) && !self.is_held.swap(true, Acquire) {
                    return;
                }
                std::hint::spin_loop();
            }
            std::thread::yield_now();
        }
    }

    /// The caller must hold the lock, and have no other reference to the value.
    #[inline]
    #[allow(clippy::mut_from_ref)]
    pub(super) unsafe fn held(&self) -> &mut T {
        &mut *self.value.get()
    }

    /// The caller must hold the lock.
    #[inline]
    pub(super) unsafe fn release(&self) {
        self.is_held.store(false, Release);
    }

    /// `action` must not take this lock.
    #[inline]
    pub(super) unsafe fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        self.acquire();
        let outcome = action(self.held());
        self.release();
        outcome
    }
}
