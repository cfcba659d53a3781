// SPDX-License-Identifier: GPL-2.0

//! What points into a namespace without keeping it alive: a UDP port, and cached routes.
//!
//! One object for each namespace owns them, and drops them when the namespace exits.

use super::{
    namespace::ExitSubscription,
    route::Route,
    socket::{
        Bound,
        UdpPort, //
    },
    ExitListener,
    Flow,
    Namespace,
    NamespaceId,
    UdpReceiver, //
};
use crate::abstractions::{
    compat::errno::ENETUNREACH,
    sync::{
        new_rwlock_bh,
        new_spinlock_bh,
        RwLockBh,
        SpinLockBh, //
    },
};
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

#[derive(Default)]
struct Cached {
    /// The namespace that lists this cache, and that the route is in.
    namespace: Option<NamespaceId>,
    route: Option<Route>,
}

type Slot = Arc<SpinLockBh<Cached>>;

/// What we have in one namespace.
struct Netns {
    port: KBox<dyn Bound>,
    users: usize,
    /// By their addresses.
    routes: RBTree<usize, Slot>,
}

/// One UDP port, in each namespace that has a user of it.
#[pin_data]
pub(crate) struct Ports {
    number: u16,
    listener: Arc<dyn ExitListener>,
    /// Held while a port is opened or closed, so that a closing one is never in the way. It says
    /// whether we still hear of exits.
    #[pin]
    changing: Mutex<bool>,
    #[pin]
    open: RwLockBh<RBTree<NamespaceId, Netns>>,
}

impl Ports {
    /// Shares the port that is open in `namespace`, or else opens it for a new `receiver`. Fails
    /// with `EADDRINUSE` if someone else has it.
    pub(crate) fn open<T: UdpReceiver>(
        self: &Arc<Self>,
        namespace: &Namespace,
        receiver: impl FnOnce() -> Result<Arc<T>>,
    ) -> Result<PortUser> {
        let (is_subscribed, id) = (self.changing.lock(), namespace.id());
        if !*is_subscribed {
            return Err(ENODEV);
        }
        let share = |netns: &mut Netns| netns.users = netns.users.wrapping_add(1);
        let shared = self.open.write().get_mut(&id).map(share);
        if shared.is_none() {
            let port = KBox::new(
                UdpPort::bind(namespace, self.number, receiver()?)?,
                GFP_KERNEL,
            )?;
            let netns = Netns {
                port,
                users: 1,
                routes: RBTree::new(),
            };
            let node = RBTreeNode::new(id, netns, GFP_KERNEL)?;
            self.open.write().insert(node);
        }
        Ok(PortUser {
            ports: self.clone(),
            namespace: id,
        })
    }

    /// Drops what we have in the namespace `id`, if `is_last` says so.
    fn close_if(&self, id: NamespaceId, is_last: impl FnOnce(&mut Netns) -> bool) {
        let _changing = self.changing.lock();
        let mut open = self.open.write();
        let node = open
            .get_mut(&id)
            .is_some_and(is_last)
            .then(|| open.remove_node(&id));
        // Closing sleeps.
        drop(open);
        let Some((_, netns)) = node.flatten().map(RBTreeNode::to_key_value) else {
            return;
        };
        for slot in netns.routes.values() {
            let mut cached = slot.lock();
            if cached.namespace == Some(id) {
                *cached = Cached::default();
            }
        }
    }

    /// The namespace with that name, if it has an open port and is not dying. Does not sleep.
    pub(crate) fn namespace(&self, id: NamespaceId) -> Option<Namespace> {
        self.open.read().get(&id)?.port.namespace()
    }
}

impl ExitListener for Ports {
    /// An interface that has left does not hold its namespace up, so the port's users may be late.
    fn exiting(&self, namespace: NamespaceId) {
        self.close_if(namespace, |_| true);
        self.listener.exiting(namespace);
    }
}

/// Lets ports be opened. Dropping it closes all of them. There can be one at a time.
pub(crate) struct PortsRegistration {
    ports: Arc<Ports>,
    _exits: ExitSubscription,
}

impl PortsRegistration {
    /// For the port `number`. `listener` hears of each exit, once the port there is closed.
    pub(crate) fn new(number: u16, listener: Arc<dyn ExitListener>) -> Result<Self> {
        let ports = pin_init!(Ports {
            number,
            listener,
            changing <- new_mutex!(true),
            open <- new_rwlock_bh!(RBTree::new()),
        });
        let ports = Arc::pin_init(ports, GFP_KERNEL)?;
        Ok(Self {
            _exits: ExitSubscription::new(ports.clone())?,
            ports,
        })
    }

    /// The ports.
    pub(crate) fn ports(&self) -> &Arc<Ports> {
        &self.ports
    }
}

impl Drop for PortsRegistration {
    fn drop(&mut self) {
        *self.ports.changing.lock() = false;
    }
}

/// Keeps the port open in a namespace, while that lasts. Dropping it sleeps.
pub(crate) struct PortUser {
    ports: Arc<Ports>,
    namespace: NamespaceId,
}

impl Drop for PortUser {
    fn drop(&mut self) {
        self.ports.close_if(self.namespace, |netns| {
            netns.users = netns.users.wrapping_sub(1);
            netns.users == 0
        });
    }
}

/// Room for one route, which goes when the port in its namespace is closed. Interrupts must be on.
pub(crate) struct RouteCache {
    ports: Arc<Ports>,
    slot: Slot,
}

impl RouteCache {
    /// Creates an empty one. Sleeps.
    pub(crate) fn new(ports: Arc<Ports>) -> Result<Self> {
        let slot = Arc::pin_init(new_spinlock_bh!(Cached::default()), GFP_KERNEL_ACCOUNT)?;
        Ok(Self { ports, slot })
    }

    fn key(&self) -> usize {
        Arc::as_ptr(&self.slot).addr()
    }

    fn clear(&self, cached: &mut Cached) {
        // The route goes first: once the cache is off the list, an exit does not wait for its lock.
        cached.route = None;
        if let Some(id) = cached.namespace.take() {
            if let Some(netns) = self.ports.open.write().get_mut(&id) {
                netns.routes.remove(&self.key());
            }
        }
    }

    /// Replaces the route with that of `flow`, or with none. Does not sleep.
    pub(crate) fn look_up(&self, id: NamespaceId, flow: &Flow) -> Result {
        let mut cached = self.slot.lock();
        cached.route = None;
        let namespace = self.ports.namespace(id).ok_or(ENETUNREACH)?;
        if cached.namespace != Some(id) {
            self.clear(&mut cached);
            let node = RBTreeNode::new(self.key(), self.slot.clone(), GFP_ATOMIC | __GFP_NOWARN)?;
            let mut open = self.ports.open.write();
            open.get_mut(&id).ok_or(ENETUNREACH)?.routes.insert(node);
            cached.namespace = Some(id);
        }
        cached.route = Some(Route::look_up(&namespace, flow)?);
        Ok(())
    }

    /// Calls `action` with the route, if there is one.
    #[inline]
    pub(crate) fn with<R>(&self, action: impl FnOnce(&Route) -> R) -> Option<R> {
        self.slot.lock().route.as_ref().map(action)
    }
}

impl Drop for RouteCache {
    fn drop(&mut self) {
        self.clear(&mut self.slot.lock());
    }
}
