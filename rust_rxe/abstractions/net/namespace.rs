// SPDX-License-Identifier: GPL-2.0

//! Network namespaces.

use crate::abstractions::{
    bindings,
    singleton::Singleton, //
};
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// Names a namespace without keeping it alive. The number is never used again.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NamespaceId(pub(super) u64);

impl NamespaceId {
    /// # Safety
    ///
    /// `net` must point to a `struct net`.
    pub(super) unsafe fn of(net: *mut bindings::net) -> Self {
        // SAFETY: By the caller's promise.
        Self(unsafe { bindings::net_cookie(net) })
    }
}

/// A reference that keeps a namespace, and so its interfaces, alive. Hold it only briefly.
///
/// # Invariants
///
/// This value owns a reference to the namespace.
pub(crate) struct Namespace(NonNull<bindings::net>);

// SAFETY: A namespace is made to be used by many threads, and locks what they change.
unsafe impl Sync for Namespace {}

impl Namespace {
    pub(in crate::abstractions) fn as_raw(&self) -> *mut bindings::net {
        self.0.as_ptr()
    }

    /// The namespace's lasting name.
    pub(crate) fn id(&self) -> NamespaceId {
        // SAFETY: By the invariant.
        unsafe { NamespaceId::of(self.as_raw()) }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::put_net(self.as_raw()) };
    }
}

/// A namespace that may be dying.
///
/// # Invariants
///
/// The memory of the `struct net` stays allocated for `'a`.
pub(super) struct WeakNamespace<'a>(*mut bindings::net, PhantomData<&'a ()>);

impl WeakNamespace<'_> {
    /// # Safety
    ///
    /// `net` must meet the type's invariants.
    pub(super) unsafe fn new(net: *mut bindings::net) -> Self {
        Self(net, PhantomData)
    }

    /// Takes a reference, unless the namespace is dying.
    pub(super) fn upgrade(&self) -> Option<Namespace> {
        // SAFETY: By the invariant.
        NonNull::new(unsafe { bindings::maybe_get_net(self.0) }).map(Namespace)
    }
}

/// Learns of namespaces that die.
pub(crate) trait ExitListener: Send + Sync + 'static {
    /// Called while the namespace's protocols still work. May sleep.
    fn exiting(&self, namespace: NamespaceId);
}

static LISTENER: Singleton<dyn ExitListener> = Singleton::new();

/// Tells a listener of dying namespaces. Dropping it tells the listener of all that are left.
/// There can be one at a time.
///
/// # Invariants
///
/// The operations are registered, and this value has set `LISTENER`.
pub(super) struct ExitSubscription(KBox<Opaque<bindings::pernet_operations>>);

// SAFETY: Any thread may unregister the operations.
unsafe impl Send for ExitSubscription {}

// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for ExitSubscription {}

impl ExitSubscription {
    /// Subscribes `listener`.
    pub(super) fn new(listener: Arc<dyn ExitListener>) -> Result<Self> {
        let operations = Opaque::new(bindings::pernet_operations {
            exit: Some(Self::exit),
            ..Default::default()
        });
        let operations = KBox::new(operations, GFP_KERNEL)?;
        LISTENER.set(listener)?;
        // SAFETY: The operations stay in their box until `drop` has unregistered them.
        to_result(unsafe { bindings::register_pernet_subsys(operations.get()) })
            // SAFETY: We set it, and nothing was registered that could use it.
            .inspect_err(|_| unsafe { LISTENER.clear() })?;
        Ok(Self(operations))
    }

    /// # Safety
    ///
    /// Must be called by the network stack, while the operations are registered.
    unsafe extern "C" fn exit(net: *mut bindings::net) {
        // SAFETY: The listener is set while the operations are registered, and `net` is valid.
        let (listener, namespace) = unsafe { (LISTENER.get(), NamespaceId::of(net)) };
        if let Some(listener) = listener {
            listener.exiting(namespace);
        }
    }
}

impl Drop for ExitSubscription {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Unregistering waits for calls of `exit`.
        unsafe {
            bindings::unregister_pernet_subsys(self.0.get());
            LISTENER.clear();
        }
    }
}
