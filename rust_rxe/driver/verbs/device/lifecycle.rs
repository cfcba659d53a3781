// SPDX-License-Identifier: GPL-2.0

//! Adding and removing a device, and following its interface.
//!
//! The RDMA core may unregister a device at any time: for `rdma link delete`, or when `rdma_rxe`
//! is unloaded. Whoever begins it, [`Device::remove`] waits for the end, and only then takes the
//! device off the module's list. So an empty list means that no call into the module is left.

use super::{
    super::{
        dm::pages_for,
        settings::MAX_GROUPS,
        stack::Stack, //
    },
    injection::Controls,
    Device,
    Quotas, //
};
use crate::abstractions::{
    compat::errno::EADDRINUSE,
    debugfs::Folder,
    net::{
        DeviceEvent,
        InterfaceId,
        Namespace,
        NetDevice,
        PortUser, //
    },
    random_u32,
    rdma, //
};
use crate::driver::{
    mr::Keys,
    net::Port,
    observe::{
        Reporter,
        Tally, //
    },
    prelude::*,
    qp::XrcSrqs,
    table::Quota, //
};
use crate::transport::Counter;
use crate::wire::{
    mtu::MIN_NETDEV_MTU,
    UDP_PORT, //
};
use core::{
    fmt,
    mem,
    ptr, //
};

/// The most bytes that a device keeps of packets that came early, and of those that wait.
const PACKET_MEMORY: u32 = 64 << 20;

/// What the monitor has to do, in a context where it may sleep and take the RTNL lock.
#[derive(Default)]
struct Chores {
    remove: bool,
    measure_speed: bool,
    rescan_gids: bool,
    forget_gids: bool,
    rejoin_groups: bool,
    kick_qps: bool,
}

/// The state of the link.
#[derive(Default)]
pub(super) struct Link {
    pub(super) is_active: bool,
    pub(super) speed: rdma::Speed,
    /// Keeps the UDP port open in the interface's namespace, even while there is no GID.
    socket: Option<PortUser>,
    controls: Option<Controls>,
    is_registered: bool,
    chores: Chores,
}

/// The interface's modified EUI-64, as in its link-local address, or else a random local one.
fn node_guid(netdev: &NetDevice) -> [u8; 8] {
    let [a, b, c, d, e, f] = netdev.ethernet_address().unwrap_or_else(|| {
        let ([b, c, d, e], [f, ..]) = (random_u32().to_ne_bytes(), random_u32().to_ne_bytes());
        [2, b, c, d, e, f]
    });
    [a ^ 2, b, c, 0xff, 0xfe, d, e, f]
}

impl Device {
    /// Creates and registers the device `name`. `rdma link add` can show no reason, so a refusal
    /// is logged.
    pub(in crate::driver::verbs) fn add(
        stack: &Arc<Stack>,
        name: &CStr,
        netdev: &NetDevice,
        debugfs: Option<&Arc<Folder>>,
    ) -> Result {
        let explain = |cause: fmt::Arguments<'_>| {
            let (name, on) = (printable(name), netdev.name());
            pr_info!(
                "{name}: {}\n",
                format_args!("refused to add a link on {on}: {cause}")
            );
        };
        // The core credits a VLAN's addresses to the interface below, so it would have no GID.
        if netdev.is_vlan() {
            explain(format_args!(
                "it is a VLAN; a link on the interface below it serves its addresses"
            ));
            return Err(EPERM);
        }
        let namespace = netdev.namespace().ok_or(ENODEV)?;
        let socket = stack.network.listen(&namespace).inspect_err(|&error| {
            if error == EADDRINUSE.into() {
                // On some kernels the C driver takes the port when it loads, with no link at all.
                explain(format_args!(
                    "UDP port {UDP_PORT} is in use in its namespace, probably by rdma_rxe: \
                     run 'rmmod rdma_rxe', which deletes the links of both drivers"
                ));
            } else {
                explain(format_args!("cannot bind UDP port {UDP_PORT} ({error:?})"));
            }
        })?;
        let core = rdma::Unregistered::new(&namespace)?;
        let device = Self::new(stack, name, &namespace, netdev, core.device(), socket)?;
        let node = RBTreeNode::new(device.port.serial, device.clone(), GFP_KERNEL)?;

        let mut registration = device.registration.lock();
        let mut devices = stack.devices.lock();
        if devices.values().any(|other| other.is_on(netdev)) {
            drop(devices);
            explain(format_args!("that interface has one already"));
            return Err(EEXIST);
        }
        devices.insert(node);
        drop(devices);

        device.follow(netdev);
        let identity = rdma::Identity {
            name,
            guid: node_guid(netdev),
            description: "rust_rxe",
        };
        let outcome = core.register(&identity, device.clone());
        let outcome = outcome.map(|done| *registration = Some(done));
        if let (Ok(()), Some(folder)) = (outcome, debugfs) {
            device.offer_rules(name, folder);
        }
        drop(registration);
        let outcome = outcome.inspect_err(|&error| match error {
            ENFILE => explain(format_args!("another device has that name")),
            _ => explain(format_args!("the RDMA core refused it ({error:?})")),
        });
        // The interface may have gone before the device was on the list to hear of it.
        let is_there = netdev.is_registered() && netdev.namespace_id() == device.namespace;
        let outcome = outcome.and(ensure(is_there, ENODEV));
        outcome.inspect_err(|_| device.remove())?;
        device.explain_small_mtu(netdev);
        let mut link = device.link.lock();
        (link.is_registered, link.chores.measure_speed) = (true, true);
        drop(link);
        device.do_chores();
        Ok(())
    }

    fn new(
        stack: &Arc<Stack>,
        name: &CStr,
        namespace: &Namespace,
        netdev: &NetDevice,
        core: &rdma::Device,
        socket: PortUser,
    ) -> Result<Arc<Self>> {
        let limits = &stack.settings;
        let quotas = Quotas {
            qps: Quota::new(limits.max_qp)?,
            cqs: Quota::new(limits.max_cq)?,
            srqs: Quota::new(limits.max_srq)?,
            pds: Quota::new(limits.max_pd)?,
            xrcds: Quota::new(limits.max_pd)?,
            ahs: Quota::new(limits.max_ah)?,
            regions: Quota::new(limits.max_mr)?,
            windows: Quota::new(limits.max_mw)?,
            groups: Quota::new(MAX_GROUPS)?,
            memory_pages: Quota::new(pages_for(limits.max_dm_size))?,
            held: Quota::new(PACKET_MEMORY)?,
            waiting: Quota::new(PACKET_MEMORY)?,
        };
        let device = try_pin_init!(Self {
            stack: stack.clone(),
            port: Port::new(netdev, Reporter::new(name, core)?, limits.max_gid)?,
            namespace: namespace.id(),
            quotas,
            keys: Keys::new()?,
            xrc_srqs: XrcSrqs::new()?,
            has_explained_first_gid: AtomicFlag::new(false),
            first_gid_checked: Atomic::new(0),
            link <- new_spinlock_bh!(Link { socket: Some(socket), ..Link::default() }),
            registration <- new_mutex!(None),
            monitor <- new_work!("Device::monitor"),
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// Whether the core has finished registering it.
    pub(in crate::driver::verbs) fn is_registered(&self) -> bool {
        self.link.lock().is_registered
    }

    /// A device works without its file of fault rules.
    fn offer_rules(self: &Arc<Self>, name: &CStr, folder: &Arc<Folder>) {
        match Controls::new(self, name, folder) {
            Ok(controls) => self.link.lock().controls = Some(controls),
            Err(error) => self.reporter().log(format_args!(
                "it can have no fault rules: debugfs refused its folder ({error:?})"
            )),
        }
    }

    /// Has every QP do a pass. Does not sleep.
    pub(super) fn kick_qps_later(self: &Arc<Self>) {
        self.link.lock().chores.kick_qps = true;
        self.stack.queues.control.enqueue(self.clone());
    }

    /// Whether this is the device of `netdev`.
    pub(in crate::driver::verbs) fn is_on(&self, netdev: &NetDevice) -> bool {
        let own = self.port.netdev.lock();
        own.as_deref().is_some_and(|own| ptr::eq(own, netdev))
    }

    /// Takes note of a change to the interface. Does not sleep.
    pub(in crate::driver::verbs) fn netdev_changed(
        self: &Arc<Self>,
        netdev: &NetDevice,
        event: DeviceEvent,
    ) {
        let is_ethernet = netdev.ethernet_address().is_some();
        let came_up = event == DeviceEvent::Changed && self.follow(netdev);
        let mut link = self.link.lock();
        // The core follows only Ethernet addresses, and on some kernels not during registration.
        let rescan = !is_ethernet || !link.is_registered;
        link.chores.remove |= event == DeviceEvent::Unregistering;
        link.chores.measure_speed |= came_up;
        link.chores.rescan_gids |= rescan;
        link.chores.forget_gids |= rescan && event == DeviceEvent::AddressRemoved;
        drop(link);
        self.stack.queues.control.enqueue(self.clone());
    }

    /// Takes note of a change to any interface, since one of its MTU can end its multicast groups.
    /// Does not sleep.
    pub(in crate::driver::verbs) fn interface_changed(self: &Arc<Self>, interface: InterfaceId) {
        let directory = &self.stack.network.directory;
        if directory.has_gid_on(&self.port, interface) {
            self.gids_changed();
        }
    }

    /// Takes note that a GID has come or gone. Does not sleep.
    pub(in crate::driver::verbs) fn gids_changed(self: &Arc<Self>) {
        self.link.lock().chores.rejoin_groups = true;
        self.stack.queues.control.enqueue(self.clone());
    }

    /// Brings the port's MTU and state up to date, and says whether it has become active.
    pub(super) fn follow(&self, netdev: &NetDevice) -> bool {
        let mut link = self.link.lock();
        let mtu = netdev.mtu();
        let fits = mtu >= MIN_NETDEV_MTU;
        if self.port.netdev_mtu.xchg(mtu, Relaxed) != mtu {
            self.explain_small_mtu(netdev);
        }
        let is_active = fits && netdev.is_active() && !self.port.injector.is_port_down();
        if mem::replace(&mut link.is_active, is_active) == is_active {
            return false;
        }
        if !is_active {
            self.reporter().count(Counter::LinkDowned);
        }
        let core = self.reporter().core.lock();
        if let Some(core) = core.as_ref().and_then(|core| core.registered()) {
            core.report_port(is_active);
        }
        is_active
    }

    fn explain_small_mtu(&self, netdev: &NetDevice) {
        let (name, mtu) = (netdev.name(), netdev.mtu());
        if mtu < MIN_NETDEV_MTU {
            self.reporter().log(format_args!("port down: the MTU of {name} is {mtu}, and {MIN_NETDEV_MTU} is the least that fits"));
        }
    }

    fn do_chores(&self) {
        let chores = mem::take(&mut self.link.lock().chores);
        if chores.remove {
            return self.remove();
        }
        if chores.kick_qps {
            self.kick_qps();
        }
        if chores.rejoin_groups {
            let network = &self.stack.network;
            network.groups.rejoin(&network.directory, &self.port);
        }
        let _settled = self.registration.lock();
        let core = self.reporter().core.lock().clone();
        let core = core.as_ref().and_then(|core| core.registered());
        let (Some(core), Some(netdev)) = (core, self.port.netdev()) else {
            return;
        };
        if chores.rescan_gids {
            core.rescan_gids(&netdev, chores.forget_gids);
        }
        // The core warns each time that it asks an interface that has no speed.
        if chores.measure_speed && netdev.ethernet_address().is_some() {
            let speed = core.measure_speed().unwrap_or_default();
            self.link.lock().speed = speed;
        }
    }

    fn let_go_of_interface(&self) {
        let mut link = self.link.lock();
        let (controls, socket) = (link.controls.take(), link.socket.take());
        drop(link);
        drop((controls, socket));
        *self.port.netdev.lock() = None;
    }

    /// Lets go of the interface and the UDP port, now that the core is done with the device.
    pub(super) fn release(self: &Arc<Self>) {
        self.let_go_of_interface();
        self.link.lock().chores.remove = true;
        self.stack.queues.control.enqueue(self.clone());
    }

    /// Sleeps until an unregistration that has begun, if any, has ended.
    pub(in crate::driver::verbs) fn wait_for_unregistration(&self) {
        let core = self.reporter().core.lock().clone();
        if let Some(core) = core {
            core.wait_for_unregistration();
        }
    }

    /// Unregisters the device, or waits until that is done, and forgets it.
    pub(in crate::driver::verbs) fn remove(&self) {
        let mut registration = self.registration.lock();
        *registration = None;
        self.let_go_of_interface();
        let core = self.reporter().core.lock().take();
        let node = self.stack.devices.lock().remove_node(&self.port.serial);
        drop((core, node));
    }
}

work_items!(Device: monitor = 0 => Device::do_chores);
