// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::domain::{claim_parent, has_one_thread, Claim};
use super::object::{status, Message, Object};
use super::{c::*, context::map, lock::Lock, post::receive_all};
use crate::errno::{check, ensure, EIO, EOPNOTSUPP};
use crate::queue::Receives;
use crate::uapi::{
    features::Features,
    layout::{CreateSrqResponse, Mapping, ModifySrqCommand, Plain},
};
use std::ffi::c_int;

struct Srq {
    /// It is missing only if a resized ring could not be mapped.
    ring: Lock<Option<Receives>>,
    /// Only one for XRC has a number.
    number: u32,
    _parent: Option<Claim>,
}

impl Object for Srq {
    type Base = verbs_srq;
}

unsafe extern "C" fn create_ex(
    context: *mut ibv_context,
    attributes: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    let has_pd = (*attributes).comp_mask & IBV_SRQ_INIT_ATTR_PD != 0;
    let ring = Lock::new(None, has_pd && has_one_thread((*attributes).pd));
    let _parent = has_pd.then(|| claim_parent((*attributes).pd)).flatten();
    Srq {
        ring,
        number: 0,
        _parent,
    }
    .create(|srq, ours| {
        let (mut command, mut response) = (
            Default::default(),
            Message::<_, CreateSrqResponse>::zeroed(),
        );
        let size = size_of_val(&command);
        check(ibv_cmd_create_srq_ex(
            context,
            srq,
            attributes,
            &mut command,
            size,
            response.start(),
            response.size(),
        ))?;
        ((*srq).srq.pd, (*srq).srq.srq_context) = ((*attributes).pd, (*attributes).srq_context);
        let ring = map(context, response.driver.mi)
            .and_then(|memory| Receives::new(memory, (*attributes).attr.max_sge));
        *ours.ring.held() = Some(ring.inspect_err(|_| _ = ibv_cmd_destroy_srq(srq.cast()))?);
        ours.number = response.driver.srq_num;
        Ok(())
    })
}

unsafe extern "C" fn create(pd: *mut ibv_pd, attributes: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    let ibv_srq_init_attr { srq_context, attr } = *attributes;
    let comp_mask = IBV_SRQ_INIT_ATTR_PD;
    let mut extended = ibv_srq_init_attr_ex {
        srq_context,
        attr,
        comp_mask,
        pd,
        ..Default::default()
    };
    let srq = create_ex((*pd).context, &mut extended);
    (*attributes).attr = extended.attr;
    srq
}

/// The module moves the entries of one that is resized, and needs our end to stay still meanwhile.
unsafe extern "C" fn modify(
    srq: *mut ibv_srq,
    attributes: *mut ibv_srq_attr,
    mask: c_int,
) -> c_int {
    let mut mapping = Mapping::read(&[]);
    let place = &raw mut mapping;
    let mut command = Message::new(ModifySrqCommand {
        mmap_info_addr: place as u64,
    });
    let mut call = || {
        check(ibv_cmd_modify_srq(
            srq,
            attributes,
            mask,
            command.start(),
            command.size(),
        ))
    };
    if mask as u32 & IBV_SRQ_MAX_WR == 0 {
        return status(call());
    }
    status(Srq::of(srq).ring.with(|ring| {
        let max_sges = ring.as_ref().ok_or(EIO)?.max_sges;
        call()?;
        *ring = None;
        *ring = Some(Receives::new(map((*srq).context, *place)?, max_sges)?);
        Ok(())
    }))
}

unsafe extern "C" fn query(srq: *mut ibv_srq, attributes: *mut ibv_srq_attr) -> c_int {
    ibv_cmd_query_srq(
        srq,
        attributes,
        &mut Default::default(),
        size_of::<ibv_query_srq>(),
    )
}

unsafe extern "C" fn number(srq: *mut ibv_srq, place: *mut u32) -> c_int {
    let number = Srq::of(srq).number;
    status(ensure(number != 0, EOPNOTSUPP).map(|()| *place = number))
}

unsafe extern "C" fn post(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    Srq::of(srq)
        .ring
        .with(|ring| receive_all(ring.as_mut().ok_or(EIO), first, bad))
}

unsafe extern "C" fn destroy(srq: *mut ibv_srq) -> c_int {
    Srq::free_after(srq, ibv_cmd_destroy_srq(srq))
}

pub(super) fn add_verbs(ops: &mut verbs_context_ops, _: Features) {
    ops.create_srq = Some(create);
    ops.create_srq_ex = Some(create_ex);
    ops.modify_srq = Some(modify);
    ops.query_srq = Some(query);
    ops.get_srq_num = Some(number);
    ops.post_srq_recv = Some(post);
    ops.destroy_srq = Some(destroy);
}
