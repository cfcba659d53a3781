// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use super::{
    allocation::private,
    cq::CqSlot,
    srq::SrqSlot,
    xrcd::XrcdSlot, //
};
use crate::abstractions::{
    bindings,
    compat::errno::{
        EMSGSIZE,
        EOPNOTSUPP, //
    },
    rdma::{
        access::Access,
        address::{
            gid_to_ip,
            Address, //
        },
        consumer::KernelQueues,
        events::{
            QpEvents,
            Revoker,
            WithEvents, //
        },
        provider::{
            Provider,
            QpInit,
            QueuePair, //
        },
        qp_attributes::{
            Details,
            QpAttributes,
            QpCapacity,
            QpMask,
            QpState,
            QpType, //
        },
        slot::Slot,
        user::{
            no_udata,
            UserData, //
        },
        PORT, //
    },
    to_errno, //
};
use core::marker::PhantomData;
use kernel::prelude::*;

/// The queues of a kernel consumer's queue pair. Dropping this empties them for good.
pub(super) struct Attached(pub(super) KernelQueues);

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.detach();
    }
}

/// The driver's value is dropped first.
pub(super) type QpSlot<P> =
    Slot<bindings::ib_qp, WithEvents<bindings::ib_qp, (<P as Provider>::Qp, Option<Attached>)>>;

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn create_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    raw: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let (raw, user) = unsafe { (&mut *raw, UserData::without_input(udata)?) };
        let revoker = Revoker::new()?;
        let kinds = [
            QpType::Rc,
            QpType::Uc,
            QpType::Ud,
            QpType::Gsi,
            QpType::XrcInitiator,
            QpType::XrcTarget,
        ];
        // SAFETY: By the contract of an operation. XRC and receive-side scaling do without some.
        let (pd, [send_cq, recv_cq], srq) = unsafe {
            let cq =
                |cq: *mut bindings::ib_cq| (!cq.is_null()).then(|| &CqSlot::<P>::get(cq).value);
            (
                (!(*qp).pd.is_null()).then(|| Slot::get((*qp).pd)),
                [raw.send_cq, raw.recv_cq].map(cq),
                (!raw.srq.is_null()).then(|| &SrqSlot::<P>::get(raw.srq).value),
            )
        };
        let is_target = raw.qp_type == bindings::IB_QPT_XRC_TGT && !raw.xrcd.is_null();
        // SAFETY: By the contract of an operation.
        let xrcd = is_target.then(|| unsafe { XrcdSlot::<P>::get(raw.xrcd) });
        let is_connected = matches!(raw.qp_type, bindings::IB_QPT_RC | bindings::IB_QPT_UC);
        let attached = match (&user, send_cq, recv_cq) {
            (Some(_), ..) => None,
            (None, None, None) if is_target => None,
            (None, Some((_, Some(send_cq))), Some((_, Some(recv_cq)))) => {
                let shared = srq
                    .map(|(_, posted)| posted.clone().ok_or(EINVAL))
                    .transpose()?;
                // SAFETY: By the contract of an operation. `Attached` detaches the queues, on
                // failure or in `destroy_qp`.
                Some(Attached(unsafe {
                    let regions = &private::<P>((*qp).device).fast_regions;
                    KernelQueues::new(qp, is_connected, [send_cq, recv_cq], shared, regions)?
                }))
            }
            _ => return Err(EOPNOTSUPP.into()),
        };
        let init = QpInit {
            kind: kinds
                .into_iter()
                .find(|&kind| kind as u32 == raw.qp_type)
                .ok_or(raw.qp_type),
            create_flags: raw.create_flags,
            pd,
            xrcd,
            send_cq: send_cq.map(|(cq, _)| cq),
            recv_cq: recv_cq.map(|(cq, _)| cq),
            srq: srq.map(|(srq, _)| srq),
            capacity: QpCapacity {
                max_send_wr: raw.cap.max_send_wr,
                max_recv_wr: raw.cap.max_recv_wr,
                max_send_sge: raw.cap.max_send_sge,
                max_recv_sge: raw.cap.max_recv_sge,
                max_inline_data: raw.cap.max_inline_data,
            },
            signal_all: raw.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
            kernel_queues: attached.as_ref().map(|attached| attached.0.clone()),
            events: QpEvents::new(&revoker),
        };
        let value = P::Qp::new(init, user.as_ref())?;
        let (capacity, number) = (value.capacity(), value.number());
        // Consumers size their arrays by the one, and the MAD layer indexes one with the other.
        let is_enough = attached.is_none() || capacity.covers(&raw.cap, srq.is_some());
        if !is_enough || (raw.qp_type == bindings::IB_QPT_GSI && number != 1) {
            return Err(EINVAL);
        }
        capacity.write_to(&mut raw.cap);
        // SAFETY: By the contract of an operation.
        unsafe {
            (*qp).qp_num = number;
            QpSlot::<P>::fill_and_go_live(qp, revoker, (value, attached));
        }
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn modify_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    raw: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // Callers may leave the other fields uninitialised.
    macro_rules! field {
        ($flag:ident, $name:ident) => {
            // SAFETY: By the contract of an operation; the mask names the field.
            (mask as u32 & bindings::$flag != 0).then(|| unsafe { (*raw).$name })
        };
    }
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        unsafe { no_udata(udata) }?;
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
        let (value, attached) = &unsafe { QpSlot::<P>::get(qp) }.value;
        let outcome = value.modify(&changes, QpMask(mask));
        let (Some(state), Some(Attached(queues))) = (changes.state, attached) else {
            return outcome;
        };
        // A consumer that drains the queue pair carries on if that is refused.
        let is_drain = state == QpState::Err && mask as u32 == bindings::IB_QP_STATE;
        if outcome.is_ok() || is_drain {
            queues.set_lending(!matches!(state, QpState::Err | QpState::Reset));
        }
        if outcome.is_ok() && state == QpState::Reset {
            queues.clear();
        }
        outcome
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn query_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    raw_attributes: *mut bindings::ib_qp_attr,
    _: c_int,
    raw_init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let queue_pair = &unsafe { QpSlot::<P>::get(qp) }.value.0;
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
                xrcd: (*qp).xrcd,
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
/// The contract of [an operation](super).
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
            .0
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
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn attach_mcast<P: Provider>(
    qp: *mut bindings::ib_qp,
    gid: *mut bindings::ib_gid,
    _: u16,
) -> c_int {
    // SAFETY: By the contract of an operation. The GID may be in a byte array.
    to_errno(|| unsafe {
        QpSlot::<P>::get(qp)
            .value
            .0
            .attach(gid_to_ip(&gid.read_unaligned()))
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn detach_mcast<P: Provider>(
    qp: *mut bindings::ib_qp,
    gid: *mut bindings::ib_gid,
    _: u16,
) -> c_int {
    // SAFETY: By the contract of an operation. The GID may be in a byte array.
    to_errno(|| unsafe {
        QpSlot::<P>::get(qp)
            .value
            .0
            .detach(gid_to_ip(&gid.read_unaligned()))
    })
}

/// # Safety
///
/// The contract of [an operation](super).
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
