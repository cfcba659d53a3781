// SPDX-License-Identifier: GPL-2.0

//! The verbs of a completion queue.

use super::{
    context::ContextObject,
    device::Device,
    respond,
    settings::MAX_COMPLETIONS,
    User, //
};
use crate::abstractions::rdma::{
    self,
    CqInit,
    UserData, //
};
use crate::driver::{
    inject::Verb,
    prelude::*,
    queue::{
        Cq,
        End,
        Ring, //
    },
    table::Share,
    uapi::layout::CompletionEntry, //
};

pub(crate) struct CqObject {
    pub(super) cq: Arc<Cq>,
    device: Arc<Device>,
    _share: Share,
}

fn user_ring(entries: u32, user: &UserData<'_, ContextObject>) -> Result<Ring> {
    let size = size_of::<CompletionEntry>();
    let ring = Ring::new(&user.context()?.mappings, End::Producer, entries, size)?;
    respond(user, ring.mapping()).map(|()| ring)
}

#[vtable]
impl rdma::CompletionQueue<Device> for CqObject {
    fn new(device: &Arc<Device>, init: CqInit, user: User<'_>) -> Result<(Self, u32)> {
        device.admit(Verb::CreateCq)?;
        ensure(init.flags == 0, EOPNOTSUPP)?;
        // The core makes the CQ of QP 1 as it registers the device, and does not ask what fits.
        let limit = match user.is_none() && !device.is_registered() {
            true => MAX_COMPLETIONS,
            false => device.stack.settings.max_cqe,
        };
        device.check_size("create a CQ", "cqe", init.entries, limit)?;
        let _share = device.quotas.cqs.take(1)?;
        let ring = user.map(|user| user_ring(init.entries, user)).transpose()?;
        let capacity = ring
            .as_ref()
            .map_or(init.entries, Ring::capacity)
            .min(limit);
        if let Some(kernel) = &init.kernel_cq {
            kernel.allocate(capacity)?;
        }
        let queues = device.stack.queues.clone();
        let cq = Cq::new(ring, init.kernel_cq, init.events, queues)?;
        let device = device.clone();
        Ok((Self { cq, device, _share }, capacity))
    }

    fn resize(&self, entries: u32, user: &UserData<'_, ContextObject>) -> Result<u32> {
        self.device.admit(Verb::ResizeCq)?;
        let limit = self.device.stack.settings.max_cqe;
        self.device
            .check_size("resize a CQ", "cqe", entries, limit)?;
        let new = user_ring(entries, user)?;
        let capacity = new.capacity().min(limit);
        self.cq.resize(new, entries).map(|()| capacity)
    }

    fn arm(&self, solicited_only: bool) {
        self.cq.arm(solicited_only);
    }
}

impl Drop for CqObject {
    fn drop(&mut self) {
        self.cq.close();
    }
}
