// SPDX-License-Identifier: GPL-2.0

//! A device's port, as the network sees it.

use crate::abstractions::net::NetDevice;
use crate::driver::{
    inject::Injector,
    observe::Reporter,
    prelude::*,
    table::next_serial, //
};
use crate::wire::Mtu;

#[pin_data]
pub(crate) struct Port {
    /// Orders devices by age.
    pub(crate) serial: u64,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) injector: Arc<Injector>,
    pub(crate) netdev_mtu: Atomic<u32>,
    /// The size of the GID table.
    pub(super) max_gids: u32,
    /// `None` once the device is unregistered, so that the interface can go.
    #[pin]
    pub(crate) netdev: SpinLockIrq<Option<ARef<NetDevice>>>,
}

impl Port {
    pub(crate) fn new(netdev: &NetDevice, reporter: Arc<Reporter>, gids: u32) -> Result<Arc<Self>> {
        let injector = Injector::new(reporter.clone())?;
        let port = pin_init!(Self {
            serial: next_serial(),
            reporter,
            injector,
            netdev_mtu: Atomic::new(netdev.mtu()),
            max_gids: gids,
            netdev <- new_spinlock_irq!(Some(netdev.into())),
        });
        Arc::pin_init(port, GFP_KERNEL)
    }

    /// The active MTU.
    #[inline]
    pub(crate) fn mtu(&self) -> Mtu {
        Mtu::for_netdev(self.netdev_mtu.load(Relaxed)).unwrap_or(Mtu::MIN)
    }

    pub(crate) fn netdev(&self) -> Option<ARef<NetDevice>> {
        self.netdev.lock().clone()
    }
}
