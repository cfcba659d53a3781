// SPDX-License-Identifier: GPL-2.0

//! A kernel consumer's completions.

use super::fifo::Fifo;
use crate::abstractions::{
    bindings,
    compat::lock::{
        new_spinlock_irq,
        SpinLockIrq, //
    },
    rdma::PORT, //
};
use core::mem::{
    self,
    MaybeUninit, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        Arc, //
    },
};

/// The opcode of the completion of a fast registration, which only the kernel has.
pub(crate) const WC_REG_MR: u32 = bindings::IB_WC_REG_MR;

/// How a datagram travelled.
#[derive(Clone, Copy)]
pub(crate) struct Network {
    /// Over IPv4, or else IPv6.
    pub(crate) is_ipv4: bool,
    /// Over this VLAN.
    pub(crate) vlan: Option<u16>,
}

/// What a driver says of a kernel consumer's request, named as in `struct ib_wc`.
#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub(crate) status: u32,
    pub(crate) opcode: u32,
    pub(crate) byte_len: u32,
    pub(crate) wc_flags: u32,
    /// The immediate data, or the invalidated key, as it lies in memory.
    pub(crate) ex: [u8; 4],
    pub(crate) src_qp: u32,
    pub(crate) network: Option<Network>,
}

impl Completion {
    fn to_raw(self, wr_id: u64, qp: *mut bindings::ib_qp) -> bindings::ib_wc {
        let mut flags = self.wc_flags;
        let mut raw = bindings::ib_wc {
            qp,
            status: self.status,
            opcode: self.opcode,
            byte_len: self.byte_len,
            src_qp: self.src_qp,
            port_num: PORT,
            ..Default::default()
        };
        raw.__bindgen_anon_1.wr_id = wr_id;
        raw.ex.invalidate_rkey = u32::from_ne_bytes(self.ex);
        if let Some(network) = self.network {
            flags |= bindings::IB_WC_WITH_NETWORK_HDR_TYPE;
            let kind = if network.is_ipv4 {
                bindings::RDMA_NETWORK_IPV4
            } else {
                bindings::RDMA_NETWORK_IPV6
            };
            raw.network_hdr_type = kind as u8;
            if let Some(vlan) = network.vlan {
                flags |= bindings::IB_WC_WITH_VLAN;
                raw.vlan_id = vlan;
            }
        }
        raw.wc_flags = flags as c_int;
        raw
    }
}

/// A completion, for a request that was posted to `qp` with `wr_id`.
pub(super) struct Entry {
    pub(super) wr_id: u64,
    pub(super) qp: *mut bindings::ib_qp,
    pub(super) completion: Completion,
}

// SAFETY: Rust never reads through the pointer.
unsafe impl Send for Entry {}

/// The completions that a kernel consumer has yet to poll. Works in any context.
#[pin_data]
pub(crate) struct KernelCq {
    #[pin]
    entries: SpinLockIrq<Fifo<Entry>>,
    is_in_use: Atomic<u32>,
}

impl KernelCq {
    pub(in crate::abstractions::rdma) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { entries <- new_spinlock_irq!(Fifo::default()), is_in_use: Atomic::new(0) }),
            GFP_KERNEL_ACCOUNT,
        )
    }

    /// Empties it, and gives it room for `capacity`. Sleeps.
    pub(crate) fn allocate(&self, capacity: u32) -> Result {
        let mut entries = Fifo::new(capacity)?;
        mem::swap(&mut *self.entries.lock(), &mut entries);
        Ok(())
    }

    /// Whether the consumer has polled them all.
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.lock().len() == 0
    }

    /// How many it has yet to poll.
    pub(crate) fn unpolled(&self) -> u32 {
        // CAST: The capacity was a `u32`.
        self.entries.lock().len() as u32
    }

    pub(super) fn push(&self, entry: Entry) -> Option<()> {
        self.is_in_use.store(1, Release);
        self.entries.lock().push(entry)
    }

    /// Whether a request has ever completed on it, which shows that the core has finished it.
    pub(in crate::abstractions::rdma) fn is_in_use(&self) -> bool {
        self.is_in_use.load(Acquire) != 0
    }

    /// Moves completions to `room`, and returns how many.
    pub(in crate::abstractions::rdma) fn poll(
        &self,
        room: &mut [MaybeUninit<bindings::ib_wc>],
    ) -> usize {
        let mut entries = self.entries.lock();
        let count = room.len().min(entries.len());
        for place in room.iter_mut().take(count) {
            if let Some(entry) = entries.pop() {
                place.write(entry.completion.to_raw(entry.wr_id, entry.qp));
            }
        }
        count
    }

    /// Drops the completions that point to `qp`.
    pub(super) fn purge(&self, qp: *mut bindings::ib_qp) {
        let mut entries = self.entries.lock();
        for _ in 0..entries.len() {
            if let Some(other) = entries.pop().filter(|entry| entry.qp != qp) {
                entries.push(other);
            }
        }
    }
}
