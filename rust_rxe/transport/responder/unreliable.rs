// SPDX-License-Identifier: GPL-2.0

//! The UC and UD responders, which drop what they cannot take and answer nothing.

use super::{
    Reject,
    Responder,
    OVERTAKING_TIME, //
};
use crate::transport::{
    context::Context,
    Counter,
    Failure,
    Host,
    Stream,
    Tables, //
};
use crate::wire::{
    Packet,
    Run,
    Service, //
};

/// The most PSNs that a packet can overtake: GRO merges 64, and a poll takes 64 more.
const OVERTAKING_DISTANCE: u32 = 128;

impl<T: Tables> Responder<T> {
    /// Takes a packet, unless it has to wait for those that it may have overtaken.
    #[inline]
    pub(super) fn receive_unreliable(
        &mut self,
        run: Run<'_>,
        cx: &mut Context<'_, impl Host>,
    ) -> Option<u32> {
        let packet = run.first;
        let distance = packet.header.psn.since(self.psn);
        if cx.service == Service::Unreliable
            && (1..=OVERTAKING_DISTANCE).contains(&distance)
            && cx.may_have_overtaken
            && self.hold(packet, cx)
        {
            if let Some(held) = &mut self.held {
                held.expires = held.expires.min(cx.now.plus(OVERTAKING_TIME));
            }
            return Some(1);
        }
        self.take_held(distance, cx);
        let taken = self.take_unreliable(run, cx)?;
        self.take_held(0, cx);
        Some(taken)
    }

    /// Gives up on the packets that the held ones wait for, unless those wait for a page.
    pub(super) fn expire_unreliable(&mut self, cx: &mut Context<'_, impl Host>) {
        match &mut self.held {
            Some(held) if cx.host.is_fetching() => held.expires = cx.now.plus(OVERTAKING_TIME),
            _ => self.take_held(u32::MAX, cx),
        }
    }

    /// Takes the held packets among the next `lost` PSNs, and all that follow without a gap.
    #[inline]
    fn take_held(&mut self, lost: u32, cx: &mut Context<'_, impl Host>) {
        let Some(held) = self.held else {
            return;
        };
        let first = self.psn;
        let last = held.highest.since(first);
        if last <= OVERTAKING_DISTANCE {
            for offset in 0..=last {
                let copy = cx.host.release(Stream::Requests, first.plus(offset));
                match copy.as_ref().map(|copy| Packet::parse(copy.as_ref())) {
                    // It has no payload, so it needs no page.
                    Some(Ok(packet)) => _ = self.take_unreliable(Run::of(&packet), cx),
                    _ if offset < lost => {}
                    _ => return,
                }
            }
        }
        self.discard_held(cx.host);
    }

    #[inline]
    fn take_unreliable(&mut self, run: Run<'_>, cx: &mut Context<'_, impl Host>) -> Option<u32> {
        let packet = run.first;
        if self.failure.is_some() {
            cx.host.count(Counter::BadQpState);
            return Some(1);
        }
        let header = &packet.header;
        let result = if cx.service == Service::Datagram {
            self.reassembly.take_datagram(packet, cx.host).map(|()| 1)
        } else {
            // A gap loses the message around it, and the next may start at any PSN.
            if header.psn != self.psn || header.code.position().starts() {
                self.reassembly.restart();
            }
            self.reassembly.take(run, cx)
        };
        let taken = *result.as_ref().unwrap_or(&1);

        let reason = match result {
            Ok(_) => None,
            Err(Reject::Stalled) => return None,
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
            self.reassembly.restart();
        }
        self.psn = header.psn.plus(taken);
        Some(taken)
    }
}
