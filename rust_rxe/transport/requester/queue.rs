// SPDX-License-Identifier: GPL-2.0

//! The send requests that have been fetched and have not completed.

use super::sequence::Sequence;
use crate::transport::{
    context::{
        ring_index,
        Context, //
    },
    Counter,
    Failure,
    Host,
    SendCompletion,
    SendWqe,
    Status, //
};
use crate::wire::Kind;

/// Room for one send request in progress.
#[derive(Clone, Debug, Default)]
pub struct SendSlot(Option<SendWqe>);

/// A request, with its place in the queue and in the sequence.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) request: SendWqe,
    /// The number of older requests.
    pub(super) index: usize,
    pub(super) slot: usize,
    pub(super) first: Sequence,
    pub(super) end: Sequence,
}

/// A request that cannot succeed.
#[derive(Clone, Copy)]
struct Fault {
    index: usize,
    failure: Failure,
    /// The older requests cannot finish either.
    immediate: bool,
}

/// The order of the slots in the host's table.
#[derive(Default)]
pub(super) struct Queue {
    head: usize,
    len: usize,
    /// The requests that have sent a packet, or were executed locally. They are the oldest.
    begun: usize,
    /// Where the oldest request starts.
    first: Sequence,
    fault: Option<Fault>,
}

impl Queue {
    pub(super) fn first(&self) -> Sequence {
        self.first
    }

    pub(super) fn set_first(&mut self, first: Sequence) {
        self.first = first;
    }

    pub(super) fn has_fetched(&self, index: usize) -> bool {
        index < self.len
    }

    pub(super) fn has_begun(&self, index: usize) -> bool {
        index < self.begun
    }

    pub(super) fn begin(&mut self, entry: &Entry) {
        self.begun = self.begun.max(entry.index.saturating_add(1));
    }

    /// The request at `index`, which starts at `first`.
    #[inline]
    pub(super) fn get(
        &self,
        index: usize,
        first: Sequence,
        cx: &Context<'_, impl Host>,
    ) -> Option<Entry> {
        if index >= self.len {
            return None;
        }
        let slot = ring_index(self.head, index, cx.sends.len());
        let request = cx.sends.get(slot)?.0?;
        Some(Entry {
            request,
            index,
            slot,
            first,
            end: first.plus(request.packets(cx.mtu())),
        })
    }

    #[inline]
    pub(super) fn oldest(&self, cx: &Context<'_, impl Host>) -> Option<Entry> {
        self.get(0, self.first, cx)
    }

    /// As [`get`](Self::get), but takes the next posted request if `index` is just past the end.
    #[inline]
    pub(super) fn fetch(
        &mut self,
        index: usize,
        first: Sequence,
        cx: &mut Context<'_, impl Host>,
    ) -> Option<Entry> {
        if index == self.len && index < cx.sends.len() {
            let slot = ring_index(self.head, index, cx.sends.len());
            cx.sends.get_mut(slot)?.0 = Some(cx.host.fetch_send(slot)?);
            self.len = index.saturating_add(1);
        }
        self.get(index, first, cx)
    }

    /// The request that `sequence` is part of.
    pub(super) fn find(&self, sequence: Sequence, cx: &Context<'_, impl Host>) -> Option<Entry> {
        let mut entry = self.oldest(cx)?;
        while entry.end <= sequence {
            entry = self.get(entry.index.saturating_add(1), entry.end, cx)?;
        }
        Some(entry)
    }

    /// Completes `entry`, which must be the oldest.
    #[inline]
    pub(super) fn retire(
        &mut self,
        entry: &Entry,
        status: Status,
        cx: &mut Context<'_, impl Host>,
    ) {
        let Some(len) = self.len.checked_sub(1) else {
            return self.fail_now(0, Failure::Invariant("a request completes once"));
        };
        self.head = ring_index(self.head, 1, cx.sends.len());
        self.len = len;
        // One that is flushed may not have begun.
        self.begun = self.begun.saturating_sub(1);
        self.first = entry.end;
        self.fault = self.fault.and_then(|fault| {
            let index = fault.index.checked_sub(1)?;
            Some(Fault { index, ..fault })
        });

        if status == Status::Success && entry.request.kind() == Some(Kind::Send) {
            cx.host.count(Counter::Sends);
        }
        let length = entry.request.length;
        cx.host
            .complete_send(entry.slot, SendCompletion { status, length });
    }

    /// Fails the request at `index` once the older ones have completed.
    pub(super) fn fail_in_turn(&mut self, index: usize, failure: Failure) {
        if !self.is_stopped_at(index) {
            self.fault = Some(Fault {
                index,
                failure,
                immediate: false,
            });
        }
    }

    /// Fails the request at `index`, and gives up on the older ones.
    pub(super) fn fail_now(&mut self, index: usize, failure: Failure) {
        if self.failure().is_none() {
            self.fault = Some(Fault {
                index,
                failure,
                immediate: true,
            });
        }
    }

    /// Whether the request at `index` has failed, or follows one that has.
    pub(super) fn is_stopped_at(&self, index: usize) -> bool {
        self.fault
            .is_some_and(|fault| fault.immediate || fault.index <= index)
    }

    /// The failure whose turn has come.
    pub(super) fn failure(&self) -> Option<Failure> {
        let fault = self.fault.filter(|_| self.is_stopped_at(0))?;
        Some(fault.failure)
    }

    /// The status with which the oldest request is flushed.
    pub(super) fn flush_status(&self) -> Status {
        match self.fault {
            Some(fault) if fault.index == 0 => fault.failure.status(),
            _ => Status::Flushed,
        }
    }
}
