// SPDX-License-Identifier: GPL-2.0

//! Memory regions and windows.

use super::allocation::private;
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
            UserRegion, //
        },
        slot::Slot,
        user::no_udata, //
    },
    to_errno, //
};
use core::slice;
use kernel::prelude::*;

pub(super) type MrSlot<P> = Slot<bindings::ib_mr, (<P as Provider>::Mr, Option<FastRegion>)>;

/// Regions are the one kind of object that the driver allocates. `create` gives one with its key.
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
    allocate::<P>(|| {
        if !dma_handle.is_null() {
            return Err(EOPNOTSUPP.into());
        }
        // SAFETY: By the contract of an operation.
        unsafe { no_udata(udata) }?;
        let region = P::Mr::for_user(domain, &request, device)?;
        Ok((checked_key::<P>(&region)?, region, None))
    })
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
