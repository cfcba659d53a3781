// SPDX-License-Identifier: GPL-2.0

//! A home for the target of C callbacks that are given no context pointer.
//!
//! `global_lock!` would hold a lock during each callback, and some sleep or wait for each other.

use core::cell::UnsafeCell;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        Arc,
    },
};

/// A static place for one `Arc<T>`.
///
/// # Invariants
///
/// Only the caller of `set` that turned `taken` on writes `value`.
pub(super) struct Singleton<T: ?Sized> {
    taken: Atomic<u32>,
    value: UnsafeCell<Option<Arc<T>>>,
}

// SAFETY: The contracts of `get` and `clear` keep readers and the one writer apart.
unsafe impl<T: ?Sized + Send + Sync> Sync for Singleton<T> {}

impl<T: ?Sized> Singleton<T> {
    pub(super) const fn new() -> Self {
        Self {
            taken: Atomic::new(0),
            value: UnsafeCell::new(None),
        }
    }

    /// Stores `value`, or fails with `EBUSY` if the place is taken.
    pub(super) fn set(&self, value: Arc<T>) -> Result {
        self.taken.cmpxchg(0, 1, Acquire).map_err(|_| EBUSY)?;
        // SAFETY: We are the one writer, and no reader may start before we return.
        unsafe { *self.value.get() = Some(value) };
        Ok(())
    }

    /// # Safety
    ///
    /// A successful `set` must happen before the call, and `clear` after the last use of its result.
    pub(super) unsafe fn get(&self) -> Option<&Arc<T>> {
        // SAFETY: By the caller's promise nothing writes the value.
        unsafe { (*self.value.get()).as_ref() }
    }

    /// # Safety
    ///
    /// The caller must have `set` the value, and no result of `get` may be in use.
    pub(super) unsafe fn clear(&self) {
        // SAFETY: By the caller's promise this is the only access.
        unsafe { *self.value.get() = None };
        self.taken.store(0, Release);
    }
}
