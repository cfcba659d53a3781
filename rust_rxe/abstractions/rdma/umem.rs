// SPDX-License-Identifier: GPL-2.0

//! A process's memory, pinned.

use super::{
    access::Access,
    device::Device, //
};
use crate::abstractions::{
    bindings,
    memory::Span, //
};
use core::ptr::NonNull;
use kernel::{
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*,
    sync::aref::ARef, //
};

/// Pages of the current process, pinned and counted against its `memlock` limit. Dropping them
/// sleeps.
///
/// # Invariants
///
/// `umem` is owned by this value. `pages` holds the kernel addresses of its first pages, in
/// order, and they were pinned for writing if `writable`.
pub(crate) struct Pinned {
    umem: NonNull<bindings::ib_umem>,
    pages: KVVec<*mut u8>,
    first_offset: usize,
    writable: bool,
    /// The `umem` points to it.
    _device: ARef<Device>,
}

// SAFETY: Any thread may release a `umem`.
unsafe impl Send for Pinned {}

// SAFETY: The memory is reached only through `Span`, which allows for races.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// Pins `length` bytes at `address` in the current process.
    pub(crate) fn new(
        device: &Device,
        address: usize,
        length: usize,
        access: Access,
    ) -> Result<Self> {
        // SAFETY: The function has no requirements.
        if unsafe { bindings::current_mm() }.is_null() {
            return Err(EFAULT);
        }
        // SAFETY: The device is valid, and the current thread has an address space.
        let umem = from_err_ptr(unsafe {
            bindings::ib_umem_get_va(device.as_raw(), address, length, access.bits() as c_int)
        })?;
        // INVARIANT: The `umem` is new, and `pages` is empty.
        let mut this = Self {
            umem: NonNull::new(umem).ok_or(ENOMEM)?,
            _device: device.into(),
            pages: KVVec::new(),
            first_offset: address % PAGE_SIZE,
            // SAFETY: The `umem` is valid.
            writable: unsafe { (*umem).writable() } != 0,
        };
        // SAFETY: The `umem` is valid.
        let (count, table) =
            unsafe { (bindings::ib_umem_num_pages(umem), &(*umem).sgt_append.sgt) };
        this.pages
            .reserve(count, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;

        let mut entry = table.sgl;
        for _ in 0..table.orig_nents {
            // SAFETY: The table has `orig_nents` entries of whole pages. All are in the linear
            // map, as `INFINIBAND_VIRT_DMA` rules out high memory.
            let (start, size) = unsafe { (bindings::sg_virt(entry).cast::<u8>(), (*entry).length) };
            for offset in (0..size as usize).step_by(PAGE_SIZE) {
                this.pages
                    .push_within_capacity(start.wrapping_add(offset))?;
            }
            // SAFETY: `entry` is in the table.
            entry = unsafe { bindings::sg_next(entry) };
        }
        Ok(this)
    }

    /// Whether the pages were pinned for writing.
    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }

    /// The memory from `offset` to the end of its page.
    #[inline]
    pub(crate) fn at(&self, offset: usize) -> Option<Span<'_>> {
        let position = self.first_offset.checked_add(offset)?;
        let page = *self.pages.get(position / PAGE_SIZE)?;
        // SAFETY: By the invariant the page is pinned while `self` lives. It is a process's, so no
        // Rust reference covers it.
        unsafe { Span::new(page, PAGE_SIZE, self.writable) }.skip(position % PAGE_SIZE)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::ib_umem_release(self.umem.as_ptr()) };
    }
}
