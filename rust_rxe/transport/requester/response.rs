// SPDX-License-Identifier: GPL-2.0

//! The handling of ACKs, NAKs and responses, and the completions that follow from them.

use super::{
    queue::Entry,
    scoreboard::Scoreboard,
    sequence::Sequence,
    timers::Timers,
    Requester, //
};
use crate::transport::{
    context::{
        length_of,
        Context,
        Stop, //
    },
    Counter,
    Failure,
    Host,
    MemoryError,
    Status,
    Stream,
    Tables,
    Target, //
};
use crate::wire::{
    Header,
    Kind,
    Packet,
    Payloads,
    Run,
    Syndrome, //
};

const NOT_DUE: Failure = Failure::Invariant("a reply that is placed was due");

impl<T: Tables> Requester<T> {
    /// Returns how many packets of `run` it has taken.
    #[inline]
    pub(in crate::transport) fn receive(
        &mut self,
        run: Run<'_>,
        cx: &mut Context<'_, impl Host>,
    ) -> u32 {
        let (packet, mut taken) = (run.first, 1);
        let header = &packet.header;
        let sequence = self.acked.plus(header.psn.since(self.acked.psn()));
        let is_acknowledge = header.code.kind() == Kind::Acknowledge;
        // A sequence NAK names the PSN that the peer expects, which may have yet to be sent.
        let is_nak = is_acknowledge && header.syndrome == Syndrome::Sequence;
        if sequence >= self.sent.plus(is_nak.into()) {
            self.receive_unexpected(header, cx);
        } else if is_acknowledge {
            self.receive_acknowledgement(header, sequence, cx);
        } else if sequence < self.executed && self.scoreboard.gap_end(sequence).is_none() {
            self.receive_held(packet, sequence, cx);
        } else {
            taken = self.receive_reply(run, sequence, cx);
        }
        cx.host.add(Counter::Responses, taken);
        taken
    }

    fn receive_unexpected(&mut self, header: &Header, cx: &mut Context<'_, impl Host>) {
        cx.host.count(Counter::UnexpectedResponse);
        if header.code.kind() == Kind::ReadResponse {
            // The peer is busy with what was asked for twice. Asking again adds to that.
            self.note_duplicate();
            self.put_off_timers(cx);
        } else if !self.is_lossy() {
            self.note_duplicate();
        }
    }

    /// Takes another copy of a response that is held.
    #[cold]
    fn receive_held(
        &mut self,
        packet: &Packet<'_>,
        sequence: Sequence,
        cx: &mut Context<'_, impl Host>,
    ) {
        // The held copy may be the one that is left from an earlier connection.
        let entry = self.queue.find(sequence, cx);
        if entry.is_some_and(|entry| answers(packet, &entry, sequence, cx))
            && !hold(packet, sequence, cx)
        {
            self.forget_held(cx);
        }
        if self.peer.repeats_parts {
            self.receive_unexpected(&packet.header, cx);
        } else {
            // We have asked for it, with a gap before it that may never fill.
            cx.host.count(Counter::UnexpectedResponse);
        }
    }

    fn put_off_timers(&mut self, cx: &Context<'_, impl Host>) {
        let probe_timeout = self.probe_timeout(cx.attributes, cx.tuning);
        self.timers.put_off(cx.now, probe_timeout, cx.attributes);
    }

    fn receive_acknowledgement(
        &mut self,
        header: &Header,
        sequence: Sequence,
        cx: &mut Context<'_, impl Host>,
    ) {
        // Whatever it says of its own PSN, it acknowledges all before.
        let executed = match header.syndrome {
            Syndrome::Ack(_) => sequence.plus(1),
            Syndrome::Reserved(_) => return cx.host.count(Counter::Malformed),
            _ => sequence,
        };
        let repair = self.recovery.selective_end();
        self.learn_executed(executed, cx);

        match header.syndrome {
            Syndrome::Sequence => {
                cx.host.count(Counter::SequenceErrors);
                if sequence < self.sent {
                    self.recovery.note_nak(sequence);
                }
            }
            Syndrome::NotReady(timer) => {
                cx.host.count(Counter::RnrReceived);
                // With a reply still missing before it, a later probe draws the NAK again.
                if sequence == self.acked && !self.timers.is_waiting() {
                    self.wait_for_receive(timer, cx);
                }
            }
            Syndrome::Refused(code) => {
                if let Some(entry) = self.queue.find(sequence, cx) {
                    let kind = entry.request.kind().unwrap_or(Kind::Send);
                    let failure = Failure::Refused(code, kind, entry.request.rkey());
                    self.queue.fail_now(entry.index, failure);
                }
            }
            Syndrome::Ack(_) => {
                if executed == self.acked {
                    self.peer.note_ack(executed, executed == self.queue.first());
                }
                self.peer.end_stretch();
                self.judge_ack(repair, cx.tuning);
            }
            Syndrome::Reserved(_) => {}
        }
    }

    fn wait_for_receive(&mut self, timer: u8, cx: &mut Context<'_, impl Host>) {
        if self.rtt.smoothed() == 0 {
            self.measure(self.acked.plus(1), cx);
        }
        // Any other request can only have met a page fault, which a silent peer would be given
        // time for too.
        let oldest = self.queue.oldest(cx);
        let costs = oldest.is_none_or(|entry| entry.request.needs_receive());
        if self.timers.wait(cx.now, timer, costs, cx.attributes) {
            self.rtt.cancel();
            self.start_over();
            self.give_up_on_repeats();
        } else {
            cx.host.count(Counter::RnrRetryExceeded);
            let failure = Failure::RnrRetryExceeded(self.acked.psn(), cx.attributes.rnr_retry);
            self.queue.fail_now(0, failure);
        }
    }

    #[inline]
    fn receive_reply(
        &mut self,
        run: Run<'_>,
        sequence: Sequence,
        cx: &mut Context<'_, impl Host>,
    ) -> u32 {
        let packet = run.first;
        if sequence > self.acked
            && !self.peer.has_answered
            && self.first_reply(cx) != Some(sequence)
        {
            cx.host.count(Counter::HoldOverflow);
            self.recovery.note_nak(self.executed);
            return 1;
        }
        if sequence > self.executed {
            self.learn_executed(sequence, cx);
        }
        let Some(entry) = self.queue.find(sequence, cx) else {
            return 1;
        };
        let header = &packet.header;
        if !answers(packet, &entry, sequence, cx) {
            let failure = Failure::BadResponse(header.opcode(), header.psn);
            self.queue.fail_now(entry.index, failure);
            return 1;
        }
        let (position, part_end) = (header.code.position(), self.part_end(&entry, sequence));
        self.peer.has_answered = true;
        self.peer.repeats_parts |= position.ends() && sequence.plus(1) < part_end;
        // The end of a part, and a response that is held, each have more to them.
        let mut end = part_end.previous();
        if let Some(gap_end) = self.scoreboard.gap_end(sequence) {
            end = end.min(gap_end);
            if self.scoreboard.is_late(sequence, position.starts()) {
                self.recovery.reordering.note_late();
            }
        } else if position.starts() && self.is_mid_part(&entry, sequence) {
            self.note_lost_tail();
        }
        if sequence == self.acked {
            if let Ok(placed) = self.place(run.front(end.since(sequence)), &entry, cx) {
                self.note_executed(self.acked, cx);
                // The next pass goes on from wherever this stops.
                let _ = self.advance_from(sequence, cx);
                return placed;
            }
        }
        self.receive_early(packet, sequence, cx);
        1
    }

    /// Keeps a response whose turn has not come, or whose page is absent.
    fn receive_early(
        &mut self,
        packet: &Packet<'_>,
        sequence: Sequence,
        cx: &mut Context<'_, impl Host>,
    ) {
        let may_hold = self.scoreboard.make_room(sequence);
        if may_hold && hold(packet, sequence, cx) {
            cx.host.count(Counter::HeldPackets);
            let is_in_order = !self.recovery.reordering.is_likely();
            self.scoreboard.fill(sequence, is_in_order);
        } else {
            cx.host.add(Counter::HoldOverflow, (!may_hold).into());
            if sequence >= self.executed {
                self.scoreboard.add(sequence..sequence.plus(1));
            }
            self.scoreboard.note_dropped();
        }
        self.note_executed(sequence.plus(1), cx);
        // The repair of the gap waits behind what the peer has yet to send.
        self.put_off_timers(cx);
        if !self.timers.is_waiting() {
            // This may have given the first round trip to probe by.
            let probe_timeout = self.probe_timeout(cx.attributes, cx.tuning);
            self.timers.restart_probes();
            self.timers.arm_probe(cx.now, probe_timeout);
        }
    }

    /// Where the oldest request that needs a reply starts.
    fn first_reply(&self, cx: &Context<'_, impl Host>) -> Option<Sequence> {
        let mut entry = self.queue.oldest(cx)?;
        while !entry.request.needs_reply() {
            entry = self.queue.find(entry.end, cx)?;
        }
        Some(entry.first)
    }

    /// Takes every held response for missing, because the host has lost one.
    #[cold]
    fn forget_held(&mut self, cx: &mut Context<'_, impl Host>) {
        cx.host.discard_held(Stream::Responses);
        self.scoreboard = Scoreboard::new();
        self.scoreboard.add(self.acked..self.executed);
        self.scoreboard.note_dropped();
    }

    /// Places responses from `acked` on, and moves past them. Returns how many it has used up.
    #[inline]
    fn place(
        &mut self,
        run: Run<'_>,
        entry: &Entry,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<u32, Stop> {
        let header = &run.first.header;
        let word = header.operand.to_ne_bytes();
        let payloads = match header.code.kind() {
            Kind::AtomicAcknowledge => Payloads::of(&word),
            _ => run.payloads(),
        };
        let target = Target::Request {
            slot: entry.slot,
            offset: cx.mtu().span(self.acked.since(entry.first)),
        };
        let placed = match payloads.each_len() {
            0 => Ok(1),
            _ => cx.host.place(target, payloads),
        };
        match placed {
            Ok(count) => {
                let end = self.acked.plus(count);
                if end == self.part_end(entry, self.acked) {
                    if end < entry.end {
                        self.splits.pop();
                        self.part_start = end;
                    }
                    match self.replies_due.checked_sub(1) {
                        Some(due) => self.replies_due = due,
                        None => self.queue.fail_now(entry.index, NOT_DUE),
                    }
                }
                self.acked = end;
            }
            Err(MemoryError::Denied) => self.queue.fail_now(entry.index, entry.request.denied()),
            Err(MemoryError::NoMemory) => self.queue.fail_now(entry.index, Failure::NoMemory),
            Err(MemoryError::Pending) => {
                self.needs_page = true;
                return Err(Stop::Absent);
            }
        }
        Ok(placed.unwrap_or(1))
    }

    /// Takes the peer's word that it has executed all before `executed`.
    #[inline]
    fn learn_executed(&mut self, executed: Sequence, cx: &mut Context<'_, impl Host>) {
        if executed > self.executed && self.replies_due > 0 {
            self.scoreboard.add(self.executed..executed);
            if self.recovery.reordering.is_likely() {
                // This may have overtaken the timed packet.
                self.rtt.take_answered(executed);
            }
        }
        self.note_executed(executed, cx);
        // The next pass goes on from wherever this stops.
        let _ = self.advance(cx);
    }

    #[inline]
    fn note_executed(&mut self, executed: Sequence, cx: &Context<'_, impl Host>) {
        let count = executed.since(self.executed);
        if count == 0 {
            return;
        }
        self.executed = executed;
        if self.cursor.at < executed {
            self.rewind();
        }
        self.congestion
            .acknowledge(count, &self.rtt, cx.now, cx.tuning);
        self.congestion.dither(&self.rtt, cx);
        self.finish_repair(cx.tuning);
        self.measure(executed, cx);
    }

    /// Moves `acked` over all that is acknowledged or held, and completes what it passes.
    #[inline]
    pub(super) fn advance(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        if self.acked == self.executed {
            return Ok(());
        }
        self.advance_from(self.acked, cx)
    }

    #[inline]
    fn advance_from(
        &mut self,
        before: Sequence,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<(), Stop> {
        let mut result = Ok(());
        while let Some(entry) = self.retire_done(cx) {
            if self.acked >= self.executed {
                break;
            } else if !entry.request.needs_reply() {
                self.acked = self.executed.min(entry.end);
            } else if self.scoreboard.gap_end(self.acked).is_some() {
                break;
            } else if let Err(stop) = self.place_held(&entry, cx) {
                result = Err(stop);
                break;
            }
        }
        if self.acked > before {
            self.note_progress(cx);
        }
        result
    }

    fn place_held(&mut self, entry: &Entry, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        cx.spend()?;
        let copy = cx.host.release(Stream::Responses, self.acked.psn());
        let Some(Ok(packet)) = copy.as_ref().map(|copy| Packet::parse(copy.as_ref())) else {
            self.forget_held(cx);
            return Ok(());
        };
        let placed = self.place(Run::of(&packet), entry, cx);
        if placed.is_err() && !hold(&packet, self.acked, cx) {
            self.forget_held(cx);
        }
        placed.map(drop)
    }

    /// Completes the requests that `acked` has passed. Returns the oldest that is in progress.
    #[inline]
    pub(super) fn retire_done(&mut self, cx: &mut Context<'_, impl Host>) -> Option<Entry> {
        while self.queue.has_begun(0) && !self.queue.is_stopped_at(0) {
            let entry = self.queue.oldest(cx)?;
            if entry.end > self.acked {
                return Some(entry);
            }
            self.queue.retire(&entry, Status::Success, cx);
            match self.cursor.index.checked_sub(1) {
                Some(index) => self.cursor.index = index,
                None => self.rewind(),
            }
        }
        None
    }

    #[inline]
    fn note_progress(&mut self, cx: &Context<'_, impl Host>) {
        self.scoreboard.advance(self.acked);
        self.peer.has_answered = true;
        self.end_silence(cx.now, cx.tuning);
        self.timers = Timers::default();
        if self.acked < self.sent {
            let probe_timeout = self.probe_timeout(cx.attributes, cx.tuning);
            self.timers.start(cx.now, probe_timeout, cx.attributes);
        }
    }
}

fn hold(packet: &Packet<'_>, sequence: Sequence, cx: &mut Context<'_, impl Host>) -> bool {
    cx.host
        .hold(Stream::Responses, sequence.psn(), packet.bytes)
}

/// Whether `packet` has the kind and length that the response at `sequence` must have.
///
/// Its position is not checked: each part of a READ, and each repeat, has its own first and last.
#[inline]
fn answers(
    packet: &Packet<'_>,
    entry: &Entry,
    sequence: Sequence,
    cx: &Context<'_, impl Host>,
) -> bool {
    let (kind, length) = match entry.request.kind() {
        Some(Kind::Read) => {
            let offset = cx.mtu().span(sequence.since(entry.first));
            let rest = entry.request.length.saturating_sub(offset);
            (Kind::ReadResponse, rest.min(cx.mtu().bytes()))
        }
        Some(Kind::Flush | Kind::AtomicWrite) => (Kind::ReadResponse, 0),
        Some(Kind::CompareSwap | Kind::FetchAdd) => (Kind::AtomicAcknowledge, 0),
        _ => return false,
    };
    packet.header.code.kind() == kind
        && length_of(packet.payload) == length
        && matches!(packet.header.syndrome, Syndrome::Ack(_))
}
