// SPDX-License-Identifier: GPL-2.0

//! From a received skb to the inboxes of its QPs.
//!
//! Nothing is checked here that takes a look at every byte. A packet's QPN is only a hint, until its
//! QP has checked the ICRC.

use super::{
    directory::{
        Owner,
        Place, //
    },
    recipient::{
        Label,
        Recipient, //
    },
    Endpoint,
    Network, //
};
use crate::abstractions::net::{
    datagram_cost,
    Datagrams,
    Ingress,
    Readable,
    Reader,
    UdpReceiver, //
};
use crate::driver::{
    observe::{
        Reporter,
        Tally, //
    },
    prelude::*,
    sched::{
        Batch,
        Origin,
        Packets,
        Turn, //
    }, //
};
use crate::transport::Counter;
use crate::wire::{
    ip::Envelope,
    peek_destination,
    Kind,
    Opcode,
    Packet,
    Qpn,
    BTH_SIZE,
    XRCETH_SIZE, //
};

/// What a part of an skb costs beside its share of that.
const CLONE_SIZE: u32 = datagram_cost(0) as u32;

/// A READ request, up to its ICRC.
const READ_SIZE: usize = BTH_SIZE + 16;
const XRC_READ_SIZE: usize = READ_SIZE + XRCETH_SIZE;

/// How many QPs of a namespace can be busy without a look-up.
const RECENT: usize = 64;

/// Takes what arrives in one namespace.
#[pin_data]
pub(super) struct Listener {
    network: Arc<Network>,
    /// Any CPU can take any flow's packets from the socket. This lock keeps them in order.
    #[pin]
    dequeue: SpinLockBh<KVec<Option<Recipient>>>,
}

impl Listener {
    pub(super) fn new(network: Arc<Network>) -> Result<Arc<Self>> {
        let mut recent = KVec::with_capacity(RECENT, GFP_KERNEL)?;
        (0..RECENT).try_for_each(|_| recent.push_within_capacity(None))?;
        let listener = pin_init!(Self { network, dequeue <- new_spinlock_bh!(recent) });
        Arc::pin_init(listener, GFP_KERNEL)
    }
}

impl UdpReceiver for Listener {
    fn readable(&self, socket: &Readable<'_>) {
        let mut recent = self.dequeue.lock();
        let turn = socket.receive().and_then(|(datagrams, ingress)| {
            self.network
                .dispatch(&mut recent, datagrams, &ingress, false)
        });
        drop(recent);
        turn.map(Turn::serve);
    }
}

/// The first `N` bytes of a packet.
#[inline]
fn front<const N: usize>(reader: &mut Reader<'_>) -> Option<[u8; N]> {
    let in_place = reader.in_place(N).and_then(<[u8]>::first_chunk).copied();
    in_place.or_else(|| reader.copy(&mut [0; N])?.first_chunk().copied())
}

/// Moves past the packets that name one QP, which are `origin`'s from now on, and tells of them.
#[inline]
fn next_part(reader: &mut Reader<'_>, origin: &mut Origin, total: u16) -> (Option<Qpn>, Packets) {
    let mut first = *reader;
    let (size, mut last) = (reader.len(), front::<8>(&mut first));
    let number = last.and_then(|bytes| peek_destination(&bytes));
    let is_ours = |bytes: &[u8]| peek_destination(bytes) == number;
    origin.first = origin.end;
    while origin.end < total {
        let ours = reader.contiguous(size).take_while(|packet| is_ours(packet));
        let (mut count, packet) = ours.fold((0u16, &[][..]), |(count, _), packet| {
            (count.wrapping_add(1), packet)
        });
        let mut bytes = packet.first_chunk().copied();
        if count == 0 {
            (count, bytes) = (1, front(reader));
            // The first is ours, even if a second look at memory that others write differs.
            if origin.end > origin.first && !is_ours(bytes.as_ref().map_or(&[], |bytes| bytes)) {
                break;
            }
        }
        reader.skip(count.into());
        (origin.end, last) = (origin.end.wrapping_add(count), bytes);
    }
    let code = last.and_then(|[opcode, ..]| Opcode::from_byte(opcode));
    // CAST: A packet is shorter than 64 KiB.
    let mut size = size as u32;
    if let Some(code) = code.filter(|code| code.kind() == Kind::Read) {
        let asked = |bytes: &[u8]| Some(Packet::parse(bytes).ok()?.header.length);
        let length = match code.has_xrceth() {
            true => front::<XRC_READ_SIZE>(&mut first).and_then(|bytes| asked(&bytes)),
            false => front::<READ_SIZE>(&mut first).and_then(|bytes| asked(&bytes)),
        };
        size = length.unwrap_or(size);
    }
    let packets = Packets {
        bytes: size.saturating_mul(origin.count()),
        is_request: code.is_some_and(|code| !code.is_response()),
        is_partial: code.is_some_and(|code| !code.position().ends()),
    };
    (number, packets)
}

impl Network {
    /// Hands the packets of an skb to their QPs. Unless it `is_local`, the caller is a softirq, and
    /// may be given a turn to serve once it holds no lock.
    pub(super) fn dispatch(
        &self,
        recent: &mut [Option<Recipient>],
        datagrams: Datagrams,
        ingress: &Ingress,
        is_local: bool,
    ) -> Option<Turn> {
        let mut reader = datagrams.reader();
        let total = u16::try_from(reader.count()).ok()?;
        let mut origin = Origin {
            first: 0,
            end: 0,
            seen: 0,
            memory: datagrams.memory(),
            namespace: ingress.namespace,
            vlan: None,
            is_local,
            is_checked: false,
            is_judged: false,
            may_have_overtaken: datagrams.may_have_overtaken(ingress),
        };
        let envelope = Envelope::parse(datagrams.headers());
        let Some(envelope) = envelope.filter(|plain| !plain.destination.is_multicast()) else {
            origin.end = total;
            self.dispatch_other(&datagrams, origin, envelope, ingress);
            return None;
        };
        let place = Place::new(origin.namespace, envelope.destination, ingress.ip_interface);
        while origin.end < total {
            let (number, packets) = next_part(&mut reader, &mut origin, total);
            if origin.count() < total.into() {
                let share = datagrams.memory().div_ceil(total.into());
                let shares = share.saturating_mul(origin.count());
                origin.memory = shares.saturating_add(CLONE_SIZE);
            }
            let label = Label {
                number,
                place,
                ingress: *ingress,
            };
            let Some(to) = self.recipient(recent, &label, &datagrams, origin) else {
                continue;
            };
            let (qp, vlan) = (&to.qp, to.vlan);
            let origin = Origin { vlan, ..origin };
            if origin.end == total {
                return qp.deliver(Some(datagrams), origin, packets, !is_local);
            }
            let _ = qp.deliver(datagrams.try_clone(), origin, packets, false);
        }
        None
    }

    /// Deals with an skb that is for a group, or whose headers are no `envelope`.
    #[inline(never)]
    fn dispatch_other(
        &self,
        datagrams: &Datagrams,
        origin: Origin,
        envelope: Option<Envelope>,
        ingress: &Ingress,
    ) {
        let address = envelope.map(|envelope| envelope.destination);
        let address = address.or_else(|| datagrams.destination());
        let owner = address.and_then(|address| {
            if !address.is_multicast() {
                let place = Place::new(ingress.namespace, address, ingress.ip_interface);
                return self.owner(place, ingress, origin.count());
            }
            let is_member =
                |owner: &Owner| self.groups.members(&owner.port, address).next().is_some();
            self.directory.listeners(ingress).find(is_member)
        });
        let Some(reporter) = owner.as_ref().map(|owner| &owner.port.reporter) else {
            return;
        };
        match envelope {
            Some(group) => self.dispatch_to_group(datagrams, origin, &group, ingress, reporter),
            // IPv4 options and IPv6 extension headers are not RoCEv2.
            None => reporter.add(Counter::Malformed, origin.count()),
        }
    }

    /// Checks the packets once, and gives each stretch of good ones to every member.
    fn dispatch_to_group(
        &self,
        datagrams: &Datagrams,
        mut origin: Origin,
        envelope: &Envelope,
        ingress: &Ingress,
        reporter: &Reporter,
    ) {
        let packets = Packets {
            is_request: true,
            ..Packets::default()
        };
        let deliver = |good: Origin| {
            let listeners = self.directory.listeners(ingress);
            for Owner { port, vlan, .. } in listeners.filter(|_| good.count() > 0) {
                let mut members = self.groups.members(&port, envelope.destination).peekable();
                let is_copy = || self.echoes.is_copy(port.serial, vlan, envelope, *ingress);
                if members.peek().is_none() || is_copy() {
                    continue;
                }
                for qp in members {
                    let origin = Origin { vlan, ..good };
                    let _ = qp.deliver(datagrams.try_clone(), origin, packets, false);
                }
            }
        };
        let mut good = origin;
        (good.end, good.is_checked) = (0, true);
        let _ = self.read(datagrams, &mut origin, reporter, |run, at| {
            if run.first.header.destination != Qpn::MULTICAST {
                reporter.add(Counter::UnknownQp, run.count());
                return Ok(());
            }
            if at.index != good.end {
                deliver(good);
                good.first = at.index;
            }
            // CAST: A run is part of the skb.
            good.end = at.index.wrapping_add(run.count() as u16);
            Ok(())
        });
        deliver(good);
    }
}

impl Endpoint {
    /// Adds packets to the inbox, or counts their loss. `datagrams` is `None` for want of memory.
    #[inline]
    fn deliver(
        &self,
        datagrams: Option<Datagrams>,
        origin: Origin,
        packets: Packets,
        can_serve: bool,
    ) -> Option<Turn> {
        let outcome = match datagrams {
            Some(datagrams) if self.is_user && datagrams.is_from_reserve() => {
                Err(Counter::LowMemory)
            }
            Some(datagrams) => {
                let batch = Batch { datagrams, origin };
                self.task.deliver(batch, packets, can_serve)
            }
            None => Err(Counter::BacklogFull),
        };
        let count = |&reason: &Counter| self.add(reason, origin.count());
        outcome.inspect_err(count).ok()?
    }
}
