// SPDX-License-Identifier: GPL-2.0

//! Multicast groups, and the queue pairs in them.

use super::{
    Directory,
    Endpoint,
    Port, //
};
use crate::abstractions::net::{
    InterfaceId,
    Membership,
    NetDevice, //
};
use crate::driver::{
    prelude::*,
    table::{
        Quota,
        Share, //
    }, //
};
use crate::wire::Qpn;
use core::{
    net::IpAddr,
    ptr, //
};

/// The most QPs of a device in one group.
pub(crate) const MAX_GROUP_MEMBERS: u32 = 56;

/// A device's serial number, and a group's address.
type GroupKey = (u64, IpAddr);

/// A device's membership of a group.
struct Group {
    members: u32,
    own: Membership,
    /// An attachment names no interface, so the group is joined on each that has a GID.
    upper: KVec<(InterfaceId, Membership)>,
    _share: Share,
}

/// `None` if the interface lacks this version of IP, or is going away.
fn join_if_able(netdev: &NetDevice, address: IpAddr) -> Result<Option<Membership>> {
    match Membership::new(netdev, address) {
        Err(ENOMEM) => Err(ENOMEM),
        outcome => Ok(outcome.ok()),
    }
}

impl Group {
    /// Joins on the device's `own` interface and on `interfaces`, and leaves on all others.
    fn rejoin(
        &mut self,
        address: IpAddr,
        own: &NetDevice,
        interfaces: &[(InterfaceId, ARef<NetDevice>)],
    ) -> Result {
        let is_listed = |joined: &InterfaceId| interfaces.iter().any(|(id, _)| id == joined);
        self.upper
            .retain(|(id, membership)| is_listed(id) && !membership.has_lapsed());
        if self.own.has_lapsed() {
            if let Some(membership) = join_if_able(own, address)? {
                self.own = membership;
            }
        }
        for (id, netdev) in interfaces {
            if ptr::eq(own, &**netdev) || self.upper.iter().any(|(joined, _)| joined == id) {
                continue;
            }
            if let Some(membership) = join_if_able(netdev, address)? {
                self.upper.push((*id, membership), GFP_KERNEL_ACCOUNT)?;
            }
        }
        Ok(())
    }
}

/// A queue pair in a group.
struct Member {
    qp: Arc<Endpoint>,
    /// The core counts each attachment, and tells them apart by a LID that means nothing here.
    attachments: u64,
}

/// The multicast groups of all devices.
#[pin_data]
pub(crate) struct Groups {
    #[pin]
    changing: Mutex<RBTree<GroupKey, Group>>,
    #[pin]
    members: RwLockBh<RBTree<(GroupKey, Qpn), Member>>,
}

impl Groups {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            changing <- new_mutex!(RBTree::new()),
            members <- new_rwlock_bh!(RBTree::new()),
        })
    }

    /// Adds `qp` to the group `address`, which its device joins if need be.
    pub(crate) fn attach(
        &self,
        directory: &Directory,
        quota: &Arc<Quota>,
        (number, qp): (Qpn, &Arc<Endpoint>),
        address: IpAddr,
    ) -> Result {
        let port = &qp.port;
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut groups = self.changing.lock();
        let key = (port.serial, address);
        if groups.get(&key).is_none() {
            let netdev = port.netdev().ok_or(ENODEV)?;
            let mut group = Group {
                members: 0,
                _share: quota.take(1)?,
                own: Membership::new(&netdev, address)?,
                upper: KVec::new(),
            };
            group.rejoin(address, &netdev, &directory.interfaces(port)?)?;
            groups.insert(RBTreeNode::new(key, group, GFP_KERNEL_ACCOUNT)?);
        }
        let group = groups.get_mut(&key).ok_or(EINVAL)?;
        let mut members = self.members.write();
        let member = match members.entry((key, number)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(_) if group.members == MAX_GROUP_MEMBERS => return Err(ENOMEM),
            Entry::Vacant(entry) => {
                group.members = group.members.saturating_add(1);
                let (qp, attachments) = (qp.clone(), 0);
                entry.insert(Member { qp, attachments }, node)
            }
        };
        member.attachments = member.attachments.saturating_add(1);
        Ok(())
    }

    /// Takes the QP `number` out of the group `address`, which its device leaves if it was the last.
    pub(crate) fn detach(&self, port: &Port, number: Qpn, address: IpAddr) -> Result {
        let mut groups = self.changing.lock();
        let key = (port.serial, address);
        let group = groups.get_mut(&key).ok_or(EINVAL)?;
        let mut members = self.members.write();
        let member = members.get_mut(&(key, number)).ok_or(EINVAL)?;
        member.attachments = member.attachments.saturating_sub(1);
        if member.attachments > 0 {
            return Ok(());
        }
        members.remove(&(key, number));
        drop(members);
        group.members = group.members.saturating_sub(1);
        if group.members == 0 {
            groups.remove(&key);
        }
        Ok(())
    }

    /// Follows a change of the interfaces on which `port` has GIDs.
    pub(crate) fn rejoin(&self, directory: &Directory, port: &Port) {
        let mut groups = self.changing.lock();
        let own = groups.iter_mut().filter(|(key, _)| key.0 == port.serial);
        let mut own = own.peekable();
        let (Some(_), Some(netdev)) = (own.peek(), port.netdev()) else {
            return;
        };
        let interfaces = directory.interfaces(port);
        let mut outcome = interfaces.as_ref().map(drop).map_err(|error| *error);
        // Without the list all are left, since one of them may be waiting to be deleted.
        let interfaces = interfaces.as_deref().unwrap_or(&[]);
        for (&(_, address), group) in own {
            outcome = outcome.and(group.rejoin(address, &netdev, interfaces));
        }
        if outcome.is_err() {
            port.reporter.log(format_args!(
                "there was no memory to join its multicast groups on all its interfaces"
            ));
        }
    }

    /// The queue pairs of `port` in the group `address`. No lock is held between them.
    pub(super) fn members(
        &self,
        port: &Port,
        address: IpAddr,
    ) -> impl Iterator<Item = Arc<Endpoint>> + '_ {
        let (group, mut from) = ((port.serial, address), Qpn::new(0));
        core::iter::from_fn(move || {
            let members = self.members.read();
            let (key, member) = members.lower_bound(&(group, from))?;
            // No queue pair has the last number, so this does not wrap.
            from = Qpn::new(key.1.get().wrapping_add(1));
            (key.0 == group).then(|| member.qp.clone())
        })
    }
}
