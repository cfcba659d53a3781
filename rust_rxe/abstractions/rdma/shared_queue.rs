// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{
    events::{
        Revoker,
        WithEvents, //
    },
    objects::Slot,
    Provider, ReceiveWork, SrqEvents, UserData,
};
use crate::abstractions::{
    bindings,
    compat::errno::EOPNOTSUPP,
    to_errno, //
};
use kernel::prelude::*;

/// The size of a shared receive queue, and the level below which it raises an event.
#[derive(Clone, Copy)]
pub(crate) struct SrqAttributes {
    pub(crate) max_wr: u32,
    pub(crate) max_sge: u32,
    pub(crate) limit: u32,
}

impl SrqAttributes {
    fn to_raw(self) -> bindings::ib_srq_attr {
        bindings::ib_srq_attr {
            max_wr: self.max_wr,
            max_sge: self.max_sge,
            srq_limit: self.limit,
        }
    }
}

/// A basic shared receive queue.
pub(crate) trait SharedQueue<P: Provider>: Send + Sync + Sized {
    /// Creates one of at least the size asked for.
    fn new(
        pd: &P::Pd,
        wanted: SrqAttributes,
        events: SrqEvents,
        user: Option<&UserData<'_, P>>,
    ) -> Result<Self>;

    /// Its real size, and its limit.
    fn attributes(&self) -> SrqAttributes;

    /// Changes its size, its limit, or both.
    fn modify(
        &self,
        max_wr: Option<u32>,
        limit: Option<u32>,
        user: Option<&UserData<'_, P>>,
    ) -> Result;

    /// Queues a kernel consumer's receive. Called in any context.
    fn post(&self, work: &ReceiveWork<'_>) -> Result;
}

pub(super) type SrqSlot<P> =
    Slot<bindings::ib_srq, WithEvents<bindings::ib_srq, <P as Provider>::Srq>>;

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn create_srq<P: Provider>(
    srq: *mut bindings::ib_srq,
    init: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let init = unsafe { &mut *init };
        if init.srq_type != bindings::IB_SRQT_BASIC {
            return Err(EOPNOTSUPP.into());
        }
        // SAFETY: By the contract of an operation. The revoker is dropped on failure, or by
        // `destroy_srq`.
        let (pd, user, revoker) = unsafe {
            (
                Slot::get((*srq).pd),
                UserData::new(udata),
                Revoker::new(srq)?,
            )
        };
        let wanted = SrqAttributes {
            max_wr: init.attr.max_wr,
            max_sge: init.attr.max_sge,
            limit: init.attr.srq_limit,
        };
        let value = P::Srq::new(pd, wanted, SrqEvents::new(&revoker), user.as_ref())?;
        init.attr = value.attributes().to_raw();
        // SAFETY: By the contract of an operation.
        unsafe { SrqSlot::<P>::fill(srq, WithEvents { revoker, value }) };
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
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
            &SrqSlot::<P>::get(srq).value,
            (mask.0 & bindings::IB_SRQ_MAX_WR.0 != 0).then(|| (*attributes).max_wr),
            (mask.0 & bindings::IB_SRQ_LIMIT.0 != 0).then(|| (*attributes).srq_limit),
            UserData::new(udata),
        )
    };
    to_errno(|| queue.modify(max_wr, limit, user.as_ref()))
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn query_srq<P: Provider>(
    srq: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_attr,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { attributes.write(SrqSlot::<P>::get(srq).value.attributes().to_raw()) };
    0
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn destroy_srq<P: Provider>(
    srq: *mut bindings::ib_srq,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { SrqSlot::<P>::revoke_and_destroy(srq) };
    0
}
