// SPDX-License-Identifier: GPL-2.0

//! The RDMA core, for software devices with one RoCEv2 port.
//!
//! A driver implements [`Provider`] for its device, and one trait for each kind of object. The
//! core allocates the objects, and frees them as soon as they are destroyed; the driver's value is
//! moved into that memory, and destroying the object drops it. Data-path verbs run concurrently,
//! so every method takes `&self`.
//!
//! # DMA addresses
//!
//! A kernel consumer of a software device passes kernel pointers where hardware gets DMA
//! addresses, and its `wr_id` is a pointer too. A driver sees none of them: they stay in the queues
//! of [`consumer`], which lend it a request's memory until it reports the request complete.

// Each of these imports only from those above it.
mod access;

mod address;

mod attributes;

mod qp_attributes;

mod slot;

mod user;

mod device;

mod umem;

mod dma_buf;

pub(crate) mod consumer;

mod events;

mod provider;

mod callbacks;

mod registration;

mod link;

pub(crate) use access::*;
pub(crate) use address::*;
pub(crate) use attributes::*;
pub(crate) use device::*;
pub(crate) use dma_buf::*;
pub(crate) use events::*;
pub(crate) use link::*;
pub(crate) use provider::*;
pub(crate) use qp_attributes::*;
pub(crate) use registration::*;
pub(crate) use umem::*;
pub(crate) use user::*;

/// The number of a device's only port.
const PORT: u32 = 1;
