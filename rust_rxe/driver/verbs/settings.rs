// SPDX-License-Identifier: GPL-2.0

//! The limits of a device, and the module's switches.

use super::cards;
use crate::abstractions::compat;
use crate::driver::{
    prelude::*,
    uapi, //
};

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
/// The most bytes of device memory.
const MAX_DEVICE_MEMORY: u32 = 1 << 30;
/// The most multicast groups on a device.
pub(super) const MAX_GROUPS: u32 = 8192;
/// The module's parameters. `parameters.c` describes each.
pub(super) type Settings = &'static compat::Parameters;

/// Reads the parameters, and logs the one that is wrong.
pub(super) fn read() -> Result<Settings> {
    compat::parameters(|all| check_ranges(all).and_then(|()| cards::lower_limits(all)))
}

fn check_ranges(all: &compat::Parameters) -> Result {
    for (name, value, least, most) in [
        ("max_qp", all.max_qp, 1, MAX_OBJECTS),
        ("max_cq", all.max_cq, 1, MAX_OBJECTS),
        ("max_srq", all.max_srq, 1, MAX_OBJECTS),
        ("max_pd", all.max_pd, 1, MAX_OBJECTS),
        ("max_ah", all.max_ah, 1, MAX_OBJECTS),
        ("max_mr", all.max_mr, 1, MAX_OBJECTS),
        ("max_mw", all.max_mw, 1, MAX_OBJECTS),
        // The first is the default GID, which need not be an address of the interface.
        ("max_gid", all.max_gid, 2, MAX_GIDS),
        ("max_qp_wr", all.max_qp_wr, 1, MAX_REQUESTS),
        ("max_srq_wr", all.max_srq_wr, 1, MAX_REQUESTS),
        ("max_cqe", all.max_cqe, 1, MAX_COMPLETIONS),
        ("max_qp_rd_atom", all.max_qp_rd_atom, 1, MAX_READS),
        ("max_sge", all.max_sge, 1, uapi::MAX_SGES),
        ("max_inline_data", all.max_inline_data, 0, uapi::MAX_INLINE),
        ("max_dm_size", all.max_dm_size, 0, MAX_DEVICE_MEMORY),
        ("strict_delay_us", all.strict_delay_us, 0, 1_000_000),
    ] {
        if !(least..=most).contains(&value) {
            pr_err!("{name}={value} is out of range: it must be from {least} to {most}\n");
            return Err(EINVAL);
        }
    }
    Ok(())
}
