// SPDX-License-Identifier: GPL-2.0

//! Tells a multicast packet from its copies.
//!
//! The stack gives one frame to an interface and to each macvlan on it, and any of them may be the
//! only one whose routes and filters let it through. So a sender is heard on the first that does.

use crate::abstractions::{
    crc32_le,
    net::Ingress,
    time, //
};
use crate::driver::prelude::*;
use crate::wire::ip::Envelope;
use core::net::IpAddr;

/// Senders that share a slot can have their copies delivered, but lose nothing.
const SLOTS: usize = 1024;

/// The silence, in nanoseconds, after which a sender may turn up on another interface. A macvlan's
/// copy waits for a worker.
const MEMORY: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
struct Heard {
    sender: u32,
    ingress: Ingress,
    until: u64,
}

/// Where the latest senders were heard.
#[pin_data]
pub(super) struct Echoes {
    #[pin]
    heard: SpinLockBh<KVVec<Option<Heard>>>,
}

impl Echoes {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            heard <- new_spinlock_bh!(KVVec::from_elem(None, SLOTS, GFP_KERNEL)?),
        })
    }

    /// Whether the device with `serial` gets this sender's packets on `vlan` by another way.
    pub(super) fn is_copy(
        &self,
        serial: u64,
        vlan: Option<u16>,
        envelope: &Envelope,
        ingress: Ingress,
    ) -> bool {
        let octets = |address| match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let parts: [&[u8]; 5] = [
            &serial.to_ne_bytes(),
            &vlan.unwrap_or(0).to_ne_bytes(),
            &envelope.source_port.to_ne_bytes(),
            &octets(envelope.source),
            &octets(envelope.destination),
        ];
        let sender = parts.into_iter().fold(0, crc32_le);
        let now = time::now();

        let mut heard = self.heard.lock();
        let Some(slot) = heard.get_mut(sender as usize % SLOTS) else {
            return false;
        };
        let is_elsewhere = |old: Heard| old.sender == sender && old.ingress != ingress;
        let is_copy = slot.is_some_and(|old| is_elsewhere(old) && now < old.until);
        if !is_copy {
            *slot = Some(Heard {
                sender,
                ingress,
                until: now.saturating_add(MEMORY),
            });
        }
        is_copy
    }
}
