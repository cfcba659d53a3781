// SPDX-License-Identifier: GPL-2.0

//! Where libibverbs calls us, and we call it and the C library.
//!
//! # Safety
//!
//! Each `unsafe extern "C" fn` here is an entry in one of libibverbs's tables. It relies on its
//! caller for what the verb's manual page asks: pointers are valid, objects are ours and alive,
//! and none is in use while it is destroyed. Its body does nothing else that is unsafe.

mod context;
mod cq;
mod device;
mod dm;
mod domain;
mod lock;
mod memory;
mod mr;
mod object;
mod post;
mod qp;
mod srq;
mod wr;

pub(crate) use memory::{Mapped, Part};

/// The private headers of rdma-core, and a little of the C library.
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
pub(crate) mod c {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}
