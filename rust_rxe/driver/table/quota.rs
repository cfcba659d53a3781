// SPDX-License-Identifier: GPL-2.0

//! Bounds on how many objects, or bytes, exist at once.

use crate::driver::prelude::*;

/// An amount to be shared out.
pub(crate) struct Quota {
    left: Atomic<u32>,
}

impl Quota {
    pub(crate) fn new(limit: u32) -> Result<Arc<Self>> {
        let left = Atomic::new(limit);
        Ok(Arc::new(Self { left }, GFP_KERNEL_ACCOUNT)?)
    }

    /// Takes `amount`, if there is as much. Works in any context. Nothing costs no shared write.
    #[inline]
    pub(crate) fn reserve(&self, amount: u32) -> bool {
        let mut before = self.left.load(Relaxed);
        while let (1.., Some(left)) = (amount, before.checked_sub(amount)) {
            match self.left.cmpxchg(before, left, Relaxed) {
                Ok(_) => return true,
                Err(seen) => before = seen,
            }
        }
        amount == 0
    }

    /// Gives back what was reserved.
    #[inline]
    pub(crate) fn release(&self, amount: u32) {
        if amount > 0 {
            self.left.add(amount, Relaxed);
        }
    }

    /// Takes `amount` until the result is dropped, or fails with `ENOMEM`.
    pub(crate) fn take(self: &Arc<Self>, amount: u32) -> Result<Share> {
        ensure(self.reserve(amount), ENOMEM)?;
        let quota = self.clone();
        Ok(Share { quota, amount })
    }
}

/// A part of a [`Quota`], which goes back when it is dropped.
pub(crate) struct Share {
    quota: Arc<Quota>,
    amount: u32,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.quota.release(self.amount);
    }
}
