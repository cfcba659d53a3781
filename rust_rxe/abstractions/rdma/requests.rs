// SPDX-License-Identifier: GPL-2.0

//! The work requests of kernel consumers.

use super::{
    objects::Slot,
    queue_pair::QpSlot,
    shared_queue::SrqSlot,
    *, //
};
use crate::abstractions::{
    bindings,
    memory::Span,
    to_errno, //
};
use core::{
    ptr,
    slice, //
};
use kernel::prelude::*;

/// Memory that a kernel consumer lends for one request. See [the module](super) for how long.
///
/// # Invariants
///
/// A consumer has passed `start` and `length` as a DMA address and its length.
#[derive(Clone, Copy)]
pub(crate) struct DmaBuffer {
    start: *mut u8,
    length: u32,
}

// SAFETY: The memory is reached only through `Span`, which allows for races.
unsafe impl Send for DmaBuffer {}

// SAFETY: As for `Send`.
unsafe impl Sync for DmaBuffer {}

impl DmaBuffer {
    /// The length in bytes.
    pub(crate) fn len(&self) -> u32 {
        self.length
    }

    /// The memory from `offset` on.
    pub(crate) fn at(&self, offset: usize) -> Option<Span<'_>> {
        // SAFETY: By the invariant this is the consumer's memory, lent to the device.
        unsafe { Span::new(self.start, self.length as usize, true) }.skip(offset)
    }
}

/// A scatter/gather entry.
#[derive(Clone, Copy)]
pub(crate) enum Sge {
    /// Memory named by its address, under the domain's DMA key or as inline data.
    Direct(DmaBuffer),
    /// Memory in a region.
    Keyed { address: u64, length: u32, key: u32 },
}

/// The scatter/gather list of a request.
#[derive(Clone, Copy)]
pub(crate) struct SgeList<'a> {
    entries: &'a [bindings::ib_sge],
    /// The key of direct entries, or `None` if all are.
    dma_key: Option<u32>,
}

impl SgeList<'_> {
    /// # Safety
    ///
    /// `entries` and `count` must be those of a kernel consumer's request, which lives as long as
    /// the result, and `dma_key` the `local_dma_lkey` of its domain, or `None` for inline data.
    unsafe fn new(
        entries: *const bindings::ib_sge,
        count: c_int,
        dma_key: Option<u32>,
    ) -> Result<Self> {
        let entries = match usize::try_from(count) {
            Ok(0) => &[],
            // SAFETY: By the caller's promise.
            Ok(count) if !entries.is_null() => unsafe { slice::from_raw_parts(entries, count) },
            _ => return Err(EINVAL),
        };
        Ok(Self { entries, dma_key })
    }

    /// The entries.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = Sge> + '_ {
        self.entries.iter().map(|entry| {
            let (address, length, key) = (entry.addr, entry.length, entry.lkey);
            if self.dma_key.is_some_and(|dma_key| dma_key != key) {
                return Sge::Keyed {
                    address,
                    length,
                    key,
                };
            }
            // INVARIANT: By the contract of `new`.
            let start = ptr::with_exposed_provenance_mut(address as usize);
            Sge::Direct(DmaBuffer { start, length })
        })
    }
}

/// What a send request has beside the fields that all have.
pub(crate) enum Operands<'a, P: Provider> {
    /// Nothing.
    None,
    /// A place in the peer's memory, and for an atomic operation its two values.
    Remote {
        address: u64,
        key: u32,
        compare_add: u64,
        swap: u64,
    },
    /// The destination of a datagram.
    Datagram {
        handle: &'a P::Ah,
        qp: u32,
        qkey: u32,
    },
    /// A fast registration of what has been mapped to `region`.
    Register {
        region: &'a P::Mr,
        key: u32,
        access: Access,
        address: u64,
        length: u64,
    },
}

/// A send request, named as in `struct ib_send_wr`.
pub(crate) struct SendWork<'a, P: Provider> {
    pub(crate) wr_id: u64,
    pub(crate) opcode: u32,
    pub(crate) send_flags: u32,
    /// The immediate data, or the key to invalidate, as it lies in memory.
    pub(crate) ex: [u8; 4],
    pub(crate) operands: Operands<'a, P>,
    pub(crate) sges: SgeList<'a>,
}

impl<P: Provider> SendWork<'_, P> {
    /// # Safety
    ///
    /// `raw` must be a request that a kernel consumer posts to `qp`, a queue pair of `P`, in a call
    /// that lasts as long as the result.
    unsafe fn from_raw(qp: *mut bindings::ib_qp, raw: *const bindings::ib_send_wr) -> Result<Self> {
        // SAFETY: By the caller's promise. The opcode and the kind of queue pair say which larger
        // structure the request begins, and which fields the consumer has set.
        unsafe {
            let (opcode, send_flags) = ((*raw).opcode, (*raw).send_flags as u32);
            let is_datagram = matches!((*qp).qp_type, bindings::IB_QPT_UD | bindings::IB_QPT_GSI);
            let operands = match opcode {
                bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM if is_datagram => {
                    let raw = raw.cast::<bindings::ib_ud_wr>();
                    if (*raw).ah.is_null() || (*(*raw).ah).pd != (*qp).pd {
                        return Err(EINVAL);
                    }
                    Operands::Datagram {
                        handle: Slot::get((*raw).ah),
                        qp: (*raw).remote_qpn,
                        qkey: (*raw).remote_qkey,
                    }
                }
                _ if is_datagram => Operands::None,
                bindings::IB_WR_RDMA_WRITE
                | bindings::IB_WR_RDMA_WRITE_WITH_IMM
                | bindings::IB_WR_RDMA_READ
                | bindings::IB_WR_ATOMIC_WRITE => {
                    let raw = raw.cast::<bindings::ib_rdma_wr>();
                    Operands::Remote {
                        address: (*raw).remote_addr,
                        key: (*raw).rkey,
                        compare_add: 0,
                        swap: 0,
                    }
                }
                bindings::IB_WR_ATOMIC_CMP_AND_SWP | bindings::IB_WR_ATOMIC_FETCH_AND_ADD => {
                    let raw = raw.cast::<bindings::ib_atomic_wr>();
                    let swap = if opcode == bindings::IB_WR_ATOMIC_CMP_AND_SWP {
                        (*raw).swap
                    } else {
                        0
                    };
                    Operands::Remote {
                        address: (*raw).remote_addr,
                        key: (*raw).rkey,
                        compare_add: (*raw).compare_add,
                        swap,
                    }
                }
                bindings::IB_WR_REG_MR => {
                    let raw = raw.cast::<bindings::ib_reg_wr>();
                    let mr = (*raw).mr;
                    if mr.is_null() || (*mr).device != (*qp).device {
                        return Err(EINVAL);
                    }
                    Operands::Register {
                        region: Slot::get(mr),
                        key: (*raw).key,
                        access: Access::from_bits((*raw).access as u32),
                        address: (*mr).iova,
                        length: (*mr).length,
                    }
                }
                _ => Operands::None,
            };
            let has_ex = matches!(
                opcode,
                bindings::IB_WR_SEND_WITH_IMM
                    | bindings::IB_WR_RDMA_WRITE_WITH_IMM
                    | bindings::IB_WR_SEND_WITH_INV
                    | bindings::IB_WR_LOCAL_INV
            );
            let is_local = matches!(opcode, bindings::IB_WR_REG_MR | bindings::IB_WR_LOCAL_INV);
            let dma_key = (send_flags & bindings::IB_SEND_INLINE as u32 == 0)
                .then_some((*(*qp).pd).local_dma_lkey);
            let count = if is_local { 0 } else { (*raw).num_sge };
            Ok(Self {
                wr_id: (*raw).__bindgen_anon_1.wr_id,
                opcode,
                send_flags,
                ex: if has_ex {
                    (*raw).ex.invalidate_rkey.to_ne_bytes()
                } else {
                    [0; 4]
                },
                operands,
                sges: SgeList::new(
                    if count == 0 {
                        ptr::null()
                    } else {
                        (*raw).sg_list
                    },
                    count,
                    dma_key,
                )?,
            })
        }
    }
}

/// A receive.
pub(crate) struct ReceiveWork<'a> {
    pub(crate) wr_id: u64,
    pub(crate) sges: SgeList<'a>,
}

/// Posts each request of a list, and stores the one that fails in `bad`.
///
/// # Safety
///
/// `first` and `bad` must be the arguments of a kernel consumer's call on an object of `pd`.
unsafe fn post_receives(
    pd: *mut bindings::ib_pd,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
    post: impl Fn(&ReceiveWork<'_>) -> Result,
) -> Result {
    let mut raw = first;
    while !raw.is_null() {
        // SAFETY: By the caller's promise. A posted request may complete, and be reused, at once,
        // so its link is read first.
        unsafe {
            let (wr_id, next) = ((*raw).__bindgen_anon_1.wr_id, (*raw).next);
            SgeList::new((*raw).sg_list, (*raw).num_sge, Some((*pd).local_dma_lkey))
                .and_then(|sges| post(&ReceiveWork { wr_id, sges }))
                .inspect_err(|_| bad.write(raw))?;
            raw = next;
        }
    }
    Ok(())
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn post_send<P: Provider>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    bad: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: By the contract of an operation.
    let (queue_pair, is_user) = unsafe { (&QpSlot::<P>::get(qp).value, !(*qp).uobject.is_null()) };
    // A process can have the core build a list from its own numbers, which are no DMA addresses.
    if is_user {
        let outcome = queue_pair.ring_doorbell();
        // SAFETY: By the contract of an operation.
        return to_errno(|| outcome.inspect_err(|_| unsafe { bad.write(first) }));
    }
    let mut raw = first;
    let mut outcome = Ok(());
    while !raw.is_null() && outcome.is_ok() {
        // SAFETY: By the contract of an operation; the caller is in the kernel. A posted request
        // may complete, and be reused, at once, so its link is read first.
        unsafe {
            let next = (*raw).next;
            outcome = SendWork::from_raw(qp, raw)
                .and_then(|work| queue_pair.post_send(&work))
                .inspect_err(|_| bad.write(raw));
            raw = next;
        }
    }
    // The requests have been accepted, and will be flushed if they cannot be sent.
    let _ = queue_pair.ring_doorbell();
    to_errno(|| outcome)
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn post_recv<P: Provider>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: By the contract of an operation. Processes cannot reach this one: its command is
    // not in `uverbs_cmd_mask`.
    to_errno(|| unsafe {
        let queue_pair = &QpSlot::<P>::get(qp).value;
        post_receives((*qp).pd, first, bad, |work| queue_pair.post_receive(work))
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn post_srq_recv<P: Provider>(
    srq: *mut bindings::ib_srq,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: As in `post_recv`.
    to_errno(|| unsafe {
        let queue = &SrqSlot::<P>::get(srq).value;
        post_receives((*srq).pd, first, bad, |work| queue.post(work))
    })
}
