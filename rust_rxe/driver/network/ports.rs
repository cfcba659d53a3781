// SPDX-License-Identifier: GPL-2.0

//! The RoCEv2 UDP port, in each namespace that has one of our devices or addresses.

use super::intake::{
    Intake,
    Listener, //
};
use crate::abstractions::{
    net::{
        Namespace,
        NamespaceId,
        UdpPort, //
    },
    sync::{
        new_rwlock_bh,
        RwLockBh, //
    },
};
use crate::wire::UDP_PORT;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        Arc,
        Mutex, //
    },
};

struct Open {
    port: UdpPort<Listener>,
    users: usize,
}

/// The open ports.
#[pin_data]
pub(in crate::driver) struct Ports {
    intake: Arc<Intake>,
    /// Held while a port is opened or closed, so that a closing one is never in the way.
    #[pin]
    changing: Mutex<()>,
    #[pin]
    open: RwLockBh<RBTree<NamespaceId, Open>>,
}

impl Ports {
    pub(in crate::driver) fn new(intake: Arc<Intake>) -> Result<Arc<Self>> {
        let ports = pin_init!(Self {
            intake,
            changing <- new_mutex!(()),
            open <- new_rwlock_bh!(RBTree::new()),
        });
        Arc::pin_init(ports, GFP_KERNEL)
    }

    /// Opens the port in `namespace`, or shares the one that is open.
    pub(in crate::driver) fn open(self: &Arc<Self>, namespace: &Namespace) -> Result<PortUser> {
        let _changing = self.changing.lock();
        let id = namespace.id();
        let shared = self
            .open
            .write()
            .get_mut(&id)
            .map(|open| open.users = open.users.saturating_add(1));
        if shared.is_none() {
            let port = UdpPort::bind(namespace, UDP_PORT, Listener::new(self.intake.clone())?)?;
            let node = RBTreeNode::new(id, Open { port, users: 1 }, GFP_KERNEL)?;
            self.open.write().insert(node);
        }
        Ok(PortUser {
            ports: self.clone(),
            namespace: id,
        })
    }

    /// Closes the port in `namespace` if `is_last` says so.
    fn close_if(&self, namespace: NamespaceId, is_last: impl FnOnce(&mut Open) -> bool) {
        let _changing = self.changing.lock();
        let mut open = self.open.write();
        let node = open
            .get_mut(&namespace)
            .is_some_and(is_last)
            .then(|| open.remove_node(&namespace));
        // Closing sleeps.
        drop(open);
        drop(node);
    }

    /// Closes the port of a dying namespace. An interface that has left does not hold that up, so
    /// the port's users may be late.
    pub(in crate::driver) fn close(&self, namespace: NamespaceId) {
        self.close_if(namespace, |_| true);
    }

    /// The namespace with that name, if it has an open port and is not dying. Does not sleep.
    pub(in crate::driver) fn namespace(&self, id: NamespaceId) -> Option<Namespace> {
        self.open.read().get(&id)?.port.namespace().upgrade()
    }
}

/// Keeps the port open in a namespace. Dropping it sleeps.
pub(crate) struct PortUser {
    ports: Arc<Ports>,
    namespace: NamespaceId,
}

impl Drop for PortUser {
    fn drop(&mut self) {
        self.ports.close_if(self.namespace, |open| {
            open.users = open.users.saturating_sub(1);
            open.users == 0
        });
    }
}
