// SPDX-License-Identifier: GPL-2.0

//! Requests that must not pass each other.

use crate::{
    crafted::{answers, exchange, give, header},
    *,
};
use protocol::{
    transport::{Atomic, Counter},
    wire::Syndrome,
};
use sim::{endpoint::Endpoint, host::DISPOSABLE_KEYS};

#[test]
fn a_read_sees_memory_as_it_was_before_later_requests() {
    let last_word = u64::from(20 * MTU - 8);
    for (later, length) in [
        (WRITE, 20 * MTU),
        (SEND, 20 * MTU),
        (Operation::Atomic(at(last_word), Atomic::FetchAdd(1)), 8),
        (Operation::AtomicWrite(at(last_word)), 8),
    ] {
        for budget in [3, 64] {
            let mut world = pair();
            world.budget = budget;
            let before = world.host(1).memory[..20 * MTU as usize].to_vec();
            world.post_receive(length);
            world.post(READ, 20 * MTU);
            world.ring(0).post(request(later, length), Some(1 << 17));
            assert_eq!(world.finish(), [Status::Success; 2]);
            assert!(world.host(0).memory.starts_with(&before), "{later:?}");
            assert!(!world.host(1).memory.starts_with(&before), "{later:?}");
            assert_eq!(world.host(0).counter(Counter::ResentPackets), 0);
        }
    }
}

#[test]
fn no_key_is_invalidated_before_an_earlier_read_is_answered() {
    let mut world = pair();
    world.budget = 3;
    world.post_receive(0);
    world.post(READ, 20 * MTU);
    world.post(Operation::Send(Extra::Invalidate(DISPOSABLE_KEYS)), 0);
    while world.host(1).invalidated.is_empty() {
        world.step(u64::MAX).unwrap();
    }
    assert_eq!(world.sent(Kind::ReadResponse).len(), 20);
}

/// An endpoint that has had a WRITE with PSN 0, and then an empty SEND with PSN 3 that may have
/// overtaken others. `base` is the first opcode of its service.
fn overtaken(service: Service, base: u8) -> Endpoint {
    let config = Config {
        service,
        ..Config::default()
    };
    let mut endpoint = Endpoint::new(0, &config, 1);
    (0..2).for_each(|_| endpoint.post_receive(Some(0), Some(0)));
    exchange(&mut endpoint, header(base + 0x0a, 0, 0), 0);
    endpoint.host.overtaking = true;
    assert_eq!(exchange(&mut endpoint, header(base + 0x04, 3, 0), 0), []);
    endpoint.host.overtaking = false;
    assert_eq!(endpoint.host.effects.receives, 0);
    endpoint
}

#[test]
fn an_empty_send_waits_for_the_packets_that_it_overtook() {
    for (service, base) in [(Service::Reliable, 0), (Service::Unreliable, 0x20)] {
        let mut endpoint = overtaken(service, base);
        give(&mut endpoint, header(base + 0x06, 1, 2 * MTU), MTU, false);
        assert_eq!(endpoint.host.effects.receives, 0);
        give(&mut endpoint, header(base + 0x08, 2, 0), MTU, false);
        assert_eq!(endpoint.host.effects.bytes_written, u64::from(2 * MTU));
        assert_eq!(endpoint.host.effects.receives, 1);
        let is_ack = |answer: &(u8, u32, Syndrome)| answer.2 == Syndrome::ACK;
        assert!(answers(&mut endpoint).iter().all(is_ack));
        assert_eq!(endpoint.qp.deadline(), None);
    }
}

#[test]
fn an_empty_send_does_not_wait_for_ever() {
    for later_packet in [false, true] {
        let give_up = |endpoint: &mut Endpoint, base: u8| {
            if later_packet {
                give(endpoint, header(base + 0x04, 4, 0), 0, false);
            } else {
                endpoint.run(endpoint.qp.deadline().unwrap().0, 64);
            }
        };
        let mut reliable = overtaken(Service::Reliable, 0);
        give_up(&mut reliable, 0);
        assert_eq!(answers(&mut reliable), [(0x11, 1, Syndrome::Sequence)]);

        let mut unreliable = overtaken(Service::Unreliable, 0x20);
        give_up(&mut unreliable, 0x20);
        let expected = 1 + u64::from(later_packet);
        assert_eq!(unreliable.host.effects.receives, expected);
        assert_eq!(unreliable.host.held_packets(), 0);
    }
}

#[test]
fn an_empty_send_cannot_overtake_the_first_packet_of_a_connection() {
    let mut world = pair();
    world.post_receive(0);
    world.post(WRITE, 8);
    world.post(SEND, 0);
    assert_eq!(world.finish(), [Status::Success; 2]);
    assert!(world.sent(Kind::Send)[0].time > world.sent(Kind::Acknowledge)[0].time);
}
