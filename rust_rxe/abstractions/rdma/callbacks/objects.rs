// SPDX-License-Identifier: GPL-2.0

//! Contexts, protection domains and address handles.

use super::{
    allocation::provider,
    dm::DmSlot,
    xrcd::HeldPath, //
};
use crate::abstractions::{
    bindings,
    memory::MappingRequest,
    rdma::{
        address::Address,
        provider::{
            AddressHandle,
            Context,
            DeviceMemory,
            ProtectionDomain,
            Provider, //
        },
        slot::Slot,
        user::{
            no_udata,
            Reply,
            UserData, //
        },
    },
    to_errno, //
};
use kernel::{
    error::from_err_ptr,
    mm::virt::VmaNew,
    prelude::*, //
};

/// It can hold the path of the last XRC domain that went with it.
pub(super) type ContextWithPath<P> =
    Slot<Slot<bindings::ib_ucontext, <P as Provider>::Context>, HeldPath>;

pub(super) type AhSlot<P> = Slot<bindings::ib_ah, (Address, <P as Provider>::Ah)>;

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn alloc_ucontext<P: Provider>(
    context: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation. Each slot begins with the one inside it.
    to_errno(|| unsafe {
        let user = UserData::new(udata).ok_or(EINVAL)?;
        let value = P::Context::new(provider((*context).device), &user)?;
        Slot::fill(context, value);
        ContextWithPath::<P>::fill(context.cast(), HeldPath::default());
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn query_ucontext<P: Provider>(
    context: *mut bindings::ib_ucontext,
    attributes: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: By the contract of an operation. The core has checked the kind of the object that the
    // attribute names, and holds it throughout the call.
    to_errno(|| unsafe {
        let memory = bindings::uverbs_attr_get_obj(attributes, Reply::MEMORY_ATTRIBUTE as u16);
        let reply = Reply::new(attributes);
        match from_err_ptr(memory) {
            Ok(memory) => DmSlot::<P>::get(memory.cast()).describe(reply),
            Err(_) => Slot::<_, P::Context>::get(context).describe(reply),
        }
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn dealloc_ucontext<P: Provider>(context: *mut bindings::ib_ucontext) {
    // SAFETY: By the contract of an operation.
    unsafe {
        ContextWithPath::<P>::destroy(context.cast());
        Slot::<_, P::Context>::destroy(context);
    }
}

/// Having this operation lets the core remove a device while its files are open. There is nothing
/// to do, as mappings hold their own pages.
pub(super) extern "C" fn disassociate_ucontext(_: *mut bindings::ib_ucontext) {}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn mmap<P: Provider>(
    context: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe {
        Slot::<_, P::Context>::get(context).map(MappingRequest(VmaNew::from_raw(vma.cast())))
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn alloc_pd<P: Provider>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe {
        no_udata(udata)?;
        P::Pd::new(provider((*pd).device)).map(|value| Slot::fill(pd, value))
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn dealloc_pd<P: Provider>(
    pd: *mut bindings::ib_pd,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { Slot::<_, P::Pd>::destroy(pd) };
    0
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn create_ah<P: Provider>(
    ah: *mut bindings::ib_ah,
    attributes: *mut bindings::rdma_ah_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let (pd, address, user) = unsafe {
            let address = Address::from_raw(&*(*attributes).ah_attr)?;
            (
                Slot::get((*ah).pd),
                address,
                UserData::without_input(udata)?,
            )
        };
        let value = P::Ah::new(pd, address, user.as_ref())?;
        // SAFETY: By the contract of an operation.
        unsafe { AhSlot::<P>::fill(ah, (address, value)) };
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn query_ah<P: Provider>(
    ah: *mut bindings::ib_ah,
    attributes: *mut bindings::rdma_ah_attr,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { attributes.write(AhSlot::<P>::get(ah).0.to_raw()) };
    0
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn destroy_ah<P: Provider>(ah: *mut bindings::ib_ah, _: u32) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { AhSlot::<P>::destroy(ah) };
    0
}
