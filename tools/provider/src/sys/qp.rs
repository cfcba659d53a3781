// SPDX-License-Identifier: GPL-2.0

//! Queue pairs, but for posting to them.

use super::domain::{claim_parent, has_one_thread, Claim};
use super::object::{status, Message, Object};
use super::{c::*, context::map, cq, lock::Lock, wr};
use crate::errno::{check, ensure, Result, EINVAL};
use crate::offer;
use crate::queue::{Receives, Sends};
use crate::uapi::{features::Features, layout::CreateQpResponse};
use std::ffi::c_int;

/// One with an SRQ has no receives, nor has one for XRC. An XRC target has no sends either.
#[derive(Default)]
pub(super) struct Qp {
    pub(super) sends: Option<Lock<Sends>>,
    pub(super) receives: Option<Lock<Receives>>,
    parent: Option<Claim>,
}

impl Object for Qp {
    type Base = verbs_qp;
}

impl Qp {
    unsafe fn map(
        &mut self,
        context: *mut ibv_context,
        attributes: &ibv_qp_init_attr_ex,
        rings: CreateQpResponse,
    ) -> Result {
        if rings.sq_mi.size != 0 {
            self.parent = claim_parent(attributes.pd);
            let sends = Sends::new(
                map(context, rings.sq_mi)?,
                attributes.qp_type,
                attributes.cap,
            )?;
            self.sends = Some(Lock::new(sends, has_one_thread(attributes.pd)));
        }
        if rings.rq_mi.size != 0 {
            let receives = Receives::new(map(context, rings.rq_mi)?, attributes.cap.max_recv_sge)?;
            self.receives = Some(Lock::new(receives, has_one_thread(attributes.pd)));
        }
        Ok(())
    }
}

unsafe extern "C" fn create_ex(
    context: *mut ibv_context,
    given: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    Qp::default().create(|qp, ours| {
        let is_extended = offer::check_qp(&*given)?;
        // The command has no place for the flags, of which there are none.
        let mask = (*given).comp_mask;
        (*given).comp_mask &= !IBV_QP_INIT_ATTR_CREATE_FLAGS;
        let (mut command, mut response) =
            (Default::default(), Message::<_, CreateQpResponse>::zeroed());
        let size = size_of_val(&command);
        let code = ibv_cmd_create_qp_ex(
            context,
            qp,
            given,
            &mut command,
            size,
            response.start(),
            response.size(),
        );
        (*given).comp_mask = mask;
        check(code)?;
        ours.map(context, &*given, response.driver)
            .inspect_err(|_| _ = ibv_cmd_destroy_qp(qp.cast()))?;
        if is_extended {
            (*qp).comp_mask |= VERBS_QP_EX;
            wr::add_calls(&mut *qp.cast());
        }
        Ok(())
    })
}

unsafe extern "C" fn create(pd: *mut ibv_pd, attributes: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    let ibv_qp_init_attr {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
    } = *attributes;
    let comp_mask = IBV_QP_INIT_ATTR_PD;
    let mut extended = ibv_qp_init_attr_ex {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
        comp_mask,
        pd,
        ..Default::default()
    };
    let qp = create_ex((*pd).context, &mut extended);
    (*attributes).cap = extended.cap;
    qp
}

unsafe extern "C" fn open(
    context: *mut ibv_context,
    attributes: *mut ibv_qp_open_attr,
) -> *mut ibv_qp {
    Qp::default().create(|qp, _| {
        let (mut command, mut response) = Default::default();
        let sizes = (
            size_of::<verbs_qp>() as c_int,
            size_of_val(&command),
            size_of_val(&response),
        );
        check(ibv_cmd_open_qp(
            context,
            qp,
            sizes.0,
            attributes,
            &mut command,
            sizes.1,
            &mut response,
            sizes.2,
        ))
    })
}

unsafe extern "C" fn query(
    qp: *mut ibv_qp,
    attributes: *mut ibv_qp_attr,
    mask: c_int,
    initial: *mut ibv_qp_init_attr,
) -> c_int {
    ibv_cmd_query_qp(
        qp,
        attributes,
        mask,
        initial,
        &mut Default::default(),
        size_of::<ibv_query_qp>(),
    )
}

/// A reset takes the QP's completions with it. Programs that were written for cards rely on that.
unsafe extern "C" fn modify(qp: *mut ibv_qp, attributes: *mut ibv_qp_attr, mask: c_int) -> c_int {
    let code = ibv_cmd_modify_qp(
        qp,
        attributes,
        mask,
        &mut Default::default(),
        size_of::<ibv_modify_qp>(),
    );
    let is_reset = mask as u32 & IBV_QP_STATE != 0 && (*attributes).qp_state == IBV_QPS_RESET;
    if code == 0 && is_reset && Qp::of(qp).sends.is_some() {
        cq::forget((*qp).send_cq, (*qp).qp_num);
        if (*qp).qp_type != IBV_QPT_XRC_SEND && (*qp).recv_cq != (*qp).send_cq {
            cq::forget((*qp).recv_cq, (*qp).qp_num);
        }
    }
    code
}

unsafe extern "C" fn destroy(qp: *mut ibv_qp) -> c_int {
    if Qp::of(qp).sends.is_some() {
        cq::Cq::of((*qp).send_cq).batching.withdraw((*qp).handle);
    }
    Qp::free_after(qp, ibv_cmd_destroy_qp(qp))
}

/// The RDMA core would take a lock that it has not set up for an XRC target.
unsafe fn on_datagram_qp(qp: *mut ibv_qp, call: impl FnOnce() -> c_int) -> c_int {
    status(ensure((*qp).qp_type == IBV_QPT_UD, EINVAL).and_then(|()| check(call())))
}

unsafe extern "C" fn attach(qp: *mut ibv_qp, group: *const ibv_gid, lid: u16) -> c_int {
    on_datagram_qp(qp, || ibv_cmd_attach_mcast(qp, group, lid))
}

unsafe extern "C" fn detach(qp: *mut ibv_qp, group: *const ibv_gid, lid: u16) -> c_int {
    on_datagram_qp(qp, || ibv_cmd_detach_mcast(qp, group, lid))
}

pub(super) fn add_verbs(ops: &mut verbs_context_ops, features: Features) {
    ops.create_qp = Some(create);
    ops.create_qp_ex = Some(create_ex);
    ops.query_qp = Some(query);
    ops.modify_qp = Some(modify);
    ops.destroy_qp = Some(destroy);
    ops.attach_mcast = Some(attach);
    ops.detach_mcast = Some(detach);
    if features.has(Features::XRC) {
        ops.open_qp = Some(open);
    }
}
