// SPDX-License-Identifier: GPL-2.0

//! A spinlock for any context, which `kernel::sync` lacks before 7.3.

use crate::abstractions::bindings;
use kernel::{
    ffi::c_char,
    sync::lock::{
        spinlock::SpinLockBackend,
        Backend,
        Lock, //
    },
};

/// A spinlock that disables interrupts. They stay off until the CPU has released its last one.
pub(crate) type SpinLockIrq<T> = Lock<T, SpinLockIrqBackend>;

/// Creates a [`SpinLockIrq`] initialiser with a lock class of its own.
macro_rules! new_spinlock_irq {
    ($inner:expr) => {
        $crate::abstractions::compat::lock::SpinLockIrq::new(
            $inner,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_spinlock_irq;

/// The backend of [`SpinLockIrq`].
pub(crate) struct SpinLockIrqBackend;

// SAFETY: A `spinlock_t` gives mutual exclusion, and `relock` is the default, which calls `lock`.
unsafe impl Backend for SpinLockIrqBackend {
    type State = kernel::bindings::spinlock_t;
    type GuardState = ();

    unsafe fn init(
        lock: *mut Self::State,
        name: *const c_char,
        key: *mut kernel::bindings::lock_class_key,
    ) {
        // SAFETY: The contract is the same, and so is the state.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut Self::State) {
        // SAFETY: The caller promises that the lock is initialised.
        unsafe { bindings::spin_lock_irq_nested(lock.cast()) }
    }

    #[inline]
    unsafe fn try_lock(lock: *mut Self::State) -> Option<()> {
        // SAFETY: The caller promises that the lock is initialised.
        unsafe { bindings::spin_trylock_irq_nested(lock.cast()) }.then_some(())
    }

    #[inline]
    unsafe fn unlock(lock: *mut Self::State, &(): &()) {
        // SAFETY: The caller promises that it holds the lock, so this is the CPU that took it.
        unsafe { bindings::spin_unlock_irq_nested(lock.cast()) }
    }

    #[inline]
    unsafe fn assert_is_held(lock: *mut Self::State) {
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The contract is the same, and so is the state.
            unsafe { SpinLockBackend::assert_is_held(lock) }
        }
    }
}
