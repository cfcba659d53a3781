// SPDX-License-Identifier: GPL-2.0

//! A process's address handles (AHs), by the numbers that its send rings name them by.

use crate::abstractions::rdma::Address;
use crate::driver::{
    prelude::*,
    table::next_serial, //
};

/// The address handles of one PD.
#[derive(Clone)]
pub(crate) struct AddressBook(Arc<SpinLockBh<RBTree<u32, Address>>>);

impl AddressBook {
    pub(crate) fn new() -> Result<Self> {
        Arc::pin_init(new_spinlock_bh!(RBTree::new()), GFP_KERNEL_ACCOUNT).map(Self)
    }

    pub(super) fn get(&self, number: u32) -> Option<Address> {
        self.0.lock().get(&number).copied()
    }

    pub(crate) fn add(&self, address: Address) -> Result<u32> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut addresses = self.0.lock();
        // Serial numbers keep a handle of another PD from passing for one of ours. The quota leaves
        // most numbers free. Zero would tell the provider to write addresses to the ring.
        loop {
            let number = next_serial() as u32;
            if number != 0 && addresses.get(&number).is_none() {
                addresses.insert(node.into_node(number, address));
                return Ok(number);
            }
        }
    }

    pub(crate) fn remove(&self, number: u32) {
        self.0.lock().remove(&number);
    }
}
