// SPDX-License-Identifier: GPL-2.0

//! What a pass needs only while it lasts, and so borrows from its CPU.

use crate::abstractions::net::PagePool;
use crate::driver::{
    prelude::*,
    uapi::Cqe, //
};

/// The CQEs of a process that share one hold of their CQ's lock, which keeps interrupts off.
const CQE_BATCH: usize = 32;

pub(crate) struct Workspace {
    /// Memory for outgoing packets.
    pub(super) pages: PagePool,
    /// CQEs that a process has yet to be shown.
    pub(super) cqes: KVec<Cqe>,
}

pub(crate) type Workspaces = PerCpu<Pin<KBox<SpinLockBh<Workspace>>>>;

pub(crate) fn workspaces() -> Result<Arc<Workspaces>> {
    let all = PerCpu::new(|| {
        let pages = PagePool::default();
        let cqes = KVec::with_capacity(CQE_BATCH, GFP_KERNEL)?;
        KBox::pin_init(new_spinlock_bh!(Workspace { pages, cqes }), GFP_KERNEL)
    });
    Ok(Arc::new(all?, GFP_KERNEL)?)
}
