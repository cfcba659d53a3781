// SPDX-License-Identifier: GPL-2.0

//! Runs every target on its seeds and on fixed mutations of them, without libFuzzer.

use fastrand::Rng;
use std::panic;

#[test]
fn no_target_panics_on_spliced_and_mutated_seeds() {
    for target in fuzz::TARGETS {
        let seeds = (target.seeds)();
        let mut rng = Rng::with_seed(1);
        let mutants = (0..20_000).map(|_| {
            let mut input = rng.choice(&seeds).unwrap().clone();
            for _ in 0..rng.usize(..4) {
                let other = rng.choice(&seeds).unwrap();
                input.extend(&other[rng.usize(..other.len())..]);
            }
            for _ in 0..rng.usize(..6) {
                let place = rng.usize(..input.len());
                input[place] = rng.u8(..) >> rng.u8(..8);
            }
            input
        });
        for input in seeds.iter().cloned().chain(mutants) {
            let outcome = panic::catch_unwind(|| (target.run)(&input));
            assert!(outcome.is_ok(), "{} failed on {input:02x?}", target.name);
        }
    }
}
