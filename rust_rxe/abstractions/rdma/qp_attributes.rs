// SPDX-License-Identifier: GPL-2.0

//! The types, states and attributes of queue pairs.

use super::{
    access::Access,
    address::Address, //
};
use crate::abstractions::{
    bindings,
    compat::string::{
        as_char_ptr,
        CStr,
        CString, //
    },
};
use core::{
    fmt,
    marker::PhantomData, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The kinds of queue pair that a provider can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum QpType {
    Rc = bindings::IB_QPT_RC,
    Uc = bindings::IB_QPT_UC,
    Ud = bindings::IB_QPT_UD,
    Gsi = bindings::IB_QPT_GSI,
    XrcInitiator = bindings::IB_QPT_XRC_INI,
    XrcTarget = bindings::IB_QPT_XRC_TGT,
}

/// The state of a queue pair, named as in `enum ib_qp_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum QpState {
    Reset = bindings::IB_QPS_RESET,
    Init = bindings::IB_QPS_INIT,
    Rtr = bindings::IB_QPS_RTR,
    Rts = bindings::IB_QPS_RTS,
    Sqd = bindings::IB_QPS_SQD,
    Sqe = bindings::IB_QPS_SQE,
    Err = bindings::IB_QPS_ERR,
}

impl QpState {
    pub(super) fn from_raw(raw: bindings::ib_qp_state) -> Result<Self> {
        let all = [
            Self::Reset,
            Self::Init,
            Self::Rtr,
            Self::Rts,
            Self::Sqd,
            Self::Sqe,
            Self::Err,
        ];
        all.into_iter()
            .find(|&state| state as u32 == raw)
            .ok_or(EINVAL)
    }
}

/// The sizes of a queue pair's queues, named as in `struct ib_qp_cap`.
#[derive(Clone, Copy, Default)]
pub(crate) struct QpCapacity {
    pub(crate) max_send_wr: u32,
    pub(crate) max_recv_wr: u32,
    pub(crate) max_send_sge: u32,
    pub(crate) max_recv_sge: u32,
    pub(crate) max_inline_data: u32,
}

impl QpCapacity {
    /// Whether no size is below what was `wanted`. A queue pair that `has_srq` needs no receives.
    pub(super) fn covers(self, wanted: &bindings::ib_qp_cap, has_srq: bool) -> bool {
        let has_receives =
            self.max_recv_wr >= wanted.max_recv_wr && self.max_recv_sge >= wanted.max_recv_sge;
        self.max_send_wr >= wanted.max_send_wr
            && self.max_send_sge >= wanted.max_send_sge
            && self.max_inline_data >= wanted.max_inline_data
            && (has_receives || has_srq)
    }

    pub(super) fn write_to(self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.max_send_wr;
        raw.max_recv_wr = self.max_recv_wr;
        raw.max_send_sge = self.max_send_sge;
        raw.max_recv_sge = self.max_recv_sge;
        raw.max_inline_data = self.max_inline_data;
    }
}

/// The attributes of a queue pair, named as in `struct ib_qp_attr`. In a change, those that are
/// `None` stay as they are; in a query, they do not apply.
#[derive(Clone, Copy, Default)]
pub(crate) struct QpAttributes {
    pub(crate) state: Option<QpState>,
    pub(crate) current_state: Option<QpState>,
    pub(crate) notify_drained: Option<bool>,
    pub(crate) access: Option<Access>,
    pub(crate) pkey_index: Option<u16>,
    pub(crate) qkey: Option<u32>,
    pub(crate) address: Option<Address>,
    /// An `enum ib_mtu`, unchecked.
    pub(crate) path_mtu: Option<u32>,
    pub(crate) timeout: Option<u8>,
    pub(crate) retry_cnt: Option<u8>,
    pub(crate) rnr_retry: Option<u8>,
    pub(crate) min_rnr_timer: Option<u8>,
    pub(crate) rq_psn: Option<u32>,
    pub(crate) sq_psn: Option<u32>,
    pub(crate) max_rd_atomic: Option<u8>,
    pub(crate) max_dest_rd_atomic: Option<u8>,
    pub(crate) dest_qp_num: Option<u32>,
}

/// The attribute mask of a change.
#[derive(Clone, Copy)]
pub(crate) struct QpMask(pub(super) c_int);

impl QpMask {
    /// Whether a queue pair of `kind` may go from one state to the other with these attributes.
    pub(crate) fn allows(self, kind: QpType, from: QpState, to: QpState) -> bool {
        // SAFETY: The states and the kind, which index the core's table, are valid.
        unsafe { bindings::ib_modify_qp_is_ok(from as u32, to as u32, kind as u32, self.0 as u32) }
    }

    /// Whether it asks for more than [`QpAttributes`] can carry: an alternate path, a rate limit,
    /// new queue sizes, or something unknown.
    pub(crate) fn has_unsupported(self) -> bool {
        const UNSUPPORTED: u32 = bindings::IB_QP_ALT_PATH | bindings::IB_QP_CAP;
        self.0 as u32 & (UNSUPPORTED | !bindings::IB_QP_ATTR_STANDARD_BITS) != 0
    }
}

impl fmt::Display for QpMask {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

/// What a query of a queue pair gives.
pub(crate) struct QpStatus {
    pub(crate) attributes: QpAttributes,
    pub(crate) is_draining: bool,
    pub(crate) signal_all: bool,
}

/// The driver's part of the description of a queue pair, which `rdma -d resource` prints.
///
/// # Invariants
///
/// For `'a`, the pointer is a netlink message that this value may add to.
pub(crate) struct Details<'a>(
    pub(super) *mut bindings::sk_buff,
    pub(super) PhantomData<&'a mut ()>,
);

impl Details<'_> {
    /// Adds a number.
    pub(crate) fn number(&mut self, name: &CStr, value: u64) -> Result {
        // SAFETY: By the invariant; `name` is a C string.
        to_result(unsafe { bindings::rdma_nl_put_driver_u64(self.0, as_char_ptr(name), value) })
    }

    /// Adds a text.
    pub(crate) fn text(&mut self, name: &CStr, value: fmt::Arguments<'_>) -> Result {
        let value = CString::try_from_fmt(value)?;
        // SAFETY: By the invariant; both are C strings.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_string(self.0, as_char_ptr(name), as_char_ptr(&value))
        })
    }
}
