// SPDX-License-Identifier: GPL-2.0

//! What the transport needs from whoever runs it.

use super::{
    Counter,
    Event,
    Failure,
    ReceiveCompletion,
    SendCompletion,
    SendRequest, //
};
use crate::wire::{
    Header,
    Mtu,
    Psn, //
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
    /// It has to wait for earlier packets to leave. The host repeats the run when they have.
    Later,
    /// It does not fit the interface, and no retry will change that.
    TooLong,
    /// Its payload could not be read.
    Memory(MemoryError),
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

/// Where the payload of an outgoing packet comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    /// The packet has none.
    None,
    /// The buffers of the request in `slot`. A datagram also takes its destination from there,
    /// so it names its slot even when it is empty.
    Request {
        /// The slot given to [`Host::fetch_send`].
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
        /// The slot given to [`Host::fetch_send`].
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

/// The queues, memory and network of one queue pair.
pub trait Host {
    /// The copy of a packet that was held.
    type Held: AsRef<[u8]>;

    /// Takes the next posted send request, and keeps its buffers under `slot` until it completes.
    ///
    /// `slot` is an index into the queue pair's table of sends.
    fn fetch_send(&mut self, slot: usize) -> Option<SendRequest>;

    /// Executes the [`Operation::Local`](super::Operation::Local) request in `slot`.
    fn execute_local(&mut self, slot: usize) -> Result<(), Denied>;

    /// Retires the request in `slot`. Called once for each fetched request, in order.
    ///
    /// The host knows whether the request was signalled, and reports it if so or if it failed.
    fn complete_send(&mut self, slot: usize, completion: SendCompletion);

    /// Takes the next posted receive, makes it the current one, and returns its length.
    ///
    /// A malformed entry is taken too, and gives `Some(Err(Denied))`.
    fn fetch_receive(&mut self) -> Option<Result<u32, Denied>>;

    /// Retires the current receive. Called once for each fetched receive.
    fn complete_receive(&mut self, completion: ReceiveCompletion);

    /// Checks a peer's key for a whole message, before any of it is executed.
    fn check_remote(
        &mut self,
        rkey: u32,
        address: u64,
        length: u32,
        right: Right,
    ) -> Result<(), Denied>;

    /// Copies `data` to memory, checking keys again.
    fn place(&mut self, target: Target, data: &[u8]) -> Result<(), MemoryError>;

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

    /// Adds a packet to the outgoing batch. `Ok` does not promise that it arrives, or even leaves.
    fn transmit(&mut self, header: &Header, payload: Payload) -> Result<(), TransmitError>;

    /// Keeps a copy of a packet that came early. Returns `false`, and counts that, if there is no
    /// room. It replaces any packet that is held under `psn`, which goes even then.
    fn hold(&mut self, stream: Stream, psn: Psn, packet: &[u8]) -> bool;

    /// Hands back the packet held under `psn`.
    fn release(&mut self, stream: Stream, psn: Psn) -> Option<Self::Held>;

    /// Drops every held packet of `stream`.
    fn discard_held(&mut self, stream: Stream);

    /// Whether the packet in hand is of a kind that the host's receive path lets pass earlier ones.
    fn may_have_overtaken(&self) -> bool;

    /// Whether a page that gave [`MemoryError::Pending`] has yet to arrive.
    fn is_fetching(&self) -> bool;

    /// The port's active MTU, which bounds a datagram.
    fn port_mtu(&self) -> Mtu;

    /// Reports a datagram that was dropped for being longer than the port's MTU.
    fn datagram_too_long(&mut self, length: u32, limit: Mtu);

    /// Raises an asynchronous event.
    fn raise(&mut self, event: Event);

    /// Reports why the queue pair enters the error state, or the send queue error state.
    fn failed(&mut self, failure: Failure);

    /// Adds one to a counter.
    fn count(&mut self, counter: Counter);
}
