// SPDX-License-Identifier: GPL-2.0

//! XRC domains. The core shares one among the processes that open the same file, and frees it only
//! when they, its SRQs and its targets have all gone.

use super::allocation::provider;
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
use kernel::prelude::*;

pub(super) type XrcdSlot<P> = Slot<bindings::ib_xrcd, <P as Provider>::Xrcd>;

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn alloc_xrcd<P: Provider>(
    xrcd: *mut bindings::ib_xrcd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe {
        let user = UserData::without_input(udata)?;
        let value = P::Xrcd::new(provider((*xrcd).device), user.as_ref())?;
        XrcdSlot::<P>::fill(xrcd, value);
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn dealloc_xrcd<P: Provider>(
    xrcd: *mut bindings::ib_xrcd,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { XrcdSlot::<P>::destroy(xrcd) };
    0
}
