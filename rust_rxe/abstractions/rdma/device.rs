// SPDX-License-Identifier: GPL-2.0

//! Devices, and their registration.

use super::{
    operations,
    sysfs::Files,
    *, //
};
use crate::abstractions::{
    bindings,
    compat::string::{
        as_char_ptr,
        CStr, //
    },
    name::Name,
    net::{
        Namespace,
        NetDevice, //
    },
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
        aref::{
            ARef,
            AlwaysRefCounted, //
        },
        Arc, Mutex,
    },
    types::Opaque,
};

/// The size of a management datagram.
pub(crate) const MAD_SIZE: usize = size_of::<bindings::ib_mad>();

/// The user-space provider that drives a device.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum DriverId {
    /// rdma-core's `rxe` provider.
    Rxe = bindings::RDMA_DRIVER_RXE,
}

/// A driver's device.
pub(crate) trait Provider: Send + Sync + Sized + 'static {
    /// A process's handle on the device.
    type Context: Context<Self>;
    /// A protection domain.
    type Pd: ProtectionDomain<Self>;
    /// An address handle.
    type Ah: AddressHandle<Self>;
    /// A completion queue.
    type Cq: CompletionQueue<Self>;
    /// A shared receive queue.
    type Srq: SharedQueue<Self>;
    /// A queue pair.
    type Qp: QueuePair<Self>;
    /// A memory region.
    type Mr: Region<Self>;
    /// A memory window.
    type Mw: Window<Self>;
    /// Kept for as long as a GID is in the table. It may be dropped under the RTNL lock.
    type Gid: Send + Sync;

    /// The user-space provider, and the version of its ABI.
    const USER_ABI: (DriverId, u32);
    /// The device's files in sysfs.
    const DEVICE_FILES: &'static [Attribute<Self>];
    /// The port's files in sysfs.
    const PORT_FILES: &'static [Attribute<Self>];

    /// The names of the port's counters.
    fn counter_names() -> impl ExactSizeIterator<Item = &'static CStr>;

    /// The values of the port's counters, in the order of their names.
    fn counters(&self) -> impl Iterator<Item = u64>;

    /// The device's limits.
    fn attributes(&self) -> DeviceAttributes;

    /// The state of the port.
    fn port(&self) -> PortAttributes;

    /// The interface under the port. Must not sleep.
    fn netdev(&self) -> Option<ARef<NetDevice>>;

    /// Takes note of a new GID. May be called under the RTNL lock.
    fn add_gid(self: &Arc<Self>, gid: Gid<'_>) -> Result<Self::Gid>;

    /// Sees every incoming management datagram, and says whether it has written a reply.
    fn answer_mad(&self, request: &[u8; MAD_SIZE], reply: &mut [u8; MAD_SIZE]) -> bool;

    /// The last call, after the device was unregistered, by anyone, or failed to register.
    fn unregistered(self: &Arc<Self>);
}

/// What follows the `struct ib_device` in its allocation.
pub(super) struct Private<P: Provider> {
    pub(super) provider: Arc<P>,
    pub(super) counters: KVec<bindings::rdma_stat_desc>,
    _files: Files<P>,
}

#[repr(C)]
struct Allocation<P: Provider> {
    device: bindings::ib_device,
    private: Option<Private<P>>,
}

/// # Safety
///
/// `device` must be the argument of a call of one of the operations of `P`, or belong to one, and
/// `'a` must end with that call.
pub(super) unsafe fn private<'a, P: Provider>(device: *mut bindings::ib_device) -> &'a Private<P> {
    // SAFETY: `register` stores the value before it sets the operations, and `release`, which is
    // the last of them to be called, takes it out.
    unsafe {
        (*device.cast::<Allocation<P>>())
            .private
            .as_ref()
            .unwrap_unchecked()
    }
}

/// # Safety
///
/// As for [`private`].
pub(super) unsafe fn provider<'a, P: Provider>(device: *mut bindings::ib_device) -> &'a Arc<P> {
    // SAFETY: By the caller's promise.
    &unsafe { private(device) }.provider
}

/// `dealloc_driver`.
///
/// # Safety
///
/// Must be called by the core, on a device that `register` set up for `P`.
pub(super) unsafe extern "C" fn release<P: Provider>(device: *mut bindings::ib_device) {
    // SAFETY: The core makes no other call now or later, and has removed the sysfs files.
    if let Some(private) = unsafe { (*device.cast::<Allocation<P>>()).private.take() } {
        private.provider.unregistered();
    }
}

/// A `struct ib_device`, registered or not. Dropping the last reference to it may sleep.
///
/// # Invariants
///
/// It was made by [`Unregistered::new`], and its `struct device` has a reference.
#[repr(transparent)]
pub(crate) struct Device(Opaque<bindings::ib_device>);

// SAFETY: References are counted atomically, and the core locks what the methods change.
unsafe impl Send for Device {}

// SAFETY: As for `Send`.
unsafe impl Sync for Device {}

// SAFETY: A reference to the embedded `struct device` keeps the allocation.
unsafe impl AlwaysRefCounted for Device {
    fn inc_ref(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::get_device(bindings::ib_device_dev(self.0.get())) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { bindings::put_device(bindings::ib_device_dev(this.as_ptr().cast())) };
    }
}

impl Device {
    /// The device's name now.
    pub(crate) fn name(&self) -> Name {
        // SAFETY: By the invariant the array is readable.
        unsafe { Name::copy(&raw const (*self.0.get()).name) }
    }

    /// Holds off unregistration, unless that has begun or the device is not registered yet.
    pub(crate) fn registered(&self) -> Option<Registered<'_>> {
        // SAFETY: By the invariant.
        unsafe { bindings::ib_device_try_get(self.0.get()) }.then(|| Registered(self))
    }

    /// Sleeps for as long as anyone is in the middle of unregistering the device.
    pub(crate) fn wait_for_unregistration(&self) {
        // SAFETY: The core initialises the mutex as it allocates the device, and destroys it with
        // the last reference.
        let lock =
            unsafe { Mutex::from_raw((&raw mut (*self.0.get()).unregistration_lock).cast()) };
        drop(lock.lock());
    }
}

/// The right to unregister a device. Only a successful registration gives it.
pub(crate) struct Registration(ARef<Device>);

impl Registration {
    /// Unregisters the device, or waits for whoever else is doing so, or does nothing if that is
    /// done. Sleeps, and takes the RTNL lock.
    pub(crate) fn unregister(self) {
        // SAFETY: The device was registered, and has `dealloc_driver`, so the core allows this
        // call to race with others, given that we hold a reference.
        unsafe { bindings::ib_unregister_device(self.0 .0.get()) };
    }
}

/// A device that stays registered while this value lives.
///
/// # Invariants
///
/// This value owns a reference from `ib_device_try_get`.
pub(crate) struct Registered<'a>(&'a Device);

impl Registered<'_> {
    fn as_raw(&self) -> *mut bindings::ib_device {
        self.0 .0.get()
    }

    /// Tells consumers that the port is now active, or is not. Works in any context.
    pub(crate) fn report_port(&self, is_active: bool) {
        let mut event = bindings::ib_event {
            device: self.as_raw(),
            event: if is_active {
                bindings::IB_EVENT_PORT_ACTIVE
            } else {
                bindings::IB_EVENT_PORT_ERR
            },
            ..Default::default()
        };
        event.element.port_num = PORT;
        // SAFETY: The call copies the event, and unregistration waits for its delivery.
        unsafe { bindings::ib_dispatch_event(&event) };
    }

    /// Asks the interface for its speed. Sleeps, and takes the RTNL lock.
    pub(crate) fn measure_speed(&self) -> Result<Speed> {
        let mut speed = Speed::default();
        // SAFETY: The device is registered, and the two pointers are to a local.
        to_result(unsafe {
            bindings::ib_get_eth_speed(self.as_raw(), PORT, &mut speed.per_lane, &mut speed.lanes)
        })?;
        Ok(speed)
    }

    /// Has the core read the addresses of `netdev` again, first dropping the ones that it knows if
    /// `forget`. Sleeps, and takes the RTNL lock.
    pub(crate) fn rescan_gids(&self, netdev: &NetDevice, forget: bool) {
        if forget {
            // SAFETY: The device is registered, and the interface is valid.
            unsafe { bindings::roce_del_all_netdev_gids(self.as_raw(), PORT, netdev.as_raw()) };
        }
        // SAFETY: The device is registered.
        unsafe { bindings::rdma_roce_rescan_port(self.as_raw(), PORT) };
    }
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::ib_device_put(self.as_raw()) };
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

/// A device that is not registered yet.
///
/// # Invariants
///
/// This value owns the reference from `_ib_alloc_device`, and `private` is initialised.
pub(crate) struct Unregistered<P: Provider>(NonNull<Allocation<P>>);

impl<P: Provider> Unregistered<P> {
    /// Allocates a device, which will belong to `namespace` if namespaces are exclusive.
    pub(crate) fn new(namespace: &Namespace) -> Result<Self> {
        // SAFETY: The namespace is alive, and the size covers an `ib_device`.
        let raw =
            unsafe { bindings::_ib_alloc_device(size_of::<Allocation<P>>(), namespace.as_raw()) };
        let raw = NonNull::new(raw.cast::<Allocation<P>>()).ok_or(ENOMEM)?;
        // SAFETY: The allocation is ours, and has room for the field.
        unsafe { (&raw mut (*raw.as_ptr()).private).write(None) };
        Ok(Self(raw))
    }

    /// The device.
    pub(crate) fn device(&self) -> &Device {
        // SAFETY: An `Allocation` begins with the device, and by the invariant it has a reference.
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
        let files = Files::new()?;
        let mut operations = KBox::new(operations::table::<P>(), GFP_KERNEL)?;
        (operations.device_group, operations.port_groups) = files.groups();
        let private = Private {
            provider,
            counters,
            _files: files,
        };

        let reference = ARef::from(self.device());
        let raw = self.0.as_ptr().cast::<bindings::ib_device>();
        // SAFETY: Nobody else uses these fields before the device is registered. What the
        // operations point to is in `private`, and stays until `release`.
        unsafe {
            (*self.0.as_ptr()).private = Some(private);
            bindings::ib_set_device_ops(raw, &*operations);
            (*raw).node_type = bindings::RDMA_NODE_IB_CA as u8;
            (*raw).node_guid = u64::from_ne_bytes(identity.guid);
            (*raw).phys_port_cnt = PORT;
            (*raw).num_comp_vectors = kernel::cpu::nr_cpu_ids() as c_int;
            (*raw).uverbs_cmd_mask |= 1 << bindings::IB_USER_VERBS_CMD_POST_SEND
                | 1 << bindings::IB_USER_VERBS_CMD_REQ_NOTIFY_CQ;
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
