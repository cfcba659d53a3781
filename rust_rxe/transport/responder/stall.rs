// SPDX-License-Identifier: GPL-2.0

//! A responder that waits for a page, and the RNR NAKs that keep its peer from timing out.
//!
//! A short wait draws none, since the peer may allow few RNR retries.

use crate::{
    transport::{
        time::{
            MICROSECOND,
            MILLISECOND, //
        },
        Attributes,
        Instant, //
    },
    wire::{
        rnr_delay_us,
        Psn, //
    }, //
};

/// The longest wait that the peer is not told of: half of the usual timeout, 14.
const GRACE: u64 = 33 * MILLISECOND;

/// The RNR timer code that asks for the longest wait.
const LONGEST_TIMER: u8 = 0;

#[derive(Clone, Copy)]
pub(super) struct Stall {
    /// The request or response that needs the page.
    pub(super) psn: Psn,
    since: Instant,
    /// When to tell the peer. `None` from then until it tries again.
    pub(super) due: Option<Instant>,
    /// That time has come, and the RNR NAK has yet to go.
    pub(super) is_owed: bool,
}

impl Stall {
    pub(super) fn new(psn: Psn, now: Instant, attributes: &Attributes) -> Self {
        Self {
            psn,
            since: now,
            due: Some(now.plus(attributes.before_timeout(GRACE))),
            is_owed: false,
        }
    }

    /// The peer has come back after an RNR NAK, and needs another.
    pub(super) fn note_retry(&mut self, now: Instant) {
        self.due.get_or_insert(now);
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.is_owed |= self.due.take_if(|due| *due <= now).is_some();
    }

    /// Asks for as long again as the stall has lasted, so that a few retries go a long way.
    pub(super) fn rnr_timer(&self, now: Instant, attributes: &Attributes) -> u8 {
        let delay = |timer| MICROSECOND.saturating_mul(rnr_delay_us(timer).into());
        let wanted = now.since(self.since).max(delay(attributes.min_rnr_timer));
        (1..32)
            .find(|&timer| delay(timer) >= wanted)
            .unwrap_or(LONGEST_TIMER)
    }
}
