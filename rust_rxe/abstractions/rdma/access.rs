// SPDX-License-Identifier: GPL-2.0

//! Rights to memory.

use crate::abstractions::bindings;
use core::ops::BitOr;

/// A set of `enum ib_access_flags`. Those of `impl_flags!` cannot be combined in a constant.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Access(u32);

impl Access {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const LOCAL_WRITE: Self = Self(bindings::IB_ACCESS_LOCAL_WRITE);
    pub(crate) const REMOTE_WRITE: Self = Self(bindings::IB_ACCESS_REMOTE_WRITE);
    pub(crate) const REMOTE_READ: Self = Self(bindings::IB_ACCESS_REMOTE_READ);
    pub(crate) const REMOTE_ATOMIC: Self = Self(bindings::IB_ACCESS_REMOTE_ATOMIC);
    pub(crate) const MW_BIND: Self = Self(bindings::IB_ACCESS_MW_BIND);
    pub(crate) const ZERO_BASED: Self = Self(bindings::IB_ZERO_BASED);
    pub(crate) const ON_DEMAND: Self = Self(bindings::IB_ACCESS_ON_DEMAND);
    pub(crate) const FLUSH_GLOBAL: Self = Self(bindings::IB_ACCESS_FLUSH_GLOBAL);
    pub(crate) const FLUSH_PERSISTENT: Self = Self(bindings::IB_ACCESS_FLUSH_PERSISTENT);

    /// Each right under which memory can be changed.
    pub(crate) const ANY_WRITE: Self =
        Self(Self::LOCAL_WRITE.0 | Self::REMOTE_WRITE.0 | Self::REMOTE_ATOMIC.0);

    /// Wraps flags, known or not.
    pub(crate) const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// The flags.
    pub(crate) const fn bits(self) -> u32 {
        self.0
    }

    /// Whether all of `other` are set.
    pub(crate) const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether any of `other` is set.
    pub(crate) const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
