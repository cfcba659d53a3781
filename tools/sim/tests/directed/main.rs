// SPDX-License-Identifier: GPL-2.0

//! Directed tests of two endpoints. Endpoint 0 sends the requests.

mod congestion;
mod crafted;
mod errors;
mod naks;
mod ordering;
mod paging;
mod ping_pong;
mod reconnects;
mod recovery;
mod states;
mod unreliable;
mod verbs;
mod xrc;

use protocol::{
    transport::{Extra, Operation, Remote, Service, Status},
    wire::{Kind, Psn},
};
use sim::{
    endpoint::{request, Config},
    host::{SimHost, RKEY},
    link::Network,
    world::{Traced, World},
    MICROSECOND,
};

const SEND: Operation = Operation::Send(Extra::None);
const WRITE: Operation = Operation::Write(at(0), None);
const READ: Operation = Operation::Read(at(0));

/// The first PSN and the MTU of the default [`Config`].
const FIRST: Psn = Psn::new(100);
const MTU: u32 = 1024;

const fn at(address: u64) -> Remote {
    Remote {
        rkey: RKEY,
        address,
    }
}

/// A traced pair on a clean link, with a round trip of about 100 µs.
fn pair_with(change: impl FnOnce(&mut Config)) -> World {
    let mut config = Config::default();
    change(&mut config);
    let network = Network {
        delay: 50 * MICROSECOND,
        ..Network::default()
    };
    let mut world = World::new(1, &config, network, 1);
    world.trace = Some(Vec::new());
    world
}

fn pair() -> World {
    pair_with(|_| {})
}

/// As [`pair_with`], after one packet has been answered: early packets are held, and the round trip
/// is known. The next PSN is [`FIRST`].
fn warm_pair_with(change: impl FnOnce(&mut Config)) -> World {
    let mut world = pair_with(|config| {
        config.first_psn = FIRST.previous();
        change(config);
    });
    world.post(WRITE, 0);
    assert_eq!(world.finish(), [Status::Success]);
    world.trace = Some(Vec::new());
    world
}

fn pair_of(service: Service) -> World {
    pair_with(|config| config.service = service)
}

trait Pair {
    fn host(&self, index: usize) -> &SimHost;
    /// Posts a request whose buffer is at the start of memory.
    fn post(&mut self, operation: Operation, length: u32);
    /// Posts a receive at the start of the responder's memory.
    fn post_receive(&mut self, length: u32);
    /// The packets of one kind that either end has sent.
    fn sent(&self, kind: Kind) -> Vec<Traced>;
    /// Settles, and takes the statuses of the requests that have completed.
    fn finish(&mut self) -> Vec<Status>;
    fn receive_statuses(&self) -> Vec<Status>;
    /// Loses one packet of `kind` for each entry, which counts PSNs from the first.
    fn lose_once(&mut self, kind: Kind, offsets: &[u32]);
    /// Whether the first bytes of both memories are equal.
    fn memories_agree(&self, length: u32) -> bool;
}

impl Pair for World {
    fn host(&self, index: usize) -> &SimHost {
        &self.endpoints[index].host
    }

    fn post(&mut self, operation: Operation, length: u32) {
        self.ring(0).post(request(operation, length), Some(0));
    }

    fn post_receive(&mut self, length: u32) {
        self.ring(1).post_receive(Some(0), Some(length));
    }

    fn sent(&self, kind: Kind) -> Vec<Traced> {
        let trace = self.trace.iter().flatten();
        trace
            .filter(|packet| packet.header.code.kind() == kind)
            .copied()
            .collect()
    }

    fn finish(&mut self) -> Vec<Status> {
        self.settle();
        let completions = self.endpoints[0].host.send_completions.drain(..);
        completions
            .map(|(_, completion)| completion.status)
            .collect()
    }

    fn receive_statuses(&self) -> Vec<Status> {
        let completions = self.host(1).receive_completions.iter();
        completions
            .map(|(_, completion)| completion.status)
            .collect()
    }

    fn lose_once(&mut self, kind: Kind, offsets: &[u32]) {
        let mut left = offsets.to_vec();
        self.lose = Box::new(move |Traced { header, .. }| {
            let matches =
                |&offset: &u32| header.code.kind() == kind && header.psn == FIRST.plus(offset);
            left.iter()
                .position(matches)
                .map(|found| left.remove(found))
                .is_some()
        });
    }

    fn memories_agree(&self, length: u32) -> bool {
        self.host(0).memory[..length as usize] == self.host(1).memory[..length as usize]
    }
}

/// The PSNs of packets, counted from the first.
fn offsets(packets: &[Traced]) -> Vec<u32> {
    packets
        .iter()
        .map(|packet| packet.header.psn.since(FIRST))
        .collect()
}
