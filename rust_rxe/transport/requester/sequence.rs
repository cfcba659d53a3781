// SPDX-License-Identifier: GPL-2.0

//! Sequence numbers that do not wrap.

use crate::wire::Psn;

/// A PSN, extended so that it has an order. One message can take half of all PSNs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sequence(u64);

impl Sequence {
    pub(super) fn new(psn: Psn) -> Self {
        Self(psn.get().into())
    }

    pub(super) fn psn(self) -> Psn {
        // CAST: A PSN is the low bits.
        Psn::new(self.0 as u32)
    }

    pub(super) fn plus(self, count: u32) -> Self {
        Self(self.0.wrapping_add(count.into()))
    }

    pub(super) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// The packets from `earlier` up to this one, or zero if it is not earlier.
    pub(super) fn since(self, earlier: Self) -> u32 {
        u32::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(u32::MAX)
    }
}
