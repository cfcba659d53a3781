// SPDX-License-Identifier: GPL-2.0

//! A queue pair with its host.

use crate::{
    host::{Receive, SimHost, Work},
    strict::{Quirks, StrictQp},
};
use protocol::{
    transport::{
        Arrival, Attributes, Instant, Operation, Progress, QueuePair, ReplySlot, Role, SendSlot,
        SendWqe, Service, Stalled, State, Status, Tables, Tuning,
    },
    wire::{Mtu, Packet, Psn, Qpn, Run, Srqn},
};
use std::cell::Cell;

/// The Q_Key of every simulated queue pair.
pub const QKEY: u32 = 0x1111_1111;

thread_local! {
    /// Each bit in turn says whether a spare table is refused.
    pub(crate) static SHORTAGES: Cell<u64> = const { Cell::new(0) };
}

pub struct Vectors;

impl Tables for Vectors {
    type Sends = Vec<SendSlot>;
    type Replies = Vec<ReplySlot>;
    type Spare<E> = Vec<E>;

    fn spare<E: Clone + Default>(len: usize) -> Option<Vec<E>> {
        let shortages = SHORTAGES.get();
        SHORTAGES.set(shortages.rotate_right(1));
        (shortages & 1 == 0).then(|| vec![E::default(); len])
    }
}

/// What the two ends of a connection are made from.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub service: Service,
    /// All but the peer's number and the role.
    pub attributes: Attributes,
    pub tuning: Tuning,
    pub send_slots: usize,
    pub reply_slots: usize,
    pub memory_size: usize,
    pub first_psn: Psn,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            service: Service::Reliable,
            attributes: Attributes {
                role: Role::Both,
                peer: Qpn::new(0),
                path_mtu: Mtu::Bytes1024,
                qkey: QKEY,
                remote_read: true,
                remote_write: true,
                remote_atomic: true,
                timeout: 14,
                retry_count: 7,
                rnr_retry: 7,
                min_rnr_timer: 12,
                max_rd_atomic: 16,
                ack_may_trail: false,
                is_strict: false,
            },
            // So that the short messages of directed tests go in one flight.
            tuning: Tuning {
                first_window: 32,
                ..Tuning::LINUX
            },
            send_slots: 128,
            reply_slots: 16,
            memory_size: 1 << 18,
            first_psn: Psn::new(100),
        }
    }
}

pub struct Endpoint {
    pub qp: QueuePair<Vectors>,
    pub host: SimHost,
    /// If there is one, it runs in place of `qp`.
    strict: Option<StrictQp>,
    sends: usize,
    receives: usize,
}

/// The number of the endpoint at `index`. Its peer is at `index ^ 1`.
pub fn number(index: usize) -> Qpn {
    Qpn::new(16 + index as u32)
}

/// A signalled request without other flags.
pub fn request(operation: Operation, length: u32) -> SendWqe {
    SendWqe {
        operation,
        length,
        signalled: true,
        solicited: false,
        fenced: false,
    }
}

impl Endpoint {
    /// The endpoint at `index`, ready to send. For XRC, those at odd indices are the targets.
    pub fn new(index: usize, config: &Config, seed: u64) -> Self {
        let sends = vec![SendSlot::default(); config.send_slots];
        let replies = vec![ReplySlot::default(); ReplySlot::count_for(config.reply_slots as u8)];
        let mut endpoint = Self {
            qp: QueuePair::new(config.service, number(index), config.tuning, sends, replies),
            host: SimHost::new(config.memory_size, config.send_slots, seed),
            strict: None,
            sends: 0,
            receives: 0,
        };
        *endpoint.qp.attributes_mut() = Attributes {
            role: match (config.service, index & 1) {
                (Service::Extended, 0) => Role::Initiator,
                (Service::Extended, _) => Role::Target,
                _ => Role::Both,
            },
            peer: number(index ^ 1),
            ..config.attributes
        };
        endpoint.connect(config.first_psn);
        endpoint
    }

    /// Puts a strict peer in the place of the module's transport, before any work is posted.
    pub fn make_strict(&mut self, config: &Config, quirks: Quirks) {
        let attributes = Attributes {
            peer: self.qp.attributes().peer,
            ..config.attributes
        };
        self.strict = Some(StrictQp::new(
            attributes,
            quirks,
            config.send_slots,
            config.first_psn,
        ));
    }

    pub fn is_strict(&self) -> bool {
        self.strict.is_some()
    }

    /// Whether the module's transport has yet to measure a round trip, and so cannot probe.
    pub(crate) fn lacks_rtt(&self) -> bool {
        !self.is_strict() && self.qp.statistics().rtt_ns == 0
    }

    pub fn state(&self) -> State {
        self.strict
            .as_ref()
            .map_or(self.qp.state(), StrictQp::state)
    }

    /// When it must run, if nothing else happens.
    pub fn deadline(&self) -> Option<u64> {
        match &self.strict {
            Some(strict) => strict.deadline(),
            None => self.qp.deadline().map(|deadline| deadline.0),
        }
    }

    /// Goes from the reset state to RTS.
    pub fn connect(&mut self, first_psn: Psn) {
        if let Some(strict) = &mut self.strict {
            return strict.connect(first_psn);
        }
        self.move_to(State::Init);
        self.qp.set_receive_psn(first_psn);
        self.move_to(State::ReadyToReceive);
        self.qp.set_send_psn(first_psn);
        self.move_to(State::ReadyToSend);
    }

    pub fn move_to(&mut self, state: State) {
        match (&mut self.strict, state) {
            (None, _) => self.qp.move_to(state, true, &mut self.host),
            (Some(strict), State::Reset | State::Error) => strict.fail(),
            (Some(_), _) => panic!("a strict peer has no {state:?} state"),
        }
        if state == State::Reset {
            self.host.reset();
        }
    }

    /// Resets and connects again, with a host that has no record of the old connection.
    pub(crate) fn rejoin(&mut self, first_psn: Psn) {
        let completed = self.host.receive_completions.len();
        let is_target = self.strict.is_none() && self.qp.attributes().role == Role::Target;
        let gives_back = is_target && self.host.is_filling();
        self.move_to(State::Reset);
        let caused = self.host.receive_completions.split_off(completed);
        let statuses = caused.iter().map(|(_, completion)| completion.status);
        assert!(
            statuses.eq(gives_back.then_some(Status::Flushed)),
            "a reset flushes an XRC target's current receive, and no other"
        );
        (self.sends, self.receives) = (0, 0);
        let host = &mut self.host;
        host.effects = Default::default();
        host.events.clear();
        host.executed_locally.clear();
        host.invalidated.clear();
        self.connect(first_psn);
    }

    /// Posts a request. Ids count from zero.
    pub fn post(&mut self, request: SendWqe, buffer: Option<usize>) {
        self.post_for(Srqn::default(), request, buffer);
    }

    /// The same, for one of the SRQs of an XRC target.
    pub fn post_for(&mut self, srq: Srqn, request: SendWqe, buffer: Option<usize>) {
        self.host.posted_sends.push_back(Work {
            id: self.sends,
            request,
            srq,
            buffer,
        });
        self.sends += 1;
    }

    /// Posts a receive. Ids count from zero.
    pub fn post_receive(&mut self, buffer: Option<usize>, length: Option<u32>) {
        self.post_receive_to(Srqn::default(), buffer, length);
    }

    /// The same, to one of the SRQs of an XRC target.
    pub fn post_receive_to(&mut self, srq: Srqn, buffer: Option<usize>, length: Option<u32>) {
        self.host.posted_receives.push_back(Receive {
            id: self.receives,
            srq,
            buffer,
            length,
        });
        self.receives += 1;
    }

    /// Takes a packet, which must be well formed.
    pub fn receive(&mut self, bytes: &[u8], congested: bool, now: u64) -> Result<(), Stalled> {
        self.receive_run(bytes, &[], congested, now)
    }

    /// Takes a run, whose followers a `Template` has accepted.
    pub fn receive_run(
        &mut self,
        first: &[u8],
        followers: &[&[u8]],
        is_congested: bool,
        now: u64,
    ) -> Result<(), Stalled> {
        let parse = |bytes| Packet::parse(bytes).expect("a packet is malformed");
        if let Some(strict) = &mut self.strict {
            for bytes in [first].iter().chain(followers) {
                strict.receive(&parse(bytes), now, &mut self.host);
            }
            return Ok(());
        }
        let run = Run {
            first: &parse(first),
            followers,
        };
        let arrival = Arrival {
            is_congested,
            may_have_overtaken: self.host.overtaking,
        };
        self.qp.receive(run, arrival, Instant(now), &mut self.host)
    }

    /// Runs once, and checks that the run keeps to its budget and leaves no timer overdue.
    pub fn run(&mut self, now: u64, budget: u32) -> Progress {
        let before = self.host.outbox.len();
        let progress = match &mut self.strict {
            Some(strict) => strict.run(now, budget, &mut self.host),
            None => self.qp.pass(Instant(now), budget, &mut self.host),
        };
        // A CNP is outside the budget.
        assert!(self.host.outbox.len() - before <= budget as usize + 1);
        assert!(
            self.deadline().is_none_or(|deadline| deadline > now),
            "a timer spins"
        );
        progress
    }
}
