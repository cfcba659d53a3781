// SPDX-License-Identifier: GPL-2.0

//! The five InfiniBand MTUs, and which of them fits a network interface.

/// The global route header, as long as the IPv6 header that stands in for it.
const GRH: u32 = 40;
const UDP: u32 = 8;
const BTH: u32 = super::BTH_SIZE as u32;
const XRCETH: u32 = super::XRCETH_SIZE as u32;
const ATOMIC_ETH: u32 = 28;
const ICRC: u32 = super::ICRC_SIZE as u32;

/// What a packet may need beside its payload. The kernel's `iboe_get_mtu` allows the same.
const OVERHEAD: u32 = GRH + UDP + BTH + XRCETH + ATOMIC_ETH + ICRC;

/// The smallest interface MTU that carries RoCEv2.
pub const MIN_NETDEV_MTU: u32 = Mtu::MIN.bytes() + OVERHEAD;

/// The bytes of payload that an interface MTU leaves room for.
pub const fn payload_room(netdev_mtu: u32) -> u32 {
    netdev_mtu.saturating_sub(OVERHEAD)
}

/// The most payload in one packet. The values are those of `enum ib_mtu`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mtu {
    /// 256 bytes.
    #[default]
    Bytes256 = 1,
    /// 512 bytes.
    Bytes512 = 2,
    /// 1,024 bytes.
    Bytes1024 = 3,
    /// 2,048 bytes.
    Bytes2048 = 4,
    /// 4,096 bytes.
    Bytes4096 = 5,
}

impl Mtu {
    /// The smallest MTU.
    pub const MIN: Self = Self::Bytes256;

    /// The largest MTU.
    pub const MAX: Self = Self::Bytes4096;

    const ALL: [Self; 5] = [
        Self::Bytes256,
        Self::Bytes512,
        Self::Bytes1024,
        Self::Bytes2048,
        Self::Bytes4096,
    ];

    /// Decodes an `enum ib_mtu`.
    pub fn from_ib(value: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.to_ib() == value)
    }

    /// The largest MTU that fits an interface, if any does.
    pub fn for_netdev(netdev_mtu: u32) -> Option<Self> {
        let room = payload_room(netdev_mtu);
        Self::ALL.into_iter().rfind(|mtu| mtu.bytes() <= room)
    }

    /// The `enum ib_mtu` value.
    pub const fn to_ib(self) -> u32 {
        self as u32
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        1 << self.log2()
    }

    /// The packets that carry a message of `length` bytes. An empty message takes one.
    pub const fn packets(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> self.log2()).saturating_add(1)
    }

    /// The full packets that fit into `length` bytes.
    pub const fn full_packets(self, length: u32) -> u32 {
        length >> self.log2()
    }

    /// The bytes in `packets` full packets.
    pub const fn span(self, packets: u32) -> u32 {
        packets.saturating_mul(self.bytes())
    }

    const fn log2(self) -> u32 {
        self.to_ib().wrapping_add(7)
    }
}
