// SPDX-License-Identifier: GPL-2.0

//! Random scenarios, from fixed seeds.

use protocol::transport::Counter;
use sim::scenario::{self, FIRST_XRC_SEED};
use std::ops::Range;

/// Runs `seeds`, which have to reach every kind of recovery, and count each of `more`.
fn check(seeds: Range<u64>, more: &[Counter]) {
    let mut totals = [0; Counter::ALL.len()];
    for seed in seeds {
        let counts = scenario::run(seed).unwrap();
        totals
            .iter_mut()
            .zip(counts)
            .for_each(|(total, count)| *total += count);
    }
    let recovery = [
        Counter::DuplicateRequests,
        Counter::SequenceErrors,
        Counter::RnrReceived,
        Counter::RetryExceeded,
        Counter::UnexpectedResponse,
        Counter::HeldPackets,
        Counter::HoldOverflow,
        Counter::Probes,
        Counter::CnpReceived,
    ];
    for &counter in recovery.iter().chain(more) {
        assert!(totals[counter as usize] >= 100, "too few of {counter:?}");
    }
}

#[test]
fn fixed_seeds_pass_and_reach_every_kind_of_recovery() {
    check(0..4000, &[Counter::UcDropped]);
}

#[test]
fn so_do_those_of_xrc() {
    check(FIRST_XRC_SEED..FIRST_XRC_SEED + 4000, &[]);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..50 {
        assert_eq!(scenario::run(seed), scenario::run(seed));
    }
}
