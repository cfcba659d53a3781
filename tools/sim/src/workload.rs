// SPDX-License-Identifier: GPL-2.0

//! Random requests for one endpoint, each with the result that it must have.
//!
//! The results come from doing the requests one after another to a copy of the peer's memory.

use crate::{
    endpoint::{number, Config, QKEY},
    host::{apply, rkey_in, Effects, DISPOSABLE_KEYS, RKEY, ROUTE_HEADER, SRQS},
    settings::pick,
};
use fastrand::Rng;
use protocol::transport::{
    Atomic, Extra, Flush, Operation, ReceiveCompletion, Remote, SendWqe, Service, Status,
};
use protocol::wire::Srqn;
use std::ops::Range;

/// What the peer may reach. It is small, so that requests overlap.
pub(crate) const EXPOSED: Range<usize> = 0..12 * 1024;

/// What is sent. Nothing writes to it. Buffers for results and receives are added after it.
pub(crate) const SOURCE: Range<usize> = EXPOSED.end..2 * EXPOSED.end;

/// A message that consumes a receive.
pub(crate) struct Delivery {
    pub(crate) srq: Srqn,
    pub(crate) completion: ReceiveCompletion,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) struct Step {
    pub(crate) request: SendWqe,
    pub(crate) srq: Srqn,
    /// Where its payload comes from, if it has one.
    pub(crate) source: usize,
    /// What it must leave in its own buffer.
    pub(crate) result: Option<Vec<u8>>,
    /// All that has been done to the peer by the time that it completes.
    pub(crate) effects: Effects,
    /// The status with which it fails, if it is made to.
    pub(crate) fails: Option<Status>,
}

pub(crate) struct Workload {
    pub(crate) steps: Vec<Step>,
    pub(crate) deliveries: Vec<Delivery>,
    /// The peer's exposed memory, after every step that does not fail.
    pub(crate) remote: Vec<u8>,
    effects: Effects,
    /// What READs since the last fence may still be reading.
    reading: Vec<Range<usize>>,
    /// A READ sees the memory as it was, even if a later request changes it with no fence.
    reads_are_ordered: bool,
    /// The SRQ of the request that is being added.
    srq: Srqn,
    index: usize,
    config: Config,
}

impl Workload {
    pub(crate) fn new(
        index: usize,
        config: &Config,
        peer_memory: &[u8],
        reads_are_ordered: bool,
    ) -> Self {
        Self {
            steps: Vec::new(),
            deliveries: Vec::new(),
            remote: peer_memory[EXPOSED].to_vec(),
            effects: Effects::default(),
            reading: Vec::new(),
            reads_are_ordered,
            srq: Srqn::default(),
            index,
            config: *config,
        }
    }

    /// The PSNs that its requests take on a connection.
    pub(crate) fn psns(&self) -> u32 {
        let psns = |step: &Step| match step.request.operation {
            Operation::Local { .. } | Operation::Invalid(_) | Operation::Doomed(_) => 0,
            Operation::Flush(..) => 1,
            _ => self.config.attributes.path_mtu.packets(step.request.length),
        };
        self.steps.iter().map(psns).sum()
    }

    /// Adds a request that succeeds.
    pub(crate) fn add(&mut self, memory: &[u8], rng: &mut Rng) {
        self.choose_srq(rng);
        let mut request = self.choose(rng);
        let length = request.length as usize;
        let source = rng.usize(SOURCE.start..=SOURCE.end - length);
        let payload = &memory[source..source + length];
        let at = |remote: Remote| remote.address as usize..remote.address as usize + length;

        if let Operation::Write(remote, _)
        | Operation::Atomic(remote, _)
        | Operation::AtomicWrite(remote) = request.operation
        {
            // A READ that is repeated, or answered late, would return what this writes.
            let written = at(remote);
            let overlaps =
                |read: &Range<usize>| read.start < written.end && written.start < read.end;
            request.fenced |= !self.reads_are_ordered && self.reading.iter().any(overlaps);
        }
        if request.fenced {
            self.reading.clear();
        }

        let mut result = None;
        match request.operation {
            Operation::Send(extra) => self.deliver(&request, extra, payload.to_vec()),
            Operation::Datagram { immediate, .. } => {
                let extra = immediate.map_or(Extra::None, Extra::Immediate);
                self.deliver(&request, extra, [&ROUTE_HEADER, payload].concat());
            }
            Operation::Write(remote, immediate) => {
                self.remote[at(remote)].copy_from_slice(payload);
                self.effects.bytes_written += length as u64;
                if let Some(immediate) = immediate {
                    self.deliver(&request, Extra::Immediate(immediate), Vec::new());
                }
            }
            Operation::Read(remote) => {
                self.reading.push(at(remote));
                result = Some(self.remote[at(remote)].to_vec());
            }
            Operation::Atomic(remote, atomic) => {
                let word = self.remote[at(remote)].first_chunk_mut().unwrap();
                result = Some(apply(atomic, word).to_ne_bytes().to_vec());
                self.effects.operations += 1;
            }
            Operation::AtomicWrite(remote) => {
                self.remote[at(remote)].copy_from_slice(payload);
                self.effects.operations += 1;
            }
            Operation::Flush(..) => self.effects.operations += 1,
            Operation::Local { .. } | Operation::Invalid(_) | Operation::Doomed(_) => {}
        }
        self.steps.push(Step {
            request,
            srq: self.srq,
            source,
            result,
            effects: self.effects,
            fails: None,
        });
    }

    /// Adds a request that fails a reliable connection. Those after it only change the model.
    pub(crate) fn add_failure(&mut self, rng: &mut Rng) {
        self.choose_srq(rng);
        let is_xrc = self.config.service == Service::Extended;
        // For XRC it is right in the PD of another SRQ.
        let other = SRQS.into_iter().find(|&other| is_xrc && other != self.srq);
        let wrong = Remote {
            rkey: other.map_or(RKEY + 1, rkey_in),
            address: 0,
        };
        let (operation, status) = match rng.u8(..if is_xrc { 9 } else { 6 }) {
            6.. => {
                self.srq = Srqn::new(2);
                let operations = [
                    Operation::Send(Extra::None),
                    Operation::Write(wrong, None),
                    Operation::Read(wrong),
                ];
                (pick(rng, &operations), Status::RemoteInvalidRequest)
            }
            0 => (Operation::Write(wrong, None), Status::RemoteAccess),
            1 => (Operation::Read(wrong), Status::RemoteAccess),
            2 => (
                Operation::Atomic(wrong, Atomic::FetchAdd(1)),
                Status::RemoteAccess,
            ),
            3 => (Operation::Send(Extra::None), Status::LocalProtection),
            4 => (Operation::Local { invalidates: false }, Status::WindowBind),
            _ => (
                Operation::Invalid(Status::LocalOperation),
                Status::LocalOperation,
            ),
        };
        self.steps.push(Step {
            request: crate::endpoint::request(operation, 8),
            srq: self.srq,
            source: SOURCE.start,
            result: None,
            effects: self.effects,
            fails: Some(status),
        });
    }

    fn deliver(&mut self, request: &SendWqe, extra: Extra, bytes: Vec<u8>) {
        let written = matches!(request.operation, Operation::Write(..));
        let datagram = self.config.service == Service::Datagram;
        self.effects.receives += 1;
        self.deliveries.push(Delivery {
            srq: self.srq,
            completion: ReceiveCompletion {
                status: Status::Success,
                length: request.length.max(bytes.len() as u32),
                written,
                extra,
                solicited: request.solicited,
                source: datagram.then_some(number(self.index)),
            },
            bytes,
        });
    }

    fn choose_srq(&mut self, rng: &mut Rng) {
        if self.config.service == Service::Extended {
            self.srq = pick(rng, &SRQS);
        }
    }

    fn choose(&self, rng: &mut Rng) -> SendWqe {
        let mtu = self.config.attributes.path_mtu.bytes() as usize;
        let mut length = match rng.u8(..16) {
            _ if self.config.service == Service::Datagram => rng.usize(..=mtu),
            0 => 0,
            1 => rng.usize(..=EXPOSED.len()),
            2..=5 => (rng.usize(1..=2) * mtu + rng.usize(..3)) - 1,
            6..=9 => rng.usize(..=(6 * mtu).min(EXPOSED.len())),
            _ => rng.usize(1..=64),
        };
        let at = |address: usize| Remote {
            rkey: rkey_in(self.srq),
            address: address as u64,
        };
        let range = at(rng.usize(..=EXPOSED.len() - length));
        let word = 8 * rng.usize(..4);
        let immediate = rng.bool().then(|| rng.u32(..).to_be_bytes());

        let choices = match self.config.service {
            Service::Datagram => 0..1,
            Service::Unreliable => 1..8,
            Service::Reliable | Service::Extended => 1..17,
        };
        let operation = match rng.u8(choices) {
            0 => Operation::Datagram {
                destination: number(self.index ^ 1),
                qkey: if rng.bool() { QKEY } else { 1 << 31 },
                immediate,
            },
            1..=3 => Operation::Send(immediate.map_or(Extra::None, Extra::Immediate)),
            4..=6 => Operation::Write(range, immediate),
            7 => Operation::Local {
                invalidates: rng.u8(..4) == 0,
            },
            8 => Operation::Send(Extra::Invalidate(DISPOSABLE_KEYS + self.steps.len() as u32)),
            9..=12 => Operation::Read(range),
            13 => Operation::Atomic(at(word), Atomic::FetchAdd(rng.u64(..))),
            14 => {
                let current = u64::from_ne_bytes(*self.remote[word..].first_chunk().unwrap());
                let atomic = Atomic::CompareSwap {
                    compare: current ^ rng.u64(..2),
                    swap: rng.u64(..),
                };
                Operation::Atomic(at(word), atomic)
            }
            15 => Operation::AtomicWrite(at(word)),
            _ => {
                let flush = Flush {
                    placement: 1,
                    level: rng.u8(..2),
                };
                Operation::Flush(range, flush)
            }
        };
        if let Operation::Atomic(..) | Operation::AtomicWrite(_) = operation {
            length = 8;
        }
        SendWqe {
            operation,
            length: length as u32,
            signalled: rng.u8(..3) == 0,
            solicited: rng.u8(..4) == 0,
            fenced: rng.u8(..16) == 0,
        }
    }
}
