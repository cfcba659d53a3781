// SPDX-License-Identifier: GPL-2.0

//! The pages of fast registrations.
//!
//! A consumer lends them from a `REG_MR` request until it is told that their key is invalid, or it
//! deregisters the region. One that frees them while their key is valid exposes them to any device.

use crate::abstractions::{
    bindings,
    compat::lock::{
        new_spinlock_irq,
        SpinLockIrq, //
    },
    memory::Span,
    sync::{
        new_rwlock_bh,
        RwLockBh, //
    },
};
use core::{
    marker::PhantomData,
    mem,
    ptr, //
};
use kernel::{
    prelude::*,
    rbtree::{
        Entry,
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::Arc, //
};

/// What a `REG_MR` request says of the pages that it lends.
#[derive(Clone, Copy, Default)]
pub(in crate::abstractions::rdma) struct Terms {
    key: u32,
    is_writable: bool,
    /// The number of times that the region had been mapped.
    mapping: u64,
}

/// The pages of a fast registration.
///
/// # Invariants
///
/// Taken as one run of pages of `page_size`, the `length` bytes of `pages` from `offset` on are
/// memory that a consumer has passed by its DMA addresses. It may be written if `terms` say so.
struct PageList {
    pages: KVec<usize>,
    page_size: usize,
    offset: usize,
    length: usize,
    terms: Terms,
}

impl PageList {
    /// Creates an empty list with room for `capacity` pages.
    fn new(capacity: u32) -> Result<Self> {
        Ok(Self {
            pages: KVec::with_capacity(capacity as usize, GFP_KERNEL)?,
            page_size: 0,
            offset: 0,
            length: 0,
            terms: Terms::default(),
        })
    }

    /// Becomes a copy of `other`, on `terms`. Does not allocate, and fails if there is no room.
    fn copy_from(&mut self, other: &Self, terms: Terms) -> Result {
        (self.length, self.terms) = (0, terms);
        self.pages.clear();
        other
            .pages
            .iter()
            .try_for_each(|&page| self.pages.push_within_capacity(page))?;
        (self.page_size, self.offset, self.length) = (other.page_size, other.offset, other.length);
        Ok(())
    }

    /// The memory from `offset` to the end of its page.
    fn at(&self, offset: usize) -> Option<Span<'_>> {
        let left = self.length.checked_sub(offset)?;
        let position = self.offset.checked_add(offset)?;
        let page = *self.pages.get(position.checked_div(self.page_size)?)?;
        let inside = position.checked_rem(self.page_size)?;
        let start = ptr::with_exposed_provenance_mut(page.checked_add(inside)?);
        let length = left.min(self.page_size.checked_sub(inside)?);
        // SAFETY: By the invariant this is the consumer's memory, lent to the device.
        unsafe { Span::new(start, length, self.terms.is_writable) }.skip(0)
    }
}

/// The scatter list of a call of `ib_map_mr_sg`.
///
/// # Invariants
///
/// The fields are the arguments of that call, which lasts for `'a`.
pub(in crate::abstractions::rdma) struct ScatterList<'a> {
    mr: *mut bindings::ib_mr,
    entries: *mut bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
    call: PhantomData<&'a ()>,
}

impl ScatterList<'_> {
    /// # Safety
    ///
    /// The arguments must meet the type's invariants.
    pub(in crate::abstractions::rdma) unsafe fn new(
        mr: *mut bindings::ib_mr,
        entries: *mut bindings::scatterlist,
        count: c_int,
        offset: *mut c_uint,
    ) -> Self {
        Self {
            mr,
            entries,
            count,
            offset,
            call: PhantomData,
        }
    }

    /// Replaces `pages` with as much of the list as fits and has no gap, and returns the number of
    /// entries that were used up. Does not allocate.
    fn collect(self, pages: &mut PageList) -> Result<u32> {
        /// The callback gets no pointer but that of the `ib_mr`.
        #[repr(C)]
        struct Collector<'a> {
            mr: bindings::ib_mr,
            pages: &'a mut KVec<usize>,
        }

        /// # Safety
        ///
        /// `mr` must begin a `Collector`.
        unsafe extern "C" fn add_page(mr: *mut bindings::ib_mr, address: u64) -> c_int {
            // SAFETY: The only caller passes on the pointer to the `Collector` below.
            let pages = unsafe { &mut *(*mr.cast::<Collector<'_>>()).pages };
            pages
                .push_within_capacity(address as usize)
                .map_or(ENOMEM.to_errno(), |()| 0)
        }

        // SAFETY: By the invariant.
        let page_size = unsafe { (*self.mr).page_size };
        if !page_size.is_power_of_two() {
            return Err(EINVAL);
        }
        pages.length = 0;
        pages.pages.clear();
        pages.terms.mapping = pages.terms.mapping.wrapping_add(1);
        let mut collector = Collector {
            mr: bindings::ib_mr {
                page_size,
                ..Default::default()
            },
            pages: &mut pages.pages,
        };
        // SAFETY: By the invariant. The function uses only the page size, address and length of
        // its `ib_mr`.
        let used = unsafe {
            bindings::ib_sg_to_pages(
                (&raw mut collector).cast(),
                self.entries,
                self.count,
                self.offset,
                Some(add_page),
            )
        };
        kernel::error::to_result(used)?;
        let (address, length) = (collector.mr.iova, collector.mr.length);
        // SAFETY: By the invariant; the consumer owns these fields, and is in this call.
        unsafe { ((*self.mr).iova, (*self.mr).length) = (address, length) };
        // INVARIANT: This is how `ib_sg_to_pages` lays the memory out.
        pages.page_size = page_size as usize;
        pages.offset = address as usize & pages.page_size.wrapping_sub(1);
        pages.length = length as usize;
        Ok(used as u32)
    }
}

/// The memory behind a region for fast registration.
#[pin_data]
pub(crate) struct FastPages {
    #[pin]
    lent: RwLockBh<PageList>,
    /// The pages of the next registration. They can be mapped while the last is still valid.
    #[pin]
    staged: SpinLockIrq<PageList>,
}

/// Shows that a `REG_MR` request for these pages has been posted, and has not completed.
pub(crate) struct RegistrationRequest<'a>(pub(super) &'a FastPages, pub(super) Terms);

impl FastPages {
    pub(in crate::abstractions::rdma) fn new(capacity: u32) -> Result<Arc<Self>> {
        let (lent, staged) = (PageList::new(capacity)?, PageList::new(capacity)?);
        let pages =
            pin_init!(Self { lent <- new_rwlock_bh!(lent), staged <- new_spinlock_irq!(staged) });
        Arc::pin_init(pages, GFP_KERNEL_ACCOUNT)
    }

    /// The terms of a request that lends the pages which are mapped now.
    pub(in crate::abstractions::rdma) fn terms(&self, key: u32, is_writable: bool) -> Terms {
        Terms {
            key,
            is_writable,
            ..self.staged.lock().terms
        }
    }

    /// Executes `request`, if it is for these pages and the consumer has mapped `length` bytes. It
    /// lends none if the consumer has mapped others since, as SRP does when it gives up a command.
    pub(crate) fn register(&self, request: RegistrationRequest<'_>, length: u64) -> Result {
        let mut lent = self.lent.write();
        let staged = self.staged.lock();
        let is_stale = request.1.mapping != staged.terms.mapping;
        if !ptr::eq(self, request.0) || (!is_stale && length > staged.length as u64) {
            return Err(EINVAL);
        }
        if is_stale {
            lent.length = 0;
            return Ok(());
        }
        lent.copy_from(&staged, request.1)
    }

    /// Calls `access` with the memory from `offset` to the end of its page, if that is lent.
    #[inline]
    pub(crate) fn with_page<R>(
        &self,
        offset: usize,
        access: impl FnOnce(Span<'_>) -> R,
    ) -> Option<R> {
        self.lent.read().at(offset).map(access)
    }
}

/// The part of a key that its consumer does not change.
fn index_of(key: u32) -> u32 {
    key >> 8
}

/// A device's regions for fast registration.
#[pin_data]
pub(in crate::abstractions::rdma) struct FastRegions {
    #[pin]
    by_index: RwLockBh<RBTree<u32, Arc<FastPages>>>,
}

impl FastRegions {
    pub(in crate::abstractions::rdma) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { by_index <- new_rwlock_bh!(RBTree::new()) }),
            GFP_KERNEL,
        )
    }

    /// Takes back the pages of the region with `key`, after waiting for any access.
    pub(super) fn revoke(&self, key: u32) {
        if let Some(pages) = self.by_index.read().get(&index_of(key)) {
            pages.lent.write().length = 0;
        }
    }

    /// The same, out of order with the send queue. Unless pages are lent under this very key, the
    /// consumer may take this for the end of a registration that has yet to be executed, so that
    /// must find no pages.
    pub(super) fn revoke_for_peer(&self, key: u32) {
        if let Some(pages) = self.by_index.read().get(&index_of(key)) {
            let mut lent = pages.lent.write();
            if mem::take(&mut lent.length) == 0 || lent.terms.key != key {
                pages.staged.lock().length = 0;
            }
        }
    }
}

/// A region's entry in [`FastRegions`]. Dropping it takes its pages back for good.
pub(in crate::abstractions::rdma) struct FastRegion {
    regions: Arc<FastRegions>,
    key: u32,
    pages: Arc<FastPages>,
}

impl FastRegion {
    pub(in crate::abstractions::rdma) fn new(
        regions: &Arc<FastRegions>,
        key: u32,
        pages: Arc<FastPages>,
    ) -> Result<Self> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        match regions.by_index.write().entry(index_of(key)) {
            Entry::Occupied(_) => return Err(EEXIST),
            Entry::Vacant(entry) => entry.insert(pages.clone(), node),
        };
        Ok(Self {
            regions: regions.clone(),
            key,
            pages,
        })
    }

    /// The region's first key, and its pages.
    pub(in crate::abstractions::rdma) fn parts(&self) -> (u32, Arc<FastPages>) {
        (self.key, self.pages.clone())
    }

    /// Stages as much of `list` as fits, and returns the number of entries that were used up.
    pub(in crate::abstractions::rdma) fn map(&self, list: ScatterList<'_>) -> Result<u32> {
        list.collect(&mut self.pages.staged.lock())
    }

    /// Takes back the pages that are lent, and those that are staged.
    pub(in crate::abstractions::rdma) fn revoke(&self) {
        self.pages.staged.lock().length = 0;
        self.regions.revoke(self.key);
    }
}

impl Drop for FastRegion {
    fn drop(&mut self) {
        self.revoke();
        self.regions.by_index.write().remove(&index_of(self.key));
    }
}
