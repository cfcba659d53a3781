// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::allocation::provider;
use crate::abstractions::{
    bindings,
    rdma::{
        consumer::KernelCq,
        events::{
            CqEvents,
            Revoker,
            WithEvents, //
        },
        provider::{
            CompletionQueue,
            CqInit,
            Provider, //
        },
        slot::Slot,
        user::UserData, //
    },
    to_errno, //
};
use core::{
    ptr,
    slice, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

pub(super) type CqSlot<P> = Slot<
    bindings::ib_cq,
    WithEvents<bindings::ib_cq, (<P as Provider>::Cq, Option<Arc<KernelCq>>)>,
>;

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn create_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    attributes: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let (device, attributes, user) = unsafe {
            let udata = if bundle.is_null() {
                ptr::null_mut()
            } else {
                bindings::bundle_udata(bundle)
            };
            (
                provider((*cq).device),
                &*attributes,
                UserData::without_input(udata)?,
            )
        };
        let revoker = Revoker::new()?;
        let entries = user.is_none().then(KernelCq::new).transpose()?;
        let init = CqInit {
            entries: attributes.cqe,
            flags: attributes.flags,
            kernel_cq: entries.clone(),
            events: CqEvents::new(&revoker, entries.clone()),
        };
        let (value, capacity) = P::Cq::new(device, init, user.as_ref())?;
        // SAFETY: By the contract of an operation.
        unsafe {
            (*cq).cqe = capacity as c_int;
            CqSlot::<P>::fill_and_go_live(cq, revoker, (value, entries));
        }
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn resize_user_cq<P: Provider, Size: TryInto<u32>>(
    cq: *mut bindings::ib_cq,
    entries: Size,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let (queue, user) = unsafe {
            (
                &CqSlot::<P>::get(cq).value.0,
                UserData::without_input(udata)?,
            )
        };
        let entries = entries.try_into().map_err(|_| EINVAL)?;
        let capacity = queue.resize(entries, &user.ok_or(EINVAL)?)?;
        // SAFETY: By the contract of an operation. The core reads the field for its response.
        unsafe { (&raw mut (*cq).cqe).write_volatile(capacity as c_int) };
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn modify_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    count: u16,
    period_us: u16,
) -> c_int {
    // SAFETY: By the contract of an operation.
    let (queue, _) = &unsafe { CqSlot::<P>::get(cq) }.value;
    to_errno(|| queue.moderate(count, period_us))
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn poll_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    count: c_int,
    entries: *mut bindings::ib_wc,
) -> c_int {
    let Ok(count @ 1..) = usize::try_from(count) else {
        return 0;
    };
    // SAFETY: By the contract of an operation, `entries` has room for `count`.
    let ((_, queue), entries) = unsafe {
        (
            &CqSlot::<P>::get(cq).value,
            slice::from_raw_parts_mut(entries.cast(), count),
        )
    };
    queue
        .as_ref()
        .map_or(EINVAL.to_errno(), |queue| queue.poll(entries) as c_int)
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn req_notify_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    let solicited_only = flags.0 & bindings::IB_CQ_SOLICITED_MASK.0 == bindings::IB_CQ_SOLICITED.0;
    // SAFETY: By the contract of an operation.
    let (value, entries) = &unsafe { CqSlot::<P>::get(cq) }.value;
    // A completion that finds the queue unarmed has been added before, so it is seen below.
    value.arm(solicited_only);
    let wants_missed = flags.0 & bindings::IB_CQ_REPORT_MISSED_EVENTS.0 != 0;
    (wants_missed && entries.as_ref().is_some_and(|entries| !entries.is_empty())).into()
}

/// Silences a kernel consumer's queue. The core cancels its polling work between this and
/// `destroy_cq`, and a later event would start that work again.
///
/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn pre_destroy_cq<P: Provider>(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { CqSlot::<P>::get(cq) }.revoker.revoke();
    0
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn destroy_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { CqSlot::<P>::revoke_and_destroy(cq) };
    0
}
