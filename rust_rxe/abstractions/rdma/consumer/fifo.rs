// SPDX-License-Identifier: GPL-2.0

//! A queue of a fixed size.

use kernel::prelude::*;

pub(super) struct Fifo<T> {
    slots: KVVec<Option<T>>,
    first: usize,
    len: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            slots: KVVec::new(),
            first: 0,
            len: 0,
        }
    }
}

impl<T> Fifo<T> {
    pub(super) fn new(capacity: u32) -> Result<Self> {
        let mut slots = KVVec::with_capacity(capacity as usize, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        (0..capacity).try_for_each(|_| slots.push_within_capacity(None))?;
        Ok(Self {
            slots,
            first: 0,
            len: 0,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// The slot of the value that has, or would have, `older` values before it.
    pub(super) fn slot(&self, older: usize) -> Option<usize> {
        let index = self.first.wrapping_add(older);
        (older < self.capacity()).then(|| index.checked_sub(self.capacity()).unwrap_or(index))
    }

    pub(super) fn get(&self, older: usize) -> Option<&T> {
        self.slots.get(self.slot(older)?)?.as_ref()
    }

    pub(super) fn get_mut(&mut self, older: usize) -> Option<&mut T> {
        let slot = self.slot(older)?;
        self.slots.get_mut(slot)?.as_mut()
    }

    pub(super) fn push(&mut self, value: T) -> Option<()> {
        let slot = self.slot(self.len)?;
        *self.slots.get_mut(slot)? = Some(value);
        self.len = self.len.wrapping_add(1);
        Some(())
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let value = self.slots.get_mut(self.first)?.take()?;
        self.first = self.slot(1).unwrap_or(0);
        self.len = self.len.wrapping_sub(1);
        Some(value)
    }
}
