// SPDX-License-Identifier: GPL-2.0

//! The limits of a device, and the module's switches.

use crate::abstractions::compat;
use crate::driver::{
    net::Options,
    uapi, //
};
use core::ops::RangeInclusive;
use kernel::prelude::*;

/// The most objects of one kind on a device.
const MAX_OBJECTS: u32 = 1 << 20;
/// The most requests in one queue.
pub(super) const MAX_REQUESTS: u32 = 1 << 20;
/// The most entries in a completion queue.
pub(super) const MAX_COMPLETIONS: u32 = (1 << 22) - 1;
/// The most outstanding READs and atomics on a queue pair, each way.
const MAX_READS: u32 = 128;
/// The most pages in a fast registration.
pub(super) const MAX_FAST_PAGES: u32 = 512;
/// The largest GID table. The core makes three sysfs files for each entry, in each namespace.
const MAX_GIDS: u32 = 1024;
/// The most multicast groups on a device.
pub(super) const MAX_GROUPS: u32 = 8192;
/// The module's parameters, checked. `parameters.c` describes each.
pub(crate) struct Settings {
    pub(super) max_qp: u32,
    pub(super) max_cq: u32,
    pub(super) max_srq: u32,
    pub(super) max_pd: u32,
    pub(super) max_ah: u32,
    pub(super) max_mr: u32,
    pub(super) max_mw: u32,
    pub(super) max_gid: u32,
    pub(super) max_qp_rd_atom: u32,
    pub(super) max_sge: u32,
    pub(super) max_inline_data: u32,
    pub(super) network: Options,
    pub(super) replace_rxe: bool,
}

fn check(name: &str, value: u32, allowed: RangeInclusive<u32>) -> Result<u32> {
    if !allowed.contains(&value) {
        pr_err!(
            "{name}={value} is out of range: it must be from {} to {}\n",
            allowed.start(),
            allowed.end()
        );
        return Err(EINVAL);
    }
    Ok(value)
}

impl Settings {
    /// Reads the parameters, and logs the one that is out of range.
    pub(crate) fn from_parameters() -> Result<Self> {
        let parameters = compat::parameters();
        macro_rules! limit {
            ($name:ident, $allowed:expr) => {
                check(stringify!($name), parameters.$name, $allowed)?
            };
        }
        Ok(Self {
            max_qp: limit!(max_qp, 1..=MAX_OBJECTS),
            max_cq: limit!(max_cq, 1..=MAX_OBJECTS),
            max_srq: limit!(max_srq, 1..=MAX_OBJECTS),
            max_pd: limit!(max_pd, 1..=MAX_OBJECTS),
            max_ah: limit!(max_ah, 1..=MAX_OBJECTS),
            max_mr: limit!(max_mr, 1..=MAX_OBJECTS),
            max_mw: limit!(max_mw, 1..=MAX_OBJECTS),
            // The first is the default GID, which need not be an address of the interface.
            max_gid: limit!(max_gid, 2..=MAX_GIDS),
            max_qp_rd_atom: limit!(max_qp_rd_atom, 1..=MAX_READS),
            max_sge: limit!(max_sge, 1..=uapi::MAX_SGES),
            max_inline_data: limit!(max_inline_data, 0..=uapi::MAX_INLINE),
            network: Options {
                batching: parameters.batching,
                nic_segmentation: parameters.nic_segmentation,
                ecn: parameters.ecn,
            },
            replace_rxe: parameters.replace_rxe,
        })
    }
}
