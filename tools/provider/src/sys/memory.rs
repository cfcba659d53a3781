// SPDX-License-Identifier: GPL-2.0

//! Memory that is not Rust's: the module's, and a program's buffers.

use super::{c::*, object::last_error};
use crate::errno::{ensure, Result, EFAULT, EIO};
use crate::uapi::layout::{Mapping, RingHeader};
use std::ffi::c_int;
use std::{ptr, ptr::NonNull, slice, sync::atomic::AtomicU32};

const HEADER: usize = size_of::<RingHeader>();

/// Memory of the module's, mapped here. That is at least a page.
pub(crate) struct Mapped {
    start: NonNull<u8>,
    size: usize,
}

impl Mapped {
    pub(super) fn new(file: c_int, mapping: Mapping) -> Result<Self> {
        let (size, access) = (mapping.size as usize, (PROT_READ | PROT_WRITE) as c_int);
        let offset = mapping.offset.try_into().map_err(|_| EIO)?;
        // SAFETY: The kernel chooses addresses that nothing else has.
        let start = unsafe {
            mmap(
                ptr::null_mut(),
                size,
                access,
                MAP_SHARED as c_int,
                file,
                offset,
            )
        };
        if start as isize == -1 {
            return Err(last_error());
        }
        NonNull::new(start.cast())
            .map(|start| Self { start, size })
            .ok_or(EIO)
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// A word of a ring's header.
    #[inline]
    pub(crate) fn word<const AT: usize>(&self) -> &AtomicU32 {
        const { assert!(AT < HEADER && AT % 4 == 0) };
        // SAFETY: It is aligned and in the first page, and both sides use it atomically.
        unsafe { AtomicU32::from_ptr(self.start.as_ptr().add(AT).cast()) }
    }

    /// Bytes behind a ring's header.
    #[inline]
    pub(crate) fn bytes(&mut self, offset: usize, length: usize) -> Option<&mut [u8]> {
        if offset < HEADER || offset.checked_add(length)? > self.size {
            return None;
        }
        // SAFETY: They are mapped while `self` is borrowed, and any bytes are valid. The module
        // leaves a slot alone until an index, which takes another borrow to store, hands it over.
        Some(unsafe { slice::from_raw_parts_mut(self.start.as_ptr().add(offset), length) })
    }

    /// The address of `length` bytes at `offset`.
    pub(super) fn range(&self, offset: u64, length: usize) -> Result<*mut u8> {
        let end = offset.checked_add(length as u64).ok_or(EFAULT)?;
        ensure(end <= self.size as u64, EFAULT)?;
        Ok(self.start.as_ptr().wrapping_add(offset as usize))
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: The mapping is this value's, and nothing borrows it any longer.
        unsafe { munmap(self.start.as_ptr().cast(), self.size) };
    }
}

/// A buffer that a program has given as inline data.
pub(crate) struct Part(*const u8, usize);

impl Part {
    /// If its length is ever accepted, it must be readable for as long as this value lasts.
    #[inline]
    pub(super) unsafe fn new(start: *const u8, length: usize) -> Self {
        Self(start, length)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.1
    }

    #[inline]
    pub(crate) fn copy_to(self, place: &mut [u8]) {
        // SAFETY: `new` has its caller's word for the source, and `place` is borrowed alone.
        unsafe { ptr::copy_nonoverlapping(self.0, place.as_mut_ptr(), self.1.min(place.len())) };
    }
}
