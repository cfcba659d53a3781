// SPDX-License-Identifier: GPL-2.0

//! Streams through a bottleneck, from 5 Mbit/s to 100 Gb/s, to see how much of it they fill.
//!
//! Unlike a [`World`](crate::world::World), it moves no payload and checks no data. That lets it run
//! a thousand flows, and the millions of packets that fill a long, fast path.

mod host;
mod path;
mod rows;
mod run;

use self::path::Path;
pub use self::{
    rows::{rows, Bounds, Row},
    run::{measure, Measurement},
};
use crate::goodput::Verb;
use std::{fmt::Write, thread};

/// The write and the read figures of a row.
pub fn measure_both(row: &Row, seed: u64) -> [Measurement; 2] {
    thread::scope(|scope| {
        [Verb::Write, Verb::Read]
            .map(|verb| scope.spawn(move || measure(row, verb, seed)))
            .map(|thread| thread.join().expect("a measurement panicked"))
    })
}

/// The figures of rows, as text.
pub fn table<'a>(results: impl IntoIterator<Item = (&'a Row, [Measurement; 2])>) -> String {
    let columns = "  % link  share  % resent  ms queue  failed";
    let mut text = format!(
        "{:46}{:43}  Reads\n{:44}{columns}{columns}\n",
        "", "Writes", ""
    );
    for (row, both) in results {
        write!(text, "{:44}", row.name).unwrap();
        for it in both {
            write!(
                text,
                "{:8.1}{:7.2}{:10.2}{:10.2}{:8}",
                it.filled, it.least_share, it.resent, it.queue_ms, it.failed
            )
            .unwrap();
        }
        text.push('\n');
    }
    text
}
