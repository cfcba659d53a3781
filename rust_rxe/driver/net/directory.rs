// SPDX-License-Identifier: GPL-2.0

//! What a received packet is looked up in: addresses and QPs.

use super::{
    Network,
    Port, //
};
use crate::abstractions::{
    net::{
        Ingress,
        InterfaceId,
        NamespaceId,
        NetDevice, //
    },
    random_u32,
    rdma::Gid, //
};
use crate::driver::{
    inject::Orders,
    observe::{
        Binding,
        Tally, //
    },
    prelude::*,
    sched::Task,
    table::{
        Claim,
        Table, //
    }, //
};
use crate::transport::Counter;
use crate::wire::Qpn;
use core::{
    iter,
    net::{
        IpAddr,
        Ipv6Addr, //
    }, //
};

/// Lower numbers are special, or look it.
const FIRST_QP: u32 = 16;

/// A number that is taken is followed by this many random ones.
const DRAWS: usize = 64;

/// An IP address, with what makes it unique on the machine.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    namespace: NamespaceId,
    /// An IPv4 address is mapped to IPv6. Numbers compare much faster than an `IpAddr`.
    address: u128,
    /// The interface, for an address that means something only there; -1 for IPv4; or else zero.
    scope: i32,
}

impl Place {
    pub(super) fn new(namespace: NamespaceId, address: IpAddr, interface: i32) -> Self {
        let (address, scope) = match address {
            IpAddr::V4(v4) => (v4.to_ipv6_mapped().to_bits(), -1),
            IpAddr::V6(v6) if v6.is_unicast_link_local() => (v6.to_bits(), interface),
            IpAddr::V6(v6) => (v6.to_bits(), 0),
        };
        Self {
            namespace,
            address,
            scope,
        }
    }
}

/// A device that has an address.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) port: Arc<Port>,
    /// The VLAN of the interface with the address.
    pub(super) vlan: Option<u16>,
    /// That interface's index.
    pub(super) interface: i32,
    /// Its link. A macvlan and the interface below it answer ARP for each other.
    link: InterfaceId,
}

impl Owner {
    /// Whether packets for the address may come in by this way. A tunnel or a VLAN would protect
    /// nothing if they could come by any.
    fn admits(&self, ingress: &Ingress) -> bool {
        ingress.is_looped || ingress.link == self.link || ingress.interface == self.interface
    }
}

/// A QP, as the network sees it.
pub(crate) struct Endpoint {
    pub(crate) port: Arc<Port>,
    pub(crate) task: Arc<Task>,
    /// Only a kernel consumer can be writing memory back, and may use the reserves.
    pub(crate) is_user: bool,
    /// It has been destroyed, so that its number may name another.
    pub(crate) is_gone: AtomicFlag,
    pub(crate) counters: Binding,
    pub(crate) has_srq: bool,
    pub(crate) orders: Orders,
}

impl Tally for Endpoint {
    #[inline]
    fn add(&self, counter: Counter, amount: u32) {
        self.port.reporter.add_for(&self.counters, counter, amount);
    }
}

/// An address, a device's serial number, and the index in its GID table.
type GidKey = (Place, u64, u16);

/// The same, with the address's interface in its place.
type InterfaceKey = (InterfaceId, u64, u16);

/// What a received packet is looked up in.
#[pin_data]
pub(crate) struct Directory {
    qps: Arc<Table<Arc<Endpoint>>>,
    next_qp: Atomic<u32>,
    #[pin]
    addresses: RwLockBh<RBTree<GidKey, Owner>>,
    #[pin]
    interfaces: RwLockBh<RBTree<InterfaceKey, (Owner, ARef<NetDevice>)>>,
    /// Changes whenever `addresses` does.
    generation: Atomic<u32>,
}

/// Each device has a queue pair 1, so those are filed above the others.
fn qp_key(port: &Port, number: Qpn) -> u64 {
    let device = if number == Qpn::GSI { port.serial } else { 0 };
    device << 24 | u64::from(number.get())
}

impl Directory {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            qps: Table::new()?,
            next_qp: Atomic::new(FIRST_QP),
            addresses <- new_rwlock_bh!(RBTree::new()),
            interfaces <- new_rwlock_bh!(RBTree::new()),
            generation: Atomic::new(0),
        })
    }

    /// Claims a queue pair number. They count up, so that a freed one is not soon used again.
    pub(crate) fn claim_qp(
        &self,
        port: &Port,
        is_gsi: bool,
    ) -> Result<(Qpn, Claim<Arc<Endpoint>>)> {
        let claim = if is_gsi {
            self.qps.claim(iter::once(qp_key(port, Qpn::GSI)))?
        } else {
            let next = self.next_qp.fetch_add(1, Relaxed);
            let numbers = iter::successors(Some(next), |_| Some(random_u32())).take(DRAWS);
            let is_ordinary = |&number: &Qpn| number.get() >= FIRST_QP && number != Qpn::MULTICAST;
            let numbers = numbers.map(Qpn::new).filter(is_ordinary);
            self.qps.claim(numbers.map(|number| qp_key(port, number)))?
        };
        // CAST: `Qpn::new` keeps the 24 bits that matter.
        Ok((Qpn::new(claim.number() as u32), claim))
    }

    /// The queue pair with `number`, of any device. Queue pair 1 is that of `port`.
    pub(crate) fn find_qp(&self, port: &Port, number: Qpn) -> Option<Arc<Endpoint>> {
        self.qps.get(qp_key(port, number))
    }

    /// The queue pairs of `port`. No lock is held between them.
    pub(crate) fn qps_of<'a>(
        &'a self,
        port: &'a Port,
    ) -> impl Iterator<Item = (Qpn, Arc<Endpoint>)> + 'a {
        let own = self
            .qps
            .iter()
            .filter(|(_, qp)| qp.port.serial == port.serial);
        // CAST: `Qpn::new` keeps the 24 bits that matter.
        own.map(|(key, qp)| (Qpn::new(key as u32), qp))
    }

    /// The oldest device that has the address, of those at least as young as `serial`, on an
    /// interface that suits `ingress`.
    fn owner_from(&self, place: Place, serial: u64, ingress: Option<&Ingress>) -> Option<Owner> {
        let addresses = self.addresses.read();
        let mut from = (place, serial, 0);
        loop {
            let (&(found, serial, index), owner) = addresses.lower_bound(&from)?;
            if found != place {
                return None;
            }
            if ingress.is_none_or(|ingress| owner.admits(ingress)) {
                return Some(owner.clone());
            }
            from = (place, serial, index.checked_add(1)?);
        }
    }

    /// The oldest device that has the address, where `ingress` leads or else anywhere. `rdma_cm`
    /// chooses likewise.
    pub(super) fn owner(&self, place: Place, ingress: Option<&Ingress>) -> Option<Owner> {
        self.owner_from(place, 0, ingress)
    }

    /// `port`, if it has the address, where `by` leads or else anywhere.
    pub(super) fn as_owner(
        &self,
        place: Place,
        port: &Port,
        by: Option<&Ingress>,
    ) -> Option<Owner> {
        self.owner_from(place, port.serial, by)
            .filter(|owner| owner.port.serial == port.serial)
    }

    /// The devices with a GID on the interface of `ingress`. No lock is held between them.
    pub(super) fn listeners(&self, ingress: &Ingress) -> impl Iterator<Item = Owner> + '_ {
        let (interface, mut serial) = ((ingress.namespace, ingress.ip_interface), 0);
        iter::from_fn(move || {
            let interfaces = self.interfaces.read();
            let (key, (owner, _)) = interfaces.lower_bound(&(interface, serial, 0))?;
            serial = key.1.saturating_add(1);
            (key.0 == interface).then(|| owner.clone())
        })
    }

    /// The interfaces on which `port` has GIDs. Sleeps.
    pub(super) fn interfaces(&self, port: &Port) -> Result<KVec<(InterfaceId, ARef<NetDevice>)>> {
        let mut found = KVec::with_capacity(port.max_gids as usize, GFP_KERNEL)?;
        for (&(id, serial, _), (_, netdev)) in self.interfaces.read().iter() {
            if serial == port.serial && found.last().is_none_or(|(last, _)| *last != id) {
                found.push_within_capacity((id, netdev.clone()))?;
            }
        }
        Ok(found)
    }

    /// Whether `port` has a GID on `interface`.
    pub(crate) fn has_gid_on(&self, port: &Port, interface: InterfaceId) -> bool {
        let interfaces = self.interfaces.read();
        let first = interfaces.lower_bound(&(interface, port.serial, 0));
        first.is_some_and(|(key, _)| (key.0, key.1) == (interface, port.serial))
    }

    /// The lowest GID of `port` from index `first` on: its index, namespace and address.
    pub(crate) fn gid(&self, port: &Port, first: u16) -> Option<(u16, NamespaceId, IpAddr)> {
        let addresses = self.addresses.read();
        let is_wanted = |key: &&GidKey| key.1 == port.serial && key.2 >= first;
        let (place, _, index) = addresses.keys().filter(is_wanted).min_by_key(|key| key.2)?;
        let address = Ipv6Addr::from_bits(place.address).to_canonical();
        Some((*index, place.namespace, address))
    }

    /// A number that changes whenever a device gains or loses an address.
    pub(crate) fn generation(&self) -> u32 {
        self.generation.load(Relaxed)
    }
}

/// A device's entry for an address, until it is dropped.
pub(crate) struct Ownership {
    network: Arc<Network>,
    address: GidKey,
    interface: InterfaceKey,
}

impl Ownership {
    pub(crate) fn new(
        network: &Arc<Network>,
        port: &Arc<Port>,
        namespace: NamespaceId,
        gid: &Gid<'_>,
    ) -> Result<Self> {
        let owner = Owner {
            port: port.clone(),
            vlan: gid.vlan,
            interface: gid.netdev.index(),
            link: gid.netdev.link(),
        };
        let place = Place::new(namespace, gid.address, owner.interface);
        let address = (place, port.serial, gid.index);
        let interface = ((namespace, owner.interface), port.serial, gid.index);
        let by_address = RBTreeNode::new(address, owner.clone(), GFP_KERNEL)?;
        let by_interface = RBTreeNode::new(interface, (owner, gid.netdev.into()), GFP_KERNEL)?;

        let directory = &network.directory;
        directory.interfaces.write().insert(by_interface);
        let mut addresses = directory.addresses.write();
        addresses.insert(by_address);
        directory.generation.add(1, Relaxed);
        Ok(Self {
            network: network.clone(),
            address,
            interface,
        })
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        let directory = &self.network.directory;
        directory.interfaces.write().remove(&self.interface);
        let mut addresses = directory.addresses.write();
        addresses.remove(&self.address);
        directory.generation.add(1, Relaxed);
    }
}
