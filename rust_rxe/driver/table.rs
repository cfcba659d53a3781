// SPDX-License-Identifier: GPL-2.0

//! Finds objects by number, from softirqs too.

use crate::abstractions::compat::rbtree::LowerBound;
use crate::abstractions::sync::{
    new_spinlock_bh,
    SpinLockBh, //
};
use kernel::{
    prelude::*,
    rbtree::{
        Entry,
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::Arc,
};

/// Neighbouring numbers are under different locks.
const SHARDS: usize = 64;

/// A number that is claimed has no value until its object is whole.
type Shard<V> = SpinLockBh<RBTree<u64, Option<V>>>;

/// A map from numbers to cheaply cloned values.
#[pin_data]
pub(super) struct Table<V> {
    #[pin]
    shards: [Shard<V>; SHARDS],
}

impl<V: Clone + Unpin> Table<V> {
    pub(super) fn new() -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            shards <- pin_init::pin_init_array_from_fn(|_| new_spinlock_bh!(RBTree::new())),
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// Claims the first of `candidates` that is free, or fails with `EBUSY`.
    pub(super) fn claim(
        self: &Arc<Self>,
        candidates: impl Iterator<Item = u64>,
    ) -> Result<Claim<V>> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        for number in candidates {
            if let Entry::Vacant(entry) = self.shard(number).lock().entry(number) {
                entry.insert(None, node);
                return Ok(Claim {
                    table: self.clone(),
                    number,
                });
            }
        }
        Err(EBUSY)
    }

    /// The value published under `number`.
    pub(super) fn get(&self, number: u64) -> Option<V> {
        self.shard(number).lock().get(&number)?.clone()
    }

    /// Every published value. No lock is held between them.
    pub(super) fn values(&self) -> impl Iterator<Item = V> + '_ {
        let entries = self.shards.iter().flat_map(|shard| {
            let mut from = 0;
            core::iter::from_fn(move || {
                let shard = shard.lock();
                let (number, value) = shard.lower_bound(&from)?;
                from = number.checked_add(1)?;
                Some(value.clone())
            })
        });
        entries.flatten()
    }
}

impl<V> Table<V> {
    #[expect(clippy::indexing_slicing, reason = "the remainder is in bounds")]
    fn shard(&self, number: u64) -> &Shard<V> {
        &self.shards[number as usize % SHARDS]
    }
}

/// A number in a [`Table`]. Dropping it frees the number, and withdraws its value.
pub(super) struct Claim<V: Unpin> {
    table: Arc<Table<V>>,
    number: u64,
}

impl<V: Unpin> Claim<V> {
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// Lets look-ups find `value`.
    pub(super) fn publish(&self, value: V) {
        self.replace(Some(value));
    }

    /// Takes the value back, and keeps the number.
    pub(super) fn withdraw(&self) {
        self.replace(None);
    }

    /// Returns the old value, so that it is dropped outside the lock.
    fn replace(&self, value: Option<V>) -> Option<V> {
        let mut shard = self.table.shard(self.number).lock();
        core::mem::replace(shard.get_mut(&self.number)?, value)
    }
}

impl<V: Unpin> Drop for Claim<V> {
    fn drop(&mut self) {
        let node = self
            .table
            .shard(self.number)
            .lock()
            .remove_node(&self.number);
        drop(node);
    }
}
