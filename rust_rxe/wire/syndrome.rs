// SPDX-License-Identifier: GPL-2.0

//! The syndrome of an acknowledgement: the first byte of the AETH.

const ACK: u8 = 0x00;
const RNR: u8 = 0x20;
const NAK: u8 = 0x60;
const VALUE_MASK: u8 = 0x1f;

/// Why a responder refuses a request for good. The values are the NAK codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NakCode {
    /// The request breaks the protocol, or is not enabled.
    InvalidRequest = 1,
    /// Its key does not allow it.
    Access = 2,
    /// The responder failed for reasons of its own.
    Operation = 3,
    /// It names no SRQ of the XRC target's domain. The specification calls it "Invalid RD Request".
    InvalidSrq = 4,
}

/// What a response says of the request with its PSN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// It was executed. The value encodes end-to-end credits.
    Ack(u8),
    /// No receive was posted for it. The value is the argument of [`rnr_delay_us`].
    NotReady(u8),
    /// It is missing, and a later one came.
    Sequence,
    /// It was refused.
    Refused(NakCode),
    /// A byte that has no meaning for a reliable connection.
    Reserved(u8),
}

impl Syndrome {
    /// An ACK from a responder that does not count credits.
    pub const ACK: Self = Self::Ack(VALUE_MASK);

    pub(super) const fn from_byte(byte: u8, is_xrc: bool) -> Self {
        match (byte & !VALUE_MASK, byte & VALUE_MASK) {
            (ACK, credits) => Self::Ack(credits),
            (RNR, timer) => Self::NotReady(timer),
            (NAK, 0) => Self::Sequence,
            (NAK, 1) => Self::Refused(NakCode::InvalidRequest),
            (NAK, 2) => Self::Refused(NakCode::Access),
            (NAK, 3) => Self::Refused(NakCode::Operation),
            (NAK, 4) if is_xrc => Self::Refused(NakCode::InvalidSrq),
            _ => Self::Reserved(byte),
        }
    }

    pub(super) const fn byte(self) -> u8 {
        match self {
            Self::Ack(credits) => ACK | (credits & VALUE_MASK),
            Self::NotReady(timer) => RNR | (timer & VALUE_MASK),
            Self::Sequence => NAK,
            Self::Refused(code) => NAK | code as u8,
            Self::Reserved(byte) => byte,
        }
    }
}

/// The microseconds that an RNR timer code asks the requester to wait.
///
/// Codes 1 to 31 run 10, 20, 30, 40, 60, 80, 120... up to 491,520, and code 0 is the next step.
pub const fn rnr_delay_us(timer: u8) -> u32 {
    match timer & VALUE_MASK {
        0 => 655_360,
        1 => 10,
        code if code & 1 == 0 => 10 << (code >> 1),
        code => 15 << (code >> 1),
    }
}
