// SPDX-License-Identifier: GPL-2.0

//! When a sequence NAK is sent, and what it means.

use crate::{
    crafted::{answers, endpoint, exchange, header},
    *,
};
use protocol::wire::{Header, Syndrome};

/// The answers to empty WRITEs with these PSNs, which follow the one with PSN 0.
fn answers_to(offsets: &[u32]) -> Vec<(u32, Syndrome)> {
    let mut endpoint = endpoint();
    exchange(&mut endpoint, header(0x0a, 0, 0), 0);
    let sent = offsets
        .iter()
        .flat_map(|&offset| exchange(&mut endpoint, header(0x0a, offset, 0), 0));
    sent.map(|(_, offset, syndrome)| (offset, syndrome))
        .collect()
}

const fn nak(offset: u32) -> (u32, Syndrome) {
    (offset, Syndrome::Sequence)
}

const fn ack(offset: u32) -> (u32, Syndrome) {
    (offset, Syndrome::ACK)
}

#[test]
fn a_gap_draws_one_nak_however_the_rest_arrives() {
    for rest in [
        &[3, 2, 5, 4, 7, 6][..],
        &[7, 6, 5, 4, 3, 2],
        &[2, 2, 3, 3, 4, 4, 5, 6, 7, 7],
        &[2, 3, 4, 5, 6, 7, 2, 3, 4, 5, 6, 7],
    ] {
        let answers = answers_to(&[rest, &[1]].concat());
        assert_eq!(answers, [nak(1), ack(7)], "{rest:?}");
    }
}

#[test]
fn a_request_that_uncovers_a_gap_gets_its_nak() {
    assert_eq!(answers_to(&[2, 3, 5, 1, 4]), [nak(1), nak(4), ack(5)]);
}

#[test]
fn a_duplicate_is_acked_while_packets_are_held() {
    assert_eq!(answers_to(&[2, 0, 1]), [nak(1), ack(0), ack(2)]);
}

#[test]
fn a_nak_is_repeated_for_a_probe_but_not_for_going_back() {
    assert_eq!(answers_to(&[2, 3, 0, 3]), [nak(1), ack(0), nak(1)]);
    assert_eq!(
        answers_to(&[2, 3, 5, 1, 2, 3, 5]),
        [nak(1), nak(4), ack(3), ack(3)]
    );
}

#[test]
fn a_nak_for_the_next_unsent_psn_acknowledges_all() {
    let mut endpoint = endpoint();
    for offset in 1..4 {
        endpoint.post(request(WRITE, 8), Some(0));
        assert_eq!(answers(&mut endpoint).len(), 1);
        let nak = Header {
            syndrome: Syndrome::Sequence,
            ..header(0x11, offset, 0)
        };
        assert_eq!(exchange(&mut endpoint, nak, 0), []);
        let (_, completion) = endpoint.host.send_completions.pop_front().unwrap();
        assert_eq!(completion.status, Status::Success);
    }
}
