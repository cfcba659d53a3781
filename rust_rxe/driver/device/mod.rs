// SPDX-License-Identifier: GPL-2.0

//! A device, and what it tells the RDMA core.

mod lifecycle;

use super::{
    abi,
    context::UserContext,
    counters::Counters,
    cq::CqObject,
    memory::{
        Keys,
        RegionObject,
        WindowObject, //
    },
    network::{
        Ownership,
        PortUser, //
    },
    pd::{
        AhObject,
        PdObject, //
    },
    qp::QpObject,
    quota::Quota,
    settings,
    srq::SrqObject,
    stack::Stack,
};
use crate::abstractions::{
    compat::{
        atomic::AtomicFlag,
        lock::SpinLockIrq,
        string::CStr, //
    },
    net::{
        NamespaceId,
        NetDevice, //
    },
    rdma::{
        self,
        capability,
        paging,
        Attribute,
        Provider, //
    },
    sync::SpinLockBh,
    time::RateLimit,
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
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, Mutex,
    },
    workqueue::Work,
};
use lifecycle::Port;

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
    pub(super) ahs: Arc<Quota>,
    pub(super) regions: Arc<Quota>,
    pub(super) windows: Arc<Quota>,
    pub(super) groups: Arc<Quota>,
    /// Bytes of packets that came early.
    pub(super) held: Arc<Quota>,
    /// Bytes of packets that wait for their queue pair.
    pub(super) waiting: Arc<Quota>,
}

/// A RoCEv2 device on a network interface.
#[pin_data]
pub(crate) struct Device {
    pub(super) stack: Arc<Stack>,
    /// Orders devices by age.
    pub(super) serial: u64,
    /// The namespace of the interface.
    namespace: NamespaceId,
    pub(super) counters: Counters,
    pub(super) quotas: Quotas,
    pub(super) keys: Arc<Keys>,
    netdev_mtu: Atomic<u32>,
    has_explained_first_gid: AtomicFlag,
    /// The directory's generation when GID 0 was last looked at.
    first_gid_checked: Atomic<u32>,
    /// `None` once the device is unregistered, so that the interface can go.
    #[pin]
    netdev: SpinLockIrq<Option<ARef<NetDevice>>>,
    /// `None` once the device is removed, as the last reference to us may be dropped anywhere.
    #[pin]
    core: SpinLockBh<Option<ARef<rdma::Device>>>,
    #[pin]
    port: SpinLockBh<Port>,
    /// Held throughout registration and removal.
    #[pin]
    registration: Mutex<Option<rdma::Registration>>,
    #[pin]
    monitor: Work<Device>,
    #[pin]
    log_limit: RateLimit,
    /// A stream of bad packets must not hide other messages.
    #[pin]
    packet_log_limit: RateLimit,
}

impl Device {
    /// The port's active MTU.
    pub(super) fn mtu(&self) -> Mtu {
        Mtu::for_netdev(self.netdev_mtu.load(Relaxed)).unwrap_or(Mtu::MIN)
    }

    fn print(&self, message: fmt::Arguments<'_>) {
        let name = self.core.lock().as_ref().map(|core| core.name());
        if let Some(name) = name {
            pr_info!("{}\n", format_args!("{name}: {message}"));
        }
    }

    /// Writes a line to the kernel's log, within a rate limit. Interrupts must be on.
    pub(super) fn log(&self, message: fmt::Arguments<'_>) {
        if self.log_limit.allows() {
            self.print(message);
        }
    }

    /// As [`log`](Self::log), for a single packet.
    pub(super) fn log_packet(&self, message: fmt::Arguments<'_>) {
        if self.packet_log_limit.allows() {
            self.print(message);
        }
    }

    /// Says once that GID 0 cannot work. The core makes it from the MAC address, whether or not the
    /// interface has that address, and then fails a connection from it without asking us.
    pub(super) fn explain_first_gid(&self) {
        let stack = &self.stack;
        let generation = stack.directory.generation();
        if self.has_explained_first_gid.load(Relaxed)
            || self.first_gid_checked.xchg(generation, Relaxed) == generation
        {
            return;
        }
        let Some((0, namespace, IpAddr::V6(address))) = stack.directory.gid(self, 0) else {
            return;
        };
        if stack
            .ports
            .namespace(namespace)
            .is_none_or(|namespace| namespace.has_address(address))
        {
            return;
        }
        self.has_explained_first_gid.store(true, Relaxed);
        match stack.directory.gid(self, 1) {
            Some((index, _, other)) => self.log(format_args!(
                "GID 0 is {address}, which the interface lacks: use GID {index}, {other}"
            )),
            None => self.log(format_args!(
                "GID 0 is {address}, which the interface lacks: give it an address"
            )),
        }
    }

    fn saturated(&self, counter: Counter) -> u32 {
        u32::try_from(self.counters.get(counter)).unwrap_or(u32::MAX)
    }

    fn show_parent(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        writeln!(out, "{}", self.netdev().ok_or(fmt::Error)?.name())
    }
}

impl Provider for Device {
    type Context = UserContext;
    type Pd = PdObject;
    type Ah = AhObject;
    type Cq = CqObject;
    type Srq = SrqObject;
    type Qp = QpObject;
    type Mr = RegionObject;
    type Mw = WindowObject;
    type Gid = (Ownership, PortUser);

    const USER_ABI: (rdma::DriverId, u32) = (rdma::DriverId::Rxe, abi::VERSION);
    const DEVICE_FILES: &'static [Attribute<Self>] = &[Attribute {
        name: c"parent",
        show: Self::show_parent,
    }];
    const PORT_FILES: &'static [Attribute<Self>] = &[
        Attribute {
            name: c"netdev_mtu",
            show: |device, out| writeln!(out, "{}", device.netdev_mtu.load(Relaxed)),
        },
        Attribute {
            name: c"max_payload",
            show: |device, out| {
                writeln!(
                    out,
                    "{}",
                    mtu::payload_room(device.netdev_mtu.load(Relaxed))
                )
            },
        },
    ];

    fn counter_names() -> impl ExactSizeIterator<Item = &'static CStr> {
        Counter::ALL.into_iter().map(Counter::name)
    }

    fn counters(&self) -> impl Iterator<Item = u64> {
        Counter::ALL
            .into_iter()
            .map(|counter| self.counters.get(counter))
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
            max_qp_wr: settings::MAX_REQUESTS,
            max_sge: limits.max_sge,
            max_qp_rd_atom: limits.max_qp_rd_atom,
            max_cq: limits.max_cq,
            max_cqe: settings::MAX_COMPLETIONS,
            max_mr: limits.max_mr,
            max_fast_reg_pages: settings::MAX_FAST_PAGES,
            max_mw: limits.max_mw,
            max_pd: limits.max_pd,
            max_ah: limits.max_ah,
            max_srq: limits.max_srq,
            max_mcast_grp: settings::MAX_GROUPS,
            max_mcast_qp_attach: settings::MAX_GROUP_MEMBERS,
            local_ca_ack_delay: ACK_DELAY,
        }
    }

    fn port(&self) -> rdma::PortAttributes {
        let port = self.port.lock();
        rdma::PortAttributes {
            is_active: port.is_active,
            max_mtu: Mtu::MAX.to_ib(),
            active_mtu: self.mtu().to_ib(),
            phys_mtu: self.netdev_mtu.load(Relaxed),
            max_msg_sz: MAX_MESSAGE,
            bad_pkey_cntr: self.saturated(Counter::BadPkey),
            qkey_viol_cntr: self.saturated(Counter::BadQkey),
            speed: port.speed,
            // CAST: The settings allow no more than 1024.
            gids: self.stack.settings.max_gid as u16,
        }
    }

    fn netdev(&self) -> Option<ARef<NetDevice>> {
        self.netdev.lock().clone()
    }

    fn add_gid(self: &Arc<Self>, gid: rdma::Gid<'_>) -> Result<Self::Gid> {
        let namespace = gid.netdev.namespace().ok_or(ENODEV)?;
        let port = self.stack.ports.open(&namespace).inspect_err(|error| {
            let (address, netdev) = (gid.address, gid.netdev.name());
            self.log(format_args!(
                "{address} on {netdev} gets no GID: cannot bind UDP port 4791 there ({error:?})"
            ));
        })?;
        Ok((Ownership::new(self, namespace.id(), &gid)?, port))
    }

    fn answer_mad(&self, request: &[u8; rdma::MAD_SIZE], reply: &mut [u8; rdma::MAD_SIZE]) -> bool {
        self.counters.answer(request, reply)
    }

    fn unregistered(self: &Arc<Self>) {
        self.release();
    }
}
