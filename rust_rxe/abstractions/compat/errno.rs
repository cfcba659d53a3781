// SPDX-License-Identifier: GPL-2.0

//! Error codes that `kernel::error::code` lacks before 7.3, or for `EMSGSIZE` before 7.1.
//!
//! No other crate can make a constant [`Error`], so these have a type of their own.

use crate::abstractions::bindings;
use kernel::{
    error::Error,
    ffi::c_int, //
};

/// An error code, which converts into an [`Error`].
#[derive(Clone, Copy)]
pub(crate) struct Errno(u32);

pub(crate) const EADDRINUSE: Errno = Errno(bindings::EADDRINUSE);
pub(crate) const EADDRNOTAVAIL: Errno = Errno(bindings::EADDRNOTAVAIL);
pub(crate) const EAFNOSUPPORT: Errno = Errno(bindings::EAFNOSUPPORT);
pub(crate) const EMSGSIZE: Errno = Errno(bindings::EMSGSIZE);
pub(crate) const ENETUNREACH: Errno = Errno(bindings::ENETUNREACH);
pub(crate) const EOPNOTSUPP: Errno = Errno(bindings::EOPNOTSUPP);

impl Errno {
    /// The negative number that C expects.
    pub(crate) const fn to_errno(self) -> c_int {
        (self.0 as c_int).wrapping_neg()
    }
}

impl From<Errno> for Error {
    fn from(code: Errno) -> Self {
        Self::from_errno(code.to_errno())
    }
}
