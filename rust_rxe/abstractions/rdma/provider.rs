// SPDX-License-Identifier: GPL-2.0

//! What a driver implements: one trait for its device, and one for each kind of object.
//!
//! The core is offered an optional operation only if the driver has it.

use super::{
    access::Access,
    address::{
        Address,
        Gid, //
    },
    attributes::{
        DeviceAttributes,
        Extensions,
        PortAttributes,
        SrqAttributes, //
    },
    consumer::{
        FastPages,
        KernelCq,
        KernelQueues,
        Posted,
        SendWork, //
    },
    device::Device,
    events::{
        CqEvents,
        QpEvents,
        SrqEvents, //
    },
    qp_attributes::{
        Details,
        QpAttributes,
        QpCapacity,
        QpMask,
        QpStatus,
        QpType, //
    },
    user::{
        Reply,
        UserData, //
    },
};
use crate::abstractions::{
    bindings,
    compat::{
        errno::EOPNOTSUPP,
        string::CStr, //
    },
    memory::MappingRequest,
    net::NetDevice, //
};
use core::{
    fmt,
    net::IpAddr,
    num::NonZeroU32, //
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    },
};

/// The driver's part of a process's command, or `None` if the caller is in the kernel.
pub(crate) type User<'a, P> = Option<&'a UserData<'a, <P as Provider>::Context>>;

pub(super) type Show<P> = fn(&P, &mut dyn fmt::Write) -> fmt::Result;

/// A read-only file in sysfs.
pub(crate) struct Attribute<P> {
    /// Its name.
    pub(crate) name: &'static CStr,
    /// Writes its contents.
    pub(crate) show: Show<P>,
}

/// The size of a management datagram.
pub(crate) const MAD_SIZE: usize = size_of::<bindings::ib_mad>();

/// The number of a set of counters, as `rdma statistic qp` shows it.
pub(crate) type CounterSetId = NonZeroU32;

/// The user-space provider that drives a device.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum DriverId {
    /// rdma-core's `rxe` provider.
    Rxe = bindings::RDMA_DRIVER_RXE,
}

/// A driver's device.
#[vtable]
pub(crate) trait Provider: Send + Sync + Sized + 'static {
    /// A process's handle on the device.
    type Context: Context<Self>;
    /// A protection domain.
    type Pd: ProtectionDomain<Self>;
    /// An address handle.
    type Ah: AddressHandle<Self>;
    /// A completion queue.
    type Cq: CompletionQueue<Self>;
    /// An XRC domain.
    type Xrcd: XrcDomain<Self>;
    /// A shared receive queue.
    type Srq: SharedQueue<Self>;
    /// A queue pair.
    type Qp: QueuePair<Self>;
    /// A memory region.
    type Mr: MemoryRegion<Self>;
    /// A memory window.
    type Mw: MemoryWindow<Self>;
    /// Memory of the device.
    type Dm: DeviceMemory<Self>;
    /// Kept for as long as a GID is in the table. It may be dropped under the RTNL lock.
    type Gid: Send + Sync;

    /// The user-space provider, and the version of its ABI.
    const USER_ABI: (DriverId, u32);
    /// The version that it shows as `fw_ver`.
    const FIRMWARE: [u16; 3];
    /// The device's files in sysfs.
    const DEVICE_FILES: &'static [Attribute<Self>];
    /// The port's files in sysfs.
    const PORT_FILES: &'static [Attribute<Self>];

    /// The names of the port's counters.
    fn counter_names() -> impl ExactSizeIterator<Item = &'static CStr>;

    /// The values of the port's counters, in the order of their names.
    fn counters(&self) -> impl Iterator<Item = u64>;

    /// Makes a set of those counters, to which queue pairs can be bound. What it counts must be left
    /// out of [`counters`](Self::counters) for good, since the core adds the two.
    fn add_counter_set(&self) -> Result<CounterSetId>;

    /// The values of a set, unless it has been removed.
    fn counter_set(&self, set: CounterSetId) -> Option<impl Iterator<Item = u64>>;

    /// Removes a set to which no queue pair is bound.
    fn remove_counter_set(&self, set: CounterSetId);

    /// The device's limits.
    fn attributes(&self) -> DeviceAttributes;

    /// The state of the port.
    fn port(&self) -> PortAttributes;

    /// The interface under the port. Must not sleep.
    fn netdev(&self) -> Option<ARef<NetDevice>>;

    /// Takes note of a new GID. May be called under the RTNL lock.
    fn add_gid(self: &Arc<Self>, gid: Gid<'_>) -> Result<Self::Gid>;

    /// Sees every incoming management datagram, and says whether it has written a reply.
    fn answer_mad(&self, _request: &[u8; MAD_SIZE], _reply: &mut [u8; MAD_SIZE]) -> bool {
        false
    }

    /// The last call, after the device was unregistered, by anyone, or failed to register.
    fn unregistered(self: &Arc<Self>);
}

/// A process's handle on a device.
pub(crate) trait Context<P: Provider>: Send + Sync + Sized {
    /// Opens the device.
    fn new(device: &Arc<P>, user: &UserData<'_, ()>) -> Result<Self>;

    /// Tells a process that has been handed the context's file what it needs to use it.
    fn describe(&self, reply: Reply<'_>) -> Result;

    /// What it is told of `device` beyond [`Provider::attributes`].
    fn extensions(&self, device: &P) -> Extensions;

    /// Serves an `mmap` of the device's file. The mapping may outlive the context and the module.
    fn map(&self, request: MappingRequest<'_>) -> Result;
}

/// A protection domain.
pub(crate) trait ProtectionDomain<P: Provider>: Send + Sync + Sized {
    /// Creates one, for a process or for the kernel.
    fn new(device: &Arc<P>) -> Result<Self>;
}

/// An address handle. For a kernel caller, creating and dropping it must not sleep, and may happen
/// with interrupts off.
pub(crate) trait AddressHandle<P: Provider>: Send + Sync + Sized {
    /// Creates one.
    fn new(pd: &P::Pd, address: Address, user: User<'_, P>) -> Result<Self>;
}

/// What a new completion queue is to be.
pub(crate) struct CqInit {
    pub(crate) entries: u32,
    /// As in `struct ib_cq_init_attr`.
    pub(crate) flags: u32,
    /// Where a kernel consumer's completions go. The driver gives it its size.
    pub(crate) kernel_cq: Option<Arc<KernelCq>>,
    pub(crate) events: CqEvents,
}

/// A completion queue.
#[vtable]
pub(crate) trait CompletionQueue<P: Provider>: Send + Sync + Sized {
    /// Creates one of at least the size asked for, and returns it with its real capacity.
    fn new(device: &Arc<P>, init: CqInit, user: User<'_, P>) -> Result<(Self, u32)>;

    /// Asks for an event at the next completion, or the next solicited or failed one. Called in any
    /// context.
    fn arm(&self, solicited_only: bool);

    /// Has each event wait for `count` completions, but no longer than `period_us`.
    fn moderate(&self, _count: u16, _period_us: u16) -> Result {
        Err(EOPNOTSUPP.into())
    }

    /// Changes the capacity of a process's queue, and returns the new one.
    fn resize(&self, _entries: u32, _user: &UserData<'_, P::Context>) -> Result<u32> {
        Err(EOPNOTSUPP.into())
    }
}

/// An XRC domain. It may outlive the context that creates it.
pub(crate) trait XrcDomain<P: Provider>: Send + Sync + Sized {
    /// Creates one.
    fn new(device: &Arc<P>, user: User<'_, P>) -> Result<Self>;
}

/// What a new shared receive queue is to be.
pub(crate) struct SrqInit<'a, P: Provider> {
    /// Its domain and its completion queue, if it is for XRC.
    pub(crate) xrc: Option<(&'a P::Xrcd, &'a P::Cq)>,
    pub(crate) wanted: SrqAttributes,
    /// Where a kernel consumer's receives go. The driver gives it its size.
    pub(crate) kernel_queue: Option<Arc<Posted<()>>>,
    pub(crate) events: SrqEvents,
}

/// A shared receive queue.
#[vtable]
pub(crate) trait SharedQueue<P: Provider>: Send + Sync + Sized {
    /// Creates one of at least the size asked for.
    fn new(pd: &P::Pd, init: SrqInit<'_, P>, user: User<'_, P>) -> Result<Self>;

    /// Its number, if it is for XRC.
    fn number(&self) -> Option<u32>;

    /// Its real size, and its limit.
    fn attributes(&self) -> SrqAttributes;

    /// Changes its size, its limit, or both.
    fn modify(&self, _max_wr: Option<u32>, _limit: Option<u32>, _user: User<'_, P>) -> Result {
        Err(EOPNOTSUPP.into())
    }
}

/// What a new queue pair is to be. Some kinds do without a domain or completion queues.
pub(crate) struct QpInit<'a, P: Provider> {
    /// Its kind, or the `enum ib_qp_type` of another.
    pub(crate) kind: core::result::Result<QpType, u32>,
    pub(crate) create_flags: u32,
    pub(crate) pd: Option<&'a P::Pd>,
    /// The domain of an XRC target. That belongs to no process, so it comes with no `user`.
    pub(crate) xrcd: Option<&'a P::Xrcd>,
    pub(crate) send_cq: Option<&'a P::Cq>,
    pub(crate) recv_cq: Option<&'a P::Cq>,
    pub(crate) srq: Option<&'a P::Srq>,
    pub(crate) capacity: QpCapacity,
    /// Every send request makes a completion.
    pub(crate) signal_all: bool,
    /// Where a kernel consumer's requests go. The driver gives them their sizes.
    pub(crate) kernel_queues: Option<KernelQueues>,
    pub(crate) events: QpEvents,
}

/// A queue pair.
#[vtable]
pub(crate) trait QueuePair<P: Provider>: Send + Sync + Sized {
    /// Creates one, with queues of at least the sizes asked for.
    fn new(init: QpInit<'_, P>, user: User<'_, P>) -> Result<Self>;

    /// Its number.
    fn number(&self) -> u32;

    /// The real sizes of its queues.
    fn capacity(&self) -> QpCapacity;

    /// Changes its state and attributes. Calls may be concurrent. After a reset, a kernel
    /// consumer's queues are emptied.
    fn modify(&self, changes: &QpAttributes, mask: QpMask) -> Result;

    /// Its state and attributes.
    fn query(&self) -> Result<QpStatus>;

    /// Says whether a kernel consumer's send request may be queued. Called in any context.
    fn check_send(&self, work: &SendWork) -> Result;

    /// Starts on what is in the send queue. Called in any context after each list of requests,
    /// and for a process when it has written some to its ring.
    fn ring_doorbell(&self) -> Result;

    /// Calls `post`, if a kernel consumer may post receives now. Called in any context.
    fn post_receives(&self, post: impl FnOnce() -> Result) -> Result;

    /// Counts its packets and errors in `set` from now on, or else in the port's own counters.
    fn bind_counters(&self, set: Option<CounterSetId>);

    /// Describes it.
    fn describe(&self, _details: &mut Details<'_>) -> Result {
        Err(EOPNOTSUPP.into())
    }

    /// Adds it to a multicast group.
    fn attach(&self, _group: IpAddr) -> Result {
        Err(EOPNOTSUPP.into())
    }

    /// Takes it out of a multicast group.
    fn detach(&self, _group: IpAddr) -> Result {
        Err(EOPNOTSUPP.into())
    }
}

/// What a process expects to do with memory that is paged on demand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Advice {
    /// Read it.
    Read,
    /// Write it.
    Write,
    /// Use what is present already, without faulting.
    NoFault,
}

/// A process's request to register memory.
pub(crate) struct UserRegion {
    /// Where the memory is in the process, the dma-buf or the device memory.
    pub(crate) start: u64,
    pub(crate) length: u64,
    /// The address by which requests will name its first byte.
    pub(crate) address: u64,
    pub(crate) access: Access,
}

/// A process's request to register a region again.
pub(crate) struct RegionChanges {
    /// Where other memory for it is in the process.
    pub(crate) start: Option<u64>,
    /// Its length from now on.
    pub(crate) length: u64,
    /// The address by which requests will name its first byte.
    pub(crate) address: u64,
    pub(crate) access: Option<Access>,
}

/// A memory region.
#[vtable]
pub(crate) trait MemoryRegion<P: Provider>: Send + Sync + Sized {
    /// Creates the region that stands for a domain's DMA addresses. Its own key is not used.
    fn for_dma(pd: &P::Pd, access: Access) -> Result<Self>;

    /// Registers memory of the current process.
    fn for_user(pd: &P::Pd, request: &UserRegion, device: &Device) -> Result<Self>;

    /// Registers a part of the dma-buf that the current process has as `descriptor`.
    fn for_dma_buf(
        context: &P::Context,
        pd: &P::Pd,
        request: &UserRegion,
        descriptor: i32,
        device: &Device,
    ) -> Result<Self>;

    /// Registers a part of `memory`. The core has checked that it is one, and zero-based.
    fn for_device_memory(pd: &P::Pd, request: &UserRegion, memory: &P::Dm) -> Result<Self>;

    /// Moves it to `pd`, which may be its own, and makes `changes`, or else changes nothing. Its
    /// key stays. No other verb on it is in progress.
    fn reregister(
        &self,
        context: &P::Context,
        pd: &P::Pd,
        changes: &RegionChanges,
        device: &Device,
    ) -> Result;

    /// Its local and remote key. The upper 24 bits must be its own, and not zero.
    fn key(&self) -> u32;

    /// Ends all access to it, or refuses. On success it is dropped next.
    fn deregister(&self) -> Result;

    /// Creates a region for fast registration of `pages`.
    fn for_fast_registration(_pd: &P::Pd, _pages: Arc<FastPages>) -> Result<Self> {
        Err(EOPNOTSUPP.into())
    }

    /// Takes advice about `length` bytes at `address` of the region with `key`.
    fn advise(_pd: &P::Pd, _advice: Advice, _key: u32, _address: u64, _length: u32) -> Result {
        Err(EOPNOTSUPP.into())
    }
}

/// Memory of the device. The core keeps it while a region lies in it.
pub(crate) trait DeviceMemory<P: Provider>: Send + Sync + Sized {
    /// Allocates `length` bytes, aligned to two to the power of `log_alignment`.
    fn new(device: &Arc<P>, context: &P::Context, length: u64, log_alignment: u32) -> Result<Self>;

    /// Tells a process how to reach it.
    fn describe(&self, reply: Reply<'_>) -> Result;
}

/// A memory window.
pub(crate) trait MemoryWindow<P: Provider>: Send + Sync + Sized {
    /// Creates one of type 1, or else of type 2.
    fn new(pd: &P::Pd, is_type_1: bool) -> Result<Self>;

    /// Its first key.
    fn key(&self) -> u32;
}
