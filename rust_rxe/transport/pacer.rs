// SPDX-License-Identifier: GPL-2.0

//! A token bucket that spreads packets over time.

use super::{
    time::SECOND,
    Instant, //
};

/// A rate, as the time of a packet in 256ths of a nanosecond. Zero sets no limit.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pace(u64);

impl Pace {
    /// The rate of `packets` in `time`.
    pub(super) fn new(packets: u64, time: u64) -> Self {
        Self(time.saturating_mul(256).checked_div(packets).unwrap_or(0))
    }

    /// How long `packets` take.
    pub(super) fn time(self, packets: u32) -> u64 {
        self.0.saturating_mul(packets.into()) >> 8
    }

    /// The packets that begin within `time`.
    fn packets(self, time: u64) -> u32 {
        let packets = time.saturating_mul(256).div_ceil(self.0.max(1));
        u32::try_from(packets).unwrap_or(u32::MAX)
    }
}

#[derive(Default)]
pub(super) struct Pacer {
    pace: Pace,
    /// When all that has been sent would have left, at that pace.
    idle_at: Instant,
    resumes: Option<Instant>,
}

impl Pacer {
    pub(super) fn pace(&self) -> Pace {
        self.pace
    }

    pub(super) fn set_pace(&mut self, pace: Pace) {
        self.pace = pace;
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.resumes
    }

    #[inline]
    pub(super) fn expire(&mut self, now: Instant) {
        self.resumes.take_if(|resumes| *resumes <= now);
    }

    /// Lets nothing go before `until`, unless it is waiting already.
    pub(super) fn wait(&mut self, until: Instant) {
        self.resumes.get_or_insert(until);
    }

    /// The packets that may go now, out of a bucket of `burst`. Once it is empty, none may until
    /// it has half of them again, so that a timer is set for many packets.
    #[inline]
    pub(super) fn room(&mut self, burst: u32, now: Instant) -> u32 {
        if self.resumes.is_some() {
            return 0;
        }
        let room = burst.saturating_sub(self.pace.packets(self.idle_at.since(now)));
        if room == 0 {
            let wait = (self.idle_at.since(now)).saturating_sub(self.pace.time(burst >> 1));
            self.resumes = Some(now.plus(wait.max(1)));
        }
        room
    }

    #[inline]
    pub(super) fn charge(&mut self, packets: u32, now: Instant) {
        let idle_at = self.idle_at.max(now).plus(self.pace.time(packets));
        // The pace may come from a sample that is long out of date by then.
        self.idle_at = idle_at.min(now.plus(SECOND));
    }
}
