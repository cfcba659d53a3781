// SPDX-License-Identifier: GPL-2.0

//! XRC domains. The core shares one among the processes that open the same file, and frees it only
//! when they, its SRQs and its targets have all gone.
//!
//! The core holds that file's inode until just after `dealloc_xrcd`, and the kernel crashes if the
//! file system goes first. So a domain holds the file's path for a little longer still.

use super::{
    allocation::provider,
    objects::ContextWithPath, //
};
use crate::abstractions::{
    bindings,
    rdma::{
        provider::{
            Provider,
            XrcDomain, //
        },
        slot::Slot,
        user::UserData, //
    },
    to_errno, //
};
use core::{
    cell::Cell,
    ptr::NonNull, //
};
use kernel::{
    error::from_err_ptr,
    fs::File,
    prelude::*,
    sync::aref::ARef, //
};

/// The path of a domain's file, if it has one.
pub(super) type HeldPath = Cell<Option<ARef<File>>>;

pub(super) type XrcdSlot<P> = Slot<bindings::ib_xrcd, <P as Provider>::Xrcd>;
pub(super) type XrcdWithPath<P> = Slot<XrcdSlot<P>, HeldPath>;

/// Holds the path by which the current process has `inode` open.
fn hold_path(inode: NonNull<bindings::inode>) -> Result<ARef<File>> {
    // SAFETY: The function only compares the pointer.
    let file = from_err_ptr(unsafe { bindings::open_path_of(inode.as_ptr()) })?;
    let file = NonNull::new(file.cast()).ok_or(EBADF)?;
    // SAFETY: The file is new and has no descriptor, so its one reference is ours.
    Ok(unsafe { ARef::from_raw(file) })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn alloc_xrcd<P: Provider>(
    xrcd: *mut bindings::ib_xrcd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation. Each slot begins with the one inside it.
    to_errno(|| unsafe {
        let user = UserData::without_input(udata)?;
        let path = NonNull::new((*xrcd).inode).map(hold_path).transpose()?;
        let value = P::Xrcd::new(provider((*xrcd).device), user.as_ref())?;
        XrcdSlot::<P>::fill(xrcd, value);
        XrcdWithPath::<P>::fill(xrcd.cast(), Cell::new(path));
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn dealloc_xrcd<P: Provider>(
    xrcd: *mut bindings::ib_xrcd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation. Only a process's domain has a path, so `udata` is
    // then that of a context. A kernel thread gets here only as it destroys all of that context,
    // which nothing else can use meanwhile.
    unsafe {
        // A process lets go of a file only on its way out of the kernel. A kernel thread leaves
        // that to a worker, which could be too quick, so there the path waits for the next call.
        if let Some(path) = XrcdWithPath::<P>::get(xrcd.cast()).take() {
            if bindings::current_is_kthread() {
                ContextWithPath::<P>::get(bindings::udata_context(udata).cast()).set(Some(path));
            }
        }
        XrcdSlot::<P>::destroy(xrcd);
    }
    0
}
