// SPDX-License-Identifier: GPL-2.0

//! The packets that wait for a QP. They stay in their skbs.

use crate::abstractions::net::{
    Datagrams,
    DatagramsQueue,
    NamespaceId,
    BLOCK_SIZE, //
};
use crate::driver::{
    prelude::*,
    table::Quota, //
};
use crate::transport::Counter;

/// The most memory that one inbox may tie up. It is above what a sender lets queue up.
const MAX_MEMORY: u32 = 8 << 20;
/// What an inbox that is not stalled may have whatever the others do: a pass's worth.
const ALLOWANCE: u32 = 256 << 10;

/// An inbox with more than this is falling behind.
const CROWD: u32 = MAX_MEMORY / 8;
/// The passes that empty the fullest inbox.
pub(super) const PASSES_TO_EMPTY: u32 = MAX_MEMORY / ALLOWANCE;

/// Which packets of an skb are meant, and how they came.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) first: u16,
    pub(crate) end: u16,
    /// Those before this have been counted and traced.
    pub(crate) seen: u16,
    /// Their share of the memory of the skb.
    pub(crate) memory: u32,
    pub(crate) namespace: NamespaceId,
    pub(crate) vlan: Option<u16>,
    /// They never left the device, and have no ICRCs.
    pub(crate) is_local: bool,
    /// They have been checked and counted, once for all the QPs that get them.
    pub(crate) is_checked: bool,
    pub(crate) may_have_overtaken: bool,
    /// Fault rules have had their way with them.
    pub(crate) is_judged: bool,
}

impl Origin {
    pub(crate) fn count(&self) -> u32 {
        self.end.saturating_sub(self.first).into()
    }
}

/// Packets in one skb that name one QP.
pub(crate) struct Batch {
    pub(crate) datagrams: Datagrams,
    pub(crate) origin: Origin,
}

pub(super) struct Inbox {
    /// Each with what it has taken of the quota.
    batches: DatagramsQueue<(Origin, u32)>,
    memory: u32,
    /// The device's bound.
    quota: Arc<Quota>,
    /// The first batch waits for a page.
    pub(super) is_stalled: bool,
}

impl Inbox {
    pub(super) fn new(quota: Arc<Quota>) -> Self {
        Self {
            batches: DatagramsQueue::default(),
            memory: 0,
            quota,
            is_stalled: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Whether it is falling behind, and not for want of a page.
    #[inline]
    pub(super) fn is_crowded(&self) -> bool {
        self.memory > CROWD && !self.is_stalled
    }

    /// Adds a batch: to the back, or to the front if it `is_stalled`. Without room it gives the
    /// batch back, with the counter for its loss.
    #[inline]
    pub(super) fn push(&mut self, batch: Batch, is_stalled: bool) -> Result<(), (Batch, Counter)> {
        self.is_stalled |= is_stalled;
        let memory = batch.origin.memory;
        let charge = if self.is_stalled {
            // It may wait for long, and keeps all of its skb, and of the pages that that points to.
            batch.datagrams.memory().max(BLOCK_SIZE as u32)
        } else if self.memory > ALLOWANCE {
            memory
        } else {
            0
        };
        if (self.memory >= MAX_MEMORY && !is_stalled) || !self.quota.reserve(charge) {
            return Err(match self.is_stalled {
                true => (batch, Counter::PageFaultDrops),
                false => (batch, Counter::BacklogFull),
            });
        }
        self.memory = self.memory.wrapping_add(memory);
        let note = (batch.origin, charge);
        if is_stalled {
            self.batches.push_front(batch.datagrams, note);
        } else {
            self.batches.push_back(batch.datagrams, note);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Batch> {
        self.is_stalled = false;
        let (datagrams, (origin, charge)) = self.batches.pop()?;
        self.memory = self.memory.wrapping_sub(origin.memory);
        self.quota.release(charge);
        Some(Batch { datagrams, origin })
    }
}
