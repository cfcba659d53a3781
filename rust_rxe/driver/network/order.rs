// SPDX-License-Identifier: GPL-2.0

//! Keeps the packets of a queue pair in order, whichever CPUs send them.
//!
//! Only RC recovers from reordering, and not every peer does so well. Requests and responses may
//! pass each other, so a ping-pong between two CPUs never has to wait.

use crate::abstractions::net::BacklogMark;
use crate::transport::Stream;
use kernel::cpu::CpuId;

/// Where the last packets of each stream went.
#[derive(Default)]
pub(super) struct Order {
    requests: Trail,
    responses: Trail,
    /// The CPU that has to send what this run may not.
    successor: Option<CpuId>,
}

#[derive(Default)]
struct Trail {
    mark: Option<BacklogMark>,
    /// This run sends the stream.
    is_open: bool,
}

impl Order {
    /// Whether this CPU may send a packet of `stream` now.
    #[inline]
    pub(super) fn admits(&mut self, stream: Stream) -> bool {
        let trail = match stream {
            Stream::Requests => &mut self.requests,
            Stream::Responses => &mut self.responses,
        };
        if !trail.is_open {
            match trail.mark {
                Some(mark) if mark.cpu() != CpuId::current() && !mark.is_passed() => {
                    self.successor = Some(mark.cpu())
                }
                _ => trail.is_open = true,
            }
        }
        trail.is_open
    }

    /// Ends a run whose packets have all left. Returns the CPU that has to go on, if any.
    pub(super) fn end_run(&mut self) -> Option<CpuId> {
        for trail in [&mut self.requests, &mut self.responses] {
            if core::mem::take(&mut trail.is_open) {
                trail.mark = Some(BacklogMark::here());
            }
        }
        self.successor.take()
    }
}
