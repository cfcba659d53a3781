// SPDX-License-Identifier: GPL-2.0

//! Prints what a packet costs on this machine's CPU, at both ends together.
//!
//! The figure covers `transport`, writing and parsing the headers, and the simulated host's two
//! copies of the payload. It leaves out the ICRC and the network.

use protocol::transport::{Counter, Extra, Operation, Remote, ReplySlot, SendSlot, Status};
use sim::{
    endpoint::{request, Config, Endpoint, Vectors},
    host::RKEY,
    MICROSECOND,
};
use std::time::Instant;

const PACKETS: u64 = 300_000;
const DEPTH: usize = 64;

/// Streams `operation`, and returns nanoseconds for each packet that carries data.
fn measure(operation: Operation, length: u32) -> f64 {
    let config = Config::default();
    let mut ends = [0, 1].map(|index| Endpoint::new(index, &config, 0));
    let per_message = u64::from(config.attributes.path_mtu.packets(length));
    let (mut now, mut packets, mut outstanding) = (0, 0, 0);

    let start = Instant::now();
    while packets < PACKETS {
        for _ in outstanding..DEPTH {
            ends[0].post(request(operation, length), Some(0));
            if let Operation::Send(_) = operation {
                ends[1].post_receive(Some(0), Some(length));
            }
        }
        for from in [0, 1] {
            now += 10 * MICROSECOND;
            ends[from].run(now, 64);
            let mut batch = std::mem::take(&mut ends[from].host.outbox);
            for packet in batch.drain(..) {
                ends[from ^ 1].receive(&packet, false, now).unwrap();
                ends[from].host.recycle(packet);
            }
            ends[from].host.outbox = batch;
        }
        outstanding = DEPTH;
        for (_, completion) in ends[0].host.send_completions.drain(..) {
            assert_eq!(completion.status, Status::Success);
            packets += per_message;
            outstanding -= 1;
        }
        ends[1].host.receive_completions.clear();
    }
    assert_eq!(ends[0].host.counter(Counter::ResentPackets), 0);
    start.elapsed().as_nanos() as f64 / packets as f64
}

fn main() {
    let remote = Remote {
        rkey: RKEY,
        address: 0,
    };
    println!("Nanoseconds for each packet, both ends together, at MTU 1024: the median of 5");
    println!("{:8}{:>10}{:>10}", "", "64 B", "64 KiB");
    for (name, operation) in [
        ("write", Operation::Write(remote, None)),
        ("send", Operation::Send(Extra::None)),
        ("read", Operation::Read(remote)),
    ] {
        let [small, large] = [64, 64 * 1024].map(|length| {
            let mut rounds = [(); 5].map(|()| measure(operation, length));
            rounds.sort_by(f64::total_cmp);
            rounds[2]
        });
        println!("{name:8}{small:>10.0}{large:>10.0}");
    }
    println!(
        "Bytes: {} in a queue pair, {} in a send slot, {} in a reply slot",
        size_of::<protocol::transport::QueuePair<Vectors>>(),
        size_of::<SendSlot>(),
        size_of::<ReplySlot>()
    );
}
