// SPDX-License-Identifier: GPL-2.0

//! C strings. Before 6.19 the kernel has a `CStr` of its own, which a `c"..."` literal is not.
//! The module uses that of `core` throughout.

pub(crate) use core::ffi::CStr;

use core::{
    fmt,
    ops::Deref, //
};
use kernel::{
    error::Result,
    ffi::c_char,
    str::BStr, //
};

/// The string as C takes it.
#[inline]
pub(in crate::abstractions) fn as_char_ptr(string: &CStr) -> *const c_char {
    string.to_bytes_with_nul().as_ptr()
}

/// Borrows a string from C.
///
/// # Safety
///
/// `start` must point to a string that ends with a NUL, and stays valid and unchanged for `'a`.
pub(in crate::abstractions) unsafe fn from_char_ptr<'a>(start: *const c_char) -> &'a CStr {
    // SAFETY: By the caller's promise. The first NUL is the slice's last byte.
    unsafe {
        let length = kernel::bindings::strlen(start).wrapping_add(1);
        CStr::from_bytes_with_nul_unchecked(core::slice::from_raw_parts(start, length))
    }
}

/// The string as the kernel's formatting macros take it, which escape what is not printable.
pub(crate) fn printable(string: &CStr) -> &BStr {
    BStr::from_bytes(string.to_bytes())
}

/// An owned [`CStr`].
pub(crate) struct CString(kernel::str::CString);

impl CString {
    /// Formats a new string. Sleeps.
    pub(crate) fn try_from_fmt(text: fmt::Arguments<'_>) -> Result<Self> {
        kernel::str::CString::try_from_fmt(text).map(Self)
    }

    /// Copies `string`. Sleeps.
    pub(crate) fn copy(string: &CStr) -> Result<Self> {
        // This brings in the kernel's `CStr`, and the trait that extends it where there is one.
        use kernel::prelude::*;

        // SAFETY: `string` is a C string that outlives the copying.
        let string = unsafe { CStr::from_char_ptr(as_char_ptr(string)) };
        Ok(Self(string.try_into()?))
    }
}

impl Deref for CString {
    type Target = CStr;

    #[inline]
    fn deref(&self) -> &CStr {
        // SAFETY: The kernel's `CString` ends with its only NUL.
        unsafe { CStr::from_bytes_with_nul_unchecked(self.0.to_bytes_with_nul()) }
    }
}
