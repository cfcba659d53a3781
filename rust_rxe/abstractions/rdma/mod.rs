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
//! addresses. They become [`DmaBuffer`]s and [`PageList`]s, which cannot be made from integers. As
//! with a device that is programmed through `kernel::dma`, the types do not track how long the
//! consumer lends the memory: a driver must stop using it once it has reported the request
//! complete, or the queue pair is reset or destroyed, or the region is invalidated.

mod address;
mod attributes;
mod completion_queue;
mod device;
mod events;
mod link;
mod objects;
mod operations;
mod queue_pair;
mod region;
mod requests;
mod shared_queue;
mod sysfs;
mod user;

pub(crate) use address::*;
pub(crate) use attributes::*;
pub(crate) use completion_queue::*;
pub(crate) use device::*;
pub(crate) use events::*;
pub(crate) use link::*;
pub(crate) use objects::*;
pub(crate) use queue_pair::*;
pub(crate) use region::*;
pub(crate) use requests::*;
pub(crate) use shared_queue::*;
pub(crate) use sysfs::Attribute;
pub(crate) use user::*;

/// The number of a device's only port.
pub(crate) const PORT: u32 = 1;
