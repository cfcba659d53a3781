// SPDX-License-Identifier: GPL-2.0

//! The life of the module: its link types, and the events that it passes on to its devices.

use super::{
    device::Device,
    settings,
    stack::{
        Devices,
        Stack, //
    }, //
};
use crate::abstractions::{
    compat::module::{
        self,
        LoadListener,
        Loads, //
    },
    debugfs::Folder,
    net::{
        DeviceEvent,
        DeviceEvents,
        DeviceListener,
        ExitListener,
        Ipv4AddressEvents,
        Ipv6AddressEvents,
        NamespaceId,
        NetDevice,
        PortsRegistration, //
    },
    notifier::Subscription,
    rdma::{
        LinkHandler,
        LinkTypes, //
    }, //
};
use crate::driver::{
    net::Network,
    prelude::*,
    qp::workspaces,
    sched::Workqueues, //
};
use crate::wire::UDP_PORT;

const C_MODULE: &CStr = c"rdma_rxe";

/// With the folder in debugfs, if the kernel has that.
struct Links(Arc<Stack>, Option<Arc<Folder>>);

impl LinkHandler for Links {
    fn add_link(&self, name: &CStr, netdev: &NetDevice) -> Result {
        Device::add(&self.0, name, netdev, self.1.as_ref())
    }
}

impl DeviceListener for Links {
    fn changed(&self, netdev: &NetDevice, event: DeviceEvent) {
        let interface = (netdev.namespace_id(), netdev.index());
        for device in self.0.devices.lock().values() {
            if device.is_on(netdev) {
                device.netdev_changed(netdev, event);
            }
            if event == DeviceEvent::Changed {
                device.interface_changed(interface);
            }
        }
    }
}

impl ExitListener for Devices {
    /// The namespace must outlast the last event that the core sends there.
    fn exiting(&self, _: NamespaceId) {
        let device_from = |serial| {
            let devices = self.lock();
            let (&serial, device) = devices.lower_bound(&serial)?;
            Some((serial, device.clone()))
        };
        let mut next = 0;
        while let Some((serial, device)) = device_from(next) {
            device.wait_for_unregistration();
            next = serial.saturating_add(1);
        }
    }
}

impl LoadListener for Links {
    fn loading(&self, name: &CStr) -> Result {
        if name == C_MODULE {
            pr_err!("refused to let rdma_rxe load: replace_rxe has taken the link type rxe\n");
            return Err(EBUSY);
        }
        Ok(())
    }
}

/// Removes every device when it is dropped, and waits for their deferred work.
struct Teardown(Arc<Stack>);

impl Drop for Teardown {
    fn drop(&mut self) {
        let first = || self.0.devices.lock().values().next().cloned();
        while let Some(device) = first() {
            device.remove();
        }
        // The last reference to the queues must not be dropped by one of their own items.
        self.0.queues.drain();
    }
}

/// The loaded driver. Its fields are dropped in order.
pub(crate) struct Driver {
    _link_types: LinkTypes,
    _devices: Teardown,
    _c_module_guard: Option<Subscription<Loads, Links>>,
    _netdevs: Subscription<DeviceEvents, Links>,
    _ipv4_addresses: Subscription<Ipv4AddressEvents, Links>,
    _ipv6_addresses: Subscription<Ipv6AddressEvents, Links>,
    _ports: PortsRegistration,
}

impl Driver {
    /// Starts the driver.
    pub(crate) fn new() -> Result<Self> {
        let settings = settings::read()?;
        let replace_rxe = settings.replace_rxe;
        let devices: Arc<Devices> = Arc::pin_init(new_spinlock_bh!(RBTree::new()), GFP_KERNEL)?;
        let ports = PortsRegistration::new(UDP_PORT, devices.clone())?;
        let stack = Stack {
            settings,
            network: Network::new(settings, ports.ports().clone())?,
            queues: Workqueues::new()?,
            workspaces: workspaces()?,
            devices,
        };
        let stack = Arc::new(stack, GFP_KERNEL)?;
        let debugfs = match Folder::new(c"rust_rxe", None) {
            Err(ENOMEM) => return Err(ENOMEM),
            outcome => outcome.ok(),
        };
        let links = Arc::new(Links(stack.clone(), debugfs), GFP_KERNEL)?;

        let c_module_guard = replace_rxe.then(|| Subscription::new(links.clone()));
        let c_module_guard = c_module_guard.transpose()?;
        if replace_rxe && module::is_loaded(C_MODULE)? {
            pr_err!("replace_rxe needs the link type rxe, which rdma_rxe has: unload that first\n");
            return Err(EBUSY);
        }
        let names: &[&CStr] = match replace_rxe {
            true => &[c"rust_rxe", c"rxe"],
            false => &[c"rust_rxe"],
        };
        Ok(Self {
            _c_module_guard: c_module_guard,
            _ports: ports,
            _netdevs: Subscription::new(links.clone())?,
            _ipv4_addresses: Subscription::new(links.clone())?,
            _ipv6_addresses: Subscription::new(links.clone())?,
            _devices: Teardown(stack),
            _link_types: LinkTypes::register(names, links)?,
        })
    }
}
