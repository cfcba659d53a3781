// SPDX-License-Identifier: GPL-2.0

//! The sets of counters to which `rdma statistic qp` binds QPs.

use super::Counters;
use crate::abstractions::{
    compat::atomic::read,
    rdma::CounterSetId, //
};
use crate::driver::prelude::*;
use crate::transport::Counter;

/// The set in which a QP counts, if any.
pub(crate) struct Binding(Atomic<u32>);

impl Binding {
    pub(crate) fn none() -> Self {
        Self(Atomic::new(0))
    }

    #[inline]
    pub(super) fn set(&self) -> Option<CounterSetId> {
        CounterSetId::new(read(&self.0))
    }
}

/// The sets of one device.
#[pin_data]
pub(crate) struct CounterSets {
    #[pin]
    sets: RwLockBh<RBTree<CounterSetId, Counters>>,
    next: Atomic<u32>,
    /// All that sets have counted, those that are gone included.
    pub(super) total: Counters,
}

impl CounterSets {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            sets <- new_rwlock_bh!(RBTree::new()),
            next: Atomic::new(1),
            total: Counters::new(),
        })
    }

    /// Makes a set. Numbers count up, so that a freed one is not soon used again. Sleeps.
    pub(crate) fn create(&self) -> Result<CounterSetId> {
        let room = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut sets = self.sets.write();
        loop {
            let id = CounterSetId::new(self.next.fetch_add(1, Relaxed));
            if let Some(id) = id.filter(|id| sets.get(id).is_none()) {
                sets.insert(room.into_node(id, Counters::new()));
                return Ok(id);
            }
        }
    }

    pub(crate) fn remove(&self, id: CounterSetId) {
        self.sets.write().remove(&id);
    }

    pub(crate) fn values(&self, id: CounterSetId) -> Option<[u64; Counter::ALL.len()]> {
        let sets = self.sets.read();
        let set = sets.get(&id)?;
        Some(Counter::ALL.map(|counter| set.get(counter)))
    }

    /// After this nothing more is added to the old set, whose last values the core may read next.
    pub(crate) fn bind(&self, binding: &Binding, id: Option<CounterSetId>) {
        let _nobody_adds = self.sets.write();
        binding.0.store(id.map_or(0, CounterSetId::get), Relaxed);
    }

    /// Adds to the set of `binding`, and says whether there was one.
    #[cold]
    pub(super) fn add(&self, binding: &Binding, counter: Counter, amount: u32) -> bool {
        let sets = self.sets.read();
        let Some(set) = binding.set().and_then(|id| sets.get(&id)) else {
            return false;
        };
        set.add(counter, amount);
        self.total.add(counter, amount);
        true
    }
}
