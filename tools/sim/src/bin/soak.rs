// SPDX-License-Identifier: GPL-2.0

//! `soak [COUNT] [FIRST_SEED]` runs random scenarios. With a count of 1 it prints every packet.
//!
//! The seeds from 1099511627776 on, which is 2^40, are those of XRC.

use protocol::transport::Counter;
use sim::scenario;
use std::{env, process::ExitCode};

const DEFAULT_COUNT: u64 = 1_000_000;
const PROGRESS_EVERY: u64 = 50_000;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().parse())
        .collect();
    let (count, first) = match numbers.as_deref() {
        Ok([]) => (DEFAULT_COUNT, 0),
        Ok(&[count @ 1..=u64::MAX]) => (count, 0),
        Ok(&[count @ 1..=u64::MAX, first]) => (count, first),
        _ => {
            eprintln!("usage: soak [COUNT] [FIRST_SEED], both whole numbers, COUNT at least 1");
            return ExitCode::from(2);
        }
    };
    if count == 1 {
        scenario::replay(first);
    }

    let mut packets = 0;
    for done in 1..=count {
        match scenario::run(first.wrapping_add(done - 1)) {
            Ok(totals) => packets += totals[Counter::SentPackets as usize],
            Err(message) => {
                eprintln!("{message}");
                return ExitCode::FAILURE;
            }
        }
        if done % PROGRESS_EVERY == 0 || done == count {
            println!("{done} of {count} seeds passed, with {packets} packets");
        }
    }
    ExitCode::SUCCESS
}
