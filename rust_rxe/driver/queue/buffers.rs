// SPDX-License-Identifier: GPL-2.0

//! The buffers of the WQEs that a QP is working on.

use crate::abstractions::{
    memory::Span,
    rdma::consumer::{
        self,
        Limits,
        Sge,
        Ticket, //
    }, //
};
use crate::driver::{
    prelude::*,
    table::filled,
    uapi::{
        layout::{
            self,
            Plain, //
        },
        Tail,
        SGE_SIZE, //
    }, //
};
use core::ops::Range;

/// Where a WQE's buffers are described.
#[derive(Clone, Copy, Default)]
pub(super) enum Place {
    #[default]
    Nowhere,
    /// In this many bytes of [`Tails`].
    Inline(u16),
    List(u16),
    Kernel(Ticket),
}

/// The buffers of a WQE, in order.
pub(crate) enum Sges<'a> {
    Inline(Option<&'a [u8]>),
    List(&'a [u8]),
    Kernel(consumer::Buffers<'a>),
}

impl<'a> Iterator for Sges<'a> {
    type Item = Sge<'a>;

    #[inline]
    fn next(&mut self) -> Option<Sge<'a>> {
        match self {
            Self::Inline(data) => Some(Sge::Direct(Span::of(data.take()?))),
            Self::List(list) => {
                let bytes: &[u8; SGE_SIZE as usize];
                (bytes, *list) = list.split_first_chunk()?;
                let sge = layout::Sge::read(bytes);
                Some(Sge::Keyed {
                    address: sge.addr,
                    length: sge.length,
                    key: sge.lkey,
                })
            }
            Self::Kernel(buffers) => buffers.next(),
        }
    }
}

/// Private copies of what follows the entries of a process's ring: a list, or inline data.
pub(super) struct Tails {
    bytes: KVVec<u8>,
    limits: Limits,
}

impl Tails {
    pub(super) fn new(slots: u32, limits: Limits) -> Result<Self> {
        let bytes = filled(limits.stride().saturating_mul(slots as usize), || 0)?;
        Ok(Self { bytes, limits })
    }

    /// Changes how long a list may be. There must be only one slot, with room for that.
    pub(super) fn limit_lists(&mut self, max_sges: u32) {
        self.limits.max_sges = max_sges;
    }

    #[inline]
    fn range(&self, slot: usize, size: u16) -> Range<usize> {
        let start = slot.wrapping_mul(self.limits.stride());
        start..start.wrapping_add(size.into())
    }

    /// Copies `tail` from `source` to `slot`, unless it is too long. Returns the buffers' length.
    #[inline]
    pub(super) fn copy(
        &mut self,
        slot: usize,
        tail: Tail,
        source: Option<Span<'_>>,
    ) -> Option<(Place, u64)> {
        // CAST: The limits are far below 64 KiB.
        let size = match tail {
            Tail::Inline(length) if length <= self.limits.max_inline => length,
            Tail::List(count) if count <= self.limits.max_sges => count.wrapping_mul(SGE_SIZE),
            _ => return None,
        } as u16;
        let range = self.range(slot, size);
        let copy = self.bytes.get_mut(range)?;
        if source.map_or(0, |source| source.read(copy)) != copy.len() {
            return None;
        }
        let list = copy.chunks_exact(SGE_SIZE as usize).map(layout::Sge::read);
        let lengths = list.map(|sge| u64::from(sge.length));
        Some(match tail {
            Tail::Inline(_) => (Place::Inline(size), size.into()),
            Tail::List(_) => (Place::List(size), lengths.sum()),
        })
    }

    #[inline]
    pub(super) fn sges(&self, slot: usize, place: Place) -> Option<Sges<'_>> {
        match place {
            Place::Inline(size) => Some(Sges::Inline(self.bytes.get(self.range(slot, size)))),
            Place::List(size) => self.bytes.get(self.range(slot, size)).map(Sges::List),
            Place::Nowhere | Place::Kernel(_) => None,
        }
    }
}
