// SPDX-License-Identifier: GPL-2.0

//! A ring shared with the module. Its indices are equal when it is empty.

use crate::errno::{ensure, Result, EINVAL, EIO};
use crate::sys::{c::ibv_sge, Mapped};
use crate::uapi::{
    doorbell::Doorbell,
    layout::{Dma, Plain, RingHeader, Sge},
};
use std::mem::offset_of;
use std::sync::atomic::{
    AtomicU32,
    Ordering::{Acquire, Relaxed, Release},
};

const PRODUCER: usize = offset_of!(RingHeader, producer_index);
const CONSUMER: usize = offset_of!(RingHeader, consumer_index);
const SLOTS: usize = size_of::<RingHeader>();

/// A ring whose slots begin with `ENTRY` bytes, which a tail may follow.
pub(super) struct Ring<const ENTRY: usize> {
    memory: Mapped,
    slot_size: u32,
    mask: u32,
}

impl<const ENTRY: usize> Ring<ENTRY> {
    pub(super) fn new(memory: Mapped) -> Result<Self> {
        let log2_size = memory
            .word::<{ offset_of!(RingHeader, log2_elem_size) }>()
            .load(Relaxed);
        let mask = memory
            .word::<{ offset_of!(RingHeader, index_mask) }>()
            .load(Relaxed);
        let slot_size = 1u32.checked_shl(log2_size).ok_or(EIO)?;
        let size = (u64::from(mask) + 1) * u64::from(slot_size) + SLOTS as u64;
        ensure(
            slot_size as usize >= ENTRY && size <= memory.size() as u64,
            EIO,
        )?;
        Ok(Self {
            memory,
            slot_size,
            mask,
        })
    }

    #[inline]
    pub(super) fn producer(&self) -> u32 {
        self.memory.word::<PRODUCER>().load(Acquire)
    }

    #[inline]
    pub(super) fn consumer(&self) -> u32 {
        self.memory.word::<CONSUMER>().load(Acquire)
    }

    #[inline]
    pub(super) fn set_producer(&self, index: u32) {
        self.memory.word::<PRODUCER>().store(index, Release);
    }

    #[inline]
    pub(super) fn set_consumer(&self, index: u32) {
        self.memory.word::<CONSUMER>().store(index, Release);
    }

    #[inline]
    pub(super) fn doorbell(&self) -> Doorbell<'_, AtomicU32> {
        let word = self.memory.word::<{ offset_of!(RingHeader, doorbell) }>();
        Doorbell {
            word,
            producer: self.memory.word::<PRODUCER>(),
            mask: self.mask,
        }
    }

    #[inline]
    pub(super) fn set_caught_up(&self, has_caught_up: bool) {
        let word = self.memory.word::<{ offset_of!(RingHeader, caught_up) }>();
        word.store(has_caught_up.into(), Relaxed);
    }

    #[inline]
    pub(super) fn arming(&self) -> &AtomicU32 {
        self.memory.word::<{ offset_of!(RingHeader, arming) }>()
    }

    #[inline]
    pub(super) fn after(&self, index: u32) -> u32 {
        index.wrapping_add(1) & self.mask
    }

    pub(super) fn before(&self, index: u32) -> u32 {
        index.wrapping_sub(1) & self.mask
    }

    pub(super) fn distance(&self, from: u32, to: u32) -> u32 {
        to.wrapping_sub(from) & self.mask
    }

    /// The entry and the tail of a slot that the indices give to us.
    #[inline]
    pub(super) fn slot(&mut self, index: u32) -> (&mut [u8; ENTRY], &mut [u8]) {
        let size = self.slot_size as usize;
        let slot = self
            .memory
            .bytes(SLOTS + (index & self.mask) as usize * size, size);
        slot.and_then(<[u8]>::split_first_chunk_mut)
            .expect("`new` checked the geometry")
    }
}

/// Writes the two fields of a [`Dma`] that the module reads.
#[inline]
pub(super) fn describe_tail(dma: &mut [u8], length: u32, sges: u32) {
    length.write(&mut dma[offset_of!(Dma, length)..]);
    sges.write(&mut dma[offset_of!(Dma, num_sge)..]);
}

/// Puts `list` in a slot's `tail`, unless it has more than `limit` entries. The module adds up the
/// lengths itself.
#[inline]
pub(super) fn write_list(dma: &mut [u8], tail: &mut [u8], list: &[ibv_sge], limit: u32) -> Result {
    ensure(list.len() <= limit as usize, EINVAL)?;
    describe_tail(dma, 0, list.len() as u32);
    let write =
        |&ibv_sge { addr, length, lkey }, place: &mut [u8]| Sge { addr, length, lkey }.write(place);
    match list {
        [only] => write(only, &mut tail[..size_of::<Sge>()]),
        _ => list
            .iter()
            .zip(tail.chunks_exact_mut(size_of::<Sge>()))
            .for_each(|(sge, place)| write(sge, place)),
    }
    Ok(())
}
