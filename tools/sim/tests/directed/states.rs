// SPDX-License-Identifier: GPL-2.0

//! The state machine and its events.

use crate::*;
use protocol::transport::{Atomic, Counter, Event, Failure, Progress, ReplySlot, SendWqe, State};
use sim::MILLISECOND;

#[test]
fn the_first_packet_in_rtr_raises_one_event_and_none_is_taken_before() {
    let mut world = pair();
    let responder = world.ring(1);
    responder.move_to(State::Reset);
    responder.move_to(State::Init);
    world.post(WRITE, 2 * MTU);
    world.run_until(MILLISECOND);
    assert_eq!(world.host(1).counter(Counter::BadQpState), 2);

    let responder = world.ring(1);
    responder.qp.set_receive_psn(FIRST);
    responder.move_to(State::ReadyToReceive);
    assert_eq!(world.finish(), [Status::Success]);
    assert_eq!(world.host(1).events, [Event::Established]);
}

#[test]
fn sqd_finishes_what_has_begun_and_begins_nothing() {
    let mut world = pair();
    world.post(WRITE, 100 * MTU);
    world.post(WRITE, 8);
    world.run_until(10 * MICROSECOND);
    world.ring(0).move_to(State::SendQueueDrain);
    assert!(world.endpoints[0].qp.is_draining());
    assert_eq!(world.finish(), [Status::Success]);
    assert!(!world.endpoints[0].qp.is_draining());
    assert_eq!(world.host(0).events, [Event::SendQueueDrained]);

    world.ring(0).move_to(State::ReadyToSend);
    assert_eq!(world.finish(), [Status::Success]);
}

#[test]
fn sqd_drains_a_request_that_left_its_ack_to_the_next() {
    let mut world = pair_with(|config| config.attributes.timeout = 0);
    world.budget = 1;
    let unsignalled = SendWqe {
        signalled: false,
        ..request(WRITE, 8)
    };
    (0..3).for_each(|_| world.ring(0).post(unsignalled, Some(0)));
    assert_eq!(world.step(0), Some(0));
    assert!(!world.sent(Kind::Write)[0].header.ack_request);

    world.ring(0).move_to(State::SendQueueDrain);
    assert_eq!(world.finish(), [Status::Success; 2]);
    assert_eq!(world.host(0).events, [Event::SendQueueDrained]);
    assert_eq!(offsets(&world.sent(Kind::Write)), [0, 1]);
}

#[test]
fn a_request_that_left_its_ack_to_one_that_fails_still_completes() {
    let mut world = pair_with(|config| config.attributes.timeout = 0);
    let unsignalled = SendWqe {
        signalled: false,
        ..request(WRITE, 8)
    };
    world.ring(0).post(unsignalled, Some(0));
    world.ring(0).post(unsignalled, None);
    assert_eq!(world.finish(), [Status::Success, Status::LocalProtection]);
}

#[test]
fn sqd_raises_no_event_unless_asked() {
    let mut world = pair();
    let endpoint = world.ring(0);
    endpoint
        .qp
        .move_to(State::SendQueueDrain, false, &mut endpoint.host);
    assert!(!endpoint.qp.is_draining());
    assert_eq!(endpoint.host.events, []);
}

#[test]
fn the_error_state_flushes_within_the_budget_whatever_is_posted_later() {
    let mut world = pair();
    let endpoint = world.ring(0);
    endpoint.move_to(State::Error);
    endpoint.move_to(State::Error);
    for _ in 0..50 {
        endpoint.post(request(Operation::Invalid(Status::LocalOperation), 0), None);
        endpoint.post_receive(None, None);
    }
    assert_eq!(endpoint.run(0, 10), Progress::More);
    assert!(endpoint.host.send_completions.len() <= 11);

    assert_eq!(world.finish(), [Status::Flushed; 50]);
    assert_eq!(world.host(0).receive_completions.len(), 50);
    assert_eq!(world.host(0).events, [Event::LastReceiveReached]);
}

#[test]
fn a_failure_from_the_host_is_fatal_once() {
    let mut world = pair();
    world.post(WRITE, 8);
    let endpoint = world.ring(0);
    endpoint
        .qp
        .fail(Failure::CompletionQueueOverflow, &mut endpoint.host);
    endpoint.qp.fail(Failure::Bind, &mut endpoint.host);
    assert_eq!(
        endpoint.host.events,
        [Event::Fatal, Event::LastReceiveReached]
    );
    assert_eq!(
        endpoint.qp.statistics().last_failure,
        Some(Failure::CompletionQueueOverflow)
    );
    assert_eq!(world.finish(), [Status::Flushed]);
}

#[test]
fn a_reset_forgets_all_work_and_the_pair_connects_again() {
    let mut world = pair();
    world.lose_once(Kind::Send, &[3]);
    world.post_receive(20 * MTU);
    world.post(SEND, 20 * MTU);
    world.run_until(60 * MICROSECOND);
    assert!(world.host(1).held_packets() > 0);
    (0..2).for_each(|index| world.ring(index).move_to(State::Reset));
    assert_eq!((world.finish(), world.host(1).held_packets()), (vec![], 0));

    (0..2).for_each(|index| world.ring(index).connect(FIRST.plus(20)));
    world.post(READ, 20 * MTU);
    assert_eq!(world.finish(), [Status::Success]);
    assert_eq!(world.receive_statuses(), []);
}

#[test]
fn a_new_table_of_replies_keeps_the_results_of_atomics() {
    let mut world = pair_with(|config| config.reply_slots = 3);
    world.lose_once(Kind::AtomicAcknowledge, &[3, 4]);
    world.endpoints[1].host.memory[..8].fill(0);
    (0..5).for_each(|_| world.post(Operation::Atomic(at(0), Atomic::FetchAdd(1)), 8));
    world.run_until(MILLISECOND);
    let old = world
        .ring(1)
        .qp
        .replace_replies(vec![ReplySlot::default(); 2]);
    assert_eq!(old.len(), ReplySlot::count_for(3));
    assert_eq!(world.finish(), [Status::Success; 5]);
    assert_eq!(world.host(0).memory[..8], 4u64.to_ne_bytes());
}
