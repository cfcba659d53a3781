// SPDX-License-Identifier: GPL-2.0

//! Send, receive and completion queues, of a process or of a kernel consumer.

mod addresses;
mod buffers;
mod cq;
mod mappings;
mod moderation;
mod receive;
mod ring;
mod send;

pub(crate) use addresses::AddressBook;
pub(crate) use buffers::Sges;
pub(crate) use cq::{
    Cq,
    CqOptions, //
};
pub(crate) use mappings::{
    Mappings,
    Offer, //
};
pub(crate) use receive::{
    ReceiveQueue,
    ReceiveRing,
    Srq,
    SrqEntries, //
};
pub(crate) use ring::{
    End,
    Ring, //
};
pub(crate) use send::{
    from_kernel,
    Detail,
    SendQueue,
    SendRing,
    Source,
    WQES_STAY, //
};
