// SPDX-License-Identifier: GPL-2.0

//! A process's handle on a device, and the features that it has been granted.

use super::device::Device;
use crate::abstractions::{
    memory::MappingRequest,
    rdma::{
        self,
        capability,
        paging,
        Extensions,
        Reply,
        UserData, //
    }, //
};
use crate::driver::{
    inject::Verb,
    prelude::*,
    queue::Mappings,
    uapi::{
        features::Features,
        timing, //
    }, //
};

/// What this module can grant.
const OFFERED: &[Features] = &[
    Features::REREGISTRATION,
    Features::DMA_BUF,
    Features::DEVICE_MEMORY,
    Features::TIMESTAMPS,
    Features::MODERATION,
    Features::XRC,
    Features::QUIET_POSTS,
    Features::RING_ARMING,
];

pub(crate) struct ContextObject {
    pub(super) mappings: Mappings,
    pub(super) features: Features,
}

impl ContextObject {
    /// Refuses a verb whose feature was not granted, as a device without that verb does.
    pub(super) fn require(&self, feature: Features) -> Result {
        ensure(self.features.has(feature), EOPNOTSUPP.into())
    }
}

impl rdma::Context<Device> for ContextObject {
    fn new(device: &Arc<Device>, user: &UserData<'_, ()>) -> Result<Self> {
        let mut request = [0; size_of::<Features>()];
        user.read_if_sent(&mut request)?;
        let wanted = u64::from_ne_bytes(request);
        let offered = OFFERED.iter().fold(0, |all, feature| all | feature.0);
        let features = Features(wanted & offered);
        match wanted {
            0 => user.respond(&[]),
            _ => user.respond(&features.0.to_ne_bytes()),
        }?;
        device.admit(Verb::OpenDevice)?;
        let mappings = Mappings::new()?;
        Ok(Self { mappings, features })
    }

    fn describe(&self, reply: Reply<'_>) -> Result {
        ensure(self.features != Features::default(), EOPNOTSUPP)?;
        reply.send(&self.features.0.to_ne_bytes())
    }

    fn extensions(&self, device: &Device) -> Extensions {
        let mut extensions = Extensions::default();
        if self.features.has(Features::DEVICE_MEMORY) {
            extensions.max_dm_size = device.stack.settings.max_dm_size.into();
        }
        if self.features.has(Features::TIMESTAMPS) {
            extensions.timestamp_mask = u64::MAX;
            extensions.hca_core_clock = timing::CLOCK_KHZ;
        }
        if self.features.has(Features::MODERATION) {
            extensions.max_cq_moderation_count = timing::MAX_MODERATION;
            extensions.max_cq_moderation_period = timing::MAX_MODERATION;
        }
        if self.features.has(Features::XRC) {
            extensions.capabilities |= capability::XRC;
            extensions.xrc_paging = paging::MESSAGES | paging::WRITE | paging::RELIABLE_OPERATIONS;
        }
        extensions
    }

    fn map(&self, request: MappingRequest<'_>) -> Result {
        self.mappings.map(request)
    }
}
