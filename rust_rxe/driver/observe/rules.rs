// SPDX-License-Identifier: GPL-2.0

//! The driver's own invariants.

use crate::transport::Denied;

/// Notes a rule that is broken during a pass, which then warns and fails its QP.
#[derive(Default)]
pub(crate) struct Rules {
    pub(crate) broken: Option<&'static str>,
}

impl Rules {
    /// Passes `value` on. Its absence is a bug.
    #[inline]
    pub(crate) fn check<T>(&mut self, value: Option<T>, rule: &'static str) -> Result<T, Denied> {
        value
            .ok_or(Denied)
            .inspect_err(|_| self.broken = Some(rule))
    }
}
