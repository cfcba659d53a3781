// SPDX-License-Identifier: GPL-2.0

//! The 24-bit numbers: those of packets, queue pairs and shared receive queues.

use core::fmt;

const MASK: u32 = 0xff_ffff;

/// A packet sequence number. It wraps, so it has distances but no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    /// Half of the sequence space. What is this far ahead of a PSN, or more, is behind it.
    pub const HALF: u32 = 1 << 23;

    /// Takes the low 24 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The PSN `count` packets later.
    pub const fn plus(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }

    /// The PSN one packet earlier.
    pub const fn previous(self) -> Self {
        self.plus(MASK)
    }

    /// How many packets lead from `earlier` up to this one.
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A queue pair number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Qpn(u32);

impl Qpn {
    /// The general services interface, which carries management datagrams.
    pub const GSI: Self = Self(1);

    /// The destination of a multicast datagram.
    pub const MULTICAST: Self = Self(MASK);

    /// Takes the low 24 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The number of a shared receive queue (SRQ) in an XRC domain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Srqn(u32);

impl Srqn {
    /// Takes the low 24 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Srqn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
