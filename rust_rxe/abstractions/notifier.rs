// SPDX-License-Identifier: GPL-2.0

//! Subscriptions to the kernel's notifier chains.

use super::bindings;
use core::marker::PhantomData;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// Adds a block to a chain, or removes it.
pub(crate) type Subscribe = unsafe extern "C" fn(*mut bindings::notifier_block) -> c_int;

/// A notifier chain whose events a `T` can take.
///
/// # Safety
///
/// `REGISTER` and `UNREGISTER` must belong to one chain, `UNREGISTER` must wait for calls in
/// progress, and `dispatch` must be sound for whatever that chain passes.
pub(crate) unsafe trait Chain<T> {
    /// Adds a block to the chain.
    const REGISTER: Subscribe;
    /// Removes it.
    const UNREGISTER: Subscribe;

    /// Hands an event to `listener`. An error vetoes it, on chains that allow that.
    ///
    /// # Safety
    ///
    /// `action` and `data` must be the arguments of a call in progress on this chain.
    unsafe fn dispatch(listener: &T, action: c_ulong, data: *mut c_void) -> Result;
}

#[repr(C)]
struct Block<T> {
    block: Opaque<bindings::notifier_block>,
    listener: Arc<T>,
}

/// Delivers the events of chain `C` to a `T` until it is dropped.
///
/// # Invariants
///
/// The block is on the chain.
pub(crate) struct Subscription<C: Chain<T>, T>(KBox<Block<T>>, PhantomData<fn(C)>);

// SAFETY: Any thread may unregister a block.
unsafe impl<C: Chain<T>, T: Send + Sync> Send for Subscription<C, T> {}

// SAFETY: A shared reference gives access to nothing.
unsafe impl<C: Chain<T>, T> Sync for Subscription<C, T> {}

impl<C: Chain<T>, T: Send + Sync + 'static> Subscription<C, T> {
    /// Subscribes `listener`.
    pub(crate) fn new(listener: Arc<T>) -> Result<Self> {
        let block = Opaque::new(bindings::notifier_block {
            notifier_call: Some(Self::call),
            ..Default::default()
        });
        let block = KBox::new(Block { block, listener }, GFP_KERNEL)?;
        // SAFETY: The block stays in its box until `drop` has unregistered it.
        to_result(unsafe { C::REGISTER(block.block.get()) })?;
        Ok(Self(block, PhantomData))
    }

    /// # Safety
    ///
    /// Must be called by chain `C`, on a block that `new` registered.
    unsafe extern "C" fn call(
        block: *mut bindings::notifier_block,
        action: c_ulong,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: `Block` is `repr(C)` with the C block first, and outlives its registration.
        let listener = unsafe { &(*block.cast::<Block<T>>()).listener };
        // SAFETY: These are the chain's arguments.
        match unsafe { C::dispatch(listener, action, data) } {
            Ok(()) => bindings::NOTIFY_DONE as c_int,
            // SAFETY: The function only computes a number.
            Err(error) => unsafe { bindings::notifier_from_errno(error.to_errno()) },
        }
    }
}

impl<C: Chain<T>, T> Drop for Subscription<C, T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { C::UNREGISTER(self.0.block.get()) };
    }
}
