// SPDX-License-Identifier: GPL-2.0

//! Pairs of endpoints, on two machines joined by a network, in virtual time.

use crate::{
    endpoint::{Config, Endpoint},
    happens,
    link::{Link, Network},
    monitor::Monitor,
    stray::StrayFilter,
    MICROSECOND, SECOND,
};
use fastrand::Rng;
use protocol::{
    transport::{Instant, Progress, Stalled},
    wire::{Header, Packet, Psn, Template},
};
use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

/// How long it takes to fetch an absent page.
const FAULT_TIME: u64 = 30 * MICROSECOND;

/// What work costs a machine, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    pub per_run: u64,
    /// For each packet sent, and each received.
    pub per_packet: u64,
    /// For each run of packets of equal length that is sent, and so again for its receipt.
    pub per_batch: u64,
    /// Both machines use one CPU, as two namespaces on a veth pair mostly do.
    pub shared: bool,
    /// How often the CPU is taken away, and for how long at most.
    pub stalls_per_second: f64,
    pub longest_stall: u64,
}

/// A packet as it left an endpoint.
#[derive(Clone, Copy, Debug)]
pub struct Traced {
    pub time: u64,
    pub from: usize,
    pub header: Header,
    pub payload_len: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Flight {
    arrival: u64,
    serial: u64,
    to: usize,
    marked: bool,
    /// The connection that sent it, as [`Port::connection`] counts them.
    connection: u32,
    bytes: Vec<u8>,
}

/// What the driver would keep for an endpoint.
#[derive(Default)]
struct Port {
    inbox: VecDeque<Flight>,
    /// Since when it has had a reason to run, other than a timer.
    woken: Option<u64>,
    monitor: Monitor,
    /// How often it has rejoined its peer.
    connection: u32,
    /// For its own requests and the answers to them, once it has rejoined.
    strays: Option<StrayFilter>,
}

pub struct World {
    /// An endpoint's machine is the low bit of its index, and its peer differs in that bit.
    pub endpoints: Vec<Endpoint>,
    pub network: Network,
    pub cpu: Cpu,
    /// The most packets that an endpoint receives, and sends, in one turn.
    pub budget: u32,
    pub now: u64,
    /// Every packet sent, if it is `Some`.
    pub trace: Option<Vec<Traced>>,
    /// Chooses packets to lose.
    pub lose: Box<dyn FnMut(&Traced) -> bool>,
    /// Chooses how much later than the network would have it each packet arrives.
    pub delay: Box<dyn FnMut(&Traced) -> u64>,
    /// The network only delays a requester's packets, and their answers, until it has an RTT.
    pub(crate) spares_first_round_trip: bool,
    ports: Vec<Port>,
    links: [Link; 2],
    flights: BinaryHeap<Reverse<Flight>>,
    serial: u64,
    busy_until: [u64; 2],
    reliable: bool,
    rng: Rng,
}

impl World {
    pub fn new(pairs: usize, config: &Config, network: Network, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            endpoints: (0..2 * pairs)
                .map(|index| Endpoint::new(index, config, rng.u64(..)))
                .collect(),
            network,
            cpu: Cpu::default(),
            budget: 64,
            now: 0,
            trace: None,
            lose: Box::new(|_| false),
            delay: Box::new(|_| 0),
            spares_first_round_trip: false,
            ports: (0..2 * pairs).map(|_| Port::default()).collect(),
            links: Default::default(),
            flights: BinaryHeap::new(),
            serial: 0,
            busy_until: [0; 2],
            reliable: config.service.is_reliable(),
            rng,
        }
    }

    /// The endpoint at `index`, which gets a turn to see what was done to it.
    pub fn ring(&mut self, index: usize) -> &mut Endpoint {
        self.ports[index].woken.get_or_insert(self.now);
        &mut self.endpoints[index]
    }

    /// Resets an endpoint and connects it again, to send `psns` PSNs. Its peer must do so at once.
    ///
    /// Packets that are on their way still arrive, if a [`StrayFilter`] admits them.
    pub(crate) fn rejoin(&mut self, index: usize, first_psn: Psn, psns: u32) {
        self.ring(index).rejoin(first_psn);
        let port = &mut self.ports[index];
        port.monitor = Monitor::default();
        port.connection += 1;
        port.strays = Some(StrayFilter::new(first_psn, psns));
    }

    /// The packets that were sent, and have yet to reach their queue pairs.
    pub fn in_flight(&self) -> usize {
        let waiting = self.ports.iter().map(|port| port.inbox.len());
        self.flights.len() + waiting.sum::<usize>()
    }

    /// Gives one endpoint a turn and returns its index, or `None` if none is due by `limit`.
    pub fn step(&mut self, limit: u64) -> Option<usize> {
        loop {
            let turn = (0..self.ports.len())
                .filter_map(|index| self.due(index))
                .min();
            let horizon = turn.map_or(limit, |(start, ..)| start.min(limit));
            match self.flights.peek() {
                Some(Reverse(flight)) if flight.arrival <= horizon => {
                    let Reverse(flight) = self.flights.pop()?;
                    self.now = self.now.max(flight.arrival);
                    let port = &mut self.ports[flight.to];
                    port.woken.get_or_insert(flight.arrival);
                    port.inbox.push_back(flight);
                }
                _ => {
                    let (start, _, index) = turn.filter(|&(start, ..)| start <= limit)?;
                    self.now = self.now.max(start);
                    self.serve(index);
                    return Some(index);
                }
            }
        }
    }

    pub fn run_until(&mut self, limit: u64) {
        while self.step(limit).is_some() {}
        self.now = self.now.max(limit);
    }

    /// Runs until nothing more will happen, which must be within a minute.
    pub fn settle(&mut self) {
        let limit = self.now + 60 * SECOND;
        while self.step(limit).is_some() {}
        assert!(self.is_idle(), "the world does not come to rest");
    }

    pub fn is_idle(&self) -> bool {
        self.flights.is_empty() && (0..self.ports.len()).all(|index| self.due(index).is_none())
    }

    fn machine(&self, index: usize) -> usize {
        if self.cpu.shared {
            0
        } else {
            index & 1
        }
    }

    /// When an endpoint can run, and since when it has wanted to.
    fn due(&self, index: usize) -> Option<(u64, u64, usize)> {
        let timer = self.endpoints[index].deadline();
        let wanted = timer.into_iter().chain(self.ports[index].woken).min()?;
        Some((
            wanted.max(self.busy_until[self.machine(index)]),
            wanted,
            index,
        ))
    }

    fn serve(&mut self, index: usize) {
        let (now, cpu) = (self.now, self.cpu);
        let mut clock = now + cpu.per_run;

        let mut previous_size = 0;
        let mut budget = self.budget as usize;
        while budget > 0 {
            let Some(first) = self.ports[index].inbox.pop_front() else {
                break;
            };
            if !self.admits(&first) {
                budget -= 1;
                continue;
            }
            let mut run = self.run_from(first, budget);
            budget -= run.len();
            let packets: Vec<&[u8]> = run.iter().map(|flight| &flight.bytes[..]).collect();
            for packet in &packets {
                clock += cpu.cost(packet.len(), &mut previous_size);
            }
            let endpoint = &mut self.endpoints[index];
            if let Err(Stalled { taken }) =
                endpoint.receive_run(packets[0], &packets[1..], run[0].marked, now)
            {
                // The driver may present a stalled packet again, or drop it.
                let is_dropped = self.rng.u8(..4) == 0;
                for flight in run.drain(taken as usize + usize::from(is_dropped)..).rev() {
                    self.ports[index].inbox.push_front(flight);
                }
                budget = 0;
            }
            run.into_iter()
                .for_each(|flight| endpoint.host.recycle(flight.bytes));
        }
        let (endpoint, port) = (&mut self.endpoints[index], &self.ports[index]);
        let more = endpoint.run(now, self.budget) == Progress::More || !port.inbox.is_empty();
        let faulted = std::mem::take(&mut endpoint.host.faulted);

        let mut outbox = std::mem::take(&mut endpoint.host.outbox);
        let mut refused = false;
        previous_size = 0;
        for bytes in outbox.drain(..) {
            clock += cpu.cost(bytes.len(), &mut previous_size);
            refused |= self.send(index, bytes, clock);
        }
        let endpoint = &mut self.endpoints[index];
        endpoint.host.outbox = outbox;
        if refused && !endpoint.is_strict() {
            endpoint.qp.transmit_dropped(Instant(now));
        }

        let exposure = (clock - now) as f64 / SECOND as f64;
        if happens(&mut self.rng, exposure * cpu.stalls_per_second) {
            clock += self.rng.u64(..=cpu.longest_stall);
        }
        self.busy_until[self.machine(index)] = clock;
        self.ports[index].woken = match (faulted, more) {
            (true, _) => Some(clock + FAULT_TIME),
            (false, true) => Some(clock),
            (false, false) => None,
        };
    }

    /// `first`, and the packets in the inbox that make a run of at most `limit` with it.
    fn run_from(&mut self, first: Flight, limit: usize) -> Vec<Flight> {
        let port = &mut self.ports[first.to];
        let packet = Packet::parse(&first.bytes).expect("it was parsed when sent");
        // After a reconnection, `admits` has to see each packet.
        let mut template = Template::after(&packet).filter(|_| port.connection == 0);
        let mut run = vec![first];
        while let (Some(expected), Some(next), true) =
            (&mut template, port.inbox.front(), run.len() < limit)
        {
            let is_alike = (next.bytes.len(), next.marked) == (run[0].bytes.len(), run[0].marked);
            let Some(asks_for_ack) = expected.accept(&next.bytes).filter(|_| is_alike) else {
                break;
            };
            run.extend(port.inbox.pop_front());
            template.take_if(|_| asks_for_ack);
        }
        run
    }

    fn admits(&mut self, flight: &Flight) -> bool {
        let connection = self.ports[flight.to].connection;
        if connection == 0 {
            return true;
        }
        let header = Packet::parse(&flight.bytes)
            .expect("it was parsed when sent")
            .header;
        let requester = flight.to ^ usize::from(!header.code.is_response());
        let mtu = self.endpoints[flight.to].qp.attributes().path_mtu;
        let filter = self.ports[requester].strays.as_mut();
        filter.is_none_or(|filter| filter.admits(&header, flight.connection != connection, mtu))
    }

    /// Puts a packet on the network. Returns `true` if a local queue refuses it.
    fn send(&mut self, from: usize, mut bytes: Vec<u8>, time: u64) -> bool {
        let packet = Packet::parse(&bytes).expect("a malformed packet was sent");
        let traced = Traced {
            time,
            from,
            header: packet.header,
            payload_len: packet.payload.len(),
        };
        if let Some(trace) = &mut self.trace {
            trace.push(traced);
        }
        if traced.header.code.is_response() {
            // Hardware's ACK of a duplicate may name any PSN that it has executed.
            if !self.endpoints[from].is_strict() {
                self.ports[from ^ 1].monitor.response(&traced.header);
            }
        } else if self.reliable && !traced.header.is_congestion_notification() {
            let attributes = self.endpoints[from].qp.attributes();
            self.ports[from].monitor.request(&traced.header, attributes);
            if let Some(strays) = &mut self.ports[from].strays {
                strays.request_sent();
            }
        }
        if (self.lose)(&traced) {
            return false;
        }

        let requester = &self.endpoints[from ^ usize::from(traced.header.code.is_response())];
        let network = if self.spares_first_round_trip && requester.lacks_rtt() {
            &Network {
                delay: self.network.delay,
                ..Network::default()
            }
        } else {
            &self.network
        };
        let fate = self.links[from & 1].carry(network, bytes.len(), time, &mut self.rng);
        let delay = (self.delay)(&traced);
        let mut arrivals = fate.arrivals.into_iter().flatten().peekable();
        while let Some(arrival) = arrivals.next() {
            self.serial += 1;
            self.flights.push(Reverse(Flight {
                arrival: arrival + delay,
                serial: self.serial,
                to: from ^ 1,
                marked: fate.marked,
                connection: self.ports[from].connection,
                bytes: match arrivals.peek() {
                    Some(_) => bytes.clone(),
                    None => std::mem::take(&mut bytes),
                },
            }));
        }
        fate.refused
    }
}

impl Cpu {
    fn cost(&self, size: usize, previous_size: &mut usize) -> u64 {
        let new_batch = std::mem::replace(previous_size, size) != size;
        self.per_packet + if new_batch { self.per_batch } else { 0 }
    }
}
