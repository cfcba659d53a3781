// SPDX-License-Identifier: GPL-2.0

//! Sends again the requests that a NAK has found missing.

use super::{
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
    Tables,
    Tuning, //
};

/// The packets in a repair that begins where the last one ended.
const SECOND_REPAIR: u32 = 4;

/// The repairs in a row that show a burst of losses, if the next gap begins where they end too.
const BURST: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    /// Send the missing requests again, in the hope that the peer holds what followed.
    Selective,
    /// The cursor has gone back, to send everything again.
    GoBack,
}

/// The repair of one gap.
#[derive(Clone, Copy)]
pub(super) struct Repair {
    pub(super) method: Method,
    pub(super) start: Sequence,
    /// The next packet to send again.
    pub(super) next: Sequence,
    pub(super) end: Sequence,
    /// How far the requester had got when the repair began.
    pub(super) sent: Sequence,
    /// How many repairs before this one each ended where the next gap began.
    streak: u8,
}

impl<T: Tables> Requester<T> {
    /// Draws conclusions from an ACK. `repair` is what
    /// [`selective_end`](super::Recovery::selective_end) gave before it.
    pub(in crate::transport::requester) fn judge_ack(
        &mut self,
        repair: Option<Sequence>,
        tuning: &Tuning,
    ) {
        let probed = self.recovery.probe.take_answered();
        // The answer to a probe may be that to a duplicate, from a peer that holds the rest.
        if repair == Some(self.executed) && (probed.is_none() || self.peer.has_missed()) {
            self.peer.note_held_nothing();
            self.heed(Signal::GoBack, self.executed, tuning);
            self.rtt.cancel();
            self.start_over();
        } else if probed.is_some_and(|probed| self.executed < probed) {
            // All before the probe has arrived or is lost, and the NAK will not come again.
            self.recovery.note_nak(self.executed);
        }
    }

    /// Plans a repair, if the peer lacks its next request and none is under way.
    #[inline]
    pub(in crate::transport::requester) fn look_for_loss(
        &mut self,
        cx: &mut Context<'_, impl Host>,
    ) {
        if self.recovery.nak == Some(self.executed) && self.recovery.repair.is_none() {
            self.plan_repair(cx);
        }
    }

    #[cold]
    fn plan_repair(&mut self, cx: &mut Context<'_, impl Host>) {
        let start = self.executed;
        // What the cursor has yet to reach is about to be sent anyway. And `rdma_rxe` follows an
        // RNR NAK with a sequence NAK, which reports no loss.
        if start >= self.cursor.at || self.timers.peer_lacks_receive() {
            self.recovery.nak = None;
            return;
        }
        // A peer that holds packets names each gap that it comes to, though its repeat is on the way.
        let is_repeated = start < self.recovery.went_back_from && !self.peer.has_missed();
        let may_come = is_repeated || self.recovery.reordering.is_likely();
        if may_come && !self.peer.needs_go_back() && !self.is_overdue(start, start.plus(1), cx) {
            return;
        }
        cx.host.count(Counter::Retries);
        self.recovery.nak = None;
        self.note_loss();

        let previous = self.recovery.previous.take();
        let streak = previous.map_or(0, |previous| previous.streak.saturating_add(1));
        let length = match self.queue.find(start, cx) {
            Some(entry) if entry.request.needs_reply() => self.replies_to_repeat(streak),
            _ => self.packets_to_repeat(streak, cx.tuning),
        };
        let (method, next, end) = match length {
            Some(length) => (Method::Selective, start, start.plus(length)),
            None => (Method::GoBack, start.plus(1), start.plus(1)),
        };
        self.recovery.repair = Some(Repair {
            method,
            start,
            next,
            end: end.min(self.cursor.at),
            sent: self.sent,
            streak,
        });
        if method == Method::GoBack {
            self.rtt.cancel();
            self.go_back();
        }
        let probe_timeout = self.probe_timeout(cx.attributes, cx.tuning);
        self.timers.arm_probe(cx.now, probe_timeout);
    }

    /// How many PSNs a repair covers that starts at a request for a reply, or `None` to go back.
    ///
    /// The loss is in the direction that carries no data, so it does not concern the window.
    fn replies_to_repeat(&mut self, streak: u8) -> Option<u32> {
        if streak > 0 && !self.peer.holds() {
            self.peer.note_held_nothing();
            return None;
        }
        (!self.peer.takes_go_back() && streak < BURST).then_some(1)
    }

    /// How many packets of SENDs and WRITEs a repair covers, or `None` to go back.
    fn packets_to_repeat(&mut self, streak: u8, tuning: &Tuning) -> Option<u32> {
        let start = self.executed;
        let pipe = self.congestion.pipe(&self.rtt, tuning);
        self.recovery.reordering.note_loss();
        let losses = &mut self.recovery.losses;
        let is_dense =
            losses.note_repeat(start) | losses.note(start, start.plus(1)) || streak >= BURST;
        let has_overflowed = is_dense && self.heed(Signal::Overflow, start, tuning);
        if streak == 0 {
            self.lose(tuning);
        }
        if self.peer.takes_go_back() {
            self.heed(Signal::GoBack, start, tuning);
            return None;
        }
        // In each case much of what follows is missing too.
        let exceeds_hold =
            self.sent.since(start) > tuning.hold.saturating_add(self.congestion.limit() >> 1);
        if streak >= BURST || has_overflowed && pipe > tuning.batch || exceeds_hold {
            return None;
        }
        let burst = if streak > 0 && !self.congestion.may_be_in_crowd(&self.rtt, tuning) {
            SECOND_REPAIR
        } else {
            1
        };
        // Gaps come faster than they can be named, so the packets behind this one go as well.
        // Where the round trip is mostly queue, they would only take the place of new ones.
        let is_distant = self.rtt.is_distant();
        let sweeps =
            self.recovery.losses.distance() < pipe >> 1 && is_distant && self.replies_due == 0;
        let arrived = self.recovery.departed.since(start);
        let length = burst.max(if sweeps { arrived.min(pipe) } else { 1 });
        self.recovery.losses.pass(start.plus(length));
        Some(length)
    }

    /// Ends the repair that the peer has passed, and learns from how it went.
    #[inline]
    pub(in crate::transport::requester) fn finish_repair(&mut self, tuning: &Tuning) {
        let (recovery, executed) = (&mut self.recovery, self.executed);
        let passed = recovery.nak.take_if(|nak| *nak < executed);
        if passed.is_some_and(|nak| nak >= recovery.went_back_from) && recovery.repair.is_none() {
            recovery.reordering.note_late();
        }
        if let Some(repair) = recovery.repair.filter(|repair| repair.start < executed) {
            let is_selective = repair.method == Method::Selective;
            // The responses to what the peer held have yet to take the path. And on a short one, more
            // packets would only make the next repair wait.
            let is_distant =
                self.rtt.is_distant() && !self.congestion.may_be_in_crowd(&self.rtt, tuning);
            if is_selective && is_distant && self.replies_due == 0 && self.peer.holds() {
                recovery.departed = repair.sent;
            }
            if repair.end <= executed {
                (recovery.repair, recovery.previous) = (None, is_selective.then_some(repair));
            }
        }
        let passed = recovery.previous.take_if(|repair| repair.end < executed);
        // Where packets are reordered, those that follow may have come only now.
        if passed.is_some_and(|repair| repair.end < repair.sent) && !recovery.reordering.is_likely()
        {
            self.peer.note_held();
        }
    }

    /// Sends the packets of a repair.
    #[inline]
    pub(in crate::transport::requester) fn resend(
        &mut self,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<(), Stop> {
        while let Some(mut repair) = self.recovery.repair {
            let start = repair.next.max(self.executed);
            if start >= repair.end {
                break;
            }
            let room = match start == repair.start {
                true => 1,
                false => self.congestion.paced_room(cx.now),
            };
            if room == 0 {
                break;
            }
            let end = repair.end.min(start.plus(room));
            repair.next = self.resend_from(start, end, repair.end, cx)?;
            repair.end = repair.end.max(repair.next);
            self.recovery.repair = Some(repair);
            if start == repair.start {
                self.time(start, true, cx.now);
            }
            let probe_timeout = self.probe_timeout(cx.attributes, cx.tuning);
            self.timers.arm_probe(cx.now, probe_timeout);
        }
        Ok(())
    }

    /// Asks for the ACK that the request at the cursor would have asked for, had it not failed.
    #[inline]
    pub(in crate::transport::requester) fn ask_before_failure(
        &mut self,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<(), Stop> {
        if self.queue.is_stopped_at(self.cursor.index) && self.has_unasked_request() {
            let end = self.cursor.first;
            self.resend_from(end.previous(), end, end, cx)?;
            self.asked = end;
        }
        Ok(())
    }

    /// Sends a run from `start` to at most `limit` again, or all the rest of a request for a reply.
    /// Returns where that ends. The packet before `ask` asks for an ACK.
    pub(super) fn resend_from(
        &mut self,
        start: Sequence,
        limit: Sequence,
        ask: Sequence,
        cx: &mut Context<'_, impl Sender>,
    ) -> Result<Sequence, Stop> {
        let entry = self.queue.find(start, cx);
        let Some(entry) = entry.filter(|entry| !self.queue.is_stopped_at(entry.index)) else {
            return Ok(limit);
        };
        let end = match entry.request.needs_reply() {
            // The peer may not have seen this READ, and must not take it for a shorter one.
            true => self.part_end(&entry, start),
            false => limit.min(start.plus(entry.run_length(start))),
        };
        if entry.request.needs_reply() && !self.may_repeat(&entry, start) {
            return Ok(end);
        }
        let sent = self.transmit(&entry, start, end, end >= ask, cx)?;
        Ok(sent.unwrap_or(limit))
    }
}
