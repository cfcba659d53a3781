// SPDX-License-Identifier: GPL-2.0

//! Devices, as the core has them.

use super::{
    attributes::Speed,
    PORT, //
};
use crate::abstractions::{
    bindings,
    compat,
    name::Name,
    net::NetDevice, //
};
use core::ptr::NonNull;
use kernel::{
    error::to_result,
    prelude::*,
    sync::aref::AlwaysRefCounted,
    types::Opaque, //
};

/// A `struct ib_device`, registered or not. Dropping the last reference to it may sleep.
///
/// # Invariants
///
/// It was made by [`Unregistered::new`](super::Unregistered::new), and its `struct device` has a reference.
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
    /// # Safety
    ///
    /// `raw` must meet the type's invariants for `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::ib_device) -> &'a Self {
        // SAFETY: `Self` is transparent, and the caller promises the rest.
        unsafe { &*raw.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.get()
    }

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
        // SAFETY: By the invariant.
        unsafe { compat::rdma::wait_for_unregistration(self.as_raw()) };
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
        self.report(if is_active {
            bindings::IB_EVENT_PORT_ACTIVE
        } else {
            bindings::IB_EVENT_PORT_ERR
        });
    }

    /// Tells consumers that the device has failed for good. Works in any context.
    pub(crate) fn report_failure(&self) {
        self.report(bindings::IB_EVENT_DEVICE_FATAL);
    }

    fn report(&self, event: bindings::ib_event_type) {
        let mut event = bindings::ib_event {
            device: self.as_raw(),
            event,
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
