// SPDX-License-Identifier: GPL-2.0

//! The RC requests that come out of turn.
//!
//! Those after a gap are held, and the gap draws one sequence NAK: some requesters spend a retry on
//! each.

use super::{
    Expected,
    Held,
    Owed,
    Responder,
    HOLD_TIME,
    OVERTAKING_TIME, //
};
use crate::transport::{
    context::{
        Context,
        Stop, //
    },
    Counter,
    Host,
    Stream,
    Tables, //
};
use crate::wire::{
    Kind,
    Packet,
    Psn,
    Run, //
};

impl<T: Tables> Responder<T> {
    /// Keeps the expected packet for a later pass.
    pub(super) fn postpone(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) {
        if self.hold(packet, cx) {
            self.expected = Expected::Held;
        } else if self.stall.is_some_and(|stall| stall.psn == self.psn) {
            // The RNR NAK that is to come has the peer send it again.
            self.await_retry(cx.host);
        } else {
            self.report_gap();
        }
    }

    #[inline]
    pub(super) fn release_held(&mut self, cx: &mut Context<'_, impl Host>) -> Result<(), Stop> {
        let mut gap_filled = false;
        while self.expected == Expected::Held {
            let psn = self.psn;
            let copy = cx.host.release(Stream::Requests, psn);
            let Some(Ok(packet)) = copy.as_ref().map(|copy| Packet::parse(copy.as_ref())) else {
                // Without a packet released, this is reordering as likely as loss: the rest of the
                // gap may be on its way. A resent packet asks for an answer in any case.
                self.expected = Expected::Awaited;
                if gap_filled || self.owed != Owed::Nothing {
                    self.report_gap();
                }
                break;
            };
            if !self.accept(Run::of(&packet), cx) {
                return Err(Stop::Absent);
            }
            if self.psn == psn {
                break;
            }
            gap_filled = true;
            // Only progress is charged: a packet that waits for a reply must leave it the budget.
            cx.spend()?;
        }
        Ok(())
    }

    pub(super) fn receive_early(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) {
        if self.expected == Expected::NotReady {
            return cx.host.count(Counter::NoReceive);
        }
        let distance = packet.header.psn.since(self.psn);
        let highest = self.held.map_or(0, |held| held.highest.since(self.psn));
        if distance > cx.tuning.hold || !self.has_begun {
            cx.host.count(Counter::HoldOverflow);
        } else if self.hold(packet, cx) {
            cx.host.count(Counter::HeldPackets);
        }
        match &mut self.expected {
            Expected::Awaited if cx.may_have_overtaken => {
                self.expected = Expected::Overtaken(cx.now.plus(OVERTAKING_TIME));
            }
            Expected::Overtaken(_) if cx.may_have_overtaken => {}
            Expected::Awaited | Expected::Overtaken(_) => self.report_gap(),
            // The gap that a dropped packet leaves is reported when its turn comes.
            Expected::Held => {
                if let Some(held) = &mut self.held {
                    held.is_cut_short |= distance > held.highest.since(self.psn);
                }
            }
            // A late original looks the same, so it too rules out another NAK.
            Expected::Missing { went_back } if distance < highest => *went_back = true,
            // The newest packet again, alone and not right behind its first copy: the peer probes
            // for a NAK that it has missed.
            Expected::Missing { went_back: false }
                if distance == highest && self.last_arrival.since(self.psn) >= Psn::HALF =>
            {
                if self.owed != Owed::Sequence {
                    self.owed = Owed::SequenceAgain;
                }
            }
            _ => {}
        }
    }

    pub(super) fn receive_duplicate(
        &mut self,
        packet: &Packet<'_>,
        cx: &mut Context<'_, impl Host>,
    ) {
        cx.host.count(Counter::DuplicateRequests);
        let header = &packet.header;
        if let Expected::Missing { went_back } = &mut self.expected {
            *went_back |= header.psn == self.last_arrival.plus(1);
        }
        if matches!(header.code.kind(), Kind::Send | Kind::Write) {
            if matches!(self.owed, Owed::Nothing | Owed::LoneAck) {
                self.owed = Owed::Ack;
            }
        } else if self.has_begun && self.replies.repeat(header, self.psn, self.msn, cx) {
            self.note_retry(cx.now);
        } else {
            cx.host.count(Counter::StaleRequest);
        }
    }

    pub(super) fn hold(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Host>) -> bool {
        let psn = packet.header.psn;
        if !cx.host.hold(Stream::Requests, psn, packet.bytes) {
            return false;
        }
        let held = self.held.get_or_insert(Held {
            highest: psn,
            is_cut_short: false,
            expires: cx.now.plus(HOLD_TIME),
        });
        if psn.since(self.psn) > held.highest.since(self.psn) {
            (held.highest, held.is_cut_short) = (psn, false);
        }
        true
    }

    pub(super) fn discard_held(&mut self, host: &mut impl Host) {
        if self.held.take().is_some() {
            host.discard_held(Stream::Requests);
        }
    }

    /// Drops all from the expected PSN on, until the peer sends that again.
    pub(super) fn await_retry(&mut self, host: &mut impl Host) {
        self.discard_held(host);
        self.expected = Expected::NotReady;
    }

    pub(super) fn report_gap(&mut self) {
        self.expected = Expected::Missing { went_back: false };
        self.owed = Owed::Sequence;
    }
}
