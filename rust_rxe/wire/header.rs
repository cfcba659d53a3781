// SPDX-License-Identifier: GPL-2.0

//! The base transport header and its extensions.

use super::{
    bytes::{
        Reader,
        Writer, //
    },
    opcode::{
        Extensions,
        TRAILER_SIZE, //
    },
    pad_len,
    Kind,
    Opcode,
    ParseError,
    Psn,
    Qpn,
    Service,
    Srqn,
    Syndrome,
    Trailer,
    BTH_SIZE, //
};

/// The only P_Key of a RoCE port: full membership of the default partition.
pub const DEFAULT_PKEY: u16 = 0xffff;

// Byte 1 of the BTH.
const SOLICITED: u8 = 0x80;
/// Set by a queue pair that has no alternate path left to migrate to, as all of ours are.
const MIGRATED: u8 = 0x40;
const PAD_SHIFT: u32 = 4;
const PAD_MASK: u8 = 0x3;
const VERSION_MASK: u8 = 0x0f;
// Byte 4.
const BECN: u8 = 0x40;
// Byte 8.
pub(super) const ACK_REQUEST: u8 = 0x80;
// The last byte of the FETH.
const PLACEMENT_MASK: u8 = 0x0f;
const LEVEL_SHIFT: u32 = 4;
const LEVEL_MASK: u8 = 0x3;

/// The transport headers of one packet.
///
/// The opcode decides which fields are on the wire. The others are as [`Header::new`] leaves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// BTH: the opcode.
    pub code: Opcode,
    /// BTH: the receiver is to raise a solicited event.
    pub solicited: bool,
    /// BTH: the responder is to acknowledge this packet.
    pub ack_request: bool,
    /// BTH: the partition.
    pub pkey: u16,
    /// BTH: the queue pair that receives the packet.
    pub destination: Qpn,
    /// BTH: the sequence number.
    pub psn: Psn,
    /// XRCETH: the SRQ that the request is for.
    pub srq: Srqn,
    /// DETH: the Q_Key.
    pub qkey: u32,
    /// DETH: the queue pair that sent the packet.
    pub source: Qpn,
    /// RETH and AtomicETH: the first byte of the responder's memory.
    pub address: u64,
    /// RETH and AtomicETH: the key to it.
    pub rkey: u32,
    /// RETH: the length of the whole message.
    pub length: u32,
    /// AtomicETH: the value to swap in, or to add. AtomicAckETH: the word's earlier value.
    pub operand: u64,
    /// AtomicETH: the value to compare with.
    pub compare: u64,
    /// FETH: the placement type bits.
    pub placement: u8,
    /// FETH: the selectivity level.
    pub level: u8,
    /// AETH: the verdict.
    pub syndrome: Syndrome,
    /// AETH: how many messages the responder has completed, in 24 bits.
    pub msn: u32,
    /// ImmDt or IETH, as it is on the wire.
    pub trailer: [u8; TRAILER_SIZE],
}

impl Header {
    /// A header in the default partition, with no flags, an ACK for a syndrome, and zeros.
    #[inline]
    pub const fn new(code: Opcode, destination: Qpn, psn: Psn) -> Self {
        Self {
            code,
            solicited: false,
            ack_request: false,
            pkey: DEFAULT_PKEY,
            destination,
            psn,
            srq: Srqn::new(0),
            qkey: 0,
            source: Qpn::new(0),
            address: 0,
            rkey: 0,
            length: 0,
            operand: 0,
            compare: 0,
            placement: 0,
            level: 0,
            syndrome: Syndrome::ACK,
            msn: 0,
            trailer: [0; TRAILER_SIZE],
        }
    }

    /// The queue pair that receives the packet.
    pub const fn destination(&self) -> Qpn {
        self.destination
    }

    /// The sequence number.
    pub const fn psn(&self) -> Psn {
        self.psn
    }

    /// The opcode, as it is on the wire.
    pub const fn opcode(&self) -> u8 {
        self.code.byte()
    }

    /// Whether this is a CNP.
    pub const fn is_congestion_notification(&self) -> bool {
        matches!(self.code.kind(), Kind::Congestion)
    }

    /// The bytes that precede the payload.
    #[inline]
    pub const fn size(&self) -> usize {
        self.code.header_size()
    }

    /// Writes the first [`size`](Self::size) bytes of `out`, for a payload of `payload_len` bytes.
    #[inline]
    pub fn emit(&self, payload_len: usize, out: &mut [u8]) {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        // CAST: The pad is at most three bytes.
        let pad = pad_len(payload_len) as u8;

        let is_cnp = self.is_congestion_notification();
        let flags = flag(self.solicited, SOLICITED) | flag(!is_cnp, MIGRATED) | (pad << PAD_SHIFT);
        let [k0, k1] = self.pkey.to_be_bytes();
        let [_, q0, q1, q2] = self.destination.get().to_be_bytes();
        let [_, p0, p1, p2] = self.psn.get().to_be_bytes();
        let mut out = Writer(out);
        // Each field is checked against the room, so the BTH goes as two.
        out.bytes([
            self.code.byte(),
            flags,
            k0,
            k1,
            flag(is_cnp, BECN),
            q0,
            q1,
            q2,
        ]);
        out.bytes([flag(self.ack_request, ACK_REQUEST), p0, p1, p2]);

        if self.code.has_xrceth() {
            out.u32(self.srq.get());
        }
        match self.code.extensions() {
            Extensions::None => {}
            Extensions::Deth => {
                out.u32(self.qkey);
                out.u32(self.source.get());
            }
            Extensions::Reth => self.emit_reth(&mut out),
            Extensions::FethReth => {
                let level = (self.level & LEVEL_MASK) << LEVEL_SHIFT;
                out.bytes([0, 0, 0, level | (self.placement & PLACEMENT_MASK)]);
                self.emit_reth(&mut out);
            }
            Extensions::AtomicEth => {
                out.u64(self.address);
                out.u32(self.rkey);
                out.u64(self.operand);
                out.u64(self.compare);
            }
            Extensions::Aeth => out.u8_u24(self.syndrome.byte(), self.msn),
            Extensions::AethAtomicAckEth => {
                out.u8_u24(self.syndrome.byte(), self.msn);
                out.u64(self.operand);
            }
            Extensions::Reserved => out.bytes([0; Extensions::Reserved.size()]),
        }
        if self.code.trailer() != Trailer::None {
            out.bytes(self.trailer);
        }
    }

    fn emit_reth(&self, out: &mut Writer<'_>) {
        out.u64(self.address);
        out.u32(self.rkey);
        out.u32(self.length);
    }

    /// Takes the headers off the front of `input`, and returns them with the pad count.
    #[inline(always)]
    pub(super) fn parse(input: &mut Reader<'_>) -> Result<(Self, usize), ParseError> {
        let [opcode, flags, pkey @ .., _, q0, q1, q2, ack, p0, p1, p2] =
            input.bytes::<BTH_SIZE>().ok_or(ParseError::Malformed)?;
        let code = Opcode::from_byte(opcode).ok_or(ParseError::UnknownOpcode)?;
        if flags & VERSION_MASK != 0 {
            return Err(ParseError::Malformed);
        }

        let destination = Qpn::new(u32::from_be_bytes([0, q0, q1, q2]));
        let psn = Psn::new(u32::from_be_bytes([0, p0, p1, p2]));
        let mut header = Self {
            solicited: flags & SOLICITED != 0,
            ack_request: ack & ACK_REQUEST != 0,
            pkey: u16::from_be_bytes(pkey),
            ..Self::new(code, destination, psn)
        };
        header
            .parse_extensions(input)
            .ok_or(ParseError::Malformed)?;
        Ok((header, usize::from((flags >> PAD_SHIFT) & PAD_MASK)))
    }

    #[inline(always)]
    fn parse_extensions(&mut self, input: &mut Reader<'_>) -> Option<()> {
        if self.code.has_xrceth() {
            self.srq = Srqn::new(input.u32()?);
        }
        match self.code.extensions() {
            Extensions::None => {}
            Extensions::Deth => {
                self.qkey = input.u32()?;
                self.source = Qpn::new(input.u32()?);
            }
            Extensions::Reth => self.parse_reth(input)?,
            Extensions::FethReth => {
                let [_, _, _, bits] = input.bytes()?;
                self.placement = bits & PLACEMENT_MASK;
                self.level = (bits >> LEVEL_SHIFT) & LEVEL_MASK;
                self.parse_reth(input)?;
            }
            Extensions::AtomicEth => {
                self.address = input.u64()?;
                self.rkey = input.u32()?;
                self.operand = input.u64()?;
                self.compare = input.u64()?;
            }
            Extensions::Aeth => self.parse_aeth(input)?,
            Extensions::AethAtomicAckEth => {
                self.parse_aeth(input)?;
                self.operand = input.u64()?;
            }
            Extensions::Reserved => {
                input.bytes::<{ Extensions::Reserved.size() }>()?;
            }
        }
        if self.code.trailer() != Trailer::None {
            self.trailer = input.bytes()?;
        }
        Some(())
    }

    fn parse_reth(&mut self, input: &mut Reader<'_>) -> Option<()> {
        self.address = input.u64()?;
        self.rkey = input.u32()?;
        self.length = input.u32()?;
        Some(())
    }

    fn parse_aeth(&mut self, input: &mut Reader<'_>) -> Option<()> {
        let (syndrome, msn) = input.u8_u24()?;
        self.syndrome = Syndrome::from_byte(syndrome, self.code.belongs_to(Service::Extended));
        self.msn = msn;
        Some(())
    }
}
