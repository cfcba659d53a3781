// SPDX-License-Identifier: GPL-2.0

//! What can be set on a queue pair, and read from it.

use super::Failure;
use crate::wire::{
    Mtu,
    Opcode,
    Qpn, //
};

/// The state of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It holds no work.
    Reset,
    /// Receives may be posted.
    Init,
    /// RTR: it executes the peer's requests.
    ReadyToReceive,
    /// RTS: it also sends its own.
    ReadyToSend,
    /// SQD: it finishes the requests that it has begun, and begins no more.
    SendQueueDrain,
    /// SQE: an unreliable send failed. It flushes sends, and still receives.
    SendQueueError,
    /// It flushes all work.
    Error,
}

/// Which halves a queue pair has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// A requester and a responder, as in every service but XRC.
    #[default]
    Both,
    /// An XRC initiator, which takes only responses.
    Initiator,
    /// An XRC target, which takes only requests. Its host has no send requests for it.
    Target,
}

impl Role {
    /// Whether it has the half that a packet with `code` is for.
    #[inline]
    pub(super) fn takes(self, code: Opcode) -> bool {
        self == Self::Both || code.is_response() == (self == Self::Initiator)
    }
}

/// The nanoseconds that a timeout is a multiple of.
const UNIT: u64 = 4096;

/// The settings of a queue pair, encoded as in `struct ib_qp_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    /// Which halves it has.
    pub role: Role,
    /// The other end of a connection.
    pub peer: Qpn,
    /// The most payload in one packet of a connection.
    pub path_mtu: Mtu,
    /// The Q_Key that a datagram must bring.
    pub qkey: u32,
    /// The peer may read.
    pub remote_read: bool,
    /// The peer may write.
    pub remote_write: bool,
    /// The peer may use compare-and-swap and fetch-and-add.
    pub remote_atomic: bool,
    /// A retry follows 4.096 µs × 2^`timeout` without progress. Zero waits for ever.
    pub timeout: u8,
    /// The retries before a request fails.
    pub retry_count: u8,
    /// The retries after RNR NAKs before a request fails. Seven means for ever.
    pub rnr_retry: u8,
    /// The timer code in our RNR NAKs.
    pub min_rnr_timer: u8,
    /// The most READ, atomic and FLUSH requests that we have outstanding.
    pub max_rd_atomic: u8,
    /// An ACK may follow the message that answers its request. The peer then sees their completions
    /// in that order, which kernel protocols allow for, and simple programs do not.
    pub ack_may_trail: bool,
    /// The responder is no kinder than it has to be. A request overtakes a READ that has yet to be
    /// answered, and one that finds the table of replies full is refused.
    pub is_strict: bool,
}

impl Attributes {
    /// The timeout in nanoseconds, if there is one.
    pub(super) fn timeout_ns(&self) -> Option<u64> {
        /// A peer in software cannot promise an answer within 4 ms.
        const LEAST: u8 = 10;
        self.exact_timeout_ns()
            .map(|timeout| timeout.max(UNIT << LEAST))
    }

    /// The same as hardware keeps to it, however short.
    pub(super) fn exact_timeout_ns(&self) -> Option<u64> {
        const GREATEST: u8 = 31;
        (self.timeout != 0).then(|| UNIT << self.timeout.min(GREATEST))
    }

    /// `wait`, cut short if need be so that it ends well within the timeout.
    pub(super) fn before_timeout(&self, wait: u64) -> u64 {
        self.timeout_ns()
            .map_or(wait, |timeout| wait.min(timeout >> 1))
    }

    /// `wait`, cut short if need be so that it leaves most of the retries.
    pub(super) fn before_failure(&self, wait: u64) -> u64 {
        let tries = u64::from(self.retry_count).saturating_add(1);
        self.timeout_ns()
            .map_or(wait, |timeout| wait.min(timeout.saturating_mul(tries) >> 1))
    }
}

/// How a queue pair is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statistics {
    /// The congestion window, in packets.
    pub window: u32,
    /// The smoothed round-trip time, or zero before the first measurement.
    pub rtt_ns: u64,
    /// The requests and responses that were sent again, in packets.
    pub resent: u64,
    /// Why it last failed.
    pub last_failure: Option<Failure>,
}
