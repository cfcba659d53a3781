// SPDX-License-Identifier: GPL-2.0

//! What the requester has learnt about the responder. Some, in FPGAs, do less than they are asked.

use super::sequence::Sequence;

/// The most PSNs that go to a peer on the mere guess that it waits for the end of a message. It may
/// as well be dead.
const MAX_STRETCH: u32 = 1 << 14;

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
    /// The PSNs of the oldest message that may be outstanding, while `acks` is unknown.
    stretch: u32,
    /// An ACK of less than this may answer a duplicate, which says nothing about `acks`.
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
        !self.has_answered || self.acks == Acks::WholeMessages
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
        if !ends_message && end > self.duplicates_end {
            self.acks = Acks::OnRequest;
        } else if ends_message && self.acks == Acks::Unknown && self.stretch > 0 {
            self.acks = Acks::WholeMessages;
        }
    }
}
