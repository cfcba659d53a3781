// SPDX-License-Identifier: GPL-2.0

//! The IP and UDP headers.

use crate::hex;
use fastrand::Rng;
use protocol::wire::ip::Envelope;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const IPV4: &str = "45 02 0034 1234 4000 40 11 3c4c c0000201 c6336402 c001 12b7 0020 0000";
const IPV6: &str = "6b812345 0020 11 40 20010db8000000000000000000000001 \
                    20010db8000000000000000000000002 c001 12b7 0020 0000";

fn ipv4() -> Envelope {
    Envelope {
        source: Ipv4Addr::new(192, 0, 2, 1).into(),
        destination: Ipv4Addr::new(198, 51, 100, 2).into(),
        traffic_class: 2,
        hop_limit: 64,
        flow_label: 0,
        id: 0x1234,
        source_port: 0xc001,
    }
}

fn ipv6() -> Envelope {
    Envelope {
        source: "2001:db8::1".parse().unwrap(),
        destination: "2001:db8::2".parse().unwrap(),
        traffic_class: 0xb8,
        flow_label: 0x1_2345,
        id: 0,
        ..ipv4()
    }
}

pub fn emit(envelope: &Envelope, udp_payload_len: usize) -> Vec<u8> {
    let mut bytes = vec![0xaa; envelope.size()];
    envelope.emit(udp_payload_len, &mut bytes);
    bytes
}

pub fn random(rng: &mut Rng) -> Envelope {
    let ipv4 = rng.bool();
    let mut address = || -> IpAddr {
        match ipv4 {
            true => Ipv4Addr::from(rng.u32(..)).into(),
            false => Ipv6Addr::from(rng.u128(..)).into(),
        }
    };
    Envelope {
        source: address(),
        destination: address(),
        traffic_class: rng.u8(..),
        hop_limit: rng.u8(..),
        flow_label: if ipv4 { 0 } else { rng.u32(..1 << 20) },
        id: if ipv4 { rng.u16(..) } else { 0 },
        source_port: rng.u16(..),
    }
}

#[test]
fn literal_bytes_both_ways() {
    for (envelope, literal) in [(ipv4(), IPV4), (ipv6(), IPV6)] {
        assert_eq!(emit(&envelope, 24), hex(literal));
        assert_eq!(Envelope::parse(&hex(literal)), Some(envelope));
    }
}

#[test]
fn a_route_header_ends_with_the_ip_header() {
    assert_eq!(
        ipv4().route_header(24)[..],
        [&[0; 20], &hex(IPV4)[..20]].concat()
    );
    assert_eq!(ipv6().route_header(24), hex(IPV6)[..40]);
}

#[test]
fn only_both_ecn_bits_mean_congestion() {
    let congested = [0xfc, 0xfd, 0xfe, 0x03].map(|traffic_class| {
        let envelope = Envelope {
            traffic_class,
            ..ipv4()
        };
        envelope.is_congested()
    });
    assert_eq!(congested, [false, false, false, true]);
}

#[test]
fn options_other_protocols_and_short_headers_are_refused() {
    for (literal, offset, value) in [(IPV4, 0, 0x46), (IPV4, 9, 6), (IPV6, 6, 0), (IPV6, 0, 0x50)] {
        let mut bytes = hex(literal);
        assert_eq!(Envelope::parse(&bytes[..bytes.len() - 1]), None);
        bytes[offset] = value;
        assert_eq!(Envelope::parse(&bytes), None);
    }
}

#[test]
fn random_envelopes_come_back_with_right_checksums() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..20_000 {
        let envelope = random(&mut rng);
        let bytes = emit(&envelope, rng.usize(..65_000));
        assert_eq!(Envelope::parse(&bytes), Some(envelope));
        if envelope.source.is_ipv4() {
            let words = bytes[..20]
                .chunks(2)
                .map(|pair| u32::from(pair[0]) * 256 + u32::from(pair[1]));
            assert_eq!(words.sum::<u32>() % 0xffff, 0);
        }
    }
}
