// SPDX-License-Identifier: GPL-2.0

//! Reliable operations on a clean link, and what they put on the wire.

use crate::*;
use protocol::{
    transport::{Atomic, Counter, Flush, SendWqe, MAX_MESSAGE},
    wire::Mtu,
};
use sim::{host::DISPOSABLE_KEYS, MILLISECOND};
use std::collections::BTreeSet;

fn opcodes(world: &World) -> Vec<u8> {
    world
        .trace
        .iter()
        .flatten()
        .map(|packet| packet.header.opcode())
        .collect()
}

#[test]
fn each_operation_has_its_standard_packets() {
    let flush = Flush {
        placement: 1,
        level: 0,
    };
    let swap = Atomic::CompareSwap {
        compare: 0,
        swap: 1,
    };
    let cases: [(Operation, u32, &[u8]); 13] = [
        (SEND, 0, &[0x04, 0x11]),
        (SEND, 2 * MTU + 1, &[0x00, 0x01, 0x02, 0x11]),
        (
            Operation::Send(Extra::Immediate([1; 4])),
            2 * MTU,
            &[0x00, 0x03, 0x11],
        ),
        (
            Operation::Send(Extra::Invalidate(DISPOSABLE_KEYS)),
            MTU,
            &[0x17, 0x11],
        ),
        (WRITE, 3 * MTU, &[0x06, 0x07, 0x08, 0x11]),
        (Operation::Write(at(0), Some([1; 4])), 1, &[0x0b, 0x11]),
        (READ, 0, &[0x0c, 0x10]),
        (READ, 2 * MTU + 1, &[0x0c, 0x0d, 0x0e, 0x0f]),
        (Operation::Atomic(at(0), swap), 8, &[0x13, 0x12]),
        (
            Operation::Atomic(at(0), Atomic::FetchAdd(1)),
            8,
            &[0x14, 0x12],
        ),
        (Operation::Flush(at(0), flush), 5000, &[0x1c, 0x10]),
        (Operation::AtomicWrite(at(0)), 8, &[0x1d, 0x10]),
        (Operation::Local { invalidates: true }, 0, &[]),
    ];
    for (operation, length, expected) in cases {
        let mut world = pair();
        world.post_receive(4 * MTU);
        world.post(operation, length);
        assert_eq!(world.finish(), [Status::Success], "{operation:?}");
        assert_eq!(opcodes(&world), expected, "{operation:?}");
    }
}

#[test]
fn empty_messages_need_no_key() {
    let mut world = pair();
    let nowhere = Remote {
        rkey: 0,
        address: u64::MAX,
    };
    world.post(Operation::Write(nowhere, None), 0);
    world.post(Operation::Read(nowhere), 0);
    assert_eq!(world.finish(), [Status::Success; 2]);
}

#[test]
fn a_batch_gets_one_ack_that_counts_its_messages() {
    let mut world = pair();
    (0..10).for_each(|_| world.post(WRITE, 64));
    assert_eq!(world.finish(), [Status::Success; 10]);
    let acks = world.sent(Kind::Acknowledge);
    assert_eq!((offsets(&acks), acks[0].header.msn), (vec![9], 10));
}

#[test]
fn only_the_last_of_some_unsignalled_requests_asks_for_an_ack() {
    let mut world = pair();
    let unsignalled = SendWqe {
        signalled: false,
        ..request(WRITE, 64)
    };
    (0..3).for_each(|_| world.ring(0).post(unsignalled, Some(0)));
    assert_eq!(world.finish(), [Status::Success; 3]);
    let asks: Vec<_> = world
        .sent(Kind::Write)
        .iter()
        .map(|packet| packet.header.ack_request)
        .collect();
    assert_eq!(asks, [false, false, true]);
}

#[test]
fn max_rd_atomic_is_not_rounded_up() {
    let mut world = pair_with(|config| config.attributes.max_rd_atomic = 3);
    (0..8).for_each(|_| world.post(READ, 8));
    world.run_until(60 * MICROSECOND);
    assert_eq!(world.sent(Kind::Read).len(), 3);
    assert_eq!(world.finish(), [Status::Success; 8]);
}

#[test]
fn a_peer_that_exceeds_max_dest_rd_atomic_only_waits() {
    let mut world = pair_with(|config| config.reply_slots = 1);
    (0..8).for_each(|_| world.post(READ, 2 * MTU));
    assert_eq!(world.finish(), [Status::Success; 8]);
    assert_eq!(world.sent(Kind::Read).len(), 8);
}

#[test]
fn a_fence_waits_for_earlier_reads() {
    let mut world = pair();
    world.post(READ, 8);
    let fenced = SendWqe {
        fenced: true,
        ..request(WRITE, 8)
    };
    world.ring(0).post(fenced, Some(0));
    assert_eq!(world.finish(), [Status::Success; 2]);
    assert_eq!(opcodes(&world), [0x0c, 0x10, 0x0a, 0x11]);
}

#[test]
fn a_long_read_is_asked_for_in_parts() {
    let mut world = pair();
    world.post(READ, 200 * MTU + 5);
    assert_eq!(world.finish(), [Status::Success]);
    assert!(world.memories_agree(200 * MTU + 5));
    let parts = world.sent(Kind::Read);
    assert!(parts.len() > 1);
    assert_eq!(
        parts.iter().map(|part| part.header.length).sum::<u32>(),
        200 * MTU + 5
    );
}

#[test]
fn a_long_response_does_not_starve_the_responders_own_requests() {
    let mut world = pair();
    (world.budget, world.cpu.per_packet) = (4, 10 * MICROSECOND);
    world.post(READ, 32 * MTU);
    world.run_until(100 * MICROSECOND);
    world.ring(1).post(request(WRITE, 8), Some(0));
    world.settle();
    assert!(world.sent(Kind::Write)[0].time < world.sent(Kind::ReadResponse)[16].time);
}

#[test]
fn the_longest_message_takes_half_of_all_psns() {
    let mut world = pair_with(|config| config.attributes.path_mtu = Mtu::MIN);
    world.post(WRITE, 8);
    // It is the peer that refuses it, since no simulated memory is that large.
    world.post(WRITE, MAX_MESSAGE);
    world.post(WRITE, MAX_MESSAGE);
    assert_eq!(
        world.finish(),
        [Status::Success, Status::RemoteAccess, Status::Flushed]
    );
    assert_eq!(world.sent(Kind::Write)[1].header.length, MAX_MESSAGE);
}

#[test]
fn an_idle_queue_pair_has_no_deadline() {
    let mut world = pair();
    world.post(WRITE, 8);
    world.run_until(MILLISECOND);
    assert!(world.is_idle());
    let statistics = world.endpoints[0].qp.statistics();
    assert_eq!(statistics.rtt_ns, 102 * MICROSECOND);
    assert_eq!(world.endpoints[0].qp.send_psn(), FIRST.plus(1));
}

#[test]
fn counters_have_distinct_names_and_index_their_list() {
    let names: BTreeSet<_> = Counter::ALL.map(Counter::name).into();
    assert_eq!(names.len(), Counter::ALL.len());
    assert!(Counter::ALL
        .iter()
        .zip(0..)
        .all(|(&counter, index)| counter as usize == index));
    assert_eq!(Counter::ALL[16].name(), c"rcvd_bytes");
}
