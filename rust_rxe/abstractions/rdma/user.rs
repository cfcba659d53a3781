// SPDX-License-Identifier: GPL-2.0

//! The driver's part of a command from user space.

use super::{
    objects::Slot,
    Provider, //
};
use crate::abstractions::bindings;
use core::marker::PhantomData;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// A `struct ib_udata`.
///
/// # Invariants
///
/// For `'a`, the current thread is in a command on a device of `P`, whose `udata` this is.
pub(crate) struct UserData<'a, P> {
    udata: *mut bindings::ib_udata,
    call: PhantomData<&'a P>,
}

impl<P> UserData<'_, P> {
    /// Returns `None` for a kernel caller, whose `udata` is null.
    ///
    /// # Safety
    ///
    /// Unless `udata` is null, it must meet the type's invariants.
    pub(super) unsafe fn new(udata: *mut bindings::ib_udata) -> Option<Self> {
        (!udata.is_null()).then_some(Self {
            udata,
            call: PhantomData,
        })
    }

    /// Reads the command's data, which must fill `buffer`.
    pub(crate) fn read(&self, buffer: &mut [u8]) -> Result {
        // SAFETY: By the invariant.
        if unsafe { (*self.udata).inlen } < buffer.len() {
            return Err(EINVAL);
        }
        // SAFETY: By the invariant; the pointer and the length are those of a slice.
        to_result(unsafe {
            bindings::ib_copy_from_udata(buffer.as_mut_ptr().cast(), self.udata, buffer.len())
        })
    }

    /// Writes the response, which the caller must have left room for.
    pub(crate) fn respond(&self, response: &[u8]) -> Result {
        // SAFETY: By the invariant.
        if unsafe { (*self.udata).outlen } < response.len() {
            return Err(EINVAL);
        }
        // SAFETY: By the invariant; the pointer and the length are those of a slice.
        to_result(unsafe {
            bindings::ib_respond_udata(self.udata, response.as_ptr().cast(), response.len())
        })
    }
}

impl<P: Provider> UserData<'_, P> {
    /// The context in which the command runs.
    pub(crate) fn context(&self) -> Result<&P::Context> {
        // SAFETY: By the invariant.
        let context = unsafe { bindings::udata_context(self.udata) };
        if context.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: A `UserData` is made only for commands on objects, which keep their context.
        Ok(unsafe { Slot::get(context) })
    }
}
