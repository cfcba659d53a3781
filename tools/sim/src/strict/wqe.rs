// SPDX-License-Identifier: GPL-2.0

//! A send request of the strict peer, and the packets that carry it.

use super::opcode;
use protocol::{
    transport::{Atomic, Attributes, Extra, Operation, Payload, SendWqe, Status},
    wire::{Header, Kind, Mtu, Position, Psn, Trailer},
};

pub(super) struct Wqe {
    pub(super) slot: usize,
    pub(super) request: SendWqe,
    /// `None` if it sends nothing.
    pub(super) kind: Option<Kind>,
    /// Its PSNs, counted from the first of the connection.
    pub(super) start: u64,
    pub(super) end: u64,
    /// The status with which it fails, once those before it have completed.
    pub(super) error: Option<Status>,
}

impl Wqe {
    pub(super) fn new(slot: usize, request: SendWqe, start: u64, mtu: Mtu) -> Self {
        let whole = mtu.packets(request.length);
        let (kind, psns) = match request.operation {
            Operation::Send(_) => (Some(Kind::Send), whole),
            Operation::Write(..) => (Some(Kind::Write), whole),
            Operation::Read(_) => (Some(Kind::Read), whole),
            Operation::Atomic(_, Atomic::FetchAdd(_)) => (Some(Kind::FetchAdd), 1),
            Operation::Atomic(..) => (Some(Kind::CompareSwap), 1),
            Operation::AtomicWrite(_) => (Some(Kind::AtomicWrite), 1),
            Operation::Flush(..) => (Some(Kind::Flush), 1),
            Operation::Local { .. } | Operation::Invalid(_) | Operation::Doomed(_) => (None, 0),
            Operation::Datagram { .. } => panic!("a datagram was posted on RC"),
        };
        Self {
            slot,
            request,
            kind,
            start,
            end: start + u64::from(psns),
            error: match request.operation {
                Operation::Invalid(status) => Some(status),
                _ => None,
            },
        }
    }

    /// Whether it counts against the read depth, and no ACK completes it.
    pub(super) fn awaits_response(&self) -> bool {
        !matches!(self.kind, None | Some(Kind::Send | Kind::Write))
    }

    /// The bytes of its message that come before the packet at `at`.
    pub(super) fn offset(&self, at: u64, mtu: Mtu) -> u32 {
        mtu.span((at - self.start) as u32)
    }

    /// The packet at `at`, which has `psn`. A READ asks for all that is left of it.
    pub(super) fn packet(&self, at: u64, psn: Psn, attributes: &Attributes) -> (Header, Payload) {
        let kind = self.kind.expect("a local request has no packets");
        let offset = self.offset(at, attributes.path_mtu);
        let rest = self.request.length - offset;
        let position = if self.awaits_response() {
            Position::Only
        } else {
            Position::new(at == self.start, at + 1 == self.end)
        };
        let (trailer, trailer_bytes) = match self.request.operation {
            _ if !position.ends() => (Trailer::None, [0; 4]),
            Operation::Send(Extra::Invalidate(rkey)) => (Trailer::Invalidate, rkey.to_be_bytes()),
            Operation::Send(Extra::Immediate(data)) | Operation::Write(_, Some(data)) => {
                (Trailer::Immediate, data)
            }
            _ => (Trailer::None, [0; 4]),
        };

        let mut header = Header::new(opcode(kind, position, trailer), attributes.peer, psn);
        header.trailer = trailer_bytes;
        header.ack_request = position.ends();
        let consumes_receive = kind == Kind::Send || trailer == Trailer::Immediate;
        header.solicited = self.request.solicited && position.ends() && consumes_receive;
        // The opcode decides which of these fields go on the wire.
        if let Operation::Write(remote, _)
        | Operation::Read(remote)
        | Operation::Atomic(remote, _)
        | Operation::AtomicWrite(remote)
        | Operation::Flush(remote, _) = self.request.operation
        {
            header.rkey = remote.rkey;
            header.address = remote.address + u64::from(offset);
            header.length = rest;
        }
        match self.request.operation {
            Operation::Atomic(_, Atomic::FetchAdd(addend)) => header.operand = addend,
            Operation::Atomic(_, Atomic::CompareSwap { compare, swap }) => {
                (header.compare, header.operand) = (compare, swap);
            }
            Operation::Flush(_, flush) => {
                (header.placement, header.level) = (flush.placement, flush.level);
            }
            _ => {}
        }

        let payload = match kind {
            Kind::Send | Kind::Write | Kind::AtomicWrite if rest > 0 => Payload::Request {
                slot: self.slot,
                offset,
                length: rest.min(attributes.path_mtu.bytes()),
            },
            _ => Payload::None,
        };
        (header, payload)
    }
}
