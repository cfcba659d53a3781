// SPDX-License-Identifier: GPL-2.0

//! What all devices share.

use super::{
    device::Device,
    settings::Settings, //
};
use crate::driver::{
    net::Network,
    prelude::*,
    qp::Workspaces,
    sched::Workqueues, //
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
