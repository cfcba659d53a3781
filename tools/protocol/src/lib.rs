// SPDX-License-Identifier: GPL-2.0

//! The module's own `wire` and `transport` files, compiled for the host.

#![no_std]
#![deny(missing_docs, unreachable_pub)]
// A panic is a kernel crash.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::expect_used,
    clippy::float_arithmetic,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

#[path = "../../../rust_rxe/transport/mod.rs"]
pub mod transport;
#[path = "../../../rust_rxe/wire/mod.rs"]
pub mod wire;

/// What stands in for the kernel's `crc32_le`.
pub struct HostCrc;

impl wire::icrc::Crc32 for HostCrc {
    fn update(crc: u32, data: &[u8]) -> u32 {
        // The crate inverts the register on the way in and on the way out.
        let mut hasher = crc32fast::Hasher::new_with_initial(!crc);
        hasher.update(data);
        !hasher.finalize()
    }
}
