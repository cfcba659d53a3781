// SPDX-License-Identifier: GPL-2.0

//! Pages that take long to arrive, or never do.

use crate::*;
use protocol::transport::{Atomic, Counter, Failure};
use sim::{MILLISECOND, SECOND};

/// Each kind of request, its length, and a byte that it needs at both ends.
const CASES: [(Operation, u32, usize); 7] = [
    (WRITE, 100 * MTU, 0),
    (WRITE, 100 * MTU, 50_000),
    (SEND, 100 * MTU, 0),
    (SEND, 100 * MTU, 50_000),
    (READ, 100 * MTU, 0),
    (READ, 100 * MTU, 50_000),
    (Operation::Atomic(at(0), Atomic::FetchAdd(0)), 8, 0),
];

/// Starts a request that needs an absent page of the endpoint at `slow`.
fn stall(world: &mut World, slow: usize, (operation, length, byte): (Operation, u32, usize)) {
    world.endpoints[slow].host.absent = byte..byte + 1;
    world.post_receive(length);
    world.post(operation, length);
}

#[test]
fn a_slow_page_at_either_end_spends_no_retry() {
    for (case, slow) in CASES.into_iter().flat_map(|case| [(case, 0), (case, 1)]) {
        for (timeout, hold_limit) in [(14, 1024), (10, 1024), (14, 0)] {
            let mut world = warm_pair_with(|config| {
                let attributes = &mut config.attributes;
                (attributes.timeout, attributes.retry_count) = (timeout, 0);
                attributes.rnr_retry = if case.0 == SEND { 7 } else { 0 };
            });
            world.endpoints[slow].host.hold_limit = hold_limit;
            stall(&mut world, slow, case);
            world.run_until(700 * MILLISECOND);
            assert_eq!(world.host(0).send_completions.len(), 0, "{case:?} {slow}");
            world.ring(slow).host.absent = 0..0;
            assert_eq!(world.finish(), [Status::Success], "{case:?} {slow}");
            assert!(world.memories_agree(case.1) && world.now < 2 * SECOND);
            assert_eq!(world.host(1).counter(Counter::RnrSent) > 0, slow == 1);
        }
    }
}

#[test]
fn a_few_rnr_retries_outlast_a_slow_page_and_a_quick_one_needs_none() {
    for (rnr_retry, wait) in [(6, 700 * MILLISECOND), (0, 30 * MILLISECOND)] {
        let mut world = warm_pair_with(|config| config.attributes.rnr_retry = rnr_retry);
        stall(&mut world, 1, CASES[2]);
        world.run_until(wait);
        world.ring(1).host.absent = 0..0;
        assert_eq!(world.finish(), [Status::Success]);
    }
}

#[test]
fn a_slow_page_does_not_hold_up_the_other_direction() {
    for (slow, operation) in [(0, READ), (1, WRITE)] {
        let mut world = pair();
        stall(&mut world, slow, (operation, MTU, 0));
        world.run_until(MILLISECOND);
        let elsewhere = request(Operation::Write(at(1 << 17), None), 8);
        world.ring(1).post(elsewhere, Some(1 << 17));
        world.run_until(2 * MILLISECOND);
        assert_eq!(world.host(1).send_completions[0].1.status, Status::Success);
    }
}

#[test]
fn a_lack_of_memory_is_not_blamed_on_a_key() {
    for case in CASES {
        for (slow, status) in [(0, Status::LocalOperation), (1, Status::RemoteOperation)] {
            let mut world = pair();
            world.endpoints[slow].host.out_of_memory = true;
            stall(&mut world, slow, case);
            assert_eq!(world.finish(), [status], "{case:?}");
            assert_eq!(world.host(slow).failures, [Failure::NoMemory]);
        }
    }
}

#[test]
fn probes_start_once_a_response_that_was_dropped_has_measured_the_round_trip() {
    let mut world = pair_with(|config| config.attributes.timeout = 0);
    let host = &mut world.endpoints[0].host;
    (host.absent, host.hold_limit) = (0..8, 0);
    // The repair of this loss begins with no round trip to set a probe by.
    world.lose_once(Kind::Read, &[0]);
    world.post(READ, 8);
    world.post(READ, 8);
    world.run_until(500 * MICROSECOND);
    world.ring(0).host.absent = 0..0;
    assert_eq!(world.finish(), [Status::Success; 2]);
    assert!(world.memories_agree(8));
}

#[test]
fn a_page_is_used_when_it_arrives_and_not_only_when_the_peer_retries() {
    for case in CASES {
        let mut world = warm_pair_with(|_| {});
        stall(&mut world, 1, case);
        world.run_until(400 * MILLISECOND);
        world.ring(1).host.absent = 0..0;
        // It may be taken away again long before the RNR wait is over.
        world.run_until(405 * MILLISECOND);
        assert_eq!(world.host(0).send_completions.len(), 1, "{case:?}");
    }
}

#[test]
fn what_finds_no_room_behind_a_short_fault_draws_a_nak() {
    for hold_limit in [1, 4, 7] {
        // Only the last packet asks for an ACK, and neither a probe nor a timeout will come.
        let mut world = pair_with(|config| {
            (config.attributes.timeout, config.tuning.first_window) = (0, 200);
        });
        world.endpoints[1].host.hold_limit = hold_limit;
        stall(&mut world, 1, (WRITE, 8 * MTU, 0));
        world.run_until(MILLISECOND);
        world.ring(1).host.absent = 0..0;
        assert_eq!(world.finish(), [Status::Success], "room for {hold_limit}");
        assert!(world.memories_agree(8 * MTU));
        assert_eq!(world.host(1).counter(Counter::OutOfSequence), 1);
    }
}
