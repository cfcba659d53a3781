// SPDX-License-Identifier: GPL-2.0

//! Runs the module's own lock-free code under loom, which tries the interleavings and the stale
//! loads of a weakly ordered machine. `Documentation/memory-ordering.md` says what that covers.

#![cfg(test)]
#![forbid(unsafe_code)]

#[expect(dead_code, reason = "the rest of it serves the driver")]
#[path = "../../../rust_rxe/driver/abi.rs"]
#[rustfmt::skip]
mod abi;
#[path = "../../../rust_rxe/abstractions/memory/last_word.rs"]
#[rustfmt::skip]
mod last_word;
#[path = "../../../rust_rxe/driver/qp/note.rs"]
#[rustfmt::skip]
mod note;
#[path = "../../../rust_rxe/driver/qp/remote.rs"]
#[rustfmt::skip]
mod remote;
#[expect(dead_code, reason = "resizing is under a lock, and is not checked here")]
#[path = "../../../rust_rxe/driver/ring.rs"]
#[rustfmt::skip]
mod ring;

mod abstractions;
mod checks;
mod stand_ins;

// Where the module's files expect them.
extern crate self as kernel;
use protocol::{transport, wire};
use stand_ins::{context, prelude, sync};
