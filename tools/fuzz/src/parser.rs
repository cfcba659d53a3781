// SPDX-License-Identifier: GPL-2.0

//! The bytes of an IP packet, through every function of `wire` that reads them.

use protocol::{
    wire::{
        icrc::{self, PseudoHeader},
        ip::Envelope,
        peek_destination, Header, Opcode, Packet, Psn, Qpn,
    },
    HostCrc,
};
use sim::host::encode;

pub(crate) fn run(input: &[u8]) {
    let envelope = Envelope::parse(input);
    let bytes = &input[envelope.map_or(0, |envelope| envelope.size())..];
    if let Some(envelope) = envelope {
        let mut headers = [0; Envelope::MAX_SIZE];
        envelope.emit(bytes.len(), &mut headers);
        assert_eq!(Envelope::parse(&headers), Some(envelope));
        let ip_size = envelope.size() - 8;
        assert!(envelope
            .route_header(bytes.len())
            .ends_with(&headers[..ip_size]));

        let mut pseudo_header = PseudoHeader::new(input).expect("the envelope parsed");
        pseudo_header.set_segment(envelope.source_port, bytes.len());
        icrc::compute::<HostCrc>(&mut pseudo_header, bytes);
    }

    let destination = peek_destination(bytes);
    if let Ok(packet) = Packet::parse(bytes) {
        assert_eq!(destination, Some(packet.header.destination()));
        let mut again = Vec::new();
        encode(&packet.header, packet.payload, &mut again);
        assert_eq!(again.len(), bytes.len());
        let again = Packet::parse(&again).expect("what was emitted parses");
        assert_eq!(
            (again.header, again.payload),
            (packet.header, packet.payload)
        );
    }
}

/// A packet of each opcode, over each version of IP.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for address in ["192.0.2.1", "2001:db8::1"] {
        let envelope = Envelope {
            source: address.parse().unwrap(),
            destination: address.parse().unwrap(),
            traffic_class: 0,
            hop_limit: 64,
            flow_label: 0,
            id: 1,
            source_port: 0xc000,
        };
        for code in (0..=255).filter_map(Opcode::from_byte) {
            let mut packet = Vec::new();
            encode(
                &Header::new(code, Qpn::new(17), Psn::new(5)),
                &[],
                &mut packet,
            );
            let mut seed = vec![0; envelope.size()];
            envelope.emit(packet.len(), &mut seed);
            seeds.push([seed, packet].concat());
        }
    }
    seeds
}
