// SPDX-License-Identifier: GPL-2.0

//! A received packet, split into headers and payload.

use super::{
    bytes::Reader,
    pad_len,
    Header,
    Qpn, //
};

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// Its length does not suit its headers, or its transport version is not zero.
    Malformed,
    /// Its opcode is not one of RC, UC, UD or XRC, nor the CNP.
    UnknownOpcode,
}

/// A packet whose lengths agree with its opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Its headers.
    pub header: Header,
    /// Its payload, without the pad.
    pub payload: &'a [u8],
    /// All that was parsed.
    pub bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Parses the bytes from the BTH up to, and not including, the ICRC.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let mut input = Reader(bytes);
        let (header, pad) = Header::parse(&mut input)?;
        let padded = input.0;
        if pad_len(padded.len()) != 0 || !(padded.is_empty() || header.code.has_payload()) {
            return Err(ParseError::Malformed);
        }
        let payload = padded
            .len()
            .checked_sub(pad)
            .and_then(|length| padded.get(..length))
            .ok_or(ParseError::Malformed)?;
        Ok(Self {
            header,
            payload,
            bytes,
        })
    }
}

/// The queue pair that a packet names, read from its BTH without any other check.
#[inline]
pub fn peek_destination(bytes: &[u8]) -> Option<Qpn> {
    let mut input = Reader(bytes);
    let _opcode_to_pkey = input.u32()?;
    input.u32().map(Qpn::new)
}
