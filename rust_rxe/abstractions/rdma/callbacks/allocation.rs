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
    sync::Arc, //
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
}

/// # Safety
///
/// `device` must be the argument of a call of one of the operations of `P`, or belong to one, and
/// `'a` must end with that call.
pub(super) unsafe fn private<'a, P: Provider>(device: *mut bindings::ib_device) -> &'a Private<P> {
    // SAFETY: `register` stores the value before it sets the operations, and `release`, which is
    // the last of them to be called, takes it out.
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

/// `dealloc_driver`.
///
/// # Safety
///
/// Must be called by the core, on a device that `register` set up for `P`.
pub(super) unsafe extern "C" fn release<P: Provider>(device: *mut bindings::ib_device) {
    // SAFETY: The core makes no other call now or later.
    if let Some(private) = unsafe { (*device.cast::<Allocation<P>>()).private.take() } {
        private.provider.unregistered();
    }
}
