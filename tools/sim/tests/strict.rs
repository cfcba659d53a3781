// SPDX-License-Identifier: GPL-2.0

//! The transport against a strict peer. Endpoint 0 sends the requests.

use protocol::{
    transport::{Atomic, Counter, Extra, Operation, Remote, Status},
    wire::{Kind, Psn, Syndrome},
};
use sim::{
    endpoint::{request, Config},
    host::RKEY,
    link::{Bottleneck, Network},
    strict::Quirks,
    world::{Traced, World},
    MICROSECOND, MILLISECOND,
};

const START: Remote = Remote {
    rkey: RKEY,
    address: 0,
};
const SEND: Operation = Operation::Send(Extra::None);
const WRITE: Operation = Operation::Write(START, None);
const READ: Operation = Operation::Read(START);

const FIRST: Psn = Psn::new(0);
const MTU: u32 = 1024;
const LONG_MESSAGES: [u32; 2] = [64 << 10, 4 << 20];

fn config(timeout: u8) -> Config {
    let mut config = Config {
        first_psn: FIRST,
        ..Config::default()
    };
    config.attributes.timeout = timeout;
    config
}

/// A traced pair with a round trip of about 100 µs.
fn pair(config: &Config, seed: u64) -> World {
    let network = Network {
        delay: 50 * MICROSECOND,
        ..Network::default()
    };
    let mut world = World::new(1, config, network, seed);
    world.trace = Some(Vec::new());
    world
}

fn strict_requester(config: &Config) -> World {
    let mut world = pair(config, 1);
    world.endpoints[0].make_strict(config, Quirks::default());
    world
}

fn strict_responder(config: &Config, quirks: Quirks, seed: u64) -> World {
    let mut world = pair(config, seed);
    world.endpoints[1].make_strict(config, quirks);
    world
}

fn post(world: &mut World, operation: Operation, length: u32) {
    world.ring(0).post(request(operation, length), Some(0));
}

/// Settles, and takes the statuses of the requests that have completed.
fn finish(world: &mut World) -> Vec<Status> {
    world.settle();
    let completions = world.endpoints[0].host.send_completions.drain(..);
    completions.map(|(_, done)| done.status).collect()
}

fn memory(world: &World, index: usize, length: u32) -> &[u8] {
    &world.endpoints[index].host.memory[..length as usize]
}

fn memories_agree(world: &World, length: u32) -> bool {
    memory(world, 0, length) == memory(world, 1, length)
}

fn sent(world: &World) -> impl Iterator<Item = &Traced> {
    world.trace.iter().flatten()
}

fn sequence_naks(world: &World) -> Vec<u32> {
    let naks = sent(world).filter(|packet| packet.header.syndrome == Syndrome::Sequence);
    naks.map(|packet| packet.header.psn.get()).collect()
}

/// Loses the first packet from endpoint `from` with each of `psns`.
fn lose_once(world: &mut World, from: usize, psns: &[u32]) {
    let mut left = psns.to_vec();
    world.lose = Box::new(move |packet| {
        let matches = |&psn: &u32| packet.from == from && packet.header.psn.get() == psn;
        let found = left.iter().position(matches);
        found.map(|index| left.remove(index)).is_some()
    });
}

/// Has the first packets of the requester arrive in the order of `psns`, within a round trip.
fn reorder(world: &mut World, psns: impl Iterator<Item = u32>) {
    let mut left: Vec<_> = psns.zip(0..).collect();
    world.delay = Box::new(move |packet| {
        let matches = |&(psn, _): &(u32, u64)| packet.from == 0 && packet.header.psn.get() == psn;
        let found = left.iter().position(matches);
        found.map_or(0, |index| left.remove(index).1 * 2 * MICROSECOND)
    });
}

#[test]
fn reordering_behind_a_late_packet_costs_one_retry() {
    // A first message opens the connection. Then its successor is late, behind 3, 2, 5, 4...
    for late in [0, 1] {
        let mut world = strict_requester(&config(14));
        if late == 1 {
            post(&mut world, WRITE, 1);
            assert_eq!(finish(&mut world), [Status::Success]);
        }
        let swapped = (0..10).flat_map(|pair| [2 * pair + 2, 2 * pair + 1]);
        reorder(&mut world, swapped.chain([0]).map(|psn| psn + late));
        post(&mut world, WRITE, 21 * MTU);

        assert_eq!(finish(&mut world), [Status::Success]);
        assert!(memories_agree(&world, 21 * MTU));
        let mut naks = sequence_naks(&world);
        naks.retain(|&psn| psn == late);
        assert_eq!(naks, [late]);
    }
}

/// Posts twice the rounded depth of requests, and loses the response to the first.
fn exceed_depth(depth: u8, operation: Operation) -> (World, Vec<u8>, usize) {
    let mut config = config(14);
    config.attributes.max_rd_atomic = depth;
    config.reply_slots = depth.into();
    let mut world = strict_requester(&config);
    let before = memory(&world, 1, 8).to_vec();
    let rounded = usize::from(depth).next_power_of_two();
    lose_once(&mut world, 1, &[0]);
    for index in 0..2 * rounded {
        world.ring(0).post(request(operation, 8), Some(8 * index));
    }

    assert_eq!(finish(&mut world), vec![Status::Success; 2 * rounded]);
    let first_burst = sent(&world).take_while(|packet| packet.from == 0);
    assert_eq!(first_burst.count(), rounded);
    (world, before, 2 * rounded)
}

#[test]
fn reads_survive_a_rounded_depth_and_a_lost_response() {
    for depth in [3, 5, 9] {
        let (world, word, count) = exceed_depth(depth, READ);
        assert_eq!(memory(&world, 0, 8 * count as u32), word.repeat(count));
    }
}

#[test]
fn atomics_survive_a_rounded_depth_and_run_once() {
    for depth in [3, 5, 9] {
        let add = Operation::Atomic(START, Atomic::FetchAdd(1));
        let (world, word, count) = exceed_depth(depth, add);
        let first = u64::from_ne_bytes(word.try_into().unwrap());
        let after = |adds: usize| first.wrapping_add(adds as u64).to_ne_bytes();
        let results: Vec<_> = (0..count).flat_map(after).collect();
        assert_eq!(memory(&world, 0, 8 * count as u32), results);
        assert_eq!(memory(&world, 1, 8), after(count));
    }
}

/// Sends two long messages of each kind and size to a responder that ACKs only their ends.
fn send_whole_messages(timeout: u8, loss: f64, seed: u64) {
    let quirks = Quirks {
        acks_whole_messages: true,
        ..Quirks::default()
    };
    for length in LONG_MESSAGES {
        for operation in [WRITE, SEND] {
            let config = Config {
                memory_size: length as usize,
                ..config(timeout)
            };
            let mut world = strict_responder(&config, quirks, seed);
            world.network.loss = loss;
            for _ in 0..2 {
                world.ring(1).post_receive(Some(0), Some(length));
                post(&mut world, operation, length);
            }

            let case = format!("{length} bytes of {operation:?}, seed {seed}");
            assert_eq!(finish(&mut world), [Status::Success; 2], "{case}");
            assert!(memories_agree(&world, length), "{case}");
            let mut acks = sent(&world)
                .filter(|packet| packet.from == 1 && packet.header.syndrome == Syndrome::ACK);
            assert!(acks.all(|ack| (ack.header.psn.get() + 1) % (length / MTU) == 0));
        }
    }
}

#[test]
fn long_messages_reach_a_responder_that_acks_only_their_ends() {
    send_whole_messages(14, 0.0, 1);
}

#[test]
fn whole_message_acks_need_no_timeout() {
    send_whole_messages(0, 0.0, 1);
}

#[test]
fn whole_message_acks_survive_loss() {
    (0..2).for_each(|seed| send_whole_messages(14, 0.01, seed));
}

#[test]
fn whole_message_acks_survive_loss_with_no_timeout() {
    (0..2).for_each(|seed| send_whole_messages(0, 0.01, seed));
}

#[test]
fn no_probe_crosses_the_ack_of_a_whole_message() {
    let quirks = Quirks {
        acks_whole_messages: true,
        ..Quirks::default()
    };
    for (timeout, first_window) in [(0, 1), (17, 1), (17, 10), (18, 1), (18, 10)] {
        for (packets, knows_rtt) in (2..80).flat_map(|count| [(count, false), (count, true)]) {
            let mut config = config(timeout);
            config.tuning.first_window = first_window;
            let mut world = strict_responder(&config, quirks, 1);
            world.network.delay = 150 * MILLISECOND;
            if knows_rtt {
                post(&mut world, WRITE, 1);
                assert_eq!(finish(&mut world), [Status::Success]);
            }
            post(&mut world, WRITE, packets * MTU);
            while world.endpoints[0].host.send_completions.is_empty() {
                world.step(u64::MAX).expect("the request has stalled");
            }

            let case = (timeout, first_window, packets, knows_rtt);
            assert_eq!(world.in_flight(), 0, "{case:?}");
            assert_eq!(finish(&mut world), [Status::Success], "{case:?}");
        }
    }
}

/// Writes PSNs 1 to 16 to a responder that ACKs only the last, through a queue with room for nine.
fn write_through_shallow_queue(timeout: u8, lost_from: usize, lost: &[u32]) {
    let quirks = Quirks {
        acks_whole_messages: true,
        ..Quirks::default()
    };
    let mut world = strict_responder(&config(timeout), quirks, 1);
    post(&mut world, WRITE, 1);
    assert_eq!(finish(&mut world), [Status::Success]);
    world.run_until(10 * MILLISECOND);
    world.network.bottleneck = Some(Bottleneck {
        bits_per_second: 100_000_000,
        burst: 5000,
        limit: 5300,
        mark_above: None,
        local: false,
    });
    lose_once(&mut world, lost_from, lost);
    post(&mut world, WRITE, 16 * MTU);
    assert_eq!(finish(&mut world), [Status::Success]);
    assert!(memories_agree(&world, 16 * MTU));
}

#[test]
fn a_whole_message_passes_a_shallow_queue_though_the_first_probe_is_lost() {
    write_through_shallow_queue(14, 0, &[16, 16]);
    write_through_shallow_queue(0, 0, &[16, 16]);
}

#[test]
fn a_whole_message_passes_a_shallow_queue_though_the_only_nak_is_lost() {
    write_through_shallow_queue(14, 1, &[10]);
    write_through_shallow_queue(0, 1, &[10]);
}

#[test]
fn a_probe_repairs_a_read_whose_short_repeats_are_ignored() {
    for ignores_earlier_repeats in [false, true] {
        for lost in [&[0][..], &[5], &[5, 6, 7], &[3, 9, 14]] {
            let quirks = Quirks {
                ignores_short_repeats: true,
                ignores_earlier_repeats,
                ..Quirks::default()
            };
            let mut world = strict_responder(&config(0), quirks, 1);
            lose_once(&mut world, 1, lost);
            post(&mut world, READ, 16 * MTU);
            world.run_until(100 * MILLISECOND);

            let host = &world.endpoints[0].host;
            assert_eq!(host.send_completions.len(), 1, "{lost:?} were lost");
            // A first response that is missing makes it ask for the whole READ at once.
            assert!(lost == [0] || host.counter(Counter::Probes) > 0);
            assert_eq!(finish(&mut world), [Status::Success]);
            assert!(memories_agree(&world, 16 * MTU));
        }
    }
}

#[test]
fn the_strict_requester_spends_a_retry_on_each_nak() {
    let mut config = config(0);
    config.attributes.retry_count = 0;
    let mut world = strict_requester(&config);
    lose_once(&mut world, 0, &[1]);
    post(&mut world, WRITE, 3 * MTU);
    assert_eq!(finish(&mut world), [Status::RetryExceeded]);
    assert_eq!(sequence_naks(&world), [1]);
}

#[test]
fn strict_peers_go_back_n_after_one_nak_and_coalesce_acks() {
    let config = config(14);
    let mut world = strict_requester(&config);
    world.endpoints[1].make_strict(&config, Quirks::default());
    lose_once(&mut world, 0, &[1]);
    (0..4).for_each(|_| post(&mut world, WRITE, MTU));

    assert_eq!(finish(&mut world), [Status::Success; 4]);
    let psns = |kind| -> Vec<_> {
        let packets = sent(&world).filter(|packet| packet.header.code.kind() == kind);
        packets.map(|packet| packet.header.psn.get()).collect()
    };
    assert_eq!(psns(Kind::Write), [0, 1, 2, 3, 1, 2, 3]);
    assert_eq!(psns(Kind::Acknowledge), [1, 3]);
}

#[test]
#[should_panic(expected = "the read depth is exceeded")]
fn the_strict_responder_rejects_a_rounded_depth() {
    let mut config = config(14);
    config.attributes.max_rd_atomic = 3;
    let mut world = strict_requester(&config);
    world.endpoints[1].make_strict(&config, Quirks::default());
    (0..4).for_each(|_| post(&mut world, READ, 8));
    world.settle();
}
