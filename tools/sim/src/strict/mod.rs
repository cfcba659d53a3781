// SPDX-License-Identifier: GPL-2.0

//! An RC peer that keeps to the rules as hardware does, and forgives nothing.
//!
//! It shares no logic with the module's transport, so the two cannot agree on a mistake. It panics
//! on a packet that breaks the protocol. Its host must have every page and buffer at hand.

mod placement;
mod requester;
mod responder;
mod wqe;

use self::{requester::Requester, responder::Responder};
use protocol::{
    transport::{Attributes, Denied, MemoryError, Payload, Progress, Sender, State, TransmitError},
    wire::{Header, Kind, Opcode, Packet, Position, Psn, Service, Trailer, DEFAULT_PKEY},
};

/// The ways in which some real responders answer less than they should.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quirks {
    /// It ACKs only the end of a message, whatever AckReq says.
    pub acks_whole_messages: bool,
    /// It ignores a repeated READ that stops short of the original's end, as blue-rdma does.
    pub ignores_short_repeats: bool,
    /// It ignores a repeated READ that starts before the previous repeat, as `rdma_rxe` does.
    pub ignores_earlier_repeats: bool,
}

pub struct StrictQp {
    attributes: Attributes,
    quirks: Quirks,
    send_slots: usize,
    requester: Requester,
    responder: Responder,
    failed: bool,
}

impl StrictQp {
    /// A queue pair in RTS. `max_rd_atomic` is the read depth agreed for both directions.
    pub fn new(attributes: Attributes, quirks: Quirks, send_slots: usize, first_psn: Psn) -> Self {
        Self {
            attributes,
            quirks,
            send_slots,
            requester: Requester::new(attributes, send_slots, first_psn),
            responder: Responder::new(attributes, quirks, first_psn),
            failed: false,
        }
    }

    /// Forgets all work, and starts a new connection.
    pub(crate) fn connect(&mut self, first_psn: Psn) {
        *self = Self::new(self.attributes, self.quirks, self.send_slots, first_psn);
    }

    pub(crate) fn state(&self) -> State {
        if self.failed {
            State::Error
        } else {
            State::ReadyToSend
        }
    }

    pub(crate) fn fail(&mut self) {
        self.failed = true;
    }

    pub(crate) fn deadline(&self) -> Option<u64> {
        let timers = [self.requester.deadline(), self.responder.deadline()];
        timers.into_iter().flatten().min().filter(|_| !self.failed)
    }

    pub(crate) fn receive(&mut self, packet: &Packet<'_>, now: u64, host: &mut impl Sender) {
        let header = &packet.header;
        if self.failed || header.is_congestion_notification() {
            return;
        }
        assert!(header.code.belongs_to(Service::Reliable), "not RC");
        assert_eq!(header.pkey, DEFAULT_PKEY);
        if header.code.is_response() {
            self.requester.receive(packet, now, host);
            self.failed = self.requester.has_failed();
        } else {
            self.responder.receive(packet, now, host);
        }
    }

    pub(crate) fn run(&mut self, now: u64, mut budget: u32, host: &mut impl Sender) -> Progress {
        if !self.failed {
            self.responder.run(now, &mut budget, host);
            self.requester.run(now, &mut budget, host);
            self.failed = self.requester.has_failed() || self.responder.has_failed();
        }
        if self.failed {
            self.requester.flush(host);
            self.responder.flush(host);
        }
        if budget == 0 {
            Progress::More
        } else {
            Progress::Idle
        }
    }
}

fn opcode(kind: Kind, position: Position, trailer: Trailer) -> Opcode {
    Opcode::new(Service::Reliable, kind, position, trailer).expect("RC has no such opcode")
}

fn transmit(host: &mut impl Sender, header: &Header, payload: Payload) -> Result<(), Denied> {
    match host.transmit(header, payload, 1) {
        Ok(_) => Ok(()),
        Err(TransmitError::Memory(error)) => Err(denied(error)),
        Err(error) => panic!("a strict peer's host cannot transmit: {error:?}"),
    }
}

fn denied(error: MemoryError) -> Denied {
    assert_eq!(error, MemoryError::Denied, "a strict peer's page is absent");
    Denied
}
