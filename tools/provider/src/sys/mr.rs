// SPDX-License-Identifier: GPL-2.0

//! Memory regions and windows.

use super::{c::*, object::Object};
use crate::errno::check;
use crate::uapi::features::Features;
use std::ffi::{c_int, c_void};
use std::ptr;

pub(super) struct Mr;

impl Object for Mr {
    type Base = verbs_mr;
}

unsafe extern "C" fn register(
    pd: *mut ibv_pd,
    start: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut ibv_mr {
    Mr.create(|mr, _| {
        let (mut command, mut response) = Default::default();
        let sizes = (size_of_val(&command), size_of_val(&response));
        check(ibv_cmd_reg_mr(
            pd,
            start,
            length,
            iova,
            access,
            mr,
            &mut command,
            sizes.0,
            &mut response,
            sizes.1,
        ))
    })
}

unsafe extern "C" fn register_again(
    mr: *mut verbs_mr,
    flags: c_int,
    pd: *mut ibv_pd,
    start: *mut c_void,
    length: usize,
    access: c_int,
) -> c_int {
    let (mut command, mut response) = Default::default();
    let (flags, iova, sizes) = (
        flags as u32,
        start as u64,
        (size_of_val(&command), size_of_val(&response)),
    );
    let code = ibv_cmd_rereg_mr(
        mr,
        flags,
        start,
        length,
        iova,
        access,
        pd,
        &mut command,
        sizes.0,
        &mut response,
        sizes.1,
    );
    if code == 0 && flags & IBV_REREG_MR_CHANGE_ACCESS != 0 {
        (*mr).access = access;
    }
    code
}

unsafe extern "C" fn register_dma_buf(
    pd: *mut ibv_pd,
    offset: u64,
    length: usize,
    iova: u64,
    file: c_int,
    access: c_int,
) -> *mut ibv_mr {
    Mr.create(|mr, _| {
        check(ibv_cmd_reg_dmabuf_mr(
            pd,
            offset,
            length,
            iova,
            file,
            access,
            mr,
            ptr::null_mut(),
        ))
    })
}

unsafe extern "C" fn deregister(mr: *mut verbs_mr) -> c_int {
    Mr::free_after(mr, ibv_cmd_dereg_mr(mr))
}

unsafe extern "C" fn import(pd: *mut ibv_pd, handle: u32) -> *mut ibv_mr {
    Mr.create(|mr, _| check(ibv_cmd_query_mr(pd, mr, handle)))
}

unsafe extern "C" fn unimport(mr: *mut ibv_mr) {
    Mr::free(mr);
}

struct Mw;

impl Object for Mw {
    type Base = ibv_mw;
}

unsafe extern "C" fn alloc_window(pd: *mut ibv_pd, kind: ibv_mw_type) -> *mut ibv_mw {
    Mw.create(|mw, _| {
        let (mut command, mut response) = Default::default();
        let sizes = (size_of_val(&command), size_of_val(&response));
        check(ibv_cmd_alloc_mw(
            pd,
            kind,
            mw,
            &mut command,
            sizes.0,
            &mut response,
            sizes.1,
        ))
    })
}

unsafe extern "C" fn dealloc_window(mw: *mut ibv_mw) -> c_int {
    Mw::free_after(mw, ibv_cmd_dealloc_mw(mw))
}

pub(super) fn add_verbs(ops: &mut verbs_context_ops, features: Features) {
    ops.reg_mr = Some(register);
    ops.dereg_mr = Some(deregister);
    ops.advise_mr = Some(ibv_cmd_advise_mr);
    ops.import_mr = Some(import);
    ops.unimport_mr = Some(unimport);
    ops.alloc_mw = Some(alloc_window);
    ops.dealloc_mw = Some(dealloc_window);
    if features.has(Features::REREGISTRATION) {
        ops.rereg_mr = Some(register_again);
    }
    if features.has(Features::DMA_BUF) {
        ops.reg_dmabuf_mr = Some(register_dma_buf);
    }
}
