// SPDX-License-Identifier: GPL-2.0

//! Loss recovery: what is sent again, and when.
//!
//! Missing responses show as they are passed, and go on the scoreboard. Of the missing requests
//! a NAK names only the oldest, so those have one [`Repair`] at a time.

mod losses;
mod probe;
mod reordering;
mod requests;
mod responses;

use self::{
    losses::Losses,
    probe::Probe,
    reordering::Reordering,
    requests::{
        Method,
        Repair, //
    }, //
};
use super::{
    congestion::Signal,
    rtt::Timed,
    sequence::Sequence,
    timers::Expiry,
    Requester, //
};
use crate::transport::{
    context::Context,
    Attributes,
    Counter,
    Failure,
    Host,
    Instant,
    Tables,
    Tuning, //
};

/// For how many packets after a loss the path counts as one that loses them.
const LOSSY_PACKETS: u32 = 4096;

#[derive(Default)]
pub(super) struct Recovery {
    repair: Option<Repair>,
    /// The selective repair that finished last, while the peer has got no further than its end.
    previous: Option<Repair>,
    /// The PSN of the latest sequence NAK, until it is acted on.
    nak: Option<Sequence>,
    /// All before this is off the path: it is lost, or the peer holds it.
    departed: Sequence,
    /// How far the requester had got when it last went back.
    went_back_from: Sequence,
    lossy_until: Sequence,
    probe: Probe,
    losses: Losses,
    pub(super) reordering: Reordering,
}

impl Recovery {
    /// For a connection whose PSNs start at `first`.
    pub(super) fn new(first: Sequence) -> Self {
        Self {
            losses: Losses::new(first),
            ..Self::default()
        }
    }

    pub(super) fn note_nak(&mut self, sequence: Sequence) {
        self.nak = self.nak.max(Some(sequence));
    }

    pub(super) fn is_probing(&self) -> bool {
        self.probe.is_under_way()
    }

    pub(super) fn departed(&self) -> Sequence {
        self.departed
    }

    /// Whether the peer answers a new request only after a repair.
    pub(super) fn holds_up_requests(&self) -> bool {
        self.repair
            .is_some_and(|repair| repair.method == Method::Selective)
    }

    /// The end of the packet whose answer finishes a repair.
    pub(super) fn repair_end(&self) -> Option<Sequence> {
        self.repair.map(|repair| repair.end)
    }

    /// The end of a selective repair, if there are later requests for the peer to hold.
    pub(super) fn selective_end(&self) -> Option<Sequence> {
        self.repair
            .filter(|repair| repair.method == Method::Selective && repair.end < repair.sent)
            .map(|repair| repair.end)
    }
}

impl<T: Tables> Requester<T> {
    /// Slows down because a local queue overflowed, and expects a loss.
    pub(in crate::transport) fn dropped(
        &mut self,
        now: Instant,
        attributes: &Attributes,
        tuning: &Tuning,
    ) {
        if self.acked < self.sent {
            self.heed(Signal::LocalDrop, self.executed, tuning);
            self.note_loss();
            let probe_timeout = self.probe_timeout(attributes, tuning);
            self.timers.hasten_probe(now, probe_timeout);
        }
    }

    #[inline]
    pub(in crate::transport) fn expire(&mut self, cx: &mut Context<'_, impl Host>) {
        self.congestion.expire(cx.now);
        self.recovery.reordering.expire(cx.now);
        if self.needs_page {
            self.needs_page = cx.host.is_fetching();
            let probe_timeout = self.probe_timeout(cx.attributes, cx.tuning);
            self.timers.excuse(cx.now, probe_timeout, cx.attributes);
        }
        if cx.now.has_reached(self.timers.deadline()) {
            self.expire_timers(cx);
        }
    }

    #[cold]
    fn expire_timers(&mut self, cx: &mut Context<'_, impl Host>) {
        let (now, attributes) = (cx.now, cx.attributes);
        let probe_timeout = self.probe_timeout(attributes, cx.tuning);
        match self.timers.expire(now, probe_timeout, attributes) {
            None => return,
            Some(Expiry::Stretch) => {
                self.peer.stretch(self.sent.since(self.acked));
                // Another timer may be due as well.
                return self.expire_timers(cx);
            }
            Some(Expiry::Probe) if self.timers.defers_probe(now) => return,
            Some(Expiry::Probe) => {
                cx.host.count(Counter::Probes);
                self.plan_probe(now, cx.tuning);
            }
            Some(Expiry::Retry(earlier)) => {
                cx.host.count(Counter::Retries);
                if earlier == 0 {
                    self.congestion.restart(&self.rtt, cx.tuning);
                }
                if self.is_lossy() || !self.peer.acks_on_request() {
                    // It may take many probes for one to get through, or to draw a word.
                    self.timers.restart_probes();
                }
                if self.timers.defers_probe(now) {
                    return;
                }
                // What is outstanding may only be late, so the answer decides what else goes again.
                self.plan_probe(now, cx.tuning);
            }
            Some(Expiry::RetriesExceeded) => {
                cx.host.count(Counter::RetryExceeded);
                let failure = Failure::RetryExceeded(self.acked.psn(), attributes.retry_count);
                self.queue.fail_now(0, failure);
            }
        }
        let probe_timeout = self.probe_timeout(attributes, cx.tuning);
        self.timers.arm_probe(now, probe_timeout);
    }

    /// Drops every plan, and goes back to the oldest request that the peer has not executed.
    pub(super) fn start_over(&mut self) {
        let recovery = &mut self.recovery;
        (recovery.repair, recovery.previous, recovery.nak) = (None, None, None);
        recovery.probe.cancel();
        self.peer.note_duplicates(self.sent);
        self.go_back();
    }

    /// Asks again for every missing response, whether a repeat may still come or not.
    pub(super) fn give_up_on_repeats(&mut self) {
        self.scoreboard.give_up_before(self.sent.plus(1));
    }

    fn go_back(&mut self) {
        (self.recovery.departed, self.recovery.went_back_from) = (self.executed, self.sent);
        self.congestion.go_back();
        self.rewind();
    }

    pub(super) fn heed(&mut self, signal: Signal, at: Sequence, tuning: &Tuning) -> bool {
        self.congestion
            .heed(signal, (at, self.sent), &self.rtt, tuning)
    }

    fn lose(&mut self, tuning: &Tuning) {
        self.congestion
            .lose(self.sent.since(self.executed), &self.rtt, tuning);
    }

    /// Times the packet at `sequence`, which has just gone, in place of any other.
    #[inline]
    pub(super) fn time(&mut self, sequence: Sequence, is_repeat: bool, now: Instant) {
        self.rtt.time(Timed {
            sequence,
            sent: now,
            window: self.congestion.size(),
            is_repeat,
        });
    }

    /// Ends the round, if the timed packet is before `answered`.
    #[inline]
    pub(super) fn measure(&mut self, answered: Sequence, cx: &Context<'_, impl Host>) {
        match self.rtt.take_answered(answered) {
            None => {}
            Some(timed)
                if timed.sent < self.recovery.probe.planned()
                    && self.may_answer_probe(cx.now, cx.tuning) => {}
            Some(timed) if self.rtt.measure(&timed, cx.now) => {
                self.recovery.probe.end_doubt();
                self.congestion
                    .end_round(&timed, &mut self.rtt, cx.now, cx.tuning);
            }
            Some(_) => self.recovery.reordering.note_late(),
        }
    }

    /// Learns from a repeat that has come in place of the first copy: the probe was needed.
    pub(super) fn note_lost_tail(&mut self) {
        self.recovery.probe.end_doubt();
        self.note_loss();
        self.rtt.cancel();
    }

    /// Learns from an answer that has come twice.
    pub(super) fn note_duplicate(&mut self) {
        self.recovery.probe.note_needless();
    }

    /// Whether the gap at `start` has had a round trip to fill. All before `end` have been seen.
    fn is_overdue(&mut self, start: Sequence, end: Sequence, cx: &Context<'_, impl Host>) -> bool {
        let deadline = cx.now.plus(match self.rtt.smoothed() {
            0 => cx.tuning.stalls(2),
            _ => self.rtt.bound(1),
        });
        self.recovery.reordering.is_overdue(start, end, deadline)
    }

    pub(super) fn is_lossy(&self) -> bool {
        self.acked < self.recovery.lossy_until
    }

    fn note_loss(&mut self) {
        self.recovery.lossy_until = self.sent.plus(LOSSY_PACKETS);
    }
}
