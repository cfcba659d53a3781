// SPDX-License-Identifier: GPL-2.0

//! Absent pages of on-demand regions.

use super::Mr;
use crate::driver::prelude::*;
use crate::transport::MemoryError;
use core::ops::Range;
use kernel::page::PAGE_SIZE;

/// Pages of a region that an access has found absent.
#[derive(Clone)]
pub(crate) struct Fault {
    pub(super) region: Arc<Mr>,
    /// That of the region's backing. How a fault ends says nothing about a later one.
    pub(super) generation: u32,
    /// From the absent byte to the end of the buffer or message, in the process's addresses.
    pub(super) addresses: Range<usize>,
    pub(super) write: bool,
}

impl Fault {
    /// Brings the pages in, or says why the access is not worth another try. Sleeps.
    pub(crate) fn resolve(&self) -> Result<(), MemoryError> {
        let Some(mirror) = self.region.mirror(self.generation) else {
            return Ok(());
        };
        let first = self.addresses.start..self.addresses.start.saturating_add(1);
        // A hole further on is no reason to fail this access.
        let fetch = |addresses| mirror.fault(addresses, self.write);
        match fetch(self.addresses.clone()).or_else(|_| fetch(first)) {
            Ok(_) | Err(EBUSY) => Ok(()),
            Err(ENOMEM) => Err(MemoryError::NoMemory),
            Err(_) => Err(MemoryError::Denied),
        }
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.region, &other.region)
            && self.generation == other.generation
            && self.write == other.write
            && self.addresses.start / PAGE_SIZE == other.addresses.start / PAGE_SIZE
    }
}
