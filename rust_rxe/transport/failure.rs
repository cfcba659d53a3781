// SPDX-License-Identifier: GPL-2.0

//! Why a queue pair fails, as a sentence for the log.

use super::Status;
use crate::wire::{
    Kind,
    Mtu,
    NakCode,
    Psn,
    Srqn, //
};
use core::fmt;

/// Why a queue pair failed. It prints as what follows "QP 17 failed: ".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// One of its completion queues had no room.
    CompletionQueueOverflow,
    /// The driver has a bug: this, which must always hold, does not.
    Invariant(&'static str),
    /// The host could not decode a send request, and gave it this status.
    Undecodable(Status),
    /// The host failed a send request on purpose, with this status.
    Doomed(Status),
    /// The host raised this event on purpose.
    Injected(&'static str),
    /// Its service cannot carry this kind of request.
    Unsupported(Kind),
    /// A request cannot have this length.
    RequestLength(Kind, u32),
    /// A request needs a response, and `max_rd_atomic` allows none.
    NoRequestCredit(Kind),
    /// A local key does not cover the buffers of a request of this length.
    LocalKey(Kind, u32),
    /// A bind or a registration was refused.
    Bind,
    /// A local invalidation was refused.
    Invalidate,
    /// The peer refused a request, which had this rkey if any.
    Refused(NakCode, Kind, Option<u32>),
    /// A response with this opcode and PSN does not fit its request.
    BadResponse(u8, Psn),
    /// The peer did not answer this PSN, in this many retries.
    RetryExceeded(Psn, u8),
    /// The peer had no receive for this PSN, in this many retries.
    RnrRetryExceeded(Psn, u8),
    /// The peer's request is not allowed by its key.
    PeerKey {
        /// What the peer asked for.
        kind: Kind,
        /// The key.
        rkey: u32,
        /// The first byte.
        address: u64,
        /// The number of bytes.
        length: u32,
    },
    /// The peer's request names this SRQ, which its domain lacks, or which has failed.
    PeerSrq(Srqn),
    /// The peer's message began for the first SRQ, and goes on for the second.
    PeerChangedSrq(Srqn, Srqn),
    /// The peer may not invalidate this key.
    PeerInvalidate(u32),
    /// The queue pair's access flags do not allow the peer's request.
    PeerAccess(Kind),
    /// The peer's request needs a response, and `max_dest_rd_atomic` allows none.
    NoReplySlots(Kind),
    /// The peer's request needs a response, and this many, which is `max_dest_rd_atomic`, are due.
    TooManyReplies(Kind, u8),
    /// The peer's packet with this opcode neither continues its message nor starts one in turn.
    PeerOpcode(u8),
    /// The peer's packet with this opcode cannot have, or announce, this length.
    PeerLength(u8, u32),
    /// The peer's atomic operation is at this unaligned address.
    PeerAlignment(u64),
    /// A message does not fit a receive of this length.
    ReceiveTooSmall(u32),
    /// A local key does not cover the buffers of a receive of this length.
    ReceiveKey(u32),
    /// The host could not decode a receive.
    ReceiveUndecodable,
    /// There was no memory for a page of an on-demand region.
    NoMemory,
    /// A packet at this path MTU does not fit the interface.
    PacketTooLong(Mtu),
}

impl Failure {
    /// The status of the send request or the receive that the failure is reported on.
    pub(super) fn status(self) -> Status {
        match self {
            Self::CompletionQueueOverflow | Self::Invariant(_) | Self::Injected(_) => {
                Status::Flushed
            }
            Self::Undecodable(status) | Self::Doomed(status) => status,
            Self::Unsupported(_)
            | Self::NoRequestCredit(_)
            | Self::Invalidate
            | Self::ReceiveUndecodable
            | Self::NoMemory => Status::LocalOperation,
            Self::RequestLength(..) | Self::ReceiveTooSmall(_) | Self::PacketTooLong(_) => {
                Status::LocalLength
            }
            Self::LocalKey(..) | Self::ReceiveKey(_) => Status::LocalProtection,
            Self::Bind => Status::WindowBind,
            Self::Refused(NakCode::Access, ..) => Status::RemoteAccess,
            Self::Refused(NakCode::Operation, ..) => Status::RemoteOperation,
            Self::BadResponse(..) => Status::BadResponse,
            Self::RetryExceeded(..) => Status::RetryExceeded,
            Self::RnrRetryExceeded(..) => Status::RnrRetryExceeded,
            Self::PeerKey { .. } => Status::LocalAccess,
            Self::Refused(NakCode::InvalidRequest | NakCode::InvalidSrq, ..)
            | Self::PeerSrq(_)
            | Self::PeerChangedSrq(..)
            | Self::PeerInvalidate(_)
            | Self::PeerAccess(_)
            | Self::NoReplySlots(_)
            | Self::TooManyReplies(..)
            | Self::PeerOpcode(_)
            | Self::PeerLength(..)
            | Self::PeerAlignment(_) => Status::RemoteInvalidRequest,
        }
    }

    /// The NAK with which a responder tells its peer.
    pub(super) fn nak_code(self) -> NakCode {
        match self {
            Self::PeerKey { .. } | Self::PeerInvalidate(_) => NakCode::Access,
            Self::PeerSrq(_) | Self::PeerChangedSrq(..) => NakCode::InvalidSrq,
            Self::ReceiveKey(_)
            | Self::ReceiveUndecodable
            | Self::NoMemory
            | Self::PacketTooLong(_) => NakCode::Operation,
            _ => NakCode::InvalidRequest,
        }
    }
}

fn noun(kind: Kind) -> &'static str {
    match kind {
        Kind::Send => "a send",
        Kind::Write => "a write",
        Kind::Read => "a read",
        Kind::CompareSwap => "a compare-and-swap",
        Kind::FetchAdd => "a fetch-and-add",
        Kind::Flush => "a flush",
        Kind::AtomicWrite => "an atomic write",
        Kind::ReadResponse | Kind::Acknowledge | Kind::AtomicAcknowledge => "a response",
        Kind::Congestion => "a congestion notification",
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CompletionQueueOverflow => f.write_str("its completion queue overflowed"),
            Self::Invariant(rule) => write!(f, "a bug in the driver broke the rule that {rule}"),
            Self::Undecodable(status) => write!(
                f,
                "a send request has a bad opcode, length, buffer list or address handle (status {})",
                status as u32
            ),
            Self::Doomed(status) => write!(
                f,
                "a fault rule failed a send request with status {}",
                status as u32
            ),
            Self::Injected(event) => write!(f, "a fault rule raised {event}"),
            Self::Unsupported(kind) => write!(f, "its type cannot carry {}", noun(kind)),
            Self::RequestLength(kind, length) => {
                write!(f, "{} cannot be {length} bytes long", noun(kind))
            }
            Self::NoRequestCredit(kind) => {
                write!(f, "{} was posted while max_rd_atomic is 0", noun(kind))
            }
            Self::LocalKey(kind, length) => {
                write!(f, "an lkey does not allow {} of {length} bytes", noun(kind))
            }
            Self::Bind => f.write_str("a window bind or a fast registration was refused"),
            Self::Invalidate => f.write_str("a local invalidate names a key that it may not take"),
            Self::Refused(NakCode::Access, kind, Some(rkey)) => {
                write!(f, "the peer refused rkey {rkey:#x} for {}", noun(kind))
            }
            Self::Refused(NakCode::Access, kind, None) => {
                write!(f, "the peer refused access for {}", noun(kind))
            }
            Self::Refused(NakCode::InvalidRequest, Kind::Send, _) => {
                f.write_str("the peer found a send invalid: is its receive too small?")
            }
            Self::Refused(NakCode::InvalidRequest, kind, _) => write!(
                f,
                "the peer found {} invalid: do its access flags and path MTU allow it?",
                noun(kind)
            ),
            Self::Refused(NakCode::Operation, kind, _) => {
                write!(f, "the peer had an error of its own in {}", noun(kind))
            }
            Self::Refused(NakCode::InvalidSrq, kind, _) => write!(
                f,
                "the peer refused the SRQ of {}: is it in the target's XRC domain?",
                noun(kind)
            ),
            Self::BadResponse(opcode, psn) => write!(
                f,
                "the peer's response with opcode {opcode:#04x} does not fit the request at PSN {psn}"
            ),
            Self::RetryExceeded(psn, retries) => {
                write!(f, "the peer did not answer PSN {psn} in {retries} retries")
            }
            Self::RnrRetryExceeded(psn, retries) => write!(
                f,
                "the peer posted no receive for PSN {psn} in {retries} retries"
            ),
            Self::PeerKey {
                kind,
                rkey,
                address,
                length,
            } => write!(
                f,
                "rkey {rkey:#x} does not allow the peer {} of {length} bytes at {address:#x}",
                noun(kind)
            ),
            Self::PeerSrq(srq) => write!(
                f,
                "the peer named SRQ {srq}, which is not in its XRC domain or has failed"
            ),
            Self::PeerChangedSrq(from, to) => {
                write!(f, "the peer changed from SRQ {from} to SRQ {to} within a message")
            }
            Self::PeerInvalidate(rkey) => write!(f, "the peer may not invalidate rkey {rkey:#x}"),
            Self::PeerAccess(kind) => {
                write!(f, "its access flags do not allow the peer {}", noun(kind))
            }
            Self::NoReplySlots(kind) => write!(
                f,
                "the peer asked for {} while max_dest_rd_atomic is 0",
                noun(kind)
            ),
            Self::TooManyReplies(kind, limit) => write!(
                f,
                "strict: the peer asked for {} beyond the max_dest_rd_atomic of {limit}",
                noun(kind)
            ),
            Self::PeerOpcode(opcode) => {
                write!(f, "the peer sent opcode {opcode:#04x} out of turn")
            }
            Self::PeerLength(opcode, length) => write!(
                f,
                "the peer sent opcode {opcode:#04x} with a length of {length}: do the path MTUs differ?"
            ),
            Self::PeerAlignment(address) => write!(
                f,
                "the peer asked for an atomic operation at the unaligned address {address:#x}"
            ),
            Self::ReceiveTooSmall(length) => {
                write!(f, "a message does not fit a receive of {length} bytes")
            }
            Self::ReceiveKey(length) => {
                write!(f, "an lkey does not allow a receive of {length} bytes")
            }
            Self::ReceiveUndecodable => f.write_str("a receive has a bad buffer list"),
            Self::NoMemory => f.write_str("there was no memory for a page of an on-demand region"),
            Self::PacketTooLong(mtu) => write!(
                f,
                "a packet does not fit the interface: the path MTU of {} is too large",
                mtu.bytes()
            ),
        }
    }
}
