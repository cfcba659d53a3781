// SPDX-License-Identifier: GPL-2.0

//! Fuzz targets for all that the module takes from a peer or a process. A finding is a panic.

mod input;
mod live;
mod parser;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Makes the inputs that a corpus starts from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: &[Target] = &[
    Target {
        name: "parser",
        run: parser::run,
        seeds: parser::seeds,
    },
    Target {
        name: "responder",
        run: live::responder,
        seeds: live::responder_seeds,
    },
    Target {
        name: "requester",
        run: live::requester,
        seeds: live::requester_seeds,
    },
];
