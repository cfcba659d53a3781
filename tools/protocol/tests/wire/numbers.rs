// SPDX-License-Identifier: GPL-2.0

//! Sequence numbers, MTUs and timer codes.

use protocol::wire::{mtu, pad_len, rnr_delay_us, Mtu, Psn, Qpn};

#[test]
fn numbers_keep_24_bits() {
    assert_eq!(Psn::new(0xab12_3456).get(), 0x12_3456);
    assert_eq!(Qpn::new(u32::MAX), Qpn::MULTICAST);
    assert_eq!(format!("{} {}", Qpn::GSI, Psn::new(77)), "1 77");
}

#[test]
fn psns_wrap() {
    assert_eq!(Psn::new(0xff_ffff).plus(1), Psn::new(0));
    assert_eq!(Psn::new(0).previous(), Psn::new(0xff_ffff));
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..10_000 {
        let (psn, count) = (Psn::new(rng.u32(..)), rng.u32(..1 << 24));
        assert_eq!(psn.plus(count).since(psn), count);
    }
}

#[test]
fn the_active_mtu_steps_at_96_bytes_of_overhead() {
    for (netdev, active) in [
        (0, None),
        (351, None),
        (352, Some(256)),
        (607, Some(256)),
        (608, Some(512)),
        (1119, Some(512)),
        (1120, Some(1024)),
        (1500, Some(1024)),
        (2143, Some(1024)),
        (2144, Some(2048)),
        (4191, Some(2048)),
        (4192, Some(4096)),
        (u32::MAX, Some(4096)),
    ] {
        assert_eq!(Mtu::for_netdev(netdev).map(Mtu::bytes), active, "{netdev}");
    }
    assert_eq!(mtu::MIN_NETDEV_MTU, 352);
    assert_eq!([68, 96, 1500].map(mtu::payload_room), [0, 0, 1404]);
}

#[test]
fn only_five_enum_values_are_mtus() {
    let sizes =
        [0, 1, 2, 3, 4, 5, 6, u32::MAX].map(|value| Mtu::from_ib(value).map_or(0, Mtu::bytes));
    assert_eq!(sizes, [0, 256, 512, 1024, 2048, 4096, 0, 0]);
    assert_eq!((Mtu::MIN.to_ib(), Mtu::MAX.to_ib()), (1, 5));
}

#[test]
fn a_message_takes_at_least_one_packet() {
    let packets = [0, 1, 256, 257, 1 << 31, u32::MAX].map(|length| Mtu::MIN.packets(length));
    assert_eq!(packets, [1, 1, 1, 2, 1 << 23, 1 << 24]);
}

#[test]
fn payloads_are_padded_to_words() {
    assert_eq!([0, 1, 2, 3, 4, 4097].map(pad_len), [0, 3, 2, 1, 0, 3]);
}

#[test]
fn rnr_timer_codes_have_their_standard_delays() {
    let delays = [0, 1, 2, 3, 4, 5, 12, 13, 30, 31].map(rnr_delay_us);
    assert_eq!(
        delays,
        [655_360, 10, 20, 30, 40, 60, 640, 960, 327_680, 491_520]
    );
}
