// SPDX-License-Identifier: GPL-2.0

//! Everything that differs between the kernel series from 6.18 on.
//!
//! Each item says which series need it, so that it can go when they do. Most are used on every
//! series, so that all run the same code. `Kbuild.include` sets the `RXE_LACKS_` switches.

pub(crate) mod atomic;
pub(crate) mod errno;
pub(crate) mod lock;
pub(crate) mod module;
pub(crate) mod rbtree;
pub(super) mod rdma;
pub(crate) mod string;
pub(super) mod sys_mem;

use super::bindings;
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};

/// The module's parameters, which `parameters.c` declares.
pub(crate) type Parameters = bindings::rxe_parameters;

/// Their values, once `settle` has checked and changed them. Sysfs shows the same. Only the first
/// call can succeed.
pub(crate) fn parameters(
    settle: impl FnOnce(&mut Parameters) -> Result,
) -> Result<&'static Parameters> {
    static CALLS: Atomic<u32> = Atomic::new(0);
    if CALLS.xchg(1, Relaxed) != 0 {
        return Err(EBUSY);
    }
    // SAFETY: The function has no requirements.
    let shown = unsafe { bindings::parameters() };
    // SAFETY: The pointer is to a static. Its files in sysfs are read-only, so only the loader has
    // written it, before any of our code ran.
    let mut values = unsafe { shown.read() };
    settle(&mut values)?;
    // SAFETY: This is the last write, and no reference exists yet. Sysfs may be reading a field, and
    // then shows its old value or its new one.
    unsafe {
        shown.write_volatile(values);
        Ok(&*shown)
    }
}

/// A table with no callback, to fill the members that it lacks before 7.1.
// SAFETY: Each member is an optional function pointer.
pub(super) const NO_INTERVAL_OPERATIONS: bindings::mmu_interval_notifier_ops =
    unsafe { core::mem::zeroed() };

// In 6.19 a lock guard can change only what is `Unpin`, and an `ARef` is that only if its target
// is. Nothing can move these two: there is never a value of either, nor a `&mut` to one.
impl Unpin for super::net::NetDevice {}
impl Unpin for super::rdma::Device {}
