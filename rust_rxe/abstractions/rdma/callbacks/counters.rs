// SPDX-License-Identifier: GPL-2.0

//! The port's counters, and the sets of them to which queue pairs are bound.
//!
//! The core's `rdma_counter` holds only the number of the driver's set: some kernels still ask for
//! its values after `counter_dealloc`.

use super::{
    allocation::{
        private,
        provider,
        unless_released, //
    },
    qp::QpSlot, //
};
use crate::abstractions::{
    bindings,
    rdma::provider::{
        CounterSetId,
        Provider,
        QueuePair, //
    },
    to_errno, //
};
use core::ptr;
use kernel::prelude::*;

/// Stores `values`, and returns how many `stats` has room for.
///
/// # Safety
///
/// `stats` must be from [`alloc_hw_port_stats`], and locked by the core.
unsafe fn store(stats: *mut bindings::rdma_hw_stats, values: impl Iterator<Item = u64>) -> c_int {
    // SAFETY: By the caller's promise, it ends with `num_counters` values.
    unsafe {
        let (first, count) = (
            (&raw mut (*stats).value).cast::<u64>(),
            (*stats).num_counters,
        );
        for (index, value) in values.take(count as usize).enumerate() {
            first.add(index).write_volatile(value);
        }
        count
    }
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn alloc_hw_port_stats<P: Provider>(
    device: *mut bindings::ib_device,
    _: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the contract of an operation.
    let names = &unsafe { private::<P>(device) }.counters;
    // SAFETY: The core reads the names only while the device is registered. A lifespan of zero
    // makes it ask for fresh values each time.
    unsafe { bindings::rdma_alloc_hw_stats_struct(names.as_ptr(), names.len() as c_int, 0) }
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn get_hw_stats<P: Provider>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    _: u32,
    _: c_int,
) -> c_int {
    // SAFETY: By the contract of an operation.
    unsafe { store(stats, provider::<P>(device).counters()) }
}

/// The core calls this without looking whether it is there.
pub(super) extern "C" fn counter_init(_: *mut bindings::rdma_counter) {}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn counter_alloc_stats<P: Provider>(
    counter: *mut bindings::rdma_counter,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the contract of an operation.
    unsafe { alloc_hw_port_stats::<P>((*counter).device, (*counter).port) }
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn counter_bind_qp<P: Provider>(
    counter: *mut bindings::rdma_counter,
    qp: *mut bindings::ib_qp,
    _: u32,
) -> c_int {
    // SAFETY: By the contract of an operation. The core locks the counter, and the lock of
    // `unless_released` keeps out a binding of the same QP to another, which the core does not.
    to_errno(|| unsafe {
        unless_released((*qp).device, |provider: &P| {
            if !(*qp).counter.is_null() {
                return Err(EINVAL);
            }
            let set = match CounterSetId::new((*counter).id) {
                Some(set) => set,
                None => {
                    let set = provider.add_counter_set()?;
                    (*counter).id = set.get();
                    set
                }
            };
            QpSlot::<P>::get(qp).value.0.bind_counters(Some(set));
            (&raw mut (*qp).counter).write_volatile(counter);
            Ok(())
        })
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn counter_unbind_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    _: u32,
) -> c_int {
    // SAFETY: By the contract of an operation. Only this call and `counter_bind_qp` write the
    // field, under the lock of `unless_released`.
    to_errno(|| unsafe {
        unless_released((*qp).device, |_: &P| {
            if (*qp).counter.is_null() {
                return Err(EINVAL);
            }
            QpSlot::<P>::get(qp).value.0.bind_counters(None);
            (&raw mut (*qp).counter).write_volatile(ptr::null_mut());
            Ok(())
        })
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn counter_update_stats<P: Provider>(
    counter: *mut bindings::rdma_counter,
) -> c_int {
    // SAFETY: By the contract of an operation. Its `stats` are from `counter_alloc_stats`.
    to_errno(|| unsafe {
        let set = CounterSetId::new((*counter).id);
        let values = set.and_then(|set| provider::<P>((*counter).device).counter_set(set));
        store((*counter).stats, values.ok_or(ENOENT)?);
        Ok(())
    })
}

/// # Safety
///
/// The contract of [an operation](super).
pub(super) unsafe extern "C" fn counter_dealloc<P: Provider>(
    counter: *mut bindings::rdma_counter,
) -> c_int {
    // SAFETY: By the contract of an operation.
    let (provider, set) = unsafe { (provider::<P>((*counter).device), (*counter).id) };
    if let Some(set) = CounterSetId::new(set) {
        provider.remove_counter_set(set);
    }
    0
}
