// SPDX-License-Identifier: GPL-2.0

//! Link types, which `rdma link add` names.

use crate::abstractions::{
    bindings,
    compat::string::{
        as_char_ptr,
        from_char_ptr,
        CStr, //
    },
    net::NetDevice,
    singleton::Singleton,
    to_errno, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// Makes devices.
pub(crate) trait LinkHandler: Send + Sync + 'static {
    /// Creates the device `name` on `netdev`. May sleep, and calls may be concurrent.
    fn add_link(&self, name: &CStr, netdev: &NetDevice) -> Result;
}

static HANDLER: Singleton<dyn LinkHandler> = Singleton::new();

/// Link types that lead to one handler. There can be one such value at a time.
///
/// # Invariants
///
/// The operations are registered, and this value has set `HANDLER`.
pub(crate) struct LinkTypes(KVec<Opaque<bindings::rdma_link_ops>>);

// SAFETY: Any thread may unregister the operations.
unsafe impl Send for LinkTypes {}

// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for LinkTypes {}

impl LinkTypes {
    /// Registers `names`. The core cannot refuse a name that another module has: it warns, and
    /// ignores ours.
    pub(crate) fn register(names: &[&'static CStr], handler: Arc<dyn LinkHandler>) -> Result<Self> {
        let mut all = KVec::new();
        for name in names {
            let operations = bindings::rdma_link_ops {
                type_: as_char_ptr(name),
                newlink: Some(Self::newlink),
                ..Default::default()
            };
            all.push(Opaque::new(operations), GFP_KERNEL)?;
        }
        HANDLER.set(handler)?;
        for operations in &all {
            // SAFETY: The vector's buffer stays where it is until `drop` has unregistered it. The
            // empty list makes that safe even if the core ignores the name.
            unsafe {
                let list = &raw mut (*operations.get()).list;
                list.write(bindings::list_head {
                    next: list,
                    prev: list,
                });
                bindings::rdma_link_register(operations.get());
            }
        }
        Ok(Self(all))
    }

    /// # Safety
    ///
    /// Must be called by the core, while the operations are registered.
    unsafe extern "C" fn newlink(name: *const c_char, netdev: *mut bindings::net_device) -> c_int {
        // SAFETY: The handler is set while the operations are registered. The core passes a C
        // string, and holds a reference to the interface.
        let (handler, name, netdev) = unsafe {
            (
                HANDLER.get(),
                from_char_ptr(name),
                NetDevice::from_raw(netdev),
            )
        };
        to_errno(|| handler.ok_or(ENODEV)?.add_link(name, netdev))
    }
}

impl Drop for LinkTypes {
    fn drop(&mut self) {
        for operations in &self.0 {
            // SAFETY: By the invariant. The call waits for `newlink`.
            unsafe { bindings::rdma_link_unregister(operations.get()) };
        }
        // SAFETY: By the invariant we set it, and nothing can use it now.
        unsafe { HANDLER.clear() };
    }
}
