// SPDX-License-Identifier: GPL-2.0

//! What the requester has learnt about the responder. Some, in FPGAs, do less than they are asked.

use super::sequence::Sequence;

/// The most PSNs that go to a peer on the mere guess that it waits for the end of a message. It may
/// as well be dead.
const MAX_STRETCH: u32 = 1 << 14;

/// The longest run of go-back-N recoveries between two tries of a selective one, as a power of two.
const MAX_MISSES: u8 = 5;

/// Which packets the peer acknowledges.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Acks {
    #[default]
    Unknown,
    /// Any that asks.
    OnRequest,
    /// Only the last of a message, so far.
    WholeMessages,
}

#[derive(Default)]
pub(super) struct Peer {
    /// It has answered in order. Any response before that may be left from an earlier connection.
    pub(super) has_answered: bool,
    /// It has answered a repeated READ that stopped short of the end of the first.
    pub(super) repeats_parts: bool,
    acks: Acks,
    /// The last selective repair found it holding what followed.
    holds: bool,
    /// The selective repairs in a row that found it holding nothing.
    misses: u8,
    /// The losses to recover by going back, before the next selective try.
    go_backs: u8,
    /// The PSNs of the oldest message that may be outstanding, while `acks` is unknown.
    stretch: u32,
    /// An ACK of just this may answer a duplicate, which says nothing about `acks`. One of less
    /// shows a loss, which is the likelier cause of the silence.
    duplicates_end: Sequence,
}

impl Peer {
    /// Whether a packet in the middle of a message is known to draw an ACK.
    pub(super) fn acks_on_request(&self) -> bool {
        self.acks == Acks::OnRequest
    }

    /// Whether it is no use to send only the missing packet again. Nothing is held behind a
    /// connection's first packet, at either end.
    pub(super) fn needs_go_back(&self) -> bool {
        !self.has_answered || self.acks == Acks::WholeMessages || self.go_backs > 0
    }

    /// The same, for a loss that is now being repaired.
    pub(super) fn takes_go_back(&mut self) -> bool {
        let goes_back = self.needs_go_back();
        self.go_backs = self.go_backs.saturating_sub(1);
        goes_back
    }

    pub(super) fn holds(&self) -> bool {
        self.holds
    }

    pub(super) fn has_missed(&self) -> bool {
        self.misses > 0
    }

    pub(super) fn note_held(&mut self) {
        (self.holds, self.misses) = (true, 0);
    }

    /// Notes that the answer to a selective repair covered only what was sent again.
    pub(super) fn note_held_nothing(&mut self) {
        self.holds = false;
        self.misses = self.misses.saturating_add(1).min(MAX_MISSES);
        // Once may be a lost tail.
        if self.misses > 1 {
            self.go_backs = 1 << self.misses;
        }
    }

    /// Whether it is known to say nothing before the end of a message.
    pub(super) fn acks_whole_messages(&self) -> bool {
        self.acks == Acks::WholeMessages
    }

    /// Whether the oldest message may go on past a full window, with `outstanding` PSNs sent.
    pub(super) fn allows(&self, outstanding: u32) -> bool {
        match self.acks {
            Acks::Unknown => outstanding < self.stretch,
            Acks::OnRequest => false,
            Acks::WholeMessages => true,
        }
    }

    /// Allows twice the `outstanding` PSNs, since the peer may be waiting for the message's end.
    pub(super) fn stretch(&mut self, outstanding: u32) {
        self.stretch = outstanding.saturating_mul(2).min(MAX_STRETCH);
    }

    /// Whether a silence would let more go than the `outstanding` PSNs.
    pub(super) fn may_stretch(&self, outstanding: u32) -> bool {
        self.acks == Acks::Unknown && outstanding < MAX_STRETCH
    }

    /// Whether it is known, or taken for now, to say nothing before the end of a message.
    pub(super) fn may_await_message(&self) -> bool {
        self.acks_whole_messages() || self.acks == Acks::Unknown && self.is_stretched()
    }

    pub(super) fn is_stretched(&self) -> bool {
        self.stretch > 0
    }

    /// Lets the window rule again, until the next silence.
    pub(super) fn end_stretch(&mut self) {
        self.stretch = 0;
    }

    /// Notes that packets before `sent` go again, whether the peer has them or not.
    pub(super) fn note_duplicates(&mut self, sent: Sequence) {
        self.duplicates_end = sent;
    }

    /// Learns from an ACK of all before `end`.
    pub(super) fn note_ack(&mut self, end: Sequence, ends_message: bool) {
        if !ends_message && end != self.duplicates_end {
            self.acks = Acks::OnRequest;
        } else if ends_message && self.acks == Acks::Unknown && self.stretch > 0 {
            self.acks = Acks::WholeMessages;
        }
    }
}
