// SPDX-License-Identifier: GPL-2.0

//! Slows READ responses for CNPs. A requester in hardware asks for a whole READ at once, and has no
//! other way to do that.
//!
//! A responder knows no round trip, so it keeps time in packets.

use crate::transport::{
    pacer::{
        Pace,
        Pacer, //
    },
    Instant,
    Tuning, //
};

/// The least packets between two changes of the rate, and the most in a burst.
const PERIOD: u32 = 16;

/// The periods without a CNP after which the rate is no longer limited.
const CALM_PERIODS: u8 = 64;

#[derive(Default)]
pub(super) struct Brake {
    pacer: Pacer,
    began: Instant,
    /// The responses since this period began.
    sent: u32,
    /// The periods until it lets go. Zero if it is off.
    periods_left: u8,
    was_notified: bool,
}

impl Brake {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.pacer.deadline()
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.pacer.expire(now);
    }

    /// Takes a CNP.
    pub(super) fn notify(&mut self, now: Instant) {
        if self.periods_left == 0 {
            (self.began, self.sent) = (now, 0);
        }
        (self.periods_left, self.was_notified) = (CALM_PERIODS, true);
    }

    /// The responses that may go now.
    #[inline]
    pub(super) fn room(&mut self, now: Instant, tuning: &Tuning) -> u32 {
        if self.periods_left == 0 {
            return u32::MAX;
        }
        if self.sent >= PERIOD && now > self.began {
            self.end_period(now, tuning);
        }
        self.pacer.room(PERIOD, now)
    }

    #[inline]
    pub(super) fn charge(&mut self, packets: u32, now: Instant) {
        if self.periods_left > 0 {
            self.sent = self.sent.saturating_add(packets);
            self.pacer.charge(packets, now);
        }
    }

    /// Takes a quarter longer for each packet after a CNP, and otherwise a 32nd less.
    #[cold]
    fn end_period(&mut self, now: Instant, tuning: &Tuning) {
        let allowed = self.pacer.pace().time(self.sent);
        let taken = now.since(self.began);
        let time = if !self.was_notified {
            allowed.saturating_sub(allowed >> 5)
        } else {
            // A period in which the peer asked for little says nothing about the path.
            let is_busy = taken < tuning.stalls(1);
            let time = if is_busy { taken.max(allowed) } else { allowed };
            time.saturating_add(time >> 2)
        };
        // The peer must hear from us well within the shortest timeout.
        let slowest = Pace::new((2 * PERIOD).into(), tuning.stalls(1));
        self.pacer
            .set_pace(Pace::new(self.sent.into(), time).min(slowest));
        (self.began, self.sent, self.was_notified) = (now, 0, false);
        self.periods_left = self.periods_left.saturating_sub(1);
        if self.periods_left == 0 {
            *self = Self::default();
        }
    }
}
