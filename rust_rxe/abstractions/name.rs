// SPDX-License-Identifier: GPL-2.0

//! Names of devices, which can be changed at any moment.

use core::fmt;
use kernel::{
    prelude::*,
    str::BStr, //
};

/// A copy of the name of a network interface or an RDMA device.
#[derive(Clone, Copy)]
pub(crate) struct Name([u8; 64]);

impl Name {
    /// Copies a name. A racing rename can only give a mix of the two.
    ///
    /// # Safety
    ///
    /// `source` must be valid for reads.
    pub(super) unsafe fn copy<const N: usize>(source: *const [c_char; N]) -> Self {
        let mut name = [0; 64];
        // SAFETY: By the caller's promise.
        for (to, from) in name.iter_mut().zip(unsafe { source.read_volatile() }) {
            *to = from;
        }
        Self(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        kernel::fmt::Display::fmt(BStr::from_bytes(name), formatter)
    }
}
