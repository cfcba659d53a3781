// SPDX-License-Identifier: GPL-2.0

//! XRC domains.

use super::{
    device::Device,
    User, //
};
use crate::abstractions::rdma;
use crate::driver::{
    inject::Verb,
    prelude::*,
    qp::Domain,
    table::{
        next_serial,
        Share, //
    },
    uapi::features::Features, //
};

pub(crate) struct XrcdObject {
    pub(super) device: Arc<Device>,
    pub(super) domain: Domain,
    _share: Share,
}

/// Refuses all callers but a process that has been granted XRC.
pub(super) fn require_xrc(user: User<'_>) -> Result {
    user.ok_or(EOPNOTSUPP)?.context()?.require(Features::XRC)
}

impl rdma::XrcDomain<Device> for XrcdObject {
    fn new(device: &Arc<Device>, user: User<'_>) -> Result<Self> {
        require_xrc(user)?;
        device.admit(Verb::OpenXrcd)?;
        Ok(Self {
            _share: device.quotas.xrcds.take(1)?,
            device: device.clone(),
            domain: Domain {
                serial: next_serial(),
                srqs: device.xrc_srqs.clone(),
            },
        })
    }
}
