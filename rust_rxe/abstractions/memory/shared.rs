// SPDX-License-Identifier: GPL-2.0

//! Kernel memory that a process can map.

use super::Span;
use crate::abstractions::bindings;
use core::ptr::NonNull;
use kernel::{
    error::to_result,
    mm::virt::{
        flags,
        VmaNew, //
    },
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::atomic::Atomic, //
};

/// Zeroed pages, charged to the process that asked for them. A mapping keeps the pages alive, so
/// it may outlive this value.
///
/// # Invariants
///
/// `start` is a `vmalloc` area of `size` bytes, one or more whole pages, that this value owns.
pub(crate) struct Shared {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: Any thread may free the area.
unsafe impl Send for Shared {}

// SAFETY: The memory is reached only through a `Span` or an `Atomic`, which allow for races.
unsafe impl Sync for Shared {}

impl Shared {
    /// Allocates at least `size` bytes. Sleeps.
    pub(crate) fn new(size: usize) -> Result<Self> {
        let size = size.checked_next_multiple_of(PAGE_SIZE).ok_or(ENOMEM)?;
        if size == 0 {
            return Err(EINVAL);
        }
        // SAFETY: The function has no requirements.
        let start = unsafe {
            bindings::vmalloc_without_oom_killer(size, bindings::RXE_CONST_GFP_SHARED_RING)
        };
        let start = NonNull::new(start.cast()).ok_or(ENOMEM)?;
        Ok(Self { start, size })
    }

    /// The size in bytes.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The memory from `offset` on.
    #[inline]
    pub(crate) fn at(&self, offset: usize) -> Option<Span<'_>> {
        // SAFETY: By the invariant the area lives as long as `self`; no reference to it is made.
        unsafe { Span::new(self.start.as_ptr(), self.size, true) }.skip(offset)
    }

    /// The word at the offset `AT`, which is in the first page.
    #[inline]
    pub(crate) fn word<const AT: usize>(&self) -> &Atomic<u32> {
        const { assert!(AT < PAGE_SIZE && AT.trailing_zeros() >= 2) };
        // SAFETY: By the invariant the area has a page, so the word is valid and aligned. Its other
        // users are outside Rust, or copy bytes, which at worst tears it.
        unsafe { Atomic::from_ptr(self.start.as_ptr().add(AT).cast()) }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::vfree(self.start.as_ptr().cast()) };
    }
}

/// An `mmap` call in progress.
pub(crate) struct MappingRequest<'a>(pub(in crate::abstractions) &'a VmaNew);

impl MappingRequest<'_> {
    /// The file offset that the process asked for.
    pub(crate) fn offset(&self) -> u64 {
        // SAFETY: The area is valid, and nobody else can change it yet.
        let page = unsafe { (*self.0.as_ptr()).vm_pgoff };
        (page as u64) << PAGE_SHIFT
    }

    /// Backs the mapping with `memory`. It must be shared, and no larger.
    pub(crate) fn map(self, memory: &Shared) -> Result {
        let addresses = self.0.start()..self.0.end();
        if self.0.flags() & flags::SHARED == 0 || addresses.len() > memory.size {
            return Err(EINVAL);
        }
        self.0.set_dontexpand();
        self.0.set_dontdump();
        for (offset, address) in addresses.enumerate().step_by(PAGE_SIZE) {
            // SAFETY: `offset` is inside the `vmalloc` area, and `address` inside the mapping,
            // which takes a reference of its own to the page.
            to_result(unsafe {
                let page = bindings::vmalloc_to_page(memory.start.as_ptr().add(offset).cast());
                bindings::vm_insert_page(self.0.as_ptr().cast(), address, page)
            })?;
        }
        Ok(())
    }
}
