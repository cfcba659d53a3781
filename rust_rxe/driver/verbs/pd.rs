// SPDX-License-Identifier: GPL-2.0

//! Protection domains (PDs), and the address handles (AHs) in them.

use super::{
    device::Device,
    respond,
    User, //
};
use crate::abstractions::rdma::{
    self,
    Address, //
};
use crate::driver::{
    inject::Verb,
    mr::PdId,
    prelude::*,
    queue::AddressBook,
    table::{
        next_serial,
        Share, //
    },
    uapi::layout::CreateAhResponse, //
};

pub(crate) struct PdObject {
    pub(super) device: Arc<Device>,
    pub(super) id: PdId,
    pub(super) addresses: AddressBook,
    _share: Share,
}

impl rdma::ProtectionDomain<Device> for PdObject {
    fn new(device: &Arc<Device>) -> Result<Self> {
        device.admit(Verb::AllocPd)?;
        Ok(Self {
            _share: device.quotas.pds.take(1)?,
            device: device.clone(),
            id: PdId(next_serial()),
            addresses: AddressBook::new()?,
        })
    }
}

pub(crate) struct AhObject {
    /// Where a process's handle is listed.
    listed: Option<(AddressBook, u32)>,
    _share: Share,
}

impl rdma::AddressHandle<Device> for AhObject {
    fn new(pd: &PdObject, address: Address, user: User<'_>) -> Result<Self> {
        pd.device.admit(Verb::CreateAh)?;
        let is_one_family = address.source.is_ipv4() == address.destination.is_ipv4();
        ensure(is_one_family, EINVAL)?;
        let mut this = Self {
            listed: None,
            _share: pd.device.quotas.ahs.take(1)?,
        };
        if let Some(user) = user {
            let ah_num = pd.addresses.add(address)?;
            this.listed = Some((pd.addresses.clone(), ah_num));
            let reserved = 0;
            respond(user, CreateAhResponse { ah_num, reserved })?;
        }
        Ok(this)
    }
}

impl Drop for AhObject {
    fn drop(&mut self) {
        if let Some((addresses, number)) = &self.listed {
            addresses.remove(*number);
        }
    }
}
