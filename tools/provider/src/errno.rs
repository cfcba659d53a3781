// SPDX-License-Identifier: GPL-2.0

//! How a verb fails.

use std::num::NonZeroU32;

/// A value of `errno`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Errno(NonZeroU32);

pub(crate) type Result<T = ()> = std::result::Result<T, Errno>;

macro_rules! codes {
    ($($name:ident),*) => {$(
        pub(crate) const $name: Errno = Errno(NonZeroU32::new(crate::sys::c::$name).unwrap());
    )*};
}

codes!(EACCES, EBUSY, EFAULT, EINVAL, EIO, ENOENT, ENOMEM, ENOSPC, EOPNOTSUPP);

impl Errno {
    pub(crate) fn get(self) -> i32 {
        self.0.get() as i32
    }
}

/// The outcome of a call that returns zero or an `errno`.
#[inline]
pub(crate) fn check(code: i32) -> Result {
    NonZeroU32::new(code as u32).map_or(Ok(()), |code| Err(Errno(code)))
}

#[inline]
pub(crate) fn ensure(condition: bool, error: Errno) -> Result {
    condition.then_some(()).ok_or(error)
}
