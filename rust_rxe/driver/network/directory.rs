// SPDX-License-Identifier: GPL-2.0

//! What a received packet is looked up in: addresses, queue pairs and multicast groups.

use super::groups::Groups;
use crate::abstractions::{
    net::NamespaceId,
    random_u32,
    rdma::Gid,
    sync::{
        new_rwlock_bh,
        new_spinlock_bh,
        PerCpu,
        RwLockBh,
        SpinLockBh, //
    },
};
use crate::driver::{
    device::Device,
    qp::Qp,
    table::{
        Claim,
        Table, //
    },
};
use crate::wire::{
    Mtu,
    Qpn, //
};
use core::{
    iter,
    net::IpAddr, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
    },
};

/// Room for the longest packet: a payload, and more than any transport headers and the ICRC.
const SCRATCH_SIZE: usize = Mtu::MAX.bytes() as usize + 128;

/// Lower numbers are special, or look it.
const FIRST_QP: u32 = 16;

/// A number that is taken is followed by this many random ones.
const DRAWS: usize = 64;

/// An IP address, with what makes it unique on the machine.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    namespace: NamespaceId,
    address: IpAddr,
    /// The interface, for an address that means something only there, or else zero.
    scope: i32,
}

impl Place {
    pub(super) fn new(namespace: NamespaceId, address: IpAddr, interface: i32) -> Self {
        let is_scoped = address.is_multicast()
            || matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
        Self {
            namespace,
            address,
            scope: if is_scoped { interface } else { 0 },
        }
    }
}

/// A device that has an address.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) device: Arc<Device>,
    /// The VLAN of the interface with the address.
    pub(super) vlan: Option<u16>,
}

/// An address, a device's serial number, and the index in its GID table.
type GidKey = (Place, u64, u16);

/// What a received packet is looked up in. All devices share it, as they can share an address.
#[pin_data]
pub(in crate::driver) struct Directory {
    pub(in crate::driver) qps: Arc<Table<Arc<Qp>>>,
    next_qp: Atomic<u32>,
    #[pin]
    addresses: RwLockBh<RBTree<GidKey, Owner>>,
    /// Changes whenever `addresses` does.
    generation: Atomic<u32>,
    #[pin]
    pub(in crate::driver) groups: Groups,
    /// Room for a received packet that is not contiguous.
    pub(super) scratch: PerCpu<Pin<KBox<SpinLockBh<KVec<u8>>>>>,
}

/// Each device has a queue pair 1, so those are filed above the others.
fn qp_key(device: &Device, number: Qpn) -> u64 {
    u64::from(number.get())
        | if number == Qpn::GSI {
            device.serial << 24
        } else {
            0
        }
}

impl Directory {
    pub(in crate::driver) fn new() -> Result<Arc<Self>> {
        let scratch = || {
            KBox::pin_init(
                new_spinlock_bh!(KVec::from_elem(0, SCRATCH_SIZE, GFP_KERNEL)?),
                GFP_KERNEL,
            )
        };
        let directory = try_pin_init!(Self {
            qps: Table::new()?,
            next_qp: Atomic::new(FIRST_QP),
            addresses <- new_rwlock_bh!(RBTree::new()),
            generation: Atomic::new(0),
            groups <- Groups::new(),
            scratch: PerCpu::new(scratch)?,
        });
        Arc::pin_init(directory, GFP_KERNEL)
    }

    /// Claims a queue pair number. They count up, so that a freed one is not soon used again.
    pub(in crate::driver) fn claim_qp(
        &self,
        device: &Device,
        is_gsi: bool,
    ) -> Result<(Qpn, Claim<Arc<Qp>>)> {
        let claim = if is_gsi {
            self.qps.claim(iter::once(qp_key(device, Qpn::GSI)))?
        } else {
            let numbers = iter::successors(Some(self.next_qp.fetch_add(1, Relaxed)), |_| {
                Some(random_u32())
            })
            .take(DRAWS);
            let numbers = numbers
                .map(Qpn::new)
                .filter(|&number| number.get() >= FIRST_QP && number != Qpn::MULTICAST);
            self.qps
                .claim(numbers.map(|number| qp_key(device, number)))?
        };
        // CAST: `Qpn::new` keeps the 24 bits that matter.
        Ok((Qpn::new(claim.number() as u32), claim))
    }

    /// The queue pair with `number`, of any device. Queue pair 1 is that of `device`.
    pub(super) fn find_qp(&self, device: &Device, number: Qpn) -> Option<Arc<Qp>> {
        self.qps.get(qp_key(device, number))
    }

    /// The oldest device that has the address, of those at least as young as `serial`.
    fn owner_from(&self, place: Place, serial: u64) -> Option<Owner> {
        let addresses = self.addresses.read();
        let cursor = addresses.cursor_lower_bound(&(place, serial, 0))?;
        let (key, owner) = cursor.current();
        (key.0 == place).then(|| owner.clone())
    }

    /// The oldest device that has the address. `rdma_cm` chooses likewise.
    pub(super) fn owner(&self, place: Place) -> Option<Owner> {
        self.owner_from(place, 0)
    }

    /// `device`, if it has the address.
    pub(super) fn as_owner(&self, place: Place, device: &Device) -> Option<Owner> {
        self.owner_from(place, device.serial)
            .filter(|owner| owner.device.serial == device.serial)
    }

    /// The lowest GID of `device` from index `first` on: its index, namespace and address.
    pub(in crate::driver) fn gid(
        &self,
        device: &Device,
        first: u16,
    ) -> Option<(u16, NamespaceId, IpAddr)> {
        let addresses = self.addresses.read();
        let own = addresses
            .keys()
            .filter(|(_, serial, index)| *serial == device.serial && *index >= first);
        own.map(|(place, _, index)| (*index, place.namespace, place.address))
            .min()
    }

    /// A number that changes whenever a device gains or loses an address.
    pub(in crate::driver) fn generation(&self) -> u32 {
        self.generation.load(Relaxed)
    }
}

/// A device's entry for an address, until it is dropped.
pub(crate) struct Ownership {
    directory: Arc<Directory>,
    key: GidKey,
}

impl Ownership {
    pub(in crate::driver) fn new(
        device: &Arc<Device>,
        namespace: NamespaceId,
        gid: &Gid<'_>,
    ) -> Result<Self> {
        let key = (
            Place::new(namespace, gid.address, gid.netdev.index()),
            device.serial,
            gid.index,
        );
        let node = RBTreeNode::new(
            key,
            Owner {
                device: device.clone(),
                vlan: gid.vlan,
            },
            GFP_KERNEL,
        )?;
        let directory = device.stack.directory.clone();
        let mut addresses = directory.addresses.write();
        addresses.insert(node);
        directory.generation.add(1, Relaxed);
        drop(addresses);
        Ok(Self { directory, key })
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        let mut addresses = self.directory.addresses.write();
        addresses.remove(&self.key);
        self.directory.generation.add(1, Relaxed);
    }
}
