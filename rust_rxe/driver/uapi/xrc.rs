// SPDX-License-Identifier: GPL-2.0

//! What XRC adds to the rxe ABI, in words that are otherwise unused.
//!
//! The response to the creation of an XRC SRQ has its number in `srq_num`. An initiator has no
//! receive ring, so its `rq_mi` is zero. A target has no ring at all, and gets no response.

use super::layout::SendEntry;
use crate::wire::Srqn;

impl SendEntry {
    /// The peer's SRQ that the request is for, unless that is no SRQ's number. Only an initiator
    /// looks at it.
    #[inline]
    pub(crate) fn remote_srq(&self) -> Option<Srqn> {
        Some(Srqn::new(self.reserved)).filter(|srq| srq.get() == self.reserved)
    }
}
