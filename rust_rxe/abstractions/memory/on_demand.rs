// SPDX-License-Identifier: GPL-2.0

//! A process's memory, mirrored page by page without pinning it.
//!
//! The RDMA core's `ib_umem_odp` guards its page list with a mutex, which a softirq cannot take,
//! and sizes it by the whole range. This table is under a spinning lock, and sparse.

use super::Span;
use crate::abstractions::{
    bindings,
    compat::{
        rbtree::LowerBound,
        NO_INTERVAL_OPERATIONS, //
    },
    sync::{
        new_rwlock_bh,
        RwLockBh, //
    },
};
use core::{
    ops::Range,
    ptr, //
};
use kernel::{
    error::to_result,
    mm::Mm,
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    rbtree::{
        Entry,
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::Mutex,
    types::{
        Opaque,
        ScopeGuard, //
    },
};

const CHUNK_PAGES: usize = 32;
const CHUNK_SIZE: usize = CHUNK_PAGES * PAGE_SIZE;

/// Set in a table entry, beside the page's kernel address, if it may be written.
const WRITABLE: usize = 1;

/// How often a fault is tried again after losing a race with an invalidation.
const FAULT_ATTEMPTS: usize = 64;

/// The entries of an aligned run of pages. Zero means absent.
type Chunk = [usize; CHUNK_PAGES];

/// The mirror of a range of the address space of the process that created it. Dropping it sleeps.
///
/// # Invariants
///
/// `notifier` watches `range`. Each page in `chunks` is in `range`, and is mapped there in the
/// process, writably if its entry says so: `invalidate` removes it before that ends. It is in the
/// kernel's linear map too.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub(crate) struct OnDemand {
    #[pin]
    notifier: Opaque<bindings::mmu_interval_notifier>,
    /// Orders faults against invalidations. Nothing is allocated under it.
    #[pin]
    update: Mutex<()>,
    #[pin]
    chunks: RwLockBh<RBTree<usize, Chunk>>,
    range: Range<usize>,
    on_invalidate: KBox<dyn Fn() + Send + Sync>,
}

// SAFETY: Any thread may remove the notifier.
unsafe impl Send for OnDemand {}

// SAFETY: The notifier has its own locks, and the table has ours.
unsafe impl Sync for OnDemand {}

impl OnDemand {
    const OPERATIONS: &'static bindings::mmu_interval_notifier_ops =
        &bindings::mmu_interval_notifier_ops {
            invalidate: Some(Self::invalidate),
            ..NO_INTERVAL_OPERATIONS
        };

    /// Mirrors `range` of the current process. `on_invalidate` is told when pages are taken away.
    pub(crate) fn new(
        range: Range<usize>,
        on_invalidate: KBox<dyn Fn() + Send + Sync>,
    ) -> impl PinInit<Self, Error> {
        let start = range.start & !(PAGE_SIZE - 1);
        let end = range.end.checked_next_multiple_of(PAGE_SIZE);
        let end = end.unwrap_or(!(PAGE_SIZE - 1));
        try_pin_init!(Self {
            update <- new_mutex!(()),
            chunks <- new_rwlock_bh!(RBTree::new()),
            range: start..end,
            on_invalidate,
            // This comes last, as `invalidate` may be called at once.
            notifier <- Opaque::try_ffi_init(|slot| {
                // SAFETY: The function has no requirements.
                let mm = unsafe { bindings::current_mm() };
                if mm.is_null() || start >= end {
                    return Err(EINVAL);
                }
                let length = end.wrapping_sub(start);
                // SAFETY: `mm` is in use by this thread. `slot` is pinned in a `Self` whose other
                // fields are initialised, and `drop` removes it.
                to_result(unsafe {
                    bindings::mmu_interval_notifier_insert(slot, mm, start, length, Self::OPERATIONS)
                })
            }),
        })
    }

    /// Calls `access` with the memory from `address` to the end of its page, unless the page is
    /// absent, or read-only when `write` is asked for. An invalidation waits for it.
    pub(crate) fn with_page<R>(
        &self,
        address: usize,
        write: bool,
        access: impl FnOnce(Span<'_>) -> R,
    ) -> Option<R> {
        let chunks = self.chunks.read();
        let chunk = chunks.get(&(address / CHUNK_SIZE))?;
        let entry = *chunk.get(address % CHUNK_SIZE / PAGE_SIZE)?;
        let writable = entry & WRITABLE != 0;
        if entry == 0 || (write && !writable) {
            return None;
        }
        let page = ptr::with_exposed_provenance_mut(entry & !WRITABLE);
        // SAFETY: By the invariant the page stays mapped until the lock is released, and the span
        // cannot leave `access`. It is a process's, so no Rust reference covers it.
        let span = unsafe { Span::new(page, PAGE_SIZE, writable) };
        Some(access(span.skip(address % PAGE_SIZE)?))
    }

    /// Faults in the first pages of `addresses`, and returns the address after them. Sleeps.
    pub(crate) fn fault(&self, addresses: Range<usize>, write: bool) -> Result<usize> {
        if addresses.is_empty() || !self.range.contains(&addresses.start) {
            return Err(EFAULT);
        }
        let start = addresses.start & !(PAGE_SIZE - 1);
        let last = addresses.end.min(self.range.end).wrapping_sub(1);
        let end = (last.min(start | (CHUNK_SIZE - 1)) | (PAGE_SIZE - 1)).wrapping_add(1);

        // SAFETY: The notifier holds a reference to its `mm`, which never changes.
        let mm = unsafe { (*self.notifier.get()).mm };
        // SAFETY: As above.
        let _user = unsafe { Mm::from_raw(mm.cast()) }
            .mmget_not_zero()
            .ok_or(EFAULT)?;
        // The caller may be a worker, but the page tables and the chunk are the process's to pay for.
        // SAFETY: `mm` has a user. The guard undoes both calls, on this thread.
        let (own, other) = unsafe {
            let own = bindings::get_mem_cgroup_from_mm(mm);
            (own, bindings::set_active_memcg(own))
        };
        // SAFETY: As above.
        let _charging = ScopeGuard::new(|| unsafe {
            bindings::set_active_memcg(other);
            bindings::mem_cgroup_put(own);
        });

        for _ in 0..FAULT_ATTEMPTS {
            // SAFETY: The notifier's `mm` has a user. The range is page-aligned, in one chunk, and
            // inside `self.range`.
            match unsafe { self.try_fault(start..end, write) } {
                Err(EBUSY) => continue,
                outcome => return outcome.map(|()| end),
            }
        }
        Err(EBUSY)
    }

    /// Fails with `EBUSY` if the pages changed meanwhile.
    ///
    /// # Safety
    ///
    /// The caller must be a user of the notifier's `mm`. `pages` must be page-aligned, inside
    /// `self.range` and inside one chunk.
    unsafe fn try_fault(&self, pages: Range<usize>, write: bool) -> Result {
        const VALID: usize = bindings::HMM_PFN_VALID;
        const WRITE: usize = bindings::HMM_PFN_WRITE;

        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut frames = [0; CHUNK_PAGES];
        let mut request = bindings::hmm_range {
            notifier: self.notifier.get(),
            start: pages.start,
            end: pages.end,
            hmm_pfns: frames.as_mut_ptr(),
            default_flags: if write { VALID | WRITE } else { VALID },
            ..Default::default()
        };
        // Where the kernel can, this lets a fault drop the `mmap` lock, which userfaultfd insists on.
        // SAFETY: The notifier is inserted, its `mm` has a user, and `frames` has room for a chunk.
        to_result(unsafe {
            let timeout = bindings::RXE_CONST_HMM_TIMEOUT;
            bindings::hmm_range_fault_unlocked_timeout(&mut request, timeout)
        })?;

        let _update = self.update.lock();
        // SAFETY: The notifier is inserted, and `invalidate` sets its sequence under this mutex.
        if unsafe { bindings::mmu_interval_read_retry(request.notifier, request.notifier_seq) } {
            return Err(EBUSY);
        }
        let frames = frames.get_mut(..pages.len() / PAGE_SIZE).ok_or(EINVAL)?;
        for frame in &mut *frames {
            // SAFETY: The fault succeeded, so each frame is valid and has a `struct page`.
            let page = unsafe { bindings::page_address(bindings::hmm_pfn_to_page(*frame)) };
            // Secret memory is in the process's page tables but not in the kernel's.
            let mut byte = 0u8;
            // SAFETY: `byte` is writable, and the source may be any address.
            if unsafe { bindings::copy_from_kernel_nofault((&raw mut byte).cast(), page, 1) } != 0 {
                return Err(EFAULT);
            }
            *frame = page.expose_provenance();
        }

        let mut chunks = self.chunks.write();
        let chunk = match chunks.entry(pages.start / CHUNK_SIZE) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert([0; CHUNK_PAGES], node),
        };
        let entries = chunk.iter_mut().skip(pages.start % CHUNK_SIZE / PAGE_SIZE);
        for (entry, page) in entries.zip(frames) {
            // A page that was only asked for reading stays so, or it would be dirtied needlessly.
            // INVARIANT: No invalidation has begun since the frames were read.
            *entry = *page | *entry & WRITABLE | usize::from(write);
        }
        Ok(())
    }

    /// Forgets every chunk that `addresses` touches, and says whether there was one. The caller
    /// holds `update`, so that the pages stay mapped until they have been marked dirty.
    fn forget(&self, addresses: Range<usize>) -> bool {
        let take_next = || {
            let is_touched = |chunk: &usize| chunk.saturating_mul(CHUNK_SIZE) < addresses.end;
            let mut chunks = self.chunks.write();
            chunks.remove_lower_bound_if(&(addresses.start / CHUNK_SIZE), is_touched)
        };
        let mut any = false;
        while let Some(node) = take_next() {
            any = true;
            // Our writes bypass the page tables, so nothing else records them.
            for entry in node.to_key_value().1 {
                if entry & WRITABLE != 0 {
                    let page = ptr::with_exposed_provenance(entry & !WRITABLE);
                    // SAFETY: The page is still mapped in the process, as said above.
                    unsafe { bindings::set_page_dirty(bindings::virt_to_page(page)) };
                }
            }
        }
        any
    }

    /// # Safety
    ///
    /// Must be called by the MMU notifier core, on the `notifier` of a `Self`.
    unsafe extern "C" fn invalidate(
        notifier: *mut bindings::mmu_interval_notifier,
        range: *const bindings::mmu_notifier_range,
        sequence: c_ulong,
    ) -> bool {
        // SAFETY: `Self` is `repr(C)` with `notifier` first, and `drop` waits for this call.
        let this = unsafe { &*notifier.cast::<Self>() };
        // SAFETY: The range is valid throughout the call.
        if !unsafe { bindings::mmu_notifier_range_blockable(range) } {
            return false;
        }
        let _update = this.update.lock();
        // SAFETY: This is the callback, and it holds the lock that `try_fault` checks under.
        unsafe { bindings::mmu_interval_set_seq(notifier, sequence) };
        // SAFETY: The range is valid throughout the call.
        if this.forget(unsafe { (*range).start..(*range).end }) {
            (this.on_invalidate)();
        }
        true
    }
}

#[pinned_drop]
impl PinnedDrop for OnDemand {
    fn drop(self: Pin<&mut Self>) {
        let update = self.update.lock();
        self.forget(0..usize::MAX);
        drop(update);
        // SAFETY: By the invariant the notifier is inserted. `update` is not held.
        unsafe { bindings::mmu_interval_notifier_remove(self.notifier.get()) };
    }
}
