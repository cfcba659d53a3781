// SPDX-License-Identifier: GPL-2.0

//! What a scenario draws from its seed before it starts: the network, the peers and the plot.

use crate::{
    endpoint::Config,
    link::{Bottleneck, Network},
    strict::Quirks,
    workload::{EXPOSED, SOURCE},
    world::{Cpu, World},
    MICROSECOND, MILLISECOND,
};
use fastrand::Rng;
use protocol::{
    transport::{Service, Tuning},
    wire::{Mtu, Psn},
};

/// The delay of a path that is longer than any timer which does not follow the round trip.
const LONG_DELAY: u64 = 150 * MILLISECOND;

/// Room to hold more packets than any window.
pub(crate) const AMPLE_HOLD: usize = Tuning::LINUX.hold as usize;

/// How a scenario's last connections end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Success,
    BadRequest,
    MovedToError,
    CutForGood,
}

/// When the queue pairs are reset, to be joined again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reset {
    /// At any moment, with packets on their way.
    Abrupt,
    /// The moment that the last request completes.
    Drained,
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) network: Network,
    /// The machine whose endpoints are strict peers.
    pub(crate) strict: Option<(usize, Quirks)>,
    /// One for each connection but the last.
    pub(crate) resets: Vec<Reset>,
    pub(crate) ending: Ending,
}

impl Settings {
    pub(crate) fn random(is_xrc: bool, rng: &mut Rng) -> Self {
        let network = random_network(rng);
        let mut config = random_config(&network, rng);
        if is_xrc {
            config.service = Service::Extended;
        }
        let reliable = config.service.is_reliable();
        let ending = match rng.u8(..16) {
            0 if reliable => Ending::BadRequest,
            1 if reliable => Ending::CutForGood,
            2 => Ending::MovedToError,
            _ => Ending::Success,
        };
        if network.delay == LONG_DELAY {
            config.attributes.timeout = 18;
        } else if ending != Ending::Success {
            config.attributes.timeout = 14;
        }
        let strict = (reliable && !is_xrc && rng.u8(..5) < 2).then(|| {
            let quirks = Quirks {
                acks_whole_messages: rng.u8(..3) == 0,
                ignores_short_repeats: rng.u8(..3) == 0,
                ignores_earlier_repeats: rng.u8(..3) == 0,
            };
            (rng.usize(..2), quirks)
        });
        if strict.is_some() && rng.u8(..3) == 0 {
            // A depth that it rounds up, and no slot to spare.
            config.attributes.max_rd_atomic = 3;
            config.reply_slots = 3;
        }
        let resets = match ending {
            Ending::Success if reliable && network.is_perfect() => pick(rng, &[0, 1, 1, 2]),
            Ending::Success if reliable => pick(rng, &[0, 0, 0, 0, 0, 1, 1, 2]),
            _ => 0,
        };
        let resets = (0..resets)
            .map(|_| match rng.u8(..4) {
                0 => Reset::Drained,
                1 if network.is_perfect() => Reset::Drained,
                _ => Reset::Abrupt,
            })
            .collect();
        Self {
            config,
            network,
            strict,
            resets,
            ending,
        }
    }

    /// A world with these settings, and with random CPUs and hosts.
    pub(crate) fn world(&self, rng: &mut Rng) -> World {
        let pairs = pick(rng, &[1, 1, 1, 1, 1, 1, 1, 2]);
        let mut world = World::new(pairs, &self.config, self.network.clone(), rng.u64(..));
        // With neither a timeout nor a probe, a loss is rightly waited out for ever.
        world.spares_first_round_trip =
            self.config.service.is_reliable() && self.config.attributes.timeout == 0;
        world.budget = pick(rng, &[1, 3, 64, 64]);
        world.cpu = Cpu {
            per_run: MICROSECOND,
            per_packet: pick(rng, &[0, 10 * MICROSECOND]),
            shared: rng.bool(),
            ..Cpu::default()
        };
        for (index, endpoint) in world.endpoints.iter_mut().enumerate() {
            endpoint.host.exposed = EXPOSED;
            match self.strict {
                Some((machine, quirks)) if machine == index & 1 => {
                    endpoint.make_strict(&self.strict_config(), quirks);
                }
                _ => {
                    let host = &mut endpoint.host;
                    host.hold_limit = pick(rng, &[0, 4, AMPLE_HOLD, AMPLE_HOLD]);
                    host.full_chance = pick(rng, &[0.0, 0.0, 0.0, 0.05]);
                    host.fault_chance = pick(rng, &[0.0, 0.0, 0.0, 0.05]);
                }
            }
        }
        world
    }

    /// A strict peer has no probes, so it needs a timeout that is short enough to rely on.
    fn strict_config(&self) -> Config {
        let mut config = self.config;
        if self.network.loss > 0.01 {
            config.attributes.timeout = 14;
        }
        config
    }
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_network(rng: &mut Rng) -> Network {
    let delay = pick(rng, &[0, 20 * MICROSECOND, MILLISECOND, 10 * MILLISECOND]);
    if rng.u8(..6) == 0 {
        return Network {
            delay: pick(rng, &[delay, delay, delay, LONG_DELAY]),
            ..Network::default()
        };
    }
    let cut = rng.u64(..10 * MILLISECOND);
    Network {
        loss: pick(rng, &[0.0, 0.01, 0.05, 0.2]),
        duplication: pick(rng, &[0.0, 0.0, 0.02, 0.2]),
        skips_delay: pick(rng, &[0.0, 0.0, 0.05]),
        delay,
        jitter: pick(rng, &[0, 0, 10 * MICROSECOND, 3 * MILLISECOND]),
        bottleneck: (rng.u8(..6) == 0).then(|| Bottleneck {
            bits_per_second: 100_000_000,
            burst: 5000,
            limit: rng.usize(5000..20_000),
            mark_above: rng.bool().then_some(2000),
            local: rng.bool(),
        }),
        cut: cut..cut + pick(rng, &[0, 0, MILLISECOND, 150 * MILLISECOND]),
    }
}

fn random_config(network: &Network, rng: &mut Rng) -> Config {
    let mut config = Config {
        service: match rng.u8(..12) {
            0 => Service::Datagram,
            1 => Service::Unreliable,
            _ => Service::Reliable,
        },
        tuning: Tuning {
            first_window: pick(rng, &[1, 10, 10, 200]),
            // Most scenarios are over before a drain would come by itself.
            clock_offset: rng.u32(..20_000_000).wrapping_neg(),
            ..Tuning::LINUX
        },
        send_slots: pick(rng, &[1, 2, 3, 7, 32, 256]),
        reply_slots: pick(rng, &[1, 2, 3, 16, 128]),
        memory_size: SOURCE.end,
        first_psn: Psn::new(if rng.bool() {
            rng.u32(..)
        } else {
            rng.u32(..100).wrapping_neg()
        }),
        ..Config::default()
    };
    let attributes = &mut config.attributes;
    attributes.path_mtu = Mtu::from_ib(pick(rng, &[1, 1, 1, 2, 3, 5])).unwrap();
    attributes.max_rd_atomic = rng.u8(1..=config.reply_slots as u8);
    attributes.min_rnr_timer = rng.u8(8..16);
    if network.loss > 0.01 {
        attributes.timeout = pick(rng, &[0, 21]);
        // Where there are no probes, chance alone would use up the seven that the verbs allow.
        attributes.retry_count = 40;
    } else {
        attributes.timeout = pick(rng, &[14, 16]);
    }
    config
}
