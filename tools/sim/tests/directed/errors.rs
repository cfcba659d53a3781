// SPDX-License-Identifier: GPL-2.0

//! Errors on a reliable connection: the status and event at each end, and what is flushed.

use crate::*;
use protocol::{
    transport::{Atomic, Counter, Event, State, MAX_MESSAGE},
    wire::Mtu,
};
use sim::{MILLISECOND, SECOND};

const WRONG_KEY: Remote = Remote {
    rkey: 0x4321,
    address: 0,
};

/// Runs `operation` between two good requests, and returns its status.
#[track_caller]
fn fails(world: &mut World, operation: Operation, length: u32, buffer: Option<usize>) -> Status {
    world.post(Operation::Local { invalidates: false }, 0);
    world.ring(0).post(request(operation, length), buffer);
    world.post(WRITE, 8);
    let [Status::Success, status, Status::Flushed] = world.finish()[..] else {
        panic!("{operation:?} did not fail in its turn");
    };
    assert_eq!(world.endpoints[0].qp.state(), State::Error);
    assert_eq!(world.host(0).failures.len(), 1);
    status
}

#[test]
fn a_wrong_rkey_fails_both_ends_and_is_named() {
    let mut world = pair();
    let status = fails(&mut world, Operation::Write(WRONG_KEY, None), 8, Some(0));
    assert_eq!(status, Status::RemoteAccess);
    assert_eq!(
        world.host(1).events,
        [Event::AccessViolation, Event::LastReceiveReached]
    );
    assert_eq!(
        [0, 1].map(|index| world.host(index).failures[0].to_string()),
        [
            "the peer refused rkey 0x4321 for a write",
            "rkey 0x4321 does not allow the peer a write of 8 bytes at 0x0"
        ]
    );
}

#[test]
fn a_write_that_ends_outside_its_region_changes_nothing() {
    let mut world = pair();
    world.endpoints[1].host.exposed = 0..3 * MTU as usize;
    assert_eq!(
        fails(&mut world, WRITE, 3 * MTU + 1, Some(0)),
        Status::RemoteAccess
    );
    assert_eq!(world.host(1).effects.bytes_written, 0);
}

#[test]
fn a_refused_write_with_immediate_is_reported_on_its_receive() {
    let mut world = pair();
    world.post_receive(0);
    let write = Operation::Write(WRONG_KEY, Some([0; 4]));
    assert_eq!(fails(&mut world, write, 8, Some(0)), Status::RemoteAccess);
    assert_eq!(world.receive_statuses(), [Status::LocalAccess]);
    assert_eq!(world.host(1).events, [Event::LastReceiveReached]);
}

#[test]
fn an_operation_that_the_queue_pair_does_not_enable_is_invalid() {
    let add = Operation::Atomic(at(0), Atomic::FetchAdd(1));
    for operation in [WRITE, READ, add, Operation::AtomicWrite(at(0))] {
        let mut world = pair_with(|Config { attributes, .. }| {
            (attributes.remote_read, attributes.remote_write) = (false, false);
            attributes.remote_atomic = false;
        });
        assert_eq!(
            fails(&mut world, operation, 8, Some(0)),
            Status::RemoteInvalidRequest
        );
        assert_eq!(world.host(1).events[0], Event::InvalidRequest);
    }
}

#[test]
fn unaligned_atomics_and_reads_without_slots_are_invalid() {
    for (operation, reply_slots) in [
        (Operation::Atomic(at(4), Atomic::FetchAdd(1)), 1),
        (Operation::AtomicWrite(at(1)), 1),
        (READ, 0),
    ] {
        let mut world = pair_with(|config| config.reply_slots = reply_slots);
        assert_eq!(
            fails(&mut world, operation, 8, Some(0)),
            Status::RemoteInvalidRequest
        );
    }
}

#[test]
fn a_receive_may_be_too_small_for_the_first_packet_or_the_last() {
    for capacity in [10, 3 * MTU - 1] {
        let mut world = pair();
        world.post_receive(capacity);
        world.post_receive(capacity);
        assert_eq!(
            fails(&mut world, SEND, 3 * MTU, Some(0)),
            Status::RemoteInvalidRequest
        );
        assert_eq!(
            world.receive_statuses(),
            [Status::LocalLength, Status::Flushed]
        );
    }
}

#[test]
fn a_bad_receive_is_the_responders_own_error() {
    for (buffer, length, status) in [
        (None, Some(8), Status::LocalProtection),
        (Some(0), None, Status::LocalOperation),
    ] {
        let mut world = pair();
        world.ring(1).post_receive(buffer, length);
        assert_eq!(fails(&mut world, SEND, 8, Some(0)), Status::RemoteOperation);
        assert_eq!(world.receive_statuses(), [status]);
    }
}

#[test]
fn a_key_that_cannot_be_invalidated_fails_the_send() {
    let mut world = pair();
    world.post_receive(8);
    let send = Operation::Send(Extra::Invalidate(7));
    assert_eq!(fails(&mut world, send, 8, Some(0)), Status::RemoteAccess);
    assert_eq!(world.receive_statuses(), [Status::RemoteInvalidRequest]);
}

#[test]
fn differing_path_mtus_are_named() {
    let mut world = pair();
    world.endpoints[1].qp.attributes_mut().path_mtu = Mtu::MIN;
    assert_eq!(
        fails(&mut world, WRITE, 2 * MTU, Some(0)),
        Status::RemoteInvalidRequest
    );
    assert!(world.host(1).failures[0]
        .to_string()
        .contains("length of 1024"));
}

#[test]
fn local_errors_have_their_own_statuses() {
    let add = Operation::Atomic(at(0), Atomic::FetchAdd(1));
    for (operation, length, buffer, status) in [
        (WRITE, 8, None, Status::LocalProtection),
        (READ, 8, None, Status::LocalProtection),
        (add, 8, None, Status::LocalProtection),
        (add, 4, Some(0), Status::LocalLength),
        (WRITE, MAX_MESSAGE + 1, Some(0), Status::LocalLength),
        (
            Operation::Local { invalidates: false },
            0,
            None,
            Status::WindowBind,
        ),
        (
            Operation::Local { invalidates: true },
            0,
            None,
            Status::LocalOperation,
        ),
        (
            Operation::Invalid(Status::LocalLength),
            0,
            Some(0),
            Status::LocalLength,
        ),
    ] {
        assert_eq!(
            fails(&mut pair(), operation, length, buffer),
            status,
            "{operation:?}"
        );
    }
    let mut world = pair_with(|config| config.attributes.max_rd_atomic = 0);
    assert_eq!(fails(&mut world, READ, 8, Some(0)), Status::LocalOperation);
}

#[test]
fn requests_before_a_failing_one_still_succeed() {
    for (operation, buffer, status) in [
        (Operation::Read(WRONG_KEY), Some(0), Status::RemoteAccess),
        (WRITE, None, Status::LocalProtection),
    ] {
        let mut world = pair();
        world.budget = 4;
        world.post(READ, 20 * MTU);
        world.ring(0).post(request(operation, 8), buffer);
        assert_eq!(world.finish(), [Status::Success, status]);
    }
}

#[test]
fn a_read_fails_if_its_key_goes_while_it_is_answered() {
    let mut world = pair();
    (world.budget, world.cpu.per_packet) = (4, 10 * MICROSECOND);
    world.post(READ, 30 * MTU);
    world.run_until(150 * MICROSECOND);
    world.endpoints[1].host.exposed = 0..0;
    assert_eq!(world.finish(), [Status::RemoteAccess]);
}

#[test]
fn a_silent_peer_fails_the_request_after_one_to_four_times_its_timeouts() {
    let long = 20_000 * MTU;
    for (timeout, retries) in [(1, 7), (10, 0), (14, 0), (14, 3), (14, 7), (17, 7)] {
        for (operation, length) in [(WRITE, 8), (WRITE, long), (READ, long)] {
            let large = |config: &mut Config| config.memory_size = long as usize;
            for mut world in [pair_with(large), warm_pair_with(large)] {
                let attributes = world.endpoints[0].qp.attributes_mut();
                (attributes.timeout, attributes.retry_count) = (timeout, retries);
                (world.network.cut, world.trace) = (0..u64::MAX, None);
                let start = world.now;
                let status = fails(&mut world, operation, length, Some(0));
                assert_eq!(status, Status::RetryExceeded);
                let least = (u64::from(retries) + 1) * (4096 << timeout.max(10));
                assert!((least..4 * least).contains(&(world.now - start)));
                assert_eq!(world.host(0).counter(Counter::Retries), retries.into());
            }
        }
    }
}

#[test]
fn a_timeout_of_zero_waits_for_ever() {
    let mut world = warm_pair_with(|config| config.attributes.timeout = 0);
    world.network.cut = 0..50 * SECOND;
    world.post(WRITE, 8);
    assert_eq!(world.finish(), [Status::Success]);
}

#[test]
fn rnr_retries_are_counted_and_spaced_as_the_peer_asks() {
    for retries in [0, 1, 6] {
        let mut world = pair_with(|config| config.attributes.rnr_retry = retries);
        assert_eq!(
            fails(&mut world, SEND, 8, Some(0)),
            Status::RnrRetryExceeded
        );
        let sends = world.sent(Kind::Send);
        assert_eq!(sends.len(), usize::from(retries) + 1);
        let spaced = |pair: &[Traced]| pair[1].time - pair[0].time == (640 + 102) * MICROSECOND;
        assert!(sends.windows(2).all(spaced));
    }
}

#[test]
fn seven_rnr_retries_means_for_ever() {
    let mut world = pair();
    world.post(Operation::Write(at(0), Some([0; 4])), 3 * MTU);
    world.run_until(900 * MILLISECOND);
    world.post_receive(0);
    assert_eq!(world.finish(), [Status::Success]);
    assert!(world.host(0).counter(Counter::RnrReceived) > 1000);
    assert_eq!(world.host(1).effects.bytes_written, (3 * MTU).into());
}

#[test]
fn a_packet_that_does_not_fit_the_interface_fails_its_request_at_once() {
    for (operation, sender, status) in [
        (WRITE, 0, Status::LocalLength),
        (READ, 1, Status::RemoteOperation),
    ] {
        let mut world = pair();
        world.endpoints[sender].host.longest_payload = 500;
        world.post(operation, 500);
        world.post(operation, 501);
        assert_eq!(world.finish(), [Status::Success, status]);
        let logged = world.host(sender).failures[0].to_string();
        assert!(logged.contains("does not fit"), "{logged}");
        assert_eq!(world.host(0).counter(Counter::Retries), 0);
    }
}

#[test]
fn a_dead_peer_is_not_sent_all_of_a_huge_message() {
    let length = 20_000 * MTU;
    let mut world = pair_with(|config| config.memory_size = length as usize);
    world.network.cut = 0..u64::MAX;
    assert_eq!(
        fails(&mut world, WRITE, length, Some(0)),
        Status::RetryExceeded
    );
    let furthest = offsets(&world.sent(Kind::Write)).into_iter().max();
    assert_eq!(furthest, Some(16_383));
    assert!(world.now < 4 * 8 * (4096 << 14));
}
