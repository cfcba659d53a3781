// SPDX-License-Identifier: GPL-2.0

//! The verbs of a completion queue.

use super::{
    context::ContextObject,
    device::Device,
    respond,
    settings::MAX_COMPLETIONS,
    User, //
};
use crate::abstractions::{
    rdma::{
        self,
        CqInit,
        UserData, //
    },
    time, //
};
use crate::driver::{
    inject::Verb,
    prelude::*,
    queue::{
        Cq,
        CqOptions,
        End,
        Ring, //
    },
    table::Share,
    uapi::{
        features::Features,
        layout::CompletionEntry,
        timing, //
    }, //
};

pub(crate) struct CqObject {
    pub(super) cq: Arc<Cq>,
    device: Arc<Device>,
    can_moderate: bool,
    _share: Share,
}

fn user_ring(entries: u32, user: &UserData<'_, ContextObject>) -> Result<Ring> {
    let size = size_of::<CompletionEntry>();
    let ring = Ring::new(&user.context()?.mappings, End::Producer, entries, size)?;
    respond(user, ring.mapping()).map(|()| ring)
}

fn options(flags: u32, context: Option<&ContextObject>) -> Result<CqOptions> {
    let has_times = flags == timing::WITH_TIMES;
    ensure(flags == 0 || has_times, EOPNOTSUPP)?;
    if has_times {
        // A kernel consumer's completion has no place for them.
        context.ok_or(EOPNOTSUPP)?.require(Features::TIMESTAMPS)?;
    }
    Ok(CqOptions {
        has_arming_word: context.is_some_and(|context| context.features.has(Features::RING_ARMING)),
        clock_offset: has_times.then(time::namespace_offset),
    })
}

#[vtable]
impl rdma::CompletionQueue<Device> for CqObject {
    fn new(device: &Arc<Device>, init: CqInit, user: User<'_>) -> Result<(Self, u32)> {
        device.admit(Verb::CreateCq)?;
        let context = user.map(UserData::context).transpose()?;
        let options = options(init.flags, context)?;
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
        let cq = Cq::new(ring, options, init.kernel_cq, init.events, queues)?;
        let object = Self {
            cq,
            device: device.clone(),
            can_moderate: context.is_none_or(|context| context.features.has(Features::MODERATION)),
            _share,
        };
        Ok((object, capacity))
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

    fn moderate(&self, count: u16, period_us: u16) -> Result {
        ensure(self.can_moderate, EOPNOTSUPP)?;
        self.device.admit(Verb::ModifyCq)?;
        self.cq.moderate(count, period_us)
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
