// SPDX-License-Identifier: GPL-2.0

//! Tells a stream from lone messages.
//!
//! A lone message is handled where it turns up, since a thread switch would cost more than the
//! work. A stream is left to workers, so that sending and receiving it can have a CPU each.

/// The least bytes, sent or received at once, that are worth a thread switch.
pub(super) const BULK: usize = 16 << 10;

/// The pause, in nanoseconds, that ends a stream.
const PAUSE: u64 = 10_000_000;

/// When a flow last carried a bulk of data.
#[derive(Default)]
pub(in crate::driver) struct Pace(Option<u64>);

impl Pace {
    /// Notes that the flow carried `bytes` at once.
    pub(in crate::driver) fn note(&mut self, bytes: usize, now: u64) {
        self.0 = (bytes >= BULK).then_some(now);
    }

    pub(in crate::driver) fn is_streaming(&self, now: u64) -> bool {
        self.0.is_some_and(|then| now.saturating_sub(then) < PAUSE)
    }
}
