// SPDX-License-Identifier: GPL-2.0

//! When an ACK waits for the message that answers its request.

use crate::*;
use protocol::transport::State;

const THOUGHT: u64 = 10 * MICROSECOND;

/// Has `from` write, and runs until its peer has had the packet for `THOUGHT`.
fn say(world: &mut World, from: usize) {
    let before = world.endpoints[1 - from].qp.receive_psn();
    world.ring(from).post(request(WRITE, 64), Some(0));
    while world.endpoints[1 - from].qp.receive_psn() == before {
        world.step(u64::MAX).unwrap();
    }
    world.run_until(world.now + THOUGHT);
}

/// A pair that has taken turns for long. Endpoint 0 has just been written to.
fn practised(change: impl FnOnce(&mut Config)) -> World {
    let mut world = pair_with(|config| {
        config.attributes.ack_may_trail = true;
        change(config);
    });
    for turn in 0..4000 {
        say(&mut world, turn % 2);
    }
    world.trace = Some(Vec::new());
    world
}

/// How long endpoint 0 waits for the completion of a write that nothing answers.
fn lone_write(world: &mut World) -> u64 {
    let (began, done) = (world.now, world.host(0).send_completions.len());
    world.post(WRITE, 64);
    while world.host(0).send_completions.len() == done {
        world.step(u64::MAX).unwrap();
    }
    world.now - began
}

#[test]
fn an_ack_leaves_right_behind_the_answer() {
    let mut world = practised(|_| {});
    say(&mut world, 0);
    say(&mut world, 1);
    let trace = world.trace.as_ref().unwrap();
    let sent: Vec<_> = trace
        .iter()
        .map(|packet| (packet.from, packet.header.code.kind()))
        .collect();
    let (write, ack) = (Kind::Write, Kind::Acknowledge);
    assert_eq!(sent, [(0, write), (0, ack), (1, write), (1, ack)]);
}

#[test]
fn no_ack_waits_unless_that_is_allowed() {
    let mut world = practised(|config| config.attributes.ack_may_trail = false);
    assert!(lone_write(&mut world) < 200 * MICROSECOND);
}

#[test]
fn an_ack_that_waits_in_vain_comes_within_the_timeout() {
    for (timeout, wait) in [(0, 500), (6, 131), (14, 500)] {
        let mut world = practised(|config| config.attributes.timeout = timeout);
        let waited = lone_write(&mut world) / MICROSECOND;
        assert!((wait + 100..wait + 110).contains(&waited), "{waited}");
        world.settle();
        assert_eq!(world.sent(Kind::Write).len(), 1);
    }
}

#[test]
fn a_long_answer_keeps_the_ack_for_one_pass() {
    let mut world = practised(|_| {});
    world.budget = 4;
    world.post(WRITE, 24 * MTU);
    world.settle();
    let mut sent = world
        .trace
        .iter()
        .flatten()
        .filter(|packet| packet.from == 0);
    let place = sent.position(|packet| packet.header.code.kind() == Kind::Acknowledge);
    assert_eq!(place, Some(4));
}

#[test]
fn the_waits_end_when_the_answers_do() {
    let mut world = practised(|_| {});
    let slow = (0..100).filter(|_| lone_write(&mut world) > 200 * MICROSECOND);
    assert_eq!(slow.count(), 4);
}

#[test]
fn an_answer_that_needs_the_ack_first_loses_little() {
    let mut world = pair_with(|config| config.attributes.ack_may_trail = true);
    let (mut waited, began) = (0, world.now);
    for _ in 0..4000 {
        let took = lone_write(&mut world);
        waited += if took > 200 * MICROSECOND { took } else { 0 };
        say(&mut world, 1);
    }
    assert!(waited > 0 && waited < (world.now - began) / 25, "{waited}");
}

#[test]
fn slow_answers_end_the_waits() {
    let mut world = practised(|_| {});
    for _ in 0..100 {
        world.trace = Some(Vec::new());
        for from in 0..2 {
            say(&mut world, from);
            world.run_until(world.now + 450 * MICROSECOND);
        }
    }
    let first = world.trace.iter().flatten().find(|packet| packet.from == 1);
    assert_eq!(first.unwrap().header.code.kind(), Kind::Acknowledge);
}

#[test]
fn a_second_request_a_verb_or_a_failure_ends_the_wait() {
    let interruptions: [fn(&mut World); 4] = [
        |world| world.ring(1).post(request(WRITE, 64), Some(0)),
        |world| assert!(world.ring(0).qp.end_ping_pong()),
        |world| world.ring(0).move_to(State::SendQueueDrain),
        |world| world.ring(0).move_to(State::Error),
    ];
    for interrupt in interruptions {
        let mut world = practised(|_| {});
        interrupt(&mut world);
        world.run_until(world.now + 80 * MICROSECOND);
        assert_eq!(
            world.sent(Kind::Acknowledge).first().map(|ack| ack.from),
            Some(0)
        );
    }
}
