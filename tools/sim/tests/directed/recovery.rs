// SPDX-License-Identifier: GPL-2.0

//! Chosen losses, and exactly what is sent again.

use crate::*;
use protocol::transport::{Atomic, Counter};
use sim::{link::Bottleneck, MILLISECOND, SECOND};

/// Runs a message of 20 packets that must arrive intact.
#[track_caller]
fn transfer(world: &mut World, operation: Operation) {
    world.post(operation, 20 * MTU);
    assert_eq!(world.finish(), [Status::Success]);
    assert!(world.memories_agree(20 * MTU));
}

#[test]
fn only_the_missing_requests_are_sent_again() {
    let mut world = pair();
    world.lose_once(Kind::Write, &[3, 11]);
    transfer(&mut world, WRITE);
    assert_eq!(offsets(&world.sent(Kind::Write)[20..]), [3, 11]);
    assert_eq!(world.endpoints[0].qp.statistics().resent, 2);
    assert!(world.now < MILLISECOND);
}

#[test]
fn only_the_missing_responses_are_asked_for_again() {
    let mut world = pair();
    world.lose_once(Kind::ReadResponse, &[3, 11]);
    transfer(&mut world, READ);
    assert_eq!(offsets(&world.sent(Kind::ReadResponse)[20..]), [3, 11]);
    assert!(world.now < MILLISECOND);
}

#[test]
fn the_oldest_gap_of_each_read_is_repaired_at_once() {
    let mut world = warm_pair_with(|_| {});
    world.lose_once(Kind::ReadResponse, &[1, 5, 9, 17]);
    (0..3).for_each(|_| world.post(READ, 8 * MTU));
    assert_eq!(world.finish(), [Status::Success; 3]);
    let repeats = &world.sent(Kind::Read)[3..];
    assert_eq!(offsets(repeats), [1, 9, 17, 5]);
    assert_eq!(repeats[0].time, repeats[2].time);
    assert!(repeats.iter().all(|repeat| repeat.header.length == MTU));
}

#[test]
fn a_burst_of_losses_takes_few_round_trips() {
    for (operation, kind, repairs) in [(WRITE, Kind::Write, 3), (READ, Kind::ReadResponse, 1)] {
        let mut world = pair();
        world.lose_once(kind, &(2..18).collect::<Vec<_>>());
        transfer(&mut world, operation);
        assert_eq!(world.host(0).counter(Counter::Retries), repairs);
    }
}

#[test]
fn a_peer_that_holds_nothing_gets_everything_again() {
    let mut world = pair();
    world.endpoints[1].host.hold_limit = 0;
    world.lose_once(Kind::Write, &[3]);
    transfer(&mut world, WRITE);
    assert_eq!(
        offsets(&world.sent(Kind::Write)[20..]),
        (3..20).collect::<Vec<_>>()
    );
    assert!(world.now < MILLISECOND);
}

#[test]
fn a_lost_read_request_is_repeated_whole() {
    let mut world = pair();
    world.lose_once(Kind::Read, &[0]);
    world.post(READ, 20 * MTU);
    world.post(WRITE, 1);
    assert_eq!(world.finish(), [Status::Success; 2]);
    assert_eq!(world.sent(Kind::Read)[1].header.length, 20 * MTU);
    assert!(world.now < MILLISECOND);
}

#[test]
fn probes_recover_lost_tails_and_repairs_without_using_a_retry() {
    let cases: [(Operation, Kind, &[u32]); 5] = [
        (WRITE, Kind::Write, &[17, 18, 19]),
        (WRITE, Kind::Write, &[3, 3, 3]),
        (WRITE, Kind::Acknowledge, &[19]),
        (READ, Kind::ReadResponse, &[18, 19]),
        (READ, Kind::Read, &[0]),
    ];
    for (operation, kind, lost) in cases {
        let mut world = warm_pair_with(|config| {
            (config.attributes.timeout, config.attributes.retry_count) = (18, 0);
        });
        world.lose_once(kind, lost);
        transfer(&mut world, operation);
        assert!(
            world.host(0).counter(Counter::Probes) > 0,
            "{kind:?} {lost:?}"
        );
        assert!(world.now < 200 * MILLISECOND, "{kind:?} {lost:?}");
    }
}

#[test]
fn a_peer_that_is_still_answering_a_read_uses_no_retry() {
    let mut world = pair_with(|config| config.attributes.retry_count = 0);
    // The repair waits for two timeouts, behind the other responses.
    world.network.bottleneck = Some(Bottleneck {
        bits_per_second: 1_000_000,
        burst: 2048,
        limit: 64 * 1024,
        mark_above: None,
        local: false,
    });
    world.lose_once(Kind::ReadResponse, &[1]);
    transfer(&mut world, READ);
}

#[test]
fn a_response_that_never_arrives_uses_up_the_retries() {
    let mut world = pair();
    world.lose_once(Kind::ReadResponse, &[1; 1000]);
    world.post(READ, 20 * MTU);
    assert_eq!(world.finish(), [Status::RetryExceeded]);
    assert!(world.now < 4 * 8 * (4096 << 14));
}

#[test]
fn an_atomic_whose_answer_is_lost_runs_once() {
    let mut world = pair();
    world.endpoints[1].host.memory[..8].copy_from_slice(&40u64.to_ne_bytes());
    world.lose_once(Kind::AtomicAcknowledge, &[0, 0]);
    world.post(Operation::Atomic(at(0), Atomic::FetchAdd(2)), 8);
    world.post(Operation::Write(at(8), None), 8);
    assert_eq!(world.finish(), [Status::Success; 2]);
    assert_eq!(world.sent(Kind::FetchAdd).len(), 3);
    assert_eq!(world.host(0).memory[..8], 40u64.to_ne_bytes());
    assert_eq!(world.host(1).memory[..8], 42u64.to_ne_bytes());
}

#[test]
fn a_link_that_is_down_for_less_than_the_retry_time_loses_nothing() {
    for operation in [WRITE, READ] {
        let mut world = pair_with(|config| config.attributes.timeout = 18);
        world.network.cut = 120 * MICROSECOND..8 * SECOND;
        world.post(operation, 200 * MTU);
        assert_eq!(world.finish(), [Status::Success]);
        assert!(world.now > 8 * SECOND && world.memories_agree(200 * MTU));
    }
}

#[test]
fn a_host_without_buffers_or_pages_only_slows_things() {
    for operation in [WRITE, READ] {
        let mut world = pair();
        for endpoint in &mut world.endpoints {
            (endpoint.host.full_chance, endpoint.host.fault_chance) = (0.5, 0.3);
        }
        transfer(&mut world, operation);
    }
}

#[test]
fn packets_are_not_held_for_a_peer_that_has_gone() {
    let mut world = warm_pair_with(|config| config.attributes.timeout = 20);
    world.lose_once(Kind::Write, &[0]);
    world.network.cut = world.now + 10 * MICROSECOND..u64::MAX;
    world.post(WRITE, 20 * MTU);
    world.run_until(SECOND / 2);
    assert_eq!(world.host(1).held_packets(), 19);
    world.run_until(2 * SECOND);
    assert_eq!(world.host(1).held_packets(), 0);
}

#[test]
fn lone_messages_on_a_lossy_link_soon_stop_waiting_long() {
    let mut world = pair();
    world.network.loss = 0.05;
    for _ in 0..1000 {
        world.post(WRITE, 8);
        assert_eq!(world.finish(), [Status::Success]);
    }
    // About 100 of them meet a loss.
    assert!(world.now < 500 * MILLISECOND, "{} ns", world.now);
}

#[test]
fn the_window_follows_a_path_that_grows_longer() {
    let mut world = pair();
    world.trace = None;
    (0..100).for_each(|_| world.post(WRITE, 8));
    world.settle();
    (0..10).for_each(|_| world.post(WRITE, 64 * MTU));
    world.settle();
    world.network.delay = 10 * MILLISECOND;
    (0..2000).for_each(|_| world.post(WRITE, 64 * MTU));
    world.settle();
    assert!(world.endpoints[0].qp.statistics().window > 512);
}
