// SPDX-License-Identifier: GPL-2.0

//! Moves bytes between the payloads of a run and the spans of memory, which end at other places.

use crate::abstractions::{
    memory::Span,
    rdma::Access, //
};
use crate::transport::MemoryError;
use core::mem;

/// How many bytes at the end of a message a program can poll on.
const LAST_WORD: usize = 8;

/// A payload, or room for one.
pub(crate) trait Payload: Default + AsRef<[u8]> {
    /// The right that a copy needs under a local key, and under a remote one.
    const RIGHTS: (Access, Access);

    /// Copies between `span` and up to `limit` bytes from the front, and drops those. Returns how
    /// many they were. `left` is what the whole run has yet to move.
    fn copy(&mut self, span: Span<'_>, limit: usize, left: usize) -> usize;
}

/// Bytes that go to memory.
impl Payload for &[u8] {
    const RIGHTS: (Access, Access) = (Access::LOCAL_WRITE, Access::REMOTE_WRITE);

    #[inline]
    fn copy(&mut self, span: Span<'_>, limit: usize, left: usize) -> usize {
        let front;
        (front, *self) = self.split_at(limit.min(self.len()));
        // A message's last word may straddle packets, SGEs and pages, and a SEND does not announce
        // its length. So each run is placed as if it were the last.
        if left < front.len().wrapping_add(LAST_WORD) {
            span.place(front)
        } else {
            span.write(front)
        }
    }
}

/// Room for bytes from memory.
impl Payload for &mut [u8] {
    const RIGHTS: (Access, Access) = (Access::NONE, Access::REMOTE_READ);

    #[inline]
    fn copy(&mut self, span: Span<'_>, limit: usize, _: usize) -> usize {
        let (count, front) = (limit.min(self.len()), mem::take(self));
        let (front, rest) = front.split_at_mut(count);
        *self = rest;
        span.read(front)
    }
}

/// How far the copying of a run has got.
pub(crate) struct Cursor<I: Iterator> {
    payloads: I,
    current: I::Item,
    each: usize,
    total: usize,
    /// The bytes that have yet to move.
    pub(super) left: usize,
}

impl<I: Iterator<Item: Payload>> Cursor<I> {
    /// For `count` payloads of `each` bytes.
    #[inline]
    pub(crate) fn new(payloads: I, each: usize, count: u32) -> Self {
        let total = each.saturating_mul(count as usize);
        Self {
            payloads,
            current: I::Item::default(),
            each,
            total,
            left: total,
        }
    }

    /// Copies up to `limit` bytes to or from `span`, and returns how many. That is none only if
    /// the span cannot be written.
    #[inline]
    pub(super) fn copy(&mut self, span: Span<'_>, limit: usize) -> usize {
        let (limit, mut done) = (limit.min(span.len()), 0);
        while let (true, Some(rest)) = (done < limit, span.skip(done)) {
            if self.current.as_ref().is_empty() {
                self.current = self.payloads.next().unwrap_or_default();
            }
            let count = self.current.copy(rest, limit.wrapping_sub(done), self.left);
            if count == 0 {
                break;
            }
            (done, self.left) = (done.wrapping_add(count), self.left.wrapping_sub(count));
        }
        done
    }

    /// How many payloads have moved whole, or else why none has.
    #[inline]
    pub(super) fn finish(self, outcome: Result<(), MemoryError>) -> Result<u32, MemoryError> {
        // CAST: It is at most the count. An empty payload is a run of one.
        match self.total.wrapping_sub(self.left).checked_div(self.each) {
            Some(0) => Err(outcome.err().unwrap_or(MemoryError::Denied)),
            moved => Ok(moved.unwrap_or(1) as u32),
        }
    }
}
