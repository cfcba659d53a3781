// SPDX-License-Identifier: GPL-2.0

//! The sending of requests in order, as the window and the ordering rules allow.

use super::{
    queue::Entry,
    sequence::Sequence,
    splits::Splits,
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
    Denied,
    Failure,
    Host,
    Operation,
    Sender,
    Status,
    Tables, //
};

/// The silence, in stalls of a CPU, that suggests a peer which waits for the end of a message. What
/// then goes out is new, so a wrong guess costs no more than a larger window.
const STRETCH_STALLS: u64 = 5;

impl<T: Tables> Requester<T> {
    pub(super) fn send(
        &mut self,
        open: bool,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<(), Stop> {
        while let Some(entry) = &self.next_request(open, cx) {
            if !self.take_turn(entry, cx)? {
                break;
            }
            while self.cursor.at < entry.end {
                let start = self.cursor.at;
                if start < self.sent
                    && entry.request.needs_reply()
                    && !self.may_repeat(entry, start)
                {
                    self.cursor.at = self.part_end(entry, start);
                    self.asked = self.cursor.at;
                    continue;
                }
                let planned = if entry.request.needs_reply() {
                    self.plan_reply(entry, cx).map(|end| (end, true))
                } else {
                    self.plan_plain(entry, open, cx)
                };
                let Some((end, ask)) = planned else {
                    return Ok(());
                };
                let Some(reached) = self.transmit(entry, start, end, ask, cx)? else {
                    return Ok(());
                };
                self.note_sent(entry, reached, ask && reached == end, cx);
            }
            self.cursor = Cursor {
                index: entry.index.saturating_add(1),
                first: entry.end,
                at: self.cursor.at,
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
        while let Some(entry) = &self.next_request(open, cx) {
            if !self.take_turn(entry, cx)? {
                break;
            }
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
                let Some(end) = self.transmit(entry, self.sent, end, false, cx)? else {
                    return Ok(());
                };
                self.queue.begin(entry);
                self.sent = end;
            }
            self.queue.retire(entry, Status::Success, cx);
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
            Ok(taken) => {
                let reached = first_end.plus(taken).previous();
                self.congestion.charge(reached.since(start), cx.now);
                Some(reached)
            }
            Err(failure) => {
                self.queue.fail_in_turn(entry.index, failure);
                None
            }
        })
    }

    /// The request at the cursor, unless sending has stopped there.
    #[inline]
    fn next_request(&mut self, open: bool, cx: &mut Context<'_, impl Host>) -> Option<Entry> {
        let Cursor { index, first, .. } = self.cursor;
        // The request before may have left it to this one to ask for the ACK of both.
        let may_begin = open || self.has_unasked_request();
        if self.queue.is_stopped_at(index) || !(self.queue.has_begun(index) || may_begin) {
            return None;
        }
        self.queue.fetch(index, first, cx)
    }

    /// Whether the turn of `entry` has come. A local one has then been executed.
    #[inline(always)]
    fn take_turn(&mut self, entry: &Entry, cx: &mut Context<'_, impl Host>) -> Result<bool, Stop> {
        let index = entry.index;
        if self.queue.has_begun(index) {
            return Ok(true);
        }
        if let Err(failure) = entry.request.validate(cx) {
            self.queue.fail_in_turn(index, failure);
            return Ok(false);
        }
        if self.must_wait(entry, cx) {
            return Ok(false);
        }
        if let Operation::Local { invalidates } = entry.request.operation {
            if invalidates && index > 0 {
                return Ok(false);
            }
            cx.spend()?;
            if let Err(Denied) = cx.host.execute_local(entry.slot) {
                let failure = if invalidates {
                    Failure::Invalidate
                } else {
                    Failure::Bind
                };
                self.queue.fail_in_turn(index, failure);
                return Ok(false);
            }
            self.queue.begin(entry);
        }
        Ok(true)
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
    #[inline]
    fn room(&self, cx: &Context<'_, impl Host>) -> u32 {
        let (limit, outstanding) = (self.congestion.limit(), self.cursor.at.since(self.acked));
        if self.timers.peer_lacks_receive() {
            return 1u32.saturating_sub(outstanding);
        }
        let departed = self.executed.max(self.recovery.departed());
        let mut in_flight = limit;
        if self.recovery.selective_end().is_some() && self.peer.holds() && self.replies_due == 0 {
            in_flight = limit.saturating_add(self.congestion.during_repair(&self.rtt, cx.tuning));
        }
        let room = in_flight.saturating_sub(self.cursor.at.since(departed));
        room.min(self.span(cx).saturating_sub(outstanding))
    }

    /// The PSNs that may be outstanding, whether they are on their way or held.
    #[inline]
    fn span(&self, cx: &Context<'_, impl Host>) -> u32 {
        let limit = self.congestion.limit();
        match self.needs_page || self.scoreboard.is_cramped() {
            true => limit,
            false => limit.max(cx.tuning.hold),
        }
    }

    /// Decides on the next run of a SEND or WRITE: where it ends, and if it asks for an ACK.
    #[inline]
    fn plan_plain(
        &mut self,
        entry: &Entry,
        open: bool,
        cx: &mut Context<'_, impl Host>,
    ) -> Option<(Sequence, bool)> {
        let mut room = self.room(cx);
        let answer_due = self.asked > self.acked;
        // A window that has shrunk may be full of packets that asked for nothing.
        if room == 0 && answer_due {
            self.congestion.note_limited();
            if entry.index > 0 || !self.may_pass_window(cx) {
                return None;
            }
        } else if entry.index > 0 || !self.skips_pace() {
            match self.congestion.paced_room(cx.now) {
                0 => return None,
                paced => room = room.min(paced),
            }
        }

        let start = self.cursor.at;
        let step = self.congestion.step();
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

    /// Whether the oldest message goes at once, since the peer may say nothing until it has all of
    /// it. Round trips are then no guide to the pace.
    fn skips_pace(&self) -> bool {
        self.peer.may_await_message() || self.recovery.is_probing() && !self.peer.acks_on_request()
    }

    /// Whether the oldest message may go on past a full window, for a peer that may not answer
    /// before its end. If not yet, it may after a silence.
    fn may_pass_window(&mut self, cx: &Context<'_, impl Host>) -> bool {
        let outstanding = self.cursor.at.since(self.acked);
        let may_pass = self.peer.allows(outstanding);
        let probe_timeout = self.probe_timeout(cx.attributes, cx.tuning);
        if may_pass && self.cursor.at == self.sent {
            // A mere guess does not put off the timeout, since the peer may as well be dead.
            match self.peer.acks_whole_messages() {
                true => self.timers.excuse(cx.now, probe_timeout, cx.attributes),
                false => self.timers.put_off_probe(cx.now, probe_timeout),
            }
        } else if !may_pass && self.peer.may_stretch(outstanding) {
            let silence = |stalls| cx.tuning.stalls(stalls).max(probe_timeout.unwrap_or(0));
            let wait = match self.peer.is_stretched() {
                true => cx.attributes.before_timeout(silence(STRETCH_STALLS)),
                // The first is far more likely to be a crowded queue, so it has to be longer.
                false => cx.attributes.before_failure(silence(4 * STRETCH_STALLS)),
            };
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
        let (room, rest) = (self.room(cx), entry.end.since(start));
        let depth = cx.attributes.max_rd_atomic;
        let least = if start < self.sent {
            // The peer may have seen the part before, so it must keep its bounds.
            self.part_end(entry, start).since(start)
        } else if self.replies_due < depth && !self.splits.is_full() {
            rest.min(self.congestion.part(depth.min(Splits::CAPACITY), cx.tuning))
        } else {
            return None;
        };
        if room < least && self.asked > self.acked {
            self.congestion.note_limited();
            return None;
        }
        let paced = self.congestion.paced_room(cx.now);
        if paced == 0 {
            return None;
        }
        if start < self.sent {
            return Some(start.plus(least));
        }
        let length = paced.max(least).min(room).max(1);
        // A short remainder is not worth a request of its own.
        if rest.saturating_sub(length) <= least >> 2 {
            return Some(entry.end);
        }
        self.congestion.note_limited();
        Some(start.plus(length))
    }

    /// The end of the outstanding part of `entry` that `sequence` lies in.
    #[inline]
    pub(super) fn part_end(&self, entry: &Entry, sequence: Sequence) -> Sequence {
        let split = self.splits.after(sequence, self.acked);
        split.map_or(entry.end, |split| split.min(entry.end))
    }

    /// Whether all the rest of a part may be asked for from `start`. Once its responses have begun,
    /// the scoreboard repairs it from its oldest gap.
    pub(super) fn may_repeat(&self, entry: &Entry, start: Sequence) -> bool {
        start == self.acked || !self.is_mid_part(entry, start)
    }

    /// Whether `sequence` lies past the start of its part.
    #[inline]
    pub(super) fn is_mid_part(&self, entry: &Entry, sequence: Sequence) -> bool {
        sequence > entry.first.max(self.part_start)
            && self.part_end(entry, sequence.previous()) > sequence
    }

    #[inline]
    fn note_sent(&mut self, entry: &Entry, end: Sequence, ask: bool, cx: &Context<'_, impl Host>) {
        let start = self.cursor.at;
        if self.asked <= self.acked {
            // Nothing was due until now, so the wait for an answer starts here.
            let probe_timeout = self.probe_timeout(cx.attributes, cx.tuning);
            self.timers.start(cx.now, probe_timeout, cx.attributes);
        }
        let is_run = !entry.request.needs_reply();
        let is_new = start >= self.sent;
        if is_new {
            self.queue.begin(entry);
            self.sent = end;
            if !is_run {
                if end < entry.end {
                    self.splits.push(end);
                }
                self.replies_due = self.replies_due.saturating_add(1);
            } else if !self.peer.acks_on_request()
                && entry.index == 0
                && start > entry.first
                && end == entry.end
            {
                self.await_ack_of_message(cx);
            }
        }
        let is_heard = !is_run || end == entry.end || !self.peer.acks_whole_messages();
        let is_prompt = ask && is_heard && !self.recovery.holds_up_requests();
        // Only what follows a NAK to a peer that holds nothing is sure to be the copy that counts.
        let is_certain =
            is_new || !self.peer.holds() && self.is_lossy() && !self.recovery.is_probing();
        if self.rtt.wants(is_prompt) && is_certain {
            self.time(if is_run { end.previous() } else { start }, !is_new, cx.now);
        }
        if ask {
            self.asked = end;
        }
        self.cursor.at = end;
    }
}
