// SPDX-License-Identifier: GPL-2.0

//! RoCEv2 in software: turns any network interface into an RDMA device.
//!
//! | Layer | Job |
//! |---|---|
//! | [`wire`] | Headers, opcodes, PSNs, the ICRC and MTU arithmetic |
//! | [`transport`] | The requester and the responder, loss recovery and congestion control |
//! | `driver` | The device, its verbs objects, and the path between a queue pair and the network |
//! | `abstractions` | Safe wrappers of the RDMA core and the network stack |

#![feature(cfi_encoding)]
// Where pin-init is made of declarative macros, a long struct needs this.
#![recursion_limit = "256"]
// In a pattern, an error code that the kernel lacks would be a variable, and match everything.
#![deny(non_snake_case)]
// A panic is a kernel crash, and overflow checks are on.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

use kernel::prelude::*;

mod abstractions;
mod driver;
pub mod transport;
pub mod wire;

module! {
    type: RustRxe,
    name: "rust_rxe",
    description: "RoCEv2 over any network interface",
    license: "GPL",
    alias: ["rdma-link-rust_rxe"],
}

struct RustRxe {
    _driver: driver::Driver,
}

impl kernel::Module for RustRxe {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _driver: driver::Driver::new()?,
        })
    }
}
