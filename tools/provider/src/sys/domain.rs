// SPDX-License-Identifier: GPL-2.0

//! Protection, parent, thread and XRC domains, and address handles.

use super::c::*;
use super::object::{refuse, status, Message, Object};
use crate::errno::{check, ensure, Result, EBUSY, EINVAL};
use crate::uapi::{features::Features, layout::CreateAhResponse};
use std::ffi::c_int;
use std::sync::Arc;

/// Held by a domain, and by each parent domain or queue that is made in it.
#[derive(Clone, Default)]
pub(super) struct Claim(Arc<()>);

impl Claim {
    fn check_is_last(&self) -> Result {
        ensure(Arc::strong_count(&self.0) == 1, EBUSY)
    }
}

#[derive(Default)]
pub(super) struct Pd {
    claim: Claim,
    /// A parent domain is another name for a PD, of which the kernel knows nothing.
    inner: Option<Claim>,
    thread: Option<Claim>,
}

impl Object for Pd {
    type Base = ibv_pd;
}

/// Whether the program has promised that only one thread uses what is made in `pd`.
pub(super) unsafe fn has_one_thread(pd: *mut ibv_pd) -> bool {
    !pd.is_null() && Pd::of(pd).thread.is_some()
}

/// Keeps `pd` from being freed, if it is a parent domain. The kernel does that for the others.
pub(super) unsafe fn claim_parent(pd: *mut ibv_pd) -> Option<Claim> {
    let pd = (!pd.is_null()).then(|| Pd::of(pd))?;
    pd.inner.is_some().then(|| pd.claim.clone())
}

unsafe extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    Pd::default().create(|pd, _| {
        let (mut command, mut response) = Default::default();
        let sizes = (size_of_val(&command), size_of_val(&response));
        check(ibv_cmd_alloc_pd(
            context,
            pd,
            &mut command,
            sizes.0,
            &mut response,
            sizes.1,
        ))
    })
}

unsafe extern "C" fn dealloc_pd(pd: *mut ibv_pd) -> c_int {
    let Pd { claim, inner, .. } = Pd::of(pd);
    let outcome = claim.check_is_last().and_then(|()| match inner {
        Some(_) => Ok(()),
        None => check(ibv_cmd_dealloc_pd(pd)),
    });
    Pd::free_after(pd, status(outcome))
}

unsafe fn name_pd(ours: Pd, context: *mut ibv_context, handle: u32) -> *mut ibv_pd {
    ours.create(|pd, _| {
        ((*pd).context, (*pd).handle) = (context, handle);
        Ok(())
    })
}

/// The kernel checks the handle whenever it is used.
unsafe extern "C" fn import_pd(context: *mut ibv_context, handle: u32) -> *mut ibv_pd {
    name_pd(Pd::default(), context, handle)
}

unsafe extern "C" fn unimport_pd(pd: *mut ibv_pd) {
    Pd::free(pd);
}

/// Its allocators are never called: all that the device reads or writes is the module's memory.
unsafe extern "C" fn alloc_parent(
    context: *mut ibv_context,
    attributes: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    let (pd, td) = ((*attributes).pd, (*attributes).td);
    let known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    let is_of_context =
        !pd.is_null() && (*pd).context == context && (td.is_null() || (*td).context == context);
    if !is_of_context || (*attributes).comp_mask & !known != 0 {
        return refuse(EINVAL);
    }
    let parent = Pd {
        claim: Claim::default(),
        inner: Some(Pd::of(pd).claim.clone()),
        thread: (!td.is_null()).then(|| Td::of(td).0.clone()),
    };
    name_pd(parent, context, (*pd).handle)
}

struct Td(Claim);

impl Object for Td {
    type Base = ibv_td;
}

unsafe extern "C" fn alloc_td(
    context: *mut ibv_context,
    attributes: *mut ibv_td_init_attr,
) -> *mut ibv_td {
    Td(Claim::default()).create(|td, _| {
        (*td).context = context;
        ensure((*attributes).comp_mask == 0, EINVAL)
    })
}

unsafe extern "C" fn dealloc_td(td: *mut ibv_td) -> c_int {
    Td::free_after(td, status(Td::of(td).0.check_is_last()))
}

struct Xrcd;

impl Object for Xrcd {
    type Base = verbs_xrcd;
}

unsafe extern "C" fn open_xrcd(
    context: *mut ibv_context,
    attributes: *mut ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    Xrcd.create(|xrcd, _| {
        let (mut command, mut response) = Default::default();
        let sizes = (
            size_of::<verbs_xrcd>() as c_int,
            size_of_val(&command),
            size_of_val(&response),
        );
        check(ibv_cmd_open_xrcd(
            context,
            xrcd,
            sizes.0,
            attributes,
            &mut command,
            sizes.1,
            &mut response,
            sizes.2,
        ))
    })
}

unsafe extern "C" fn close_xrcd(xrcd: *mut ibv_xrcd) -> c_int {
    Xrcd::free_after(xrcd, ibv_cmd_close_xrcd(xrcd.cast()))
}

/// The number by which a WQE names the address.
pub(super) struct Ah(pub(super) u32);

impl Object for Ah {
    type Base = ibv_ah;
}

unsafe extern "C" fn create_ah(pd: *mut ibv_pd, attributes: *mut ibv_ah_attr) -> *mut ibv_ah {
    Ah(0).create(|ah, ours| {
        let mut response = Message::<_, CreateAhResponse>::zeroed();
        check(ibv_cmd_create_ah(
            pd,
            ah,
            attributes,
            response.start(),
            response.size(),
        ))?;
        ours.0 = response.driver.ah_num;
        Ok(())
    })
}

unsafe extern "C" fn destroy_ah(ah: *mut ibv_ah) -> c_int {
    Ah::free_after(ah, ibv_cmd_destroy_ah(ah))
}

pub(super) fn add_verbs(ops: &mut verbs_context_ops, features: Features) {
    ops.alloc_pd = Some(alloc_pd);
    ops.dealloc_pd = Some(dealloc_pd);
    ops.import_pd = Some(import_pd);
    ops.unimport_pd = Some(unimport_pd);
    ops.alloc_parent_domain = Some(alloc_parent);
    ops.alloc_td = Some(alloc_td);
    ops.dealloc_td = Some(dealloc_td);
    ops.create_ah = Some(create_ah);
    ops.destroy_ah = Some(destroy_ah);
    if features.has(Features::XRC) {
        ops.open_xrcd = Some(open_xrcd);
        ops.close_xrcd = Some(close_xrcd);
    }
}
