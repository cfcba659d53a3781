// SPDX-License-Identifier: GPL-2.0

//! Packets that our own transport would not send, as other peers do and as broken ones might.

use crate::*;
use protocol::{
    transport::{Counter, Event, ReplySlot, State},
    wire::{Header, NakCode, Opcode, Syndrome},
};
use sim::{
    endpoint::{number, Endpoint},
    host::encode,
    MILLISECOND,
};

pub(crate) fn endpoint() -> Endpoint {
    Endpoint::new(0, &Config::default(), 1)
}

/// A packet for [`endpoint`] that asks for an ACK, and has a valid key if it takes one.
pub(crate) fn header(opcode: u8, offset: u32, length: u32) -> Header {
    Header {
        ack_request: true,
        rkey: RKEY,
        length,
        ..Header::new(
            Opcode::from_byte(opcode).unwrap(),
            number(0),
            FIRST.plus(offset),
        )
    }
}

pub(crate) fn give(endpoint: &mut Endpoint, header: Header, payload_len: u32, congested: bool) {
    let mut bytes = Vec::new();
    encode(&header, &vec![7; payload_len as usize], &mut bytes);
    endpoint.receive(&bytes, congested, 0).unwrap();
}

/// Runs, and returns the opcode, PSN offset and syndrome of each packet sent.
pub(crate) fn answers(endpoint: &mut Endpoint) -> Vec<(u8, u32, Syndrome)> {
    endpoint.run(0, 64);
    let summary = |bytes: Vec<u8>| {
        let header = protocol::wire::Packet::parse(&bytes).unwrap().header;
        (header.opcode(), header.psn.since(FIRST), header.syndrome)
    };
    endpoint.host.outbox.drain(..).map(summary).collect()
}

pub(crate) fn exchange(
    endpoint: &mut Endpoint,
    header: Header,
    payload_len: u32,
) -> Vec<(u8, u32, Syndrome)> {
    give(endpoint, header, payload_len, false);
    answers(endpoint)
}

#[test]
fn foreign_packets_are_counted_drops() {
    let with_pkey = |pkey| Header {
        pkey,
        ..header(0x0a, 0, 0)
    };
    for (header, counter) in [
        (with_pkey(0x8001), Counter::BadPkey),
        (header(0x2a, 0, 0), Counter::BadOpcode),
        (header(0x64, 0, 0), Counter::BadOpcode),
        (header(0x11, 0, 0), Counter::UnexpectedResponse),
    ] {
        let mut endpoint = endpoint();
        assert_eq!(exchange(&mut endpoint, header, 0), []);
        assert_eq!(endpoint.host.counter(counter), 1);
        // A limited member of the partition is welcome.
        assert_eq!(
            exchange(&mut endpoint, with_pkey(0x7fff), 0),
            [(0x11, 0, Syndrome::ACK)]
        );
    }
}

#[test]
fn the_ack_of_a_duplicate_never_names_a_read() {
    let mut endpoint = endpoint();
    exchange(&mut endpoint, header(0x0a, 0, 0), 0);
    exchange(&mut endpoint, header(0x0c, 1, 8), 0);
    assert_eq!(
        exchange(&mut endpoint, header(0x0a, 0, 0), 0),
        [(0x11, 0, Syndrome::ACK)]
    );
}

#[test]
fn a_repeated_read_gets_only_what_the_first_was_allowed() {
    let mut endpoint = endpoint();
    assert_eq!(
        exchange(&mut endpoint, header(0x0c, 0, 3 * MTU), 0).len(),
        3
    );
    let rest = Header {
        address: MTU.into(),
        ..header(0x0c, 1, 2 * MTU)
    };
    let expected = [(0x0d, 1, Syndrome::ACK), (0x0f, 2, Syndrome::ACK)];
    assert_eq!(exchange(&mut endpoint, rest, 0), expected);

    let longer = Header {
        length: 2 * MTU + 1,
        ..rest
    };
    for wrong in [
        longer,
        Header { address: 0, ..rest },
        Header { rkey: 1, ..rest },
        header(0x14, 1, 0),
    ] {
        assert_eq!(exchange(&mut endpoint, wrong, 0), []);
    }
    // A late duplicate must not fail a connection whose READ is over and whose key has gone.
    endpoint.host.exposed = 0..0;
    assert_eq!(exchange(&mut endpoint, rest, 0), []);
    assert_eq!(endpoint.host.counter(Counter::StaleRequest), 5);
    assert_eq!(endpoint.qp.state(), State::ReadyToSend);
}

/// An endpoint that remembers `depth` requests, and has answered a fetch-and-add and then four READs
/// of two packets.
fn after_five_requests(depth: u8) -> Endpoint {
    let config = Config {
        reply_slots: ReplySlot::count_for(depth),
        ..Config::default()
    };
    let mut endpoint = Endpoint::new(0, &config, 1);
    exchange(&mut endpoint, header(0x14, 0, 0), 0);
    for offset in [1, 3, 5, 7] {
        exchange(&mut endpoint, header(0x0c, offset, 2 * MTU), 0);
    }
    endpoint
}

#[test]
fn the_depth_is_remembered_rounded_up() {
    let counts = [0, 1, 2, 3, 5, 127, 128].map(ReplySlot::count_for);
    assert_eq!(counts, [0, 1, 2, 4, 8, 128, 128]);
    let mut endpoint = after_five_requests(5);
    let answer = exchange(&mut endpoint, header(0x14, 0, 0), 0);
    assert_eq!(answer, [(0x12, 0, Syndrome::ACK)]);
    assert_eq!(endpoint.host.effects.operations, 1);
}

#[test]
fn forgotten_reads_are_served() {
    let mut endpoint = after_five_requests(1);
    for offset in [1, 3, 3, 5, 7] {
        give(&mut endpoint, header(0x0c, offset, 2 * MTU), 0, false);
    }
    let psns: Vec<_> = answers(&mut endpoint).iter().map(|sent| sent.1).collect();
    assert_eq!(psns, [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn other_forgotten_requests_are_counted_drops() {
    let wrong_key = Header {
        rkey: RKEY + 1,
        ..header(0x0c, 1, 8)
    };
    for repeat in [header(0x14, 0, 0), header(0x0c, 5, 4 * MTU + 1), wrong_key] {
        let mut endpoint = after_five_requests(1);
        assert_eq!(exchange(&mut endpoint, repeat, 0), []);
        assert_eq!(endpoint.host.counter(Counter::StaleRequest), 1);
        assert_eq!(endpoint.host.effects.operations, 1);
        assert_eq!(endpoint.qp.state(), State::ReadyToSend);
    }
}

#[test]
fn packets_that_break_a_message_are_invalid_requests() {
    let first = (header(0x06, 0, 2 * MTU + 8), MTU);
    let cases: [&[(Header, u32)]; 10] = [
        &[(header(0x07, 0, 0), MTU)],
        &[(header(0x0a, 0, 8), 12)],
        &[(header(0x0a, 0, 12), 8)],
        &[(header(0x06, 0, MTU), MTU)],
        &[(header(0x0c, 0, u32::MAX), 0)],
        &[(header(0x1d, 0, 8), 4)],
        &[first, (header(0x01, 1, 0), MTU)],
        &[first, (header(0x07, 1, 0), 8)],
        &[first, (header(0x08, 1, 0), 8)],
        &[first, (header(0x0c, 1, 8), 0)],
    ];
    for packets in cases {
        let mut endpoint = endpoint();
        for &(header, payload_len) in packets {
            give(&mut endpoint, header, payload_len, false);
        }
        let nak = (
            0x11,
            packets.len() as u32 - 1,
            Syndrome::Refused(NakCode::InvalidRequest),
        );
        assert_eq!(answers(&mut endpoint), [nak], "{packets:?}");
        assert_eq!(endpoint.host.events[0], Event::InvalidRequest);
    }
}

#[test]
fn a_response_of_the_wrong_kind_or_length_places_nothing() {
    for (operation, opcode, payload_len) in [(READ, 0x10, 12), (READ, 0x12, 0), (WRITE, 0x10, 8)] {
        let mut endpoint = endpoint();
        let before = endpoint.host.memory.clone();
        endpoint.post(request(operation, 8), Some(0));
        answers(&mut endpoint);
        exchange(&mut endpoint, header(opcode, 0, 0), payload_len);
        assert_eq!(
            endpoint.host.send_completions[0].1.status,
            Status::BadResponse
        );
        assert!(endpoint.host.memory == before);
    }
}

#[test]
fn an_ack_does_not_complete_a_read() {
    let mut endpoint = endpoint();
    endpoint.post(request(READ, 8), Some(0));
    let request = answers(&mut endpoint);
    assert_eq!(exchange(&mut endpoint, header(0x11, 0, 0), 0), request);
    assert!(endpoint.host.send_completions.is_empty());
}

#[test]
fn marks_draw_one_cnp_and_cnps_shrink_the_window_once_in_a_round_trip() {
    let mut endpoint = endpoint();
    (0..3).for_each(|offset| give(&mut endpoint, header(0x0a, offset, 0), 0, true));
    let opcodes: Vec<_> = answers(&mut endpoint)
        .iter()
        .map(|answer| answer.0)
        .collect();
    assert_eq!(opcodes, [0x81, 0x11]);
    assert_eq!(endpoint.host.counter(Counter::EcnMarked), 3);

    endpoint.post(request(WRITE, 100 * MTU), Some(0));
    assert_eq!(answers(&mut endpoint).len(), 32);
    (0..3).for_each(|_| give(&mut endpoint, header(0x81, 0, 0), 0, false));
    assert_eq!(endpoint.qp.statistics().window, 24);
}

/// An endpoint that has sent `count` READs of four packets, at time 0.
fn reading(count: u32) -> Endpoint {
    let mut endpoint = endpoint();
    (0..count).for_each(|_| endpoint.post(request(READ, 4 * MTU), Some(0)));
    answers(&mut endpoint);
    endpoint
}

/// Delivers responses to the READs of [`reading`], as they are first sent.
fn respond(endpoint: &mut Endpoint, offsets: &[u32], now: u64) {
    for &offset in offsets {
        let opcode = [0x0d, 0x0e, 0x0e, 0x0f][offset as usize % 4];
        let mut bytes = Vec::new();
        encode(&header(opcode, offset, 0), &[7; MTU as usize], &mut bytes);
        endpoint.receive(&bytes, false, now).unwrap();
        endpoint.run(now, 64);
    }
}

#[test]
fn a_late_response_does_not_shorten_the_round_trip() {
    let mut endpoint = reading(1);
    respond(&mut endpoint, &[0, 2, 1], 8 * MILLISECOND);
    assert_eq!(endpoint.host.counter(Counter::Retries), 1);
    assert_eq!(endpoint.qp.statistics().rtt_ns, 8 * MILLISECOND);
}

#[test]
fn the_round_trip_is_measured_while_a_response_is_missing() {
    let mut endpoint = reading(1);
    respond(&mut endpoint, &[0, 2], 8 * MILLISECOND);
    endpoint.post(request(READ, 4 * MTU), Some(0));
    endpoint.run(8 * MILLISECOND, 64);
    respond(&mut endpoint, &[4], 20 * MILLISECOND);
    assert!(endpoint.qp.statistics().rtt_ns > 8 * MILLISECOND);
}

/// Has the second response of [`reading`] go missing, and its repeat draw an RNR NAK.
fn refuse_a_repeat(endpoint: &mut Endpoint) {
    respond(endpoint, &[0, 2], MILLISECOND);
    let nak = Header {
        syndrome: Syndrome::NotReady(1),
        ..header(0x11, 1, 0)
    };
    give(endpoint, nak, 0, false);
}

#[test]
fn a_peer_that_falls_silent_after_an_rnr_nak_for_a_repeat_uses_up_the_retries() {
    let mut endpoint = reading(1);
    refuse_a_repeat(&mut endpoint);
    while let Some(due) = endpoint.deadline().filter(|&due| due < 3000 * MILLISECOND) {
        endpoint.run(due.max(MILLISECOND), 64);
    }
    assert_eq!(endpoint.qp.state(), State::Error);
}

#[test]
fn going_back_over_a_read_that_has_begun_starts_no_request_in_sqd() {
    let mut endpoint = reading(1);
    endpoint.move_to(State::SendQueueDrain);
    endpoint.post(request(Operation::Local { invalidates: false }, 0), Some(0));
    refuse_a_repeat(&mut endpoint);
    endpoint.run(2 * MILLISECOND, 64);
    assert_eq!(endpoint.host.executed_locally, []);
}

#[test]
fn no_probe_goes_to_a_peer_that_is_still_answering_repeats() {
    let mut endpoint = reading(2);
    for step in 1..6 {
        respond(&mut endpoint, &[0], step * 8 * MILLISECOND);
    }
    assert_eq!(endpoint.host.counter(Counter::Probes), 0);
    endpoint.run(endpoint.qp.deadline().unwrap().0, 64);
    assert_eq!(endpoint.host.counter(Counter::Probes), 1);
}

#[test]
fn a_backlog_of_repeated_responses_puts_off_the_timeout_but_not_for_ever() {
    let mut endpoint = reading(1);
    respond(&mut endpoint, &[0], 0);
    let mut repeat_until = |times: std::ops::Range<u64>| {
        times.for_each(|time| respond(&mut endpoint, &[0], time * MILLISECOND));
        (endpoint.host.counter(Counter::Retries), endpoint.qp.state())
    };
    assert_eq!(repeat_until(1..2000), (0, State::ReadyToSend));
    assert_eq!(repeat_until(2000..6000), (7, State::Error));
}

#[test]
fn a_long_read_leaves_the_requester_its_turns_at_a_full_local_queue() {
    let mut endpoint = endpoint();
    give(&mut endpoint, header(0x0c, 0, 200 * MTU), 0, false);
    endpoint.post(request(WRITE, 8), Some(0));
    let mut sent = Vec::new();
    for room in [10, 0, 10] {
        endpoint.host.queue_room = room;
        sent.extend(answers(&mut endpoint));
    }
    assert!(sent.iter().any(|packet| packet.0 == 0x0a), "{sent:?}");
}
