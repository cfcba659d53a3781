// SPDX-License-Identifier: GPL-2.0

//! Asks again for the responses that are missing.
//!
//! Each outstanding request has its oldest gap repaired, all at the same time. A later one has to
//! wait, since `rdma_rxe` ignores a repeat that starts before the previous repeat of its request.

use super::{
    super::scoreboard::Wanted,
    Requester,
    Sequence,
    Signal, //
};
use crate::transport::{
    context::{
        Context,
        Stop, //
    },
    Counter,
    Host,
    Sender,
    Tables, //
};

/// The responses in a row whose loss is not put down to chance.
const BURST: u32 = 4;

impl<T: Tables> Requester<T> {
    #[inline]
    pub(in crate::transport::requester) fn ask_again(
        &mut self,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<(), Stop> {
        if self.scoreboard.is_empty() {
            return Ok(());
        }
        self.ask_for_gaps(cx)
    }

    #[inline(never)]
    fn ask_for_gaps(&mut self, cx: &mut Context<'_, impl Sender>) -> Result<(), Stop> {
        if !self.recovery.reordering.is_likely() {
            self.scoreboard.give_up_before(self.executed);
        }
        let mut index = 0;
        while let Some(wanted) = self.scoreboard.wanted(index) {
            let start = wanted.range.start;
            index = wanted.index;
            let entry = self.queue.find(start, cx);
            let Some(entry) = entry.filter(|entry| !self.queue.is_stopped_at(entry.index)) else {
                break;
            };
            if !entry.request.needs_reply() {
                self.scoreboard.skip(index, entry.end);
                continue;
            }
            let part_end = self.part_end(&entry, start);
            let is_behind_another = wanted.missing_before.is_some_and(|before| {
                before >= entry.first && self.part_end(&entry, before) == part_end
            });
            if is_behind_another {
                index = index.saturating_add(1);
                continue;
            }
            let may_come = !wanted.was_asked_for && self.recovery.reordering.is_likely();
            if may_come && !self.is_overdue(start, self.executed, cx) {
                break;
            }
            if start > self.acked && self.congestion.paced_room(cx.now) == 0 {
                break;
            }
            // blue-rdma ignores a repeat that stops short of the end of the first request.
            let end = match wanted.was_asked_for && !self.peer.repeats_parts {
                true => part_end,
                false => part_end.min(wanted.range.end),
            };
            if self.transmit(&entry, start, end, true, cx)?.is_none() {
                break;
            }
            self.scoreboard.note_asked(index, end, self.sent);
            self.note_lost_responses(&wanted, end, cx);
        }
        Ok(())
    }

    fn note_lost_responses(
        &mut self,
        wanted: &Wanted,
        end: Sequence,
        cx: &mut Context<'_, impl Host>,
    ) {
        let start = wanted.range.start;
        if !wanted.was_asked_for {
            cx.host.count(Counter::Retries);
            let end = end.min(wanted.range.end);
            let is_dense = self.recovery.losses.note(start, end);
            if is_dense || end.since(start) >= BURST && !self.recovery.reordering.is_likely() {
                self.heed(Signal::Overflow, start, cx.tuning);
            }
            self.recovery.reordering.note_loss();
        }
        self.note_loss();
        self.lose(cx.tuning);
        let probe_timeout = self.probe_timeout(cx.attributes, cx.tuning);
        self.timers.start(cx.now, probe_timeout, cx.attributes);
    }
}
