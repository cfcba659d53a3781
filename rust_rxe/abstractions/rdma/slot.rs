// SPDX-License-Identifier: GPL-2.0

//! How the core's objects hold a driver's values.

/// The layout of an object that the core allocates: its own `C`, then the driver's `T`.
#[repr(C)]
pub(super) struct Slot<C, T> {
    core: C,
    value: T,
}

impl<C, T> Slot<C, T> {
    /// What the core must allocate.
    pub(super) const SIZE: usize = {
        // `kzalloc` promises no more.
        assert!(align_of::<Self>() <= 8);
        size_of::<Self>()
    };

    pub(super) fn new(core: C, value: T) -> Self {
        Self { core, value }
    }

    /// # Safety
    ///
    /// `core` must begin an allocation of `Self::SIZE` that nobody else uses yet.
    pub(super) unsafe fn fill(core: *mut C, value: T) {
        // SAFETY: By the caller's promise.
        unsafe { (&raw mut (*core.cast::<Self>()).value).write(value) };
    }

    /// # Safety
    ///
    /// `core` must have been filled with a `T`, which must not be destroyed during `'a`.
    pub(super) unsafe fn get<'a>(core: *mut C) -> &'a T {
        // SAFETY: By the caller's promise.
        unsafe { &(*core.cast::<Self>()).value }
    }

    /// Drops the value where it lies.
    ///
    /// # Safety
    ///
    /// `core` must have been filled with a `T`, which nobody may use from now on.
    pub(super) unsafe fn destroy(core: *mut C) {
        // SAFETY: By the caller's promise.
        unsafe { (&raw mut (*core.cast::<Self>()).value).drop_in_place() };
    }
}
