// SPDX-License-Identifier: GPL-2.0

//! Membership of IP multicast groups.

use super::{
    to_be32,
    to_in6_addr,
    NetDevice, //
};
use crate::abstractions::{
    bindings,
    compat::errno::EADDRNOTAVAIL, //
};
use core::net::IpAddr;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The RTNL lock, held.
struct Rtnl;

impl Rtnl {
    fn lock() -> Self {
        // SAFETY: The call is paired with the one in `drop`.
        unsafe { bindings::rtnl_lock() };
        Self
    }
}

impl Drop for Rtnl {
    fn drop(&mut self) {
        // SAFETY: `lock` took it, and the value stays in the function that called `lock`.
        unsafe { bindings::rtnl_unlock() };
    }
}

/// An interface's IP state is replaced when it changes namespace, or its MTU gets too small. The
/// old state is then `dead`, and its groups are gone.
enum Joined {
    V4(*mut bindings::in_device, bindings::__be32),
    V6(*mut bindings::inet6_dev, bindings::in6_addr),
}

/// # Safety
///
/// `state` must be valid, and the caller must hold RTNL.
unsafe fn has_group(state: *mut bindings::in_device, group: bindings::__be32) -> bool {
    // SAFETY: By the caller's promise; the list changes only under RTNL.
    unsafe {
        let mut entry = (*state).mc_list;
        while !entry.is_null() && (*entry).multiaddr != group {
            entry = bindings::ip_mc_list_next(entry);
        }
        !entry.is_null()
    }
}

/// An interface's membership of a group, announced by IGMP or MLD. Creating and dropping it take
/// the RTNL lock. It holds up the interface's deletion.
///
/// # Invariants
///
/// This value owns a reference to the IP state, and one count of the group there.
pub(crate) struct Membership(Joined);

// SAFETY: Any thread may leave the group, under RTNL.
unsafe impl Send for Membership {}

// SAFETY: A shared reference only reads the IP state, under RTNL.
unsafe impl Sync for Membership {}

impl Membership {
    /// Joins `group` on `device`.
    pub(crate) fn new(device: &NetDevice, group: IpAddr) -> Result<Self> {
        let _rtnl = Rtnl::lock();
        match group {
            IpAddr::V4(group) => {
                let group = to_be32(group);
                // SAFETY: The interface is valid.
                let state = unsafe { bindings::in_dev_get(device.as_raw()) };
                if state.is_null() {
                    return Err(EADDRNOTAVAIL.into());
                }
                // SAFETY: We hold RTNL and a reference to the state. The call hides a failure to
                // allocate, which only the check after it shows.
                unsafe {
                    bindings::ip_mc_inc_group(state, group);
                    if !has_group(state, group) {
                        bindings::in_dev_put(state);
                        return Err(ENOMEM);
                    }
                }
                Ok(Self(Joined::V4(state, group)))
            }
            IpAddr::V6(group) => {
                let group = to_in6_addr(group);
                // SAFETY: The interface is valid.
                let state = unsafe { bindings::in6_dev_get(device.as_raw()) };
                if state.is_null() {
                    return Err(EADDRNOTAVAIL.into());
                }
                // SAFETY: The interface is valid, and under RTNL `state` stays its IPv6 state.
                to_result(unsafe { bindings::ipv6_dev_mc_inc(device.as_raw(), &group) })
                    // SAFETY: This drops the reference taken above.
                    .inspect_err(|_| unsafe { bindings::in6_dev_put(state) })?;
                Ok(Self(Joined::V6(state, group)))
            }
        }
    }

    /// Whether the interface has discarded its groups since this was made. Takes the RTNL lock.
    pub(crate) fn has_lapsed(&self) -> bool {
        self.is_dead(&Rtnl::lock())
    }

    fn is_dead(&self, _: &Rtnl) -> bool {
        // SAFETY: By the invariant. `dead` changes only under RTNL.
        unsafe {
            match self.0 {
                Joined::V4(state, _) => (*state).dead != 0,
                Joined::V6(state, _) => (*state).dead != 0,
            }
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let rtnl = Rtnl::lock();
        let is_live = !self.is_dead(&rtnl);
        match self.0 {
            // SAFETY: By the invariant, and we hold RTNL.
            Joined::V4(state, group) => unsafe {
                if is_live {
                    bindings::ip_mc_dec_group(state, group);
                }
                bindings::in_dev_put(state);
            },
            // SAFETY: As above; the state holds a reference to its interface.
            Joined::V6(state, group) => unsafe {
                if is_live {
                    bindings::ipv6_dev_mc_dec((*state).dev, &group);
                }
                bindings::in6_dev_put(state);
            },
        }
    }
}
