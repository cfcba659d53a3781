// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{
    cq::CqSlot,
    xrcd::XrcdSlot, //
};
use crate::abstractions::{
    bindings,
    compat::errno::EOPNOTSUPP,
    rdma::{
        attributes::SrqAttributes,
        consumer::Posted,
        events::{
            Revoker,
            SrqEvents,
            WithEvents, //
        },
        provider::{
            Provider,
            SharedQueue,
            SrqInit, //
        },
        slot::Slot,
        user::UserData, //
    },
    to_errno, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

pub(super) type SrqSlot<P> = Slot<
    bindings::ib_srq,
    WithEvents<bindings::ib_srq, (<P as Provider>::Srq, Option<Arc<Posted<()>>>)>,
>;

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn create_srq<P: Provider>(
    srq: *mut bindings::ib_srq,
    init: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let init = unsafe { &mut *init };
        // SAFETY: By the contract of an operation.
        let (pd, user) = unsafe { (Slot::get((*srq).pd), UserData::without_input(udata)?) };
        let xrc = match init.srq_type {
            bindings::IB_SRQT_BASIC => None,
            // SAFETY: By the contract of an operation. The type says which member is in use, and
            // that there is a completion queue.
            bindings::IB_SRQT_XRC => unsafe {
                let xrcd = init.ext.__bindgen_anon_1.xrc.xrcd;
                if xrcd.is_null() {
                    return Err(EINVAL);
                }
                Some((
                    XrcdSlot::<P>::get(xrcd),
                    &CqSlot::<P>::get(init.ext.cq).value.0,
                ))
            },
            _ => return Err(EOPNOTSUPP.into()),
        };
        let revoker = Revoker::new()?;
        let posted = user.is_none().then(Posted::new).transpose()?;
        let wanted = SrqAttributes {
            max_wr: init.attr.max_wr,
            max_sge: init.attr.max_sge,
            limit: init.attr.srq_limit,
        };
        let value = P::Srq::new(
            pd,
            SrqInit {
                xrc,
                wanted,
                kernel_queue: posted.clone(),
                events: SrqEvents::new(&revoker),
            },
            user.as_ref(),
        )?;
        init.attr = value.attributes().to_raw();
        if let Some(number) = value.number() {
            // SAFETY: By the contract of an operation. The core leaves this field to the driver.
            unsafe { (*srq).ext.__bindgen_anon_1.xrc.srq_num = number };
        }
        // SAFETY: By the contract of an operation.
        unsafe { SrqSlot::<P>::fill_and_go_live(srq, revoker, (value, posted)) };
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn modify_srq<P: Provider>(
    srq: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_attr,
    mask: bindings::ib_srq_attr_mask,
    udata: *mut bindings::ib_udata,
) -> c_int {
    if mask.0 & !(bindings::IB_SRQ_MAX_WR.0 | bindings::IB_SRQ_LIMIT.0) != 0 {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: By the contract of an operation. Only the fields that the mask names are read.
    let (queue, max_wr, limit, user) = unsafe {
        (
            &SrqSlot::<P>::get(srq).value.0,
            (mask.0 & bindings::IB_SRQ_MAX_WR.0 != 0).then(|| (*attributes).max_wr),
            (mask.0 & bindings::IB_SRQ_LIMIT.0 != 0).then(|| (*attributes).srq_limit),
            UserData::new(udata),
        )
    };
    to_errno(|| queue.modify(max_wr, limit, user.as_ref()))
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn query_srq<P: Provider>(
    srq: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_attr,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { attributes.write(SrqSlot::<P>::get(srq).value.0.attributes().to_raw()) };
    0
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn destroy_srq<P: Provider>(
    srq: *mut bindings::ib_srq,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { SrqSlot::<P>::revoke_and_destroy(srq) };
    0
}
