// SPDX-License-Identifier: GPL-2.0

//! How the core's objects hold a driver's values; and contexts, protection domains and address
//! handles.

use super::{
    device::provider,
    Address,
    Provider,
    UserData, //
};
use crate::abstractions::{
    bindings,
    memory::MappingRequest,
    to_errno, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The layout of an object that the core allocates: its own `C`, then the driver's `T`.
#[repr(C)]
pub(super) struct Slot<C, T> {
    core: C,
    value: T,
}

impl<C, T> Slot<C, T> {
    /// What the core must allocate.
    pub(super) const SIZE: usize = {
        // `kzalloc` promises no more.
        assert!(align_of::<Self>() <= 8);
        size_of::<Self>()
    };

    pub(super) fn new(core: C, value: T) -> Self {
        Self { core, value }
    }

    /// # Safety
    ///
    /// `core` must begin an allocation of `Self::SIZE` that nobody else uses yet.
    pub(super) unsafe fn fill(core: *mut C, value: T) {
        // SAFETY: By the caller's promise.
        unsafe { (&raw mut (*core.cast::<Self>()).value).write(value) };
    }

    /// # Safety
    ///
    /// `core` must have been filled with a `T`, which must not be destroyed during `'a`.
    pub(super) unsafe fn get<'a>(core: *mut C) -> &'a T {
        // SAFETY: By the caller's promise.
        unsafe { &(*core.cast::<Self>()).value }
    }

    /// Drops the value where it lies.
    ///
    /// # Safety
    ///
    /// `core` must have been filled with a `T`, which nobody may use from now on.
    pub(super) unsafe fn destroy(core: *mut C) {
        // SAFETY: By the caller's promise.
        unsafe { (&raw mut (*core.cast::<Self>()).value).drop_in_place() };
    }
}

/// A process's handle on a device.
pub(crate) trait Context<P: Provider>: Send + Sync + Sized {
    /// Opens the device.
    fn new(device: &Arc<P>) -> Result<Self>;

    /// Serves an `mmap` of the device's file. The mapping may outlive the context and the module.
    fn map(&self, request: MappingRequest<'_>) -> Result;
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn alloc_ucontext<P: Provider>(
    context: *mut bindings::ib_ucontext,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe {
        P::Context::new(provider((*context).device)).map(|value| Slot::fill(context, value))
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn dealloc_ucontext<P: Provider>(context: *mut bindings::ib_ucontext) {
    // SAFETY: By the contract of an operation.
    unsafe { Slot::<_, P::Context>::destroy(context) };
}

/// Having this operation lets the core remove a device while its files are open. There is nothing
/// to do, as mappings hold their own pages.
pub(super) extern "C" fn disassociate_ucontext(_: *mut bindings::ib_ucontext) {}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn mmap<P: Provider>(
    context: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe { Slot::<_, P::Context>::get(context).map(MappingRequest::new(vma)) })
}

/// A protection domain.
pub(crate) trait ProtectionDomain<P: Provider>: Send + Sync + Sized {
    /// Creates one, for a process or for the kernel.
    fn new(device: &Arc<P>) -> Result<Self>;
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn alloc_pd<P: Provider>(
    pd: *mut bindings::ib_pd,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe { P::Pd::new(provider((*pd).device)).map(|value| Slot::fill(pd, value)) })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn dealloc_pd<P: Provider>(
    pd: *mut bindings::ib_pd,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { Slot::<_, P::Pd>::destroy(pd) };
    0
}

/// An address handle. For a kernel caller, creating and dropping it must not sleep, and may happen
/// with interrupts off.
pub(crate) trait AddressHandle<P: Provider>: Send + Sync + Sized {
    /// Creates one.
    fn new(pd: &P::Pd, address: Address, user: Option<&UserData<'_, P>>) -> Result<Self>;

    /// What it was created with.
    fn address(&self) -> Address;
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn create_ah<P: Provider>(
    ah: *mut bindings::ib_ah,
    attributes: *mut bindings::rdma_ah_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let (pd, address, user) = unsafe {
            let address = Address::from_raw(&*(*attributes).ah_attr)?;
            (Slot::get((*ah).pd), address, UserData::new(udata))
        };
        let value = P::Ah::new(pd, address, user.as_ref())?;
        // SAFETY: By the contract of an operation.
        unsafe { Slot::fill(ah, value) };
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn query_ah<P: Provider>(
    ah: *mut bindings::ib_ah,
    attributes: *mut bindings::rdma_ah_attr,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { attributes.write(Slot::<_, P::Ah>::get(ah).address().to_raw()) };
    0
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn destroy_ah<P: Provider>(ah: *mut bindings::ib_ah, _: u32) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { Slot::<_, P::Ah>::destroy(ah) };
    0
}
