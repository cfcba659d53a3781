// SPDX-License-Identifier: GPL-2.0

//! Members of the RDMA core's structures that have changed.

use crate::abstractions::bindings;
use kernel::ffi::c_int;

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
