// SPDX-License-Identifier: GPL-2.0

//! Runs the flows of a row. An end's peer differs in the low bit of its index, and the even ask.

use super::{
    host::{Frames, StreamHost},
    path::{Fate, Port},
    Row,
};
use crate::{
    endpoint::{number, request, Config, Vectors},
    goodput::Verb,
    MILLISECOND,
};
use fastrand::Rng;
use protocol::{
    transport::{
        Arrival, Attributes, Instant, Operation, Progress, QueuePair, Remote, ReplySlot, SendSlot,
        Service, State, Tuning,
    },
    wire::{Packet, Position, Run},
};
use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

/// The Ethernet, IPv4 and UDP headers and the ICRC.
const FRAMING: u64 = 14 + 20 + 8 + 4;

/// The packets that a pass takes, and that it sends, as in the driver.
const BUDGET: u32 = 128;

/// The bytes that reach the bottleneck at the same moment, at most: a GSO skb.
const BATCH: u32 = 64 << 10;

/// How often the queue is looked at, in a measurement.
const SAMPLES: u64 = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    /// The percentage of the link that carried packets for the first time.
    pub filled: f64,
    /// What the slowest flow got, as a part of an equal share.
    pub least_share: f64,
    /// The percentage of all packets that were sent again, from the start.
    pub resent: f64,
    /// The wait in the queue that 99% of the time was not exceeded.
    pub queue_ms: f64,
    pub failed: usize,
}

struct End {
    qp: QueuePair<Vectors>,
    host: StreamHost,
    /// Packets, and whether they are marked.
    inbox: VecDeque<(Frames, bool)>,
    /// What it has sent that has yet to reach the bottleneck, and when that will.
    leaving: VecDeque<(u64, Frames)>,
    /// When its next pass is due.
    due: Option<u64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Leave(usize),
    Pass(usize),
}

struct Flight {
    arrival: u64,
    to: usize,
    packet: Frames,
    is_marked: bool,
}

struct Simulation<'a> {
    row: &'a Row,
    ends: Vec<End>,
    /// Each for one direction, as are the flights.
    ports: [Port; 2],
    flights: [VecDeque<Flight>; 2],
    events: BinaryHeap<Reverse<(u64, Event)>>,
    busy_until: Vec<u64>,
    buffers: Vec<Vec<u8>>,
    now: u64,
    rng: Rng,
}

/// Streams for the row's time to warm up, and then measures.
pub fn measure(row: &Row, verb: Verb, seed: u64) -> Measurement {
    let mut simulation = Simulation::new(row, verb, seed);
    let period = row.warm_up..row.warm_up + row.duration;
    simulation.run_until(period.start);
    let before: Vec<_> = simulation.completed().collect();
    let mut waits: Vec<_> = (1..=SAMPLES)
        .map(|sample| {
            let time = period.start + row.duration * sample / SAMPLES;
            simulation.run_until(time);
            simulation.ports[usize::from(verb == Verb::Read)].wait(time)
        })
        .collect();
    waits.sort_unstable();

    let messages = simulation.completed().zip(before);
    let messages: Vec<_> = messages.map(|(now, before)| now - before).collect();
    let total = messages.iter().sum::<u64>() as f64;
    let on_the_wire =
        u64::from(row.mtu.packets(row.message)) * (12 + FRAMING) + u64::from(row.message);
    let hosts = || simulation.ends.iter().map(|end| &end.host);
    let sum = |count: fn(&StreamHost) -> u64| hosts().map(count).sum::<u64>() as f64;
    Measurement {
        filled: 100.0 * total * on_the_wire as f64 / row.path.capacity(period),
        least_share: *messages.iter().min().unwrap() as f64 * row.flows as f64 / total,
        resent: 100.0 * sum(|host| host.resent) / sum(|host| host.sent),
        queue_ms: waits[waits.len() * 99 / 100] as f64 / MILLISECOND as f64,
        failed: hosts().filter(|host| host.has_failed).count(),
    }
}

impl End {
    fn new(index: usize, row: &Row, verb: Verb, rng: &mut Rng) -> Self {
        let tuning = Tuning {
            clock_offset: rng.u32(..=row.clock_error),
            ..Tuning::LINUX
        };
        let sends = vec![SendSlot::default(); row.posted];
        let replies = vec![ReplySlot::default(); ReplySlot::count_for(row.read_depth)];
        let mut qp = QueuePair::new(Service::Reliable, number(index), tuning, sends, replies);
        *qp.attributes_mut() = Attributes {
            peer: number(index ^ 1),
            path_mtu: row.mtu,
            max_rd_atomic: row.read_depth,
            ..Config::default().attributes
        };
        let mut host = StreamHost::default();
        qp.move_to(State::ReadyToSend, false, &mut host);
        let remote = Remote {
            rkey: 0,
            address: 0,
        };
        let operation = match verb {
            Verb::Write => Operation::Write(remote, None),
            Verb::Read => Operation::Read(remote),
        };
        let asks = index & 1 == 0;
        host.request = asks.then(|| request(operation, row.message));
        if asks || !row.go_back_peer {
            host.hold_limit = tuning.hold as usize;
        }
        Self {
            qp,
            host,
            inbox: VecDeque::new(),
            leaving: VecDeque::new(),
            due: None,
        }
    }
}

impl<'a> Simulation<'a> {
    fn new(row: &'a Row, verb: Verb, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut simulation = Self {
            row,
            ends: (0..2 * row.flows)
                .map(|index| End::new(index, row, verb, &mut rng))
                .collect(),
            ports: Default::default(),
            flights: Default::default(),
            events: BinaryHeap::new(),
            busy_until: vec![0; row.cpu.count],
            buffers: vec![Vec::new(); BUDGET as usize],
            now: 0,
            rng,
        };
        for flow in 0..row.flows {
            simulation.wake(2 * flow, flow as u64 * row.stagger);
        }
        simulation
    }

    fn completed(&self) -> impl Iterator<Item = u64> + '_ {
        self.ends.iter().step_by(2).map(|end| end.host.completed)
    }

    /// Gives an end a pass soon after `time`, unless it has an earlier one.
    fn wake(&mut self, index: usize, time: u64) {
        let latency = self.row.cpu.wake_up;
        if self.ends[index]
            .due
            .is_none_or(|due| due > time + 2 * latency)
        {
            let latency = self.rng.u64(latency..=2 * latency);
            self.schedule(index, time + latency);
        }
    }

    fn schedule(&mut self, index: usize, time: u64) {
        self.ends[index].due = Some(time);
        self.events.push(Reverse((time, Event::Pass(index))));
    }

    fn run_until(&mut self, limit: u64) {
        loop {
            let event = self.events.peek().map_or(u64::MAX, |event| event.0 .0);
            let arrival =
                |side: usize| self.flights[side].front().map_or(u64::MAX, |it| it.arrival);
            let side = usize::from(arrival(1) < arrival(0));
            let arrival = arrival(side);
            if event.min(arrival) > limit {
                return;
            }
            self.now = event.min(arrival);
            if arrival <= event {
                let flight = self.flights[side].pop_front().unwrap();
                self.deliver(flight.to, flight.packet, flight.is_marked);
                continue;
            }
            match self.events.pop().unwrap().0 .1 {
                Event::Leave(index) => self.leave(index),
                Event::Pass(index) if self.ends[index].due == Some(self.now) => self.pass(index),
                Event::Pass(_) => {}
            }
        }
    }

    /// Adds a packet to an inbox, and to the run at its end if it goes on from there.
    fn deliver(&mut self, to: usize, packet: Frames, is_marked: bool) {
        let inbox = &mut self.ends[to].inbox;
        let goes_on = |(run, was_marked): &&mut (Frames, bool)| {
            let (first, next) = (&run.header, &packet.header);
            (first.code, first.psn.plus(run.count), *was_marked) == (next.code, next.psn, is_marked)
                && first.code.position() == Position::Middle
                && !first.ack_request
                && run.count < BUDGET
        };
        match inbox.back_mut().filter(goes_on) {
            Some((run, _)) => {
                run.count += 1;
                run.header.ack_request = packet.header.ack_request;
            }
            None => inbox.push_back((packet, is_marked)),
        }
        self.wake(to, self.now);
    }

    fn leave(&mut self, from: usize) {
        let now = self.now;
        while let Some(&(_, packet)) = self.ends[from].leaving.front().filter(|it| it.0 <= now) {
            self.ends[from].leaving.pop_front();
            let bytes = packet.each_len() as u64 + FRAMING;
            match self.ports[from & 1].carry(&self.row.path, bytes, now, &mut self.rng) {
                Fate::Lost => {}
                Fate::Overtakes => self.deliver(from ^ 1, packet, false),
                Fate::Arrives { time, is_marked } => self.flights[from & 1].push_back(Flight {
                    arrival: time,
                    to: from ^ 1,
                    packet,
                    is_marked,
                }),
            }
        }
    }

    fn pass(&mut self, index: usize) {
        let (cpu, now) = (self.row.cpu, self.now);
        let core = index % cpu.count;
        if self.busy_until[core] > now {
            // Chance decides among those that wait.
            let turn = self.busy_until[core] + self.rng.u64(..=cpu.per_pass / 4);
            return self.schedule(index, turn);
        }
        let mut clock = now + cpu.per_pass + self.receive(index);
        let end = &mut self.ends[index];
        let progress = end.qp.pass(Instant(now), BUDGET, &mut end.host);

        let (runs, mut batch, mut bytes) = (end.host.outbox.drain(..), Vec::new(), 0);
        let mut packets = runs
            .flat_map(|run| (0..run.count).map(move |index| run.nth(index)))
            .peekable();
        while let Some(packet) = packets.next() {
            clock += cpu.cost(&packet);
            bytes += packet.payload_len;
            batch.push(packet);
            if bytes >= BATCH || packets.peek().is_none() {
                end.leaving.extend(batch.drain(..).map(|it| (clock, it)));
                self.events.push(Reverse((clock, Event::Leave(index))));
                bytes = 0;
            }
        }
        drop(packets);

        self.busy_until[core] = clock;
        end.due = None;
        if progress == Progress::More || !end.inbox.is_empty() {
            self.schedule(index, clock);
        } else if let Some(deadline) = end.qp.deadline() {
            self.wake(index, deadline.0);
        }
    }

    /// Hands an end a budget's worth of its inbox, and returns how long that takes.
    fn receive(&mut self, index: usize) -> u64 {
        let (end, mut taken, mut time) = (&mut self.ends[index], 0, 0);
        while taken < BUDGET {
            let Some((run, is_congested)) = end.inbox.pop_front() else {
                break;
            };
            taken += run.count;
            time += self.row.cpu.cost(&run);
            let buffers = &mut self.buffers[..run.count as usize];
            for (buffer, index) in buffers.iter_mut().zip(0..) {
                run.nth(index).emit(buffer);
            }
            let followers: Vec<&[u8]> = buffers[1..].iter().map(Vec::as_slice).collect();
            let run = Run {
                first: &Packet::parse(&buffers[0]).expect("a packet is malformed"),
                followers: &followers,
            };
            let arrival = Arrival {
                is_congested,
                may_have_overtaken: false,
            };
            let received = end
                .qp
                .receive(run, arrival, Instant(self.now), &mut end.host);
            received.expect("no page is absent");
        }
        time
    }
}
