// SPDX-License-Identifier: GPL-2.0

//! Protection domains, and the address handles in them.

use super::{
    abi,
    device::Device,
    quota::Share, //
};
use crate::abstractions::{
    rdma::{
        self,
        Address,
        UserData, //
    },
    sync::{
        new_spinlock_bh,
        SpinLockBh, //
    },
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::Arc,
};

/// Names a protection domain, and no other ever.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PdId(u64);

/// A protection domain.
#[pin_data]
pub(super) struct Pd {
    pub(super) device: Arc<Device>,
    pub(super) id: PdId,
    /// A process's address handles, by the numbers that its send ring names them by.
    #[pin]
    addresses: SpinLockBh<RBTree<u32, Address>>,
}

impl Pd {
    /// The address of the handle with `number`.
    pub(super) fn address(&self, number: u32) -> Option<Address> {
        self.addresses.lock().get(&number).copied()
    }

    fn add_address(&self, address: Address) -> Result<u32> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut addresses = self.addresses.lock();
        // Serial numbers keep a handle of another domain from passing for one of ours. The quota
        // leaves most numbers free. Zero would tell the provider to write addresses to the ring.
        let number = loop {
            let number = self.device.stack.next_serial() as u32;
            if number != 0 && addresses.get(&number).is_none() {
                break number;
            }
        };
        addresses.insert(node.into_node(number, address));
        Ok(number)
    }
}

/// A protection domain, as its creator holds it.
pub(crate) struct PdObject {
    pub(super) pd: Arc<Pd>,
    _share: Share,
}

impl rdma::ProtectionDomain<Device> for PdObject {
    fn new(device: &Arc<Device>) -> Result<Self> {
        let share = device.quotas.pds.take(1)?;
        let pd = pin_init!(Pd {
            device: device.clone(),
            id: PdId(device.stack.next_serial()),
            addresses <- new_spinlock_bh!(RBTree::new()),
        });
        Ok(Self {
            pd: Arc::pin_init(pd, GFP_KERNEL_ACCOUNT)?,
            _share: share,
        })
    }
}

/// An address handle.
pub(crate) struct AhObject {
    address: Address,
    /// Where a process's handle is listed.
    listed: Option<(Arc<Pd>, u32)>,
    _share: Share,
}

impl rdma::AddressHandle<Device> for AhObject {
    fn new(pd: &PdObject, address: Address, user: Option<&UserData<'_, Device>>) -> Result<Self> {
        if address.source.is_ipv4() != address.destination.is_ipv4() {
            return Err(EINVAL);
        }
        let mut this = Self {
            address,
            listed: None,
            _share: pd.pd.device.quotas.ahs.take(1)?,
        };
        if let Some(user) = user {
            let number = pd.pd.add_address(address)?;
            this.listed = Some((pd.pd.clone(), number));
            let mut response = [0; 8];
            abi::put(&mut response, 0, number.to_ne_bytes());
            user.respond(&response)?;
        }
        Ok(this)
    }

    fn address(&self) -> Address {
        self.address
    }
}

impl Drop for AhObject {
    fn drop(&mut self) {
        if let Some((pd, number)) = &self.listed {
            pd.addresses.lock().remove(number);
        }
    }
}
