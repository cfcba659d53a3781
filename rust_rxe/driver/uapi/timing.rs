// SPDX-License-Identifier: GPL-2.0

//! When completions happen, and how long their events may wait.

/// `IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION`: each entry of the CQ is followed, in its slot, by
/// [`CompletionTimes`](super::layout::CompletionTimes).
pub(crate) const WITH_TIMES: u32 = 1;

/// The device's clock ticks once a nanosecond. It is `CLOCK_MONOTONIC`, in the time namespace of
/// the process that created the CQ.
pub(crate) const CLOCK_KHZ: u64 = 1_000_000;

/// The most completions, and microseconds, that an event can be made to wait for.
pub(crate) const MAX_MODERATION: u16 = u16::MAX;
