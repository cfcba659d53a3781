// SPDX-License-Identifier: GPL-2.0

//! Runs the module's transport in virtual time. Everything follows from a seed.

pub mod endpoint;
pub mod goodput;
pub mod host;
pub mod link;
pub mod links;
mod model;
mod monitor;
pub mod scenario;
mod settings;
mod stray;
pub mod strict;
mod workload;
pub mod world;

/// Virtual time is in nanoseconds.
pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

/// Whether something with this probability happens.
fn happens(rng: &mut fastrand::Rng, probability: f64) -> bool {
    probability > 0.0 && rng.f64() < probability
}
