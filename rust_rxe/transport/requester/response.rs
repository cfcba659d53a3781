// SPDX-License-Identifier: GPL-2.0

//! The handling of ACKs, NAKs and responses, and the completions that follow from them.

use super::{
    queue::Entry,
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
    Instant,
    MemoryError,
    Status,
    Stream,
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

impl Requester {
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
        } else if self.held.contains(sequence) {
            // The held copy may be the one that is left from an earlier connection.
            let entry = self.queue.find(sequence, cx);
            if entry.is_some_and(|entry| answers(packet, &entry, sequence, cx)) {
                self.hold(packet, sequence, cx);
            }
            if self.recovery.asked_for_held() {
                cx.host.count(Counter::UnexpectedResponse);
            } else {
                self.receive_unexpected(header, cx);
            }
        } else if is_acknowledge {
            self.receive_acknowledgement(header, sequence, cx);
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
            let probe_timeout = self.probe_timeout();
            self.timers.put_off_probe(cx.now, probe_timeout);
            self.timers.put_off_timeout(cx.now, cx.attributes);
        }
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
        let repair = self.recovery.request_repair();
        self.learn_executed(executed, cx);
        self.recovery.suspect(true);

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
                self.judge_ack(repair);
            }
            Syndrome::Reserved(_) => {}
        }
    }

    fn wait_for_receive(&mut self, timer: u8, cx: &mut Context<'_, impl Host>) {
        if self.rtt.smoothed() == 0 {
            self.rtt.measure(self.acked.plus(1), cx.now);
        }
        // Any other request can only have met a page fault, which a silent peer would be given
        // time for too.
        let oldest = self.queue.oldest(cx);
        let costs = oldest.is_none_or(|entry| entry.request.needs_receive());
        if self.timers.wait(cx.now, timer, costs, cx.attributes) {
            self.start_over();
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
        if sequence > self.acked {
            if !self.peer.has_answered && self.first_reply(cx) != Some(sequence) {
                cx.host.count(Counter::HoldOverflow);
                self.recovery.note_nak(self.acked);
                self.recovery.suspect(true);
                return 1;
            }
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
        let position = header.code.position();
        self.peer.has_answered = true;
        self.peer.repeats_parts |= position.ends() && !self.reply_ends.contains(sequence);
        if sequence == self.acked {
            let before = self.acked;
            if !position.starts() {
                self.recovery.note_late(sequence);
            }
            // The end of a part, and a response that is held, each have more to them.
            let mut end = sequence.plus(run.count());
            if run.count() > 1 {
                end = self
                    .held
                    .first_in(sequence, self.reply_ends.first_in(sequence, end));
            }
            if let Ok(placed) = self.place(run.front(end.since(sequence)), &entry, cx) {
                // Until a part ends, the rest of a gap may only be late.
                self.recovery.suspect(position.ends());
                // The next pass goes on from wherever this stops.
                let _ = self.advance_from(before, cx);
                return placed;
            }
        }
        if self.hold(packet, sequence, cx) {
            cx.host.count(Counter::HeldPackets);
        }
        if sequence >= self.executed {
            self.executed = sequence.plus(1);
            // The repair of the gap waits behind what the peer has yet to send.
            self.timers.put_off_timeout(cx.now, cx.attributes);
        }
        self.recovery.suspect(true);
        let could_probe = self.probe_timeout().is_some();
        self.measure(cx.now);
        if !could_probe {
            let probe_timeout = self.probe_timeout();
            self.timers.arm_probe(cx.now, probe_timeout);
        }
        1
    }

    /// Where the oldest request that needs a reply starts.
    fn first_reply(&self, cx: &Context<'_, impl Host>) -> Option<Sequence> {
        let last = self.reply_ends.first_in(self.acked, self.sent);
        self.queue.find(last, cx).map(|entry| entry.first)
    }

    fn hold(
        &mut self,
        packet: &Packet<'_>,
        sequence: Sequence,
        cx: &mut Context<'_, impl Host>,
    ) -> bool {
        let is_held = cx
            .host
            .hold(Stream::Responses, sequence.psn(), packet.bytes);
        if is_held {
            self.held.insert(sequence);
        } else {
            self.held.remove(sequence);
        }
        is_held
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
                if self.reply_ends.remove(self.acked) {
                    match self.replies_due.checked_sub(1) {
                        Some(due) => self.replies_due = due,
                        None => self.queue.fail_now(entry.index, NOT_DUE),
                    }
                }
                self.acked = self.acked.plus(count);
                self.executed = self.executed.max(self.acked);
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

    fn learn_executed(&mut self, executed: Sequence, cx: &mut Context<'_, impl Host>) {
        self.executed = self.executed.max(executed);
        // The next pass goes on from wherever this stops.
        let _ = self.advance(cx);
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
            } else if !self.held.contains(self.acked) {
                break;
            } else if let Err(stop) = self.place_held(&entry, cx) {
                result = Err(stop);
                break;
            }
        }
        if self.acked > before {
            self.note_progress(before, cx);
        }
        result
    }

    fn place_held(&mut self, entry: &Entry, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        cx.spend()?;
        let psn = self.acked.psn();
        self.held.remove(self.acked);
        self.recovery.suspect(true);
        let copy = cx.host.release(Stream::Responses, psn);
        let Some(Ok(packet)) = copy.as_ref().map(|copy| Packet::parse(copy.as_ref())) else {
            return Ok(());
        };
        self.place(Run::of(&packet), entry, cx)
            .map(drop)
            .inspect_err(|_| _ = self.hold(&packet, self.acked, cx))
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
    fn note_progress(&mut self, before: Sequence, cx: &Context<'_, impl Host>) {
        if self.cursor.at < self.acked {
            self.rewind();
        }
        self.window
            .acknowledge(self.acked.since(before), self.acked);
        self.peer.has_answered = true;
        self.finish_repair(cx.now);
        self.measure(cx.now);
        self.timers = Timers::default();
        if self.acked < self.sent {
            let probe_timeout = self.probe_timeout();
            self.timers.start(cx.now, probe_timeout, cx.attributes);
        }
    }

    #[inline]
    fn measure(&mut self, now: Instant) {
        if let Some(queueing) = self.rtt.measure(self.executed, now) {
            if self.window.end_round(queueing) {
                self.rtt.rebase();
            }
        }
    }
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
