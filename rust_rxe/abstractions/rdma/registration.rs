// SPDX-License-Identifier: GPL-2.0

//! Registering a device, and taking it away again.

use super::{
    callbacks::{
        self,
        allocation::{
            Allocation,
            Private, //
        },
        sysfs::Files, //
    },
    consumer::FastRegions,
    device::Device,
    provider::Provider,
    PORT, //
};
use crate::abstractions::{
    bindings,
    compat::{
        rdma::CRASHING_COMMANDS,
        string::{
            as_char_ptr,
            CStr, //
        },
    },
    net::Namespace, //
};
use core::{
    mem::ManuallyDrop,
    ptr::{
        self,
        NonNull, //
    },
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    },
};

/// A registered device. Dropping it unregisters the device, or waits for whoever else is doing so,
/// or does nothing if that is done. It sleeps, and takes the RTNL lock.
pub(crate) struct Registration(ARef<Device>);

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: The device was registered, and has `dealloc_driver`, so the core allows this
        // call to race with others, given that we hold a reference.
        unsafe { bindings::ib_unregister_device(self.0.as_raw()) };
    }
}

/// How a device presents itself.
pub(crate) struct Identity<'a> {
    /// Its name.
    pub(crate) name: &'a CStr,
    /// Its node GUID.
    pub(crate) guid: [u8; 8],
    /// Its node description.
    pub(crate) description: &'a str,
}

/// What the core frees with its last reference to the device.
#[repr(C)]
struct Whole<P: Provider> {
    allocation: Allocation<P>,
    files: Files<P>,
}

/// A device that is not registered yet.
///
/// # Invariants
///
/// This value owns the reference from `_ib_alloc_device`. Our fields are initialised.
pub(crate) struct Unregistered<P: Provider>(NonNull<Whole<P>>);

impl<P: Provider> Unregistered<P> {
    /// Allocates a device, which will belong to `namespace` if namespaces are exclusive.
    pub(crate) fn new(namespace: &Namespace) -> Result<Self> {
        // SAFETY: The namespace is alive, and the size covers an `ib_device`.
        let raw = unsafe { bindings::_ib_alloc_device(size_of::<Whole<P>>(), namespace.as_raw()) };
        let raw = NonNull::new(raw.cast::<Whole<P>>()).ok_or(ENOMEM)?;
        // SAFETY: The allocation is ours, and has room for the fields. It never moves.
        unsafe {
            (&raw mut (*raw.as_ptr()).allocation.private).write(None);
            (&raw mut (*raw.as_ptr()).files).write(Files::new());
            bindings::mutex_init(&raw mut (*raw.as_ptr()).allocation.release_lock);
        }
        Ok(Self(raw))
    }

    /// The device.
    pub(crate) fn device(&self) -> &Device {
        // SAFETY: A `Whole` begins with the device, and by the invariant it has a reference.
        unsafe { self.0.cast().as_ref() }
    }

    /// Registers the device. Sleeps, and takes the RTNL lock.
    pub(crate) fn register(
        self,
        identity: &Identity<'_>,
        provider: Arc<P>,
    ) -> Result<Registration> {
        let mut counters = KVec::new();
        for name in P::counter_names() {
            let name = as_char_ptr(name);
            counters.push(
                bindings::rdma_stat_desc {
                    name,
                    ..Default::default()
                },
                GFP_KERNEL,
            )?;
        }
        let mut operations = KBox::new(callbacks::table::<P>(), GFP_KERNEL)?;
        let private = Private {
            provider,
            counters,
            fast_regions: FastRegions::new()?,
        };

        let reference = ARef::from(self.device());
        let raw = self.0.as_ptr().cast::<bindings::ib_device>();
        // SAFETY: Nobody else uses these fields before the device is registered. What the
        // operations point to is in `files`, which never moves.
        unsafe {
            (*self.0.as_ptr()).allocation.private = Some(private);
            (*self.0.as_ptr()).files.add_to(&mut operations);
            bindings::ib_set_device_ops(raw, &*operations);
            (*raw).driver_def = bindings::added_attributes();
            (*raw).node_type = bindings::RDMA_NODE_IB_CA as u8;
            (*raw).node_guid = u64::from_ne_bytes(identity.guid);
            (*raw).phys_port_cnt = PORT;
            (*raw).num_comp_vectors = kernel::cpu::nr_cpu_ids() as c_int;
            (*raw).uverbs_cmd_mask |= 1 << bindings::IB_USER_VERBS_CMD_POST_SEND
                | 1 << bindings::IB_USER_VERBS_CMD_REQ_NOTIFY_CQ;
            (*raw).uverbs_cmd_mask &= !CRASHING_COMMANDS;
            for (to, from) in (*raw)
                .node_desc
                .iter_mut()
                .zip(identity.description.bytes())
            {
                *to = from;
            }
        }
        // SAFETY: The device is set up. Without a DMA device, DMA addresses are kernel pointers.
        to_result(unsafe {
            bindings::ib_register_device(raw, as_char_ptr(identity.name), ptr::null_mut())
        })?;
        // The core drops our reference when the device is unregistered.
        let _ = ManuallyDrop::new(self);
        Ok(Registration(reference))
    }
}

impl<P: Provider> Drop for Unregistered<P> {
    fn drop(&mut self) {
        // SAFETY: By the invariant; the device is not registered.
        unsafe { bindings::ib_dealloc_device(self.0.as_ptr().cast()) };
    }
}
