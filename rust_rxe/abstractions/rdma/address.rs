// SPDX-License-Identifier: GPL-2.0

//! GIDs and address vectors.

use super::PORT;
use crate::abstractions::{
    bindings,
    net::{
        NamespaceId,
        NetDevice, //
    },
    read_once,
};
use core::net::{
    IpAddr,
    Ipv6Addr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::rcu, //
};

pub(super) fn gid_to_ip(gid: &bindings::ib_gid) -> IpAddr {
    // SAFETY: Every member of the union is 16 plain bytes.
    Ipv6Addr::from(unsafe { gid.raw }).to_canonical()
}

fn ip_to_gid(address: IpAddr) -> bindings::ib_gid {
    let raw = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    bindings::ib_gid { raw }
}

/// An entry that the core adds to the GID table.
pub(crate) struct Gid<'a> {
    /// The IP address.
    pub(crate) address: IpAddr,
    /// The entry's index in the table.
    pub(crate) index: u16,
    /// The interface that has the address: the device's own, or one above it in any namespace.
    pub(crate) netdev: &'a NetDevice,
    /// The VLAN of that interface.
    pub(crate) vlan: Option<u16>,
}

impl<'a> Gid<'a> {
    /// # Safety
    ///
    /// `raw` must be the argument of a call of `add_gid` that lasts for `'a`.
    pub(super) unsafe fn from_raw(raw: &'a bindings::ib_gid_attr) -> Result<Self> {
        if raw.ndev.is_null() {
            return Err(EINVAL);
        }
        let mut vlan = u16::MAX;
        // SAFETY: The entry is valid, and the MAC address is optional.
        to_result(unsafe {
            bindings::rdma_read_gid_l2_fields(raw, &mut vlan, core::ptr::null_mut())
        })?;
        Ok(Self {
            address: gid_to_ip(&raw.gid),
            index: raw.index,
            // SAFETY: The entry holds a reference to its interface.
            netdev: unsafe { NetDevice::from_raw(raw.ndev) },
            vlan: (vlan != u16::MAX).then_some(vlan),
        })
    }
}

/// An address vector. It is a copy, which outlasts the GID entry that it was made from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Address {
    /// Our IP address.
    pub(crate) source: IpAddr,
    /// The peer's.
    pub(crate) destination: IpAddr,
    /// The namespace of our address.
    pub(crate) namespace: NamespaceId,
    /// The index of the interface that has our address.
    pub(crate) interface: i32,
    /// The IPv6 flow label.
    pub(crate) flow_label: u32,
    /// The hop limit, or time to live.
    pub(crate) hop_limit: u8,
    /// The traffic class, or type of service.
    pub(crate) traffic_class: u8,
    /// The index of our address in the GID table.
    pub(crate) gid_index: u8,
    /// The service level, which on Ethernet is the VLAN priority.
    pub(crate) service_level: u8,
    static_rate: u8,
    destination_mac: [u8; 6],
}

impl Address {
    /// Does not sleep.
    ///
    /// # Safety
    ///
    /// The core must have filled in `raw`, and must hold a reference to its `sgid_attr`.
    pub(super) unsafe fn from_raw(raw: &bindings::rdma_ah_attr) -> Result<Self> {
        let gid = raw.grh.sgid_attr;
        if gid.is_null() || raw.type_ != bindings::RDMA_AH_ATTR_TYPE_ROCE {
            return Err(EINVAL);
        }
        let _rcu = rcu::read_lock();
        // SAFETY: The entry is valid. The core clears this field when it deletes the entry.
        let netdev = unsafe { read_once(&raw const (*gid).ndev) };
        if netdev.is_null() {
            return Err(ENODEV);
        }
        // SAFETY: The entry drops its reference only a grace period after clearing the field.
        let netdev = unsafe { NetDevice::from_raw(netdev) };
        Ok(Self {
            // SAFETY: The entry is valid, and its GID never changes.
            source: gid_to_ip(unsafe { &(*gid).gid }),
            destination: gid_to_ip(&raw.grh.dgid),
            namespace: netdev.namespace_id(),
            interface: netdev.index(),
            flow_label: raw.grh.flow_label,
            hop_limit: raw.grh.hop_limit,
            traffic_class: raw.grh.traffic_class,
            gid_index: raw.grh.sgid_index,
            service_level: raw.sl,
            static_rate: raw.static_rate,
            // SAFETY: The type says that this is the member in use.
            destination_mac: unsafe { raw.__bindgen_anon_1.roce.dmac },
        })
    }

    pub(super) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut raw = bindings::rdma_ah_attr {
            sl: self.service_level,
            static_rate: self.static_rate,
            port_num: PORT,
            ah_flags: bindings::IB_AH_GRH as u8,
            type_: bindings::RDMA_AH_ATTR_TYPE_ROCE,
            ..Default::default()
        };
        raw.grh.dgid = ip_to_gid(self.destination);
        raw.grh.flow_label = self.flow_label;
        raw.grh.sgid_index = self.gid_index;
        raw.grh.hop_limit = self.hop_limit;
        raw.grh.traffic_class = self.traffic_class;
        raw.__bindgen_anon_1.roce.dmac = self.destination_mac;
        raw
    }

    /// The UDP source port that the core's convention gives the flow between two queue pairs.
    pub(crate) fn source_port(&self, local_qp: u32, remote_qp: u32) -> u16 {
        // SAFETY: The function only computes a number.
        unsafe { bindings::rdma_get_udp_sport(self.flow_label, local_qp, remote_qp) }
    }
}
