// SPDX-License-Identifier: GPL-2.0

//! Probes: the few packets that go to a silent peer, to learn what it lacks.

use super::{
    Method,
    Requester,
    Sequence, //
};
use crate::transport::{
    context::{
        Context,
        Stop, //
    },
    time::SECOND,
    Attributes,
    Host,
    Instant,
    Sender,
    Tables,
    Tuning, //
};
use core::mem;

/// Two silences within this many packets count as a loss. Lone messages never draw a NAK.
const SILENCE_PACKETS: u32 = 128;

/// The probes of one silence that count as losses. More suggest a link that is down.
const COUNTED_PROBES: u8 = 2;

/// How often needless probes may double the wait.
const MAX_BACKOFF: u8 = 4;

#[derive(Default)]
pub(super) struct Probe {
    sends_oldest: bool,
    sends_newest: bool,
    /// Of a READ whose responses have begun, it asks for only one.
    is_sparing: bool,
    /// The peer may need the rest of a message again before it says a word. The probe leaves out
    /// this many 256ths of it.
    message: Option<u8>,
    /// The probes since the last progress. It wraps, but not to zero.
    turn: u8,
    backoff: u8,
    /// The silences since the last sample or certain loss. If every packet is probed, there is never another.
    unmeasured: u8,
    /// When the last of those was planned.
    planned: Instant,
    /// Nothing has shown that the last probe was needless.
    seems_needed: bool,
    /// How far the cursor had got at a probe on a lossy path, until that is answered.
    unanswered: Option<Sequence>,
    silent_until: Sequence,
}

impl Probe {
    pub(super) fn cancel(&mut self) {
        (self.sends_oldest, self.sends_newest, self.unanswered) = (false, false, None);
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.turn > 0
    }

    pub(super) fn planned(&self) -> Instant {
        self.planned
    }

    pub(super) fn take_answered(&mut self) -> Option<Sequence> {
        self.unanswered.take()
    }

    pub(super) fn end_doubt(&mut self) {
        self.unmeasured = 0;
    }

    pub(super) fn note_needless(&mut self) {
        if mem::take(&mut self.seems_needed) {
            self.backoff = self.backoff.saturating_add(1).min(MAX_BACKOFF);
        }
    }
}

impl<T: Tables> Requester<T> {
    /// How long to wait for an answer before the first probe.
    #[inline]
    pub(in crate::transport::requester) fn probe_timeout(
        &self,
        attributes: &Attributes,
        tuning: &Tuning,
    ) -> Option<u64> {
        let unmeasured = self.recovery.probe.unmeasured;
        let patience = 1 << unmeasured.saturating_sub(1).min(32);
        if self.rtt.smoothed() == 0 {
            // Without a round trip to go by, a probe could still be on its way when the connection
            // ends, and be executed by the next. After a timeout, that risk has been taken.
            let timeout = attributes.timeout_ns().filter(|_| unmeasured > 0);
            return timeout
                .map(|timeout| (timeout >> 1).saturating_mul(patience.min(1 << MAX_BACKOFF)));
        }
        let (smoothed, backoff) = (self.rtt.smoothed(), 1 << self.recovery.probe.backoff);
        let (wait, factor) = if self.is_lossy() {
            // Here a needless probe costs less than a late one.
            let margin = u64::from(tuning.timer_slack).max(smoothed >> 3);
            let margin = margin.saturating_mul(backoff);
            let most = smoothed.saturating_add(margin.max(smoothed));
            (self.rtt.bound(margin).min(most), 1)
        } else {
            // Silence is most likely a busy CPU at either end.
            (self.rtt.bound(tuning.stalls(2).max(smoothed)), backoff)
        };
        // A peer that awaits whole messages gives few samples anyway.
        let patience = if self.peer.may_await_message() {
            1
        } else {
            patience
        };
        Some(
            wait.saturating_mul(factor.max(patience))
                .min(SECOND)
                .max(wait),
        )
    }

    /// Gives the end of the oldest message, which has just gone, time to be answered. The peer may
    /// have waited for it, and a probe that crosses the ACK could outlive the connection.
    #[cold]
    pub(in crate::transport::requester) fn await_ack_of_message(
        &mut self,
        cx: &Context<'_, impl Host>,
    ) {
        let probe_timeout = self.probe_timeout(cx.attributes, cx.tuning);
        let measured = probe_timeout.filter(|_| self.rtt.smoothed() > 0);
        // No longer than a try, so that each still has its probe.
        if let Some(wait) = measured.into_iter().chain(cx.attributes.timeout_ns()).min() {
            self.timers.keep_quiet(cx.now.plus(wait));
        }
    }

    /// Whether what comes now may be the answer to a probe.
    #[inline]
    pub(super) fn may_answer_probe(&self, now: Instant, tuning: &Tuning) -> bool {
        let longest = self
            .rtt
            .recent()
            .saturating_mul(2)
            .saturating_add(tuning.stalls(1) >> 1);
        self.recovery.probe.is_under_way() && now.since(self.recovery.probe.planned) <= longest
    }

    /// Notes that the peer has been heard from.
    #[inline]
    pub(in crate::transport::requester) fn end_silence(&mut self, now: Instant, tuning: &Tuning) {
        if !self.recovery.probe.is_under_way() {
            return;
        }
        let is_too_soon = self
            .rtt
            .is_too_short(now.since(self.recovery.probe.planned));
        if is_too_soon || !self.may_answer_probe(now, tuning) {
            self.recovery.probe.note_needless();
        }
        let probe = &mut self.recovery.probe;
        (probe.sends_oldest, probe.sends_newest, probe.turn) = (false, false, 0);
    }

    /// The oldest packet makes up for a lost repair or a lost ACK. The newest draws a NAK if
    /// anything before it is missing.
    pub(super) fn plan_probe(&mut self, now: Instant, tuning: &Tuning) {
        let probe = &mut self.recovery.probe;
        let turn = probe.turn;
        (probe.turn, probe.planned) = (turn.checked_add(1).unwrap_or(4), now);
        let is_second = self.acked < probe.silent_until;
        if turn == 0 {
            probe.unmeasured = probe.unmeasured.saturating_add(1);
            let was_needed = mem::replace(&mut probe.seems_needed, true);
            probe.backoff = probe.backoff.saturating_sub(was_needed.into());
            probe.silent_until = self.sent.plus(SILENCE_PACKETS);
            // A stream has NAKs to go by, and its silences may be a queue that grows.
            if is_second && was_needed && (self.is_lossy() || !self.is_held_back()) {
                self.note_loss();
            }
        }
        // The probe fills a gap that was given time, which must not pass for reordering.
        if self.recovery.nak.take().is_some() {
            self.recovery.reordering.note_loss();
        }
        let is_lossy = self.is_lossy();
        if is_lossy && turn < COUNTED_PROBES && self.scoreboard.is_empty() {
            self.lose(tuning);
        }
        // On a clean path the answer may only be late, and that is worth measuring. But all would go
        // by a first sample, so that must be certain, unless the path is longer than any wait.
        if is_lossy || self.rtt.smoothed() == 0 && self.recovery.probe.unmeasured < MAX_BACKOFF {
            self.rtt.cancel();
        }
        self.peer.note_duplicates(self.sent);
        self.give_up_on_repeats();

        let probe = &mut self.recovery.probe;
        // A shallow queue cuts off the same tail of each burst. So bursts take turns with lone
        // packets, and every other burst starts further in: at a half, a quarter, three quarters...
        probe.message = match turn & 3 {
            _ if self.peer.acks_on_request() => None,
            1 => Some(0),
            3 => Some((turn >> 2).wrapping_add(1).reverse_bits()),
            _ => None,
        };
        probe.unanswered = is_lossy.then_some(self.cursor.at);
        // The parts of a READ may be long.
        probe.is_sparing = self.replies_due > 0 && !is_lossy && !is_second;
        probe.sends_oldest = self.scoreboard.is_empty() || self.recovery.repair.is_some();
        probe.sends_newest = match &mut self.recovery.repair {
            None => probe.sends_oldest && !probe.is_sparing,
            Some(repair) if repair.method == Method::GoBack => true,
            Some(repair) => {
                // The probe takes the repair's place, so that its answer can start the next.
                repair.start = self.executed;
                repair.end = self.executed.plus(1);
                repair.next = repair.end;
                false
            }
        };
    }

    #[inline]
    pub(in crate::transport::requester) fn send_probe(
        &mut self,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<(), Stop> {
        if let (true, Some(skipped)) = (
            self.recovery.probe.sends_oldest,
            self.recovery.probe.message,
        ) {
            self.probe_message(skipped, cx);
        }
        if self.recovery.probe.sends_oldest {
            self.probe_oldest(cx)?;
            self.recovery.probe.sends_oldest = false;
        }
        if self.recovery.probe.sends_newest {
            if let Some(start) = self.newest(cx) {
                self.resend_from(start, start.plus(1), start, cx)?;
            }
            self.recovery.probe.sends_newest = false;
        }
        Ok(())
    }

    #[cold]
    fn probe_oldest(&mut self, cx: &mut Context<'_, impl Sender>) -> Result<(), Stop> {
        let start = self.executed;
        let Some(entry) = self.queue.find(start, cx).filter(|_| start < self.sent) else {
            return Ok(());
        };
        let has_begun = entry.request.needs_reply() && self.is_mid_part(&entry, start);
        if self.recovery.probe.is_sparing && has_begun && start == self.acked {
            self.transmit(&entry, start, start.plus(1), true, cx)?;
        } else {
            self.resend_from(start, start.plus(1), start, cx)?;
        }
        Ok(())
    }

    /// Goes back, if the oldest request is a SEND or WRITE with several packets that are not done.
    /// It leaves out the first `skipped` 256ths of those that were sent.
    #[cold]
    fn probe_message(&mut self, skipped: u8, cx: &Context<'_, impl Host>) {
        let Some(entry) = self.queue.oldest(cx) else {
            return;
        };
        if !entry.request.needs_reply() && self.acked.plus(1) < entry.end {
            self.start_over();
            let outstanding = entry.end.min(self.sent).since(self.acked);
            self.cursor.at = self
                .acked
                .plus(outstanding.saturating_mul(skipped.into()) >> 8);
        }
    }

    /// Where the packet before the cursor starts, if the peer may lack it and it is not the oldest.
    fn newest(&self, cx: &Context<'_, impl Host>) -> Option<Sequence> {
        let last = self.cursor.at.previous();
        let entry = self.queue.find(last, cx)?;
        let mut start = last;
        if entry.request.needs_reply() {
            start = entry.first.max(self.acked);
            while self.part_end(&entry, start) <= last {
                start = self.part_end(&entry, start);
            }
        }
        (start > self.executed).then_some(start)
    }
}
