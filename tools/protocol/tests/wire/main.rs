// SPDX-License-Identifier: GPL-2.0

//! Unit and seeded property tests of `wire`. They also run on a big-endian host.

mod envelope;
mod headers;
mod icrc;
mod numbers;

/// Decodes hex, which may hold spaces.
fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|c| c.to_digit(16)).collect();
    digits
        .chunks(2)
        .map(|pair| (pair[0] * 16 + pair[1]) as u8)
        .collect()
}

fn random_bytes(rng: &mut fastrand::Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| rng.u8(..)).collect()
}
