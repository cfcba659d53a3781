// SPDX-License-Identifier: GPL-2.0

//! A process's handle on a device, and the table of its verbs.

use super::object::{refuse, status, with_reply, Message};
use super::{c::*, cq, dm, domain, mr, post, qp, srq, Mapped};
use crate::errno::{check, ensure, Result, EINVAL, ENOMEM, EOPNOTSUPP};
use crate::offer;
use crate::uapi::{
    features::Features,
    layout::{Mapping, Plain},
};
use std::ffi::{c_int, c_void};
use std::{mem::offset_of, ptr};

#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) features: Features,
    pub(super) is_imported: bool,
}

/// Unlike our other objects, this is allocated by libibverbs.
#[repr(C)]
struct Whole {
    base: verbs_context,
    ours: Context,
}

unsafe fn whole(context: *mut ibv_context) -> *mut Whole {
    context.byte_sub(offset_of!(Whole, base.context)).cast()
}

impl Context {
    #[inline]
    pub(super) unsafe fn behind(context: *mut ibv_context) -> Self {
        (*whole(context)).ours
    }

    /// Makes a context on `file`, if it can `agree` with the module on the features.
    unsafe fn on(
        device: *mut ibv_device,
        file: c_int,
        is_imported: bool,
        agree: impl FnOnce(*mut verbs_context) -> Result<u64>,
    ) -> *mut verbs_context {
        let (size, offset) = (size_of::<Whole>(), ptr::null_mut());
        let base: *mut verbs_context =
            _verbs_init_and_alloc_context(device, file, size, offset, RDMA_DRIVER_RXE).cast();
        if base.is_null() {
            return refuse(ENOMEM);
        }
        match agree(base).map(Features) {
            Ok(features) => {
                (*base.cast::<Whole>()).ours = Self {
                    features,
                    is_imported,
                };
                verbs_set_ops(base, &verbs(features));
                base
            }
            Err(error) => {
                // A file that cannot be imported stays its owner's.
                if is_imported {
                    (*base).context.cmd_fd = -1;
                }
                close(&raw mut (*base).context);
                refuse(error)
            }
        }
    }
}

pub(super) unsafe fn map(context: *mut ibv_context, mapping: Mapping) -> Result<Mapped> {
    Mapped::new((*context).cmd_fd, mapping)
}

/// What the module says of a context, or of a `subject` in it.
pub(super) unsafe fn query<D: Plain>(
    context: *mut ibv_context,
    subject: Option<(u16, u32)>,
) -> Result<D> {
    let method = (UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT);
    with_reply(method, subject, |reply| {
        ibv_cmd_query_context(context, reply)
    })
}

unsafe fn ask(context: *mut verbs_context, wanted: u64) -> Result<u64> {
    let mut command = Message::<ibv_get_context, u64>::new(wanted);
    let mut response = Message::<_, u64>::zeroed();
    let unused = if wanted == 0 { size_of::<u64>() } else { 0 };
    check(ibv_cmd_get_context(
        context,
        command.start(),
        command.size() - unused,
        #[cfg(context_takes_files)]
        ptr::null_mut(),
        response.start(),
        response.size() - unused,
    ))?;
    Ok(response.driver)
}

pub(super) unsafe extern "C" fn open(
    device: *mut ibv_device,
    file: c_int,
    _: *mut c_void,
) -> *mut verbs_context {
    Context::on(device, file, false, |base| {
        match ask(base, offer::WANTED.0) {
            // A module from before there were features refuses any question.
            Err(EOPNOTSUPP) => ask(base, 0),
            answer => answer,
        }
    })
}

pub(super) unsafe extern "C" fn import(device: *mut ibv_device, file: c_int) -> *mut verbs_context {
    Context::on(device, file, true, |base| {
        let granted = query(&raw mut (*base).context, None)?;
        // A later provider may have agreed on rules that this one would break.
        ensure(offer::WANTED.has(Features(granted)), EOPNOTSUPP).map(|()| granted)
    })
}

unsafe extern "C" fn close(context: *mut ibv_context) {
    verbs_uninit_context(whole(context).cast());
    free(whole(context).cast());
}

/// Only the extended command knows the context's features, so it is used for any `size`.
unsafe extern "C" fn query_device(
    context: *mut ibv_context,
    input: *const ibv_query_device_ex_input,
    attributes: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    let (mut all, mut response) = (
        ibv_device_attr_ex::default(),
        ib_uverbs_ex_query_device_resp::default(),
    );
    let (known, mut length) = (size_of_val(&all), size_of_val(&response));
    let outcome = ensure(size >= size_of::<ibv_device_attr>(), EINVAL).and_then(|()| {
        check(ibv_cmd_query_device_any(
            context,
            input,
            &mut all,
            known,
            &mut response,
            &mut length,
        ))
    });
    status(outcome.map(|()| {
        for (place, byte) in all
            .orig_attr
            .fw_ver
            .iter_mut()
            .zip(offer::firmware(response.base.fw_ver).bytes())
        {
            *place = byte as _;
        }
        attributes.cast::<u8>().write_bytes(0, size);
        attributes
            .cast::<u8>()
            .copy_from(ptr::from_ref(&all).cast(), size.min(known));
    }))
}

unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    attributes: *mut ibv_port_attr,
) -> c_int {
    ibv_cmd_query_port(
        context,
        port,
        attributes,
        &mut Default::default(),
        size_of::<ibv_query_port>(),
    )
}

/// libibverbs answers `EOPNOTSUPP` for a verb that is left out.
fn verbs(features: Features) -> verbs_context_ops {
    let mut ops = verbs_context_ops {
        free_context: Some(close),
        query_device_ex: Some(query_device),
        query_port: Some(query_port),
        ..Default::default()
    };
    for add in [
        cq::add_verbs,
        dm::add_verbs,
        domain::add_verbs,
        mr::add_verbs,
        post::add_verbs,
        qp::add_verbs,
        srq::add_verbs,
    ] {
        add(&mut ops, features);
    }
    ops
}
