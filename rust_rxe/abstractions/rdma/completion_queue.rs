// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    device::provider,
    events::{
        Revoker,
        WithEvents, //
    },
    objects::Slot,
    CqEvents, Provider, QpId, UserData, PORT,
};
use crate::abstractions::{
    bindings,
    compat::errno::EOPNOTSUPP,
    to_errno, //
};
use core::{
    mem::MaybeUninit,
    ptr,
    slice, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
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

/// A completion for a kernel consumer, named as in `struct ib_wc`.
#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub(crate) wr_id: u64,
    pub(crate) qp: QpId,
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
    fn to_raw(self) -> bindings::ib_wc {
        let mut flags = self.wc_flags;
        let mut raw = bindings::ib_wc {
            qp: self.qp.0,
            status: self.status,
            opcode: self.opcode,
            byte_len: self.byte_len,
            src_qp: self.src_qp,
            port_num: PORT,
            ..Default::default()
        };
        raw.__bindgen_anon_1.wr_id = self.wr_id;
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

/// The array into which a consumer polls.
pub(crate) struct Polled<'a> {
    entries: &'a mut [MaybeUninit<bindings::ib_wc>],
    count: usize,
}

impl Polled<'_> {
    /// Calls `next` until the array is full or it returns `None`.
    pub(crate) fn fill(&mut self, mut next: impl FnMut() -> Option<Completion>) {
        while let Some(entry) = self.entries.get_mut(self.count) {
            let Some(completion) = next() else { break };
            entry.write(completion.to_raw());
            self.count = self.count.saturating_add(1);
        }
    }
}

/// A completion queue.
pub(crate) trait CompletionQueue<P: Provider>: Send + Sync + Sized {
    /// Creates one for at least `entries`, and returns it with its real capacity.
    fn new(
        device: &Arc<P>,
        entries: u32,
        events: CqEvents,
        user: Option<&UserData<'_, P>>,
    ) -> Result<(Self, u32)>;

    /// Changes the capacity of a process's queue, and returns the new one.
    fn resize(&self, entries: u32, user: &UserData<'_, P>) -> Result<u32>;

    /// Hands completions to a kernel consumer. Called in any context.
    fn poll(&self, polled: &mut Polled<'_>) -> Result;

    /// Asks for an event at the next completion, or the next solicited or failed one. Says whether
    /// completions are waiting already. Called in any context.
    fn arm(&self, solicited_only: bool) -> bool;
}

pub(super) type CqSlot<P> = Slot<bindings::ib_cq, WithEvents<bindings::ib_cq, <P as Provider>::Cq>>;

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn create_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    attributes: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation. The revoker is dropped on failure, or by
        // `destroy_cq`.
        let (device, attributes, user, revoker) = unsafe {
            let udata = if bundle.is_null() {
                ptr::null_mut()
            } else {
                bindings::bundle_udata(bundle)
            };
            (
                provider((*cq).device),
                &*attributes,
                UserData::new(udata),
                Revoker::new(cq)?,
            )
        };
        if attributes.flags != 0 {
            return Err(EOPNOTSUPP.into());
        }
        let (value, capacity) = P::Cq::new(
            device,
            attributes.cqe,
            CqEvents::new(&revoker),
            user.as_ref(),
        )?;
        // SAFETY: By the contract of an operation.
        unsafe {
            (*cq).cqe = capacity as c_int;
            CqSlot::<P>::fill(cq, WithEvents { revoker, value });
        }
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn resize_user_cq<P: Provider, Size: TryInto<u32>>(
    cq: *mut bindings::ib_cq,
    entries: Size,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: By the contract of an operation.
        let (queue, user) = unsafe { (&CqSlot::<P>::get(cq).value, UserData::new(udata)) };
        let entries = entries.try_into().map_err(|_| EINVAL)?;
        let capacity = queue.resize(entries, &user.ok_or(EINVAL)?)?;
        // SAFETY: By the contract of an operation. The core reads the field for its response.
        unsafe { (&raw mut (*cq).cqe).write_volatile(capacity as c_int) };
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn poll_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    count: c_int,
    entries: *mut bindings::ib_wc,
) -> c_int {
    let Ok(count @ 1..) = usize::try_from(count) else {
        return 0;
    };
    // SAFETY: By the contract of an operation, `entries` has room for `count`.
    let (queue, entries) = unsafe {
        (
            &CqSlot::<P>::get(cq).value,
            slice::from_raw_parts_mut(entries.cast(), count),
        )
    };
    let mut polled = Polled { entries, count: 0 };
    queue
        .poll(&mut polled)
        .map_or_else(Error::to_errno, |()| polled.count as c_int)
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn req_notify_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    let solicited_only = flags.0 & bindings::IB_CQ_SOLICITED_MASK.0 == bindings::IB_CQ_SOLICITED.0;
    // SAFETY: By the contract of an operation.
    let waiting = unsafe { CqSlot::<P>::get(cq) }.value.arm(solicited_only);
    (waiting && flags.0 & bindings::IB_CQ_REPORT_MISSED_EVENTS.0 != 0).into()
}

/// Silences a kernel consumer's queue. The core cancels its polling work between this and
/// `destroy_cq`, and a later event would start that work again.
///
/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn pre_destroy_cq<P: Provider>(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { CqSlot::<P>::get(cq) }.revoker.revoke();
    0
}

/// # Safety
///
/// The contract of [an operation](super::operations).
pub(super) unsafe extern "C" fn destroy_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { CqSlot::<P>::revoke_and_destroy(cq) };
    0
}
