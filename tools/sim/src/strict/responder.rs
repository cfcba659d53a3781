// SPDX-License-Identifier: GPL-2.0

//! The strict responder. It holds nothing, NAKs a gap once, and ACKs as seldom as it may.

use super::{
    denied, opcode,
    placement::{Placement, Rejection},
    transmit, Quirks,
};
use crate::MICROSECOND;
use protocol::{
    transport::{Atomic, Attributes, Denied, Flush, Payload, Right, Sender},
    wire::{Header, Kind, NakCode, Packet, Position, Psn, Syndrome, Trailer},
};
use std::{collections::VecDeque, ops::Range};

/// How long an ACK waits, so that it can stand for later packets too.
const ACK_DELAY: u64 = 16 * MICROSECOND;

/// What is remembered of a READ, atomic or FLUSH. Ranges count the packets of its response.
struct Resource {
    request: Header,
    packets: u32,
    /// The earlier value of an atomic's word.
    original: u64,
    msn: u32,
    unsent: Range<u32>,
    /// What the latest repeat asked for, and what is left of that.
    repeat: Range<u32>,
    unrepeated: Range<u32>,
}

pub(super) struct Responder {
    attributes: Attributes,
    quirks: Quirks,
    expected: Psn,
    /// The latest PSN that an ACK may name.
    ackable: Psn,
    msn: u32,
    placement: Placement,
    /// As many as the read depth, oldest first.
    resources: VecDeque<Resource>,
    /// The expected PSN has drawn a NAK, so later ones are dropped in silence.
    has_sent_nak: bool,
    nak_owed: Option<Syndrome>,
    ack_owed: bool,
    /// Until when the ACK that is owed waits.
    ack_timer: Option<u64>,
    refused: bool,
}

impl Responder {
    pub(super) fn new(attributes: Attributes, quirks: Quirks, first_psn: Psn) -> Self {
        Self {
            attributes,
            quirks,
            expected: first_psn,
            ackable: first_psn.previous(),
            msn: 0,
            placement: Placement::default(),
            resources: VecDeque::new(),
            has_sent_nak: false,
            nak_owed: None,
            ack_owed: false,
            ack_timer: None,
            refused: false,
        }
    }

    /// Whether it has refused a request, and said so.
    pub(super) fn has_failed(&self) -> bool {
        self.refused && self.nak_owed.is_none()
    }

    pub(super) fn deadline(&self) -> Option<u64> {
        self.ack_timer
    }

    pub(super) fn flush(&mut self, host: &mut impl Sender) {
        self.placement.flush(host);
    }

    pub(super) fn receive(&mut self, packet: &Packet<'_>, now: u64, host: &mut impl Sender) {
        let header = &packet.header;
        match header.psn.since(self.expected) {
            _ if self.refused => {}
            0 => match self.execute(packet, now, host) {
                Ok(()) => (self.has_sent_nak, self.nak_owed) = (false, None),
                Err(Rejection::NoReceive) => {
                    self.nak(Syndrome::NotReady(self.attributes.min_rnr_timer));
                }
                Err(Rejection::Access) => {
                    self.refused = true;
                    self.nak(Syndrome::Refused(NakCode::Access));
                }
            },
            1..Psn::HALF if self.has_sent_nak => {}
            1..Psn::HALF => self.nak(Syndrome::Sequence),
            _ if is_message(header) => self.consider_ack(header, now),
            _ => self.repeat(header),
        }
    }

    /// Sends the responses that are due, oldest first, and then an ACK or a NAK.
    pub(super) fn run(&mut self, now: u64, budget: &mut u32, host: &mut impl Sender) {
        self.ack_timer.take_if(|deadline| *deadline <= now);
        for resource in &mut self.resources {
            resource.send(&self.attributes, budget, host);
        }
        let (psn, syndrome) = match self.nak_owed {
            _ if *budget == 0 => return,
            Some(syndrome) => (self.expected, syndrome),
            None if self.ack_owed && self.ack_timer.is_none() => (self.ackable, Syndrome::ACK),
            None => return,
        };
        let code = opcode(Kind::Acknowledge, Position::Only, Trailer::None);
        let mut header = Header::new(code, self.attributes.peer, psn);
        (header.syndrome, header.msn) = (syndrome, self.msn);
        transmit(host, &header, Payload::None).expect("an ACK needs no key");
        *budget -= 1;
        (self.nak_owed, self.ack_owed, self.ack_timer) = (None, false, None);
    }

    fn nak(&mut self, syndrome: Syndrome) {
        (self.has_sent_nak, self.nak_owed) = (true, Some(syndrome));
    }

    fn consider_ack(&mut self, header: &Header, now: u64) {
        let wanted = if self.quirks.acks_whole_messages {
            header.code.position().ends()
        } else {
            header.ack_request
        };
        if wanted && !self.ack_owed {
            (self.ack_owed, self.ack_timer) = (true, Some(now + ACK_DELAY));
        }
    }

    fn execute(
        &mut self,
        packet: &Packet<'_>,
        now: u64,
        host: &mut impl Sender,
    ) -> Result<(), Rejection> {
        let header = &packet.header;
        let psns = if is_message(header) {
            self.placement
                .place(packet, self.attributes.path_mtu, host)?;
            self.consider_ack(header, now);
            1
        } else {
            let packets = self.take_resource(packet, host)?;
            // The response acknowledges all before it.
            (self.ack_owed, self.ack_timer) = (false, None);
            packets
        };
        self.expected = self.expected.plus(psns);
        let ends = header.code.position().ends();
        self.msn += u32::from(ends);
        if ends || !self.quirks.acks_whole_messages {
            self.ackable = self.expected.previous();
        }
        Ok(())
    }

    /// Executes a request that has a response of its own, and returns the packets in that.
    fn take_resource(
        &mut self,
        packet: &Packet<'_>,
        host: &mut impl Sender,
    ) -> Result<u32, Denied> {
        let request = packet.header;
        let kind = request.code.kind();
        assert!(!self.placement.is_mid_message(), "{kind:?} is out of turn");
        if self.resources.len() == usize::from(self.attributes.max_rd_atomic) {
            let oldest = self.resources.pop_front();
            assert!(
                oldest.is_some_and(|oldest| oldest.unsent.is_empty()),
                "the read depth is exceeded"
            );
        }
        let original = perform(packet, host)?;
        let packets = match kind {
            Kind::Read => self.attributes.path_mtu.packets(request.length),
            _ => 1,
        };
        self.resources.push_back(Resource {
            request,
            packets,
            original,
            msn: self.msn + 1,
            unsent: 0..packets,
            repeat: 0..0,
            unrepeated: 0..0,
        });
        Ok(packets)
    }

    /// Answers a duplicate again, if its request is remembered.
    fn repeat(&mut self, header: &Header) {
        let mtu = self.attributes.path_mtu;
        let covers = |it: &&mut Resource| header.psn.since(it.request.psn) < it.packets;
        let Some(resource) = self.resources.iter_mut().find(covers) else {
            return;
        };
        let request = &resource.request;
        let start = header.psn.since(request.psn);
        let offset = mtu.span(start);
        assert_eq!(
            (header.code, header.rkey, header.address),
            (
                request.code,
                request.rkey,
                request.address + u64::from(offset)
            ),
            "a repeat differs from its request"
        );
        let mut end = 1;
        if header.code.kind() == Kind::Read {
            end = start + mtu.packets(header.length);
            assert_eq!(
                offset + header.length,
                mtu.span(end).min(request.length),
                "a repeated READ ends where no response of the first did"
            );
        }
        let ignored = (self.quirks.ignores_short_repeats && end < resource.packets)
            || (self.quirks.ignores_earlier_repeats && start < resource.repeat.start);
        if !ignored {
            (resource.repeat, resource.unrepeated) = (start..end, start..end);
        }
    }
}

impl Resource {
    fn send(&mut self, attributes: &Attributes, budget: &mut u32, host: &mut impl Sender) {
        while *budget > 0 {
            let (index, whole) = if let Some(index) = self.unsent.next() {
                (index, 0..self.packets)
            } else if let Some(index) = self.unrepeated.next() {
                (index, self.repeat.clone())
            } else {
                return;
            };
            let (request, mtu) = (&self.request, attributes.path_mtu);
            let kind = match request.code.kind() {
                Kind::CompareSwap | Kind::FetchAdd => Kind::AtomicAcknowledge,
                _ => Kind::ReadResponse,
            };
            let position = Position::new(index == whole.start, index + 1 == whole.end);
            let code = opcode(kind, position, Trailer::None);
            let mut header = Header::new(code, attributes.peer, request.psn.plus(index));
            (header.msn, header.operand) = (self.msn, self.original);
            let payload = match request.code.kind() {
                Kind::Read if request.length > 0 => Payload::Remote {
                    rkey: request.rkey,
                    address: request.address + u64::from(mtu.span(index)),
                    length: mtu.bytes().min(request.length - mtu.span(index)),
                },
                _ => Payload::None,
            };
            transmit(host, &header, payload).expect("a READ has lost its key");
            *budget -= 1;
        }
    }
}

/// Whether the packet is part of a SEND or a WRITE.
fn is_message(header: &Header) -> bool {
    matches!(header.code.kind(), Kind::Send | Kind::Write)
}

/// Does all that a request asks for but the reading. Returns the earlier value of an atomic's word.
fn perform(packet: &Packet<'_>, host: &mut impl Sender) -> Result<u64, Denied> {
    let header = &packet.header;
    let (rkey, address, length) = (header.rkey, header.address, header.length);
    match header.code.kind() {
        Kind::Read if length == 0 => {}
        Kind::Read => host.check_remote(rkey, address, length, Right::Read)?,
        Kind::Flush => {
            let (placement, level) = (header.placement, header.level);
            host.flush(rkey, address, length, Flush { placement, level })?;
        }
        Kind::AtomicWrite => {
            let word = packet.payload.try_into().ok().filter(|_| length == 8);
            let word = word.expect("an ATOMIC WRITE is not of one word");
            host.atomic_write(rkey, address, word).map_err(denied)?;
        }
        kind => {
            let (compare, swap) = (header.compare, header.operand);
            let atomic = match kind {
                Kind::CompareSwap => Atomic::CompareSwap { compare, swap },
                _ => Atomic::FetchAdd(header.operand),
            };
            return host.atomic(rkey, address, atomic).map_err(denied);
        }
    }
    Ok(0)
}
