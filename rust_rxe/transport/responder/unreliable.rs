// SPDX-License-Identifier: GPL-2.0

//! The UC and UD responders, which drop what they cannot take and answer nothing.

use super::{
    Reject,
    Responder, //
};
use crate::{
    transport::{
        context::Context,
        Counter,
        Failure,
        Host,
        Stalled, //
    },
    wire::{
        Packet,
        Service, //
    }, //
};

impl Responder {
    pub(super) fn receive_unreliable(
        &mut self,
        packet: &Packet<'_>,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<(), Stalled> {
        let header = &packet.header;
        let result = if cx.service == Service::Datagram {
            self.inbox.take_datagram(packet, cx.host)
        } else {
            // A gap loses the message around it, and the next may start at any PSN.
            if header.psn != self.psn || header.code.position().starts() {
                self.inbox.restart();
            }
            self.inbox.take(packet, cx)
        };

        let reason = match result {
            Ok(()) => None,
            Err(Reject::Stalled) => return Err(Stalled),
            Err(Reject::NotReady) => Some(Counter::NoReceive),
            Err(Reject::Failed(Failure::ReceiveTooSmall(_))) => Some(Counter::TooLong),
            // Only its own bad receive may fail an unreliable queue pair, never a peer.
            Err(Reject::Failed(
                failure @ (Failure::ReceiveKey(_) | Failure::ReceiveUndecodable),
            )) => {
                self.failure = Some(failure);
                None
            }
            Err(Reject::Failed(_) | Reject::Busy) => Some(Counter::UcDropped),
        };
        if let Some(reason) = reason {
            cx.host.count(reason);
            self.inbox.restart();
        }
        self.psn = header.psn.plus(1);
        Ok(())
    }
}
