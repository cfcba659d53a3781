// SPDX-License-Identifier: GPL-2.0

//! Routes, and sending along them.

use super::{
    builder::Outgoing,
    has_ipv6,
    skbuff::SkBuff,
    to_be32,
    to_in6_addr,
    Namespace,
    NetDevice, //
};
use crate::abstractions::{
    bindings,
    compat::errno::{
        EAFNOSUPPORT,
        ENETUNREACH, //
    },
};
use core::{
    net::IpAddr,
    ptr::{
        self,
        NonNull, //
    },
};
use kernel::{
    cpu::CpuId,
    error::from_err_ptr,
    prelude::*,
    sync::rcu, //
};

/// What the route of a UDP flow depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Flow {
    /// Our address.
    pub(crate) source: IpAddr,
    /// The peer's.
    pub(crate) destination: IpAddr,
    /// Our port.
    pub(crate) source_port: u16,
    /// The peer's.
    pub(crate) destination_port: u16,
    /// The traffic class, or type of service.
    pub(crate) traffic_class: u8,
    /// The index of the interface to leave by.
    pub(crate) interface: i32,
}

/// The result of a route look-up.
///
/// It holds up neither its interface nor its namespace, but points into the namespace. So only a
/// [`RouteCache`](super::RouteCache) has one, which the namespace's exit empties.
///
/// # Invariants
///
/// This value owns a reference to `dst`, an output route of the family that `is_ipv6` names.
pub(crate) struct Route {
    dst: NonNull<bindings::dst_entry>,
    cookie: u32,
    is_ipv6: bool,
    /// A NIC's transmit queue follows the sending CPU. All packets name this one, to share a queue.
    sender: CpuId,
}

// SAFETY: A `dst_entry` is counted atomically, and made to be shared between CPUs.
unsafe impl Send for Route {}

impl Route {
    /// Finds the route of `flow`. Does not sleep.
    pub(super) fn look_up(namespace: &Namespace, flow: &Flow) -> Result<Self> {
        let (from_port, to_port) = (flow.source_port.to_be(), flow.destination_port.to_be());
        let (dst, cookie) = match (flow.source, flow.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let mut key = bindings::flowi4::default();
                let (from, to) = (to_be32(source), to_be32(destination));
                let (oif, tos) = (flow.interface, flow.traffic_class);
                // SAFETY: The namespace is alive, `key` is writable, and the socket may be null.
                let table = from_err_ptr(unsafe {
                    bindings::flowi4_init_udp(&mut key, oif, tos, to, from, to_port, from_port);
                    bindings::ip_route_output_flow(namespace.as_raw(), &mut key, ptr::null())
                })?;
                // An `rtable` begins with its `dst_entry`.
                (table.cast(), 0)
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) if has_ipv6() => {
                let mut key = bindings::flowi6 {
                    saddr: to_in6_addr(source),
                    daddr: to_in6_addr(destination),
                    flowlabel: (u32::from(flow.traffic_class) << 20).to_be(),
                    ..Default::default()
                };
                key.__fl_common.flowic_oif = flow.interface;
                key.__fl_common.flowic_proto = bindings::IPPROTO_UDP as u8;
                key.uli.ports.sport = from_port;
                key.uli.ports.dport = to_port;
                // SAFETY: The namespace is alive and has IPv6; the other pointers may be null.
                let dst = from_err_ptr(unsafe {
                    bindings::ip6_dst_lookup_flow(
                        namespace.as_raw(),
                        ptr::null(),
                        &mut key,
                        ptr::null(),
                    )
                })?;
                // SAFETY: `dst` is an IPv6 route.
                (dst, unsafe { bindings::rt6_get_cookie(dst) })
            }
            _ => return Err(EAFNOSUPPORT.into()),
        };
        Ok(Self {
            dst: NonNull::new(dst).ok_or(ENETUNREACH)?,
            cookie,
            is_ipv6: flow.source.is_ipv6(),
            sender: CpuId::current(),
        })
    }

    /// Whether nothing has changed that calls for a new look-up.
    pub(crate) fn is_current(&self) -> bool {
        // SAFETY: By the invariant.
        !unsafe { bindings::dst_check(self.dst.as_ptr(), self.cookie) }.is_null()
    }

    /// The longest IP packet that it takes.
    pub(crate) fn mtu(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { bindings::dst_mtu(self.dst.as_ptr()) as usize }
    }

    fn device<'a>(&self, _: &'a rcu::Guard) -> &'a NetDevice {
        // SAFETY: A route always has an interface, which RCU keeps from being freed.
        unsafe { NetDevice::from_raw(bindings::dst_dev_rcu(self.dst.as_ptr())) }
    }

    /// Sends a batch, and says whether the local queues took all of it. Its queueing priority
    /// follows its traffic class, unless a VLAN's map has one for a `vlan_priority` above zero.
    ///
    /// Unless `trust_hardware`, the kernel cuts it into datagrams wherever a NIC might. It numbers
    /// their IPv4 ids consecutively, which a NIC need not do.
    pub(crate) fn send(&self, batch: Outgoing, vlan_priority: u8, trust_hardware: bool) -> bool {
        let rcu = rcu::read_lock();
        // A current route shows that its namespace is not being dismantled, until we leave RCU.
        if batch.is_ipv6 != self.is_ipv6 || !self.is_current() {
            return false;
        }
        let device = self.device(&rcu);
        let skb = batch.skb;
        // All flows to one peer share a route, and so its count of references.
        // SAFETY: We own the buffer, which has no route yet. It leaves our hands in this RCU
        // section, and whoever keeps its route for longer takes a reference, as for TCP's. Only
        // IPsec's IP-TFS does not, so we take that one, which ours keeps from failing.
        unsafe {
            bindings::skb_dst_set_noref(skb.as_raw(), self.dst.as_ptr());
            if !bindings::dst_xfrm(self.dst.as_ptr()).is_null() {
                bindings::skb_dst_force(skb.as_raw());
            }
            bindings::skb_set_dev(skb.as_raw(), device.as_raw());
            bindings::skb_set_sender_cpu(skb.as_raw(), self.sender.as_u32());
        }
        if let Some(priority) = (vlan_priority > 0)
            .then(|| device.priority_for(vlan_priority))
            .flatten()
        {
            // SAFETY: We own the buffer.
            unsafe { bindings::skb_set_priority(skb.as_raw(), priority) };
        }
        if batch.count == 1 || trust_hardware || !device.may_segment_in_hardware() {
            // SAFETY: `skb` is an `Outgoing` of our family, and has its route.
            return unsafe { self.output(device, skb) };
        }

        // SAFETY: `Builder` made a well-formed UDP batch, whose data begins at its IP header.
        let segments = unsafe {
            bindings::__skb_gso_segment(skb.as_raw(), bindings::RXE_CONST_NETIF_F_SG_CSUM, true)
        };
        let mut next = from_err_ptr(segments).unwrap_or(ptr::null_mut());
        let mut all_taken = !next.is_null();
        while let Some(segment) = NonNull::new(next) {
            // SAFETY: We own the list. Each segment is a whole packet with the same route.
            all_taken &= unsafe {
                next = bindings::skb_next(segment.as_ptr());
                bindings::skb_set_next(segment.as_ptr(), ptr::null_mut());
                self.output(device, SkBuff::from_raw(segment))
            };
        }
        all_taken
    }

    /// # Safety
    ///
    /// `skb` must hold a packet of this route's family, from its IP header on, and this route. The
    /// route must have been found current, and `device` read from it, in this RCU section.
    unsafe fn output(&self, device: &NetDevice, skb: SkBuff) -> bool {
        // SAFETY: By the caller's promise. Both functions consume the buffer, and need no socket.
        let outcome = unsafe {
            let net = bindings::dev_net(device.as_raw());
            if self.is_ipv6 {
                bindings::ip6_local_out(net, ptr::null_mut(), skb.into_raw())
            } else {
                bindings::ip_local_out(net, ptr::null_mut(), skb.into_raw())
            }
        };
        outcome == 0
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::dst_release(self.dst.as_ptr()) };
    }
}
