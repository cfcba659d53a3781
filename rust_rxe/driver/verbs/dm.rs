// SPDX-License-Identifier: GPL-2.0

//! Device memory (DM): pages of the kernel's, which a process maps as it does a ring.

use super::{
    context::ContextObject,
    device::Device, //
};
use crate::abstractions::{
    memory::Shared,
    rdma::{
        self,
        Reply, //
    }, //
};
use crate::driver::{
    inject::Verb,
    prelude::*,
    queue::Offer,
    table::Share,
    uapi::{
        features::Features,
        layout::{
            Mapping,
            Plain, //
        },
    }, //
};
use kernel::page::{
    PAGE_SHIFT,
    PAGE_SIZE, //
};

/// What `length` bytes take of a device's memory.
pub(super) fn pages_for(length: u32) -> u32 {
    length.div_ceil(PAGE_SIZE as u32)
}

pub(crate) struct DmObject {
    pub(super) memory: Arc<Shared>,
    length: u32,
    offer: Offer,
    _share: Share,
}

impl rdma::DeviceMemory<Device> for DmObject {
    fn new(
        device: &Arc<Device>,
        context: &ContextObject,
        length: u64,
        log_alignment: u32,
    ) -> Result<Self> {
        const VERB: &str = "allocate device memory";
        context.require(Features::DEVICE_MEMORY)?;
        device.admit(Verb::AllocDm)?;
        let length = u32::try_from(length).unwrap_or(u32::MAX);
        device.check_size(VERB, "length", length, device.stack.settings.max_dm_size)?;
        if log_alignment > 0 {
            device.check_size(VERB, "log_align_req", log_alignment, PAGE_SHIFT as u32)?;
        }
        let _share = device.quotas.memory_pages.take(pages_for(length))?;
        let memory = Arc::new(Shared::new(length as usize)?, GFP_KERNEL_ACCOUNT)?;
        Ok(Self {
            offer: context.mappings.offer(memory.clone())?,
            memory,
            length,
            _share,
        })
    }

    fn describe(&self, reply: Reply<'_>) -> Result {
        let mapping = Mapping {
            offset: self.offer.offset(),
            size: self.length,
            pad: 0,
        };
        let mut bytes = [0; size_of::<Mapping>()];
        mapping.write(&mut bytes);
        reply.send(&bytes)
    }
}
