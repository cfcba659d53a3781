// SPDX-License-Identifier: GPL-2.0

//! Streams of 64 KiB messages over bad networks, on a CPU as slow as an emulated one.

use crate::{
    endpoint::{request, Config},
    host::RKEY,
    link::{Bottleneck, Network},
    world::{Cpu, World},
    MICROSECOND, MILLISECOND, SECOND,
};
use protocol::transport::{Counter, Operation, Remote, Status, Tuning};

const MESSAGE: u32 = 64 * 1024;

/// The requests that each queue pair keeps posted.
const DEPTH: usize = 128;

/// The packets in one run, as in the driver.
const BUDGET: u32 = 128;

/// Each frame makes its own trip through the network stack.
const FRAME_BY_FRAME: Cpu = Cpu {
    per_run: 30 * MICROSECOND,
    per_packet: 9 * MICROSECOND,
    per_batch: 0,
    shared: true,
    stalls_per_second: 10.0,
    longest_stall: 4 * MILLISECOND,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Write,
    Read,
}

/// The conditions of a measurement.
#[derive(Clone, Debug)]
pub struct Row {
    pub name: &'static str,
    pub network: Network,
    pub cpu: Cpu,
    pub pairs: usize,
    /// The responder holds no early packet, as `rdma_rxe` and hardware do not.
    pub go_back_peer: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    pub mib_per_second: f64,
    /// What the slowest queue pair got, as a part of an equal share.
    pub least_share: f64,
    /// The part of all packets that were sent again.
    pub resent: f64,
    pub window: u32,
}

/// Each network, with its CPU.
pub fn rows() -> Vec<Row> {
    let row = |name, change: &dyn Fn(&mut Row)| {
        let mut row = Row {
            name,
            network: Network::default(),
            cpu: FRAME_BY_FRAME,
            pairs: 1,
            go_back_peer: false,
        };
        change(&mut row);
        row
    };
    let narrow = Bottleneck {
        bits_per_second: 100_000_000,
        burst: 32 * 1024,
        limit: 64 * 1024,
        mark_above: None,
        local: false,
    };
    vec![
        row("clean", &|_| {}),
        row("clean, batched", &|row| {
            row.cpu.per_packet = 2 * MICROSECOND;
            row.cpu.per_batch = 12 * MICROSECOND;
        }),
        row("clean, busy CPUs", &|row| {
            row.cpu.shared = false;
            row.cpu.stalls_per_second = 100.0;
            row.cpu.longest_stall = 12 * MILLISECOND;
        }),
        row("0.1% loss", &|row| row.network.loss = 0.001),
        row("1% loss", &|row| row.network.loss = 0.01),
        row("5% loss", &|row| row.network.loss = 0.05),
        row("1 ms, 1% skip it", &|row| {
            row.network.delay = MILLISECOND;
            row.network.skips_delay = 0.01;
        }),
        row("10 ms", &|row| row.network.delay = 10 * MILLISECOND),
        row("100 Mbit/s", &|row| row.network.bottleneck = Some(narrow)),
        row("100 Mbit/s, 4 QPs", &|row| {
            row.network.bottleneck = Some(narrow);
            row.pairs = 4;
        }),
        row("100 Mbit/s, ECN", &|row| {
            row.network.bottleneck = Some(Bottleneck {
                mark_above: Some(16 * 1024),
                ..narrow
            });
        }),
        row("50 Mbit/s, local", &|row| {
            row.network.bottleneck = Some(Bottleneck {
                bits_per_second: 50_000_000,
                burst: 16 * 1024,
                limit: 16 * 1024,
                mark_above: None,
                local: true,
            });
        }),
    ]
}

/// Streams for three seconds of virtual time, from a fresh connection.
pub fn measure(row: &Row, verb: Verb, seed: u64) -> Measurement {
    const DURATION: u64 = 3 * SECOND;
    let config = Config {
        tuning: Tuning::LINUX,
        memory_size: MESSAGE as usize,
        ..Config::default()
    };
    let remote = Remote {
        rkey: RKEY,
        address: 0,
    };
    let request = match verb {
        Verb::Write => request(Operation::Write(remote, None), MESSAGE),
        Verb::Read => request(Operation::Read(remote), MESSAGE),
    };

    let mut world = World::new(row.pairs, &config, row.network.clone(), seed);
    (world.cpu, world.budget) = (row.cpu, BUDGET);
    for pair in 0..row.pairs {
        (0..DEPTH).for_each(|_| world.ring(2 * pair).post(request, Some(0)));
        if row.go_back_peer {
            world.endpoints[2 * pair + 1].host.hold_limit = 0;
        }
    }
    let mut messages = vec![0u32; row.pairs];
    while let Some(index) = world.step(DURATION) {
        let endpoint = &mut world.endpoints[index];
        while let Some((_, completion)) = endpoint.host.send_completions.pop_front() {
            assert_eq!(completion.status, Status::Success, "{}", row.name);
            messages[index / 2] += 1;
            endpoint.post(request, Some(0));
        }
    }

    let total = f64::from(messages.iter().sum::<u32>());
    let count = |counter| {
        let counts = world
            .endpoints
            .iter()
            .map(|endpoint| endpoint.host.counter(counter));
        counts.sum::<u64>() as f64
    };
    Measurement {
        mib_per_second: total * f64::from(MESSAGE)
            / f64::from(1 << 20)
            / (DURATION / SECOND) as f64,
        least_share: f64::from(*messages.iter().min().unwrap()) * row.pairs as f64 / total,
        resent: count(Counter::ResentPackets) / count(Counter::SentPackets),
        window: world.endpoints[0].qp.statistics().window,
    }
}
