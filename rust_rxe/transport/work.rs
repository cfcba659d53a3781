// SPDX-License-Identifier: GPL-2.0

//! Work requests, their completions, and asynchronous events.

use super::{
    Atomic,
    Flush, //
};
use crate::wire::Qpn;

/// Immediate data, as it is on the wire.
pub type Immediate = [u8; 4];

/// What a SEND carries beside its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// Nothing.
    None,
    /// Immediate data.
    Immediate(Immediate),
    /// A key for the receiver to invalidate.
    Invalidate(u32),
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The peer's key.
    pub rkey: u32,
    /// The first byte.
    pub address: u64,
}

/// What binds a memory window. Only the host looks at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bind {
    /// The first byte that the window is to show.
    pub address: u64,
    /// How many it is to show.
    pub length: u64,
    /// The lkey of the region that they are in.
    pub mr_key: u32,
    /// The window's rkey.
    pub mw_key: u32,
    /// Its next rkey.
    pub new_key: u32,
    /// Its rights, as in `enum ib_access_flags`.
    pub access: u32,
}

/// What a send request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// SEND on a connected queue pair.
    Send(Extra),
    /// SEND on a datagram queue pair.
    Datagram {
        /// The queue pair that receives it.
        destination: Qpn,
        /// Its Q_Key. With the high bit set, the sender's own is used.
        qkey: u32,
        /// Immediate data.
        immediate: Option<Immediate>,
    },
    /// RDMA WRITE.
    Write(Remote, Option<Immediate>),
    /// RDMA READ.
    Read(Remote),
    /// Compare-and-swap or fetch-and-add.
    Atomic(Remote, Atomic),
    /// ATOMIC WRITE of the request's eight bytes.
    AtomicWrite(Remote),
    /// FLUSH of as many bytes as the request's length.
    Flush(Remote, Flush),
    /// A bind, registration or invalidation, which sends nothing.
    Local {
        /// It takes away a key that an earlier request may still need, so it waits for them all.
        invalidates: bool,
    },
    /// A request that the host could not decode. It fails, in its turn, with this status.
    Invalid(Status),
    /// A request that the host fails on purpose, in the same way.
    Doomed(Status),
}

/// A work queue entry (WQE) of the send queue: a request, without its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendWqe {
    /// What it does.
    pub operation: Operation,
    /// The length of its message: at most 2 GiB.
    pub length: u32,
    /// Someone waits for its completion.
    pub signalled: bool,
    /// It asks for a solicited event at the receiver.
    pub solicited: bool,
    /// It waits for earlier READs and atomics.
    pub fenced: bool,
}

/// How a request ended. The values are those of `enum ib_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It succeeded.
    Success = 0,
    /// A message is too long for its buffers or its operation.
    LocalLength = 1,
    /// The request is malformed, or the queue pair cannot carry it.
    LocalOperation = 2,
    /// A local key does not cover its buffer.
    LocalProtection = 4,
    /// The queue pair failed before the request finished.
    Flushed = 5,
    /// A bind was refused.
    WindowBind = 6,
    /// The peer answered with the wrong kind of packet.
    BadResponse = 7,
    /// The write that came with immediate data was refused.
    LocalAccess = 8,
    /// The peer found the request invalid.
    RemoteInvalidRequest = 9,
    /// The peer refused the key.
    RemoteAccess = 10,
    /// The peer failed for reasons of its own.
    RemoteOperation = 11,
    /// The peer did not answer.
    RetryExceeded = 12,
    /// The peer posted no receive.
    RnrRetryExceeded = 13,
    /// The peer aborted the operation. This and those below come only from [`Operation::Doomed`].
    RemoteAbort = 16,
    /// The device failed.
    Fatal = 19,
    /// A response did not come in time.
    ResponseTimeout = 20,
    /// Any other error.
    General = 21,
}

/// The end of a send request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendCompletion {
    /// How it ended.
    pub status: Status,
    /// The length of its message.
    pub length: u32,
}

/// The end of a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiveCompletion {
    /// How it ended.
    pub status: Status,
    /// Bytes received, with the 40 that precede a datagram; or bytes written by an RDMA WRITE.
    pub length: u32,
    /// An RDMA WRITE with immediate data consumed it.
    pub written: bool,
    /// What came with the message.
    pub extra: Extra,
    /// The sender asked for a solicited event.
    pub solicited: bool,
    /// The sender of a datagram.
    pub source: Option<Qpn>,
}

/// An asynchronous event of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The first packet arrived in the RTR state.
    Established,
    /// The send queue has drained in the SQD state.
    SendQueueDrained,
    /// The queue pair failed for a reason that no completion can report.
    Fatal,
    /// The peer sent an invalid request.
    InvalidRequest,
    /// The peer broke an access rule.
    AccessViolation,
    /// The queue pair failed, and takes no more from its shared receive queue.
    LastReceiveReached,
}
