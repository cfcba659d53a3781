// SPDX-License-Identifier: GPL-2.0

//! The `ibv_wr_*` calls. A thread holds the send queue from `start` until `complete` or `abort`.

use super::object::{array, status, Object};
use super::post::{binding, check_can_send, destination, publish, ring_doorbell};
use super::{c::*, lock::Lock, qp::Qp, Part};
use crate::errno::{ensure, Result, EINVAL};
use crate::queue::{Sends, Wqe};
use crate::uapi::{
    layout::{AtomicWr, FlushWr, Plain, RdmaWr},
    MAX_SGES,
};
use std::ffi::{c_int, c_void};

type Handle = *mut ibv_qp_ex;

#[inline]
unsafe fn queue<'a>(qp: Handle) -> &'a Lock<Sends> {
    Qp::of(qp)
        .sends
        .as_ref()
        .expect("only a QP that sends has these calls")
}

#[inline]
unsafe fn begin(qp: Handle, opcode: u32, extra: u32, wr: impl Plain) {
    queue(qp).held().begin(|wqe| {
        wqe.set_head((*qp).wr_id, opcode, (*qp).wr_flags);
        wqe.set_extra(extra);
        wqe.clear_operands();
        wqe.set_operands(wr);
    });
}

#[inline]
unsafe fn amend(qp: Handle, change: impl FnOnce(&mut Wqe<'_>) -> Result) {
    queue(qp).held().amend(change);
}

/// A change that always fits.
#[inline]
unsafe fn set(qp: Handle, change: impl FnOnce(&mut Wqe<'_>)) {
    amend(qp, |wqe| {
        change(wqe);
        Ok(())
    });
}

unsafe extern "C" fn start(qp: Handle) {
    queue(qp).acquire();
    queue(qp).held().start();
}

unsafe extern "C" fn complete(qp: Handle) -> c_int {
    let needs_doorbell =
        check_can_send(qp.cast()).and_then(|()| publish(qp.cast(), queue(qp).held()));
    queue(qp).release();
    status(match needs_doorbell {
        Ok(true) => ring_doorbell(qp.cast()),
        other => other.map(drop),
    })
}

unsafe extern "C" fn abort(qp: Handle) {
    queue(qp).release();
}

unsafe extern "C" fn send(qp: Handle) {
    begin(qp, IBV_WR_SEND, 0, []);
}

unsafe extern "C" fn send_with_immediate(qp: Handle, data: u32) {
    begin(qp, IBV_WR_SEND_WITH_IMM, data, []);
}

unsafe extern "C" fn send_with_invalidate(qp: Handle, key: u32) {
    begin(qp, IBV_WR_SEND_WITH_INV, key, []);
}

unsafe extern "C" fn invalidate(qp: Handle, key: u32) {
    begin(qp, IBV_WR_LOCAL_INV, key, []);
}

unsafe extern "C" fn write(qp: Handle, rkey: u32, remote_addr: u64) {
    begin(qp, IBV_WR_RDMA_WRITE, 0, RdmaWr { remote_addr, rkey });
}

unsafe extern "C" fn write_with_immediate(qp: Handle, rkey: u32, remote_addr: u64, data: u32) {
    begin(
        qp,
        IBV_WR_RDMA_WRITE_WITH_IMM,
        data,
        RdmaWr { remote_addr, rkey },
    );
}

unsafe extern "C" fn read(qp: Handle, rkey: u32, remote_addr: u64) {
    begin(qp, IBV_WR_RDMA_READ, 0, RdmaWr { remote_addr, rkey });
}

unsafe extern "C" fn compare_swap(
    qp: Handle,
    rkey: u32,
    remote_addr: u64,
    compare_add: u64,
    swap: u64,
) {
    begin(
        qp,
        IBV_WR_ATOMIC_CMP_AND_SWP,
        0,
        AtomicWr {
            remote_addr,
            compare_add,
            swap,
            rkey,
        },
    );
}

unsafe extern "C" fn fetch_add(qp: Handle, rkey: u32, remote_addr: u64, compare_add: u64) {
    begin(
        qp,
        IBV_WR_ATOMIC_FETCH_AND_ADD,
        0,
        AtomicWr {
            remote_addr,
            compare_add,
            swap: 0,
            rkey,
        },
    );
}

unsafe extern "C" fn atomic_write(qp: Handle, rkey: u32, remote_addr: u64, word: *const c_void) {
    begin(qp, IBV_WR_ATOMIC_WRITE, 0, RdmaWr { remote_addr, rkey });
    set(qp, |wqe| wqe.set_word(*word.cast()));
}

unsafe extern "C" fn flush(
    qp: Handle,
    rkey: u32,
    remote_addr: u64,
    length: usize,
    type_: u8,
    level: u8,
) {
    // The module fails a length above the longest message's.
    let length = length.try_into().unwrap_or(u32::MAX);
    begin(
        qp,
        IBV_WR_FLUSH,
        0,
        FlushWr {
            remote_addr,
            length,
            rkey,
            type_,
            level,
        },
    );
    set(qp, |wqe| wqe.set_length(length));
}

unsafe extern "C" fn bind(qp: Handle, mw: *mut ibv_mw, rkey: u32, info: *const ibv_mw_bind_info) {
    begin(qp, IBV_WR_BIND_MW, 0, binding(mw, rkey, &*info));
}

unsafe extern "C" fn set_destination(qp: Handle, ah: *mut ibv_ah, number: u32, qkey: u32) {
    set(qp, |wqe| wqe.set_operands(destination(ah, number, qkey)));
}

unsafe extern "C" fn set_remote_srq(qp: Handle, number: u32) {
    set(qp, |wqe| wqe.set_remote_srq(number));
}

unsafe extern "C" fn set_sge(qp: Handle, lkey: u32, addr: u64, length: u32) {
    // An empty buffer needs no key.
    if length != 0 {
        amend(qp, |wqe| wqe.set_list(&[ibv_sge { addr, length, lkey }]));
    }
}

unsafe extern "C" fn set_sges(qp: Handle, count: usize, list: *const ibv_sge) {
    amend(qp, |wqe| {
        ensure(count <= MAX_SGES as usize, EINVAL)?;
        wqe.set_list(array(list, count))
    });
}

unsafe extern "C" fn set_inline(qp: Handle, start: *mut c_void, length: usize) {
    amend(qp, |wqe| {
        wqe.set_inline([Part::new(start.cast(), length)].into_iter())
    });
}

unsafe extern "C" fn set_inlines(qp: Handle, count: usize, list: *const ibv_data_buf) {
    let parts = array(list, count)
        .iter()
        .map(|part| Part::new(part.addr.cast(), part.length));
    amend(qp, |wqe| wqe.set_inline(parts));
}

/// A QP gets them all. An operation that its type lacks completes with an error.
pub(super) fn add_calls(qp: &mut ibv_qp_ex) {
    qp.wr_start = Some(start);
    qp.wr_complete = Some(complete);
    qp.wr_abort = Some(abort);
    qp.wr_send = Some(send);
    qp.wr_send_imm = Some(send_with_immediate);
    qp.wr_send_inv = Some(send_with_invalidate);
    qp.wr_local_inv = Some(invalidate);
    qp.wr_rdma_write = Some(write);
    qp.wr_rdma_write_imm = Some(write_with_immediate);
    qp.wr_rdma_read = Some(read);
    qp.wr_atomic_cmp_swp = Some(compare_swap);
    qp.wr_atomic_fetch_add = Some(fetch_add);
    qp.wr_atomic_write = Some(atomic_write);
    qp.wr_flush = Some(flush);
    qp.wr_bind_mw = Some(bind);
    qp.wr_set_ud_addr = Some(set_destination);
    qp.wr_set_xrc_srqn = Some(set_remote_srq);
    qp.wr_set_sge = Some(set_sge);
    qp.wr_set_sge_list = Some(set_sges);
    qp.wr_set_inline_data = Some(set_inline);
    qp.wr_set_inline_data_list = Some(set_inlines);
}
