// SPDX-License-Identifier: GPL-2.0

//! What the transport has to know about its host. All other times come from the path or the verbs.

use super::time::{
    MICROSECOND,
    MILLISECOND, //
};

/// The properties of a host. Sizes are in packets, and times in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// What takes one trip through the network stack, near enough.
    pub batch: u32,
    /// The window of a new connection.
    pub first_window: u32,
    /// The largest window.
    pub max_window: u32,
    /// The early packets of one stream that the host holds. The peer is taken to hold as many.
    pub hold: u32,
    /// The shortest wait that is worth a timer.
    pub timer_slack: u32,
    /// How long a busy CPU may leave a queue pair waiting.
    pub stall: u32,
    /// What turns an [`Instant`](super::Instant) into the time of day, modulo 2^32. Hosts whose
    /// clocks agree empty a queue that they share at the same moment.
    pub clock_offset: u32,
}

impl Tuning {
    /// Linux on a real CPU.
    pub const LINUX: Self = Self {
        // A GSO skb.
        batch: 64,
        // TCP's.
        first_window: 10,
        // 100 Gb/s for 40 ms, at the largest MTU.
        max_window: 1 << 17,
        hold: 4096,
        // CAST: It is under a second. This is a task's default slack.
        timer_slack: (50 * MICROSECOND) as u32,
        // CAST: It is under a second. This is a tick of the slowest clock.
        stall: (10 * MILLISECOND) as u32,
        clock_offset: 0,
    };

    /// How long transmission rests after the host had no room for a packet.
    pub(super) fn pause(&self) -> u64 {
        u64::from(self.timer_slack).saturating_mul(4)
    }

    /// The time of `count` stalls.
    pub(super) fn stalls(&self, count: u64) -> u64 {
        u64::from(self.stall).saturating_mul(count)
    }
}
