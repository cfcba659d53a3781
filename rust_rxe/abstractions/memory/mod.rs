// SPDX-License-Identifier: GPL-2.0

//! Memory that someone else may change at any moment: a process, or a consumer's other CPUs.
//!
//! No Rust reference ever points into it. Each kind hands out a [`Span`], which only copies.

mod last_word;
mod on_demand;
mod shared;

pub(crate) use on_demand::OnDemand;
pub(crate) use shared::{
    MappingRequest,
    Shared, //
};

use super::compat::sys_mem;
use core::{
    marker::PhantomData,
    mem::MaybeUninit, //
};
use kernel::sync::atomic::Atomic;
use last_word::Store;

/// Contiguous bytes of foreign memory.
///
/// # Invariants
///
/// For `'a`, `start` is valid for reading `length` bytes, and for writing them if `writable`.
/// No Rust reference covers them, but a shared one if the span is not `writable`.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    start: *mut u8,
    length: usize,
    writable: bool,
    owner: PhantomData<&'a ()>,
}

impl<'a> Span<'a> {
    /// # Safety
    ///
    /// The arguments must meet the type's invariants.
    pub(super) unsafe fn new(start: *mut u8, length: usize, writable: bool) -> Self {
        Self {
            start,
            length,
            writable,
            owner: PhantomData,
        }
    }

    /// Memory of our own, to be read.
    pub(crate) fn of(bytes: &'a [u8]) -> Self {
        // SAFETY: The slice is readable, and the span is not writable.
        unsafe { Self::new(bytes.as_ptr().cast_mut(), bytes.len(), false) }
    }

    /// The number of bytes.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// The bytes from `offset` on, if there is at least one.
    #[inline]
    pub(crate) fn skip(self, offset: usize) -> Option<Self> {
        let length = self.length.checked_sub(offset).filter(|&rest| rest > 0)?;
        // INVARIANT: This is a part of `self`.
        Some(Self {
            start: self.start.wrapping_add(offset),
            length,
            ..self
        })
    }

    /// Copies from the start of the span until either side ends. Returns the number of bytes.
    #[inline]
    pub(crate) fn read(self, buffer: &mut [u8]) -> usize {
        let count = self.length.min(buffer.len());
        // SAFETY: Both ranges are valid, and the invariant keeps them apart.
        unsafe { sys_mem::copy(self.start, buffer.as_mut_ptr(), count) };
        count
    }

    /// A copy of the first `N` bytes, if it has as many.
    #[inline]
    pub(crate) fn first<const N: usize>(self) -> Option<[u8; N]> {
        let mut bytes = MaybeUninit::<[u8; N]>::uninit();
        // SAFETY: Both ranges are valid, and the copy initialises all of `bytes`.
        (self.length >= N).then(|| unsafe {
            sys_mem::copy(self.start, bytes.as_mut_ptr().cast(), N);
            bytes.assume_init()
        })
    }

    /// Copies to the start of the span until either side ends. Returns the number of bytes, which
    /// is zero if the span is read-only.
    #[inline]
    pub(crate) fn write(self, data: &[u8]) -> usize {
        if !self.writable {
            return 0;
        }
        let count = self.length.min(data.len());
        // SAFETY: Both ranges are valid, and the invariant keeps them apart.
        unsafe { sys_mem::copy(data.as_ptr(), self.start, count) };
        count
    }

    /// As [`Self::write`], for memory that is polled. Whoever sees one of the last eight bytes also
    /// sees the bytes before it, and what the caller stored earlier.
    pub(crate) fn place(self, data: &[u8]) -> usize {
        if !self.writable {
            return 0;
        }
        let data = data.get(..self.length).unwrap_or(data);
        last_word::copy(self.start.addr(), data, |offset, store| {
            let to = self.start.wrapping_add(offset);
            // SAFETY: Each step is a part of `data`, which fits the span, and its integer is aligned.
            // The invariant keeps the two apart. A volatile store is the kernel's `WRITE_ONCE()`.
            unsafe {
                match store {
                    Store::Bulk(bulk) => sys_mem::copy(bulk.as_ptr(), to, bulk.len()),
                    Store::U8(value) => to.write_volatile(value),
                    Store::U16(value) => to.cast::<u16>().write_volatile(value),
                    Store::U32(value) => to.cast::<u32>().write_volatile(value),
                    Store::U64(value) => to.cast::<u64>().write_volatile(value),
                }
            }
        });
        data.len()
    }

    /// The first word of the span, if it is writable, whole and aligned.
    pub(crate) fn word<T: Word>(self) -> Option<&'a Atomic<T>> {
        let size = size_of::<T>();
        let aligned = self.start.addr().checked_rem(size) == Some(0);
        if !self.writable || !aligned || self.length < size {
            return None;
        }
        // SAFETY: The word is valid and aligned for `'a`, and any bits are a `Word`. Its other
        // users are outside Rust, or copy bytes, which at worst tears it.
        Some(unsafe { Atomic::from_ptr(self.start.cast()) })
    }
}

/// An integer that can be reached atomically in a [`Span`].
///
/// # Safety
///
/// Every bit pattern must be a valid value.
pub(crate) unsafe trait Word: kernel::sync::atomic::AtomicType + Sync {}

// SAFETY: It is an integer.
unsafe impl Word for u32 {}

// SAFETY: It is an integer.
unsafe impl Word for u64 {}
