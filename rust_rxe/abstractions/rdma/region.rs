// SPDX-License-Identifier: GPL-2.0

//! Memory regions and windows.

use super::{
    objects::Slot,
    Provider, //
};
use crate::abstractions::{
    bindings,
    compat::errno::EOPNOTSUPP,
    memory::Span,
    to_errno, //
};
use core::{
    marker::PhantomData,
    ops::BitOr,
    ptr,
    slice, //
};
use kernel::prelude::*;

/// A set of `enum ib_access_flags`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Access(u32);

impl Access {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const LOCAL_WRITE: Self = Self(bindings::IB_ACCESS_LOCAL_WRITE);
    pub(crate) const REMOTE_WRITE: Self = Self(bindings::IB_ACCESS_REMOTE_WRITE);
    pub(crate) const REMOTE_READ: Self = Self(bindings::IB_ACCESS_REMOTE_READ);
    pub(crate) const REMOTE_ATOMIC: Self = Self(bindings::IB_ACCESS_REMOTE_ATOMIC);
    pub(crate) const MW_BIND: Self = Self(bindings::IB_ACCESS_MW_BIND);
    pub(crate) const ZERO_BASED: Self = Self(bindings::IB_ZERO_BASED);
    pub(crate) const ON_DEMAND: Self = Self(bindings::IB_ACCESS_ON_DEMAND);
    pub(crate) const FLUSH_GLOBAL: Self = Self(bindings::IB_ACCESS_FLUSH_GLOBAL);
    pub(crate) const FLUSH_PERSISTENT: Self = Self(bindings::IB_ACCESS_FLUSH_PERSISTENT);

    /// Wraps flags, known or not.
    pub(crate) const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// The flags.
    pub(crate) const fn bits(self) -> u32 {
        self.0
    }

    /// Whether all of `other` are set.
    pub(crate) const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether any of `other` is set.
    pub(crate) const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The pages of a fast registration. See [the module](super) for how long they may be used.
///
/// # Invariants
///
/// Taken as one run of pages of `page_size`, the `length` bytes of `pages` from `offset` on are
/// memory that a consumer has passed by its DMA addresses.
pub(crate) struct PageList {
    pages: KVec<usize>,
    page_size: usize,
    offset: usize,
    length: usize,
}

impl PageList {
    /// Creates an empty list with room for `capacity` pages.
    pub(crate) fn new(capacity: u32) -> Result<Self> {
        Ok(Self {
            pages: KVec::with_capacity(capacity as usize, GFP_KERNEL)?,
            page_size: 0,
            offset: 0,
            length: 0,
        })
    }

    /// The number of bytes.
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Becomes a copy of `other`. Does not allocate, and fails if there is no room.
    pub(crate) fn copy_from(&mut self, other: &Self) -> Result {
        self.length = 0;
        self.pages.clear();
        other
            .pages
            .iter()
            .try_for_each(|&page| self.pages.push_within_capacity(page))?;
        (self.page_size, self.offset, self.length) = (other.page_size, other.offset, other.length);
        Ok(())
    }

    /// The memory from `offset` to the end of its page.
    pub(crate) fn at(&self, offset: usize) -> Option<Span<'_>> {
        let left = self.length.checked_sub(offset)?;
        let position = self.offset.checked_add(offset)?;
        let page = *self.pages.get(position.checked_div(self.page_size)?)?;
        let inside = position.checked_rem(self.page_size)?;
        let start = ptr::with_exposed_provenance_mut(page.checked_add(inside)?);
        // SAFETY: By the invariant this is the consumer's memory, lent to the device.
        unsafe { Span::new(start, left.min(self.page_size.checked_sub(inside)?), true) }.skip(0)
    }
}

/// The scatter list of a call of `ib_map_mr_sg`.
///
/// # Invariants
///
/// The fields are the arguments of that call, which lasts for `'a`.
pub(crate) struct ScatterList<'a> {
    mr: *mut bindings::ib_mr,
    entries: *mut bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
    call: PhantomData<&'a ()>,
}

impl ScatterList<'_> {
    /// Replaces `pages` with as much of the list as fits and has no gap, and returns the number of
    /// entries that were used up. Does not allocate.
    pub(crate) fn collect(self, pages: &mut PageList) -> Result<u32> {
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

/// What a process expects to do with memory that is paged on demand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Advice {
    /// Read it.
    Read,
    /// Write it.
    Write,
    /// Use what is present already, without faulting.
    NoFault,
}

/// A process's request to register memory.
pub(crate) struct UserRegion {
    /// Where the memory is in the process.
    pub(crate) start: u64,
    pub(crate) length: u64,
    /// The address by which requests will name its first byte.
    pub(crate) address: u64,
    pub(crate) access: Access,
}

/// A thread that registers memory of its process: by a command, or through a kernel consumer.
///
/// # Invariants
///
/// For `'a`, the current thread is in a call on the device, and has an address space.
pub(crate) struct Caller<'a>(*mut bindings::ib_device, PhantomData<&'a ()>);

impl Caller<'_> {
    pub(in crate::abstractions) fn device(&self) -> *mut bindings::ib_device {
        self.0
    }
}

/// A memory region.
pub(crate) trait Region<P: Provider>: Send + Sync + Sized {
    /// Creates the region whose key marks the [`Sge::Direct`](super::Sge) entries of a domain.
    fn for_dma(pd: &P::Pd, access: Access) -> Result<Self>;

    /// Registers a process's memory.
    fn for_user(pd: &P::Pd, request: &UserRegion, caller: &Caller<'_>) -> Result<Self>;

    /// Creates a region for fast registration.
    fn for_fast_registration(pd: &P::Pd, max_pages: u32) -> Result<Self>;

    /// Its local and remote key.
    fn key(&self) -> u32;

    /// Prepares its next fast registration. Called in any context.
    fn map(&self, list: ScatterList<'_>) -> Result<u32>;

    /// Takes advice about `length` bytes at `address` of the region with `key`.
    fn advise(pd: &P::Pd, advice: Advice, key: u32, address: u64, length: u32) -> Result;

    /// Ends all access to it, or refuses. On success it is dropped next.
    fn deregister(&self) -> Result;
}

/// A memory window.
pub(crate) trait Window<P: Provider>: Send + Sync + Sized {
    /// Creates one of type 1, or else of type 2.
    fn new(pd: &P::Pd, is_type_1: bool) -> Result<Self>;

    /// Its first key.
    fn key(&self) -> u32;
}

/// Regions are the one kind of object that the driver allocates.
fn allocate<P: Provider>(create: impl FnOnce() -> Result<P::Mr>) -> *mut bindings::ib_mr {
    let boxed = create().and_then(|region| {
        let key = region.key();
        let core = bindings::ib_mr {
            lkey: key,
            rkey: key,
            ..Default::default()
        };
        Ok(KBox::new(Slot::new(core, region), GFP_KERNEL_ACCOUNT)?)
    });
    boxed.map_or_else(Error::to_ptr, |boxed| KBox::into_raw(boxed).cast())
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn get_dma_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: By the contract of an operation.
    allocate::<P>(|| P::Mr::for_dma(unsafe { Slot::get(pd) }, Access(access as u32)))
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn reg_user_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    start: u64,
    length: u64,
    address: u64,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    _: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: By the contract of an operation.
    let (domain, device) = unsafe { (Slot::get(pd), (*pd).device) };
    let request = UserRegion {
        start,
        length,
        address,
        access: Access(access as u32),
    };
    allocate::<P>(|| {
        if !dma_handle.is_null() {
            return Err(EOPNOTSUPP.into());
        }
        // SAFETY: The function has no requirements.
        if unsafe { bindings::current_mm() }.is_null() {
            return Err(EFAULT);
        }
        // INVARIANT: As just checked.
        P::Mr::for_user(domain, &request, &Caller(device, PhantomData))
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn alloc_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    max_pages: u32,
) -> *mut bindings::ib_mr {
    // SAFETY: By the contract of an operation.
    let pd = unsafe { Slot::get(pd) };
    allocate::<P>(|| match kind {
        bindings::IB_MR_TYPE_MEM_REG => P::Mr::for_fast_registration(pd, max_pages),
        _ => Err(EOPNOTSUPP.into()),
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn map_mr_sg<P: Provider>(
    mr: *mut bindings::ib_mr,
    entries: *mut bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    // INVARIANT: These are the arguments of this call.
    let list = ScatterList {
        mr,
        entries,
        count,
        offset,
        call: PhantomData,
    };
    // SAFETY: By the contract of an operation.
    unsafe { Slot::<_, P::Mr>::get(mr) }
        .map(list)
        .map_or_else(Error::to_errno, |used| used as c_int)
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn advise_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    advice: bindings::ib_uverbs_advise_mr_advice,
    _: u32,
    entries: *mut bindings::ib_sge,
    count: u32,
    _: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    to_errno(|| {
        let advice = match advice {
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH => Advice::Read,
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE => Advice::Write,
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => Advice::NoFault,
            _ => return Err(EOPNOTSUPP.into()),
        };
        // SAFETY: By the contract of an operation. The core has copied the entries to the kernel,
        // and passes at least one.
        let (pd, entries) = unsafe {
            (
                Slot::get(pd),
                slice::from_raw_parts(entries, count as usize),
            )
        };
        entries
            .iter()
            .try_for_each(|entry| P::Mr::advise(pd, advice, entry.lkey, entry.addr, entry.length))
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn dereg_mr<P: Provider>(
    mr: *mut bindings::ib_mr,
    _: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        unsafe { Slot::<_, P::Mr>::get(mr) }.deregister()?;
        // SAFETY: It is the box from `allocate`, and the core is done with it.
        drop(unsafe { KBox::from_raw(mr.cast::<Slot<bindings::ib_mr, P::Mr>>()) });
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn alloc_mw<P: Provider>(
    mw: *mut bindings::ib_mw,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe {
        let window = P::Mw::new(Slot::get((*mw).pd), (*mw).type_ == bindings::IB_MW_TYPE_1)?;
        (*mw).rkey = window.key();
        Slot::fill(mw, window);
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn dealloc_mw<P: Provider>(mw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { Slot::<_, P::Mw>::destroy(mw) };
    0
}
