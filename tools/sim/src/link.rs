// SPDX-License-Identifier: GPL-2.0

//! One direction of a network that loses, duplicates, reorders, delays, queues and is cut.

use crate::{happens, MICROSECOND, SECOND};
use fastrand::Rng;
use std::ops::Range;

/// The Ethernet, IPv4 and UDP headers and the ICRC.
const FRAMING: usize = 14 + 20 + 8 + 4;

/// A token bucket with a queue in front of it, like the `tbf` qdisc. Sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Bottleneck {
    pub bits_per_second: u64,
    pub burst: usize,
    pub limit: usize,
    /// The queue length above which packets get an ECN mark.
    pub mark_above: Option<usize>,
    /// It is on the sender's own interface, so the sender learns of its drops.
    pub local: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// Probabilities, for each packet.
    pub loss: f64,
    pub duplication: f64,
    pub skips_delay: f64,
    pub delay: u64,
    /// The most that a packet is delayed further, at random.
    pub jitter: u64,
    pub bottleneck: Option<Bottleneck>,
    /// When nothing gets through.
    pub cut: Range<u64>,
}

impl Network {
    /// Whether every packet arrives, once and in order.
    pub(crate) fn is_perfect(&self) -> bool {
        self.loss + self.duplication + self.skips_delay == 0.0
            && self.jitter == 0
            && self.bottleneck.is_none()
            && self.cut.is_empty()
    }
}

/// What becomes of a packet.
#[derive(Default)]
pub(crate) struct Fate {
    /// When it arrives, and when its duplicate does.
    pub(crate) arrivals: [Option<u64>; 2],
    pub(crate) marked: bool,
    pub(crate) refused: bool,
}

#[derive(Default)]
pub(crate) struct Link {
    /// When the bottleneck will have sent all that it has taken, if it had no burst.
    drained_at: u64,
}

impl Link {
    pub(crate) fn carry(
        &mut self,
        network: &Network,
        size: usize,
        now: u64,
        rng: &mut Rng,
    ) -> Fate {
        let mut fate = Fate::default();
        let mut departure = now;
        if let Some(bottleneck) = network.bottleneck {
            let time = |bytes: usize| bytes as u64 * 8 * SECOND / bottleneck.bits_per_second;
            let drained_at = self.drained_at.max(now) + time(size + FRAMING);
            let wait = drained_at.saturating_sub(now + time(bottleneck.burst));
            if wait > time(bottleneck.limit) {
                fate.refused = bottleneck.local;
                return fate;
            }
            fate.marked = bottleneck.mark_above.is_some_and(|mark| wait > time(mark));
            self.drained_at = drained_at;
            departure += wait;
        }
        if network.cut.contains(&now) || happens(rng, network.loss) {
            return fate;
        }

        let copies = 1 + usize::from(happens(rng, network.duplication));
        for arrival in &mut fate.arrivals[..copies] {
            let delay = if happens(rng, network.skips_delay) {
                0
            } else {
                network.delay + rng.u64(..=network.jitter)
            };
            *arrival = Some(departure + delay + MICROSECOND);
        }
        fate
    }
}
