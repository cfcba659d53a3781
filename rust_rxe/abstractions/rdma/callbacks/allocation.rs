// SPDX-License-Identifier: GPL-2.0

//! How the core's device holds a driver's.

use crate::abstractions::{
    bindings,
    rdma::{
        consumer::FastRegions,
        provider::Provider, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
};

/// What follows the `struct ib_device` in its allocation.
pub(in crate::abstractions::rdma) struct Private<P: Provider> {
    pub(in crate::abstractions::rdma) provider: Arc<P>,
    pub(in crate::abstractions::rdma) counters: KVec<bindings::rdma_stat_desc>,
    pub(in crate::abstractions::rdma) fast_regions: Arc<FastRegions>,
}

#[repr(C)]
pub(in crate::abstractions::rdma) struct Allocation<P: Provider> {
    device: bindings::ib_device,
    pub(in crate::abstractions::rdma) private: Option<Private<P>>,
    /// Held to take `private` out, by the calls that can race with that, and to bind counters.
    pub(in crate::abstractions::rdma) release_lock: bindings::mutex,
}

/// # Safety
///
/// `device` must be the argument of a call of one of the operations of `P`, or belong to one, and
/// `'a` must end with that call. It must be one that sysfs does not make in other namespaces.
pub(super) unsafe fn private<'a, P: Provider>(device: *mut bindings::ib_device) -> &'a Private<P> {
    // SAFETY: `register` stores the value before it sets the operations, and `release`, which
    // comes after this call, takes it out.
    unsafe {
        (*device.cast::<Allocation<P>>())
            .private
            .as_ref()
            .unwrap_unchecked()
    }
}

/// # Safety
///
/// As for [`private`].
pub(super) unsafe fn provider<'a, P: Provider>(device: *mut bindings::ib_device) -> &'a Arc<P> {
    // SAFETY: By the caller's promise.
    &unsafe { private(device) }.provider
}

/// Calls `action` with the driver, unless that has been released. The core does not wait for a
/// namespace that is exiting, whose files can therefore be read later. Sleeps.
///
/// # Safety
///
/// `device` must be one that `register` set up for `P`, and stay allocated during the call.
pub(super) unsafe fn unless_released<P: Provider, R>(
    device: *mut bindings::ib_device,
    action: impl FnOnce(&P) -> Result<R>,
) -> Result<R> {
    let allocation = device.cast::<Allocation<P>>();
    // SAFETY: By the caller's promise the mutex is initialised, and stays.
    let _guard = unsafe { Mutex::from_raw((&raw mut (*allocation).release_lock).cast()) }.lock();
    // SAFETY: By the caller's promise, and the lock keeps `release` away.
    let private = unsafe { (*allocation).private.as_ref() };
    action(&private.ok_or(ENODEV)?.provider)
}

/// `dealloc_driver`.
///
/// # Safety
///
/// Must be called by the core, on a device that `register` set up for `P`.
pub(super) unsafe extern "C" fn release<P: Provider>(device: *mut bindings::ib_device) {
    let allocation = device.cast::<Allocation<P>>();
    // SAFETY: The mutex is initialised, and any call that the core makes now or later takes it.
    let private = unsafe {
        let _guard = Mutex::from_raw((&raw mut (*allocation).release_lock).cast()).lock();
        (*allocation).private.take()
    };
    if let Some(private) = private {
        private.provider.unregistered();
    }
}
