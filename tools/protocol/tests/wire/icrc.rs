// SPDX-License-Identifier: GPL-2.0

//! The ICRC, against a CRC that is worked out bit by bit.

use crate::{envelope, random_bytes};
use fastrand::Rng;
use protocol::{
    wire::{
        icrc::{compute, Crc32, PseudoHeader},
        ip::Envelope,
    },
    HostCrc,
};
use std::cell::Cell;

fn bitwise_crc32(data: &[u8]) -> u32 {
    let step = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
    !data
        .iter()
        .fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))
}

fn reference(headers: &[u8], packet: &[u8]) -> [u8; 4] {
    let mut covered = [headers, packet].concat();
    let variant: &[usize] = if headers.len() == 28 {
        &[1, 8, 10, 11, 26, 27, 32]
    } else {
        covered[0] |= 0x0f;
        &[1, 2, 3, 7, 46, 47, 52]
    };
    variant.iter().for_each(|&offset| covered[offset] = 0xff);
    let crc = bitwise_crc32(&[&[0xff; 8], &covered[..]].concat());
    [0, 8, 16, 24].map(|shift| (crc >> shift) as u8)
}

#[test]
fn both_crcs_give_the_standard_check_value() {
    assert_eq!(bitwise_crc32(b"123456789"), 0xcbf4_3926);
    let register = HostCrc::update(HostCrc::update(!0, b"1234"), b"56789");
    assert_eq!(!register, 0xcbf4_3926);
}

#[test]
fn random_packets_match_the_reference() {
    let mut rng = Rng::with_seed(4);
    for length in 12..1200 {
        let packet = random_bytes(&mut rng, length);
        let mut headers = envelope::emit(&envelope::random(&mut rng), length + 4);
        // A UDP checksum, as segmentation leaves one.
        *headers.last_mut().unwrap() = rng.u8(..);
        let mut pseudo_header = PseudoHeader::new(&headers).unwrap();
        assert_eq!(
            compute::<HostCrc>(&mut pseudo_header, &packet),
            reference(&headers, &packet)
        );
    }
}

#[test]
fn a_segment_has_the_icrc_of_the_frame_that_it_becomes() {
    let mut rng = Rng::with_seed(5);
    for _ in 0..200 {
        let first = Envelope {
            id: rng.u16(0xffe0..),
            ..envelope::random(&mut rng)
        };
        let mut pseudo_header = PseudoHeader::new(&envelope::emit(&first, 60_000)).unwrap();
        let usual = rng.usize(12..300);
        for _ in 0..8 {
            let (index, length) = (rng.u16(..64), usual + rng.usize(..2));
            let packet = random_bytes(&mut rng, length);
            let own = Envelope {
                id: first.id.wrapping_add(index),
                ..first
            };
            pseudo_header.set_segment(index, length + 4);
            assert_eq!(
                compute::<HostCrc>(&mut pseudo_header, &packet),
                reference(&envelope::emit(&own, length + 4), &packet)
            );
        }
    }
}

#[test]
fn a_packet_as_long_as_the_last_costs_one_call_of_the_crc() {
    thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
    struct Counting;
    impl Crc32 for Counting {
        fn update(crc: u32, _: &[u8]) -> u32 {
            CALLS.set(CALLS.get() + 1);
            crc
        }
    }

    let headers = envelope::emit(&envelope::random(&mut Rng::with_seed(6)), 0);
    let mut pseudo_header = PseudoHeader::new(&headers).unwrap();
    for length in [0, 11, 12, 4096] {
        for (index, calls) in [(0, 2), (1, 1), (2, 1)] {
            pseudo_header.set_segment(index, length + 4);
            compute::<Counting>(&mut pseudo_header, &vec![0; length]);
            assert_eq!(CALLS.replace(0), calls);
        }
    }
}
