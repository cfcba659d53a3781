// SPDX-License-Identifier: GPL-2.0

//! Device memory, which is the module's and is mapped here.

use super::object::{status, with_reply, Object};
use super::{
    c::*,
    context::{map, query},
    mr::Mr,
    Mapped,
};
use crate::errno::{check, ensure, Result, EFAULT, EINVAL};
use crate::uapi::features::{Features, MEMORY_ATTRIBUTE};
use crate::uapi::layout::Mapping;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

struct Dm(Option<Mapped>);

impl Object for Dm {
    type Base = verbs_dm;
}

impl Dm {
    /// A card copies whole words, and programs that are tested here should too.
    fn range(&self, offset: u64, length: usize) -> Result<*mut u8> {
        let start = self.0.as_ref().ok_or(EFAULT)?.range(offset, length)?;
        ensure(offset % 4 == 0 && length % 4 == 0, EINVAL).map(|()| start)
    }

    unsafe fn map(&mut self, dm: *mut verbs_dm, mapping: Mapping) -> Result {
        self.0 = Some(map((*dm).dm.context, mapping)?);
        (*dm).dm.memcpy_to_dm = Some(copy_in);
        (*dm).dm.memcpy_from_dm = Some(copy_out);
        Ok(())
    }
}

unsafe extern "C" fn copy_in(
    dm: *mut ibv_dm,
    offset: u64,
    from: *const c_void,
    length: usize,
) -> c_int {
    status(
        Dm::of(dm)
            .range(offset, length)
            .map(|place| place.copy_from(from.cast(), length)),
    )
}

unsafe extern "C" fn copy_out(
    to: *mut c_void,
    dm: *mut ibv_dm,
    offset: u64,
    length: usize,
) -> c_int {
    status(
        Dm::of(dm)
            .range(offset, length)
            .map(|place| place.copy_to(to.cast(), length)),
    )
}

unsafe extern "C" fn alloc(
    context: *mut ibv_context,
    attributes: *mut ibv_alloc_dm_attr,
) -> *mut ibv_dm {
    Dm(None).create(|dm, ours| {
        ensure((*attributes).comp_mask == 0, EINVAL)?;
        let method = (UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC);
        let mapping = with_reply(method, None, |reply| {
            ibv_cmd_alloc_dm(context, attributes, dm, reply)
        })?;
        ours.map(dm, mapping)
            .inspect_err(|_| _ = ibv_cmd_free_dm(dm))
    })
}

unsafe extern "C" fn import(context: *mut ibv_context, handle: u32) -> *mut ibv_dm {
    Dm(None).create(|dm, ours| {
        let comp_mask = IBV_DM_MASK_HANDLE;
        ((*dm).dm, (*dm).handle) = (
            ibv_dm {
                context,
                comp_mask,
                handle,
                ..Default::default()
            },
            handle,
        );
        ours.map(dm, query(context, Some((MEMORY_ATTRIBUTE, handle)))?)
    })
}

unsafe extern "C" fn unimport(dm: *mut ibv_dm) {
    Dm::free(dm);
}

unsafe extern "C" fn free(dm: *mut ibv_dm) -> c_int {
    Dm::free_after(dm, ibv_cmd_free_dm(dm.cast()))
}

unsafe extern "C" fn register(
    pd: *mut ibv_pd,
    dm: *mut ibv_dm,
    offset: u64,
    length: usize,
    access: c_uint,
) -> *mut ibv_mr {
    Mr.create(|mr, _| {
        check(ibv_cmd_reg_dm_mr(
            pd,
            dm.cast(),
            offset,
            length,
            access,
            mr,
            ptr::null_mut(),
        ))
    })
}

pub(super) fn add_verbs(ops: &mut verbs_context_ops, features: Features) {
    if features.has(Features::DEVICE_MEMORY) {
        ops.alloc_dm = Some(alloc);
        ops.free_dm = Some(free);
        ops.import_dm = Some(import);
        ops.unimport_dm = Some(unimport);
        ops.reg_dm_mr = Some(register);
    }
}
