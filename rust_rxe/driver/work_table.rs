// SPDX-License-Identifier: GPL-2.0

//! Work requests in kernel memory, with their buffers. All room is allocated beforehand.

use super::abi;
use crate::abstractions::rdma::Sge;
use core::{
    mem,
    ops::Range, //
};
use kernel::prelude::*;

/// A vector of `length` values, charged to the current process.
pub(super) fn filled<T>(length: usize, mut make: impl FnMut() -> T) -> Result<KVVec<T>> {
    let mut values = KVVec::with_capacity(length, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
    (0..length).try_for_each(|_| values.push_within_capacity(make()))?;
    Ok(values)
}

/// Which slots of a circular buffer are in use.
pub(super) struct Cursor {
    capacity: u32,
    first: u32,
    length: u32,
}

impl Cursor {
    pub(super) fn new(capacity: u32) -> Self {
        Self {
            capacity,
            first: 0,
            length: 0,
        }
    }

    pub(super) fn capacity(&self) -> u32 {
        self.capacity
    }

    pub(super) fn len(&self) -> u32 {
        self.length
    }

    /// The slot that `push` would give.
    pub(super) fn next_free(&self) -> Option<usize> {
        let index = self
            .first
            .wrapping_add(self.length)
            .checked_rem(self.capacity)?;
        (self.length < self.capacity).then_some(index as usize)
    }

    /// Takes a slot at the back.
    pub(super) fn push(&mut self) -> Option<usize> {
        let index = self.next_free()?;
        self.length = self.length.wrapping_add(1);
        Some(index)
    }

    /// Frees the slot at the front.
    pub(super) fn pop(&mut self) -> Option<usize> {
        self.length = self.length.checked_sub(1)?;
        let next = self.first.wrapping_add(1).checked_rem(self.capacity)?;
        Some(mem::replace(&mut self.first, next) as usize)
    }
}

/// The buffers of a request.
#[derive(Clone, Copy)]
pub(super) enum Buffers<'a> {
    Inline(&'a [u8]),
    List(&'a [Sge]),
}

/// The length of a scatter/gather entry.
pub(super) fn sge_length(sge: &Sge) -> u32 {
    match sge {
        Sge::Direct(buffer) => buffer.len(),
        Sge::Keyed { length, .. } => *length,
    }
}

/// The entries of a list in a process's ring.
pub(super) fn keyed(list: abi::SgeList<'_>) -> impl ExactSizeIterator<Item = Sge> + '_ {
    list.iter().map(|(address, length, key)| Sge::Keyed {
        address,
        length,
        key,
    })
}

#[derive(Clone, Copy)]
enum Shape {
    Inline(u16),
    List(u16),
}

/// Slots that each hold a `T`, and a scatter/gather list or inline data.
pub(super) struct WorkTable<T> {
    slots: KVVec<(T, Shape)>,
    sges: KVVec<Sge>,
    inline: KVVec<u8>,
    max_sges: usize,
    max_inline: usize,
}

/// The first `length` items of `slot`, where each slot has `stride`.
fn part(slot: usize, stride: usize, length: usize) -> Option<Range<usize>> {
    let start = slot.checked_mul(stride)?;
    (length <= stride).then_some(start..start.checked_add(length)?)
}

impl<T: Default> WorkTable<T> {
    pub(super) fn new(slots: u32, max_sges: u32, max_inline: u32) -> Result<Self> {
        let (slots, max_sges, max_inline) =
            (slots as usize, max_sges as usize, max_inline as usize);
        Ok(Self {
            slots: filled(slots, || (T::default(), Shape::List(0)))?,
            sges: filled(slots.saturating_mul(max_sges), || Sge::Keyed {
                address: 0,
                length: 0,
                key: 0,
            })?,
            inline: filled(slots.saturating_mul(max_inline), || 0)?,
            max_sges,
            max_inline,
        })
    }

    pub(super) fn get(&self, slot: usize) -> Option<&T> {
        self.slots.get(slot).map(|(value, _)| value)
    }

    /// Stores `value` in `slot`, and returns what was there.
    pub(super) fn replace(&mut self, slot: usize, value: T) -> T {
        self.slots
            .get_mut(slot)
            .map(|(old, _)| mem::replace(old, value))
            .unwrap_or_default()
    }

    pub(super) fn buffers(&self, slot: usize) -> Option<Buffers<'_>> {
        match self.slots.get(slot)?.1 {
            Shape::Inline(length) => self
                .inline
                .get(part(slot, self.max_inline, length.into())?)
                .map(Buffers::Inline),
            Shape::List(length) => self
                .sges
                .get(part(slot, self.max_sges, length.into())?)
                .map(Buffers::List),
        }
    }

    /// Gives `slot` a list, unless it is too long, and returns the length of its buffers.
    pub(super) fn set_list(
        &mut self,
        slot: usize,
        list: impl ExactSizeIterator<Item = Sge>,
    ) -> Option<u64> {
        let places = self.sges.get_mut(part(slot, self.max_sges, list.len())?)?;
        self.slots.get_mut(slot)?.1 = Shape::List(list.len().try_into().ok()?);
        let mut total = 0u64;
        for (place, sge) in places.iter_mut().zip(list) {
            total = total.saturating_add(sge_length(&sge).into());
            *place = sge;
        }
        Some(total)
    }

    /// Gives `slot` inline data of `length`, unless that is too long, for the caller to fill.
    pub(super) fn set_inline(&mut self, slot: usize, length: usize) -> Option<&mut [u8]> {
        let place = self.inline.get_mut(part(slot, self.max_inline, length)?)?;
        self.slots.get_mut(slot)?.1 = Shape::Inline(length.try_into().ok()?);
        Some(place)
    }

    /// Moves a request here from a table with the same limits.
    pub(super) fn take_from(
        &mut self,
        slot: usize,
        other: &mut Self,
        other_slot: usize,
    ) -> Option<()> {
        match other.buffers(other_slot)? {
            Buffers::Inline(data) => self.set_inline(slot, data.len())?.copy_from_slice(data),
            Buffers::List(list) => _ = self.set_list(slot, list.iter().copied())?,
        }
        self.replace(slot, other.replace(other_slot, T::default()));
        Some(())
    }
}

/// The requests that a kernel consumer has posted, oldest first.
pub(super) struct WorkQueue<T> {
    pub(super) table: WorkTable<T>,
    pub(super) cursor: Cursor,
}

impl<T: Default> WorkQueue<T> {
    pub(super) fn new(slots: u32, max_sges: u32, max_inline: u32) -> Result<Self> {
        Ok(Self {
            table: WorkTable::new(slots, max_sges, max_inline)?,
            cursor: Cursor::new(slots),
        })
    }

    /// Moves the oldest request to `slot` of `table`.
    pub(super) fn pop_into(&mut self, table: &mut WorkTable<T>, slot: usize) -> Option<()> {
        table.take_from(slot, &mut self.table, self.cursor.pop()?)
    }

    /// Drops every request.
    pub(super) fn clear(&mut self) {
        while let Some(slot) = self.cursor.pop() {
            self.table.replace(slot, T::default());
        }
    }
}
