// SPDX-License-Identifier: GPL-2.0

//! Locks that are shared with softirqs, and data with a copy for each CPU.

use super::{
    bindings,
    compat::atomic::decrement,
    context::BottomHalvesOff, //
};
use core::{
    cell::UnsafeCell,
    ops::{
        Deref,
        DerefMut, //
    },
};
use kernel::{
    cpu::{
        nr_cpu_ids,
        CpuId, //
    },
    prelude::*,
    processor::cpu_relax,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        lock::{
            Backend,
            Lock, //
        },
        LockClassKey, //
    },
    types::{
        NotThreadSafe,
        Opaque, //
    },
};

/// A spinlock that disables bottom halves while it is held. Interrupts must be on.
pub(crate) type SpinLockBh<T> = Lock<T, SpinLockBhBackend>;

/// Creates a [`SpinLockBh`] initialiser with a lock class of its own.
macro_rules! new_spinlock_bh {
    ($inner:expr) => {
        $crate::abstractions::sync::SpinLockBh::new(
            $inner,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_spinlock_bh;

/// The backend of [`SpinLockBh`].
pub(crate) struct SpinLockBhBackend;

// SAFETY: A `spinlock_t` gives mutual exclusion, and `relock` is the default, which calls `lock`.
unsafe impl Backend for SpinLockBhBackend {
    type State = kernel::bindings::spinlock_t;
    type GuardState = ();

    unsafe fn init(
        lock: *mut Self::State,
        name: *const c_char,
        key: *mut kernel::bindings::lock_class_key,
    ) {
        // SAFETY: The caller promises that `lock` is writable, and `name` and `key` static.
        unsafe { kernel::bindings::__spin_lock_init(lock, name, key) }
    }

    unsafe fn lock(lock: *mut Self::State) {
        // SAFETY: The caller promises that the lock is initialised.
        unsafe { bindings::spin_lock_bh(lock.cast()) }
    }

    unsafe fn try_lock(lock: *mut Self::State) -> Option<()> {
        // SAFETY: The caller promises that the lock is initialised.
        (unsafe { bindings::spin_trylock_bh(lock.cast()) } != 0).then_some(())
    }

    unsafe fn unlock(lock: *mut Self::State, &(): &()) {
        // SAFETY: The caller promises that it holds the lock.
        unsafe { bindings::spin_unlock_bh(lock.cast()) }
    }

    unsafe fn assert_is_held(lock: *mut Self::State) {
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The caller promises that the lock is initialised.
            unsafe { kernel::bindings::spin_assert_is_held(lock) }
        }
    }
}

/// A spinning reader-writer lock that disables bottom halves. Interrupts must be on.
#[pin_data]
pub(crate) struct RwLockBh<T> {
    #[pin]
    lock: Opaque<bindings::rwlock_t>,
    /// An `rwlock_t` lets a reader with bottom halves off pass a waiting writer, so enough CPUs
    /// could starve it. Readers wait for this count of waiting writers first.
    writers: Atomic<u32>,
    data: UnsafeCell<T>,
}

// SAFETY: An `rwlock_t` that is not held belongs to no thread.
unsafe impl<T: Send> Send for RwLockBh<T> {}

// SAFETY: Several threads get `&T` at once, or one gets `&mut T`.
unsafe impl<T: Send + Sync> Sync for RwLockBh<T> {}

/// Creates an [`RwLockBh`] initialiser with a lock class of its own.
macro_rules! new_rwlock_bh {
    ($inner:expr) => {
        $crate::abstractions::sync::RwLockBh::new(
            $inner,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_rwlock_bh;

impl<T> RwLockBh<T> {
    /// Creates an initialiser. Use [`new_rwlock_bh`].
    pub(crate) fn new(
        data: T,
        name: &'static CStr,
        key: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is writable, and `name` and `key` are static. A `LockClassKey` is a
            // transparent `lock_class_key`.
            lock <- Opaque::ffi_init(|slot| unsafe {
                let key = core::ptr::from_ref(key.get_ref()).cast_mut().cast();
                bindings::rwlock_init(slot, name.as_char_ptr(), key)
            }),
            writers: Atomic::new(0),
            data: UnsafeCell::new(data),
        })
    }

    /// Takes the lock for reading. The caller must not hold it already.
    pub(crate) fn read(&self) -> ReadGuard<'_, T> {
        while self.writers.load(Relaxed) > 0 {
            cpu_relax();
        }
        // SAFETY: `new` initialised the lock, and it has not moved.
        unsafe { bindings::read_lock_bh(self.lock.get()) };
        ReadGuard(self, NotThreadSafe)
    }

    /// Takes the lock for writing.
    pub(crate) fn write(&self) -> WriteGuard<'_, T> {
        // A reader in a softirq on this CPU would wait for us for ever.
        let _softirqs = BottomHalvesOff::new();
        self.writers.add(1, Relaxed);
        // SAFETY: `new` initialised the lock, and it has not moved.
        unsafe { bindings::write_lock_bh(self.lock.get()) };
        decrement(&self.writers);
        WriteGuard(self, NotThreadSafe)
    }
}

/// Shared access to the data of an [`RwLockBh`].
///
/// # Invariants
///
/// This thread holds the lock for reading.
pub(crate) struct ReadGuard<'a, T>(&'a RwLockBh<T>, NotThreadSafe);

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the invariant there is no writer.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::read_unlock_bh(self.0.lock.get()) };
    }
}

/// Exclusive access to the data of an [`RwLockBh`].
///
/// # Invariants
///
/// This thread holds the lock for writing.
pub(crate) struct WriteGuard<'a, T>(&'a RwLockBh<T>, NotThreadSafe);

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the invariant there is no other guard.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the invariant there is no other guard.
        unsafe { &mut *self.0.data.get() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::write_unlock_bh(self.0.lock.get()) };
    }
}

/// A value on cache lines of its own.
#[repr(align(64))]
struct Aligned<T>(T);

/// One `T` for each possible CPU. It keeps CPUs apart, but does not exclude them from each other.
pub(crate) struct PerCpu<T>(KVVec<Aligned<T>>);

impl<T> PerCpu<T> {
    /// Calls `make` for each CPU.
    pub(crate) fn new(mut make: impl FnMut() -> Result<T>) -> Result<Self> {
        let mut values = KVVec::with_capacity(nr_cpu_ids() as usize, GFP_KERNEL)?;
        for _ in 0..nr_cpu_ids() {
            values.push(Aligned(make()?), GFP_KERNEL)?;
        }
        Ok(Self(values))
    }

    /// The value of the CPU that the caller runs on.
    pub(crate) fn local(&self) -> &T {
        // SAFETY: There are `nr_cpu_ids()` values, and every `CpuId` is below that.
        unsafe { &self.0.get_unchecked(CpuId::current().as_u32() as usize).0 }
    }

    /// The values of all CPUs.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|value| &value.0)
    }
}
