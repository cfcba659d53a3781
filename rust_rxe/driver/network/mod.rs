// SPDX-License-Identifier: GPL-2.0

//! The path between queue pairs and the network.

mod directory;
mod echoes;
mod groups;
mod intake;
mod order;
mod pace;
mod ports;
mod receive;
mod throttle;
mod transmit;

pub(super) use directory::{
    Directory,
    Ownership, //
};
pub(super) use intake::Intake;
pub(super) use pace::{
    Pace,
    BULK, //
};
pub(super) use ports::{
    PortUser,
    Ports, //
};
pub(super) use receive::Arrival;
pub(super) use throttle::Throttle;
pub(super) use transmit::{
    has_congestion_mark,
    Egress,
    Transmitter, //
};

use crate::abstractions::crc32_le;
use crate::wire::icrc::Crc32;

/// The kernel's CRC-32, which uses the CPU's carry-less multiplication where it can.
struct KernelCrc;

impl Crc32 for KernelCrc {
    #[inline]
    fn update(crc: u32, data: &[u8]) -> u32 {
        crc32_le(crc, data)
    }
}
