// SPDX-License-Identifier: GPL-2.0

//! The bytes of RoCEv2: headers, sequence numbers, the ICRC and MTU arithmetic.
//!
//! This layer uses only `core`, so the same files run in the kernel and in the host's tests.

#![forbid(unsafe_code)]

mod bytes;
mod header;
pub mod icrc;
pub mod ip;
pub mod mtu;
mod number;
mod opcode;
mod packet;
mod run;
mod syndrome;

pub use self::{
    header::{
        Header,
        DEFAULT_PKEY, //
    },
    mtu::Mtu,
    number::{
        Psn,
        Qpn,
        Srqn, //
    },
    opcode::{
        Kind,
        Opcode,
        Position,
        Service,
        Trailer, //
    },
    packet::{
        peek_destination,
        Packet,
        ParseError, //
    },
    run::{
        Payloads,
        Run,
        Template, //
    },
    syndrome::{
        rnr_delay_us,
        NakCode,
        Syndrome, //
    },
};

/// The UDP destination port of RoCEv2.
pub const UDP_PORT: u16 = 4791;

/// Bytes in the invariant CRC that ends every packet.
pub const ICRC_SIZE: usize = 4;

/// Bytes in the base transport header that starts every packet.
pub const BTH_SIZE: usize = 12;

/// Bytes in the header that follows it in every XRC request, and names an SRQ.
pub const XRCETH_SIZE: usize = 4;

/// The bytes of padding that bring a payload to a multiple of four.
pub const fn pad_len(payload_len: usize) -> usize {
    payload_len.wrapping_neg() & 3
}
