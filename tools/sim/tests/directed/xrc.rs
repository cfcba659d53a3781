// SPDX-License-Identifier: GPL-2.0

//! XRC: endpoint 0 is the initiator, and endpoint 1 the target.

use crate::{pair_of, Pair, FIRST, MTU, SEND};
use protocol::{
    transport::{Counter, Event, Failure, Operation, Remote, Service, State, Status},
    wire::{Header, Kind, NakCode, Opcode, Packet, Srqn, Syndrome, Template},
};
use sim::{
    endpoint::{number, request},
    host::{encode, rkey_in, SRQS},
    world::World,
    MICROSECOND,
};

const A: Srqn = SRQS[0];
const B: Srqn = SRQS[1];

fn pair() -> World {
    pair_of(Service::Extended)
}

fn in_pd_of(srq: Srqn) -> Remote {
    Remote {
        rkey: rkey_in(srq),
        address: 0,
    }
}

fn post(world: &mut World, srq: Srqn, operation: Operation, length: u32) {
    let request = request(operation, length);
    world.ring(0).post_for(srq, request, Some(0));
}

fn post_receive(world: &mut World, srq: Srqn) {
    world.ring(1).post_receive_to(srq, Some(0), Some(8 * MTU));
}

/// A packet for the endpoint `to`. A READ asks for eight bytes in the PD of `srq`.
fn packet(to: usize, opcode: u8, offset: u32, srq: Srqn, payload: u32) -> Vec<u8> {
    let code = Opcode::from_byte(opcode).unwrap();
    let header = Header {
        srq,
        rkey: rkey_in(srq),
        length: 8,
        ..Header::new(code, number(to), FIRST.plus(offset))
    };
    let mut bytes = Vec::new();
    encode(&header, &vec![7; payload as usize], &mut bytes);
    bytes
}

/// Gives the target a packet that the initiator has not sent, and lets it answer.
fn inject(world: &mut World, opcode: u8, offset: u32, srq: Srqn, payload: u32) {
    let (bytes, now) = (packet(1, opcode, offset, srq, payload), world.now);
    world.ring(1).receive(&bytes, false, now).unwrap();
    world.run_until(now + 10 * MICROSECOND);
}

#[track_caller]
fn assert_refused(world: &World, failure: Failure) {
    let nak = world.sent(Kind::Acknowledge).pop().unwrap().header;
    assert_eq!(nak.syndrome, Syndrome::Refused(NakCode::InvalidSrq));
    assert_eq!(world.host(1).failures, [failure]);
    assert!(world.host(1).events.contains(&Event::AccessViolation));
    assert_eq!(world.endpoints[1].state(), State::Error);
}

#[test]
fn every_request_packet_names_its_srq_and_no_response_does() {
    let mut world = pair();
    post_receive(&mut world, A);
    post_receive(&mut world, B);
    post(&mut world, B, SEND, 4 * MTU);
    post(&mut world, A, Operation::Read(in_pd_of(A)), 3 * MTU);
    assert_eq!(world.finish(), [Status::Success; 2]);

    let seen = |kind| -> Vec<_> {
        let packets = world.sent(kind).into_iter();
        packets
            .map(|it| (it.header.opcode(), it.header.srq))
            .collect()
    };
    assert_eq!(seen(Kind::Send), [0xa0, 0xa1, 0xa1, 0xa2].map(|it| (it, B)));
    assert_eq!(seen(Kind::Read), [(0xac, A)]);
    assert_eq!(
        seen(Kind::ReadResponse),
        [0xad, 0xae, 0xaf].map(|it| (it, Srqn::new(0)))
    );
    assert_eq!(world.host(1).receive_completions[0].0.srq, B);
}

#[test]
fn an_empty_srq_draws_rnr_naks_though_another_has_receives() {
    let mut world = pair();
    post_receive(&mut world, A);
    post(&mut world, B, SEND, 8);
    world.run_until(5000 * MICROSECOND);
    assert!(world.host(0).counter(Counter::RnrReceived) > 1);
    assert_eq!(world.receive_statuses(), []);
    post_receive(&mut world, B);
    assert_eq!(world.finish(), [Status::Success]);
}

#[test]
fn an_srq_outside_the_domain_is_refused_even_for_an_empty_request() {
    let stranger = Srqn::new(9);
    let remote = in_pd_of(A);
    for operation in [
        SEND,
        Operation::Write(remote, None),
        Operation::Read(remote),
    ] {
        let mut world = pair();
        post_receive(&mut world, A);
        post(&mut world, stranger, operation, 0);
        assert_eq!(world.finish(), [Status::RemoteInvalidRequest]);
        assert_refused(&world, Failure::PeerSrq(stranger));
        assert_eq!(world.receive_statuses(), []);
    }
}

#[test]
fn a_key_counts_only_in_the_pd_of_the_srq_that_is_named() {
    let mut world = pair();
    post(&mut world, A, Operation::Write(in_pd_of(A), None), 8);
    post(&mut world, B, Operation::Write(in_pd_of(A), None), 8);
    assert_eq!(world.finish(), [Status::Success, Status::RemoteAccess]);
}

#[test]
fn a_message_cannot_change_its_srq() {
    let mut world = pair();
    post_receive(&mut world, A);
    inject(&mut world, 0xa0, 0, A, MTU);
    inject(&mut world, 0xa2, 1, B, 8);
    assert_refused(&world, Failure::PeerChangedSrq(A, B));
    assert_eq!(world.receive_statuses(), [Status::RemoteInvalidRequest]);
}

#[test]
fn nor_can_one_that_waits_for_a_page_with_its_receive_in_hand() {
    let mut world = pair();
    post_receive(&mut world, A);
    world.ring(1).host.absent = 0..8;
    inject(&mut world, 0xa4, 0, A, 8);
    world.ring(1).host.absent = 0..0;
    let (bytes, now) = (packet(1, 0xa4, 0, B, 8), world.now);
    world.ring(1).receive(&bytes, false, now).unwrap();
    world.settle();
    assert_refused(&world, Failure::PeerChangedSrq(A, B));
}

#[test]
fn a_packet_for_another_srq_ends_a_run() {
    let first = packet(1, 0xa1, 0, A, MTU);
    let template = Template::after(&Packet::parse(&first).unwrap()).unwrap();
    let accepts = |srq| { template }.accept(&packet(1, 0xa1, 1, srq, MTU));
    assert_eq!((accepts(A), accepts(B)), (Some(false), None));
}

#[test]
fn an_srq_may_go_in_the_middle_of_a_message() {
    let mut world = pair();
    post_receive(&mut world, A);
    inject(&mut world, 0xa0, 0, A, MTU);
    world.ring(1).host.srqs.remove(0);
    inject(&mut world, 0xa2, 1, A, 8);
    assert_refused(&world, Failure::PeerSrq(A));
}

#[test]
fn or_in_the_middle_of_a_response() {
    let mut world = pair();
    world.ring(1).host.absent = 2 * MTU as usize..3 * MTU as usize;
    post(&mut world, A, Operation::Read(in_pd_of(A)), 4 * MTU);
    world.run_until(200 * MICROSECOND);
    let host = &mut world.ring(1).host;
    (host.absent, host.srqs) = (0..0, vec![B]);
    assert_eq!(world.finish(), [Status::RemoteInvalidRequest]);
    assert_eq!(world.sent(Kind::ReadResponse).len(), 2);
    assert_refused(&world, Failure::PeerSrq(A));
}

#[test]
fn a_repeated_read_does_not_disturb_a_message_for_another_srq() {
    for is_gone in [false, true] {
        let mut world = pair();
        post_receive(&mut world, B);
        inject(&mut world, 0xac, 0, A, 0);
        inject(&mut world, 0xa0, 1, B, MTU);
        world.ring(1).host.srqs.retain(|&srq| srq == B || !is_gone);
        inject(&mut world, 0xac, 0, A, 0);
        inject(&mut world, 0xa2, 2, B, 8);
        assert_eq!(
            world.sent(Kind::ReadResponse).len(),
            2 - usize::from(is_gone)
        );
        assert_eq!(world.receive_statuses(), [Status::Success]);
    }
}

#[test]
fn each_end_drops_what_is_for_the_half_that_it_lacks_and_all_of_rc() {
    for (to, opcode) in [(0, 0xa4), (0, 0xac), (0, 0x11), (1, 0xb1), (1, 0x04)] {
        let mut world = pair();
        let bytes = packet(to, opcode, 0, A, 0);
        world.ring(to).receive(&bytes, false, 0).unwrap();
        world.settle();
        assert_eq!(world.host(to).counter(Counter::BadOpcode), 1);
        assert_eq!(world.host(to).counter(Counter::SentPackets), 0);
    }
}
