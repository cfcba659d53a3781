// SPDX-License-Identifier: GPL-2.0

//! The path between queue pairs and the network.

mod directory;
mod echoes;
mod groups;
mod intake;
mod port;
mod receive;
mod recipient;
mod throttle;
mod transmit;

pub(crate) use directory::{
    Endpoint,
    Ownership, //
};
pub(crate) use groups::MAX_GROUP_MEMBERS;
pub(crate) use port::Port;
pub(crate) use transmit::{
    has_congestion_mark,
    Egress,
    Frame,
    Rooms,
    Transmitter, //
};

use crate::abstractions::{
    compat::Parameters,
    crc32_le,
    net::{
        Namespace,
        PortUser,
        Ports, //
    }, //
};
use crate::driver::prelude::*;
use crate::wire::{
    icrc::Crc32,
    Mtu, //
};
use directory::Directory;
use echoes::Echoes;
use groups::Groups;
use intake::Listener;

/// Room for the longest packet: a payload, and more than any transport headers and the ICRC.
const SCRATCH_SIZE: usize = Mtu::MAX.bytes() as usize + 128;

/// What all devices share, as they can share an address.
#[pin_data]
pub(crate) struct Network {
    options: &'static Parameters,
    pub(crate) ports: Arc<Ports>,
    #[pin]
    pub(crate) directory: Directory,
    #[pin]
    pub(crate) groups: Groups,
    #[pin]
    echoes: Echoes,
    /// Room for a received packet that is not contiguous.
    scratch: PerCpu<Pin<KBox<SpinLockBh<KVec<u8>>>>>,
}

impl Network {
    pub(crate) fn new(options: &'static Parameters, ports: Arc<Ports>) -> Result<Arc<Self>> {
        let scratch = || {
            let bytes = KVec::from_elem(0, SCRATCH_SIZE, GFP_KERNEL)?;
            KBox::pin_init(new_spinlock_bh!(bytes), GFP_KERNEL)
        };
        let network = try_pin_init!(Self {
            options,
            ports,
            directory <- Directory::new(),
            groups <- Groups::new(),
            echoes <- Echoes::new(),
            scratch: PerCpu::new(scratch)?,
        });
        Arc::pin_init(network, GFP_KERNEL)
    }

    /// Keeps the RoCEv2 UDP port open in `namespace`.
    pub(crate) fn listen(self: &Arc<Self>, namespace: &Namespace) -> Result<PortUser> {
        self.ports.open(namespace, || Listener::new(self.clone()))
    }
}

/// The kernel's CRC-32, which uses the CPU's carry-less multiplication where it can.
struct KernelCrc;

impl Crc32 for KernelCrc {
    #[inline]
    fn update(crc: u32, data: &[u8]) -> u32 {
        crc32_le(crc, data)
    }
}
