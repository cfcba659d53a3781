// SPDX-License-Identifier: GPL-2.0

//! The rings and device memory that a process may map through its handle on a device.

use crate::abstractions::memory::{
    MappingRequest,
    Shared, //
};
use crate::driver::prelude::*;
use kernel::page::PAGE_SIZE;

/// The core's own table of this kind has an entry for every page, and searches it linearly.
#[derive(Default)]
struct Offers {
    by_offset: RBTree<u64, Arc<Shared>>,
    last_offset: u64,
}

/// What one process may map.
pub(crate) struct Mappings(Arc<SpinLockBh<Offers>>);

impl Mappings {
    /// Lets the process map `memory`.
    pub(crate) fn offer(&self, memory: Arc<Shared>) -> Result<Offer> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut offers = self.0.lock();
        // Only the first page of a mapping is looked up, so ranges may overlap.
        let next = offers.last_offset.checked_add(PAGE_SIZE as u64);
        let offset = next.ok_or(ENOMEM)?;
        offers.last_offset = offset;
        offers.by_offset.insert(node.into_node(offset, memory));
        let offers = self.0.clone();
        Ok(Offer { offers, offset })
    }

    pub(crate) fn new() -> Result<Self> {
        Arc::pin_init(new_spinlock_bh!(Offers::default()), GFP_KERNEL_ACCOUNT).map(Self)
    }

    pub(crate) fn map(&self, request: MappingRequest<'_>) -> Result {
        let memory = self.0.lock().by_offset.get(&request.offset()).cloned();
        request.map(&*memory.ok_or(EINVAL)?)
    }
}

/// Memory that a process may map, until this is dropped.
pub(crate) struct Offer {
    offers: Arc<SpinLockBh<Offers>>,
    offset: u64,
}

impl Offer {
    /// The offset to give to `mmap`.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        // The memory is dropped outside the lock.
        let _node = self.offers.lock().by_offset.remove_node(&self.offset);
    }
}
