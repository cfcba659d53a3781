// SPDX-License-Identifier: GPL-2.0

//! Finds objects by number, from softirqs too.

mod quota;

pub(crate) use quota::{
    Quota,
    Share, //
};

use crate::driver::prelude::*;

/// A number greater than any that it has given before.
pub(crate) fn next_serial() -> u64 {
    static NEXT: Atomic<u64> = Atomic::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// A vector of `length` values, charged to the current process.
pub(crate) fn filled<T>(length: usize, mut make: impl FnMut() -> T) -> Result<KVVec<T>> {
    let mut values = KVVec::with_capacity(length, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
    (0..length).try_for_each(|_| values.push_within_capacity(make()))?;
    Ok(values)
}

/// Neighbouring numbers are under different locks.
const SHARDS: usize = 64;

/// A number that is claimed has no value until its object is whole.
type Shard<V> = SpinLockBh<RBTree<u64, Option<V>>>;

/// A map from numbers to cheaply cloned values.
#[pin_data]
pub(crate) struct Table<V> {
    #[pin]
    shards: [Shard<V>; SHARDS],
}

impl<V: Clone + Unpin> Table<V> {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            shards <- pin_init::pin_init_array_from_fn(|_| new_spinlock_bh!(RBTree::new())),
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// Claims the first of `candidates` that is free, or fails with `EBUSY`.
    pub(crate) fn claim(
        self: &Arc<Self>,
        candidates: impl Iterator<Item = u64>,
    ) -> Result<Claim<V>> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        for number in candidates {
            if let Entry::Vacant(entry) = self.shard(number).lock().entry(number) {
                entry.insert(None, node);
                let table = self.clone();
                return Ok(Claim { table, number });
            }
        }
        Err(EBUSY)
    }

    /// The value published under `number`.
    pub(crate) fn get(&self, number: u64) -> Option<V> {
        self.shard(number).lock().get(&number)?.clone()
    }

    /// Every published value, with its number. No lock is held between them.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, V)> + '_ {
        let (mut index, mut first) = (0, 0);
        core::iter::from_fn(move || loop {
            match self.shards.get(index)?.lock().lower_bound(&first) {
                None => (index, first) = (index.wrapping_add(1), 0),
                Some((&number, value)) => {
                    first = number.checked_add(1)?;
                    if let Some(value) = value {
                        return Some((number, value.clone()));
                    }
                }
            }
        })
    }
}

impl<V> Table<V> {
    #[expect(clippy::indexing_slicing, reason = "the remainder is in bounds")]
    fn shard(&self, number: u64) -> &Shard<V> {
        &self.shards[number as usize % SHARDS]
    }
}

/// A number in a [`Table`]. Dropping it frees the number, and withdraws its value.
pub(crate) struct Claim<V: Unpin> {
    table: Arc<Table<V>>,
    number: u64,
}

impl<V: Unpin> Claim<V> {
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    /// Lets look-ups find `value`.
    pub(crate) fn publish(&self, value: V) {
        self.replace(Some(value));
    }

    /// Takes the value back, and keeps the number.
    pub(crate) fn withdraw(&self) {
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
        let shard = self.table.shard(self.number);
        // The value is dropped outside the lock.
        let _node = shard.lock().remove_node(&self.number);
    }
}
