// SPDX-License-Identifier: GPL-2.0

//! What the requester and the responder borrow for one call into a queue pair.

use super::{
    Attributes,
    Counter,
    Failure,
    Host,
    Instant,
    MemoryError,
    Payload,
    ReplySlot,
    SendSlot,
    TransmitError, //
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
    /// The run has used its budget.
    Budget,
    /// The host has no buffer.
    Full,
    /// Earlier packets have yet to leave. The host will call again.
    Later,
    /// A page is absent. The host will call again.
    Absent,
}

/// What became of a packet that did not have to wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sent {
    Yes,
    /// Its payload may not be read.
    Denied,
    /// It cannot be sent, though its key allows that.
    Failed(Failure),
}

impl Sent {
    /// Why it was not sent, given what a refused key means to the caller.
    #[inline]
    pub(super) fn failure(self, denied: impl FnOnce() -> Failure) -> Option<Failure> {
        match self {
            Self::Yes => None,
            Self::Denied => Some(denied()),
            Self::Failed(failure) => Some(failure),
        }
    }
}

pub(super) struct Context<'a, H> {
    pub(super) host: &'a mut H,
    pub(super) attributes: &'a Attributes,
    pub(super) sends: &'a mut [SendSlot],
    pub(super) replies: &'a mut [ReplySlot],
    pub(super) resent: &'a mut u64,
    pub(super) service: Service,
    pub(super) number: Qpn,
    pub(super) now: Instant,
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

    #[inline]
    pub(super) fn transmit(&mut self, header: &Header, payload: Payload) -> Result<Sent, Stop> {
        self.spend()?;
        match self.host.transmit(header, payload) {
            Ok(()) => Ok(Sent::Yes),
            Err(TransmitError::Memory(MemoryError::Denied)) => Ok(Sent::Denied),
            Err(TransmitError::Memory(MemoryError::NoMemory)) => {
                Ok(Sent::Failed(Failure::NoMemory))
            }
            Err(TransmitError::TooLong) => Ok(Sent::Failed(Failure::PacketTooLong(self.mtu()))),
            Err(TransmitError::Memory(MemoryError::Pending)) => Err(Stop::Absent),
            Err(TransmitError::Later) => {
                self.budget = self.budget.saturating_add(1);
                Err(Stop::Later)
            }
            Err(TransmitError::Full) => Err(Stop::Full),
        }
    }

    pub(super) fn count_resent(&mut self) {
        *self.resent = self.resent.wrapping_add(1);
        self.host.count(Counter::ResentPackets);
    }
}

/// The index that is `offset` after `start` in a ring of `size`. Neither may exceed `size`.
pub(super) fn ring_index(start: usize, offset: usize, size: usize) -> usize {
    let index = start.saturating_add(offset);
    index.checked_sub(size).unwrap_or(index)
}

/// The length of a payload. One too long for a `u32` is too long for any MTU as well.
pub(super) fn length_of(payload: &[u8]) -> u32 {
    u32::try_from(payload.len()).unwrap_or(u32::MAX)
}
