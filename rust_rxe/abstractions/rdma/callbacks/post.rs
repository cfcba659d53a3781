// SPDX-License-Identifier: GPL-2.0

//! Posting work requests.

use super::{
    mr::MrSlot,
    objects::AhSlot,
    qp::QpSlot,
    srq::SrqSlot, //
};
use crate::abstractions::{
    bindings,
    rdma::{
        access::Access,
        consumer::{
            Operands,
            Posted,
            Registration,
            Request,
            SendWork,
            Usage, //
        },
        provider::{
            Provider,
            QueuePair, //
        },
    },
    to_errno, //
};
use core::slice;
use kernel::prelude::*;

/// The list of a request, and the length of its buffers.
///
/// # Safety
///
/// `entries` and `count` must be those of a kernel consumer's request that lives for `'a`.
unsafe fn list<'a>(
    entries: *const bindings::ib_sge,
    count: c_int,
) -> Result<(&'a [bindings::ib_sge], u64)> {
    let sges = match usize::try_from(count) {
        Ok(0) => &[],
        // SAFETY: By the caller's promise.
        Ok(count) if !entries.is_null() => unsafe { slice::from_raw_parts(entries, count) },
        _ => return Err(EINVAL),
    };
    Ok((sges, sges.iter().map(|sge| u64::from(sge.length)).sum()))
}

/// # Safety
///
/// `raw` must be a request that a kernel consumer posts to `qp`, a queue pair of `P`, in a call that
/// lasts for `'a`.
unsafe fn read_send<'a, P: Provider>(
    qp: *mut bindings::ib_qp,
    raw: *const bindings::ib_send_wr,
) -> Result<(Request<SendWork>, &'a [bindings::ib_sge])> {
    // SAFETY: By the caller's promise. The opcode and the kind of queue pair say which larger
    // structure the request begins, and which fields the consumer has set.
    unsafe {
        let (opcode, send_flags) = ((*raw).opcode, (*raw).send_flags as u32);
        let mut registers = None;
        let is_datagram = matches!((*qp).qp_type, bindings::IB_QPT_UD | bindings::IB_QPT_GSI);
        let operands = match opcode {
            bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM if is_datagram => {
                let raw = raw.cast::<bindings::ib_ud_wr>();
                if (*raw).ah.is_null() || (*(*raw).ah).pd != (*qp).pd {
                    return Err(EINVAL);
                }
                Operands::Datagram {
                    address: AhSlot::<P>::get((*raw).ah).0,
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
                Operands::Remote((*raw).remote_addr, (*raw).rkey, [0; 2])
            }
            bindings::IB_WR_ATOMIC_CMP_AND_SWP | bindings::IB_WR_ATOMIC_FETCH_AND_ADD => {
                let raw = raw.cast::<bindings::ib_atomic_wr>();
                let swap = if opcode == bindings::IB_WR_ATOMIC_CMP_AND_SWP {
                    (*raw).swap
                } else {
                    0
                };
                Operands::Remote((*raw).remote_addr, (*raw).rkey, [(*raw).compare_add, swap])
            }
            bindings::IB_WR_REG_MR => {
                let raw = raw.cast::<bindings::ib_reg_wr>();
                let mr = (*raw).mr;
                if mr.is_null() || (*mr).device != (*qp).device {
                    return Err(EINVAL);
                }
                let (mr_key, pages) = MrSlot::<P>::get(mr).1.as_ref().ok_or(EINVAL)?.parts();
                let (key, access) = ((*raw).key, Access::from_bits((*raw).access as u32));
                let is_writable = access.intersects(Access::ANY_WRITE);
                let terms = pages.terms(key, is_writable);
                registers = Some((pages, terms));
                Operands::Register(Registration {
                    mr_key,
                    key,
                    access,
                    address: (*mr).iova,
                    length: (*mr).length,
                })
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
        let ex = if has_ex { (*raw).ex.invalidate_rkey } else { 0 };
        let (sges, length) = if is_local || (*raw).num_sge == 0 {
            (&[][..], 0)
        } else {
            list((*raw).sg_list, (*raw).num_sge)?
        };
        let request = Request {
            wr_id: (*raw).__bindgen_anon_1.wr_id,
            work: SendWork {
                opcode,
                send_flags,
                ex: ex.to_ne_bytes(),
                operands,
                length,
            },
            usage: match opcode {
                _ if send_flags & bindings::IB_SEND_INLINE as u32 != 0 => Usage::Inline,
                bindings::IB_WR_RDMA_READ
                | bindings::IB_WR_ATOMIC_CMP_AND_SWP
                | bindings::IB_WR_ATOMIC_FETCH_AND_ADD => Usage::Written,
                _ => Usage::Read,
            },
            length,
            registers,
            invalidates: (opcode == bindings::IB_WR_LOCAL_INV).then_some(ex),
        };
        Ok((request, sges))
    }
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn post_send<P: Provider>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    bad: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: By the contract of an operation.
    let (value, attached) = &unsafe { QpSlot::<P>::get(qp) }.value;
    // A process can have the core build a list from its own numbers, which are no DMA addresses.
    let Some(posted) = attached.as_ref().and_then(|queues| queues.0.send.posted()) else {
        // SAFETY: By the contract of an operation.
        let blame_first = |_: &Error| unsafe { bad.write(first) };
        return to_errno(|| value.ring_doorbell().inspect_err(blame_first));
    };
    let mut raw = first;
    let mut outcome = Ok(());
    while !raw.is_null() && outcome.is_ok() {
        // SAFETY: By the contract of an operation; the caller is in the kernel. A posted request
        // may complete, and be reused, at once, so its link is read first.
        unsafe {
            let next = (*raw).next;
            outcome = read_send::<P>(qp, raw)
                .and_then(|(request, sges)| {
                    value
                        .check_send(&request.work)
                        .and_then(|()| posted.post(request, sges))
                })
                .inspect_err(|_| bad.write(raw));
            raw = next;
        }
    }
    // The requests have been accepted, and will be flushed if they cannot be sent.
    let _ = value.ring_doorbell();
    to_errno(|| outcome)
}

/// Posts each request of the list at `next`, which it leaves at the one that fails. A process's
/// object has no `queue`, and its numbers are no DMA addresses.
///
/// # Safety
///
/// `next` must be the list of a call on the object that has `queue`.
unsafe fn post_receives(
    queue: Option<&Posted<()>>,
    next: &mut *const bindings::ib_recv_wr,
) -> Result {
    let queue = queue.ok_or(EINVAL)?;
    while !next.is_null() {
        // SAFETY: By the caller's promise. A posted request may complete, and be reused, at once,
        // so its link is read first.
        unsafe {
            let (raw, after) = (*next, (**next).next);
            let (sges, length) = list((*raw).sg_list, (*raw).num_sge)?;
            let wr_id = (*raw).__bindgen_anon_1.wr_id;
            let request = Request {
                wr_id,
                work: (),
                usage: Usage::Written,
                length,
                registers: None,
                invalidates: None,
            };
            queue.post(request, sges)?;
            *next = after;
        }
    }
    Ok(())
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn post_recv<P: Provider>(
    qp: *mut bindings::ib_qp,
    mut next: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe {
        let (value, attached) = &QpSlot::<P>::get(qp).value;
        let queue = attached
            .as_ref()
            .and_then(|queues| queues.0.receive.posted());
        // What has been posted is lent, whatever the driver goes on to say.
        let mut posted = None;
        let said = value.post_receives(|| *posted.insert(post_receives(queue, &mut next)));
        posted.unwrap_or(said).inspect_err(|_| bad.write(next))
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn post_srq_recv<P: Provider>(
    srq: *mut bindings::ib_srq,
    mut next: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: By the contract of an operation.
    to_errno(|| unsafe {
        let (_, queue) = &SrqSlot::<P>::get(srq).value;
        post_receives(queue.as_deref(), &mut next).inspect_err(|_| bad.write(next))
    })
}
