// SPDX-License-Identifier: GPL-2.0

//! Transport headers, against literal bytes in both directions.

use crate::{hex, random_bytes};
use protocol::wire::{
    pad_len, peek_destination, Header, NakCode, Opcode, Packet, ParseError, Psn, Qpn, Srqn,
    Syndrome,
};

fn header(opcode: u8) -> Header {
    let code = Opcode::from_byte(opcode).unwrap();
    Header::new(code, Qpn::new(0x0a_0b0c), Psn::new(0x01_0203))
}

fn encode(header: &Header, payload: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0xaa; header.size()];
    header.emit(payload.len(), &mut bytes);
    bytes.extend(payload);
    bytes.resize(bytes.len() + pad_len(payload.len()), 0);
    bytes
}

#[track_caller]
fn both_ways(header: Header, payload: &[u8], literal: &str) {
    let bytes = hex(literal);
    assert_eq!(encode(&header, payload), bytes);
    let packet = Packet::parse(&bytes).unwrap();
    assert_eq!((packet.header, packet.payload), (header, payload));
    assert_eq!(peek_destination(&bytes), Some(header.destination()));
}

fn with_reth(opcode: u8) -> Header {
    Header {
        address: 0x1122_3344_5566_7788,
        rkey: 0xa1a2_a3a4,
        length: 8,
        ..header(opcode)
    }
}

#[test]
fn send_with_flags_and_pad() {
    let header = Header {
        solicited: true,
        ack_request: true,
        pkey: 0x7fff,
        ..header(0x04)
    };
    both_ways(header, b"a", "04 f0 7fff 000a0b0c 80010203 61000000");
}

#[test]
fn migreq_is_sent_but_not_required() {
    let bytes = hex("04 00 ffff 000a0b0c 00010203");
    assert_eq!(Packet::parse(&bytes).unwrap().header, header(0x04));
    assert_eq!(encode(&header(0x04), b"")[1], 0x40);
}

#[test]
fn send_with_invalidate() {
    let header = Header {
        trailer: [1, 2, 3, 4],
        ..header(0x17)
    };
    both_ways(header, b"", "17 40 ffff 000a0b0c 00010203 01020304");
}

#[test]
fn write_with_immediate_after_its_reth() {
    let header = Header {
        trailer: [9, 8, 7, 6],
        ..with_reth(0x2b)
    };
    let literal =
        "2b 60 ffff 000a0b0c 00010203 1122334455667788 a1a2a3a4 00000008 09080706 61620000";
    both_ways(header, b"ab", literal);
}

#[test]
fn read_request() {
    let literal = "0c 40 ffff 000a0b0c 00010203 1122334455667788 a1a2a3a4 00000008";
    both_ways(with_reth(0x0c), b"", literal);
}

#[test]
fn flush_has_its_feth_before_its_reth() {
    let header = Header {
        placement: 2,
        level: 1,
        ..with_reth(0x1c)
    };
    let literal = "1c 40 ffff 000a0b0c 00010203 00000012 1122334455667788 a1a2a3a4 00000008";
    both_ways(header, b"", literal);
}

#[test]
fn compare_and_swap_has_the_new_value_first() {
    let header = Header {
        length: 0,
        operand: 5,
        compare: 6,
        ..with_reth(0x13)
    };
    let literal = "13 40 ffff 000a0b0c 00010203 1122334455667788 a1a2a3a4 \
                   0000000000000005 0000000000000006";
    both_ways(header, b"", literal);
}

#[test]
fn atomic_acknowledgement() {
    let header = Header {
        msn: 0x04_0506,
        operand: 0x0102_0304_0506_0708,
        ..header(0x12)
    };
    both_ways(
        header,
        b"",
        "12 40 ffff 000a0b0c 00010203 1f040506 0102030405060708",
    );
}

#[test]
fn every_kind_of_syndrome() {
    for (syndrome, byte) in [
        (Syndrome::ACK, "1f"),
        (Syndrome::Ack(3), "03"),
        (Syndrome::NotReady(12), "2c"),
        (Syndrome::Sequence, "60"),
        (Syndrome::Refused(NakCode::InvalidRequest), "61"),
        (Syndrome::Refused(NakCode::Access), "62"),
        (Syndrome::Refused(NakCode::Operation), "63"),
        (Syndrome::Reserved(0x64), "64"),
        (Syndrome::Reserved(0x80), "80"),
    ] {
        let header = Header {
            syndrome,
            ..header(0x11)
        };
        both_ways(
            header,
            b"",
            &format!("11 40 ffff 000a0b0c 00010203 {byte}000000"),
        );
    }
}

#[test]
fn datagram_with_immediate() {
    let header = Header {
        qkey: 0x8001_0000,
        source: Qpn::GSI,
        trailer: [1, 2, 3, 4],
        ..header(0x65)
    };
    let literal = "65 50 ffff 000a0b0c 00010203 80010000 00000001 01020304 61626300";
    both_ways(header, b"abc", literal);
}

#[test]
fn congestion_notification() {
    assert!(header(0x81).is_congestion_notification());
    let literal = "81 00 ffff 400a0b0c 00010203 0000000000000000 0000000000000000";
    both_ways(header(0x81), b"", literal);
}

#[test]
fn the_xrceth_comes_first_in_every_xrc_request() {
    let srq = Srqn::new(0xd1_d2d3);
    let write = Header {
        srq,
        trailer: [9, 8, 7, 6],
        ..with_reth(0xab)
    };
    let literal = "ab 60 ffff 000a0b0c 00010203 00d1d2d3 1122334455667788 a1a2a3a4 00000008 \
                   09080706 61620000";
    both_ways(write, b"ab", literal);
    let middle = Header {
        srq,
        ..header(0xa1)
    };
    both_ways(
        middle,
        b"abcd",
        "a1 40 ffff 000a0b0c 00010203 00d1d2d3 61626364",
    );
}

#[test]
fn an_xrc_response_has_none_and_one_more_nak() {
    let header = Header {
        syndrome: Syndrome::Refused(NakCode::InvalidSrq),
        ..header(0xb1)
    };
    both_ways(header, b"", "b1 40 ffff 000a0b0c 00010203 64000000");
}

#[test]
fn exactly_these_opcodes_exist_with_these_sizes() {
    let connected = [12, 12, 12, 16, 12, 16, 28, 12, 12, 16, 28, 32];
    let reliable = [28, 16, 12, 16, 16, 16, 24, 40, 40];
    let mut expected: Vec<(u8, usize)> = (0x00..).zip(connected).collect();
    expected.extend((0x0c..).zip(reliable));
    expected.extend([(0x16, 16), (0x17, 16), (0x1c, 32), (0x1d, 28)]);
    let xrceth = |byte| if (0x0d..=0x12).contains(&byte) { 0 } else { 4 };
    let extended = expected
        .iter()
        .map(|&(byte, size)| (0xa0 | byte, size + xrceth(byte)));
    let extended: Vec<_> = extended.collect();
    expected.extend((0x20..).zip(connected));
    expected.extend([(0x64, 20), (0x65, 24), (0x81, 28)]);
    expected.extend(extended);

    let known = (0..=255).filter(|&byte| Opcode::from_byte(byte).is_some());
    let found: Vec<_> = known
        .map(|byte| (header(byte).opcode(), header(byte).size()))
        .collect();
    assert_eq!(found, expected);
}

#[test]
fn malformed_packets_are_refused() {
    for literal in [
        "",
        "04 40 ffff 000a0b0c 000102",
        "04 41 ffff 000a0b0c 00010203",
        "04 50 ffff 000a0b0c 00010203",
        "04 40 ffff 000a0b0c 00010203 61",
        "0a 40 ffff 000a0b0c 00010203 1122334455667788 a1a2a3a4",
        "11 40 ffff 000a0b0c 00010203 1f000000 00000000",
    ] {
        assert_eq!(
            Packet::parse(&hex(literal)),
            Err(ParseError::Malformed),
            "{literal}"
        );
    }
    let unknown = hex("15 40 ffff 000a0b0c 00010203");
    assert_eq!(Packet::parse(&unknown), Err(ParseError::UnknownOpcode));
    assert_eq!(peek_destination(&unknown[..7]), None);
}

#[test]
fn emit_stays_inside_a_short_buffer() {
    let whole = encode(&with_reth(0x0c), b"");
    let mut short = [0; 20];
    with_reth(0x0c).emit(0, &mut short);
    assert_eq!(short, whole[..20]);
}

#[test]
fn whatever_parses_is_emitted_and_parsed_the_same() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut parsed = 0;
    for _ in 0..200_000 {
        let length = rng.usize(2..=48);
        let mut bytes = random_bytes(&mut rng, length);
        bytes[1] &= 0xf0;
        if let Ok(packet) = Packet::parse(&bytes) {
            let again = encode(&packet.header, packet.payload);
            assert_eq!(again.len(), bytes.len());
            let again = Packet::parse(&again).unwrap();
            assert_eq!(
                (again.header, again.payload),
                (packet.header, packet.payload)
            );
            parsed += 1;
        }
    }
    assert!(parsed > 1000);
}
