// SPDX-License-Identifier: GPL-2.0

//! What this provider asks of the module, and what a program may ask of it.

use crate::errno::{ensure, Result, EOPNOTSUPP};
use crate::sys::c::*;
use crate::uapi::{features::Features, DEVICE_TYPE};
use std::{fs, path::Path};

/// Every feature whose half is here.
pub(crate) const WANTED: Features = Features(
    Features::REREGISTRATION.0
        | Features::TIMESTAMPS.0
        | Features::MODERATION.0
        | Features::DMA_BUF.0
        | Features::DEVICE_MEMORY.0
        | Features::XRC.0
        | Features::QUIET_POSTS.0
        | Features::RING_ARMING.0,
);

/// The fields of a completion that tell its time.
const TIMES: u32 =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

/// Tells our devices from those of the C driver, whose id they share, by their `folder` in sysfs.
pub(crate) fn is_for_device(folder: &Path) -> bool {
    let kind = fs::read_to_string(folder.join("hca_type")).unwrap_or_default();
    // An older module has only a port's file, which just the initial network namespace shows.
    kind.trim_end() == DEVICE_TYPE || folder.join("ports/1/max_payload").exists()
}

fn only(given: impl Into<u64>, known: u32) -> Result {
    ensure(given.into() & !u64::from(known) == 0, EOPNOTSUPP)
}

/// Whether a libibverbs with this file name is of the release that we were built against. Its
/// private interface has changed without a new number, so that number is not enough.
pub(crate) fn fits_library(name: &str) -> bool {
    let release = PACKAGE_VERSION
        .to_str()
        .unwrap_or_default()
        .split('.')
        .next();
    // As in libibverbs.so.1.14.56.1.
    name.split('.').nth(4) == release
}

/// Checks an extended CQ, and says whether only one thread will use it.
pub(crate) fn check_cq(attributes: &ibv_cq_init_attr_ex, features: Features) -> Result<bool> {
    let times = if features.has(Features::TIMESTAMPS) {
        TIMES
    } else {
        0
    };
    only(attributes.wc_flags, IBV_WC_STANDARD_FLAGS | times)?;
    only(
        attributes.comp_mask,
        IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD,
    )?;
    let has_flags = attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS != 0;
    let flags = if has_flags { attributes.flags } else { 0 };
    only(flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED).map(|()| flags != 0)
}

/// The `ibv_wr_*` calls of a type of QP.
fn operations(kind: ibv_qp_type) -> u32 {
    let datagram = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    let connected = datagram
        | IBV_QP_EX_WITH_RDMA_WRITE
        | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
        | IBV_QP_EX_WITH_BIND_MW
        | IBV_QP_EX_WITH_LOCAL_INV
        | IBV_QP_EX_WITH_SEND_WITH_INV;
    let reliable = connected
        | IBV_QP_EX_WITH_RDMA_READ
        | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
        | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
        | IBV_QP_EX_WITH_FLUSH
        | IBV_QP_EX_WITH_ATOMIC_WRITE;
    match kind {
        IBV_QPT_UD => datagram,
        IBV_QPT_UC => connected,
        IBV_QPT_RC | IBV_QPT_XRC_SEND => reliable,
        _ => 0,
    }
}

/// Checks a QP, and says whether it is to have the `ibv_wr_*` calls.
pub(crate) fn check_qp(attributes: &ibv_qp_init_attr_ex) -> Result<bool> {
    let has = |field| attributes.comp_mask & field != 0;
    let domains = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD;
    let flags = IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    only(attributes.comp_mask, domains | flags)?;
    if has(IBV_QP_INIT_ATTR_CREATE_FLAGS) {
        only(attributes.create_flags, 0)?;
    }
    let is_extended = has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
    if is_extended {
        only(attributes.send_ops_flags, operations(attributes.qp_type))?;
    }
    Ok(is_extended && attributes.qp_type != IBV_QPT_XRC_RECV)
}

/// The firmware's version as text, with its final zero.
pub(crate) fn firmware(version: u64) -> String {
    let [major, minor, patch] = [32, 16, 0].map(|shift| (version >> shift) as u16);
    format!("{major}.{minor}.{patch}\0")
}
