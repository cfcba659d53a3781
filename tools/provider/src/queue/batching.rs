// SPDX-License-Identifier: GPL-2.0

//! The last QP of a CQ to have left its requests in a batch that is not full.
//!
//! Whoever arms that CQ is about to sleep, and would wait for the module's timer. So it rings.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::Mutex;

#[derive(Default)]
pub(crate) struct Batching {
    /// The complement of the QP's handle, or zero.
    qp: AtomicU32,
    /// The kernel refuses to destroy a QP during its doorbell.
    ringing: Mutex<()>,
}

impl Batching {
    #[inline]
    pub(crate) fn note(&self, handle: u32) {
        self.qp.store(!handle, Relaxed);
    }

    #[inline]
    pub(crate) fn forget(&self, handle: u32) {
        if self.qp.load(Relaxed) == !handle {
            self.qp.store(0, Relaxed);
        }
    }

    /// Once this has returned, nobody rings for the QP.
    pub(crate) fn withdraw(&self, handle: u32) {
        let _quiet = self.ringing.lock();
        self.forget(handle);
    }

    /// Calls `ring` with the QP's handle, if there is one and no other thread is ringing.
    #[inline]
    pub(crate) fn flush(&self, ring: impl FnOnce(u32)) {
        if self.qp.load(Relaxed) == 0 {
            return;
        }
        if let Ok(_ringing) = self.ringing.try_lock() {
            if let word @ 1.. = self.qp.swap(0, Relaxed) {
                ring(!word);
            }
        }
    }
}
