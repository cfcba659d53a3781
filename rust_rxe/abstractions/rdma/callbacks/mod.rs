// SPDX-License-Identifier: GPL-2.0

//! The table of a provider's operations, and those that concern the device as a whole.
//!
//! Here and in the modules of the objects, each `unsafe extern "C"` function has the same safety
//! contract: only the core may call it, as the member of `struct ib_device_ops` that [`table`]
//! makes it, on a device of `P`. So its pointers are valid throughout the call, and each object
//! is one that `P` has created and not destroyed.
//!
//! Those that destroy an object ignore their `udata`. When the core aborts a creation it may pass
//! that command's, and it warns if the destruction fails.

pub(in crate::abstractions::rdma) mod allocation;
mod counters;
mod cq;
mod dm;
mod mr;
mod objects;
mod post;
mod qp;
mod srq;
pub(in crate::abstractions::rdma) mod sysfs;
mod xrcd;

use super::{
    address::Gid,
    provider::{
        CompletionQueue,
        Context,
        MemoryRegion,
        Provider,
        QueuePair,
        SharedQueue,
        MAD_SIZE, //
    },
    slot::Slot,
    user::no_udata, //
};
use crate::abstractions::{
    bindings,
    compat::{
        errno::EOPNOTSUPP,
        rdma::resize_user_cq, //
    },
    to_errno, //
};
use allocation::{
    provider,
    release,
    unless_released, //
};
use core::{
    fmt::Write,
    ptr, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::aref::ARef, //
};

/// The only partition key: full membership of the default partition.
const DEFAULT_PKEY: u16 = 0xffff;

pub(super) fn table<P: Provider>() -> bindings::ib_device_ops {
    let mut table = bindings::ib_device_ops {
        // SAFETY: The function has no requirements.
        owner: unsafe { bindings::this_module() },
        driver_id: P::USER_ABI.0 as u32,
        uverbs_abi_ver: P::USER_ABI.1,

        dealloc_driver: Some(release::<P>),
        query_device: Some(query_device::<P>),
        get_dev_fw_str: Some(get_dev_fw_str::<P>),
        modify_device: Some(modify_device),
        query_port: Some(query_port::<P>),
        query_pkey: Some(query_pkey),
        get_port_immutable: Some(get_port_immutable::<P>),
        get_link_layer: Some(get_link_layer),
        // `ib_device_set_netdev` would enter us in a table where a C driver with the same driver
        // id finds us, and takes us for its own.
        get_netdev: Some(get_netdev::<P>),
        add_gid: Some(add_gid::<P>),
        del_gid: Some(del_gid::<P>),
        process_mad: P::HAS_ANSWER_MAD.then_some(process_mad::<P>),

        alloc_hw_port_stats: Some(counters::alloc_hw_port_stats::<P>),
        get_hw_stats: Some(counters::get_hw_stats::<P>),
        size_rdma_counter: size_of::<bindings::rdma_counter>(),
        counter_init: Some(counters::counter_init),
        counter_alloc_stats: Some(counters::counter_alloc_stats::<P>),
        counter_bind_qp: Some(counters::counter_bind_qp::<P>),
        counter_unbind_qp: Some(counters::counter_unbind_qp::<P>),
        counter_update_stats: Some(counters::counter_update_stats::<P>),
        counter_dealloc: Some(counters::counter_dealloc::<P>),

        size_ib_ucontext: objects::ContextWithPath::<P>::SIZE,
        alloc_ucontext: Some(objects::alloc_ucontext::<P>),
        query_ucontext: Some(objects::query_ucontext::<P>),
        dealloc_ucontext: Some(objects::dealloc_ucontext::<P>),
        disassociate_ucontext: Some(objects::disassociate_ucontext),
        mmap: Some(objects::mmap::<P>),

        size_ib_pd: Slot::<bindings::ib_pd, P::Pd>::SIZE,
        alloc_pd: Some(objects::alloc_pd::<P>),
        dealloc_pd: Some(objects::dealloc_pd::<P>),

        size_ib_ah: objects::AhSlot::<P>::SIZE,
        create_ah: Some(objects::create_ah::<P>),
        create_user_ah: Some(objects::create_ah::<P>),
        query_ah: Some(objects::query_ah::<P>),
        destroy_ah: Some(objects::destroy_ah::<P>),

        size_ib_cq: cq::CqSlot::<P>::SIZE,
        create_cq: Some(cq::create_cq::<P>),
        modify_cq: P::Cq::HAS_MODERATE.then_some(cq::modify_cq::<P>),
        poll_cq: Some(cq::poll_cq::<P>),
        req_notify_cq: Some(cq::req_notify_cq::<P>),
        pre_destroy_cq: Some(cq::pre_destroy_cq::<P>),
        destroy_cq: Some(cq::destroy_cq::<P>),

        size_ib_xrcd: xrcd::XrcdWithPath::<P>::SIZE,
        alloc_xrcd: Some(xrcd::alloc_xrcd::<P>),
        dealloc_xrcd: Some(xrcd::dealloc_xrcd::<P>),

        size_ib_srq: srq::SrqSlot::<P>::SIZE,
        create_srq: Some(srq::create_srq::<P>),
        modify_srq: P::Srq::HAS_MODIFY.then_some(srq::modify_srq::<P>),
        query_srq: Some(srq::query_srq::<P>),
        post_srq_recv: Some(post::post_srq_recv::<P>),
        destroy_srq: Some(srq::destroy_srq::<P>),

        size_ib_qp: qp::QpSlot::<P>::SIZE,
        create_qp: Some(qp::create_qp::<P>),
        modify_qp: Some(qp::modify_qp::<P>),
        query_qp: Some(qp::query_qp::<P>),
        fill_res_qp_entry: P::Qp::HAS_DESCRIBE.then_some(qp::fill_res_qp_entry::<P>),
        attach_mcast: P::Qp::HAS_ATTACH.then_some(qp::attach_mcast::<P>),
        detach_mcast: P::Qp::HAS_DETACH.then_some(qp::detach_mcast::<P>),
        post_send: Some(post::post_send::<P>),
        post_recv: Some(post::post_recv::<P>),
        destroy_qp: Some(qp::destroy_qp::<P>),

        get_dma_mr: Some(mr::get_dma_mr::<P>),
        reg_user_mr: Some(mr::reg_user_mr::<P>),
        rereg_user_mr: Some(mr::rereg_user_mr::<P>),
        reg_user_mr_dmabuf: Some(mr::reg_user_mr_dmabuf::<P>),
        reg_dm_mr: Some(mr::reg_dm_mr::<P>),
        alloc_mr: P::Mr::HAS_FOR_FAST_REGISTRATION.then_some(mr::alloc_mr::<P>),
        map_mr_sg: P::Mr::HAS_FOR_FAST_REGISTRATION.then_some(mr::map_mr_sg::<P>),
        advise_mr: P::Mr::HAS_ADVISE.then_some(mr::advise_mr::<P>),
        dereg_mr: Some(mr::dereg_mr::<P>),

        alloc_dm: Some(dm::alloc_dm::<P>),
        dealloc_dm: Some(dm::dealloc_dm::<P>),

        size_ib_mw: Slot::<bindings::ib_mw, P::Mw>::SIZE,
        alloc_mw: Some(mr::alloc_mw::<P>),
        dealloc_mw: Some(mr::dealloc_mw::<P>),

        ..Default::default()
    };
    *resize_user_cq(&mut table) = P::Cq::HAS_RESIZE.then_some(cq::resize_user_cq::<P, _>);
    table
}

/// # Safety
///
/// The contract of an operation.
unsafe extern "C" fn query_device<P: Provider>(
    device: *mut bindings::ib_device,
    attributes: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation. The core asks for its own copy, with no command, or
    // else for a process, whose context lasts throughout its command.
    to_errno(|| unsafe {
        no_udata(udata)?;
        let provider = provider::<P>(device);
        let mut raw = provider
            .attributes()
            .to_raw((*device).node_guid, P::FIRMWARE);
        if !udata.is_null() && attributes != &raw mut (*device).attrs {
            let context = from_err_ptr(bindings::udata_file_context(udata))?;
            let extensions = Slot::<_, P::Context>::get(context).extensions(provider);
            extensions.add_to(&mut raw);
        }
        attributes.write(raw);
        Ok(())
    })
}

/// # Safety
///
/// The contract of an operation.
unsafe extern "C" fn get_dev_fw_str<P: Provider>(_: *mut bindings::ib_device, out: *mut c_char) {
    let [major, minor, patch] = P::FIRMWARE;
    let mut text = [0; bindings::RXE_CONST_FW_VERSION_SIZE as usize];
    let [room @ .., _terminator] = &mut text;
    // Three such numbers always fit.
    let _ = write!(kernel::str::Formatter::new(room), "{major}.{minor}.{patch}");
    // SAFETY: By the contract of an operation, `out` has room for a version of that size.
    unsafe { out.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
}

/// # Safety
///
/// The contract of an operation.
unsafe extern "C" fn modify_device(
    device: *mut bindings::ib_device,
    mask: c_int,
    changes: *mut bindings::ib_device_modify,
) -> c_int {
    if mask != bindings::IB_DEVICE_MODIFY_NODE_DESC as c_int {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: By the contract of an operation. The core reads the description without a lock, and
    // never past its end, so a race can only give a mix of two.
    unsafe { (&raw mut (*device).node_desc).write_volatile((*changes).node_desc) };
    0
}

/// # Safety
///
/// The contract of an operation.
unsafe extern "C" fn query_port<P: Provider>(
    device: *mut bindings::ib_device,
    _: u32,
    attributes: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe {
        attributes.write(unless_released(device, |provider: &P| Ok(provider.port()))?.to_raw());
        Ok(())
    })
}

/// # Safety
///
/// The contract of an operation.
unsafe extern "C" fn query_pkey(
    _: *mut bindings::ib_device,
    _: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    if index != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: By the contract of an operation.
    unsafe { pkey.write(DEFAULT_PKEY) };
    0
}

/// # Safety
///
/// The contract of an operation.
unsafe extern "C" fn get_port_immutable<P: Provider>(
    device: *mut bindings::ib_device,
    _: u32,
    port: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: By the contract of an operation.
    let gids = unsafe { provider::<P>(device) }.port().gids;
    let immutable = bindings::ib_port_immutable {
        pkey_tbl_len: 1,
        gid_tbl_len: gids.into(),
        core_cap_flags: bindings::RXE_CONST_ROCE_V2_PORT,
        max_mad_size: MAD_SIZE as u32,
    };
    // SAFETY: By the contract of an operation.
    unsafe { port.write(immutable) };
    0
}

extern "C" fn get_link_layer(_: *mut bindings::ib_device, _: u32) -> bindings::rdma_link_layer {
    bindings::IB_LINK_LAYER_ETHERNET
}

/// # Safety
///
/// The contract of an operation.
unsafe extern "C" fn get_netdev<P: Provider>(
    device: *mut bindings::ib_device,
    _: u32,
) -> *mut bindings::net_device {
    // SAFETY: By the contract of an operation.
    let netdev = unsafe { provider::<P>(device) }.netdev();
    // The caller drops the reference with `dev_put`.
    netdev.map_or(ptr::null_mut(), |netdev| {
        ARef::into_raw(netdev).as_ptr().cast()
    })
}

/// # Safety
///
/// The contract of an operation.
unsafe extern "C" fn add_gid<P: Provider>(
    gid: *const bindings::ib_gid_attr,
    context: *mut *mut c_void,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let (provider, gid) = unsafe { (provider::<P>((*gid).device), Gid::from_raw(&*gid)?) };
        let kept = KBox::new(provider.add_gid(gid)?, GFP_KERNEL)?;
        // SAFETY: By the contract of an operation.
        unsafe { context.write(KBox::into_raw(kept).cast()) };
        Ok(())
    })
}

/// # Safety
///
/// The contract of an operation.
unsafe extern "C" fn del_gid<P: Provider>(
    _: *const bindings::ib_gid_attr,
    context: *mut *mut c_void,
) -> c_int {
    // SAFETY: By the contract of an operation.
    let kept = unsafe { context.replace(ptr::null_mut()) };
    if !kept.is_null() {
        // SAFETY: It is the box that `add_gid` stored.
        drop(unsafe { KBox::from_raw(kept.cast::<P::Gid>()) });
    }
    0
}

/// # Safety
///
/// The contract of an operation.
unsafe extern "C" fn process_mad<P: Provider>(
    device: *mut bindings::ib_device,
    _: c_int,
    _: u32,
    _: *const bindings::ib_wc,
    _: *const bindings::ib_grh,
    request: *const bindings::ib_mad,
    reply: *mut bindings::ib_mad,
    _: *mut usize,
    _: *mut u16,
) -> c_int {
    let mut answer = [0; MAD_SIZE];
    // SAFETY: By the contract of an operation; a MAD is plain bytes.
    if !unsafe { provider::<P>(device).answer_mad(&*request.cast(), &mut answer) } {
        return bindings::IB_MAD_RESULT_SUCCESS as c_int;
    }
    // SAFETY: By the contract of an operation.
    unsafe { reply.cast::<[u8; MAD_SIZE]>().write(answer) };
    (bindings::IB_MAD_RESULT_SUCCESS | bindings::IB_MAD_RESULT_REPLY) as c_int
}
