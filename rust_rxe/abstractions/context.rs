// SPDX-License-Identifier: GPL-2.0

//! What the current CPU is doing, and what may interrupt it.

use super::bindings;
use kernel::types::NotThreadSafe;

/// Whether this is an interrupt handler, or they are off. Bottom halves may not be disabled then.
#[inline]
pub(crate) fn are_interrupts_off() -> bool {
    // SAFETY: Both only read the state of the current CPU.
    unsafe { bindings::irqs_disabled() || bindings::in_hardirq() }
}

/// Whether this is a softirq, or they are off.
#[inline]
pub(crate) fn in_softirq() -> bool {
    // SAFETY: It only reads the state of the current CPU.
    unsafe { bindings::in_softirq() }
}

/// Whether received packets wait for a softirq on this CPU. Preemption should be off.
#[inline]
pub(crate) fn is_receive_softirq_pending() -> bool {
    // SAFETY: It only reads the state of the current CPU.
    unsafe { bindings::local_softirq_pending() & bindings::RXE_CONST_NET_RX_PENDING != 0 }
}

/// Keeps other tasks off the current CPU until it is dropped.
pub(crate) struct PreemptionOff(NotThreadSafe);

impl PreemptionOff {
    /// Disables preemption.
    #[inline]
    pub(crate) fn new() -> Self {
        // SAFETY: The call is paired with the one in `drop`, on the same thread.
        unsafe { bindings::preempt_disable() };
        Self(NotThreadSafe)
    }
}

impl Drop for PreemptionOff {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `new` disabled it on this thread.
        unsafe { bindings::preempt_enable() };
    }
}

/// Keeps softirqs off the current CPU until it is dropped.
pub(crate) struct BottomHalvesOff(NotThreadSafe);

impl BottomHalvesOff {
    /// Disables bottom halves. Interrupts must be on.
    pub(crate) fn new() -> Self {
        // SAFETY: The call is paired with the one in `drop`, on the same thread.
        unsafe { bindings::local_bh_disable() };
        Self(NotThreadSafe)
    }
}

impl Drop for BottomHalvesOff {
    fn drop(&mut self) {
        // SAFETY: `new` disabled them on this thread.
        unsafe { bindings::local_bh_enable() };
    }
}
