// SPDX-License-Identifier: GPL-2.0

//! One seed's world: random settings, a random network and random workloads, run to the end.

use crate::{
    endpoint::Config,
    link::{Bottleneck, Network},
    model::{Licence, Program},
    workload::{Workload, EXPOSED, SOURCE},
    world::{Cpu, World},
    MICROSECOND, MILLISECOND, SECOND,
};
use fastrand::Rng;
use protocol::{
    transport::{Counter, Event, Service, State},
    wire::{Mtu, Psn},
};
use std::panic;

/// The virtual time, and the turns, after which a scenario has stalled.
const TIME_LIMIT: u64 = 3600 * SECOND;
const TURN_LIMIT: u64 = 3_000_000;

/// The sum of each counter over the endpoints of a scenario, in the order of [`Counter::ALL`].
pub type Totals = [u64; Counter::ALL.len()];

/// Runs the scenario of `seed`. A failure has been printed, and the error says how to replay it.
pub fn run(seed: u64) -> Result<Totals, String> {
    panic::catch_unwind(|| Scenario::new(seed).run(false)).map_err(|_| {
        format!("seed {seed} failed; to replay it: cargo run --release --bin soak 1 {seed}")
    })
}

/// Runs the scenario of `seed`, and prints its settings and each of its packets.
pub fn replay(seed: u64) {
    Scenario::new(seed).run(true);
}

/// How a scenario's connections end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    Success,
    BadRequest,
    MovedToError,
    CutForGood,
}

struct Scenario {
    config: Config,
    world: World,
    programs: Vec<Program>,
    ending: Ending,
    /// How often each endpoint has entered SQD.
    drains: Vec<usize>,
    rng: Rng,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_network(rng: &mut Rng) -> Network {
    let delay = pick(rng, &[0, 20 * MICROSECOND, MILLISECOND, 10 * MILLISECOND]);
    if rng.u8(..8) == 0 {
        return Network {
            delay,
            ..Network::default()
        };
    }
    let cut = rng.u64(..10 * MILLISECOND);
    Network {
        loss: pick(rng, &[0.0, 0.01, 0.05, 0.2]),
        duplication: pick(rng, &[0.0, 0.0, 0.02, 0.2]),
        skips_delay: pick(rng, &[0.0, 0.0, 0.05]),
        delay,
        jitter: pick(rng, &[0, 0, 10 * MICROSECOND, 3 * MILLISECOND]),
        bottleneck: (rng.u8(..6) == 0).then(|| Bottleneck {
            bits_per_second: 100_000_000,
            burst: 5000,
            limit: rng.usize(5000..20_000),
            mark_above: rng.bool().then_some(2000),
            local: rng.bool(),
        }),
        cut: cut..cut + pick(rng, &[0, 0, MILLISECOND, 150 * MILLISECOND]),
    }
}

fn random_config(network: &Network, rng: &mut Rng) -> Config {
    let mut config = Config {
        service: match rng.u8(..12) {
            0 => Service::Datagram,
            1 => Service::Unreliable,
            _ => Service::Reliable,
        },
        send_slots: pick(rng, &[1, 2, 3, 7, 32, 256]),
        reply_slots: pick(rng, &[1, 2, 3, 16, 128]),
        memory_size: SOURCE.end,
        first_psn: Psn::new(if rng.bool() {
            rng.u32(..)
        } else {
            rng.u32(..100).wrapping_neg()
        }),
        ..Config::default()
    };
    let attributes = &mut config.attributes;
    attributes.path_mtu = Mtu::from_ib(pick(rng, &[1, 1, 1, 2, 3, 5])).unwrap();
    attributes.max_rd_atomic = rng.u8(1..=config.reply_slots as u8);
    attributes.min_rnr_timer = rng.u8(8..16);
    // Enough tries that chance does not use them up in many millions of seeds.
    attributes.timeout = if network.loss > 0.01 {
        pick(rng, &[0, 21])
    } else {
        pick(rng, &[14, 16])
    };
    config
}

impl Scenario {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let network = random_network(&mut rng);
        let mut config = random_config(&network, &mut rng);
        let reliable = config.service == Service::Reliable;
        let ending = match rng.u8(..16) {
            0 if reliable => Ending::BadRequest,
            1 if reliable => Ending::CutForGood,
            2 => Ending::MovedToError,
            _ => Ending::Success,
        };
        if ending != Ending::Success {
            config.attributes.timeout = 14;
        }

        let pairs = pick(&mut rng, &[1, 1, 1, 1, 1, 1, 1, 2]);
        let mut world = World::new(pairs, &config, network.clone(), rng.u64(..));
        world.budget = pick(&mut rng, &[1, 3, 64, 64]);
        world.cpu = Cpu {
            per_run: MICROSECOND,
            per_packet: pick(&mut rng, &[0, 10 * MICROSECOND]),
            shared: rng.bool(),
            ..Cpu::default()
        };
        let mut faults = false;
        for endpoint in &mut world.endpoints {
            let host = &mut endpoint.host;
            host.exposed = EXPOSED;
            host.hold_limit = pick(&mut rng, &[0, 4, 1024, 1024]);
            host.full_chance = pick(&mut rng, &[0.0, 0.0, 0.0, 0.05]);
            host.fault_chance = pick(&mut rng, &[0.0, 0.0, 0.0, 0.05]);
            faults |= host.fault_chance > 0.0;
        }

        let perfect = network.loss + network.duplication + network.skips_delay == 0.0
            && network.jitter == 0
            && network.bottleneck.is_none()
            && network.cut.is_empty();
        let licence = Licence {
            unreliable: !reliable && (faults || !perfect),
            unacknowledged: !reliable,
            failure: ending != Ending::Success,
        };
        let programs = (0..2 * pairs)
            .map(|index| {
                let memory = |index: usize| &world.endpoints[index].host.memory;
                let mut workload = Workload::new(index, &config, memory(index ^ 1));
                let most = pick(&mut rng, &[0, 8, 30, 30, 30, 60, 60, 200]);
                let count = rng.usize(..=most);
                let bad = (ending == Ending::BadRequest).then(|| rng.usize(..=count));
                for step in 0..count {
                    if bad == Some(step) {
                        workload.add_failure(&mut rng);
                    }
                    workload.add(memory(index), &mut rng);
                }
                Program::new(workload, licence)
            })
            .collect();
        Self {
            config,
            drains: vec![0; 2 * pairs],
            world,
            programs,
            ending,
            rng,
        }
    }

    fn run(mut self, verbose: bool) -> Totals {
        if verbose {
            println!(
                "{:#?}\n{:#?}\n{:?}",
                self.config, self.world.network, self.ending
            );
            self.world.lose = Box::new(|packet| {
                let header = &packet.header;
                println!(
                    "{:>12} ns, from {}: PSN {} {:?} {:?}, length {}, AckReq {}, {:?}",
                    packet.time,
                    packet.from,
                    header.psn,
                    header.code.kind(),
                    header.code.position(),
                    (header.length as usize).max(packet.payload_len),
                    header.ack_request,
                    header.syndrome,
                );
                false
            });
        }
        let indices = 0..self.programs.len();
        if self.config.service != Service::Reliable {
            // Nothing makes an unreliable message wait for its receive.
            indices
                .clone()
                .for_each(|index| self.post(index, 0, usize::MAX));
        }

        let mut turns = 0;
        let longest_pause = pick(
            &mut self.rng,
            &[MICROSECOND, 200 * MICROSECOND, 3 * MILLISECOND],
        );
        while !indices.clone().all(|index| self.has_posted_all(index)) {
            self.act();
            let until = self.world.now + self.rng.u64(..=longest_pause);
            self.run_until(until, &mut turns);
            self.world.now = self.world.now.max(until);
        }
        self.run_until(TIME_LIMIT, &mut turns);
        for index in indices.clone() {
            self.resume(index);
        }
        self.run_until(2 * TIME_LIMIT, &mut turns);
        assert!(self.world.is_idle(), "the world does not come to rest");

        let host = |index: usize| &self.world.endpoints[index].host;
        for index in indices.clone() {
            self.programs[index].check_end(host(index), host(index ^ 1));
            if self.ending == Ending::Success {
                let drained = vec![Event::SendQueueDrained; self.drains[index]];
                assert_eq!(host(index).events, drained);
            }
        }
        Counter::ALL.map(|counter| {
            indices
                .clone()
                .map(|index| host(index).counter(counter))
                .sum()
        })
    }

    fn has_posted_all(&self, index: usize) -> bool {
        self.programs[index].has_posted_all(&self.programs[index ^ 1].workload)
    }

    /// Does what a user might do next.
    fn act(&mut self) {
        let index = self.rng.usize(..self.programs.len());
        let ready = self.world.endpoints[index].qp.state() == State::ReadyToSend;
        match (self.rng.u8(..32), self.ending) {
            (0, _) if ready => {
                self.drains[index] += 1;
                self.world.ring(index).move_to(State::SendQueueDrain);
            }
            (1..=6, _) => self.resume(index),
            (7..=9, Ending::MovedToError) => self.world.ring(index).move_to(State::Error),
            (7..=9, Ending::CutForGood) => self.world.network.cut = 0..u64::MAX,
            _ => {
                let (sends, receives) = (self.rng.usize(..40), self.rng.usize(..20));
                self.post(index, sends, receives);
            }
        }
    }

    /// Takes an endpoint back from SQD to RTS, if it has drained.
    fn resume(&mut self, index: usize) {
        let qp = &self.world.endpoints[index].qp;
        if qp.state() == State::SendQueueDrain && !qp.is_draining() {
            self.world.ring(index).move_to(State::ReadyToSend);
        }
    }

    fn post(&mut self, index: usize, sends: usize, receives: usize) {
        let (program, peer) = both(&mut self.programs, index);
        let endpoint = self.world.ring(index);
        program.post_receives(endpoint, &peer.workload, receives);
        program.post_sends(endpoint, sends);
    }

    fn run_until(&mut self, limit: u64, turns: &mut u64) {
        while let Some(index) = self.world.step(limit) {
            *turns += 1;
            assert!(*turns < TURN_LIMIT, "the endpoints are busy for ever");
            let (program, peer_program) = both(&mut self.programs, index);
            let (endpoint, peer) = both(&mut self.world.endpoints, index);
            program.check_sends(&mut endpoint.host, &peer.host);
            program.check_receives(&mut endpoint.host, &peer_program.workload);
        }
    }
}

/// What belongs to the endpoint at `index`, and to its peer.
fn both<T>(items: &mut [T], index: usize) -> (&mut T, &mut T) {
    let [even, odd] = items[index & !1..].first_chunk_mut().unwrap();
    if index & 1 == 0 {
        (even, odd)
    } else {
        (odd, even)
    }
}
