// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use super::{
    address::gid_to_ip,
    completion_queue::CqSlot,
    events::{
        Revoker,
        WithEvents, //
    },
    objects::Slot,
    shared_queue::SrqSlot,
    *,
};
use crate::abstractions::{
    bindings,
    compat::{
        errno::{
            EMSGSIZE,
            EOPNOTSUPP, //
        },
        string::{
            as_char_ptr,
            CStr,
            CString, //
        }, //
    },
    to_errno, //
};
use core::{
    fmt,
    marker::PhantomData,
    net::IpAddr, //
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
    fn from_raw(raw: bindings::ib_qp_state) -> Result<Self> {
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
#[derive(Clone, Copy)]
pub(crate) struct QpCapacity {
    pub(crate) max_send_wr: u32,
    pub(crate) max_recv_wr: u32,
    pub(crate) max_send_sge: u32,
    pub(crate) max_recv_sge: u32,
    pub(crate) max_inline_data: u32,
}

impl QpCapacity {
    fn write_to(self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.max_send_wr;
        raw.max_recv_wr = self.max_recv_wr;
        raw.max_send_sge = self.max_send_sge;
        raw.max_recv_sge = self.max_recv_sge;
        raw.max_inline_data = self.max_inline_data;
    }
}

/// What a new queue pair is to be.
pub(crate) struct QpInit<'a, P: Provider> {
    /// Its kind, or the `enum ib_qp_type` of another.
    pub(crate) kind: core::result::Result<QpType, u32>,
    pub(crate) create_flags: u32,
    pub(crate) pd: &'a P::Pd,
    pub(crate) send_cq: &'a P::Cq,
    pub(crate) recv_cq: &'a P::Cq,
    pub(crate) srq: Option<&'a P::Srq>,
    pub(crate) capacity: QpCapacity,
    /// Every send request makes a completion.
    pub(crate) signal_all: bool,
    pub(crate) id: QpId,
    pub(crate) events: QpEvents,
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
pub(crate) struct QpMask(c_int);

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
pub(crate) struct Details<'a>(*mut bindings::sk_buff, PhantomData<&'a mut ()>);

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

/// A queue pair.
pub(crate) trait QueuePair<P: Provider>: Send + Sync + Sized {
    /// Creates one, with queues of at least the sizes asked for.
    fn new(init: QpInit<'_, P>, user: Option<&UserData<'_, P>>) -> Result<Self>;

    /// Its number.
    fn number(&self) -> u32;

    /// The real sizes of its queues.
    fn capacity(&self) -> QpCapacity;

    /// Changes its state and attributes. Calls may be concurrent.
    fn modify(&self, changes: &QpAttributes, mask: QpMask) -> Result;

    /// Its state and attributes.
    fn query(&self) -> Result<QpStatus>;

    /// Describes it.
    fn describe(&self, details: &mut Details<'_>) -> Result;

    /// Adds it to a multicast group.
    fn attach(&self, group: IpAddr) -> Result;

    /// Takes it out of a multicast group.
    fn detach(&self, group: IpAddr) -> Result;

    /// Queues a kernel consumer's send request. Called in any context.
    fn post_send(&self, work: &SendWork<'_, P>) -> Result;

    /// Starts on what is in the send queue. Called in any context after each list of requests,
    /// and for a process when it has written some to its ring.
    fn ring_doorbell(&self) -> Result;

    /// Queues a kernel consumer's receive. Called in any context.
    fn post_receive(&self, work: &ReceiveWork<'_>) -> Result;
}

pub(super) type QpSlot<P> = Slot<bindings::ib_qp, WithEvents<bindings::ib_qp, <P as Provider>::Qp>>;

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn create_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    raw: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let (raw, pd, user) = unsafe { (&mut *raw, (*qp).pd, UserData::new(udata)) };
        // Only XRC and receive-side scaling do without these.
        if pd.is_null() || raw.send_cq.is_null() || raw.recv_cq.is_null() {
            return Err(EOPNOTSUPP.into());
        }
        // SAFETY: The revoker is dropped on failure, or by `destroy_qp`.
        let revoker = unsafe { Revoker::new(qp) }?;
        let kinds = [QpType::Rc, QpType::Uc, QpType::Ud, QpType::Gsi];
        // SAFETY: By the contract of an operation.
        let (pd, send_cq, recv_cq, srq) = unsafe {
            let srq = (!raw.srq.is_null()).then(|| &SrqSlot::<P>::get(raw.srq).value);
            (
                Slot::get(pd),
                &CqSlot::<P>::get(raw.send_cq).value,
                &CqSlot::<P>::get(raw.recv_cq).value,
                srq,
            )
        };
        let init = QpInit {
            kind: kinds
                .into_iter()
                .find(|&kind| kind as u32 == raw.qp_type)
                .ok_or(raw.qp_type),
            create_flags: raw.create_flags,
            pd,
            send_cq,
            recv_cq,
            srq,
            capacity: QpCapacity {
                max_send_wr: raw.cap.max_send_wr,
                max_recv_wr: raw.cap.max_recv_wr,
                max_send_sge: raw.cap.max_send_sge,
                max_recv_sge: raw.cap.max_recv_sge,
                max_inline_data: raw.cap.max_inline_data,
            },
            signal_all: raw.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
            id: QpId(qp),
            events: QpEvents::new(&revoker),
        };
        let value = P::Qp::new(init, user.as_ref())?;
        value.capacity().write_to(&mut raw.cap);
        // SAFETY: By the contract of an operation.
        unsafe {
            (*qp).qp_num = value.number();
            QpSlot::<P>::fill(qp, WithEvents { revoker, value });
        }
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn modify_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    raw: *mut bindings::ib_qp_attr,
    mask: c_int,
    _: *mut bindings::ib_udata,
) -> c_int {
    // Callers may leave the other fields uninitialised.
    macro_rules! field {
        ($flag:ident, $name:ident) => {
            // SAFETY: By the contract of an operation; the mask names the field.
            (mask as u32 & bindings::$flag != 0).then(|| unsafe { (*raw).$name })
        };
    }
    to_errno(|| {
        // Without an alternate path, the only migration state is the one at the start.
        if field!(IB_QP_PATH_MIG_STATE, path_mig_state)
            .is_some_and(|state| state != bindings::IB_MIG_MIGRATED)
        {
            return Err(EOPNOTSUPP.into());
        }
        if field!(IB_QP_PORT, port_num).is_some_and(|port| port != PORT) {
            return Err(EINVAL);
        }
        let has_address = mask as u32 & bindings::IB_QP_AV != 0;
        // SAFETY: The mask names the address, so the core has filled it in and holds its GID.
        let address = has_address.then(|| unsafe { Address::from_raw(&(*raw).ah_attr) });
        let changes = QpAttributes {
            state: field!(IB_QP_STATE, qp_state)
                .map(QpState::from_raw)
                .transpose()?,
            current_state: field!(IB_QP_CUR_STATE, cur_qp_state)
                .map(QpState::from_raw)
                .transpose()?,
            notify_drained: field!(IB_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify)
                .map(|on| on != 0),
            access: field!(IB_QP_ACCESS_FLAGS, qp_access_flags)
                .map(|bits| Access::from_bits(bits as u32)),
            pkey_index: field!(IB_QP_PKEY_INDEX, pkey_index),
            qkey: field!(IB_QP_QKEY, qkey),
            address: address.transpose()?,
            path_mtu: field!(IB_QP_PATH_MTU, path_mtu),
            timeout: field!(IB_QP_TIMEOUT, timeout),
            retry_cnt: field!(IB_QP_RETRY_CNT, retry_cnt),
            rnr_retry: field!(IB_QP_RNR_RETRY, rnr_retry),
            min_rnr_timer: field!(IB_QP_MIN_RNR_TIMER, min_rnr_timer),
            rq_psn: field!(IB_QP_RQ_PSN, rq_psn),
            sq_psn: field!(IB_QP_SQ_PSN, sq_psn),
            max_rd_atomic: field!(IB_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
            max_dest_rd_atomic: field!(IB_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
            dest_qp_num: field!(IB_QP_DEST_QPN, dest_qp_num),
        };
        // SAFETY: By the contract of an operation.
        unsafe { QpSlot::<P>::get(qp) }
            .value
            .modify(&changes, QpMask(mask))
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn query_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    raw_attributes: *mut bindings::ib_qp_attr,
    _: c_int,
    raw_init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let queue_pair = &unsafe { QpSlot::<P>::get(qp) }.value;
        let status = queue_pair.query()?;
        let now = status.attributes;
        let state = now.state.unwrap_or(QpState::Reset) as u32;
        let mut attributes = bindings::ib_qp_attr {
            qp_state: state,
            cur_qp_state: state,
            sq_draining: status.is_draining.into(),
            en_sqd_async_notify: now.notify_drained.unwrap_or(false).into(),
            qp_access_flags: now.access.map_or(0, Access::bits) as c_int,
            port_num: PORT,
            pkey_index: now.pkey_index.unwrap_or(0),
            qkey: now.qkey.unwrap_or(0),
            ah_attr: now.address.map(Address::to_raw).unwrap_or_default(),
            path_mtu: now.path_mtu.unwrap_or(bindings::IB_MTU_256),
            timeout: now.timeout.unwrap_or(0),
            retry_cnt: now.retry_cnt.unwrap_or(0),
            rnr_retry: now.rnr_retry.unwrap_or(0),
            min_rnr_timer: now.min_rnr_timer.unwrap_or(0),
            rq_psn: now.rq_psn.unwrap_or(0),
            sq_psn: now.sq_psn.unwrap_or(0),
            max_rd_atomic: now.max_rd_atomic.unwrap_or(0),
            max_dest_rd_atomic: now.max_dest_rd_atomic.unwrap_or(0),
            dest_qp_num: now.dest_qp_num.unwrap_or(0),
            ..Default::default()
        };
        queue_pair.capacity().write_to(&mut attributes.cap);
        let signalling = if status.signal_all {
            bindings::IB_SIGNAL_ALL_WR
        } else {
            bindings::IB_SIGNAL_REQ_WR
        };
        // SAFETY: By the contract of an operation.
        unsafe {
            raw_init.write(bindings::ib_qp_init_attr {
                event_handler: (*qp).registered_event_handler,
                qp_context: (*qp).qp_context,
                send_cq: (*qp).send_cq,
                recv_cq: (*qp).recv_cq,
                srq: (*qp).srq,
                cap: attributes.cap,
                sq_sig_type: signalling,
                qp_type: (*qp).qp_type,
                port_num: PORT,
                ..Default::default()
            });
            raw_attributes.write(attributes);
        }
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn fill_res_qp_entry<P: Provider>(
    message: *mut bindings::sk_buff,
    qp: *mut bindings::ib_qp,
) -> c_int {
    // SAFETY: By the contract of an operation.
    let nest =
        unsafe { bindings::nla_nest_start_noflag(message, bindings::RXE_CONST_NLDEV_ATTR_DRIVER) };
    if nest.is_null() {
        return EMSGSIZE.to_errno();
    }
    // SAFETY: By the contract of an operation; `nest` is open in `message`.
    to_errno(|| unsafe {
        let outcome = QpSlot::<P>::get(qp)
            .value
            .describe(&mut Details(message, PhantomData));
        match outcome {
            Ok(()) => _ = bindings::nla_nest_end(message, nest),
            Err(_) => bindings::nla_nest_cancel(message, nest),
        }
        outcome
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn attach_mcast<P: Provider>(
    qp: *mut bindings::ib_qp,
    gid: *mut bindings::ib_gid,
    _: u16,
) -> c_int {
    // SAFETY: By the contract of an operation. The GID may be in a byte array.
    to_errno(|| unsafe {
        QpSlot::<P>::get(qp)
            .value
            .attach(gid_to_ip(&gid.read_unaligned()))
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn detach_mcast<P: Provider>(
    qp: *mut bindings::ib_qp,
    gid: *mut bindings::ib_gid,
    _: u16,
) -> c_int {
    // SAFETY: By the contract of an operation. The GID may be in a byte array.
    to_errno(|| unsafe {
        QpSlot::<P>::get(qp)
            .value
            .detach(gid_to_ip(&gid.read_unaligned()))
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn destroy_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation. Once the QP is not listed, nothing can query it.
    unsafe {
        bindings::ib_qp_stop_listing(qp);
        QpSlot::<P>::revoke_and_destroy(qp);
    }
    0
}
