// SPDX-License-Identifier: GPL-2.0

//! A ring shared with a process.
//!
//! The process can change any byte at any moment. So the geometry and our own index are kept here,
//! its index is masked, and an entry is only ever copied. Indices are equal when the ring is empty.

use super::mappings::{
    Mappings,
    Offer, //
};
use crate::abstractions::memory::{
    Shared,
    Span, //
};
use crate::driver::{
    observe::Rules,
    sched::Bell,
    uapi::layout::{
        Mapping,
        RingHeader, //
    }, //
};
use core::{
    mem::{
        self,
        offset_of, //
    },
    ops::Range, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        Arc, //
    },
};

const PRODUCER: usize = offset_of!(RingHeader, producer_index);
const CONSUMER: usize = offset_of!(RingHeader, consumer_index);
const SLOTS: usize = size_of::<RingHeader>();

/// Which end of a ring is ours.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Producer,
    Consumer,
}

/// The memory and the geometry of a ring.
#[derive(Clone)]
struct Slots {
    memory: Arc<Shared>,
    log2_size: u32,
    mask: u32,
}

impl Slots {
    /// It is missing only if the geometry is wrong.
    #[inline]
    fn slot(&self, index: u32) -> Option<Span<'_>> {
        let offset = ((index & self.mask) as usize).checked_shl(self.log2_size)?;
        self.memory.at(SLOTS.checked_add(offset)?)
    }

    fn load<const AT: usize>(&self) -> u32 {
        self.memory.word::<AT>().load(Acquire) & self.mask
    }

    fn store<const AT: usize>(&self, value: u32) {
        self.memory.word::<AT>().store(value, Release);
    }

    fn distance(&self, from: u32, to: u32) -> u32 {
        to.wrapping_sub(from) & self.mask
    }
}

/// A ring shared with a process.
pub(crate) struct Ring {
    slots: Slots,
    end: End,
    own_index: u32,
    /// The entries, or for a producer the free slots, that the process's index last showed.
    known: u32,
    /// A consumer's free slots that the process is not shown.
    withheld: u32,
    offer: Offer,
}

impl Ring {
    /// Creates a ring for at least `entries` of `entry_size` bytes.
    pub(crate) fn new(maps: &Mappings, end: End, entries: u32, entry_size: usize) -> Result<Self> {
        // One slot stays unused.
        let count = entries.max(1).checked_add(1).ok_or(EINVAL)?;
        let count = count.checked_next_power_of_two().ok_or(EINVAL)?;
        let slot_size = entry_size.checked_next_power_of_two().ok_or(EINVAL)?;
        let size = slot_size.checked_mul(count as usize).ok_or(EINVAL)?;
        let size = size.checked_add(SLOTS).ok_or(EINVAL)?;
        u32::try_from(size).map_err(|_| EINVAL)?;
        let memory = Arc::new(Shared::new(size)?, GFP_KERNEL_ACCOUNT)?;
        let slots = Slots {
            memory,
            log2_size: slot_size.trailing_zeros(),
            mask: count.wrapping_sub(1),
        };
        slots.store::<{ offset_of!(RingHeader, log2_elem_size) }>(slots.log2_size);
        slots.store::<{ offset_of!(RingHeader, index_mask) }>(slots.mask);
        Ok(Self {
            offer: maps.offer(slots.memory.clone())?,
            slots,
            end,
            own_index: 0,
            known: 0,
            withheld: 0,
        })
    }

    /// Where the process maps the ring.
    pub(crate) fn mapping(&self) -> Mapping {
        // CAST: `new` checked the size.
        Mapping {
            offset: self.offer.offset(),
            size: self.slots.memory.size() as u32,
            pad: 0,
        }
    }

    /// How many entries fit.
    pub(crate) fn capacity(&self) -> u32 {
        self.slots.mask
    }

    /// The doorbell of a send ring.
    pub(crate) fn bell(&self) -> Bell {
        Bell::new(self.slots.memory.clone(), self.slots.mask)
    }

    /// The word by which a process arms a completion ring.
    #[inline]
    pub(crate) fn arming(&self) -> &Atomic<u32> {
        self.slots
            .memory
            .word::<{ offset_of!(RingHeader, arming) }>()
    }

    /// The consumer's index, and the producer's.
    fn indices(&self) -> (u32, u32) {
        match self.end {
            End::Producer => (self.slots.load::<CONSUMER>(), self.own_index),
            End::Consumer => (self.own_index, self.slots.load::<PRODUCER>()),
        }
    }

    /// How many entries there are.
    pub(crate) fn len(&self) -> u32 {
        let (consumer, producer) = self.indices();
        self.slots.distance(consumer, producer)
    }

    /// The index that is `count` entries after ours.
    #[inline]
    pub(crate) fn index_after(&self, count: u32) -> u32 {
        self.own_index.wrapping_add(count) & self.slots.mask
    }

    /// Moves our index past `count` entries. The process sees that only once it is published.
    #[inline]
    pub(crate) fn advance(&mut self, count: u32) {
        self.own_index = self.index_after(count);
        self.known = self.known.saturating_sub(count);
    }

    /// Shows the process our index.
    #[inline]
    pub(crate) fn publish(&self) {
        match self.end {
            End::Producer => self.slots.store::<PRODUCER>(self.own_index),
            End::Consumer => self
                .slots
                .store::<CONSUMER>(self.slots.distance(self.withheld, self.own_index)),
        }
    }

    /// As the consumer, has the process find room for only `entries`, from the next publication on.
    pub(crate) fn limit_to(&mut self, entries: u32) {
        self.withheld = self.capacity().saturating_sub(entries);
    }

    /// As the consumer, drops every entry.
    pub(crate) fn clear(&mut self) {
        self.advance(self.len());
        self.known = 0;
        self.publish();
    }

    /// As the consumer, a copy of the start of the entry that is `skip` after the first, if there
    /// is one, and the memory behind that.
    #[inline]
    pub(crate) fn peek<const N: usize>(
        &mut self,
        skip: u32,
        rules: &mut Rules,
    ) -> Option<([u8; N], Option<Span<'_>>)> {
        if self.known <= skip {
            self.known = Some(self.len()).filter(|&entries| entries > skip)?;
        }
        let slot = self.slots.slot(self.own_index.wrapping_add(skip));
        let entry = slot.and_then(|slot| Some((slot.first()?, slot.skip(N))));
        rules.check(entry, "a ring holds its slots").ok()
    }

    /// As the producer, adds an entry, if there is room.
    #[inline]
    pub(crate) fn push(&mut self, entry: &[u8]) -> Option<()> {
        if self.known == 0 {
            self.known = self.capacity().wrapping_sub(self.len());
        }
        let slot = self.slots.slot(self.own_index);
        slot.filter(|_| self.known > 0)?.write(entry);
        self.advance(1);
        Some(())
    }

    /// Copies the entries at `positions` after `first` to those positions of this ring.
    fn copy(&self, from: &Slots, first: u32, positions: Range<u32>) -> Result {
        // The slots of the receive ring with the most SGEs.
        let mut buffer = [0; 1024];
        let entry = buffer.get_mut(..1 << self.slots.log2_size).ok_or(EINVAL)?;
        for position in positions {
            let source = from.slot(first.wrapping_add(position));
            source.ok_or(EINVAL)?.read(entry);
            self.slots.slot(position).ok_or(EINVAL)?.write(entry);
        }
        Ok(())
    }

    /// Copies the entries of the ring in use to this new one, and swaps the two. Fails if there are
    /// more than `limit`. `with_old` locks the ring in use; the bulk is copied without the lock.
    pub(crate) fn take_over(
        &mut self,
        limit: u32,
        with_old: impl Fn(&mut dyn FnMut(&mut Self) -> Result) -> Result,
    ) -> Result {
        let mut snapshot = None;
        with_old(&mut |old| {
            // The process's index is read once, or it could choose how much is left to the lock.
            snapshot = Some((old.slots.clone(), old.indices()));
            Ok(())
        })?;
        let (slots, (first, end)) = snapshot.ok_or(EINVAL)?;
        let count = slots.distance(first, end);
        if count > limit {
            return Err(EINVAL);
        }
        self.copy(&slots, first, 0..count)?;

        with_old(&mut |old| {
            if !Arc::ptr_eq(&old.slots.memory, &slots.memory) {
                return Err(EBUSY);
            }
            // The provider holds its own end still, so only ours has moved meanwhile.
            let moved = old.slots.distance(first, old.own_index);
            let (consumer, producer) = match self.end {
                End::Producer => (0, moved),
                End::Consumer => (moved, count),
            };
            if moved > self.capacity() {
                return Err(EINVAL);
            }
            self.copy(&slots, first, count..producer)?;
            self.slots.store::<CONSUMER>(consumer);
            self.slots.store::<PRODUCER>(producer);
            self.own_index = moved;
            mem::swap(self, old);
            Ok(())
        })
    }
}
