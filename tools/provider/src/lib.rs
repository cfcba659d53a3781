// SPDX-License-Identifier: GPL-2.0

//! The driver's half in a process: a provider that libibverbs loads.
//!
//! `sys` is where C calls us and we call C, and has all `unsafe` code. The rest decides what a
//! program may ask for, and works the rings.

#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

#[forbid(unsafe_code)]
mod errno;
#[forbid(unsafe_code)]
mod offer;
#[forbid(unsafe_code)]
mod queue;
#[allow(unsafe_code)]
mod sys;

// The module's own files, and what they import. Most of each serves only the module.
#[forbid(unsafe_code)]
#[allow(dead_code, unused_imports, clippy::all)]
#[path = "../../../rust_rxe/transport/mod.rs"]
#[rustfmt::skip]
mod transport;
#[forbid(unsafe_code)]
#[allow(dead_code, unused_imports)]
#[path = "../../../rust_rxe/driver/uapi/mod.rs"]
#[rustfmt::skip]
mod uapi;
#[forbid(unsafe_code)]
#[allow(dead_code, unused_imports, clippy::all)]
#[path = "../../../rust_rxe/wire/mod.rs"]
#[rustfmt::skip]
mod wire;
