// SPDX-License-Identifier: GPL-2.0

//! Fuzz targets for all that the module takes from a peer or a process. A finding is a panic.

#[expect(dead_code, unused_imports, reason = "the rest of it serves the driver")]
#[path = "../../../rust_rxe/driver/uapi/mod.rs"]
#[rustfmt::skip]
mod uapi;
mod input;
mod live;
mod parser;
mod ring;
mod words;

// Where `uapi` expects them.
use protocol::{transport, wire};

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
    Target {
        name: "ring",
        run: ring::run,
        seeds: ring::seeds,
    },
    Target {
        name: "words",
        run: words::run,
        seeds: words::seeds,
    },
];
