// SPDX-License-Identifier: GPL-2.0

//! Packets that are left from an earlier connection with the same PSNs.

use crate::{crafted::header, *};
use protocol::{transport::Counter, wire::Header};
use sim::{host::encode, MILLISECOND};

fn stray(world: &mut World, to: usize, header: Header, payload: &[u8]) {
    let (mut bytes, now) = (Vec::new(), world.now);
    encode(&header, payload, &mut bytes);
    world.ring(to).receive(&bytes, false, now).unwrap();
}

/// Sends each of these bytes in a message of its own, and returns the statuses.
fn send_bytes(world: &mut World, offsets: std::ops::Range<usize>) -> Vec<Status> {
    for offset in offsets {
        world.ring(1).post_receive(Some(offset), Some(1));
        world.ring(0).post(request(SEND, 1), Some(offset));
    }
    world.finish()
}

#[test]
fn a_request_from_before_the_first_is_never_executed() {
    for at_once in [10, 1] {
        let mut world = pair();
        let wrong = !world.host(0).memory[5];
        stray(&mut world, 1, header(0x04, 5, 0), &[wrong]);
        for first in (0..10).step_by(at_once) {
            let statuses = send_bytes(&mut world, first..first + at_once);
            assert_eq!(statuses, vec![Status::Success; at_once]);
        }
        assert!(world.memories_agree(10));
    }
}

#[test]
fn a_response_from_before_the_first_is_never_placed() {
    let mut world = pair();
    world.post(READ, 10 * MTU);
    world.run_until(10 * MICROSECOND);
    stray(&mut world, 0, header(0x0e, 5, 0), &[7; MTU as usize]);
    assert_eq!(world.finish(), [Status::Success]);
    assert!(world.memories_agree(10 * MTU));
}

#[test]
fn a_later_copy_replaces_a_held_request() {
    let mut world = warm_pair_with(|_| {});
    let wrong = !world.host(0).memory[5];
    stray(&mut world, 1, header(0x04, 5, 0), &[wrong]);
    world.lose_once(Kind::Send, &[0]);
    assert_eq!(send_bytes(&mut world, 0..10), [Status::Success; 10]);
    assert!(world.memories_agree(10));
}

#[test]
fn a_later_copy_replaces_a_held_response() {
    let mut world = warm_pair_with(|_| {});
    world.lose_once(Kind::ReadResponse, &[0]);
    world.post(READ, 10 * MTU);
    world.run_until(world.now + 10 * MICROSECOND);
    stray(&mut world, 0, header(0x0e, 5, 0), &[7; MTU as usize]);
    assert_eq!(world.finish(), [Status::Success]);
    assert!(world.memories_agree(10 * MTU));
}

#[test]
fn a_long_path_that_loses_nothing_carries_nothing_twice() {
    for (operation, length) in [(WRITE, 1), (WRITE, 200 * MTU), (READ, 200 * MTU)] {
        for timeout in [0, 17] {
            let mut world = pair_with(|config| config.attributes.timeout = timeout);
            world.network.delay = 150 * MILLISECOND;
            (0..10).for_each(|_| world.post(operation, length));
            assert_eq!(world.finish(), [Status::Success; 10]);
            assert_eq!(world.host(0).counter(Counter::ResentPackets), 0);
        }
    }
}
