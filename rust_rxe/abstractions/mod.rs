// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers of the RDMA core, the network stack, and what else the `kernel` crate lacks.
//!
//! Nothing here knows of RoCE. All of the module's `unsafe` code is here.

mod bindings;
mod singleton;

pub(crate) mod barrier;
pub(crate) mod compat;
pub(crate) mod context;
pub(crate) mod debugfs;
pub(crate) mod memory;
pub(crate) mod name;
pub(crate) mod net;
pub(crate) mod notifier;
pub(crate) mod rdma;
pub(crate) mod sync;
pub(crate) mod time;
pub(crate) mod trace;
pub(crate) mod workqueue;

/// The structures of `rdma_user_rxe.h`, so that a driver can check its own against them.
pub(crate) mod user_abi {
    pub(crate) use crate::abstractions::bindings::{
        ib_uverbs_wc, mminfo, rxe_create_ah_resp, rxe_create_qp_resp, rxe_create_srq_resp,
        rxe_modify_srq_cmd, rxe_queue_buf, rxe_recv_wqe, rxe_send_wqe, rxe_sge,
    };
}

/// The module's version, as `modinfo` shows it.
pub(crate) const VERSION: [u16; 3] = [
    bindings::RXE_CONST_VERSION_MAJOR as u16,
    bindings::RXE_CONST_VERSION_MINOR as u16,
    bindings::RXE_CONST_VERSION_PATCH as u16,
];

/// Warns, with a backtrace, that `rule` does not hold. Only the first call does.
#[cold]
pub(crate) fn warn_once(rule: &str) {
    let length = rule.len().try_into().unwrap_or(0);
    // SAFETY: The helper reads at most `length` bytes.
    unsafe { bindings::warn_once(rule.as_ptr(), length) };
}

/// Continues a reflected CRC-32 over `data`, with no inversion before or after.
#[inline]
pub(crate) fn crc32_le(crc: u32, data: &[u8]) -> u32 {
    // SAFETY: The pointer and the length are those of a slice.
    unsafe { bindings::crc32_le(crc, data.as_ptr().cast(), data.len()) }
}

/// Returns an unpredictable number. Works in any context.
pub(crate) fn random_u32() -> u32 {
    // SAFETY: The function has no requirements.
    unsafe { bindings::get_random_u32() }
}

/// Reads, once, a field that C code writes without a lock that we hold.
///
/// # Safety
///
/// `field` must be valid for reads, aligned, and no wider than a machine word.
unsafe fn read_once<T: Copy>(field: *const T) -> T {
    // SAFETY: By the caller's promise. In the kernel's memory model this is `READ_ONCE()`.
    unsafe { field.read_volatile() }
}

/// Turns the result of a callback into what C expects.
fn to_errno(callback: impl FnOnce() -> kernel::error::Result) -> kernel::ffi::c_int {
    callback().map_or_else(kernel::error::Error::to_errno, |()| 0)
}
