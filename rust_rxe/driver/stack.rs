// SPDX-License-Identifier: GPL-2.0

//! What all devices share.

use super::{
    device::Device,
    network::{
        Directory,
        Intake,
        Ports, //
    },
    Settings,
};
use crate::abstractions::{
    net::PagePool,
    sync::{
        new_spinlock_bh,
        PerCpu,
        SpinLockBh, //
    },
    workqueue::{
        Kind,
        OwnedQueue, //
    },
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
    },
};

/// Where deferred work runs. Each queued item holds a reference to its object.
pub(super) struct Queues {
    /// Completion events and received batches, which should not cost a thread switch.
    pub(super) softirq: OwnedQueue,
    /// Runs of queue pairs, and their events. Storage depends on these.
    pub(super) data: OwnedQueue,
    /// Page faults, which a file system can keep waiting for ever.
    pub(super) faults: OwnedQueue,
    /// Changes to devices.
    pub(super) control: OwnedQueue,
}

/// What all devices share.
#[pin_data]
pub(super) struct Stack {
    pub(super) settings: Settings,
    pub(super) queues: Arc<Queues>,
    pub(super) directory: Arc<Directory>,
    pub(super) intake: Arc<Intake>,
    pub(super) ports: Arc<Ports>,
    /// Memory for outgoing packets.
    pub(super) pages: PerCpu<Pin<KBox<SpinLockBh<PagePool>>>>,
    /// Every device whose removal has not finished, by its serial number.
    #[pin]
    pub(super) devices: SpinLockBh<RBTree<u64, Arc<Device>>>,
    serial: Atomic<u64>,
}

impl Stack {
    pub(super) fn new(settings: Settings) -> Result<Arc<Self>> {
        let queues = Queues {
            softirq: OwnedQueue::new(c"rust_rxe_bh", Kind::BottomHalf)?,
            data: OwnedQueue::new(c"rust_rxe", Kind::Reclaim)?,
            faults: OwnedQueue::new(c"rust_rxe_faults", Kind::Thread)?,
            control: OwnedQueue::new(c"rust_rxe_control", Kind::Thread)?,
        };
        let queues = Arc::new(queues, GFP_KERNEL)?;
        let directory = Directory::new()?;
        let intake = Intake::new(&directory, &queues)?;
        let ports = Ports::new(intake.clone())?;
        let pages =
            PerCpu::new(|| KBox::pin_init(new_spinlock_bh!(PagePool::default()), GFP_KERNEL))?;
        let stack = pin_init!(Self {
            settings,
            queues,
            directory,
            intake,
            ports,
            pages,
            devices <- new_spinlock_bh!(RBTree::new()),
            serial: Atomic::new(1),
        });
        Arc::pin_init(stack, GFP_KERNEL)
    }

    /// A number greater than any that it has given before.
    pub(super) fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }
}
