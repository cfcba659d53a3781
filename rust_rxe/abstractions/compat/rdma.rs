// SPDX-License-Identifier: GPL-2.0

//! Members of the RDMA core's structures that have changed, or that a driver should not need.

use crate::abstractions::bindings;
use kernel::{
    ffi::c_int,
    sync::Mutex, //
};

/// The type of a limit in `struct ib_device_attr`. Before 7.3 most are signed.
pub(in crate::abstractions) trait Limit {
    fn saturating_from(value: u32) -> Self;
}

impl Limit for u32 {
    fn saturating_from(value: u32) -> Self {
        value
    }
}

impl Limit for i32 {
    fn saturating_from(value: u32) -> Self {
        value.try_into().unwrap_or(Self::MAX)
    }
}

/// Converts `value` to the type that this kernel gives the limit.
pub(in crate::abstractions) fn limit<T: Limit>(value: u32) -> T {
    T::saturating_from(value)
}

/// The operation that resizes a completion queue. Before 7.1 its size is signed, the core lets
/// zero through, and kernel consumers can call it too.
type ResizeCq<Size> =
    unsafe extern "C" fn(*mut bindings::ib_cq, Size, *mut bindings::ib_udata) -> c_int;

/// Where that operation goes in the table.
#[cfg(RXE_LACKS_RESIZE_USER_CQ)]
pub(in crate::abstractions) fn resize_user_cq(
    table: &mut bindings::ib_device_ops,
) -> &mut Option<ResizeCq<c_int>> {
    &mut table.resize_cq
}

/// Where that operation goes in the table.
#[cfg(not(RXE_LACKS_RESIZE_USER_CQ))]
pub(in crate::abstractions) fn resize_user_cq(
    table: &mut bindings::ib_device_ops,
) -> &mut Option<ResizeCq<kernel::ffi::c_uint>> {
    &mut table.resize_user_cq
}

/// The commands of `uverbs_cmd_mask` that would let a process crash this kernel.
///
/// The core gives a handle from `ibv_open_qp` a mutex of zeros, which the multicast commands take.
/// Before 7.1 the first thread to wait for such a mutex crashes, as test_xrc_objects.py shows.
pub(in crate::abstractions) const CRASHING_COMMANDS: u64 = match cfg!(RXE_LACKS_ZEROED_MUTEX) {
    true => 1 << bindings::IB_USER_VERBS_CMD_OPEN_QP,
    false => 0,
};

/// Sleeps for as long as anyone is in the middle of unregistering `device`.
///
/// On every series the core shows a device in each namespace, but does not keep a namespace alive
/// while it takes a device out of it. Its last event then goes to a socket that has been freed,
/// unless the namespace's exit waits here. `make soak-teardown` shows it.
///
/// # Safety
///
/// The caller must hold a reference to `device`.
pub(in crate::abstractions) unsafe fn wait_for_unregistration(device: *mut bindings::ib_device) {
    // SAFETY: The core initialises the mutex as it allocates the device, and destroys it with the
    // last reference.
    let lock = unsafe { Mutex::from_raw((&raw mut (*device).unregistration_lock).cast()) };
    drop(lock.lock());
}
