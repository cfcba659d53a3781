// SPDX-License-Identifier: GPL-2.0

//! Network interfaces, and the events that concern them.

use super::{
    namespace::WeakNamespace,
    to_in6_addr,
    Namespace,
    NamespaceId, //
};
use crate::abstractions::{
    bindings,
    name::Name,
    notifier::{
        Chain,
        Subscribe, //
    },
    read_once, //
};
use core::{
    net::Ipv6Addr,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        aref::AlwaysRefCounted,
        rcu, //
    },
    types::Opaque, //
};

/// An interface: its namespace and its index.
pub(crate) type InterfaceId = (NamespaceId, i32);

/// A `struct net_device`. A reference to it holds up its deletion.
///
/// # Invariants
///
/// The interface has been registered, and is kept from being freed by a reference or by RCU.
#[repr(transparent)]
pub(crate) struct NetDevice(Opaque<bindings::net_device>);

// SAFETY: References are counted atomically, and every method only reads.
unsafe impl Send for NetDevice {}

// SAFETY: As for `Send`.
unsafe impl Sync for NetDevice {}

// SAFETY: `dev_hold` keeps the interface allocated until the matching `dev_put`.
unsafe impl AlwaysRefCounted for NetDevice {
    fn inc_ref(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::dev_hold(self.as_raw()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { bindings::dev_put(this.as_ptr().cast()) };
    }
}

impl NetDevice {
    /// # Safety
    ///
    /// `raw` must meet the type's invariants for `'a`.
    pub(in crate::abstractions) unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: `Self` is transparent, and the caller promises the rest.
        unsafe { &*raw.cast() }
    }

    pub(in crate::abstractions) fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// The interface's name now.
    pub(crate) fn name(&self) -> Name {
        // SAFETY: By the invariant the array is readable.
        unsafe { Name::copy(&raw const (*self.as_raw()).name) }
    }

    /// The interface's index in its namespace.
    pub(crate) fn index(&self) -> i32 {
        // SAFETY: By the invariant.
        unsafe { read_once(&raw const (*self.as_raw()).ifindex) }
    }

    /// The interface's MTU.
    pub(crate) fn mtu(&self) -> u32 {
        // SAFETY: By the invariant.
        unsafe { read_once(&raw const (*self.as_raw()).mtu) }
    }

    /// Whether the interface is up and has a carrier.
    pub(crate) fn is_active(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe {
            bindings::netif_running(self.as_raw()) && bindings::netif_carrier_ok(self.as_raw())
        }
    }

    /// Whether its deletion has not begun.
    pub(crate) fn is_registered(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe {
            bindings::netdev_reg_state(self.as_raw()) == bindings::RXE_CONST_NETREG_REGISTERED
        }
    }

    /// Whether this is a VLAN on another interface.
    pub(crate) fn is_vlan(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { bindings::is_vlan_dev(self.as_raw()) }
    }

    /// The interface whose link this one is on: itself, unless it is a macvlan.
    pub(crate) fn link(&self) -> InterfaceId {
        // SAFETY: By the invariant. A macvlan holds its lower interface until it is freed itself.
        let lower = unsafe {
            if bindings::netif_is_macvlan(self.as_raw()) {
                Self::from_raw(bindings::macvlan_dev_real_dev(self.as_raw()))
            } else {
                self
            }
        };
        (lower.namespace_id(), lower.index())
    }

    /// On a VLAN, the lowest queueing priority that its egress map turns into `vlan_priority`.
    pub(super) fn priority_for(&self, vlan_priority: u8) -> Option<u32> {
        const PRIORITIES: u32 = 16;
        const PRIORITY_SHIFT: u32 = 13;
        if !self.is_vlan() {
            return None;
        }
        let _rcu = rcu::read_lock();
        (0..PRIORITIES).find(|&priority| {
            // SAFETY: The interface is a VLAN.
            let bits = unsafe { bindings::vlan_dev_get_egress_qos_mask(self.as_raw(), priority) };
            bits >> PRIORITY_SHIFT == vlan_priority.into()
        })
    }

    /// The MAC address, if this is an Ethernet interface.
    pub(crate) fn ethernet_address(&self) -> Option<[u8; 6]> {
        // SAFETY: By the invariant.
        let kind = unsafe { read_once(&raw const (*self.as_raw()).type_) };
        if u32::from(kind) != bindings::ARPHRD_ETHER {
            return None;
        }
        // SAFETY: `dev_addr` points to `MAX_ADDR_LEN` bytes that live as long as the interface. A
        // racing change can only give a mix of two addresses.
        Some(unsafe { (*self.as_raw()).dev_addr.cast::<[u8; 6]>().read_volatile() })
    }

    /// Whether a batch of UDP datagrams might leave this interface by way of a NIC that cuts it
    /// up. `lo`, veth and netkit pass it on whole, and the kernel cuts it for those that cannot.
    pub(crate) fn may_segment_in_hardware(&self) -> bool {
        let raw = self.as_raw();
        // SAFETY: By the invariant. A racing change of the features is harmless.
        let (features, flags) = unsafe {
            (
                (&raw const (*raw).features).read_volatile(),
                read_once(&raw const (*raw).flags),
            )
        };
        // SAFETY: A registered interface has operations, which outlive it.
        let has_peer = unsafe { bindings::netdev_has_peer(raw) };
        features & bindings::RXE_CONST_NETIF_F_GSO_UDP_L4 != 0
            && flags & bindings::IFF_LOOPBACK == 0
            && !has_peer
    }

    /// Its namespace, for as long as `_rcu` lasts: one is freed a grace period after its last
    /// interface has been unregistered. Before 7.3 it does not wait for references to those.
    fn net(&self, _rcu: &rcu::Guard) -> Option<*mut bindings::net> {
        // SAFETY: By the invariant.
        let net = || unsafe { bindings::dev_net(self.as_raw()) };
        self.is_registered().then(net)
    }

    /// The namespace that the interface is in now. Once it is being deleted, this names none.
    pub(crate) fn namespace_id(&self) -> NamespaceId {
        let rcu = rcu::read_lock();
        // SAFETY: RCU keeps the namespace.
        let id = self.net(&rcu).map(|net| unsafe { NamespaceId::of(net) });
        id.unwrap_or_default()
    }

    /// The namespace that the interface is in now, unless either is dying.
    pub(crate) fn namespace(&self) -> Option<Namespace> {
        let rcu = rcu::read_lock();
        // SAFETY: RCU keeps the namespace.
        unsafe { WeakNamespace::new(self.net(&rcu)?) }.upgrade()
    }
}

impl Namespace {
    /// Whether one of the namespace's interfaces has `address`, and may use it.
    pub(crate) fn has_address(&self, address: Ipv6Addr) -> bool {
        let address = to_in6_addr(address);
        // SAFETY: The namespace is alive. With no interface named, all are searched.
        unsafe {
            bindings::ipv6_mod_enabled()
                && bindings::ipv6_chk_addr(self.as_raw(), &address, core::ptr::null(), 0) != 0
        }
    }
}

/// What happened to an interface.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeviceEvent {
    /// Its state, carrier or MTU may have changed.
    Changed,
    /// It is being deleted, or is leaving its namespace.
    Unregistering,
    /// It has gained an IP address.
    AddressAdded,
    /// It has lost an IP address.
    AddressRemoved,
}

/// Learns of changes to interfaces, in every namespace.
pub(crate) trait DeviceListener {
    /// Called under the RTNL lock, or in atomic context for IPv6 addresses.
    fn changed(&self, device: &NetDevice, event: DeviceEvent);
}

/// The chain that announces changes to interfaces.
pub(crate) struct DeviceEvents;

// SAFETY: Both functions use the netdevice chain under RTNL, which passes a `netdev_notifier_info`.
unsafe impl<T: DeviceListener> Chain<T> for DeviceEvents {
    const REGISTER: Subscribe = bindings::register_netdevice_notifier;
    const UNREGISTER: Subscribe = bindings::unregister_netdevice_notifier;

    unsafe fn dispatch(listener: &T, action: c_ulong, data: *mut c_void) -> Result {
        let event = match action as bindings::netdev_cmd {
            bindings::NETDEV_UNREGISTER => DeviceEvent::Unregistering,
            bindings::NETDEV_UP
            | bindings::NETDEV_DOWN
            | bindings::NETDEV_CHANGE
            | bindings::NETDEV_CHANGEMTU => DeviceEvent::Changed,
            _ => return Ok(()),
        };
        // SAFETY: The interface of these events is registered, or is being unregistered.
        let device =
            unsafe { NetDevice::from_raw(bindings::netdev_notifier_info_to_dev(data.cast())) };
        listener.changed(device, event);
        Ok(())
    }
}

fn dispatch_address(listener: &impl DeviceListener, device: &NetDevice, action: c_ulong) -> Result {
    match action as bindings::netdev_cmd {
        bindings::NETDEV_UP => listener.changed(device, DeviceEvent::AddressAdded),
        bindings::NETDEV_DOWN => listener.changed(device, DeviceEvent::AddressRemoved),
        _ => {}
    }
    Ok(())
}

/// The chain that announces IPv4 addresses.
pub(crate) struct Ipv4AddressEvents;

// SAFETY: Both functions use the blocking chain of IPv4 addresses, which passes an `in_ifaddr`.
unsafe impl<T: DeviceListener> Chain<T> for Ipv4AddressEvents {
    const REGISTER: Subscribe = bindings::register_inetaddr_notifier;
    const UNREGISTER: Subscribe = bindings::unregister_inetaddr_notifier;

    unsafe fn dispatch(listener: &T, action: c_ulong, data: *mut c_void) -> Result {
        // SAFETY: An address holds a reference to its interface.
        let device = unsafe { NetDevice::from_raw(bindings::in_ifaddr_dev(data.cast())) };
        dispatch_address(listener, device, action)
    }
}

/// The chain that announces IPv6 addresses.
pub(crate) struct Ipv6AddressEvents;

// SAFETY: Both functions use the atomic chain of IPv6 addresses, which passes an `inet6_ifaddr`.
unsafe impl<T: DeviceListener> Chain<T> for Ipv6AddressEvents {
    const REGISTER: Subscribe = bindings::register_inet6addr_notifier;
    const UNREGISTER: Subscribe = bindings::unregister_inet6addr_notifier;

    unsafe fn dispatch(listener: &T, action: c_ulong, data: *mut c_void) -> Result {
        // SAFETY: An address holds a reference to its interface.
        let device = unsafe { NetDevice::from_raw(bindings::inet6_ifaddr_dev(data.cast())) };
        dispatch_address(listener, device, action)
    }
}
