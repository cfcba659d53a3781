// SPDX-License-Identifier: GPL-2.0

//! The verbs of a completion queue.

use super::{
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
    prelude::*,
    queue::{
        Cq,
        End,
        Mappings,
        Ring, //
    },
    table::Share,
    uapi::layout::CompletionEntry, //
};

pub(crate) struct CqObject {
    pub(super) cq: Arc<Cq>,
    _share: Share,
}

fn check_size(entries: u32) -> Result {
    ensure((1..=MAX_COMPLETIONS).contains(&entries), EINVAL)
}

fn user_ring(entries: u32, user: &UserData<'_, Mappings>) -> Result<Ring> {
    let size = size_of::<CompletionEntry>();
    let ring = Ring::new(user.context()?, End::Producer, entries, size)?;
    respond(user, ring.mapping()).map(|()| ring)
}

#[vtable]
impl rdma::CompletionQueue<Device> for CqObject {
    fn new(device: &Arc<Device>, init: CqInit, user: User<'_>) -> Result<(Self, u32)> {
        ensure(init.flags == 0, EOPNOTSUPP)?;
        check_size(init.entries)?;
        let _share = device.quotas.cqs.take(1)?;
        let ring = user.map(|user| user_ring(init.entries, user)).transpose()?;
        let capacity = ring.as_ref().map_or(init.entries, Ring::capacity);
        if let Some(kernel) = &init.kernel_cq {
            kernel.allocate(capacity)?;
        }
        let queues = device.stack.queues.clone();
        let cq = Cq::new(ring, init.kernel_cq, init.events, queues)?;
        Ok((Self { cq, _share }, capacity))
    }

    fn resize(&self, entries: u32, user: &UserData<'_, Mappings>) -> Result<u32> {
        check_size(entries)?;
        let new = user_ring(entries, user)?;
        let capacity = new.capacity();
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
