// SPDX-License-Identifier: GPL-2.0

//! The rxe user ABI: the layout of rings and their entries, and what an entry means.
//!
//! It works on private copies, and uses nothing of the kernel's, so that the host can fuzz it.

pub(crate) mod arming;
mod cqe;
pub(crate) mod doorbell;
pub(crate) mod features;
pub(crate) mod layout;
pub(crate) mod timing;
pub(crate) mod word;
mod wqe;
mod xrc;

pub(crate) use cqe::Cqe;
pub(crate) use wqe::{
    Operands,
    SendFields,
    Tail, //
};

/// The version of the ABI.
pub(crate) const VERSION: u32 = 2;
/// What a device's `hca_type` says in sysfs. Our provider tells it from the C driver's by that.
pub(crate) const DEVICE_TYPE: &str = "rust_rxe";
/// The most scatter/gather entries in a WQE.
pub(crate) const MAX_SGES: u32 = 32;
/// The most inline data in a WQE.
pub(crate) const MAX_INLINE: u32 = 512;
/// The size of a scatter/gather entry.
pub(crate) const SGE_SIZE: u32 = size_of::<layout::Sge>() as u32;
/// The size of an ATOMIC WRITE's data, which is always inline.
pub(crate) const ATOMIC_WRITE_SIZE: u32 = 8;
