// SPDX-License-Identifier: GPL-2.0

//! Prints how much of each simulated link is filled.
//!
//! Usage: links [SEED [PART_OF_A_NAME]...]

use sim::links::{measure_both, rows, table};
use std::env;

fn main() {
    let mut arguments = env::args().skip(1);
    let seed = arguments.next().map_or(Ok(1), |seed| seed.parse());
    let seed = seed.expect("the seed is not a number");
    let parts: Vec<_> = arguments.collect();
    let mut rows = rows();
    rows.retain(|row| parts.is_empty() || parts.iter().any(|part| row.name.contains(part)));
    print!(
        "{}",
        table(rows.iter().map(|row| (row, measure_both(row, seed))))
    );
}
