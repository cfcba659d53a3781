// SPDX-License-Identifier: GPL-2.0

//! UC and UD queue pairs.

use crate::*;
use protocol::{
    transport::{Counter, State},
    wire::Mtu,
};
use sim::{
    endpoint::{number, QKEY},
    host::ROUTE_HEADER,
    link::Bottleneck,
};

fn datagram(qkey: u32) -> Operation {
    Operation::Datagram {
        destination: number(1),
        qkey,
        immediate: None,
    }
}

#[test]
fn a_datagram_follows_its_route_header_and_names_its_source() {
    let mut world = pair_of(Service::Datagram);
    world.post_receive(140);
    world.post(datagram(QKEY), 100);
    assert_eq!(world.finish(), [Status::Success]);
    let (_, completion) = world.host(1).receive_completions[0];
    assert_eq!(
        (completion.length, completion.source),
        (140, Some(number(0)))
    );
    assert_eq!(
        world.host(1).memory[..140],
        [&ROUTE_HEADER, &world.host(0).memory[..100]].concat()
    );
}

#[test]
fn a_qkey_with_its_high_bit_set_means_the_senders_own() {
    let mut world = pair_of(Service::Datagram);
    world.post_receive(40);
    world.post(datagram(0x8000_0005), 0);
    world.settle();
    assert_eq!(world.sent(Kind::Send)[0].header.qkey, QKEY);
    assert_eq!(world.receive_statuses(), [Status::Success]);
}

#[test]
fn dropped_datagrams_are_counted_and_leave_the_receive() {
    let mut world = pair_of(Service::Datagram);
    world.post_receive(48);
    for (qkey, length) in [(5, 8), (QKEY, 9), (QKEY, 8), (QKEY, 8)] {
        world.post(datagram(qkey), length);
    }
    assert_eq!(world.finish(), [Status::Success; 4]);
    assert_eq!(world.receive_statuses(), [Status::Success]);
    let drops = [Counter::BadQkey, Counter::TooLong, Counter::NoReceive];
    assert_eq!(drops.map(|counter| world.host(1).counter(counter)), [1; 3]);
}

#[test]
fn a_datagram_longer_than_the_port_mtu_succeeds_without_a_packet() {
    let mut world = pair_of(Service::Datagram);
    world.endpoints[0].host.port_mtu = Mtu::Bytes512;
    world.post(datagram(QKEY), 513);
    world.post(datagram(QKEY), 512);
    assert_eq!(world.finish(), [Status::Success; 2]);
    assert_eq!(world.sent(Kind::Send).len(), 1);
    assert_eq!(world.host(0).counter(Counter::DatagramTooLong), 1);
}

#[test]
fn a_send_error_stops_only_the_send_queue_until_rts() {
    for (service, operation) in [
        (Service::Datagram, datagram(QKEY)),
        (Service::Unreliable, SEND),
    ] {
        let mut world = pair_of(service);
        world.ring(0).post(request(operation, 8), None);
        world.post(operation, 8);
        assert_eq!(world.finish(), [Status::LocalProtection, Status::Flushed]);
        assert_eq!(world.endpoints[0].qp.state(), State::SendQueueError);

        world.ring(0).post_receive(Some(0), Some(48));
        world.ring(1).post(request(operation, 8), Some(0));
        world.post(operation, 8);
        assert_eq!(world.finish(), [Status::Flushed]);
        assert_eq!(
            world.host(0).receive_completions[0].1.status,
            Status::Success
        );

        world.ring(0).move_to(State::ReadyToSend);
        world.post_receive(48);
        world.post(operation, 8);
        assert_eq!(world.finish(), [Status::Success]);
        assert_eq!(world.receive_statuses(), [Status::Success]);
    }
}

#[test]
fn a_service_refuses_what_it_cannot_carry() {
    for (service, operation) in [
        (Service::Unreliable, READ),
        (Service::Unreliable, Operation::Send(Extra::Invalidate(1))),
        (Service::Datagram, WRITE),
        (Service::Datagram, SEND),
        (Service::Reliable, datagram(QKEY)),
    ] {
        let mut world = pair_of(service);
        world.post(operation, 8);
        assert_eq!(world.finish(), [Status::LocalOperation]);
    }
}

#[test]
fn a_gap_loses_one_uc_message_and_its_receive_takes_the_next() {
    let mut world = pair_of(Service::Unreliable);
    world.lose_once(Kind::Send, &[1]);
    world.post_receive(4 * MTU);
    world.post(SEND, 4 * MTU);
    world.post(SEND, 2 * MTU);
    assert_eq!(world.finish(), [Status::Success; 2]);
    assert_eq!(world.host(1).receive_completions[0].1.length, 2 * MTU);
    assert_eq!(world.host(1).counter(Counter::UcDropped), 2);
}

#[test]
fn a_uc_peer_cannot_fail_the_queue_pair_but_a_bad_receive_does() {
    let mut world = pair_of(Service::Unreliable);
    world.post(Operation::Write(at(1 << 40), None), 8);
    world.settle();
    assert_eq!(world.endpoints[1].qp.state(), State::ReadyToSend);

    world.ring(1).post_receive(None, Some(8));
    world.post(SEND, 8);
    world.settle();
    assert_eq!(world.receive_statuses(), [Status::LocalProtection]);
    assert_eq!(world.endpoints[1].qp.state(), State::Error);
}

#[test]
fn a_cnp_slows_a_uc_sender() {
    let [unmarked, marked] = [None, Some(0)].map(|mark_above| {
        let mut world = pair_of(Service::Unreliable);
        (world.budget, world.cpu.per_packet) = (8, 5 * MICROSECOND);
        world.network.bottleneck = Some(Bottleneck {
            bits_per_second: 1_000_000_000,
            burst: 2000,
            limit: 1 << 20,
            mark_above,
            local: false,
        });
        world.post(WRITE, 200 * MTU);
        world.settle();
        world.sent(Kind::Write)[199].time
    });
    assert!(
        marked > 3 * unmarked / 2,
        "{marked} ns against {unmarked} ns"
    );
}
