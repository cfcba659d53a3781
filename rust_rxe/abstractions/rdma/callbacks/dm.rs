// SPDX-License-Identifier: GPL-2.0

//! Device memory.

use super::allocation::provider;
use crate::abstractions::{
    bindings,
    rdma::{
        provider::{
            DeviceMemory,
            Provider, //
        },
        slot::Slot,
        user::Reply, //
    },
};
use kernel::prelude::*;

pub(super) type DmSlot<P> = Slot<bindings::ib_dm, <P as Provider>::Dm>;

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn alloc_dm<P: Provider>(
    device: *mut bindings::ib_device,
    context: *mut bindings::ib_ucontext,
    request: *mut bindings::ib_dm_alloc_attr,
    attributes: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_dm {
    // SAFETY: By the contract of an operation.
    let (device, context, request, reply) = unsafe {
        let reply = Reply::new(attributes);
        (provider::<P>(device), Slot::get(context), &*request, reply)
    };
    let boxed = P::Dm::new(device, context, request.length, request.alignment).and_then(|memory| {
        memory.describe(reply)?;
        let slot = DmSlot::<P>::new(Default::default(), memory);
        Ok(KBox::new(slot, GFP_KERNEL_ACCOUNT)?)
    });
    boxed.map_or_else(Error::to_ptr, |boxed| KBox::into_raw(boxed).cast())
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn dealloc_dm<P: Provider>(
    dm: *mut bindings::ib_dm,
    _: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: It is the box from `alloc_dm`, and the core is done with it.
    drop(unsafe { KBox::from_raw(dm.cast::<DmSlot<P>>()) });
    0
}
