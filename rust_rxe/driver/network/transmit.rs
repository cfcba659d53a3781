// SPDX-License-Identifier: GPL-2.0

//! From a queue pair's packets to batches on the network.

use super::{
    directory::Place,
    order::Order,
    KernelCrc,
    Throttle, //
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
    Stream,
    TransmitError, //
};
use crate::wire::{
    icrc::{
        self,
        PseudoHeader, //
    },
    ip::Envelope,
    pad_len, Header, Kind, Qpn, ICRC_SIZE, UDP_PORT,
};
use kernel::cpu::CpuId;

const ECN_BITS: u8 = 0b11;
const ECN_CAPABLE: u8 = 0b10;

/// Whether the low bits of `traffic_class` say "congestion experienced", which only a switch may.
pub(in crate::driver) fn has_congestion_mark(traffic_class: u8) -> bool {
    traffic_class & ECN_BITS == ECN_BITS
}

/// How packets reach their destination.
enum Way {
    /// It is an address of the sending device.
    Local,
    Routed(Route),
}

/// All that is the same for every packet to one destination.
struct Path {
    address: Address,
    peer: Qpn,
    /// The directory's generation when `way` was found.
    generation: u32,
    flow: Flow,
    /// With an IPv4 id of zero, as in `pseudo_header`.
    envelope: Envelope,
    /// `None` if there is no route.
    way: Option<Way>,
    /// `None` if the packets cross no interface, and need no ICRCs.
    pseudo_header: Option<PseudoHeader>,
}

impl Path {
    #[inline(never)]
    fn new(device: &Device, egress: &Egress, address: &Address, peer: Qpn) -> Self {
        let marks = match address.traffic_class & ECN_BITS {
            0 if egress.wants_marks => ECN_CAPABLE,
            ECN_BITS => ECN_CAPABLE,
            bits => bits,
        };
        let envelope = Envelope {
            source: address.source,
            destination: address.destination,
            traffic_class: address.traffic_class & !ECN_BITS | marks,
            hop_limit: address.hop_limit.max(1),
            flow_label: address.flow_label,
            id: 0,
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

        let stack = &device.stack;
        let generation = stack.directory.generation();
        let place = Place::new(address.namespace, flow.destination, flow.interface);
        let way = match stack.directory.as_owner(place, device, None) {
            Some(_) => Some(Way::Local),
            None => stack
                .ports
                .namespace(address.namespace)
                .and_then(|namespace| Route::look_up(&namespace, &flow).ok())
                .map(Way::Routed),
        };

        let mut headers = [0; Envelope::MAX_SIZE];
        envelope.emit(0, &mut headers);
        let headers = headers
            .get(..envelope.size())
            .filter(|_| matches!(way, Some(Way::Routed(_))));
        let pseudo_header = headers.and_then(PseudoHeader::new);
        Self {
            address: *address,
            peer,
            generation,
            flow,
            envelope,
            way,
            pseudo_header,
        }
    }

    fn still_leads_to(&self, device: &Device, address: &Address, peer: Qpn) -> bool {
        let is_open = match &self.way {
            None => false,
            Some(Way::Local) => true,
            Some(Way::Routed(route)) => route.is_current(),
        };
        is_open
            && self.peer == peer
            && self.address == *address
            && self.generation == device.stack.directory.generation()
    }
}

/// What a queue pair remembers from one batch to the next.
pub(in crate::driver) struct Egress {
    number: Qpn,
    /// Its packets are ECN-capable whatever their traffic class says.
    wants_marks: bool,
    next_id: u16,
    /// The path of the batch under construction, or else of the last.
    path: Option<Path>,
    order: Order,
    throttle: Throttle,
}

impl Egress {
    pub(in crate::driver) fn new(number: Qpn, wants_marks: bool, throttle: Throttle) -> Self {
        Self {
            number,
            wants_marks,
            next_id: random_u32() as u16,
            path: None,
            order: Order::default(),
            throttle,
        }
    }

    /// Lets any CPU send the next packets.
    pub(in crate::driver) fn forget_order(&mut self) {
        self.order = Order::default();
    }

    /// Drops the route, if it is in `namespace` or that is `None`.
    pub(in crate::driver) fn forget_route(&mut self, namespace: Option<NamespaceId>) {
        self.path
            .take_if(|path| namespace.is_none_or(|namespace| namespace == path.address.namespace));
    }
}

/// How the packets of a run have fared.
#[derive(Default)]
pub(in crate::driver) struct Sent {
    pub(in crate::driver) bytes: usize,
    /// A local queue has refused some.
    pub(in crate::driver) was_refused: bool,
    /// Some were put off, and this CPU can send them.
    pub(in crate::driver) successor: Option<CpuId>,
}

/// Gathers the packets of one run of a queue pair into batches, and sends them.
pub(in crate::driver) struct Transmitter<'a> {
    device: &'a Device,
    egress: &'a mut Egress,
    builder: Builder<'a>,
    /// The most packets that the batch may have.
    room: usize,
    sent: Sent,
}

impl<'a> Transmitter<'a> {
    pub(in crate::driver) fn new(
        device: &'a Device,
        egress: &'a mut Egress,
        pages: &'a mut PagePool,
        may_use_reserves: bool,
    ) -> Self {
        Self {
            device,
            egress,
            builder: Builder::new(pages, may_use_reserves),
            room: 0,
            sent: Sent::default(),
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
        let stream = if header.code.is_response() {
            Stream::Responses
        } else {
            Stream::Requests
        };
        if !self.egress.order.admits(stream) {
            return Err(TransmitError::Later);
        }
        let covered = header
            .size()
            .saturating_add(length)
            .saturating_add(pad_len(length));
        let size = covered.saturating_add(ICRC_SIZE);
        let is_same_flow = |path: &Path| {
            !is_datagram || (path.address == *address && !address.destination.is_multicast())
        };
        if !(self.device.stack.settings.batching
            && self.builder.accepts(size)
            && usize::from(self.builder.count()) < self.room
            && self.egress.path.as_ref().is_some_and(is_same_flow))
        {
            self.flush();
        }
        if self.sent.was_refused {
            return Err(TransmitError::Full);
        }
        if self.builder.count() == 0 {
            self.begin_batch(address, is_datagram, header, size)?;
        }
        let egress = &mut *self.egress;
        let path = egress.path.as_mut().ok_or(TransmitError::Full)?;

        let id = egress.next_id.wrapping_add(self.builder.count());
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
            *trailer = path
                .pseudo_header
                .as_mut()
                .map_or([0; ICRC_SIZE], |pseudo_header| {
                    pseudo_header.set_segment(id, size);
                    icrc::compute::<KernelCrc>(pseudo_header, packet)
                });
            Ok(())
        });
        outcome
            .ok_or(TransmitError::Full)?
            .map_err(TransmitError::Memory)
    }

    /// Finds the path of a batch whose first and longest packet has `size` bytes, and room on it.
    fn begin_batch(
        &mut self,
        address: &Address,
        is_datagram: bool,
        header: &Header,
        size: usize,
    ) -> Result<(), TransmitError> {
        let egress = &mut *self.egress;
        // A datagram's flow does not depend on its destination queue pair, or each change of that
        // would cost a route look-up.
        let peer = if is_datagram {
            egress.number
        } else {
            header.destination()
        };
        if !egress
            .path
            .as_ref()
            .is_some_and(|path| path.still_leads_to(self.device, address, peer))
        {
            egress.path = Some(Path::new(self.device, egress, address, peer));
        }
        self.room = usize::MAX;
        let Some(Path {
            way: Some(Way::Routed(route)),
            envelope,
            ..
        }) = &egress.path
        else {
            return Ok(());
        };

        let (length, mtu) = (envelope.size().saturating_add(size), route.mtu());
        if length > mtu {
            self.device.counters.count(Counter::PacketTooLong);
            let (number, destination) = (egress.number, address.destination);
            self.device.log_packet(format_args!(
                "QP {number}: a packet of {length} bytes does not fit the MTU of {mtu} on the way to {destination}"
            ));
            return Err(TransmitError::TooLong);
        }
        let is_ack = header.code.kind() == Kind::Acknowledge;
        self.room = egress.throttle.room(size, is_ack, self.device.mtu());
        (self.room > 0).then_some(()).ok_or(TransmitError::Later)
    }

    fn flush(&mut self) {
        let Some(path) = self
            .egress
            .path
            .as_ref()
            .filter(|_| self.builder.count() > 0)
        else {
            return;
        };
        let stack = &self.device.stack;
        let envelope = Envelope {
            id: self.egress.next_id,
            ..path.envelope
        };
        // A packet without a checksum would overtake those that the receiver's GRO is merging.
        let checksum = stack.settings.batching;
        let emit = |length, out: &mut [u8]| envelope.emit(length, out);
        let Some(mut outgoing) = self.builder.finish(&path.flow, checksum, emit) else {
            return;
        };
        let count = usize::from(outgoing.count());
        let bytes = count
            .saturating_mul(envelope.size())
            .saturating_add(outgoing.len());
        self.egress.next_id = envelope.id.wrapping_add(outgoing.count());

        let (counters, address) = (&self.device.counters, &path.address);
        match &path.way {
            None => return counters.add(Counter::NoRoute, count),
            Some(Way::Local) => stack
                .intake
                .turn_round(outgoing.into_received(address.namespace, address.interface)),
            Some(Way::Routed(route)) => {
                self.egress.throttle.charge(&mut outgoing);
                if !route.send(
                    outgoing,
                    address.service_level,
                    stack.settings.nic_segmentation,
                ) {
                    self.sent.was_refused = true;
                    return counters.add(Counter::SendErrors, count);
                }
            }
        }
        counters.add(Counter::SentPackets, count);
        counters.add(Counter::SentBytes, bytes);
        self.sent.bytes = self.sent.bytes.saturating_add(bytes);
    }

    /// Sends what is left.
    pub(in crate::driver) fn finish(mut self) -> Sent {
        self.flush();
        Sent {
            successor: self.egress.order.end_run(),
            ..self.sent
        }
    }
}
