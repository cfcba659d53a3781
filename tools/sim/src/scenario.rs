// SPDX-License-Identifier: GPL-2.0

//! One seed's world: random settings, a random network and random workloads, run to the end.
//!
//! Some scenarios reset and rejoin their queue pairs. The model then knows only the new requests,
//! so it fails if a stray packet of the old connection has any effect.

use crate::{
    endpoint::SHORTAGES,
    model::{Licence, Program},
    settings::{pick, Ending, Reset, Settings, AMPLE_HOLD},
    workload::Workload,
    world::{Traced, World},
    MICROSECOND, MILLISECOND, SECOND,
};
use fastrand::Rng;
use protocol::{
    transport::{Counter, Event, Role, State},
    wire::Psn,
};
use std::panic;

/// The virtual time, and the turns, after which a scenario has stalled.
const TIME_LIMIT: u64 = 3600 * SECOND;
const TURN_LIMIT: u64 = 3_000_000;

/// The scenarios of the seeds from this one on are of XRC, and those below of the other services.
pub const FIRST_XRC_SEED: u64 = 1 << 40;

/// The sum of each counter over the endpoints of a scenario, in the order of [`Counter::ALL`].
pub type Totals = [u64; Counter::ALL.len()];

/// Runs the scenario of `seed`. A failure has been printed, and the error says how to replay it.
pub fn run(seed: u64) -> Result<Totals, String> {
    panic::catch_unwind(|| Scenario::new(seed, false).run()).map_err(|_| {
        format!("seed {seed} failed; to replay it: cargo run --release --bin soak 1 {seed}")
    })
}

/// Runs the scenario of `seed`, and prints its settings and each of its packets.
pub fn replay(seed: u64) {
    Scenario::new(seed, true).run();
}

struct Scenario {
    settings: Settings,
    world: World,
    /// The programs of the current connections.
    programs: Vec<Program>,
    /// How often each endpoint has entered SQD.
    drains: Vec<usize>,
    longest_pause: u64,
    turns: u64,
    /// The reset that will end the current connections, and the turn of an abrupt one.
    reset: Option<Reset>,
    reset_turn: u64,
    verbose: bool,
    rng: Rng,
}

impl Scenario {
    fn new(seed: u64, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let settings = Settings::random(seed >= FIRST_XRC_SEED, &mut rng);
        let mut world = settings.world(&mut rng);
        let some = rng.u64(..);
        SHORTAGES.set(pick(&mut rng, &[0, 0, 0, some, u64::MAX]));
        if verbose {
            println!("{settings:#?}");
            world.lose = Box::new(|packet| {
                print(packet);
                false
            });
        }
        Self {
            settings,
            world,
            programs: Vec::new(),
            drains: Vec::new(),
            longest_pause: pick(&mut rng, &[MICROSECOND, 200 * MICROSECOND, 3 * MILLISECOND]),
            turns: 0,
            reset: None,
            reset_turn: 0,
            verbose,
            rng,
        }
    }

    fn run(mut self) -> Totals {
        let mut resets = self.settings.resets.clone().into_iter();
        self.write_programs(resets.next());
        while let Some(reset) = self.reset {
            let began_alone = self.world.in_flight() == 0;
            self.run_programs();
            if reset == Reset::Drained {
                self.check_drained(began_alone);
            }
            self.write_programs(resets.next());
            self.rejoin();
        }
        self.run_programs();
        self.check_end();
        let hosts = || self.world.endpoints.iter().map(|endpoint| &endpoint.host);
        Counter::ALL.map(|counter| hosts().map(|host| host.counter(counter)).sum())
    }

    /// Whether every packet reaches its queue pair, once and in order.
    fn loses_nothing(&self) -> bool {
        let mut endpoints = self.world.endpoints.iter();
        self.settings.network.is_perfect() && endpoints.all(|it| it.host.fault_chance == 0.0)
    }

    /// Writes the programs of connections that `reset` will end, for the memory as it is now.
    fn write_programs(&mut self, reset: Option<Reset>) {
        let Settings { config, ending, .. } = self.settings;
        let reliable = config.service.is_reliable();
        let lossless = self.loses_nothing();
        let licence = Licence {
            unreliable: !reliable && !lossless,
            unacknowledged: !reliable,
            failure: ending != Ending::Success,
        };
        let (endpoints, rng) = (&self.world.endpoints, &mut self.rng);
        self.programs = (0..endpoints.len())
            .map(|index| {
                let (own, peer) = (&endpoints[index], &endpoints[index ^ 1]);
                // A strict responder reads memory only as it sends, which the rules allow.
                let reads_are_ordered = lossless && !peer.is_strict();
                let mut workload =
                    Workload::new(index, &config, &peer.host.memory, reads_are_ordered);
                let most = match reset {
                    _ if own.qp.attributes().role == Role::Target => 0,
                    None => pick(rng, &[0, 8, 30, 30, 30, 60, 60, 200]),
                    Some(_) => pick(rng, &[1, 8, 30]),
                };
                let count = rng.usize(..=most);
                let bad = (ending == Ending::BadRequest).then(|| rng.usize(..=count));
                for step in 0..count {
                    if bad == Some(step) {
                        workload.add_failure(rng);
                    }
                    workload.add(&own.host.memory, rng);
                }
                Program::new(workload, licence)
            })
            .collect();
        self.drains = vec![0; endpoints.len()];
        self.reset = reset;
        self.reset_turn = self.turns + rng.u64(2..40);
    }

    /// Resets every queue pair at once, and joins them again with the same PSNs or others.
    fn rejoin(&mut self) {
        let first_psn = &mut self.settings.config.first_psn;
        *first_psn = match self.rng.u8(..8) {
            0 => Psn::new(self.rng.u32(..)),
            1..=3 => first_psn.plus(self.rng.i32(-20..40) as u32),
            _ => *first_psn,
        };
        if self.verbose {
            println!("{:>12} ns: rejoined at PSN {first_psn}", self.world.now);
        }
        for (index, program) in self.programs.iter().enumerate() {
            self.world
                .rejoin(index, *first_psn, program.workload.psns());
        }
    }

    /// Runs until the reset is due, or else until nothing more happens.
    fn run_programs(&mut self) {
        let indices = 0..self.programs.len();
        if !self.settings.config.service.is_reliable() {
            // Nothing makes an unreliable message wait for its receive.
            indices
                .clone()
                .for_each(|index| self.post(index, 0, usize::MAX));
        }
        while !indices.clone().all(|index| self.has_posted_all(index)) {
            self.act();
            let until = self.world.now + self.rng.u64(..=self.longest_pause);
            self.run_until(until);
            if self.is_reset_due() {
                return;
            }
            self.world.now = self.world.now.max(until);
        }
        self.run_until(self.world.now + TIME_LIMIT);
        indices.for_each(|index| self.resume(index));
        self.run_until(self.world.now + TIME_LIMIT);
    }

    fn is_reset_due(&self) -> bool {
        match self.reset {
            None => false,
            Some(Reset::Abrupt) => self.turns >= self.reset_turn,
            Some(Reset::Drained) => self.programs.iter().all(Program::has_completed_all),
        }
    }

    /// Checks connections whose last request has just completed.
    fn check_drained(&self, began_alone: bool) {
        let host = |index: usize| &self.world.endpoints[index].host;
        for (index, program) in self.programs.iter().enumerate() {
            program.check_work(host(index), host(index ^ 1));
        }
        // A stray draws a NAK, and so a repeat, just as a loss does. So does a request that has to
        // wait for a READ, if there is no room to hold it.
        let mut endpoints = self.world.endpoints.iter();
        let holds_all = endpoints.all(|endpoint| endpoint.host.hold_limit >= AMPLE_HOLD);
        if began_alone && holds_all && self.loses_nothing() {
            assert_eq!(
                self.world.in_flight(),
                0,
                "packets outlive a drained connection"
            );
        }
    }

    fn check_end(&self) {
        assert!(self.world.is_idle(), "the world does not come to rest");
        let host = |index: usize| &self.world.endpoints[index].host;
        for (index, program) in self.programs.iter().enumerate() {
            program.check_work(host(index), host(index ^ 1));
            assert_eq!(host(index).held_packets(), 0, "packets are still held");
            if self.settings.ending == Ending::Success {
                let drained = vec![Event::SendQueueDrained; self.drains[index]];
                assert_eq!(host(index).events, drained);
            }
        }
    }

    fn has_posted_all(&self, index: usize) -> bool {
        self.programs[index].has_posted_all(&self.programs[index ^ 1].workload)
    }

    /// Does what a user might do next.
    fn act(&mut self) {
        let index = self.rng.usize(..self.programs.len());
        let endpoint = &self.world.endpoints[index];
        let can_drain = endpoint.state() == State::ReadyToSend && !endpoint.is_strict();
        match (self.rng.u8(..32), self.settings.ending) {
            (0, _) if can_drain => {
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

    fn run_until(&mut self, limit: u64) {
        while !self.is_reset_due() {
            let Some(index) = self.world.step(limit) else {
                break;
            };
            self.turns += 1;
            assert!(self.turns < TURN_LIMIT, "the endpoints are busy for ever");
            let (program, peer_program) = both(&mut self.programs, index);
            let (endpoint, peer) = both(&mut self.world.endpoints, index);
            program.check_sends(&mut endpoint.host, &peer.host);
            program.check_receives(&mut endpoint.host, &peer_program.workload);
        }
    }
}

fn print(packet: &Traced) {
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
