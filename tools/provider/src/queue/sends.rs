// SPDX-License-Identifier: GPL-2.0

//! The send ring of a QP. WQEs are written in place, and shown to the module a batch at a time.

use super::ring::{describe_tail, write_list, Ring};
use crate::errno::{ensure, Result, EINVAL, ENOMEM, ENOSPC};
use crate::sys::{c::*, Mapped, Part};
use crate::uapi::{
    layout::{BindWr, Plain, SendEntry},
    ATOMIC_WRITE_SIZE,
};
use std::mem::{offset_of, replace};

const ENTRY: usize = size_of::<SendEntry>();
const DMA: usize = offset_of!(SendEntry, dma);

/// A WQE that the module cannot see yet.
pub(crate) struct Wqe<'a> {
    entry: &'a mut [u8; ENTRY],
    tail: &'a mut [u8],
    capacity: &'a ibv_qp_cap,
}

impl Wqe<'_> {
    #[inline]
    fn set<T: Plain>(&mut self, offset: usize, value: T) {
        value.write(&mut self.entry[offset..]);
    }

    /// Begins a request that has no data, in the place of the slot's last.
    #[inline]
    pub(crate) fn set_head(&mut self, id: u64, opcode: u32, flags: u32) {
        self.set(offset_of!(SendEntry, wr_id), id);
        self.set(offset_of!(SendEntry, opcode), opcode);
        // The module takes a length without a list for inline data.
        self.set(offset_of!(SendEntry, send_flags), flags & !IBV_SEND_INLINE);
        self.set_remote_srq(0);
        self.set_length(0);
    }

    /// Immediate data, or a key to invalidate.
    #[inline]
    pub(crate) fn set_extra(&mut self, extra: u32) {
        self.set(offset_of!(SendEntry, ex), extra);
    }

    #[inline]
    pub(crate) fn set_operands(&mut self, operands: impl Plain) {
        self.set(offset_of!(SendEntry, wr), operands);
    }

    /// A bind has the most that the module reads.
    #[inline]
    pub(crate) fn clear_operands(&mut self) {
        self.set_operands([0; size_of::<BindWr>()]);
    }

    /// Inline data may be in no more parts than a list.
    #[inline]
    pub(crate) fn check_count(&self, list: &[ibv_sge]) -> Result {
        ensure(list.len() <= self.capacity.max_send_sge as usize, EINVAL)
    }

    #[inline]
    pub(crate) fn set_remote_srq(&mut self, number: u32) {
        self.set(offset_of!(SendEntry, reserved), number);
    }

    /// That of inline data, or of the range to flush.
    #[inline]
    pub(crate) fn set_length(&mut self, length: u32) {
        describe_tail(&mut self.entry[DMA..], length, 0);
    }

    #[inline]
    pub(crate) fn set_list(&mut self, list: &[ibv_sge]) -> Result {
        write_list(
            &mut self.entry[DMA..],
            self.tail,
            list,
            self.capacity.max_send_sge,
        )
    }

    /// Copies the data of `parts`. One that does not fit is not read.
    #[inline]
    pub(crate) fn set_inline(&mut self, parts: impl Iterator<Item = Part>) -> Result {
        let mut room = &mut self.tail[..self.capacity.max_inline_data as usize];
        for part in parts {
            let (place, rest) = room.split_at_mut_checked(part.len()).ok_or(EINVAL)?;
            part.copy_to(place);
            room = rest;
        }
        let length = self.capacity.max_inline_data - room.len() as u32;
        self.set_length(length);
        Ok(())
    }

    /// An ATOMIC WRITE's data fits, whatever the limit on inline data is.
    #[inline]
    pub(crate) fn set_word(&mut self, word: [u8; ATOMIC_WRITE_SIZE as usize]) {
        word.write(self.tail);
        self.set_length(ATOMIC_WRITE_SIZE);
    }
}

pub(crate) struct Sends {
    ring: Ring<ENTRY>,
    kind: ibv_qp_type,
    capacity: ibv_qp_cap,
    /// The slot of the batch's latest WQE.
    latest: Option<u32>,
    /// The slot for its next. It is ours even if the ring is full.
    next: u32,
    /// The first failure of the `ibv_wr_*` calls, which return nothing.
    outcome: Result,
    /// How often the send CQ had been emptied at the last post.
    drains: u32,
}

impl Sends {
    pub(crate) fn new(memory: Mapped, kind: ibv_qp_type, capacity: ibv_qp_cap) -> Result<Self> {
        let (ring, latest, next, outcome) = (Ring::new(memory)?, None, 0, Ok(()));
        Ok(Self {
            ring,
            kind,
            capacity,
            latest,
            next,
            outcome,
            drains: 0,
        })
    }

    /// Starts a batch, and forgets one that was not published.
    #[inline]
    pub(crate) fn start(&mut self) {
        (self.next, self.latest, self.outcome) = (self.ring.producer(), None, Ok(()));
    }

    #[inline]
    fn wqe(&mut self, index: u32) -> Wqe<'_> {
        let ((entry, tail), capacity) = (self.ring.slot(index), &self.capacity);
        Wqe {
            entry,
            tail,
            capacity,
        }
    }

    /// Makes the WQE in the next slot part of the batch.
    #[inline]
    fn keep(&mut self) -> Option<()> {
        let next = Some(self.ring.after(self.next)).filter(|&next| next != self.ring.consumer())?;
        (self.latest, self.next) = (Some(self.next), next);
        Some(())
    }

    /// Adds a request of `ibv_post_send`, whole or not at all. `write` is told the type of the QP.
    #[inline]
    pub(crate) fn add(
        &mut self,
        write: impl FnOnce(&mut Wqe<'_>, ibv_qp_type) -> Result,
    ) -> Result {
        let kind = self.kind;
        write(&mut self.wqe(self.next), kind)?;
        self.keep().ok_or(ENOMEM)
    }

    /// Adds a request that [`amend`](Self::amend) will complete.
    #[inline]
    pub(crate) fn begin(&mut self, write: impl FnOnce(&mut Wqe<'_>)) {
        write(&mut self.wqe(self.next));
        let outcome = self.keep().ok_or(ENOSPC);
        self.outcome = self.outcome.and(outcome);
    }

    /// Changes the latest request. `change` fails if what it has does not fit.
    #[inline]
    pub(crate) fn amend(&mut self, change: impl FnOnce(&mut Wqe<'_>) -> Result) {
        self.outcome = self.outcome.and_then(|()| {
            let index = self.latest.ok_or(EINVAL)?;
            change(&mut self.wqe(index)).map_err(|_| ENOSPC)
        });
    }

    /// Whether what was published waits for more.
    #[inline]
    pub(crate) fn is_batching(&self) -> bool {
        self.ring.doorbell().is_batching()
    }

    /// Shows the batch to the module, unless it has failed. Says whether to ring the doorbell.
    /// The send CQ has been emptied `drains` times.
    ///
    /// A module that does not spare this context doorbells leaves the word zero, which asks for all.
    #[inline]
    pub(crate) fn publish(&mut self, drains: u32) -> Result<bool> {
        self.outcome?;
        if self.latest.is_none() {
            return Ok(false);
        }
        let (before, has_caught_up) = (
            self.ring.producer(),
            replace(&mut self.drains, drains) != drains,
        );
        self.ring.set_caught_up(has_caught_up);
        self.ring.set_producer(self.next);
        Ok(self
            .ring
            .doorbell()
            .is_wanted(before, self.next, has_caught_up))
    }
}
