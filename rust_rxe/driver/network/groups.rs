// SPDX-License-Identifier: GPL-2.0

//! Multicast groups, and the queue pairs in them.

use super::directory::Place;
use crate::abstractions::{
    net::Membership,
    rdma::Provider,
    sync::{
        new_rwlock_bh,
        RwLockBh, //
    },
};
use crate::driver::{
    qp::Qp,
    quota::Share,
    settings::MAX_GROUP_MEMBERS, //
};
use crate::wire::Qpn;
use core::net::IpAddr;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{
        Entry,
        RBTree,
        RBTreeNode,
        RBTreeNodeReservation, //
    },
    sync::{
        Arc,
        Mutex, //
    },
};

/// A device's membership of a group.
struct Group {
    place: Place,
    members: u32,
    _membership: Membership,
    _share: Share,
}

/// A queue pair in a group.
struct Member {
    qp: Arc<Qp>,
    /// The core counts each attachment, and tells them apart by a LID that means nothing here.
    attachments: u64,
}

/// The multicast groups of all devices.
#[pin_data]
pub(in crate::driver) struct Groups {
    /// The groups, by their device's serial number and their address.
    #[pin]
    changing: Mutex<RBTree<(u64, IpAddr), Group>>,
    #[pin]
    members: RwLockBh<RBTree<(Place, Qpn), Member>>,
}

impl Groups {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            changing <- new_mutex!(RBTree::new()),
            members <- new_rwlock_bh!(RBTree::new()),
        })
    }

    /// Adds `qp` to the group `address`, which its device joins if need be.
    pub(in crate::driver) fn attach(&self, qp: &Arc<Qp>, address: IpAddr) -> Result {
        let device = qp.device();
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut groups = self.changing.lock();
        let key = (device.serial, address);
        if groups.get(&key).is_none() {
            let netdev = device.netdev().ok_or(ENODEV)?;
            let group = Group {
                place: Place::new(netdev.namespace_id(), address, netdev.index()),
                members: 0,
                _share: device.quotas.groups.take(1)?,
                _membership: Membership::new(&netdev, address)?,
            };
            groups.insert(RBTreeNode::new(key, group, GFP_KERNEL_ACCOUNT)?);
        }
        let group = groups.get_mut(&key).ok_or(EINVAL)?;
        let mut members = self.members.write();
        let member = match members.entry((group.place, qp.number)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(_) if group.members == MAX_GROUP_MEMBERS => return Err(ENOMEM),
            Entry::Vacant(entry) => {
                group.members = group.members.saturating_add(1);
                entry.insert(
                    Member {
                        qp: qp.clone(),
                        attachments: 0,
                    },
                    node,
                )
            }
        };
        member.attachments = member.attachments.saturating_add(1);
        Ok(())
    }

    /// Takes `qp` out of the group `address`, which its device leaves if it was the last.
    pub(in crate::driver) fn detach(&self, qp: &Qp, address: IpAddr) -> Result {
        let mut groups = self.changing.lock();
        let key = (qp.device().serial, address);
        let group = groups.get_mut(&key).ok_or(EINVAL)?;
        let mut members = self.members.write();
        let member = members.get_mut(&(group.place, qp.number)).ok_or(EINVAL)?;
        member.attachments = member.attachments.saturating_sub(1);
        if member.attachments > 0 {
            return Ok(());
        }
        members.remove(&(group.place, qp.number));
        drop(members);
        group.members = group.members.saturating_sub(1);
        if group.members == 0 {
            groups.remove(&key);
        }
        Ok(())
    }

    /// The queue pairs in the group at `place`. No lock is held between them.
    pub(super) fn members(&self, place: Place) -> impl Iterator<Item = Arc<Qp>> + '_ {
        let mut from = Qpn::new(0);
        core::iter::from_fn(move || {
            let members = self.members.read();
            let cursor = members.cursor_lower_bound(&(place, from))?;
            let (key, member) = cursor.current();
            // No queue pair has the last number, so this does not wrap.
            from = Qpn::new(key.1.get().wrapping_add(1));
            (key.0 == place).then(|| member.qp.clone())
        })
    }
}
