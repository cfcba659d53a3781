// SPDX-License-Identifier: GPL-2.0

//! What a send request looks like on the wire.

use super::{
    queue::Entry,
    sequence::Sequence, //
};
use crate::transport::{
    context::Context,
    Atomic,
    Extra,
    Failure,
    Host,
    Operation,
    Payload,
    SendWqe,
    MAX_MESSAGE,
    WORD_SIZE, //
};
use crate::wire::{
    Header,
    Kind,
    Mtu,
    Opcode,
    Position,
    Service,
    Trailer, //
};

/// The bit of a request's Q_Key that selects the queue pair's own.
const USE_OWN_QKEY: u32 = 1 << 31;

impl SendWqe {
    /// The kind of its packets, if it has any.
    pub(super) fn kind(&self) -> Option<Kind> {
        Some(match self.operation {
            Operation::Send(_) | Operation::Datagram { .. } => Kind::Send,
            Operation::Write(..) => Kind::Write,
            Operation::Read(_) => Kind::Read,
            Operation::Atomic(_, Atomic::CompareSwap { .. }) => Kind::CompareSwap,
            Operation::Atomic(_, Atomic::FetchAdd(_)) => Kind::FetchAdd,
            Operation::AtomicWrite(_) => Kind::AtomicWrite,
            Operation::Flush(..) => Kind::Flush,
            Operation::Local { .. } | Operation::Invalid(_) | Operation::Doomed(_) => return None,
        })
    }

    /// Whether only a response of its own completes it, and no ACK.
    pub(super) fn needs_reply(&self) -> bool {
        !matches!(self.kind(), None | Some(Kind::Send | Kind::Write))
    }

    /// Whether it must not begin while replies are due. An empty READ or WRITE waits unasked:
    /// after one, the C driver fails its QP if it has to repeat a READ.
    pub(super) fn waits_for_replies(&self) -> bool {
        let is_rdma = matches!(self.operation, Operation::Read(_) | Operation::Write(..));
        self.fenced || self.length == 0 && is_rdma
    }

    /// Whether it takes a receive at the peer.
    pub(super) fn needs_receive(&self) -> bool {
        matches!(
            self.operation,
            Operation::Send(_) | Operation::Write(_, Some(_))
        )
    }

    /// Whether its one packet is so short that Ethernet pads it, which lets it overtake others in
    /// the receiver's GRO.
    pub(super) fn may_overtake(&self) -> bool {
        self.length == 0 && self.operation == Operation::Send(Extra::None)
    }

    /// The PSNs that it takes.
    pub(super) fn packets(&self, mtu: Mtu) -> u32 {
        match self.operation {
            Operation::Send(_) | Operation::Write(..) | Operation::Read(_) => {
                mtu.packets(self.length)
            }
            Operation::Local { .. } | Operation::Invalid(_) | Operation::Doomed(_) => 0,
            _ => 1,
        }
    }

    /// The key that the peer may refuse.
    pub(super) fn rkey(&self) -> Option<u32> {
        match self.operation {
            Operation::Send(Extra::Invalidate(rkey)) => Some(rkey),
            Operation::Write(remote, _)
            | Operation::Read(remote)
            | Operation::Atomic(remote, _)
            | Operation::AtomicWrite(remote)
            | Operation::Flush(remote, _) => Some(remote.rkey),
            _ => None,
        }
    }

    /// The failure of a request whose buffers cannot be reached.
    pub(super) fn denied(&self) -> Failure {
        Failure::LocalKey(self.kind().unwrap_or(Kind::Send), self.length)
    }

    /// Checks, before it begins, that the queue pair can carry it.
    pub(super) fn validate(&self, cx: &Context<'_, impl Host>) -> Result<(), Failure> {
        let Some(kind) = self.kind() else {
            return match self.operation {
                Operation::Invalid(status) => Err(Failure::Undecodable(status)),
                Operation::Doomed(status) => Err(Failure::Doomed(status)),
                _ => Ok(()),
            };
        };
        let datagram = matches!(self.operation, Operation::Datagram { .. });
        if datagram != (cx.service == Service::Datagram)
            || Opcode::new(cx.service, kind, Position::Only, self.trailer().0).is_none()
        {
            return Err(Failure::Unsupported(kind));
        }
        let fits = match kind {
            Kind::CompareSwap | Kind::FetchAdd => self.length >= WORD_SIZE,
            Kind::AtomicWrite => self.length == WORD_SIZE,
            Kind::Flush => true,
            _ => self.length <= MAX_MESSAGE,
        };
        if !fits {
            Err(Failure::RequestLength(kind, self.length))
        } else if self.needs_reply() && cx.attributes.max_rd_atomic == 0 {
            Err(Failure::NoRequestCredit(kind))
        } else {
            Ok(())
        }
    }

    fn trailer(&self) -> (Trailer, [u8; 4]) {
        match self.operation {
            Operation::Send(Extra::Immediate(data))
            | Operation::Write(_, Some(data))
            | Operation::Datagram {
                immediate: Some(data),
                ..
            } => (Trailer::Immediate, data),
            Operation::Send(Extra::Invalidate(rkey)) => (Trailer::Invalidate, rkey.to_be_bytes()),
            _ => (Trailer::None, [0; 4]),
        }
    }
}

impl Entry {
    /// How many Middle packets there are from `start` on, or one if that is another packet.
    #[inline]
    pub(super) fn run_length(&self, start: Sequence) -> u32 {
        if start == self.first {
            return 1;
        }
        self.end.previous().since(start).max(1)
    }

    /// The packet that covers the PSNs from `start` to `end`. Only a READ's covers several.
    #[inline]
    pub(super) fn packet(
        &self,
        start: Sequence,
        end: Sequence,
        cx: &Context<'_, impl Host>,
    ) -> Option<(Header, Payload)> {
        let request = &self.request;
        let kind = request.kind()?;
        let offset = cx.mtu().span(start.since(self.first));
        let rest = request.length.saturating_sub(offset);
        let length = rest.min(cx.mtu().span(end.since(start)));
        let position = Position::new(
            start == self.first || kind == Kind::Read,
            end == self.end || kind == Kind::Read,
        );
        let (trailer, trailer_bytes) = if position.ends() {
            request.trailer()
        } else {
            (Trailer::None, [0; 4])
        };

        let mut header = cx.header(kind, position, trailer, start.psn())?;
        header.trailer = trailer_bytes;
        header.solicited = request.solicited
            && position.ends()
            && (kind == Kind::Send || trailer == Trailer::Immediate);
        let slot = self.slot;
        if header.code.has_xrceth() {
            header.srq = cx.host.remote_srq(slot);
        }
        let mut payload = match kind {
            Kind::Send | Kind::Write | Kind::AtomicWrite if length != 0 => Payload::Request {
                slot,
                offset,
                length,
            },
            _ => Payload::None,
        };

        match request.operation {
            Operation::Datagram {
                destination, qkey, ..
            } => {
                header.destination = destination;
                header.source = cx.number;
                header.qkey = match qkey & USE_OWN_QKEY {
                    0 => qkey,
                    _ => cx.attributes.qkey,
                };
                payload = Payload::Request {
                    slot,
                    offset: 0,
                    length: request.length,
                };
            }
            Operation::Write(remote, _) | Operation::AtomicWrite(remote) if position.starts() => {
                (header.rkey, header.address) = (remote.rkey, remote.address);
                header.length = request.length;
            }
            Operation::Read(remote) => {
                header.rkey = remote.rkey;
                header.address = remote.address.wrapping_add(offset.into());
                header.length = length;
            }
            Operation::Atomic(remote, atomic) => {
                (header.rkey, header.address) = (remote.rkey, remote.address);
                (header.operand, header.compare) = match atomic {
                    Atomic::CompareSwap { compare, swap } => (swap, compare),
                    Atomic::FetchAdd(addend) => (addend, 0),
                };
            }
            Operation::Flush(remote, flush) => {
                (header.rkey, header.address) = (remote.rkey, remote.address);
                header.length = request.length;
                (header.placement, header.level) = (flush.placement, flush.level);
            }
            _ => {}
        }
        Some((header, payload))
    }
}
