// SPDX-License-Identifier: GPL-2.0

//! From a received batch to its queue pairs.

use super::{
    directory::{
        Owner,
        Place, //
    },
    Directory, KernelCrc,
};
use crate::abstractions::net::{
    Datagrams,
    Ingress,
    NamespaceId,
    Reader, //
};
use crate::driver::{
    counters::Counters,
    qp::{
        Patience,
        Qp, //
    },
};
use crate::transport::Counter;
use crate::wire::{
    icrc::{
        self,
        PseudoHeader, //
    },
    ip::Envelope,
    Packet, ParseError, Qpn, BTH_SIZE, ICRC_SIZE,
};
use kernel::sync::Arc;

/// How a batch of packets arrived.
#[derive(Clone, Copy)]
pub(in crate::driver) struct Arrival {
    pub(in crate::driver) envelope: Envelope,
    pub(in crate::driver) namespace: NamespaceId,
    pub(in crate::driver) vlan: Option<u16>,
    /// Memory is short, and these packets have taken some of the reserves.
    pub(in crate::driver) is_from_reserve: bool,
    pub(in crate::driver) may_have_overtaken: bool,
}

/// The packets of a batch, each checked against its ICRC before it is parsed.
struct Packets<'a> {
    reader: Reader<'a>,
    scratch: &'a mut [u8],
    /// `None` for a batch that never left the device, and has no ICRCs.
    pseudo_header: Option<PseudoHeader>,
    index: u16,
    /// A batch keeps only its first IPv4 id. The others count up from it, or are all the same.
    ids_count_up: bool,
    header_size: usize,
    counters: &'a Counters,
    intact: usize,
    intact_bytes: usize,
}

impl Packets<'_> {
    /// The next packet, or `Some(None)` if that was dropped and counted.
    #[inline(always)]
    fn next(&mut self) -> Option<Option<Packet<'_>>> {
        let payload = self.reader.next(self.scratch)?;
        let index = self.index;
        self.index = index.wrapping_add(1);
        let parts = payload
            .ok()
            .and_then(|payload| Some((payload.len(), payload.split_last_chunk::<ICRC_SIZE>()?)));
        let Some((length, (bytes, found))) =
            parts.filter(|(_, (bytes, _))| bytes.len() >= BTH_SIZE)
        else {
            self.counters.count(Counter::Malformed);
            return Some(None);
        };

        if let Some(pseudo_header) = &mut self.pseudo_header {
            let mut verifies = |ids_count_up| {
                pseudo_header.set_segment(if ids_count_up { index } else { 0 }, length);
                icrc::compute::<KernelCrc>(pseudo_header, bytes) == *found
            };
            if !verifies(self.ids_count_up) {
                if index == 0 || !verifies(!self.ids_count_up) {
                    self.counters.count(Counter::IcrcErrors);
                    return Some(None);
                }
                self.ids_count_up = !self.ids_count_up;
            }
        }
        self.intact = self.intact.saturating_add(1);
        self.intact_bytes = self
            .intact_bytes
            .saturating_add(self.header_size)
            .saturating_add(length);

        let packet = Packet::parse(bytes).inspect_err(|error| {
            self.counters.count(match error {
                ParseError::Malformed => Counter::Malformed,
                ParseError::UnknownOpcode => Counter::BadOpcode,
            });
        });
        Some(packet.ok())
    }
}

impl Drop for Packets<'_> {
    fn drop(&mut self) {
        self.counters.add(Counter::ReceivedPackets, self.intact);
        self.counters.add(Counter::ReceivedBytes, self.intact_bytes);
    }
}

/// Where a batch is bound, and the device that answers for it. `None` if that is none of ours,
/// or if the batch has been dropped and counted.
fn destination(directory: &Directory, datagrams: &Datagrams) -> Option<(Envelope, Place, Owner)> {
    let envelope = Envelope::parse(datagrams.headers());
    let address = envelope
        .map(|envelope| envelope.destination)
        .or_else(|| datagrams.destination())?;
    let ingress = datagrams.ingress();
    let place = Place::new(ingress.namespace, address, ingress.ip_interface);
    let owner = if address.is_multicast() {
        let is_member = |owner: &Owner| {
            let mut members = directory.groups.members(&owner.device, address);
            members.next().is_some()
        };
        directory.listeners(&ingress).find(is_member)?
    } else if let Some(owner) = directory.owner(place, Some(&ingress)) {
        owner
    } else {
        let counters = &directory.owner(place, None)?.device.counters;
        counters.add(Counter::WrongInterface, datagrams.count());
        return None;
    };
    if envelope.is_none() {
        // IPv4 options and IPv6 extension headers are not RoCEv2.
        owner
            .device
            .counters
            .add(Counter::Malformed, datagrams.count());
    }
    Some((envelope?, place, owner))
}

/// Counts a batch for which there was no room.
pub(super) fn count_overflow(directory: &Directory, datagrams: &Datagrams) {
    if let Some((_, _, owner)) = destination(directory, datagrams) {
        owner
            .device
            .counters
            .add(Counter::BacklogFull, datagrams.count());
    }
}

/// Hands the packets of a batch to their queue pairs, and says whether it was for a device.
/// Interrupts must be on.
pub(super) fn process(directory: &Directory, datagrams: &Datagrams, patience: Patience) -> bool {
    let Some((envelope, place, owner)) = destination(directory, datagrams) else {
        return false;
    };
    let counters = &owner.device.counters;
    let pseudo_header = PseudoHeader::new(datagrams.headers());
    if pseudo_header.is_none() {
        counters.add(Counter::Malformed, datagrams.count());
        return true;
    }
    let mut scratch = directory.scratch.local().lock();
    let mut packets = Packets {
        reader: datagrams.reader(),
        scratch: &mut scratch,
        pseudo_header: pseudo_header.filter(|_| !datagrams.is_local()),
        index: 0,
        ids_count_up: true,
        header_size: envelope.size(),
        counters,
        intact: 0,
        intact_bytes: 0,
    };
    let ingress = datagrams.ingress();
    let arrival = Arrival {
        envelope,
        namespace: ingress.namespace,
        vlan: None,
        is_from_reserve: datagrams.is_from_reserve(),
        may_have_overtaken: datagrams.may_have_overtaken(),
    };
    if envelope.destination.is_multicast() {
        to_group(directory, ingress, &arrival, &mut packets);
        return true;
    }

    let mut next = packets.next();
    while let Some(first) = next {
        let number = first.as_ref().map(|packet| packet.header.destination());
        let found = number.and_then(|number| find_qp(directory, place, &ingress, &owner, number));
        let (Some(first), Some((qp, vlan))) = (first, found) else {
            next = packets.next();
            continue;
        };
        // A run of packets for one queue pair costs one look-up, one lock and one answer.
        let mut delivery = qp.deliver(Arrival { vlan, ..arrival }, patience);
        delivery.take(&first);
        next = loop {
            match packets.next() {
                Some(Some(packet)) if Some(packet.header.destination()) == number => {
                    delivery.take(&packet)
                }
                other => break other,
            }
        };
    }
    true
}

/// The queue pair with `number`, if its device has the address; and the VLAN of that address.
fn find_qp(
    directory: &Directory,
    place: Place,
    ingress: &Ingress,
    owner: &Owner,
    number: Qpn,
) -> Option<(Arc<Qp>, Option<u16>)> {
    let Some(qp) = directory.find_qp(&owner.device, number) else {
        owner.device.counters.count(Counter::UnknownQp);
        return None;
    };
    let device = qp.device();
    if Arc::ptr_eq(device, &owner.device) {
        return Some((qp, owner.vlan));
    }
    if let Some(own) = directory.as_owner(place, device, Some(ingress)) {
        return Some((qp, own.vlan));
    }
    match directory.as_owner(place, device, None) {
        Some(_) => device.counters.count(Counter::WrongInterface),
        None => owner.device.counters.count(Counter::UnknownQp),
    }
    None
}

fn to_group(directory: &Directory, ingress: Ingress, arrival: &Arrival, packets: &mut Packets<'_>) {
    let (counters, envelope) = (packets.counters, &arrival.envelope);
    while let Some(packet) = packets.next() {
        let Some(packet) = packet else {
            continue;
        };
        if packet.header.destination() != Qpn::MULTICAST {
            counters.count(Counter::UnknownQp);
            continue;
        }
        for Owner { device, vlan, .. } in directory.listeners(&ingress) {
            let mut members = directory
                .groups
                .members(&device, envelope.destination)
                .peekable();
            if members.peek().is_none()
                || directory
                    .echoes
                    .is_copy(device.serial, vlan, envelope, ingress)
            {
                continue;
            }
            for qp in members {
                qp.deliver(Arrival { vlan, ..*arrival }, Patience::None)
                    .take(&packet);
            }
        }
    }
}
