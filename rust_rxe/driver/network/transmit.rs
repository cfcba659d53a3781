// SPDX-License-Identifier: GPL-2.0

//! From a queue pair's packets to batches on the network.

use super::{
    directory::Place,
    KernelCrc, //
};
use crate::abstractions::{
    net::{
        Builder,
        Flow,
        NamespaceId,
        PagePool,
        Route, //
    },
    random_u32,
    rdma::Address,
};
use crate::driver::device::Device;
use crate::transport::{
    Counter,
    MemoryError,
    TransmitError, //
};
use crate::wire::{
    icrc::{
        self,
        PseudoHeader, //
    },
    ip::Envelope,
    pad_len, Header, Qpn, ICRC_SIZE, UDP_PORT,
};

const ECN_BITS: u8 = 0b11;
const ECN_CAPABLE: u8 = 0b10;

/// How packets reach their destination.
enum Way {
    /// It is an address of the sending device.
    Local,
    Routed(Route),
}

/// A way, and what it was found for.
struct Known {
    flow: Flow,
    namespace: NamespaceId,
    generation: u32,
    way: Way,
}

/// What a queue pair remembers from one batch to the next.
pub(in crate::driver) struct Egress {
    number: Qpn,
    /// Its packets are ECN-capable whatever their traffic class says.
    wants_marks: bool,
    next_id: u16,
    known: Option<Known>,
}

impl Egress {
    pub(in crate::driver) fn new(number: Qpn, wants_marks: bool) -> Self {
        Self {
            number,
            wants_marks,
            next_id: random_u32() as u16,
            known: None,
        }
    }

    /// Drops the route, if it is in `namespace` or that is `None`.
    pub(in crate::driver) fn forget_route(&mut self, namespace: Option<NamespaceId>) {
        self.known
            .take_if(|known| namespace.is_none_or(|namespace| namespace == known.namespace));
    }

    /// Makes `known` the way of `flow`, or `None` if there is no route.
    fn find_way(&mut self, device: &Device, namespace: NamespaceId, flow: Flow) {
        let stack = &device.stack;
        let generation = stack.directory.generation();
        let holds = |known: &Known| {
            (known.flow, known.namespace, known.generation) == (flow, namespace, generation)
                && !matches!(&known.way, Way::Routed(route) if !route.is_current())
        };
        if self.known.as_ref().is_some_and(holds) {
            return;
        }
        let place = Place::new(namespace, flow.destination, flow.interface);
        let way = match stack.directory.as_owner(place, device) {
            Some(_) => Some(Way::Local),
            None => stack
                .ports
                .namespace(namespace)
                .and_then(|namespace| Route::look_up(&namespace, &flow).ok())
                .map(Way::Routed),
        };
        self.known = way.map(|way| Known {
            flow,
            namespace,
            generation,
            way,
        });
    }
}

/// The headers of the batch under construction.
struct Batch {
    address: Address,
    flow: Flow,
    envelope: Envelope,
    /// `None` if the batch will cross no interface, and needs no ICRCs.
    pseudo_header: Option<PseudoHeader>,
}

/// Gathers the packets of one run of a queue pair into batches, and sends them.
pub(in crate::driver) struct Transmitter<'a> {
    device: &'a Device,
    egress: &'a mut Egress,
    builder: Builder<'a>,
    batch: Option<Batch>,
    /// A local queue has refused a batch.
    was_refused: bool,
}

impl<'a> Transmitter<'a> {
    pub(in crate::driver) fn new(
        device: &'a Device,
        egress: &'a mut Egress,
        pages: &'a mut PagePool,
    ) -> Self {
        Self {
            device,
            egress,
            builder: Builder::new(pages),
            batch: None,
            was_refused: false,
        }
    }

    fn begin(&mut self, address: &Address, peer: Qpn) -> Batch {
        let egress = &mut *self.egress;
        let marks = if egress.wants_marks && address.traffic_class & ECN_BITS == 0 {
            ECN_CAPABLE
        } else {
            0
        };
        let envelope = Envelope {
            source: address.source,
            destination: address.destination,
            traffic_class: address.traffic_class | marks,
            hop_limit: address.hop_limit.max(1),
            flow_label: address.flow_label,
            id: egress.next_id,
            source_port: address.source_port(egress.number.get(), peer.get()),
        };
        let flow = Flow {
            source: envelope.source,
            destination: envelope.destination,
            source_port: envelope.source_port,
            destination_port: UDP_PORT,
            traffic_class: envelope.traffic_class,
            interface: address.interface,
        };
        egress.find_way(self.device, address.namespace, flow);

        let mut headers = [0; Envelope::MAX_SIZE];
        envelope.emit(0, &mut headers);
        let is_routed = matches!(
            egress.known,
            Some(Known {
                way: Way::Routed(_),
                ..
            })
        );
        let pseudo_header = headers
            .get(..envelope.size())
            .filter(|_| is_routed)
            .and_then(PseudoHeader::new);
        Batch {
            address: *address,
            flow,
            envelope,
            pseudo_header,
        }
    }

    /// Adds a packet with a payload of `length`, which `fill` writes.
    ///
    /// A connected queue pair has one address, so only a datagram's is compared with the batch's.
    pub(in crate::driver) fn add(
        &mut self,
        address: &Address,
        is_datagram: bool,
        header: &Header,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), MemoryError>,
    ) -> Result<(), TransmitError> {
        let covered = header
            .size()
            .saturating_add(length)
            .saturating_add(pad_len(length));
        let size = covered.saturating_add(ICRC_SIZE);
        let can_join = |batch: &Batch| {
            self.device.stack.settings.batching
                && self.builder.accepts(size)
                && !(is_datagram
                    && (batch.address != *address || address.destination.is_multicast()))
        };
        if !self.batch.as_ref().is_some_and(can_join) {
            self.flush();
            // A datagram's flow does not depend on its destination queue pair, or each change of
            // that would cost a route look-up.
            let peer = if is_datagram {
                self.egress.number
            } else {
                header.destination()
            };
            self.batch = (!self.was_refused).then(|| self.begin(address, peer));
        }
        let batch = self.batch.as_mut().ok_or(TransmitError::Full)?;

        let index = self.builder.count();
        let outcome = self.builder.append(size, |frame| {
            let (packet, trailer) = frame
                .split_last_chunk_mut::<ICRC_SIZE>()
                .ok_or(MemoryError::Denied)?;
            header.emit(length, packet);
            let body = packet
                .get_mut(header.size()..)
                .and_then(|body| body.split_at_mut_checked(length));
            let (payload, pad) = body.ok_or(MemoryError::Denied)?;
            fill(payload)?;
            pad.fill(0);
            // The packet's place in the batch decides its IPv4 id, so its headers are final.
            *trailer = batch
                .pseudo_header
                .as_mut()
                .map_or([0; ICRC_SIZE], |pseudo_header| {
                    pseudo_header.set_segment(index, size);
                    icrc::compute::<KernelCrc>(pseudo_header, packet)
                });
            Ok(())
        });
        outcome
            .ok_or(TransmitError::Full)?
            .map_err(TransmitError::Memory)
    }

    fn flush(&mut self) {
        let Some(batch) = self.batch.take() else {
            return;
        };
        let stack = &self.device.stack;
        // A packet without a checksum would overtake those that the receiver's GRO is merging.
        let checksum = stack.settings.batching;
        let Some(outgoing) = self.builder.finish(&batch.flow, checksum, |length, out| {
            batch.envelope.emit(length, out)
        }) else {
            return;
        };
        let count = usize::from(outgoing.count());
        let bytes = count
            .saturating_mul(batch.envelope.size())
            .saturating_add(outgoing.len());
        self.egress.next_id = self.egress.next_id.wrapping_add(outgoing.count());

        let counters = &self.device.counters;
        match self.egress.known.as_ref().map(|known| &known.way) {
            None => return counters.add(Counter::NoRoute, count),
            Some(Way::Local) => stack
                .intake
                .turn_round(outgoing.into_received(batch.address.namespace, batch.flow.interface)),
            Some(Way::Routed(route)) => {
                if !route.send(
                    outgoing,
                    batch.address.service_level,
                    stack.settings.nic_segmentation,
                ) {
                    self.was_refused = true;
                    return counters.add(Counter::SendErrors, count);
                }
            }
        }
        counters.add(Counter::SentPackets, count);
        counters.add(Counter::SentBytes, bytes);
    }

    /// Sends what is left, and says whether the local queues took everything.
    pub(in crate::driver) fn finish(mut self) -> bool {
        self.flush();
        !self.was_refused
    }
}
