// SPDX-License-Identifier: GPL-2.0

//! Goodput on a slow CPU. Time is virtual, so the figures are the same anywhere.

use sim::goodput::{measure, rows, Measurement, Verb};

/// The write and the read figures of a row.
fn row(name: &str, go_back_peer: bool) -> [Measurement; 2] {
    let mut row = rows().into_iter().find(|row| row.name == name).unwrap();
    row.go_back_peer = go_back_peer;
    [Verb::Write, Verb::Read].map(|verb| measure(&row, verb, 1))
}

#[track_caller]
fn reaches(name: &str, go_back_peer: bool, least: f64) -> [Measurement; 2] {
    let results = row(name, go_back_peer);
    let fast_enough = |result: &Measurement| result.mib_per_second >= least;
    assert!(results.iter().all(fast_enough), "{name}: {results:?}");
    results
}

#[test]
fn a_clean_link_runs_at_the_speed_of_the_cpu() {
    for (name, least) in [("clean", 48.0), ("clean, batched", 140.0)] {
        assert_eq!(
            reaches(name, false, least).map(|result| result.resent),
            [0.0; 2]
        );
    }
}

#[test]
fn busy_cpus_cause_next_to_no_resends() {
    for result in reaches("clean, busy CPUs", false, 45.0) {
        assert!(result.resent < 0.0002, "{result:?}");
    }
}

#[test]
fn random_loss_does_not_collapse_the_window() {
    reaches("0.1% loss", false, 47.0);
    reaches("1% loss", false, 42.0);
    reaches("5% loss", false, 25.0);
}

#[test]
fn reordering_is_not_taken_for_congestion() {
    for result in reaches("1 ms, 1% skip it", false, 42.0) {
        assert!(result.resent < 0.02, "{result:?}");
    }
}

#[test]
fn the_window_grows_to_fill_a_long_path() {
    reaches("10 ms", false, 36.0);
}

#[test]
fn a_narrow_link_is_filled_and_shared() {
    reaches("100 Mbit/s", false, 10.5);
    for result in reaches("100 Mbit/s, 4 QPs", false, 10.5) {
        assert!(result.least_share > 0.7, "{result:?}");
    }
}

#[test]
fn ecn_marks_keep_a_queue_from_overflowing() {
    for result in reaches("100 Mbit/s, ECN", false, 10.5) {
        assert!(result.resent < 0.002 && result.window < 32, "{result:?}");
    }
}

#[test]
fn a_small_local_queue_is_back_pressure() {
    reaches("50 Mbit/s, local", false, 5.0);
}

#[test]
fn a_peer_that_holds_nothing_is_served_by_going_back() {
    reaches("0.1% loss", true, 40.0);
    reaches("1% loss", true, 30.0);
    reaches("5% loss", true, 14.0);
    reaches("1 ms, 1% skip it", true, 6.5);
    reaches("100 Mbit/s", true, 9.5);
    reaches("100 Mbit/s, 4 QPs", true, 6.5);
}
