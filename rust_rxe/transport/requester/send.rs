// SPDX-License-Identifier: GPL-2.0

//! The sending of requests in order, as the window and the ordering rules allow.

use super::{
    queue::Entry,
    sequence::Sequence,
    Cursor,
    Requester, //
};
use crate::transport::{
    context::{
        Context,
        Sent,
        Stop,
        NO_OPCODE, //
    },
    time::MILLISECOND,
    Denied,
    Failure,
    Host,
    Operation,
    Sender,
    Status, //
};

/// The least silence that suggests a peer which waits for the end of a message. What then goes out
/// is new, so a wrong guess costs no more than a larger window.
const MIN_STRETCH_TIMEOUT: u64 = 50 * MILLISECOND;

impl Requester {
    pub(super) fn send(
        &mut self,
        open: bool,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<(), Stop> {
        while let Some(entry) = self.next_request(open, cx)? {
            while self.cursor.at < entry.end {
                let start = self.cursor.at;
                let planned = if entry.request.needs_reply() {
                    self.plan_reply(&entry, cx).map(|end| (end, true))
                } else {
                    self.plan_plain(&entry, open, cx)
                };
                let Some((end, ask)) = planned else {
                    return Ok(());
                };
                let Some(reached) = self.transmit(&entry, start, end, ask, cx)? else {
                    return Ok(());
                };
                self.note_sent(&entry, reached, ask && reached == end, cx);
            }
            self.cursor = Cursor {
                index: entry.index.saturating_add(1),
                first: entry.end,
                at: entry.end,
            };
            if entry.first == entry.end {
                // No acknowledgement will come to complete a local request.
                self.retire_done(cx);
            }
        }
        Ok(())
    }

    /// Sends UC and UD requests, which complete as soon as the host has their packets.
    pub(super) fn send_unreliable(
        &mut self,
        open: bool,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<(), Stop> {
        while let Some(entry) = self.next_request(open, cx)? {
            if let Operation::Datagram { .. } = entry.request.operation {
                let limit = cx.host.port_mtu();
                if entry.request.length > limit.bytes() {
                    // It must send nothing, and must not fail for that.
                    cx.spend()?;
                    cx.host.datagram_too_long(entry.request.length, limit);
                    self.sent = entry.end;
                }
            }
            while self.sent < entry.end {
                let end = self.sent.plus(entry.run_length(self.sent));
                let Some(end) = self.transmit(&entry, self.sent, end, false, cx)? else {
                    return Ok(());
                };
                self.queue.begin(&entry);
                self.sent = end;
            }
            self.queue.retire(&entry, Status::Success, cx);
            self.restart_at(entry.end);
        }
        Ok(())
    }

    /// Sends what covers the PSNs of `entry` from `start` to `end`: one request for a reply, or a
    /// run. Returns where what has gone ends, or `None` if the request has failed.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        entry: &Entry,
        start: Sequence,
        end: Sequence,
        ask: bool,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<Option<Sequence>, Stop> {
        let (first_end, count) = if entry.request.needs_reply() {
            (end, 1)
        } else {
            (start.plus(1), end.since(start))
        };
        let sent = match entry.packet(start, first_end, cx) {
            Some((mut header, payload)) => {
                header.ack_request = ask;
                cx.transmit(&mut header, payload, count, start < self.sent)?
            }
            None => Sent::Failed(NO_OPCODE),
        };
        Ok(match sent.or_failure(|| entry.request.denied()) {
            Ok(taken) => Some(first_end.plus(taken).previous()),
            Err(failure) => {
                self.queue.fail_in_turn(entry.index, failure);
                None
            }
        })
    }

    /// The request at the cursor, if its turn has come. A local one has then been executed.
    #[inline]
    fn next_request(
        &mut self,
        open: bool,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<Option<Entry>, Stop> {
        let Cursor { index, first, .. } = self.cursor;
        let begun = self.queue.has_begun(index);
        // The request before may have left it to this one to ask for the ACK of both.
        let may_begin = open || self.has_unasked_request();
        if self.queue.is_stopped_at(index) || !(begun || may_begin) {
            return Ok(None);
        }
        let Some(entry) = self.queue.fetch(index, first, cx) else {
            return Ok(None);
        };
        if begun {
            return Ok(Some(entry));
        }

        if let Err(failure) = entry.request.validate(cx) {
            self.queue.fail_in_turn(index, failure);
            return Ok(None);
        }
        if self.must_wait(&entry, cx) {
            return Ok(None);
        }
        if let Operation::Local { invalidates } = entry.request.operation {
            if invalidates && index > 0 {
                return Ok(None);
            }
            cx.spend()?;
            if let Err(Denied) = cx.host.execute_local(entry.slot) {
                let failure = if invalidates {
                    Failure::Invalidate
                } else {
                    Failure::Bind
                };
                self.queue.fail_in_turn(index, failure);
                return Ok(None);
            }
            self.queue.begin(&entry);
        }
        Ok(Some(entry))
    }

    /// Whether `entry` may not begin before the requests ahead of it have got further.
    #[inline]
    fn must_wait(&self, entry: &Entry, cx: &Context<'_, impl Host>) -> bool {
        self.replies_due > 0 && entry.request.waits_for_replies()
            || self.must_not_overtake(entry, cx)
    }

    /// Whether `entry` could arrive before the connection's first packet, and be dropped for that.
    #[inline]
    fn must_not_overtake(&self, entry: &Entry, cx: &Context<'_, impl Host>) -> bool {
        !self.peer.has_answered
            && entry.request.may_overtake()
            && self
                .queue
                .oldest(cx)
                .is_some_and(|oldest| !oldest.request.may_overtake())
    }

    /// Whether the request before the cursor's is outstanding, and nothing has asked for its ACK.
    pub(super) fn has_unasked_request(&self) -> bool {
        self.cursor.first > self.asked.max(self.acked)
    }

    /// The PSNs that the window has room for.
    fn room(&self) -> u32 {
        let limit = if self.timers.peer_lacks_receive() {
            1
        } else {
            self.window.limit()
        };
        limit.saturating_sub(self.cursor.at.since(self.acked))
    }

    /// Decides on the next run of a SEND or WRITE: where it ends, and if it asks for an ACK.
    #[inline]
    fn plan_plain(
        &mut self,
        entry: &Entry,
        open: bool,
        cx: &mut Context<'_, impl Host>,
    ) -> Option<(Sequence, bool)> {
        let room = self.room();
        let answer_due = self.asked > self.acked;
        // A window that has shrunk may be full of packets that asked for nothing.
        if room == 0 && answer_due {
            self.window.note_limited();
            if entry.index > 0 || !self.may_pass_window(cx) {
                return None;
            }
        }

        let start = self.cursor.at;
        let step = self.window.step();
        let asked = self.asked.max(self.acked);
        let mut end = start.plus(entry.run_length(start).min(room));
        // It ends where an ACK is due, and where resending does.
        for bound in [
            Some(asked.plus(step)),
            self.recovery.repair_end(),
            Some(self.sent),
        ] {
            end = bound
                .filter(|&bound| bound > start)
                .map_or(end, |bound| bound.min(end));
        }
        if end == start || start.since(asked) >= step {
            end = start.plus(1);
        }
        let unasked = end.since(asked);
        let ask = if unasked >= step || (room <= end.since(start) && !answer_due) {
            true
        } else if end == entry.end {
            entry.request.signalled
                || room == 0
                || unasked >= step >> 1
                || !self.is_followed(entry, open, cx)
        } else {
            self.recovery.repair_end() == Some(end)
        };
        Some((end, ask))
    }

    /// Whether the oldest message may go on past a full window, for a peer that may not answer
    /// before its end. If not yet, it may after a silence.
    fn may_pass_window(&mut self, cx: &Context<'_, impl Host>) -> bool {
        let outstanding = self.cursor.at.since(self.acked);
        let may_pass = self.peer.allows(outstanding);
        if may_pass && self.cursor.at == self.sent {
            let probe_timeout = self.probe_timeout();
            self.timers.excuse(cx.now, probe_timeout, cx.attributes);
        } else if !may_pass && self.peer.may_stretch(outstanding) {
            let wait = self.probe_timeout().unwrap_or(0).max(MIN_STRETCH_TIMEOUT);
            let wait = cx.attributes.before_timeout(wait);
            self.timers.arm_stretch(cx.now.plus(wait));
        }
        may_pass
    }

    /// Whether a SEND or WRITE follows `entry` at once, and can ask for the ACK of both.
    fn is_followed(&mut self, entry: &Entry, open: bool, cx: &mut Context<'_, impl Host>) -> bool {
        let next = entry.index.saturating_add(1);
        open && self.queue.fetch(next, entry.end, cx).is_some_and(|next| {
            let plain = matches!(
                next.request.operation,
                Operation::Send(_) | Operation::Write(..)
            );
            // If either is long, the request for the ACK may fall in the middle of it.
            let is_heard = self.peer.acks_on_request() || next.end.since(entry.first) == 2;
            plain && is_heard && !next.request.fenced && !self.must_wait(&next, cx)
        })
    }

    /// Decides where the next request for a reply ends. A long READ is asked for in parts.
    fn plan_reply(&mut self, entry: &Entry, cx: &Context<'_, impl Host>) -> Option<Sequence> {
        let start = self.cursor.at;
        let room = self.room();
        let (least, most) = if start < self.sent {
            // The peer may have seen the part before, so it must keep its bounds.
            let part = self.reply_end(start).since(start);
            (part, part)
        } else if self.replies_due < cx.attributes.max_rd_atomic {
            let rest = entry.end.since(start);
            (rest.min(self.window.step()), rest.min(room))
        } else {
            return None;
        };
        if room < least && self.asked > self.acked {
            self.window.note_limited();
            return None;
        }
        if most < entry.end.since(start) {
            self.window.note_limited();
        }
        Some(start.plus(most.max(1)))
    }

    /// The end of the outstanding request for a reply that `sequence` is part of.
    pub(super) fn reply_end(&self, sequence: Sequence) -> Sequence {
        let last = self.sent.previous();
        self.reply_ends.first_in(sequence, last).plus(1)
    }

    #[inline]
    fn note_sent(&mut self, entry: &Entry, end: Sequence, ask: bool, cx: &Context<'_, impl Host>) {
        let start = self.cursor.at;
        if self.asked <= self.acked {
            // Nothing was due until now, so the wait for an answer starts here.
            let probe_timeout = self.probe_timeout();
            self.timers.start(cx.now, probe_timeout, cx.attributes);
        }
        if start >= self.sent {
            self.queue.begin(entry);
            self.sent = end;
            if entry.request.needs_reply() {
                self.reply_ends.insert(end.previous());
                self.replies_due = self.replies_due.saturating_add(1);
            }
            let is_prompt = ask && !self.recovery.holds_up_requests();
            let is_run = !entry.request.needs_reply();
            let timed = if is_run { end.previous() } else { start };
            self.rtt.time(timed, is_prompt, cx.now);
        }
        if ask {
            self.asked = end;
        }
        self.cursor.at = end;
    }
}
