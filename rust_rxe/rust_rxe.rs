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
    params: {
        max_qp: u32 {
            default: 1048576,
            description: "Queue pairs per device (default and most: 1048576)",
        },
        max_cq: u32 {
            default: 1048576,
            description: "Completion queues per device (default and most: 1048576)",
        },
        max_srq: u32 {
            default: 1048576,
            description: "Shared receive queues per device (default and most: 1048576)",
        },
        max_pd: u32 {
            default: 1048576,
            description: "Protection domains per device (default and most: 1048576)",
        },
        max_ah: u32 {
            default: 1048576,
            description: "Address handles per device (default and most: 1048576)",
        },
        max_mr: u32 {
            default: 1048576,
            description: "Memory regions per device (default and most: 1048576)",
        },
        max_mw: u32 {
            default: 1048576,
            description: "Memory windows per device (default and most: 1048576)",
        },
        max_gid: u32 {
            default: 1024,
            description: "GIDs per device; fewer make links and namespaces cheaper (default and most: 1024)",
        },
        max_qp_rd_atom: u32 {
            default: 128,
            description: "Outstanding reads and atomics per queue pair (default and most: 128)",
        },
        max_sge: u32 {
            default: 32,
            description: "Scatter/gather entries per request (default and most: 32)",
        },
        max_inline_data: u32 {
            default: 512,
            description: "Bytes of inline data per request (default and most: 512)",
        },
        batching: bool {
            default: true,
            description: "Send batches, with UDP checksums; off sends single frames with none (default: on)",
        },
        nic_segmentation: bool {
            default: false,
            description: "Let a NIC cut batches; it must number IPv4 ids consecutively (default: off)",
        },
        ecn: bool {
            default: false,
            description: "Mark RC packets ECN-capable whatever their traffic class (default: off)",
        },
        replace_rxe: bool {
            default: false,
            description: "Also serve the link type rxe, and keep rdma_rxe from loading (default: off)",
        },
    },
}

struct RustRxe {
    _driver: driver::Driver,
}

impl kernel::Module for RustRxe {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _driver: driver::Driver::new(driver::Settings::from_parameters()?)?,
        })
    }
}
