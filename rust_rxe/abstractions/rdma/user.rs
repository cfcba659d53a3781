// SPDX-License-Identifier: GPL-2.0

//! The driver's part of a command from user space.

use super::slot::Slot;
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
/// For `'a`, the current thread is in a command on an object whose context holds a `C`, and this is
/// its `udata`. In any command, `C` may be `()`.
pub(crate) struct UserData<'a, C> {
    udata: *mut bindings::ib_udata,
    call: PhantomData<&'a C>,
}

/// Keeps the rules of `struct ib_udata` for a command that has neither input nor a response.
///
/// # Safety
///
/// `udata` must be null, or that of the command in progress.
pub(super) unsafe fn no_udata(udata: *mut bindings::ib_udata) -> Result {
    // SAFETY: By the caller's promise. The context is not asked for.
    let user = unsafe { UserData::<()>::without_input(udata) }?;
    user.map_or(Ok(()), |user| user.respond(&[]))
}

impl<C> UserData<'_, C> {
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

    /// As [`new`](Self::new), for a command that takes no input.
    ///
    /// # Safety
    ///
    /// As for `new`.
    pub(super) unsafe fn without_input(udata: *mut bindings::ib_udata) -> Result<Option<Self>> {
        // SAFETY: By the caller's promise.
        let user = unsafe { Self::new(udata) };
        user.map(|user| user.read(&mut []).map(|()| user))
            .transpose()
    }

    /// Fills `request` with the command's input. Any more input must be zeros.
    pub(crate) fn read(&self, request: &mut [u8]) -> Result {
        // SAFETY: By the invariant.
        if request.is_empty() && unsafe { (*self.udata).inlen } == 0 {
            return Ok(());
        }
        // SAFETY: By the invariant; the pointer and the length are those of a slice.
        to_result(unsafe {
            bindings::ib_copy_validate_udata_in(
                self.udata,
                request.as_mut_ptr().cast(),
                request.len(),
            )
        })
    }

    /// As [`read`](Self::read), but leaves `request` alone if the input is shorter, and all zeros.
    pub(crate) fn read_if_sent(&self, request: &mut [u8]) -> Result {
        // SAFETY: By the invariant.
        match unsafe { (*self.udata).inlen } < request.len() {
            true => self.read(&mut []),
            false => self.read(request),
        }
    }

    /// Writes the response, which the caller must have left room for, and zeroes any further room.
    pub(crate) fn respond(&self, response: &[u8]) -> Result {
        // SAFETY: By the invariant.
        match unsafe { (*self.udata).outlen } {
            room if room < response.len() => Err(EINVAL),
            0 => Ok(()),
            // SAFETY: By the invariant; the pointer and the length are those of a slice.
            _ => to_result(unsafe {
                bindings::ib_respond_udata(self.udata, response.as_ptr().cast(), response.len())
            }),
        }
    }

    /// The context in which the command runs.
    pub(crate) fn context(&self) -> Result<&C> {
        // SAFETY: By the invariant.
        let context = unsafe { bindings::udata_context(self.udata) };
        if context.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: By the invariant. An object keeps its context.
        Ok(unsafe { Slot::get(context) })
    }
}

/// Room for the driver's reply to a method that has no `udata`. `helpers/methods.c` lists them.
///
/// # Invariants
///
/// For `'a`, the current thread is in the method that has these attributes.
pub(crate) struct Reply<'a> {
    attributes: *mut bindings::uverbs_attr_bundle,
    call: PhantomData<&'a ()>,
}

impl Reply<'_> {
    /// The attribute in which a process passes the room.
    pub(crate) const ATTRIBUTE: usize = bindings::RXE_CONST_REPLY_ATTRIBUTE as usize;
    /// The attribute in which it names device memory, to have that described instead of its context.
    pub(crate) const MEMORY_ATTRIBUTE: usize = bindings::RXE_CONST_MEMORY_ATTRIBUTE as usize;

    /// # Safety
    ///
    /// `attributes` must meet the type's invariants.
    pub(super) unsafe fn new(attributes: *mut bindings::uverbs_attr_bundle) -> Self {
        Self {
            attributes,
            call: PhantomData,
        }
    }

    /// Writes as much of `reply` as the process has left room for, and zeroes any further room.
    pub(crate) fn send(self, reply: &[u8]) -> Result {
        // SAFETY: By the invariant; the pointer and the length are those of a slice.
        let outcome = to_result(unsafe {
            bindings::uverbs_copy_to_struct_or_zero(
                self.attributes,
                Self::ATTRIBUTE,
                reply.as_ptr().cast(),
                reply.len(),
            )
        });
        match outcome {
            Err(ENOENT) => Ok(()),
            outcome => outcome,
        }
    }
}
