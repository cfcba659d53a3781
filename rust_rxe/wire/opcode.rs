// SPDX-License-Identifier: GPL-2.0

//! The opcode table.

use super::{
    BTH_SIZE,
    XRCETH_SIZE, //
};

pub(super) const TRAILER_SIZE: usize = 4;

/// A transport service. The values are the top three bits of its opcodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Reliable connection (RC).
    Reliable = 0x00,
    /// Unreliable connection (UC).
    Unreliable = 0x20,
    /// Unreliable datagram (UD).
    Datagram = 0x60,
    /// Extended reliable connection (XRC): RC in one direction, whose requests each name an SRQ.
    Extended = 0xa0,
}

impl Service {
    /// Whether its requests are acknowledged, and repeated until they are.
    #[inline]
    pub const fn is_reliable(self) -> bool {
        matches!(self, Self::Reliable | Self::Extended)
    }
}

/// What a packet does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Part of a SEND.
    Send,
    /// Part of an RDMA WRITE.
    Write,
    /// An RDMA READ request.
    Read,
    /// A compare-and-swap request.
    CompareSwap,
    /// A fetch-and-add request.
    FetchAdd,
    /// A FLUSH request.
    Flush,
    /// An ATOMIC WRITE request.
    AtomicWrite,
    /// Part of the answer to a READ. An empty one also answers FLUSH and ATOMIC WRITE.
    ReadResponse,
    /// An ACK or a NAK.
    Acknowledge,
    /// The answer to compare-and-swap or fetch-and-add.
    AtomicAcknowledge,
    /// A congestion notification packet (CNP).
    Congestion,
}

impl Kind {
    const fn is_response(self) -> bool {
        matches!(
            self,
            Self::ReadResponse | Self::Acknowledge | Self::AtomicAcknowledge
        )
    }
}

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// It starts a message of several packets.
    First,
    /// It neither starts nor ends one.
    Middle,
    /// It ends a message of several packets.
    Last,
    /// It is the whole message.
    Only,
}

impl Position {
    /// The position of a packet that starts a message or not, and ends it or not.
    pub const fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    /// Whether the packet starts its message.
    pub const fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// Whether the packet ends its message.
    pub const fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// The four-byte header that the last packet of a message may carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trailer {
    /// There is none.
    None,
    /// Immediate data (ImmDt).
    Immediate,
    /// A key to invalidate (IETH).
    Invalidate,
}

/// Declares both directions of the mapping between operation codes and their meanings.
macro_rules! operations {
    ($($code:literal: $kind:ident, $position:ident, $trailer:ident;)*) => {
        const fn decode(code: u8) -> Option<(Kind, Position, Trailer)> {
            match code {
                $($code => Some((Kind::$kind, Position::$position, Trailer::$trailer)),)*
                _ => None,
            }
        }

        /// The code of each kind, position and trailer.
        #[expect(clippy::indexing_slicing, reason = "it runs at compile time")]
        static CODES: [[[Option<u8>; 4]; 4]; KINDS] = {
            let mut table = [[[None; 4]; 4]; KINDS];
            $(table[Kind::$kind as usize][Position::$position as usize][Trailer::$trailer as usize] = Some($code);)*
            table
        };
    };
}

// The low five bits of an opcode, which mean the same in every service.
operations! {
    0x00: Send, First, None;
    0x01: Send, Middle, None;
    0x02: Send, Last, None;
    0x03: Send, Last, Immediate;
    0x04: Send, Only, None;
    0x05: Send, Only, Immediate;
    0x06: Write, First, None;
    0x07: Write, Middle, None;
    0x08: Write, Last, None;
    0x09: Write, Last, Immediate;
    0x0a: Write, Only, None;
    0x0b: Write, Only, Immediate;
    0x0c: Read, Only, None;
    0x0d: ReadResponse, First, None;
    0x0e: ReadResponse, Middle, None;
    0x0f: ReadResponse, Last, None;
    0x10: ReadResponse, Only, None;
    0x11: Acknowledge, Only, None;
    0x12: AtomicAcknowledge, Only, None;
    0x13: CompareSwap, Only, None;
    0x14: FetchAdd, Only, None;
    0x16: Send, Last, Invalidate;
    0x17: Send, Only, Invalidate;
    0x1c: Flush, Only, None;
    0x1d: AtomicWrite, Only, None;
}

const KINDS: usize = Kind::Congestion as usize + 1;
const OPERATION_MASK: u8 = 0x1f;

/// An opcode that is in the table, with its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(8))]
pub struct Opcode {
    byte: u8,
    kind: Kind,
    position: Position,
    trailer: Trailer,
    extensions: Extensions,
    has_xrceth: bool,
    header_size: u8,
}

/// Every opcode, at the index of its byte.
#[expect(clippy::indexing_slicing, reason = "it runs at compile time")]
static BY_BYTE: [Option<Opcode>; 256] = {
    let mut table = [None; 256];
    let mut byte = 0;
    while byte < u8::MAX {
        let service = match byte & !OPERATION_MASK {
            0x00 => Some(Service::Reliable),
            0x20 => Some(Service::Unreliable),
            0x60 => Some(Service::Datagram),
            0xa0 => Some(Service::Extended),
            _ => None,
        };
        if let (Some(service), Some((kind, position, trailer))) =
            (service, decode(byte & OPERATION_MASK))
        {
            table[byte as usize] = Opcode::describe(byte, service, kind, position, trailer);
        }
        byte += 1;
    }
    table[Opcode::CONGESTION.byte as usize] = Some(Opcode::CONGESTION);
    table
};

impl Opcode {
    /// The congestion notification, which belongs to no service.
    pub const CONGESTION: Self = Self {
        byte: 0x81,
        kind: Kind::Congestion,
        position: Position::Only,
        trailer: Trailer::None,
        extensions: Extensions::Reserved,
        has_xrceth: false,
        header_size: (BTH_SIZE + Extensions::Reserved.size()) as u8,
    };

    /// The opcode with this meaning, if `service` has one.
    #[inline]
    pub fn new(service: Service, kind: Kind, position: Position, trailer: Trailer) -> Option<Self> {
        let codes = CODES.get(kind as usize)?.get(position as usize)?;
        Self::from_byte(service as u8 | (*codes.get(trailer as usize)?)?)
    }

    /// The entry of the table for `byte`, if `service` carries that operation.
    const fn describe(
        byte: u8,
        service: Service,
        kind: Kind,
        position: Position,
        trailer: Trailer,
    ) -> Option<Self> {
        let carried = match service {
            Service::Reliable | Service::Extended => true,
            Service::Unreliable => matches!(kind, Kind::Send | Kind::Write),
            Service::Datagram => matches!((kind, position), (Kind::Send, Position::Only)),
        };
        if !carried || (!service.is_reliable() && matches!(trailer, Trailer::Invalidate)) {
            return None;
        }
        let extensions = Extensions::of(service, kind, position);
        let has_xrceth = matches!(service, Service::Extended) && !kind.is_response();
        let fixed = match (has_xrceth, trailer) {
            (false, Trailer::None) => BTH_SIZE,
            (false, _) => BTH_SIZE + TRAILER_SIZE,
            (true, Trailer::None) => BTH_SIZE + XRCETH_SIZE,
            (true, _) => BTH_SIZE + XRCETH_SIZE + TRAILER_SIZE,
        };
        Some(Self {
            byte,
            kind,
            position,
            trailer,
            extensions,
            has_xrceth,
            // CAST: The longest is 44 bytes.
            header_size: fixed.wrapping_add(extensions.size()) as u8,
        })
    }

    /// Looks up the first byte of a packet.
    #[inline]
    pub fn from_byte(byte: u8) -> Option<Self> {
        *BY_BYTE.get(usize::from(byte))?
    }

    /// The value on the wire.
    pub const fn byte(self) -> u8 {
        self.byte
    }

    /// What the packet does.
    pub const fn kind(self) -> Kind {
        self.kind
    }

    /// Where the packet stands in its message.
    pub const fn position(self) -> Position {
        self.position
    }

    /// What [`Header::trailer`](super::Header::trailer) holds.
    pub const fn trailer(self) -> Trailer {
        self.trailer
    }

    /// Whether the opcode is one of `service`.
    pub const fn belongs_to(self, service: Service) -> bool {
        self.byte & !OPERATION_MASK == service as u8
    }

    /// Whether a responder sends it.
    pub const fn is_response(self) -> bool {
        self.kind.is_response()
    }

    /// Whether it is an XRC request, and so names an SRQ.
    #[inline]
    pub const fn has_xrceth(self) -> bool {
        self.has_xrceth
    }

    /// The bytes that precede the payload.
    #[inline]
    pub const fn header_size(self) -> usize {
        self.header_size as usize
    }

    pub(super) const fn has_payload(self) -> bool {
        matches!(
            self.kind,
            Kind::Send | Kind::Write | Kind::AtomicWrite | Kind::ReadResponse
        )
    }

    /// The extension headers between the BTH, or the XRCETH, and any trailer.
    #[inline]
    pub(super) const fn extensions(self) -> Extensions {
        self.extensions
    }
}

/// The combinations of extension headers, under their names in the specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extensions {
    None,
    Deth,
    Reth,
    FethReth,
    AtomicEth,
    Aeth,
    AethAtomicAckEth,
    /// The zeros that follow the BTH of a CNP.
    Reserved,
}

impl Extensions {
    const fn of(service: Service, kind: Kind, position: Position) -> Self {
        match (kind, position) {
            (Kind::Send, _) if matches!(service, Service::Datagram) => Self::Deth,
            (Kind::Send, _)
            | (Kind::Write, Position::Middle | Position::Last)
            | (Kind::ReadResponse, Position::Middle) => Self::None,
            (Kind::Write | Kind::Read | Kind::AtomicWrite, _) => Self::Reth,
            (Kind::Flush, _) => Self::FethReth,
            (Kind::CompareSwap | Kind::FetchAdd, _) => Self::AtomicEth,
            (Kind::ReadResponse | Kind::Acknowledge, _) => Self::Aeth,
            (Kind::AtomicAcknowledge, _) => Self::AethAtomicAckEth,
            (Kind::Congestion, _) => Self::Reserved,
        }
    }

    pub(super) const fn size(self) -> usize {
        match self {
            Self::None => 0,
            Self::Aeth => 4,
            Self::Deth => 8,
            Self::AethAtomicAckEth => 12,
            Self::Reth | Self::Reserved => 16,
            Self::FethReth => 20,
            Self::AtomicEth => 28,
        }
    }
}
