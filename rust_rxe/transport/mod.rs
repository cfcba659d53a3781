// SPDX-License-Identifier: GPL-2.0

//! The RC, XRC, UC and UD transport services, with loss recovery and congestion control.
//!
//! This layer does no I/O, takes no lock, has no allocator and reads no clock. Packets and the
//! time come in through [`QueuePair`], and all else happens through [`Queues`], [`Memory`], [`Link`]
//! and [`Observer`]. It uses only `core`, so the same files run in the kernel and in
//! the host's simulator.

#![forbid(unsafe_code)]

mod attributes;
mod context;
mod counter;
mod failure;
mod host;
mod pacer;
mod ping_pong;
mod queue_pair;
mod requester;
mod responder;
mod tables;
mod time;
mod tuning;
mod wait;
mod work;

pub use self::{
    attributes::{
        Attributes,
        Role,
        State,
        Statistics, //
    },
    counter::Counter,
    failure::Failure,
    host::{
        Atomic,
        Denied,
        Flush,
        Host,
        Link,
        Memory,
        MemoryError,
        Observer,
        Payload,
        Queues,
        Right,
        Sender,
        Stream,
        Target,
        TransmitError, //
    },
    queue_pair::{
        Arrival,
        Progress,
        QueuePair,
        Stalled, //
    },
    requester::SendSlot,
    responder::ReplySlot,
    tables::Tables,
    time::Instant,
    tuning::Tuning,
    wait::{
        Backlog,
        Wait, //
    },
    work::{
        Bind,
        Event,
        Extra,
        Immediate,
        Operation,
        ReceiveCompletion,
        Remote,
        SendCompletion,
        SendWqe,
        Status, //
    },
};
pub use crate::wire::Service;

/// The longest message, in bytes.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// The size of the word that an atomic operation works on.
const WORD_SIZE: u32 = 8;
