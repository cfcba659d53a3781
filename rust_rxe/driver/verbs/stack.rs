// SPDX-License-Identifier: GPL-2.0

//! What all devices share.

use super::{
    device::Device,
    Settings, //
};
use crate::abstractions::sync::SpinLockBh;
use crate::driver::{
    net::Network,
    qp::Workspaces,
    sched::Workqueues, //
};
use kernel::{
    rbtree::RBTree,
    sync::Arc, //
};

/// Every device whose removal has not finished, by its serial number.
pub(super) type Devices = SpinLockBh<RBTree<u64, Arc<Device>>>;

pub(super) struct Stack {
    pub(super) settings: Settings,
    pub(super) queues: Arc<Workqueues>,
    pub(super) network: Arc<Network>,
    pub(super) workspaces: Arc<Workspaces>,
    pub(super) devices: Arc<Devices>,
}
