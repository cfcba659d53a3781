// SPDX-License-Identifier: GPL-2.0

//! What the requester and the responder borrow for one call into a queue pair.

use super::{
    Attributes,
    Failure,
    Host,
    Instant,
    MemoryError,
    Payload,
    ReplySlot,
    SendSlot,
    Sender,
    TransmitError,
    Tuning, //
};
use crate::wire::{
    Header,
    Kind,
    Mtu,
    Opcode,
    Position,
    Psn,
    Qpn,
    Service,
    Trailer, //
};

/// Why work that is ready has to wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// The pass has used its budget.
    Budget,
    /// The pace does not allow it yet. There is a deadline for that.
    Paced,
    /// The host has no buffer.
    Full,
    /// Earlier packets have yet to leave. The host will call again.
    Later,
    /// A page is absent. The host will call again.
    Absent,
}

/// What became of a run that did not have to wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sent {
    /// This many of its packets have gone: at least one.
    Packets(u32),
    /// Its payload may not be read.
    Denied,
    /// It cannot be sent, though its key allows that.
    Failed(Failure),
}

impl Sent {
    /// How many packets have gone, or why none has, given what a refused key means to the caller.
    #[inline]
    pub(super) fn or_failure(self, denied: impl FnOnce() -> Failure) -> Result<u32, Failure> {
        match self {
            Self::Packets(count) => Ok(count),
            Self::Denied => Err(denied()),
            Self::Failed(failure) => Err(failure),
        }
    }
}

pub(super) struct Context<'a, H> {
    pub(super) host: &'a mut H,
    pub(super) attributes: &'a Attributes,
    pub(super) tuning: &'a Tuning,
    pub(super) sends: &'a mut [SendSlot],
    pub(super) replies: &'a mut [ReplySlot],
    pub(super) resent: &'a mut u64,
    pub(super) service: Service,
    pub(super) number: Qpn,
    pub(super) now: Instant,
    /// The receive path may have let the packet in hand pass earlier ones.
    pub(super) may_have_overtaken: bool,
    /// How many more packets, or requests without packets, this call may handle.
    pub(super) budget: u32,
}

impl<H: Host> Context<'_, H> {
    pub(super) fn mtu(&self) -> Mtu {
        self.attributes.path_mtu
    }

    pub(super) fn spend(&mut self) -> Result<(), Stop> {
        self.budget = self.budget.checked_sub(1).ok_or(Stop::Budget)?;
        Ok(())
    }

    /// The header of a packet for the peer, if the service has such a packet.
    #[inline]
    pub(super) fn header(
        &self,
        kind: Kind,
        position: Position,
        trailer: Trailer,
        psn: Psn,
    ) -> Option<Header> {
        let code = Opcode::new(self.service, kind, position, trailer)?;
        Some(Header::new(code, self.attributes.peer, psn))
    }
}

impl<H: Sender> Context<'_, H> {
    /// Sends a run, or as much of it as the budget and the link allow.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        header: &mut Header,
        payload: Payload,
        count: u32,
        is_resend: bool,
    ) -> Result<Sent, Stop> {
        if self.budget == 0 {
            return Err(Stop::Budget);
        }
        header.ack_request &= count <= self.budget;
        let outcome = self.host.transmit(header, payload, count.min(self.budget));
        if outcome != Err(TransmitError::Later) {
            self.budget = self.budget.saturating_sub(outcome.unwrap_or(1));
        }
        match outcome {
            Ok(taken) => {
                if is_resend {
                    *self.resent = self.resent.wrapping_add(taken.into());
                    self.host.resent(header, payload, taken);
                }
                Ok(Sent::Packets(taken))
            }
            Err(TransmitError::Memory(MemoryError::Denied)) => Ok(Sent::Denied),
            Err(TransmitError::Memory(MemoryError::NoMemory)) => {
                Ok(Sent::Failed(Failure::NoMemory))
            }
            Err(TransmitError::TooLong) => Ok(Sent::Failed(Failure::PacketTooLong(self.mtu()))),
            Err(TransmitError::Memory(MemoryError::Pending)) => Err(Stop::Absent),
            Err(TransmitError::Later) => Err(Stop::Later),
            Err(TransmitError::Full) => Err(Stop::Full),
        }
    }
}

/// What a packet that has no opcode fails with. Each request is checked before it begins.
pub(super) const NO_OPCODE: Failure = Failure::Invariant("every packet has an opcode");

/// The index that is `offset` after `start` in a ring of `size`. Neither may exceed `size`.
pub(super) fn ring_index(start: usize, offset: usize, size: usize) -> usize {
    let index = start.saturating_add(offset);
    index.checked_sub(size).unwrap_or(index)
}

/// The length of a payload. One too long for a `u32` is too long for any MTU as well.
pub(super) fn length_of(payload: &[u8]) -> u32 {
    u32::try_from(payload.len()).unwrap_or(u32::MAX)
}
