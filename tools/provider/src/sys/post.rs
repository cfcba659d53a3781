// SPDX-License-Identifier: GPL-2.0

//! Posting lists of requests, and the doorbell.

use super::object::{array, last_error, status, Object};
use super::{c::*, context::Context, cq::Cq, domain::Ah, qp::Qp, Part};
use crate::errno::{check, ensure, Result, EACCES, EINVAL};
use crate::queue::{Receives, Sends, Wqe};
use crate::uapi::{
    features::Features,
    layout::{AtomicWr, BindWr, RdmaWr, UdWr},
    MAX_SGES,
};
use std::ffi::c_int;
use std::ptr;

#[inline]
pub(super) unsafe fn ring_doorbell(qp: *mut ibv_qp) -> Result {
    ring_by_handle((*qp).context, (*qp).handle)
}

/// The doorbell is a `post_send` command without requests.
#[inline(never)]
pub(super) unsafe fn ring_by_handle(context: *mut ibv_context, handle: u32) -> Result {
    #[repr(C)]
    struct Command(ib_uverbs_cmd_hdr, ib_uverbs_post_send);

    // `write` costs less than `ioctl`, but only whoever opened the file may use it: not a child
    // process, nor one that has changed its user.
    if !Context::behind(context).is_imported {
        let mut response = ib_uverbs_post_send_resp::default();
        let command = Command(
            ib_uverbs_cmd_hdr {
                command: IB_USER_VERBS_CMD_POST_SEND,
                in_words: (size_of::<Command>() / 4) as u16,
                out_words: (size_of_val(&response) / 4) as u16,
            },
            ib_uverbs_post_send {
                response: &raw mut response as u64,
                qp_handle: handle,
                wqe_size: size_of::<ib_uverbs_send_wr>() as u32,
                ..Default::default()
            },
        );
        if write(
            (*context).cmd_fd,
            ptr::from_ref(&command).cast(),
            size_of::<Command>(),
        ) >= 0
        {
            return Ok(());
        }
        ensure(last_error() == EACCES, last_error())?;
    }
    let mut qp = ibv_qp {
        context,
        handle,
        ..Default::default()
    };
    check(ibv_cmd_post_send(
        &mut qp,
        ptr::null_mut(),
        &mut ptr::null_mut(),
    ))
}

/// Fails before RTS, so that a refused request is not left in the ring. libibverbs knows only the
/// state that it last saw, so the module has the last word.
#[inline]
pub(super) unsafe fn check_can_send(qp: *mut ibv_qp) -> Result {
    match (*qp).state {
        IBV_QPS_RESET | IBV_QPS_INIT | IBV_QPS_RTR => ring_doorbell(qp),
        _ => Ok(()),
    }
}

/// Says whether to ring the doorbell.
#[inline]
pub(super) unsafe fn publish(qp: *mut ibv_qp, sends: &mut Sends) -> Result<bool> {
    let cq = Cq::of((*qp).send_cq);
    let needs_doorbell = sends.publish(cq.drains.get())?;
    if needs_doorbell {
        cq.batching.forget((*qp).handle);
    } else if sends.is_batching() {
        cq.batching.note((*qp).handle);
    }
    Ok(needs_doorbell)
}

#[inline]
pub(super) unsafe fn destination(ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32) -> UdWr {
    UdWr {
        remote_qpn,
        remote_qkey,
        pkey_index: 0,
        ah_num: Ah::of(ah).0,
    }
}

/// A bind without a region takes a window's rights away.
pub(super) unsafe fn binding(mw: *mut ibv_mw, rkey: u32, info: &ibv_mw_bind_info) -> BindWr {
    BindWr {
        addr: info.addr,
        length: info.length,
        mr_lkey: if info.mr.is_null() {
            0
        } else {
            (*info.mr).lkey
        },
        mw_rkey: (*mw).rkey,
        rkey,
        access: info.mw_access_flags,
    }
}

#[inline]
unsafe fn list<'a>(start: *const ibv_sge, count: c_int) -> Result<&'a [ibv_sge]> {
    ensure(count as u32 <= MAX_SGES, EINVAL).map(|()| array(start, count as usize))
}

/// Programs leave unset what a request does not use, so only the fields of its opcode are read.
#[inline(always)]
unsafe fn write_request(
    wqe: &mut Wqe<'_>,
    kind: ibv_qp_type,
    request: *const ibv_send_wr,
) -> Result {
    let (opcode, flags) = ((*request).opcode, (*request).send_flags);
    let list = || list((*request).sg_list, (*request).num_sge);
    wqe.set_head((*request).wr_id, opcode, flags);
    match opcode {
        IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM | IBV_WR_RDMA_READ | IBV_WR_ATOMIC_WRITE => {
            let (remote_addr, rkey) = ((*request).wr.rdma.remote_addr, (*request).wr.rdma.rkey);
            wqe.set_operands(RdmaWr { remote_addr, rkey });
        }
        IBV_WR_SEND | IBV_WR_SEND_WITH_IMM if kind == IBV_QPT_UD => {
            let wr = (*request).wr.ud;
            ensure(!wr.ah.is_null(), EINVAL)?;
            wqe.set_operands(destination(wr.ah, wr.remote_qpn, wr.remote_qkey));
        }
        IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD => {
            let wr = (*request).wr.atomic;
            let length: u64 = list()?.iter().map(|sge| u64::from(sge.length)).sum();
            ensure(length >= 8 && wr.remote_addr % 8 == 0, EINVAL)?;
            wqe.set_operands(AtomicWr {
                remote_addr: wr.remote_addr,
                compare_add: wr.compare_add,
                swap: wr.swap,
                rkey: wr.rkey,
            });
        }
        IBV_WR_BIND_MW => {
            let wr = (*request).__bindgen_anon_2.bind_mw;
            ensure(
                !wr.mw.is_null() && (*request).num_sge == 0 && kind != IBV_QPT_UD,
                EINVAL,
            )?;
            wqe.set_operands(binding(wr.mw, wr.rkey, &wr.bind_info));
        }
        IBV_WR_SEND | IBV_WR_SEND_WITH_IMM | IBV_WR_SEND_WITH_INV | IBV_WR_LOCAL_INV => {}
        // The module may take the slot's old operands for those of this opcode.
        _ => wqe.clear_operands(),
    }
    if let IBV_WR_SEND_WITH_IMM
    | IBV_WR_RDMA_WRITE_WITH_IMM
    | IBV_WR_SEND_WITH_INV
    | IBV_WR_LOCAL_INV = opcode
    {
        wqe.set_extra((*request).__bindgen_anon_1.imm_data);
    }
    if kind == IBV_QPT_XRC_SEND && !matches!(opcode, IBV_WR_LOCAL_INV | IBV_WR_BIND_MW) {
        wqe.set_remote_srq((*request).qp_type.xrc.remote_srqn);
    }
    let list = list()?;
    if flags & IBV_SEND_INLINE == 0 {
        return wqe.set_list(list);
    }
    wqe.check_count(list)?;
    wqe.set_inline(
        list.iter()
            .map(|sge| Part::new(sge.addr as _, sge.length as usize)),
    )
}

unsafe extern "C" fn send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    let mut request = first;
    let mut send_all = || {
        let sends = Qp::of(qp)
            .sends
            .as_ref()
            .filter(|_| !first.is_null())
            .ok_or(EINVAL)?;
        check_can_send(qp)?;
        let mut outcome = Ok(());
        let needs_doorbell = sends.with(|sends| {
            sends.start();
            while !request.is_null() {
                outcome = sends.add(|wqe, kind| write_request(wqe, kind, request));
                if outcome.is_err() {
                    break;
                }
                request = (*request).next;
            }
            publish(qp, sends)
        })?;
        if needs_doorbell {
            ring_doorbell(qp)?;
        }
        outcome
    };
    let outcome = send_all();
    if !bad.is_null() {
        *bad = request;
    }
    status(outcome)
}

unsafe extern "C" fn bind(qp: *mut ibv_qp, mw: *mut ibv_mw, bind: *mut ibv_mw_bind) -> c_int {
    let ibv_mw_bind {
        wr_id,
        send_flags,
        bind_info,
    } = *bind;
    if bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED != 0 {
        return status(Err(EINVAL));
    }
    // The low byte of a key is its owner's to choose.
    let rkey = (*mw).rkey & !0xff | (*mw).rkey.wrapping_add(1) & 0xff;
    let mut request = ibv_send_wr {
        wr_id,
        send_flags,
        opcode: IBV_WR_BIND_MW,
        ..Default::default()
    };
    let wr = &mut request.__bindgen_anon_2.bind_mw;
    (wr.mw, wr.rkey, wr.bind_info) = (mw, rkey, bind_info);
    let code = send(qp, &mut request, ptr::null_mut());
    if code == 0 {
        (*mw).rkey = rkey;
    }
    code
}

/// Posts a list to `ring`, or fails at its first request with the reason that there is none.
#[inline]
pub(super) unsafe fn receive_all(
    ring: Result<&mut Receives>,
    mut request: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    let outcome = ring.and_then(|ring| {
        while !request.is_null() {
            ring.post(
                (*request).wr_id,
                list((*request).sg_list, (*request).num_sge)?,
            )?;
            request = (*request).next;
        }
        Ok(())
    });
    if !bad.is_null() {
        *bad = request;
    }
    status(outcome)
}

unsafe extern "C" fn receive(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    match &Qp::of(qp).receives {
        Some(ring) if (*qp).state != IBV_QPS_RESET && !first.is_null() => {
            ring.with(|ring| receive_all(Ok(ring), first, bad))
        }
        _ => receive_all(Err(EINVAL), first, bad),
    }
}

pub(super) fn add_verbs(ops: &mut verbs_context_ops, _: Features) {
    ops.post_send = Some(send);
    ops.post_recv = Some(receive);
    ops.bind_mw = Some(bind);
}
