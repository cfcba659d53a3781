// SPDX-License-Identifier: GPL-2.0

//! Tells a stream from lone messages.
//!
//! A lone message is handled where it turns up, since a thread switch would cost more than the
//! work. A stream is left to workers, so that sending and receiving it can have a CPU each.

/// The least bytes, sent or received at once, that are worth a thread switch.
pub(in crate::driver) const BULK: usize = 16 << 10;

/// The bytes after which a flow is a stream.
const STREAM: usize = 128 << 10;

/// The pause, in nanoseconds, that ends a stream.
const PAUSE: u64 = 10_000_000;

/// What a flow has carried since its last pause.
#[derive(Default)]
pub(in crate::driver) struct Pace {
    bytes: usize,
    until: u64,
}

impl Pace {
    pub(in crate::driver) fn note(&mut self, bytes: usize, now: u64) {
        let before = if now < self.until { self.bytes } else { 0 };
        self.bytes = before.saturating_add(bytes);
        self.until = now.saturating_add(PAUSE);
    }

    pub(in crate::driver) fn is_streaming(&self, now: u64) -> bool {
        self.bytes >= STREAM && now < self.until
    }
}
