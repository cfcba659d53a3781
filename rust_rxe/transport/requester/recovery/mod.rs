// SPDX-License-Identifier: GPL-2.0

//! Loss recovery: what is sent again, and when.
//!
//! Only the oldest gap is repaired, one in a round trip. A NAK cannot name any other, and
//! `rdma_rxe` ignores a repeated READ that starts before the previous repeat.

mod probe;

use super::{
    sequence::Sequence,
    timers::Expiry,
    Requester, //
};
use crate::transport::{
    context::{
        Context,
        Stop, //
    },
    Attributes,
    Counter,
    Failure,
    Host,
    Instant,
    Sender, //
};

/// For how many packets after a loss the path counts as one that loses them.
const LOSSY_PACKETS: u32 = 4096;

/// The repairs in a row, each four times as long as the last, that show a burst of losses.
const BURST: u8 = 2;

/// The longest run of go-back-N recoveries between two tries of a selective one, as a power of two.
const MAX_MISSES: u8 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    /// Send the missing requests again, in the hope that the peer holds what followed.
    Requests,
    /// Ask again for the missing responses.
    Responses,
    /// The cursor has gone back, to send everything again.
    GoBack,
}

/// The repair of one gap.
#[derive(Clone, Copy)]
struct Repair {
    method: Method,
    start: Sequence,
    /// The next packet to send again.
    next: Sequence,
    end: Sequence,
    /// How far the requester had got when the repair began.
    sent: Sequence,
    began: Instant,
    /// The gap was filled by a response that was only late.
    needless: bool,
    /// How many repairs before this one each ended where the next gap began.
    streak: u8,
}

#[derive(Default)]
pub(super) struct Recovery {
    repair: Option<Repair>,
    /// The repair that finished last.
    previous: Option<Repair>,
    /// The PSN of the latest sequence NAK.
    nak: Option<Sequence>,
    /// The latest response suggests that a gap at `acked` is a loss.
    suspect: bool,
    probe_oldest: bool,
    probe_newest: bool,
    /// The peer may need the rest of a message again before it says a word. The probe leaves out
    /// this many 256ths of it.
    probe_message: Option<u8>,
    /// The probes since the last progress, wrapping.
    probe_turn: u8,
    /// The probe of a READ asks for all the rest of its request.
    probe_to_end: bool,
    /// How far the cursor had got at a probe on a lossy path, until that is answered.
    probed: Option<Sequence>,
    lossy_until: Sequence,
    silent_until: Sequence,
    /// The selective repairs in a row that found the peer holding nothing.
    misses: u8,
    /// The losses to recover by going back, before the next selective try.
    go_backs: u8,
}

impl Recovery {
    pub(super) fn suspect(&mut self, suspect: bool) {
        self.suspect = suspect;
    }

    pub(super) fn note_nak(&mut self, sequence: Sequence) {
        self.nak = self.nak.max(Some(sequence));
    }

    /// Whether a probe has asked for responses that are held, since the last progress.
    pub(super) fn asked_for_held(&self) -> bool {
        self.probe_to_end
    }

    /// Notes a response that does not start a reply, and so answers no repeat from `sequence`.
    pub(super) fn note_late(&mut self, sequence: Sequence) {
        if let Some(repair) = &mut self.repair {
            repair.needless |= repair.start == sequence;
        }
    }

    /// Whether the peer answers a new request only after a repair.
    pub(super) fn holds_up_requests(&self) -> bool {
        self.repair
            .is_some_and(|repair| repair.method != Method::Responses)
    }

    /// The end of the packet whose answer finishes a repair.
    pub(super) fn repair_end(&self) -> Option<Sequence> {
        self.repair.map(|repair| repair.end)
    }

    /// The end of a selective repair of requests, if there are later ones for the peer to hold.
    pub(super) fn request_repair(&self) -> Option<Sequence> {
        self.repair
            .filter(|repair| repair.method == Method::Requests && repair.end < repair.sent)
            .map(|repair| repair.end)
    }
}

impl Requester {
    /// Slows down because a local queue overflowed, and expects a loss.
    pub(in crate::transport) fn dropped(&mut self, now: Instant) {
        if self.acked < self.sent {
            self.window.halve(self.acked, self.sent);
            self.note_loss();
            let probe_timeout = self.probe_timeout();
            self.timers.hasten_probe(now, probe_timeout);
        }
    }

    #[inline]
    pub(in crate::transport) fn expire(
        &mut self,
        now: Instant,
        attributes: &Attributes,
        host: &mut impl Host,
    ) {
        if self.needs_page {
            self.needs_page = host.is_fetching();
            let probe_timeout = self.probe_timeout();
            self.timers.excuse(now, probe_timeout, attributes);
        }
        match self.timers.expire(now, attributes) {
            None => return,
            Some(Expiry::Stretch) => {
                self.peer.stretch(self.sent.since(self.acked));
                // Another timer may be due as well.
                return self.expire(now, attributes, host);
            }
            Some(Expiry::Probe(earlier)) => {
                host.count(Counter::Probes);
                self.plan_probe(earlier);
            }
            Some(Expiry::Retry) => {
                host.count(Counter::Retries);
                self.window.restart();
                self.peer.end_stretch();
                self.rtt.forget();
                if !self.peer.acks_on_request() {
                    // Going back may draw no word from such a peer, so a probe has to follow.
                    self.timers.restart_probes();
                }
                self.start_over();
            }
            Some(Expiry::RetriesExceeded) => {
                host.count(Counter::RetryExceeded);
                let failure = Failure::RetryExceeded(self.acked.psn(), attributes.retry_count);
                self.queue.fail_now(0, failure);
            }
        }
        let probe_timeout = self.probe_timeout();
        self.timers.arm_probe(now, probe_timeout);
    }

    /// Drops every plan, and goes back to the oldest packet that is not done.
    pub(super) fn start_over(&mut self) {
        let recovery = &mut self.recovery;
        (recovery.repair, recovery.nak, recovery.probed) = (None, None, None);
        (
            recovery.suspect,
            recovery.probe_oldest,
            recovery.probe_newest,
        ) = (false, false, false);
        self.rtt.cancel();
        self.peer.note_duplicates(self.sent);
        self.rewind();
    }

    /// Draws conclusions from an ACK that has made progress. `repair` is what
    /// [`request_repair`](Recovery::request_repair) gave before that.
    pub(super) fn judge_ack(&mut self, repair: Option<Sequence>) {
        let probed = self.recovery.probed.take();
        // The answer to a probe may be that to a duplicate, from a peer that holds the rest.
        if repair == Some(self.executed) && (probed.is_none() || self.recovery.misses > 0) {
            self.peer_held_nothing();
        } else if probed.is_some_and(|probed| self.executed < probed) {
            // All before the probe has arrived or is lost, and the NAK will not come again.
            self.recovery.note_nak(self.executed);
        }
    }

    /// Goes back, because the answer to a selective repair covered only what was sent again.
    fn peer_held_nothing(&mut self) {
        let recovery = &mut self.recovery;
        recovery.misses = recovery.misses.saturating_add(1).min(MAX_MISSES);
        // Once may be a lost tail.
        if recovery.misses > 1 {
            recovery.go_backs = 1 << recovery.misses;
        }
        self.window.go_back();
        self.start_over();
    }

    /// Plans a repair, if the packet at `acked` seems lost and none is under way.
    #[inline]
    pub(super) fn look_for_loss(&mut self, cx: &mut Context<'_, impl Host>) {
        if !self.recovery.suspect || self.recovery.repair.is_some() {
            return;
        }
        self.recovery.suspect = false;
        // What the cursor has yet to reach is about to be sent anyway. And `rdma_rxe` follows an
        // RNR NAK with a sequence NAK, which reports no loss.
        if !self.has_gap() || self.acked >= self.cursor.at || self.timers.peer_lacks_receive() {
            return;
        }
        cx.host.count(Counter::Retries);
        self.note_loss();
        self.window.lose(self.acked, self.sent);

        let start = self.acked;
        let (streak, length) = match self.recovery.previous {
            Some(previous) if previous.end == start && previous.method != Method::GoBack => (
                previous.streak.saturating_add(1),
                previous.end.since(previous.start).saturating_mul(4),
            ),
            _ => (0, 1),
        };
        if streak >= BURST {
            self.window.halve(start, self.sent);
        }
        let mut end = start
            .plus(length.min(self.window.limit()))
            .min(self.cursor.at);
        let method = if start < self.executed {
            end = self.held.first_in(start, end.min(self.executed));
            Method::Responses
        } else if self.recovery.go_backs > 0 || self.peer.needs_go_back() {
            self.recovery.go_backs = self.recovery.go_backs.saturating_sub(1);
            self.window.go_back();
            self.rewind();
            end = start.plus(1);
            Method::GoBack
        } else {
            Method::Requests
        };
        self.recovery.repair = Some(Repair {
            method,
            start,
            next: if method == Method::GoBack { end } else { start },
            end,
            sent: self.sent,
            began: cx.now,
            needless: false,
            streak,
        });
        let probe_timeout = self.probe_timeout();
        self.timers.arm_probe(cx.now, probe_timeout);
    }

    /// Ends the repair that `acked` has passed, and learns from how it went.
    #[inline]
    pub(super) fn finish_repair(&mut self, now: Instant) {
        let acked = self.acked;
        (self.recovery.probe_oldest, self.recovery.probe_newest) = (false, false);
        (self.recovery.probe_to_end, self.recovery.probe_turn) = (false, 0);
        let Some(repair) = self.recovery.repair.take_if(|repair| repair.end <= acked) else {
            return;
        };
        // A repair that had to wait in a queue shows that a full queue lost the packet. One that
        // was needless, after reordering, ends sooner than any round trip.
        let took = now.since(repair.began);
        if !repair.needless && self.rtt.smoothed() != 0 {
            self.rtt.smooth(took.max(1));
        }
        if took > self.rtt.unqueued() {
            self.window.shrink(repair.start, self.sent);
        }
        if repair.method == Method::Requests && acked > repair.end {
            self.recovery.misses = 0;
        }
        self.recovery.previous = Some(repair);
    }

    /// Sends the packets of a repair and of a probe.
    #[inline]
    pub(super) fn resend(&mut self, cx: &mut Context<'_, impl Sender>) -> Result<(), Stop> {
        self.send_probe(cx)?;
        while let Some(mut repair) = self.recovery.repair {
            let start = repair.next.max(self.acked);
            if start >= repair.end {
                break;
            }
            repair.next = self.resend_one(start, repair.end, start.plus(1) == repair.end, cx)?;
            repair.end = repair.end.max(repair.next);
            self.recovery.repair = Some(repair);
        }
        Ok(())
    }

    /// Asks for the ACK that the request at the cursor would have asked for, had it not failed.
    #[inline]
    pub(super) fn ask_before_failure(
        &mut self,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<(), Stop> {
        if self.queue.is_stopped_at(self.cursor.index) && self.has_unasked_request() {
            let end = self.cursor.first;
            self.resend_one(end.previous(), end, true, cx)?;
            self.asked = end;
        }
        Ok(())
    }

    /// Sends the packet at `start` again, and returns its end. A READ stops at `limit` if it can.
    fn resend_one(
        &mut self,
        start: Sequence,
        limit: Sequence,
        ask: bool,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<Sequence, Stop> {
        let entry = self.queue.find(start, cx);
        let Some(entry) = entry.filter(|entry| !self.queue.is_stopped_at(entry.index)) else {
            return Ok(limit);
        };
        let end = if !entry.request.needs_reply() {
            start.plus(1)
        } else if start < self.executed {
            self.reply_end(start).min(limit).max(start.plus(1))
        } else {
            // The peer may not have seen this READ, and must not take it for a shorter one.
            self.reply_end(start)
        };
        Ok(self.transmit(&entry, start, end, ask, cx)?.unwrap_or(limit))
    }

    fn has_gap(&self) -> bool {
        let reported = self.acked < self.executed || self.recovery.nak == Some(self.acked);
        reported && !self.held.contains(self.acked)
    }

    fn is_lossy(&self) -> bool {
        self.acked < self.recovery.lossy_until
    }

    fn note_loss(&mut self) {
        self.recovery.lossy_until = self.sent.plus(LOSSY_PACKETS);
        // A missing response does not delay those after it.
        if self.acked >= self.executed {
            self.rtt.cancel();
        }
    }
}
