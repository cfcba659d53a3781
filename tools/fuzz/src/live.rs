// SPDX-License-Identifier: GPL-2.0

//! A connected queue pair, whose peer, user and clock all follow the input.
//!
//! The simulated host checks each call that the transport makes. On top of that, every run must
//! come to an end, and a final flush must complete all that was posted.

use crate::input::Input;
use protocol::{
    transport::{
        Atomic, Extra, Flush, Instant, Operation, Progress, Remote, ReplySlot, SendWqe, Service,
        State,
    },
    wire::{Header, Mtu, NakCode, Opcode, Packet, Psn, Qpn, Srqn, Syndrome, Template},
};
use sim::{
    endpoint::{number, Config, Endpoint, QKEY},
    host::{encode, rkey_in, DISPOSABLE_KEYS, RKEY, SRQS},
    MICROSECOND, MILLISECOND, SECOND,
};
use std::ops::Range;

const MTU: u32 = 256;

/// What the peer may reach, and the buffer of every request and receive.
const EXPOSED: Range<usize> = 64..64 + 8 * MTU as usize;
const BUFFER: Range<usize> = EXPOSED.end + 64..EXPOSED.end + 64 + 70 * MTU as usize;

/// More runs than it takes to send all that an input can ask for, one packet in each.
const RUN_LIMIT: usize = 20_000;

/// The bytes that choose the settings.
const SETTINGS: usize = 10;

// The low three bits of a command. Any other value makes a packet.
const POST: u8 = 1;
const WAIT: u8 = 2;
const RAW: u8 = 3;
const MODIFY: u8 = 4;
/// The bit of a command that leaves out the run after it.
const BATCHED: u8 = 0x08;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Responder,
    Requester,
}

struct Session<'a> {
    input: Input<'a>,
    role: Role,
    is_target: bool,
    endpoint: Endpoint,
    budget: u32,
    now: u64,
    /// The PSN after that of the previous response.
    next_response: Psn,
    posted: usize,
}

pub(crate) fn responder(input: &[u8]) {
    Session::new(Input(input), Role::Responder).run();
}

pub(crate) fn requester(input: &[u8]) {
    Session::new(Input(input), Role::Requester).run();
}

impl<'a> Session<'a> {
    fn new(mut input: Input<'a>, role: Role) -> Self {
        let mut settings = Input(input.take(SETTINGS));
        let reliable = Service::Reliable;
        let mut config = Config {
            service: settings.pick(&[
                reliable,
                Service::Unreliable,
                Service::Datagram,
                reliable,
                Service::Extended,
            ]),
            send_slots: settings.pick(&[32, 1, 3]),
            reply_slots: settings.pick(&[4, 0, 1, 3]),
            memory_size: BUFFER.end,
            first_psn: Psn::new(settings.pick(&[0, 0xff_fffd])),
            ..Config::default()
        };
        config.attributes.path_mtu = Mtu::MIN;
        config.attributes.rnr_retry = settings.pick(&[7, 0, 2]);
        config.attributes.max_rd_atomic = settings.pick(&[16, 0, 1]);
        let is_target = config.service == Service::Extended && role == Role::Responder;
        let mut endpoint = Endpoint::new(is_target.into(), &config, 0);
        let host = &mut endpoint.host;
        host.exposed = EXPOSED;
        host.hold_limit = settings.pick(&[64, 0, 2]);
        host.full_chance = settings.pick(&[0.0, 0.2]);
        host.fault_chance = settings.pick(&[0.0, 0.2]);
        Self {
            input,
            role,
            is_target,
            endpoint,
            budget: settings.pick(&[64, 1, 3]),
            now: 0,
            next_response: config.first_psn,
            posted: 0,
        }
    }

    fn run(mut self) {
        while !self.input.is_empty() {
            let command = self.input.byte();
            match command & 7 {
                POST if self.role == Role::Requester => self.post_send(),
                POST => self.post_receive(),
                WAIT => {
                    self.now += self.input.pick(&[
                        50 * MICROSECOND,
                        3 * MILLISECOND,
                        70 * MILLISECOND,
                        SECOND,
                    ])
                }
                RAW => {
                    let length = self.input.byte();
                    let bytes = self.input.take(length.into());
                    self.deliver(bytes, false);
                }
                MODIFY => self.modify(),
                _ => self.craft(command),
            }
            if command & BATCHED == 0 {
                self.settle();
            }
        }

        self.endpoint.move_to(State::Error);
        self.settle();
        let host = &self.endpoint.host;
        let completed = host.send_completions.len() + host.receive_completions.len();
        // An SRQ is not flushed.
        let shared = if self.is_target {
            host.posted_receives.len()
        } else {
            0
        };
        assert_eq!(completed + shared, self.posted, "work was lost");
        assert_eq!((host.in_progress(), host.held_packets()), (0, 0));
        assert!(host
            .failures
            .iter()
            .all(|failure| !failure.to_string().is_empty()));
    }

    fn settle(&mut self) {
        let idle =
            (0..RUN_LIMIT).any(|_| self.endpoint.run(self.now, self.budget) == Progress::Idle);
        assert!(idle, "the runs do not end");
        while let Some(bytes) = self.endpoint.host.outbox.pop() {
            let packet = Packet::parse(&bytes).expect("a malformed packet was sent");
            assert!(packet.payload.len() <= self.endpoint.host.port_mtu.bytes() as usize);
            self.endpoint.host.recycle(bytes);
        }
    }

    fn deliver(&mut self, bytes: &[u8], congested: bool) {
        let Ok(packet) = Packet::parse(bytes) else {
            return;
        };
        let mut followers = Vec::new();
        if let Some(mut template) = Template::after(&packet) {
            for left in (0..self.input.pick(&[0, 1, 2, 70])).rev() {
                let mut follower = bytes.to_vec();
                template.stamp(left == 0 && congested, &mut follower);
                followers.push(follower);
            }
        }
        let followers: Vec<&[u8]> = followers.iter().map(Vec::as_slice).collect();
        // The driver may drop a packet that stalls.
        let _ = self
            .endpoint
            .receive_run(bytes, &followers, congested, self.now);
    }

    fn length(&mut self) -> u32 {
        self.input
            .pick(&[8, MTU, 0, 1, MTU + 8, 2 * MTU, 3 * MTU, 8 * MTU, 70 * MTU])
    }

    /// One of an XRC target's SRQs, or else one that it lacks.
    fn srq(&mut self) -> Srqn {
        match self.is_target {
            true => self.input.pick(&[SRQS[0], SRQS[1], SRQS[0], Srqn::new(2)]),
            false => Srqn::default(),
        }
    }

    fn remote(&mut self, srq: Srqn) -> Remote {
        let rkey = rkey_in(srq);
        let (start, end) = (EXPOSED.start as u64, EXPOSED.end as u64);
        let later = start + u64::from(MTU);
        Remote {
            rkey: self.input.pick(&[rkey, rkey, rkey, rkey_in(SRQS[1])]),
            address: self
                .input
                .pick(&[start, later, start + 1, end - 8, 0, u64::MAX - 7]),
        }
    }

    /// Delivers a packet that is near enough to a valid one to get past the first checks.
    fn craft(&mut self, command: u8) {
        let code = Opcode::from_byte(self.input.byte()).unwrap_or(Opcode::CONGESTION);
        let base = match self.role {
            Role::Responder => self.endpoint.qp.receive_psn(),
            Role::Requester => self.next_response,
        };
        let offset = match self.input.byte() as i8 {
            i8::MIN => Psn::HALF,
            i8::MAX => Psn::HALF - 1,
            offset => offset as u32,
        };
        let payload = vec![0x55; self.length().min(2 * MTU) as usize];
        let srq = self.srq();
        let remote = self.remote(srq);
        let header = Header {
            srq,
            ack_request: command & 0x10 == 0,
            solicited: command & 0x20 != 0,
            qkey: QKEY,
            rkey: remote.rkey,
            address: remote.address,
            length: if command & 0x40 == 0 {
                self.length()
            } else {
                u32::MAX
            },
            syndrome: self.input.pick(&[
                Syndrome::ACK,
                Syndrome::Sequence,
                Syndrome::NotReady(1),
                Syndrome::Refused(NakCode::Access),
                Syndrome::Refused(NakCode::InvalidRequest),
                Syndrome::Reserved(0xff),
                Syndrome::Refused(NakCode::InvalidSrq),
            ]),
            trailer: (DISPOSABLE_KEYS + u32::from(command)).to_be_bytes(),
            ..Header::new(code, number(0), base.plus(offset))
        };
        self.next_response = header.psn.plus(1);

        let mut bytes = Vec::new();
        encode(&header, &payload, &mut bytes);
        if Packet::parse(&bytes).is_err() {
            encode(&header, &[], &mut bytes);
        }
        self.deliver(&bytes, command & 0x80 != 0);
    }

    fn post_receive(&mut self) {
        let length = self.length();
        let (buffer, length) = match self.input.byte() {
            0xff => (None, Some(length)),
            0xfe => (None, None),
            _ => (Some(BUFFER.start), Some(length)),
        };
        let srq = self.srq();
        self.endpoint.post_receive_to(srq, buffer, length);
        self.posted += 1;
    }

    fn post_send(&mut self) {
        let remote = Remote {
            rkey: RKEY,
            address: u64::MAX - 300,
        };
        let flush = Flush {
            placement: 1,
            level: 0,
        };
        let operation = self.input.pick(&[
            Operation::Write(remote, None),
            Operation::Read(remote),
            Operation::Send(Extra::Immediate([1; 4])),
            Operation::Atomic(remote, Atomic::FetchAdd(1)),
            Operation::AtomicWrite(remote),
            Operation::Flush(remote, flush),
            Operation::Local { invalidates: false },
            Operation::Local { invalidates: true },
            Operation::Datagram {
                destination: Qpn::GSI,
                qkey: QKEY,
                immediate: None,
            },
        ]);
        let length = self.length();
        let flags = self.input.byte();
        let request = SendWqe {
            operation,
            length,
            signalled: flags & 1 == 0,
            solicited: flags & 2 != 0,
            fenced: flags & 4 != 0,
        };
        self.endpoint
            .post(request, (flags != 0xff).then_some(BUFFER.start));
        self.posted += 1;
    }

    /// Does one of the things that the driver may do to a live queue pair.
    fn modify(&mut self) {
        let endpoint = &mut self.endpoint;
        let drained = !endpoint.qp.is_draining();
        match (self.input.byte() % 5, endpoint.qp.state()) {
            (0, State::ReadyToSend) => endpoint.move_to(State::SendQueueDrain),
            (0, State::SendQueueDrain | State::SendQueueError) if drained => {
                endpoint.move_to(State::ReadyToSend);
            }
            (1, State::SendQueueDrain) => {
                let slots = self.input.pick(&[0, 1, 2, 5]);
                endpoint
                    .qp
                    .replace_replies(vec![ReplySlot::default(); slots]);
            }
            (2, _) => endpoint.qp.transmit_dropped(Instant(self.now)),
            (3, _) => endpoint.host.exposed.end ^= EXPOSED.end,
            (4, _) => endpoint.host.srqs = SRQS[self.input.pick(&[1, 0, 3])..].to_vec(),
            _ => {}
        }
    }
}

/// The setting that chooses XRC.
const XRC: u8 = 4;

/// The command for a packet. The lengths index the choices of [`Session::length`].
fn packet(opcode: u8, offset: i8, payload: u8, length: u8, syndrome: u8) -> Vec<u8> {
    vec![0, opcode, offset as u8, payload, 0, 0, length, syndrome]
}

fn script(service: u8, commands: &[Vec<u8>]) -> Vec<u8> {
    let mut settings = vec![0; SETTINGS];
    settings[0] = service;
    [settings, commands.concat()].concat()
}

/// Each opcode alone, then messages with a gap and a repeat in them.
pub(crate) fn responder_seeds() -> Vec<Vec<u8>> {
    let receive = vec![POST, 7, 0];
    let mut seeds: Vec<_> = (0..=255)
        .filter(|&opcode| Opcode::from_byte(opcode).is_some() && opcode < 0xa0)
        .map(|opcode| {
            script(
                (opcode >> 5).min(2),
                &[receive.clone(), packet(opcode, 0, 0, 0, 0)],
            )
        })
        .collect();
    for [first, middle, last] in [[0x00, 0x01, 0x03], [0x06, 0x07, 0x09]] {
        let packets = [(first, 0), (last, 1), (middle, 0), (last, -1)];
        let packets = packets.map(|(opcode, offset)| packet(opcode, offset, 1, 6, 0));
        seeds.push(script(0, &[receive.clone(), packets.concat()]));
    }
    seeds.push(script(
        0,
        &[packet(0x0c, 0, 2, 6, 0), packet(0x0c, -3, 2, 6, 0)],
    ));
    // With one reply slot and a budget of one, a READ waits for the slot of the one before.
    let mut crowded = script(0, &[packet(0x0c, 0, 2, 6, 0), packet(0x0c, 0, 2, 6, 0)]);
    (crowded[2], crowded[9], crowded[SETTINGS]) = (2, 1, BATCHED);
    seeds.push(crowded);

    // A target takes one more byte for the SRQ of each packet and receive.
    let naming = |srq, opcode, offset, payload| {
        let mut command = packet(opcode, offset, payload, 0, 0);
        command.insert(4, srq);
        command
    };
    let receive = vec![POST, 7, 0, 0];
    for opcode in (0xa0..0xc0).filter(|&opcode| Opcode::from_byte(opcode).is_some()) {
        seeds.push(script(XRC, &[receive.clone(), naming(0, opcode, 0, 0)]));
    }
    // A READ for another SRQ is repeated within a message, whose own then goes.
    let (read, first) = (naming(1, 0xac, 0, 2), naming(0, 0xa0, 0, 1));
    let (again, last) = (naming(1, 0xac, -2, 2), naming(0, 0xa2, 0, 0));
    seeds.push(script(
        XRC,
        &[receive, read, first, again, vec![MODIFY, 4, 0], last],
    ));
    seeds
}

/// Each operation with its answer, then NAKs, a gap in a READ, and silence.
pub(crate) fn requester_seeds() -> Vec<Vec<u8>> {
    let post = |operation, length| vec![POST, operation, length, 0];
    let answers = [
        (0x11, 2),
        (0x10, 0),
        (0x11, 2),
        (0x12, 2),
        (0x10, 2),
        (0x10, 2),
    ];
    let mut seeds: Vec<_> = (0..)
        .zip(answers)
        .map(|(operation, (opcode, payload))| {
            script(0, &[post(operation, 0), packet(opcode, 0, payload, 0, 0)])
        })
        .collect();
    for syndrome in 1..4 {
        let nak = packet(0x11, 2, 2, 0, syndrome);
        seeds.push(script(
            0,
            &[post(0, 8), nak, packet(0x11, -1, 2, 0, 0), vec![WAIT, 2]],
        ));
    }
    let responses =
        [(0x0d, 0), (0x0f, 1), (0x10, -2)].map(|(opcode, offset)| packet(opcode, offset, 1, 0, 0));
    seeds.push(script(0, &[post(1, 6), responses.concat()]));
    for syndrome in [0, 6] {
        seeds.push(script(XRC, &[post(0, 0), packet(0xb1, 0, 2, 0, syndrome)]));
    }
    seeds.push(script(2, &[post(8, 0), post(6, 0)]));
    seeds
}
