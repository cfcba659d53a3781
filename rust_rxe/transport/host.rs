// SPDX-License-Identifier: GPL-2.0

//! What the transport needs from whoever runs it.

use super::{
    Counter,
    Event,
    Failure,
    ReceiveCompletion,
    SendCompletion,
    SendWqe, //
};
use crate::wire::{
    Header,
    Mtu,
    Payloads,
    Psn,
    Srqn, //
};

/// A key, its rights or its range do not allow an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denied;

/// Why memory was not reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryError {
    /// The access is not allowed, and never will be.
    Denied,
    /// A page is absent. The host fetches it, and then repeats its call into the transport.
    Pending,
    /// A page is absent, and there was no memory to fetch it.
    NoMemory,
}

/// Why a packet was not taken for transmission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransmitError {
    /// There is no buffer for it now. The transport tries again after a short pause.
    Full,
    /// It has to wait for earlier packets to leave. The host repeats the pass when they have.
    Later,
    /// It does not fit the interface, and no retry will change that.
    TooLong,
    /// Its payload could not be read.
    Memory(MemoryError),
}

impl From<Denied> for MemoryError {
    fn from(_: Denied) -> Self {
        Self::Denied
    }
}

/// What a peer wants to do to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// RDMA READ.
    Read,
    /// RDMA WRITE or ATOMIC WRITE.
    Write,
    /// Compare-and-swap or fetch-and-add.
    Atomic,
}

/// Where the payload of an outgoing packet comes from. The next of its run takes the next bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    /// The packet has none.
    None,
    /// The buffers of the request in `slot`. A datagram also takes its destination from there,
    /// so it names its slot even when it is empty.
    Request {
        /// The slot given to [`Queues::fetch_send`].
        slot: usize,
        /// Offset into the message.
        offset: u32,
        /// Bytes to send.
        length: u32,
    },
    /// Memory that the peer reads.
    Remote {
        /// The peer's key.
        rkey: u32,
        /// The first byte.
        address: u64,
        /// Bytes to send.
        length: u32,
    },
}

/// Where incoming bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The buffers of the current receive.
    Receive {
        /// Offset into them.
        offset: u32,
    },
    /// The buffers of the READ or atomic request in `slot`.
    Request {
        /// The slot given to [`Queues::fetch_send`].
        slot: usize,
        /// Offset into them.
        offset: u32,
    },
    /// Memory that the peer writes.
    Remote {
        /// The peer's key.
        rkey: u32,
        /// The first byte.
        address: u64,
    },
}

/// An atomic operation on an aligned 64-bit word, in the host's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Stores `swap` if the word is `compare`.
    CompareSwap {
        /// The expected value.
        compare: u64,
        /// The new value.
        swap: u64,
    },
    /// Adds to the word, wrapping.
    FetchAdd(u64),
}

impl Payload {
    /// The bytes in each packet.
    pub fn length(self) -> u32 {
        match self {
            Self::None => 0,
            Self::Request { length, .. } | Self::Remote { length, .. } => length,
        }
    }
}

/// What a FLUSH asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flush {
    /// The placement type bits: 1 for global visibility, 2 for persistence.
    pub placement: u8,
    /// The selectivity level: 0 for a range, 1 for the whole region.
    pub level: u8,
}

/// The two PSN spaces in which packets can arrive early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    /// The peer's requests.
    Requests,
    /// The responses to our requests.
    Responses,
}

/// The work queues of one queue pair, and the packets that wait for their turn.
pub trait Queues {
    /// A packet that was held.
    type Held: AsRef<[u8]>;

    /// Takes the next posted send WQE, and keeps its buffers under `slot` until it completes.
    ///
    /// `slot` is an index into the queue pair's table of sends.
    fn fetch_send(&mut self, slot: usize) -> Option<SendWqe>;

    /// The peer's SRQ that the WQE in `slot` is for. Only an XRC initiator asks.
    fn remote_srq(&self, slot: usize) -> Srqn;

    /// Makes `srq` the one from which receives are fetched, and in whose PD the peer's keys count,
    /// if it is in the queue pair's domain. The current receive stays that of the SRQ it came from.
    ///
    /// Only an XRC target calls it, and does so before all that it does for a request.
    fn select_srq(&mut self, srq: Srqn) -> Result<(), Denied>;

    /// Retires the WQE in `slot`. Called once for each fetched WQE, in order.
    ///
    /// The host knows whether the WQE was signalled, and makes a CQE if so or if it failed.
    fn complete_send(&mut self, slot: usize, completion: SendCompletion);

    /// Takes the next posted receive, makes it the current one, and returns its length.
    ///
    /// A malformed entry is taken too, and gives `Some(Err(Denied))`.
    fn fetch_receive(&mut self) -> Option<Result<u32, Denied>>;

    /// Retires the current receive. Called once for each fetched receive.
    fn complete_receive(&mut self, completion: ReceiveCompletion);

    /// Keeps a packet that came early. Returns `false`, and counts that, if there is no room. It
    /// replaces any packet that is held under `psn`, which goes even then.
    fn hold(&mut self, stream: Stream, psn: Psn, packet: &[u8]) -> bool;

    /// Hands back the packet held under `psn`.
    fn release(&mut self, stream: Stream, psn: Psn) -> Option<Self::Held>;

    /// Drops every held packet of `stream`.
    fn discard_held(&mut self, stream: Stream);
}

/// The memory that a queue pair can reach, by its keys.
pub trait Memory {
    /// Executes the [`Operation::Local`](super::Operation::Local) WQE in `slot`.
    fn execute_local(&mut self, slot: usize) -> Result<(), Denied>;

    /// Checks a peer's key for a whole message, before any of it is executed.
    fn check_remote(
        &mut self,
        rkey: u32,
        address: u64,
        length: u32,
        right: Right,
    ) -> Result<(), Denied>;

    /// Copies the payloads of a run to memory, checking keys again. Returns how many are in place,
    /// which is at least one. An error concerns the first.
    fn place(&mut self, target: Target, payloads: Payloads<'_>) -> Result<u32, MemoryError>;

    /// Fills the first 40 bytes of the current receive with the IP header of the datagram.
    fn place_route_header(&mut self) -> Result<(), MemoryError>;

    /// Executes an atomic operation, and returns the word's earlier value.
    fn atomic(&mut self, rkey: u32, address: u64, operation: Atomic) -> Result<u64, MemoryError>;

    /// Stores eight bytes at once.
    fn atomic_write(&mut self, rkey: u32, address: u64, data: [u8; 8]) -> Result<(), MemoryError>;

    /// Executes a FLUSH.
    fn flush(&mut self, rkey: u32, address: u64, length: u32, flush: Flush) -> Result<(), Denied>;

    /// Invalidates a key at the peer's request.
    fn invalidate_remote(&mut self, rkey: u32) -> Result<(), Denied>;

    /// Whether a page that gave [`MemoryError::Pending`] has yet to arrive.
    fn is_fetching(&self) -> bool;
}

/// The way to the peer.
pub trait Link {
    /// Adds a run of `count` packets to the outgoing batch. `header` is that of the first, but its
    /// AckReq bit is for the last. Returns how many were taken, which is at least one, and does not
    /// promise that they arrive, or even leave. An error concerns the first.
    fn transmit(
        &mut self,
        header: &Header,
        payload: Payload,
        count: u32,
    ) -> Result<u32, TransmitError>;

    /// The port's active MTU, which bounds a datagram.
    fn port_mtu(&self) -> Mtu;
}

/// Whoever is told what happens to a queue pair.
pub trait Observer {
    /// Adds to a counter.
    fn add(&mut self, counter: Counter, amount: u32);

    /// Adds one to a counter.
    #[inline]
    fn count(&mut self, counter: Counter) {
        self.add(counter, 1);
    }

    /// Reports that `count` packets, which the link has just taken, had been sent before.
    fn resent(&mut self, header: &Header, payload: Payload, count: u32);

    /// Reports a datagram that was dropped for being longer than the port's MTU.
    fn datagram_too_long(&mut self, length: u32, limit: Mtu);

    /// Raises an asynchronous event.
    fn raise(&mut self, event: Event);

    /// Reports why the queue pair enters the error state, or the send queue error state.
    fn failed(&mut self, failure: Failure);
}

/// All but the link. Receiving is given no more, so it cannot send.
pub trait Host: Queues + Memory + Observer {}

impl<T: Queues + Memory + Observer> Host for T {}

/// All four.
pub trait Sender: Host + Link {}

impl<T: Host + Link> Sender for T {}
