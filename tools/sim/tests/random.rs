// SPDX-License-Identifier: GPL-2.0

//! Random scenarios, from fixed seeds.

use protocol::transport::Counter;
use sim::scenario;

#[test]
fn fixed_seeds_pass_and_reach_every_kind_of_recovery() {
    let mut totals = [0; Counter::ALL.len()];
    for seed in 0..4000 {
        let counts = scenario::run(seed).unwrap();
        totals
            .iter_mut()
            .zip(counts)
            .for_each(|(total, count)| *total += count);
    }
    for counter in [
        Counter::DuplicateRequests,
        Counter::SequenceErrors,
        Counter::RnrReceived,
        Counter::RetryExceeded,
        Counter::UcDropped,
        Counter::UnexpectedResponse,
        Counter::HeldPackets,
        Counter::HoldOverflow,
        Counter::Probes,
        Counter::CnpReceived,
    ] {
        assert!(totals[counter as usize] >= 100, "too few of {counter:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..50 {
        assert_eq!(scenario::run(seed), scenario::run(seed));
    }
}
