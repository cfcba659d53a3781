// SPDX-License-Identifier: GPL-2.0

//! Queues and stalls that lose nothing, and the CNPs that slow a responder.

use crate::{
    crafted::{give, header},
    *,
};
use protocol::transport::{Counter, QueuePair};
use sim::{
    endpoint::{Endpoint, Vectors},
    host::encode,
    MILLISECOND,
};

/// Holds up what the requester sends in the next millisecond, and keeps all later packets behind it.
fn stall(world: &mut World, time: u64) {
    let end = world.now + time;
    world.delay = Box::new(move |packet| match packet.from {
        0 => end.saturating_sub(packet.time),
        _ => 0,
    });
}

#[test]
fn requests_that_stand_in_a_backlog_fail_nothing_and_draw_few_duplicates() {
    for operation in [WRITE, READ] {
        let mut world = pair_with(|config| config.attributes.retry_count = 3);
        (0..100).for_each(|_| world.post(operation, 64 * MTU));
        world.run_until(400 * MICROSECOND);
        stall(&mut world, 235 * MILLISECOND);
        assert_eq!(world.finish(), [Status::Success; 100]);
        assert!(world.now > 235 * MILLISECOND);
        let resent = [0, 1].map(|end| world.host(end).counter(Counter::ResentPackets));
        assert!(resent[0] + resent[1] < 64, "{operation:?}: {resent:?}");
    }
}

#[test]
fn a_needless_probe_makes_the_next_wait_longer() {
    let mut world = warm_pair_with(|config| config.attributes.timeout = 0);
    let mut probes_in = |time| {
        let before = world.host(0).counter(Counter::Probes);
        stall(&mut world, time);
        world.post(WRITE, 8);
        assert_eq!(world.finish(), [Status::Success]);
        // These bring the averages back to the path's round trip.
        for _ in 0..200 {
            world.post(WRITE, 8);
            world.finish();
        }
        world.host(0).counter(Counter::Probes) - before
    };
    assert_eq!(probes_in(30 * MILLISECOND), 1);
    assert_eq!(probes_in(30 * MILLISECOND), 0);
}

#[test]
fn one_long_round_trip_does_not_set_the_pace_of_a_tiny_window() {
    let mut world = warm_pair_with(|config| {
        (config.tuning.first_window, config.tuning.max_window) = (4, 4);
        config.attributes.timeout = 0;
    });
    world.lose_once(Kind::Write, &[1]);
    world.post(WRITE, 200 * MTU);
    world.run_until(2 * MILLISECOND);
    // Neither host runs meanwhile, so the ACK comes before any probe.
    while world.step(u64::MAX) != Some(1) {}
    world.run_until(world.now + 20 * MICROSECOND);
    assert!(world.host(0).send_completions.is_empty());
    world.now += 100 * MILLISECOND;
    world.run_until(world.now + 20 * MILLISECOND);
    assert_eq!(world.host(0).send_completions.len(), 1);
}

/// The responses that go out in each millisecond, for one long READ. Each pass of 16 takes 16 µs,
/// and is followed by a CNP in the `marked` milliseconds.
fn responses_by_time(marked: std::ops::Range<u64>) -> Vec<usize> {
    let config = Config {
        memory_size: 32 << 20,
        ..Config::default()
    };
    let mut endpoint = Endpoint::new(0, &config, 1);
    give(&mut endpoint, header(0x0c, 0, 32 << 20), 0, false);
    let (mut counts, mut cnp) = (vec![0; 30], Vec::new());
    encode(&header(0x81, 0, 0), &[], &mut cnp);
    for now in (0..30 * MILLISECOND).step_by(16_000) {
        endpoint.run(now, 16);
        counts[(now / MILLISECOND) as usize] += endpoint.host.outbox.drain(..).count();
        if marked.contains(&(now / MILLISECOND)) {
            endpoint.receive(&cnp, false, now).unwrap();
        }
    }
    counts
}

#[test]
fn cnps_slow_the_responses_to_a_whole_read_until_they_end() {
    let (free, braked) = (responses_by_time(0..0), responses_by_time(1..3));
    assert_eq!(braked[0], free[0]);
    assert!((1..free[2] / 4).contains(&braked[2]), "{braked:?}");
    assert!(braked[4] < free[4] / 2, "{braked:?}");
    assert_eq!(braked[29], free[29]);
}

/// The driver adds 552 bytes, and one more than 2,048 would double what the kernel allocates.
#[test]
fn a_queue_pair_at_rest_is_small() {
    assert!(size_of::<QueuePair<Vectors>>() <= 2048 - 552);
}
