// SPDX-License-Identifier: GPL-2.0

//! Bounds on how many objects, or bytes, exist at once.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
    },
};

/// An amount to be shared out.
pub(super) struct Quota {
    left: Atomic<u32>,
}

impl Quota {
    pub(super) fn new(limit: u32) -> Result<Arc<Self>> {
        Ok(Arc::new(
            Self {
                left: Atomic::new(limit),
            },
            GFP_KERNEL,
        )?)
    }

    /// Takes `amount`, or fails with `ENOMEM`. Works in any context.
    pub(super) fn take(self: &Arc<Self>, amount: u32) -> Result<Share> {
        let mut left = self.left.load(Relaxed);
        while let Err(seen) =
            self.left
                .cmpxchg(left, left.checked_sub(amount).ok_or(ENOMEM)?, Relaxed)
        {
            left = seen;
        }
        Ok(Share {
            quota: self.clone(),
            amount,
        })
    }
}

/// A part of a [`Quota`], which goes back when it is dropped.
pub(super) struct Share {
    quota: Arc<Quota>,
    amount: u32,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.quota.left.add(self.amount, Relaxed);
    }
}
