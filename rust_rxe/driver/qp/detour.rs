// SPDX-License-Identifier: GPL-2.0

//! Packets that a fault rule has delayed or duplicated, until their time comes.

use super::held::Charge;
use crate::abstractions::rdma::Address;
use crate::driver::{
    prelude::*,
    sched::Batch,
    table::next_serial, //
};
use crate::wire::Header;

/// A packet that has yet to be sent.
pub(super) struct Departure {
    /// Its address, and whether it is a datagram.
    pub(super) to: (Address, bool),
    pub(super) header: Header,
    pub(super) payload: KVec<u8>,
}

/// Packets by their times, and then by their age.
pub(super) struct Line<T>(RBTree<(u64, u64), (T, Arc<Charge>)>);

impl<T> Line<T> {
    /// Adds `packets` for the time `due`, unless there is no memory.
    pub(super) fn push(&mut self, due: u64, packets: T, charge: Arc<Charge>) -> Option<()> {
        let node = RBTreeNode::new(
            (due, next_serial()),
            (packets, charge),
            GFP_ATOMIC | __GFP_NOWARN,
        );
        self.0.insert(node.ok()?);
        Some(())
    }

    pub(super) fn deadline(&self) -> Option<u64> {
        self.0.keys().next().map(|&(due, _)| due)
    }

    /// The first, if it is due.
    pub(super) fn peek(&self, now: u64) -> Option<&T> {
        let (&(due, _), (packets, _)) = self.0.iter().next()?;
        (due <= now).then_some(packets)
    }

    /// Takes the first, if it is due.
    pub(super) fn pop(&mut self, now: u64) -> Option<T> {
        let key = *self.0.keys().next().filter(|(due, _)| *due <= now)?;
        self.0.remove(&key).map(|(packets, _)| packets)
    }
}

/// The packets of one QP that are on a detour.
pub(super) struct Detour {
    pub(super) arrivals: Line<Batch>,
    pub(super) departures: Line<Departure>,
    /// The first departure waits for the local queue, which brings a pass about when it has room.
    pub(super) is_throttled: bool,
}

impl Detour {
    /// The one in `place`, which it creates if need be.
    pub(super) fn of(place: &mut Option<KBox<Self>>) -> Option<&mut Self> {
        if place.is_none() {
            let empty = Self {
                arrivals: Line(RBTree::new()),
                departures: Line(RBTree::new()),
                is_throttled: false,
            };
            *place = KBox::new(empty, GFP_ATOMIC | __GFP_NOWARN).ok();
        }
        place.as_deref_mut()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.arrivals
            .deadline()
            .or(self.departures.deadline())
            .is_none()
    }
}
