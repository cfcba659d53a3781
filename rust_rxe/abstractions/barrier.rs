// SPDX-License-Identifier: GPL-2.0

//! Memory barriers between CPUs. Each is a barrier to the compiler too.

use super::bindings;

/// Orders all earlier loads and stores before all later ones.
#[inline]
pub(crate) fn smp_mb() {
    // SAFETY: A barrier has no requirements.
    unsafe { bindings::smp_mb() }
}

/// Orders earlier stores before later stores.
#[inline]
pub(crate) fn smp_wmb() {
    // SAFETY: A barrier has no requirements.
    unsafe { bindings::smp_wmb() }
}
