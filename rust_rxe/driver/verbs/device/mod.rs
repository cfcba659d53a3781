// SPDX-License-Identifier: GPL-2.0

//! A device, and what it tells the RDMA core.

mod injection;
mod lifecycle;

use super::{
    context::ContextObject,
    cq::CqObject,
    dm::DmObject,
    mr::{
        MrObject,
        MwObject, //
    },
    pd::{
        AhObject,
        PdObject, //
    },
    qp::QpObject,
    settings,
    srq::SrqObject,
    stack::Stack,
    xrcd::XrcdObject, //
};
use crate::abstractions::{
    net::{
        NamespaceId,
        NetDevice,
        PortUser, //
    },
    rdma::{
        self,
        capability,
        paging,
        Attribute,
        CounterSetId,
        Provider, //
    },
    VERSION, //
};
use crate::driver::{
    mr::Keys,
    net::{
        Ownership,
        Port,
        MAX_GROUP_MEMBERS, //
    },
    observe::Reporter,
    prelude::*,
    qp::XrcSrqs,
    table::Quota,
    uapi, //
};
use crate::transport::{
    Counter,
    MAX_MESSAGE, //
};
use crate::wire::{
    mtu,
    Mtu, //
};
use core::{
    fmt,
    net::IpAddr, //
};
use lifecycle::Link;

/// The value by which programs know Soft-RoCE: it is no company's.
const VENDOR_ID: u32 = 0xff_ffff;

/// 4.096 µs times two to this power, some 130 ms: a busy CPU can take that long to answer.
const ACK_DELAY: u8 = 15;

/// What is left of each of a device's limits.
pub(super) struct Quotas {
    pub(super) qps: Arc<Quota>,
    pub(super) cqs: Arc<Quota>,
    pub(super) srqs: Arc<Quota>,
    pub(super) pds: Arc<Quota>,
    pub(super) xrcds: Arc<Quota>,
    pub(super) ahs: Arc<Quota>,
    pub(super) regions: Arc<Quota>,
    pub(super) windows: Arc<Quota>,
    pub(super) groups: Arc<Quota>,
    /// Pages of device memory.
    pub(super) memory_pages: Arc<Quota>,
    /// Bytes of packets that came early.
    pub(super) held: Arc<Quota>,
    /// Bytes of packets that wait for their queue pair.
    pub(super) waiting: Arc<Quota>,
}

/// A RoCEv2 device on a network interface.
#[pin_data]
pub(crate) struct Device {
    pub(super) stack: Arc<Stack>,
    pub(super) port: Arc<Port>,
    /// The namespace of the interface.
    namespace: NamespaceId,
    pub(super) quotas: Quotas,
    pub(super) keys: Arc<Keys>,
    pub(super) xrc_srqs: Arc<XrcSrqs>,
    has_explained_first_gid: AtomicFlag,
    /// The directory's generation when GID 0 was last looked at.
    first_gid_checked: Atomic<u32>,
    #[pin]
    link: SpinLockBh<Link>,
    /// Held throughout registration and removal.
    #[pin]
    registration: Mutex<Option<rdma::Registration>>,
    #[pin]
    monitor: Work<Device>,
}

/// An entry of the GID table, until it is dropped.
pub(crate) struct GidEntry {
    ownership: Option<Ownership>,
    device: Arc<Device>,
    _socket: PortUser,
}

impl Drop for GidEntry {
    fn drop(&mut self) {
        self.ownership = None;
        self.device.gids_changed();
    }
}

impl Device {
    pub(super) fn reporter(&self) -> &Reporter {
        &self.port.reporter
    }

    /// Says once that GID 0 cannot work. The core makes it from the MAC address, whether or not the
    /// interface has that address, and then fails a connection from it without asking us.
    pub(super) fn explain_first_gid(&self) {
        let network = &self.stack.network;
        let generation = network.directory.generation();
        if self.has_explained_first_gid.load(Relaxed)
            || self.first_gid_checked.xchg(generation, Relaxed) == generation
        {
            return;
        }
        let Some((0, namespace, IpAddr::V6(address))) = network.directory.gid(&self.port, 0) else {
            return;
        };
        let namespace = network.ports.namespace(namespace);
        if namespace.is_none_or(|namespace| namespace.has_address(address)) {
            return;
        }
        self.has_explained_first_gid.store(true, Relaxed);
        match network.directory.gid(&self.port, 1) {
            Some((index, _, other)) => self.reporter().log(format_args!(
                "GID 0 is {address}, which the interface lacks: use GID {index}, {other}"
            )),
            None => self.reporter().log(format_args!(
                "GID 0 is {address}, which the interface lacks: give it an address"
            )),
        }
    }

    /// Refuses a size that is zero or above `limit`, and says why.
    pub(super) fn check_size(&self, verb: &str, name: &str, value: u32, limit: u32) -> Result {
        ensure((1..=limit).contains(&value), EINVAL).inspect_err(|_| {
            let reporter = self.reporter();
            match value {
                0 => reporter.log(format_args!("refused to {verb}: {name} is 0")),
                _ => reporter.log(format_args!(
                    "refused to {verb}: {name} is {value}, and the limit is {limit}"
                )),
            }
        })
    }

    fn saturated(&self, counter: Counter) -> u32 {
        u32::try_from(self.reporter().get(counter)).unwrap_or(u32::MAX)
    }

    fn netdev_mtu(&self) -> u32 {
        self.port.netdev_mtu.load(Relaxed)
    }
}

#[vtable]
impl Provider for Device {
    type Context = ContextObject;
    type Pd = PdObject;
    type Ah = AhObject;
    type Cq = CqObject;
    type Xrcd = XrcdObject;
    type Srq = SrqObject;
    type Qp = QpObject;
    type Mr = MrObject;
    type Mw = MwObject;
    type Dm = DmObject;
    type Gid = GidEntry;

    const USER_ABI: (rdma::DriverId, u32) = (rdma::DriverId::Rxe, uapi::VERSION);
    const FIRMWARE: [u16; 3] = VERSION;
    const DEVICE_FILES: &'static [Attribute<Self>] = &[
        Attribute {
            name: c"parent",
            show: |device, out| writeln!(out, "{}", device.netdev().ok_or(fmt::Error)?.name()),
        },
        Attribute {
            name: c"hca_type",
            show: |_, out| writeln!(out, "{}", uapi::DEVICE_TYPE),
        },
    ];
    const PORT_FILES: &'static [Attribute<Self>] = &[
        Attribute {
            name: c"netdev_mtu",
            show: |device, out| writeln!(out, "{}", device.netdev_mtu()),
        },
        Attribute {
            name: c"max_payload",
            show: |device, out| writeln!(out, "{}", mtu::payload_room(device.netdev_mtu())),
        },
    ];

    fn counter_names() -> impl ExactSizeIterator<Item = &'static CStr> {
        Counter::ALL.into_iter().map(Counter::name)
    }

    fn counters(&self) -> impl Iterator<Item = u64> {
        let value = |counter| self.reporter().unbound(counter);
        Counter::ALL.into_iter().map(value)
    }

    fn add_counter_set(&self) -> Result<CounterSetId> {
        self.reporter().sets.create()
    }

    fn counter_set(&self, set: CounterSetId) -> Option<impl Iterator<Item = u64>> {
        Some(self.reporter().sets.values(set)?.into_iter())
    }

    fn remove_counter_set(&self, set: CounterSetId) {
        self.reporter().sets.remove(set);
    }

    fn attributes(&self) -> rdma::DeviceAttributes {
        let limits = &self.stack.settings;
        rdma::DeviceAttributes {
            vendor_id: VENDOR_ID,
            capabilities: capability::BAD_PKEY_COUNTER
                | capability::BAD_QKEY_COUNTER
                | capability::CURRENT_QP_STATE
                | capability::PORT_ACTIVE_EVENT
                | capability::SYSTEM_IMAGE_GUID
                | capability::RNR_NAK
                | capability::SRQ_RESIZE
                | capability::MEMORY_MANAGEMENT
                | capability::MEMORY_WINDOWS
                | capability::FLUSH_GLOBAL
                | capability::ATOMIC_WRITE,
            paging: rdma::OnDemandPaging {
                rc: paging::MESSAGES | paging::WRITE | paging::RELIABLE_OPERATIONS,
                uc: paging::MESSAGES | paging::WRITE,
                ud: paging::MESSAGES,
            },
            // Every power of two from 4 KiB to 2 GiB.
            // Kernel consumers register 4 KiB pages, whatever the size of the system's.
            page_sizes: 0xffff_f000,
            max_qp: limits.max_qp,
            max_qp_wr: limits.max_qp_wr,
            max_sge: limits.max_sge,
            max_qp_rd_atom: limits.max_qp_rd_atom,
            max_cq: limits.max_cq,
            max_cqe: limits.max_cqe,
            max_mr: limits.max_mr,
            max_fast_reg_pages: settings::MAX_FAST_PAGES,
            max_mw: limits.max_mw,
            max_pd: limits.max_pd,
            max_ah: limits.max_ah,
            max_srq: limits.max_srq,
            max_srq_wr: limits.max_srq_wr,
            max_mcast_grp: settings::MAX_GROUPS,
            max_mcast_qp_attach: MAX_GROUP_MEMBERS,
            local_ca_ack_delay: ACK_DELAY,
        }
    }

    fn port(&self) -> rdma::PortAttributes {
        let link = self.link.lock();
        rdma::PortAttributes {
            is_active: link.is_active,
            max_mtu: Mtu::MAX.to_ib(),
            active_mtu: self.port.mtu().to_ib(),
            phys_mtu: self.netdev_mtu(),
            max_msg_sz: MAX_MESSAGE,
            bad_pkey_cntr: self.saturated(Counter::BadPkey),
            qkey_viol_cntr: self.saturated(Counter::BadQkey),
            speed: link.speed,
            // CAST: The settings allow no more than 1024.
            gids: self.stack.settings.max_gid as u16,
        }
    }

    fn netdev(&self) -> Option<ARef<NetDevice>> {
        self.port.netdev()
    }

    fn add_gid(self: &Arc<Self>, gid: rdma::Gid<'_>) -> Result<Self::Gid> {
        let namespace = gid.netdev.namespace().ok_or(ENODEV)?;
        let _socket = self.stack.network.listen(&namespace).inspect_err(|error| {
            let (address, netdev) = (gid.address, gid.netdev.name());
            self.reporter().log(format_args!(
                "{address} on {netdev} gets no GID: cannot bind UDP port 4791 there ({error:?})"
            ));
        })?;
        let ownership = Ownership::new(&self.stack.network, &self.port, namespace.id(), &gid)?;
        self.gids_changed();
        Ok(GidEntry {
            ownership: Some(ownership),
            device: self.clone(),
            _socket,
        })
    }

    fn answer_mad(&self, request: &[u8; rdma::MAD_SIZE], reply: &mut [u8; rdma::MAD_SIZE]) -> bool {
        self.reporter().answer_mad(request, reply)
    }

    fn unregistered(self: &Arc<Self>) {
        self.release();
    }
}
