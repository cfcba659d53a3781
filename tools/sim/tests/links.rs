// SPDX-License-Identifier: GPL-2.0

//! How much of each simulated link is filled. Time is virtual, so the figures are the same anywhere.

use sim::links::{measure_both, rows, table};

#[test]
fn each_link_keeps_its_bounds_and_the_table_is_its_snapshot() {
    let rows = rows();
    let results: Vec<_> = rows.iter().map(|row| (row, measure_both(row, 1))).collect();
    for (row, both) in &results {
        let bounds = row.bounds;
        for (result, filled) in both.iter().zip(bounds.filled) {
            let holds = result.failed == 0
                && result.filled >= filled
                && result.least_share >= bounds.least_share
                && bounds.resent.is_none_or(|most| result.resent < most)
                && bounds.queue_ms.is_none_or(|most| result.queue_ms <= most);
            assert!(holds, "{}: {result:?} is outside {bounds:?}", row.name);
        }
    }
    let table = table(results);
    assert!(
        table == include_str!("links.txt"),
        "to accept this table, run: cargo run --release --bin links > sim/tests/links.txt\n{table}"
    );
}
