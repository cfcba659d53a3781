// SPDX-License-Identifier: GPL-2.0

//! The links that are simulated, and what has to hold on each.

use super::{host::Frames, Path};
use crate::{MICROSECOND, MILLISECOND, SECOND};
use protocol::wire::Mtu;

const MBIT: u64 = 1_000_000;
const GBIT: u64 = 1_000_000_000;
const KIB: u64 = 1024;

/// A frame at MTU 1024, and the number of them in netem's default queue.
const FRAME: u64 = 1082;
const NETEM_LIMIT: u64 = 1000;

/// What work costs a host, in nanoseconds. The ends take the CPUs in turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cpu {
    pub(super) count: usize,
    /// From a packet or a timer to its pass: at least this, and at most twice.
    pub(super) wake_up: u64,
    pub(super) per_pass: u64,
    /// These are paid by the sender, and again by the receiver.
    per_packet: u64,
    per_kib: u64,
}

impl Cpu {
    pub(super) fn cost(&self, run: &Frames) -> u64 {
        u64::from(run.count) * (self.per_packet + self.per_kib * u64::from(run.payload_len) / KIB)
    }
}

/// The benchmark's machine, on which an instruction takes a nanosecond, with every frame bridged.
const COUNTED: Cpu = Cpu {
    count: 1,
    wake_up: 4 * MICROSECOND,
    per_pass: 10 * MICROSECOND,
    per_packet: 4 * MICROSECOND,
    per_kib: 900,
};

/// The counted instructions of a stream over veth, at six in a nanosecond. One QP gets to 31 Gb/s
/// at MTU 1024, and 42 at MTU 4096. Each host has 16 CPUs.
const REAL: Cpu = Cpu {
    count: 32,
    wake_up: 2 * MICROSECOND,
    per_pass: MICROSECOND,
    per_packet: 100,
    per_kib: 160,
};

/// What a row has to reach, with writes and with reads. No flow may ever fail.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub filled: [f64; 2],
    pub least_share: f64,
    pub resent: Option<f64>,
    pub queue_ms: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub name: String,
    pub bounds: Bounds,
    pub(super) path: Path,
    pub(super) cpu: Cpu,
    pub(super) flows: usize,
    /// The time between the starts of two flows.
    pub(super) stagger: u64,
    /// The most by which the hosts' times of day differ.
    pub(super) clock_error: u32,
    pub(super) mtu: Mtu,
    pub(super) message: u32,
    pub(super) posted: usize,
    pub(super) read_depth: u8,
    /// The responder holds no early packet, as `rdma_rxe` and hardware do not.
    pub(super) go_back_peer: bool,
    pub(super) warm_up: u64,
    pub(super) duration: u64,
}

impl Row {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn fills(self, write: f64, read: f64) -> Self {
        self.with(|row| row.bounds.filled = [write, read])
    }

    fn loses(self, percent: f64) -> Self {
        self.with(|row| row.path.loss = percent / 100.0)
    }

    /// Nothing is lost, so next to nothing may go twice.
    fn lossless(self) -> Self {
        self.with(|row| row.bounds.resent = Some(1.0))
    }
}

/// One QP through `netem rate 200mbit`, as in the benchmark.
fn netem(name: &str, one_way: u64) -> Row {
    let on_the_way = 200 * MBIT / 8 * one_way / SECOND;
    Row {
        name: name.into(),
        bounds: Bounds::default(),
        path: Path {
            bits_per_second: 200 * MBIT,
            one_way,
            queue: NETEM_LIMIT * FRAME - on_the_way,
            ..Path::default()
        },
        cpu: COUNTED,
        flows: 1,
        stagger: 0,
        clock_error: 0,
        mtu: Mtu::Bytes1024,
        message: 64 << 10,
        posted: 64,
        read_depth: 64,
        go_back_peer: false,
        warm_up: SECOND / 2,
        duration: 10 * SECOND,
    }
}

/// Many QPs through `tbf`, for as long as half of an equal share takes to finish 20 messages.
fn crowd(name: &str, flows: usize, mbit: u64, queue: u64) -> Row {
    netem(name, 0).fills(85.0, 85.0).with(|row| {
        (row.path.bits_per_second, row.path.queue) = (mbit * MBIT, queue);
        (row.flows, row.bounds.least_share) = (flows, 0.5);
        row.warm_up = 0;
        row.duration =
            (flows as u64 * 40 * 64 * FRAME * 8 * SECOND / (mbit * MBIT)).max(3 * SECOND);
    })
}

fn benchmark() -> Vec<Row> {
    let (short, long, deep) = (50 * MICROSECOND, 10 * MILLISECOND, 16 << 20);
    let pings = |name| {
        crowd(name, 8, 100, deep).lossless().with(|row| {
            (row.warm_up, row.bounds.queue_ms) = (3 * SECOND, Some(10.0));
        })
    };
    vec![
        netem("50 µs", short).fills(98.0, 98.0).lossless(),
        netem("50 µs, 1% loss", short).loses(1.0).fills(95.0, 95.0),
        netem("50 µs, 5% loss", short).loses(5.0).fills(85.0, 85.0),
        netem("50 µs, 10% loss", short).loses(10.0),
        netem("50 µs, 20% loss", short).loses(20.0),
        netem("50 µs, 24 frames", short)
            .with(|row| row.path.queue = 23 * FRAME)
            .fills(92.0, 92.0),
        netem("10 ms", long).fills(95.0, 95.0).lossless(),
        netem("10 ms, 0.1% loss", long).loses(0.1).fills(80.0, 90.0),
        netem("10 ms, 1% loss", long).loses(1.0).fills(45.0, 75.0),
        netem("1 ms, 1% reordered", MILLISECOND)
            .with(|row| row.path.reordering = 0.01)
            .fills(95.0, 95.0)
            .lossless(),
        crowd("8 QPs, deep queue", 8, 25, deep).lossless(),
        crowd("32 QPs, deep queue", 32, 25, deep).lossless(),
        crowd("4 QPs, link slows", 4, 50, deep)
            .with(|row| row.path.slow = SECOND..2 * SECOND)
            .lossless(),
        crowd("128 QPs, short queue", 128, 100, 64 * KIB),
        crowd("32 devices to one", 32, 100, 64 * KIB),
        // Each packet that an ACK lets go reaches the queue just after another has left it.
        crowd("The same, from punctual hosts", 32, 100, 64 * KIB)
            .with(|row| (row.cpu.wake_up, row.cpu.per_pass) = (500, 8 * MICROSECOND)),
        pings("8 QPs at 100 Mbit/s"),
        pings("The same, joining one by one").with(|row| row.stagger = 100 * MILLISECOND),
        pings("The same, with clocks that disagree").with(|row| {
            (row.clock_error, row.bounds.queue_ms) = (u32::MAX, None);
            (row.warm_up, row.bounds.least_share) = (30 * SECOND, 0.0);
        }),
        netem("50 µs, 1% loss, go-back-N peer", short)
            .loses(1.0)
            .with(|row| row.go_back_peer = true),
        netem("50 µs, 24 frames, go-back-N peer", short)
            .with(|row| (row.path.queue, row.go_back_peer) = (23 * FRAME, true)),
        netem("1 ms, 1% reordered, go-back-N peer", MILLISECOND)
            .with(|row| (row.path.reordering, row.go_back_peer) = (0.01, true)),
        netem("10 ms, 1% loss, go-back-N peer", long)
            .loses(1.0)
            .with(|row| row.go_back_peer = true),
    ]
}

fn describe(time: u64) -> String {
    match time {
        MILLISECOND.. => format!("{} ms", time / MILLISECOND),
        _ => format!("{} µs", time / MICROSECOND),
    }
}

/// Real CPUs, with enough posted to fill the path, and a queue of `queue` bytes or else of 100 ms.
fn real(gbit: u64, rtt: u64, queue: Option<u64>, more: &str) -> Row {
    let bytes_in = |time: u64| gbit * time / 8;
    let depth = queue.map_or("100 ms".into(), |queue| format!("{} KiB", queue / KIB));
    let name = format!("{gbit} Gb/s, {}, {depth}{more}", describe(rtt));
    // No one CPU fills 100 Gb/s.
    let flows = if gbit == 100 { 4 } else { 1 };
    netem(&name, rtt / 2).with(|row| {
        row.path.bits_per_second = gbit * GBIT;
        row.path.queue = queue.unwrap_or(bytes_in(100 * MILLISECOND));
        (row.cpu, row.flows) = (REAL, flows);
        row.mtu = if gbit == 1 {
            Mtu::Bytes1024
        } else {
            Mtu::Bytes4096
        };
        (row.posted, row.read_depth) = (128, 128);
        let message = (bytes_in(rtt) / flows as u64 / 64).next_power_of_two();
        row.message = row.message.max(message as u32);
        // A flow that loses all of its first window waits for a timeout.
        row.warm_up = (SECOND / gbit).max(75 * rtt).max(if queue.is_some() {
            150 * MILLISECOND
        } else {
            0
        });
        row.duration = (2 * SECOND / gbit).max(55 * rtt);
    })
}

fn real_speeds() -> Vec<Row> {
    let distances = [
        10 * MICROSECOND,
        200 * MICROSECOND,
        2 * MILLISECOND,
        20 * MILLISECOND,
    ];
    let mut rows = Vec::new();
    for gbit in [1, 10, 100] {
        for rtt in distances {
            rows.push(real(gbit, rtt, None, "").fills(95.0, 95.0).lossless());
            rows.push(real(gbit, rtt, Some(512 * KIB), ""));
            if gbit * rtt <= 200 * MILLISECOND {
                rows.push(real(gbit, rtt, Some(32 * KIB), ""));
            }
        }
    }
    let cloud = |more| real(10, 200 * MICROSECOND, None, more).with(|row| row.duration = SECOND);
    rows.extend([
        cloud(", 0.1% loss").loses(0.1).fills(90.0, 90.0),
        cloud(", 0.1%, MTU 1024")
            .loses(0.1)
            .with(|row| row.mtu = Mtu::Bytes1024)
            .fills(90.0, 90.0),
        cloud(", 0.1% in 16s")
            .loses(0.1 / 16.0)
            .with(|row| row.path.loss_burst = 16),
    ]);
    for flows in [256, 1024] {
        for (mark_above, ecn) in [(None, ""), (Some(128 * KIB), ", ECN")] {
            let more = format!(", {flows} QPs{ecn}");
            let row = real(100, 10 * MICROSECOND, Some(512 * KIB), &more);
            let least = if flows == 256 { 85.0 } else { 0.0 };
            rows.push(row.fills(least, least).with(|row| {
                (row.flows, row.path.mark_above) = (flows, mark_above);
                (row.cpu.count, row.posted, row.read_depth) = (2 * flows, 16, 16);
                (row.warm_up, row.duration) = (0, 2 * SECOND);
            }));
        }
    }
    rows
}

/// The rows of the benchmark, and then those at real speeds.
pub fn rows() -> Vec<Row> {
    [benchmark(), real_speeds()].concat()
}
