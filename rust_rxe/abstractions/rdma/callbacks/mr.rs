// SPDX-License-Identifier: GPL-2.0

//! Memory regions and windows.

use super::{
    allocation::private,
    dm::DmSlot, //
};
use crate::abstractions::{
    bindings,
    compat::errno::EOPNOTSUPP,
    rdma::{
        access::Access,
        consumer::{
            FastPages,
            FastRegion,
            ScatterList,
            DMA_KEY, //
        },
        device::Device,
        provider::{
            Advice,
            MemoryRegion,
            MemoryWindow,
            Provider,
            RegionChanges,
            UserRegion, //
        },
        slot::Slot,
        user::no_udata, //
    },
    to_errno, //
};
use core::{
    ptr::{
        self,
        NonNull, //
    },
    slice, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*, //
};

pub(super) type MrSlot<P> = Slot<bindings::ib_mr, (<P as Provider>::Mr, Option<FastRegion>)>;

/// The driver allocates regions itself. `create` gives one with its key.
fn allocate<P: Provider>(
    create: impl FnOnce() -> Result<(u32, P::Mr, Option<FastRegion>)>,
) -> *mut bindings::ib_mr {
    let boxed = create().and_then(|(key, region, fast)| {
        let core = bindings::ib_mr {
            lkey: key,
            rkey: key,
            ..Default::default()
        };
        Ok(KBox::new(
            MrSlot::<P>::new(core, (region, fast)),
            GFP_KERNEL_ACCOUNT,
        )?)
    });
    boxed.map_or_else(Error::to_ptr, |boxed| KBox::into_raw(boxed).cast())
}

/// Only some of the core's commands record where a region is, for listings, imports and changes.
fn allocate_for_user<P: Provider>(
    request: &UserRegion,
    create: impl FnOnce() -> Result<P::Mr>,
) -> *mut bindings::ib_mr {
    let mr = allocate::<P>(|| {
        let region = create()?;
        Ok((checked_key::<P>(&region)?, region, None))
    });
    if let Ok(mr) = from_err_ptr(mr) {
        // SAFETY: The region is new, and the core has not seen it.
        unsafe { ((*mr).iova, (*mr).length) = (request.address, request.length) };
    }
    mr
}

/// The context in which a process made `pd`.
///
/// # Safety
///
/// `pd` must be a domain of `P` that is not destroyed during `'a`.
unsafe fn context_of<'a, P: Provider>(pd: *mut bindings::ib_pd) -> Result<&'a P::Context> {
    // SAFETY: By the caller's promise. An object keeps its context.
    unsafe {
        let object = NonNull::new((*pd).uobject).ok_or(EINVAL)?;
        Ok(Slot::get((*object.as_ptr()).context))
    }
}

/// The key of `region`, unless some tag would turn it into the one that makes addresses pointers.
fn checked_key<P: Provider>(region: &P::Mr) -> Result<u32> {
    Some(region.key())
        .filter(|key| key >> 8 != DMA_KEY >> 8)
        .ok_or(EINVAL)
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn get_dma_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: By the contract of an operation.
    let pd = unsafe { Slot::get(pd) };
    allocate::<P>(|| {
        Ok((
            DMA_KEY,
            P::Mr::for_dma(pd, Access::from_bits(access as u32))?,
            None,
        ))
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn reg_user_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    start: u64,
    length: u64,
    address: u64,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: By the contract of an operation.
    let (domain, device) = unsafe { (Slot::get(pd), Device::from_raw((*pd).device)) };
    let request = UserRegion {
        start,
        length,
        address,
        access: Access::from_bits(access as u32),
    };
    allocate_for_user::<P>(&request, || {
        if !dma_handle.is_null() {
            return Err(EOPNOTSUPP.into());
        }
        // SAFETY: By the contract of an operation.
        unsafe { no_udata(udata) }?;
        P::Mr::for_user(domain, &request, device)
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn reg_user_mr_dmabuf<P: Provider>(
    pd: *mut bindings::ib_pd,
    start: u64,
    length: u64,
    address: u64,
    descriptor: c_int,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    // SAFETY: By the contract of an operation.
    let (domain, device) = unsafe { (Slot::get(pd), Device::from_raw((*pd).device)) };
    let request = UserRegion {
        start,
        length,
        address,
        access: Access::from_bits(access as u32),
    };
    allocate_for_user::<P>(&request, || {
        if !dma_handle.is_null() {
            return Err(EOPNOTSUPP.into());
        }
        // SAFETY: By the contract of an operation.
        let context = unsafe { context_of::<P>(pd) }?;
        P::Mr::for_dma_buf(context, domain, &request, descriptor, device)
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn reg_dm_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    dm: *mut bindings::ib_dm,
    part: *mut bindings::ib_dm_mr_attr,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    // SAFETY: By the contract of an operation.
    let (pd, memory, part) = unsafe { (Slot::get(pd), DmSlot::<P>::get(dm), &*part) };
    let request = UserRegion {
        start: part.offset,
        length: part.length,
        address: 0,
        access: Access::from_bits(part.access_flags),
    };
    allocate_for_user::<P>(&request, || P::Mr::for_device_memory(pd, &request, memory))
}

/// Returns null for success, since the region is changed in place.
///
/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn rereg_user_mr<P: Provider>(
    mr: *mut bindings::ib_mr,
    flags: c_int,
    start: u64,
    length: u64,
    address: u64,
    access: c_int,
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let has = |flag| flags as u32 & flag != 0;
    let (start, length, address) = match has(bindings::IB_MR_REREG_TRANS) {
        true => (Some(start), length, address),
        // SAFETY: By the contract of an operation. The core keeps these up to date.
        false => unsafe { (None, (*mr).length, (*mr).iova) },
    };
    let changes = RegionChanges {
        start,
        length,
        address,
        access: has(bindings::IB_MR_REREG_ACCESS).then_some(Access::from_bits(access as u32)),
    };
    // SAFETY: By the contract of an operation. `pd` is the region's own unless that is to change.
    let outcome = unsafe {
        let (region, device) = (&MrSlot::<P>::get(mr).0, Device::from_raw((*pd).device));
        let context = no_udata(udata).and_then(|()| context_of::<P>(pd));
        context.and_then(|context| region.reregister(context, Slot::get(pd), &changes, device))
    };
    outcome.map_or_else(Error::to_ptr, |()| ptr::null_mut())
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn alloc_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    max_pages: u32,
) -> *mut bindings::ib_mr {
    // SAFETY: By the contract of an operation.
    let (pd, private) = unsafe { (Slot::get(pd), private::<P>((*pd).device)) };
    allocate::<P>(|| {
        if kind != bindings::IB_MR_TYPE_MEM_REG {
            return Err(EOPNOTSUPP.into());
        }
        if max_pages > private.provider.attributes().max_fast_reg_pages {
            return Err(EINVAL);
        }
        let pages = FastPages::new(max_pages)?;
        let region = P::Mr::for_fast_registration(pd, pages.clone())?;
        let key = checked_key::<P>(&region)?;
        Ok((
            key,
            region,
            Some(FastRegion::new(&private.fast_regions, key, pages)?),
        ))
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn map_mr_sg<P: Provider>(
    mr: *mut bindings::ib_mr,
    entries: *mut bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: By the contract of an operation; these are the arguments of this call.
    let ((_, fast), list) = unsafe {
        (
            MrSlot::<P>::get(mr),
            ScatterList::new(mr, entries, count, offset),
        )
    };
    let used = fast.as_ref().ok_or(EINVAL).and_then(|fast| fast.map(list));
    used.map_or_else(Error::to_errno, |used| used as c_int)
}

/// # Safety
///
/// The contract of [an operation](super).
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
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn dereg_mr<P: Provider>(
    mr: *mut bindings::ib_mr,
    _: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let (region, fast) = unsafe { MrSlot::<P>::get(mr) };
        // A consumer frees its pages even if this fails.
        fast.iter().for_each(FastRegion::revoke);
        region.deregister()?;
        // SAFETY: It is the box from `allocate`, and the core is done with it.
        drop(unsafe { KBox::from_raw(mr.cast::<MrSlot<P>>()) });
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn alloc_mw<P: Provider>(
    mw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe {
        no_udata(udata)?;
        let window = P::Mw::new(Slot::get((*mw).pd), (*mw).type_ == bindings::IB_MW_TYPE_1)?;
        (*mw).rkey = window.key();
        Slot::fill(mw, window);
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn dealloc_mw<P: Provider>(mw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { Slot::<_, P::Mw>::destroy(mw) };
    0
}
