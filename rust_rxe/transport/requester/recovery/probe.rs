// SPDX-License-Identifier: GPL-2.0

//! Probes: the few packets that go to a silent peer ahead of the timeout, and cost no retry.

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
    time::MILLISECOND,
    Host,
    Sender, //
};

/// The least wait on a path without loss, where silence is most likely a busy CPU.
const MIN_CLEAN_PROBE_TIMEOUT: u64 = 20 * MILLISECOND;

/// The least wait on a path that loses packets.
const MIN_LOSSY_PROBE_TIMEOUT: u64 = MILLISECOND;

/// Two silences within this many packets count as a loss. Lone messages never draw a NAK.
const SILENCE_PACKETS: u32 = 128;

impl Requester {
    /// How long to wait for an answer before the first probe. Without a round trip to go by, a probe
    /// could still be on its way when the connection ends, and be executed by the next.
    pub(in crate::transport::requester) fn probe_timeout(&self) -> Option<u64> {
        let twice = self.rtt.smoothed().saturating_mul(2);
        if twice == 0 {
            None
        } else if self.is_lossy() {
            Some(twice.max(MIN_LOSSY_PROBE_TIMEOUT))
        } else {
            Some(twice.max(self.rtt.bound()).max(MIN_CLEAN_PROBE_TIMEOUT))
        }
    }

    /// Plans a probe, after `earlier` ones that went unanswered.
    ///
    /// The oldest packet makes up for a lost repair or a lost ACK. The newest draws a NAK if
    /// anything before it is missing.
    pub(super) fn plan_probe(&mut self, earlier: u8) {
        if earlier == 0 && !self.is_lossy() {
            if self.acked < self.recovery.silent_until {
                self.note_loss();
            }
            self.recovery.silent_until = self.sent.plus(SILENCE_PACKETS);
        }
        if self.is_lossy() {
            // On a clean path the answer is only late, and that is worth measuring.
            self.rtt.cancel();
        }
        self.peer.note_duplicates(self.sent);
        // A shallow queue cuts off the same tail of each burst. So bursts take turns with lone
        // packets, and every other burst starts further in: at a half, a quarter, three quarters...
        let turn = self.recovery.probe_turn;
        self.recovery.probe_turn = turn.wrapping_add(1);
        self.recovery.probe_message = match turn & 3 {
            _ if self.peer.acks_on_request() => None,
            1 => Some(0),
            3 => Some((turn >> 2).wrapping_add(1).reverse_bits()),
            _ => None,
        };
        self.recovery.probed = self.is_lossy().then_some(self.cursor.at);
        // blue-rdma ignores a repeated READ that stops short of the end of the first.
        self.recovery.probe_to_end = !self.peer.repeats_parts;
        // The newest part of a READ may be long, so a first probe spares it.
        let thorough = self.replies_due == 0 || self.is_lossy() || earlier > 0;
        self.recovery.probe_oldest = true;
        self.recovery.probe_newest = match &mut self.recovery.repair {
            None => thorough,
            Some(repair) if repair.method == Method::GoBack => true,
            Some(repair) => {
                // The probe takes the repair's place, so that its answer can start the next.
                repair.start = self.acked;
                repair.end = self.acked.plus(1);
                repair.next = repair.end;
                false
            }
        };
    }

    #[inline]
    pub(super) fn send_probe(&mut self, cx: &mut Context<'_, impl Sender>) -> Result<(), Stop> {
        if let (true, Some(skipped)) = (self.recovery.probe_oldest, self.recovery.probe_message) {
            self.probe_message(skipped, cx);
        }
        if self.recovery.probe_oldest {
            let end = if self.recovery.probe_to_end {
                self.sent
            } else {
                self.held.first_in(self.acked, self.sent)
            };
            self.resend_one(self.acked, end, true, cx)?;
            self.recovery.probe_oldest = false;
            if let Some(repair) = &mut self.recovery.repair {
                repair.began = cx.now;
            }
        }
        if self.recovery.probe_newest {
            if let Some(start) = self.newest(cx) {
                self.resend_one(start, self.sent, true, cx)?;
            }
            self.recovery.probe_newest = false;
        }
        Ok(())
    }

    /// Goes back, if the oldest request is a SEND or WRITE with several packets that are not done.
    /// It leaves out the first `skipped` 256ths of those that were sent.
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
        let mut start = self.cursor.at.previous();
        let entry = self.queue.find(start, cx)?;
        if entry.request.needs_reply() {
            let floor = entry.first.max(self.acked);
            while start > floor && !self.reply_ends.contains(start.previous()) {
                start = start.previous();
            }
        }
        (start > self.acked && start >= self.executed).then_some(start)
    }
}
