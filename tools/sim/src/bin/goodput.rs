// SPDX-License-Identifier: GPL-2.0

//! Prints the simulated goodput on bad networks, where a slow CPU is the limit.

use sim::goodput::{measure, rows, Verb};

fn main() {
    println!("MiB/s in virtual time (packets resent, final window, least share): the median of 5");
    print!("{:20}", "");
    for title in [
        "write",
        "read",
        "write, go-back-N peer",
        "read, go-back-N peer",
    ] {
        print!("{title:>28}");
    }
    println!();
    for mut row in rows() {
        print!("{:20}", row.name);
        for go_back_peer in [false, true] {
            row.go_back_peer = go_back_peer;
            for verb in [Verb::Write, Verb::Read] {
                let mut results = [0, 1, 2, 3, 4].map(|seed| measure(&row, verb, seed));
                results.sort_by(|a, b| a.mib_per_second.total_cmp(&b.mib_per_second));
                let median = results[2];
                print!(
                    "{:>8.1} ({:>5.2}%, {:>3}, {:.2})",
                    median.mib_per_second,
                    100.0 * median.resent,
                    median.window,
                    median.least_share
                );
            }
        }
        println!();
    }
}
