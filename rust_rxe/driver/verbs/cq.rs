// SPDX-License-Identifier: GPL-2.0

//! The verbs of a completion queue.

use super::{
    device::Device,
    respond,
    settings::MAX_COMPLETIONS,
    User, //
};
use crate::abstractions::{
    compat::errno::EOPNOTSUPP,
    rdma::{
        self,
        CqInit,
        UserData, //
    },
};
use crate::driver::{
    queue::{
        Cq,
        End,
        Mappings,
        Ring, //
    },
    table::Share,
    uapi::layout::CompletionEntry, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

pub(crate) struct CqObject {
    pub(super) cq: Arc<Cq>,
    _share: Share,
}

fn check_size(entries: u32) -> Result {
    (1..=MAX_COMPLETIONS)
        .contains(&entries)
        .then_some(())
        .ok_or(EINVAL)
}

fn user_ring(entries: u32, user: &UserData<'_, Mappings>) -> Result<Ring> {
    let ring = Ring::new(
        user.context()?,
        End::Producer,
        entries,
        size_of::<CompletionEntry>(),
    )?;
    respond(user, ring.mapping()).map(|()| ring)
}

#[vtable]
impl rdma::CompletionQueue<Device> for CqObject {
    fn new(device: &Arc<Device>, init: CqInit, user: User<'_>) -> Result<(Self, u32)> {
        if init.flags != 0 {
            return Err(EOPNOTSUPP.into());
        }
        check_size(init.entries)?;
        let _share = device.quotas.cqs.take(1)?;
        let ring = user.map(|user| user_ring(init.entries, user)).transpose()?;
        let capacity = ring.as_ref().map_or(init.entries, Ring::capacity);
        init.kernel_cq
            .as_ref()
            .map_or(Ok(()), |kernel| kernel.allocate(capacity))?;
        let cq = Cq::new(
            ring,
            init.kernel_cq,
            init.events,
            device.stack.queues.clone(),
        )?;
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
