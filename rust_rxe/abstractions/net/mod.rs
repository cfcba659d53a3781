// SPDX-License-Identifier: GPL-2.0

//! The network stack: interfaces, routes, and UDP in batches.

mod builder;
mod device;
mod multicast;
mod namespace;
mod ports;
mod route;
mod send_buffer;
mod skbuff;
mod socket;

pub(crate) use builder::{
    Builder,
    Outgoing,
    PagePool,
    BLOCK_SIZE, //
};
pub(crate) use device::{
    DeviceEvent,
    DeviceEvents,
    DeviceListener,
    InterfaceId,
    Ipv4AddressEvents,
    Ipv6AddressEvents,
    NetDevice, //
};
pub(crate) use multicast::Membership;
pub(crate) use namespace::{
    ExitListener,
    Namespace,
    NamespaceId, //
};
pub(crate) use ports::{
    PortUser,
    Ports,
    PortsRegistration,
    RouteCache, //
};
pub(crate) use route::Flow;
pub(crate) use send_buffer::{
    datagram_cost,
    Account,
    Drained,
    SendBuffer, //
};
pub(crate) use skbuff::{
    Contents,
    Datagrams,
    DatagramsQueue,
    Ingress,
    Reader, //
};
pub(crate) use socket::{
    Readable,
    UdpReceiver, //
};

use super::bindings;
use core::net::{
    Ipv4Addr,
    Ipv6Addr, //
};

const UDP_HEADER_SIZE: usize = 8;

/// Whether the kernel was not booted with `ipv6.disable=1`.
fn has_ipv6() -> bool {
    // SAFETY: The function only reads a flag.
    unsafe { bindings::ipv6_mod_enabled() }
}

fn to_be32(address: Ipv4Addr) -> bindings::__be32 {
    u32::from_ne_bytes(address.octets())
}

fn to_in6_addr(address: Ipv6Addr) -> bindings::in6_addr {
    let mut raw = bindings::in6_addr::default();
    raw.in6_u.u6_addr8 = address.octets();
    raw
}
