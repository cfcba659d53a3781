// SPDX-License-Identifier: GPL-2.0

//! A responder that waits for a page, and the RNR NAKs that keep its peer from timing out.
//!
//! A short wait draws none, since the peer may allow few RNR retries.

use super::{
    Owed,
    Responder, //
};
use crate::transport::{
    context::{
        Context,
        Stop, //
    },
    time::{
        MICROSECOND,
        MILLISECOND, //
    },
    Attributes,
    Counter,
    Host,
    Instant,
    Sender,
    Tables, //
};
use crate::wire::{
    rnr_delay_us,
    Psn,
    Syndrome, //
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
    is_owed: bool,
}

impl Stall {
    fn new(psn: Psn, now: Instant, attributes: &Attributes) -> Self {
        Self {
            psn,
            since: now,
            due: Some(now.plus(attributes.before_timeout(GRACE))),
            is_owed: false,
        }
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.is_owed |= self.due.take_if(|due| *due <= now).is_some();
    }

    /// Asks for as long again as the stall has lasted, so that a few retries go a long way.
    fn rnr_timer(&self, now: Instant, attributes: &Attributes) -> u8 {
        let delay = |timer| MICROSECOND.saturating_mul(rnr_delay_us(timer).into());
        let wanted = now.since(self.since).max(delay(attributes.min_rnr_timer));
        (1..32)
            .find(|&timer| delay(timer) >= wanted)
            .unwrap_or(LONGEST_TIMER)
    }
}

impl<T: Tables> Responder<T> {
    pub(super) fn note_stall(&mut self, psn: Psn, cx: &Context<'_, impl Host>) {
        if self.stall.is_none_or(|stall| stall.psn != psn) {
            self.stall = Some(Stall::new(psn, cx.now, cx.attributes));
        }
    }

    /// A peer that comes back after an RNR NAK needs another, if the page is still absent.
    #[inline]
    pub(super) fn note_retry(&mut self, now: Instant) {
        if let Some(stall) = &mut self.stall {
            stall.due.get_or_insert(now);
        }
    }

    /// Sends the RNR NAK of a stall, if one is owed.
    pub(super) fn report_stall(&mut self, cx: &mut Context<'_, impl Sender>) -> Result<(), Stop> {
        let Some(mut stall) = self.stall.filter(|stall| stall.is_owed) else {
            return Ok(());
        };
        let timer = stall.rnr_timer(cx.now, cx.attributes);
        self.answer(stall.psn, Syndrome::NotReady(timer), cx)?;
        cx.host.count(Counter::RnrSent);
        stall.is_owed = false;
        self.stall = Some(stall);
        // It acknowledges all before it. What is held stays: a page that had to wait for the peer's
        // retry might be gone again by then, every time.
        if stall.psn == self.psn {
            self.owed = Owed::Nothing;
        }
        Ok(())
    }
}
