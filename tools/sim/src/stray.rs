// SPDX-License-Identifier: GPL-2.0

//! Which packets of an earlier connection may reach a queue pair that was reset and rejoined.
//!
//! Nothing but its PSN ties a packet to a connection. So a stray that comes when the new connection
//! could have sent the same PSN deceives any receiver, and the network loses it. All others arrive.

use protocol::wire::{Header, Kind, Mtu, Psn};

/// One direction of the new connection: a requester's packets, and the answers to them.
pub(crate) struct StrayFilter {
    first_psn: Psn,
    /// How many PSNs the requester will use.
    psns: u32,
    requester_began: bool,
    /// The first in-order packet has reached the responder.
    responder_began: bool,
}

impl StrayFilter {
    pub(crate) fn new(first_psn: Psn, psns: u32) -> Self {
        Self {
            first_psn,
            psns,
            requester_began: false,
            responder_began: false,
        }
    }

    pub(crate) fn request_sent(&mut self) {
        self.requester_began = true;
    }

    /// Whether a packet that is about to reach its queue pair may do so.
    pub(crate) fn admits(&mut self, header: &Header, stray: bool, mtu: Mtu) -> bool {
        if header.is_congestion_notification() {
            return true;
        }
        let offset = header.psn.since(self.first_psn);
        if header.code.is_response() {
            // A NAK one past the last PSN would acknowledge them all.
            return !stray || !self.requester_began || offset > self.psns;
        }
        if !stray {
            self.responder_began |= offset == 0;
            return true;
        }
        if !self.responder_began {
            return offset != 0;
        }
        let span = match header.code.kind() {
            Kind::Read => mtu.packets(header.length),
            _ => 1,
        };
        offset > self.psns && self.first_psn.since(header.psn) >= span
    }
}
