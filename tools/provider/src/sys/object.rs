// SPDX-License-Identifier: GPL-2.0

//! Objects that C holds, and the conventions of its calls.

use super::c::*;
use crate::errno::{check, Errno, Result, EIO, ENOMEM};
use crate::uapi::{features::REPLY_ATTRIBUTE, layout::Plain};
use std::alloc::{alloc, Layout};
use std::ffi::c_int;
use std::{io, mem::offset_of, ptr, slice};

/// libibverbs and programs write to `base` at any time, so no reference to it is kept.
#[repr(C)]
struct Both<T: Object> {
    base: T::Base,
    ours: T,
}

/// What we keep behind one of libibverbs's structures, whose address is the program's handle.
pub(super) trait Object: Sized {
    type Base: Default;

    /// Allocates one, which `init` makes the kernel's too. Returns null and sets `errno` on failure.
    fn create<H>(self, init: impl FnOnce(*mut Self::Base, &mut Self) -> Result) -> *mut H {
        // SAFETY: No base is empty.
        let both: *mut Both<Self> = unsafe { alloc(Layout::new::<Both<Self>>()) }.cast();
        if both.is_null() {
            return refuse(ENOMEM);
        }
        let base = Default::default();
        // SAFETY: The memory is new and has this layout, and nobody else knows of it.
        let ours = unsafe {
            both.write(Both { base, ours: self });
            &mut (*both).ours
        };
        match init(both.cast(), ours) {
            Ok(()) => both.cast(),
            Err(error) => {
                // SAFETY: It was made above, and has not been handed out.
                unsafe { Self::free(both) };
                refuse(error)
            }
        }
    }

    /// `handle` must be from [`create`](Self::create), and outlive the reference.
    #[inline]
    unsafe fn of<'a, H>(handle: *mut H) -> &'a Self {
        &(*handle.cast::<Both<Self>>()).ours
    }

    /// `handle` must be from [`create`](Self::create), and is not to be used again.
    unsafe fn free<H>(handle: *mut H) {
        drop(Box::from_raw(handle.cast::<Both<Self>>()));
    }

    /// Frees it if the kernel has destroyed its half, as `code` says.
    unsafe fn free_after<H>(handle: *mut H, code: c_int) -> c_int {
        if code == 0 {
            Self::free(handle);
        }
        code
    }
}

/// What a verb that returns a number returns. Some programs look at `errno` instead.
#[inline]
pub(super) fn status(outcome: Result) -> c_int {
    let Err(error) = outcome else { return 0 };
    // SAFETY: Every thread has an `errno`.
    unsafe { *__errno_location() = error.get() };
    error.get()
}

/// What a verb that returns an object returns when it fails.
pub(super) fn refuse<H>(error: Errno) -> *mut H {
    status(Err(error));
    ptr::null_mut()
}

pub(super) fn last_error() -> Errno {
    check(io::Error::last_os_error().raw_os_error().unwrap_or(0))
        .err()
        .unwrap_or(EIO)
}

/// An array of C's, which may be null if it is empty.
#[inline]
pub(super) unsafe fn array<'a, T>(start: *const T, length: usize) -> &'a [T] {
    match length {
        0 => &[],
        _ => slice::from_raw_parts(start, length),
    }
}

/// A command or a response of the RDMA core, and the driver's data behind it.
#[repr(C)]
pub(super) struct Message<C, D> {
    core: C,
    pub(super) driver: D,
}

impl<C: Default, D: Plain> Message<C, D> {
    pub(super) fn new(driver: D) -> Self {
        const { assert!(offset_of!(Self, driver) == size_of::<C>()) };
        Self {
            core: C::default(),
            driver,
        }
    }

    pub(super) fn zeroed() -> Self {
        Self::new(D::read(&[]))
    }

    pub(super) fn start(&mut self) -> *mut C {
        ptr::from_mut(self).cast()
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// Makes a `call` that has no driver data, and returns the attribute that the module adds to it.
/// That is about an object, if an attribute and a handle are given as the `subject`.
pub(super) fn with_reply<D: Plain>(
    (object, method): (u32, u32),
    subject: Option<(u16, u32)>,
    call: impl FnOnce(*mut ibv_command_buffer) -> c_int,
) -> Result<D> {
    #[derive(Default)]
    #[repr(C)]
    struct Buffer(ibv_command_buffer, [ib_uverbs_attr; 2]);
    const { assert!(offset_of!(Buffer, 1) == offset_of!(ibv_command_buffer, hdr.attrs)) };
    const NO_INDEX: u8 = 0xff;

    let (mut reply, mut buffer) = (D::read(&[]), Buffer::default());
    let Buffer(head, [answer, question]) = &mut buffer;
    (head.hdr.object_id, head.hdr.method_id) = (object as u16, method as u16);
    (head.uhw_in_idx, head.uhw_out_idx) = (NO_INDEX, NO_INDEX);
    (answer.attr_id, answer.len) = (REPLY_ATTRIBUTE, size_of::<D>() as u16);
    answer.__bindgen_anon_1.data = &raw mut reply as u64;
    if let Some((attribute, handle)) = subject {
        (question.attr_id, question.flags) = (attribute, UVERBS_ATTR_F_MANDATORY as u16);
        question.__bindgen_anon_1.data = handle.into();
    }
    let whole = &raw mut buffer;
    // SAFETY: The pointer is to a local, which has room for both attributes.
    unsafe {
        let end = (&raw mut (*whole).1)
            .cast::<ib_uverbs_attr>()
            .add(1 + usize::from(subject.is_some()));
        ((*whole).0.next_attr, (*whole).0.last_attr) = (end, end);
    }
    check(call(whole.cast())).map(|()| reply)
}
