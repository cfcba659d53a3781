// SPDX-License-Identifier: GPL-2.0

//! From a QP's runs to batches on the network.

use super::{
    directory::Place,
    recipient::Recipient,
    throttle::Throttle,
    Endpoint,
    KernelCrc,
    Network, //
};
use crate::abstractions::{
    net::{
        Builder,
        Flow,
        Ingress,
        PagePool,
        RouteCache, //
    },
    random_u32,
    rdma::Address, //
};
use crate::driver::{
    observe::Tally,
    prelude::*, //
};
use crate::transport::{
    Counter,
    MemoryError,
    TransmitError, //
};
use crate::wire::{
    icrc::{
        PseudoHeader,
        Seed, //
    },
    ip::Envelope,
    pad_len,
    Header,
    Kind,
    Position,
    Qpn,
    Template,
    ICRC_SIZE,
    UDP_PORT, //
};
use core::{
    ops::Range,
    slice::ChunksExactMut, //
};

const ECN_BITS: u8 = 0b11;
const ECN_CAPABLE: u8 = 0b10;

/// Whether the low bits of `traffic_class` say "congestion experienced", which only a switch may.
pub(crate) fn has_congestion_mark(traffic_class: u8) -> bool {
    traffic_class & ECN_BITS == ECN_BITS
}

/// How packets reach their destination.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// It is an address of the sending device, which hands them over itself.
    Local,
    Routed,
    /// There is no route.
    None,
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
    way: Way,
    /// `None` if the packets cross no interface, and need no ICRCs.
    pseudo_header: Option<PseudoHeader>,
}

impl Path {
    #[inline(never)]
    fn new(egress: &Egress, address: &Address, peer: Qpn) -> Self {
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
        let mut flow = Flow {
            source: envelope.source,
            destination: envelope.destination,
            source_port: envelope.source_port,
            destination_port: UDP_PORT,
            traffic_class: envelope.traffic_class,
            interface: address.interface,
        };

        let directory = &egress.network.directory;
        let generation = directory.generation();
        let place = Place::new(address.namespace, flow.destination, flow.interface);
        let own = directory.as_owner(place, &egress.qp.port, None);
        let way = if own.is_some() && egress.network.options.shortcut {
            Way::Local
        } else {
            // IPv4 finds a local route only by way of the interface that has the address.
            flow.interface = own.map_or(flow.interface, |own| own.interface);
            let found = egress.route.look_up(address.namespace, &flow);
            found.map_or(Way::None, |()| Way::Routed)
        };
        let mut headers = [0; Envelope::MAX_SIZE];
        envelope.emit(0, &mut headers);
        let headers = headers.get(..envelope.size());
        let pseudo_header = headers
            .filter(|_| way == Way::Routed)
            .and_then(PseudoHeader::new);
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
}

/// What a QP remembers from one batch to the next.
pub(crate) struct Egress {
    network: Arc<Network>,
    qp: Arc<Endpoint>,
    number: Qpn,
    /// Its packets are ECN-capable whatever their traffic class says.
    wants_marks: bool,
    may_use_reserves: bool,
    next_id: u16,
    /// The path of the batch under construction, or else of the last.
    path: Option<Path>,
    route: RouteCache,
    /// Who took the last batch that stayed in the device.
    recipient: [Option<Recipient>; 1],
    throttle: Throttle,
}

impl Egress {
    /// Sleeps, as does dropping it.
    pub(crate) fn new(
        network: &Arc<Network>,
        qp: &Arc<Endpoint>,
        number: Qpn,
        is_reliable: bool,
    ) -> Result<KBox<Self>> {
        let egress = Self {
            network: network.clone(),
            qp: qp.clone(),
            number,
            wants_marks: network.options.ecn && is_reliable,
            may_use_reserves: !qp.is_user,
            next_id: random_u32() as u16,
            path: None,
            route: RouteCache::new(network.ports.clone())?,
            recipient: [None],
            throttle: Throttle::new(&qp.task, qp.is_user, is_reliable)?,
        };
        Ok(KBox::new(egress, GFP_KERNEL_ACCOUNT)?)
    }

    /// Whether it last found too many of its packets in the local stack to add another.
    pub(crate) fn is_throttled(&self) -> bool {
        self.throttle.is_stopped
    }

    /// Makes `path` the way to `peer` at `address`, and returns its MTU, if it has a route.
    #[inline]
    fn find_path(&mut self, address: &Address, peer: Qpn) -> Option<usize> {
        let mtu =
            |cache: &RouteCache| cache.with(|route| route.is_current().then(|| route.mtu()))?;
        let generation = self.network.directory.generation();
        let path = self.path.as_ref().filter(|path| {
            (path.peer, path.generation) == (peer, generation) && path.address == *address
        });
        match path.map(|path| path.way) {
            Some(Way::Local) => return None,
            Some(Way::Routed) => {
                if let Some(mtu) = mtu(&self.route) {
                    return Some(mtu);
                }
            }
            Some(Way::None) | None => {}
        }
        let path = Path::new(self, address, peer);
        // A route that is stale at once is refused when the batch is sent.
        (self.path.insert(path).way == Way::Routed).then(|| mtu(&self.route).unwrap_or(usize::MAX))
    }
}

/// How the packets of a pass have fared.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sent {
    /// The bytes of all but ACKs.
    pub(crate) data: u32,
    /// A local queue has refused some.
    pub(crate) was_refused: bool,
}

/// The room for the payloads of a run.
pub(crate) struct Rooms<'a>(ChunksExactMut<'a, u8>, Range<usize>);

impl<'a> Iterator for Rooms<'a> {
    type Item = &'a mut [u8];

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()?.get_mut(self.1.clone())
    }
}

/// The first packet of a run that has been built, and has yet to join the batch.
pub(crate) struct Frame<'a> {
    /// From its BTH to the end of the run.
    bytes: &'a mut [u8],
    payload: Range<usize>,
    pub(crate) has_icrc: bool,
}

impl Frame<'_> {
    pub(crate) fn payload(&self) -> &[u8] {
        self.bytes.get(self.payload.clone()).unwrap_or_default()
    }

    /// Flips the last bit of its payload, or else of its headers.
    pub(crate) fn damage(&mut self) {
        if let Some(byte) = self.bytes.get_mut(self.payload.end.wrapping_sub(1)) {
            *byte ^= 1;
        }
    }
}

/// Gathers the runs of one pass into batches, and sends them.
pub(crate) struct Transmitter<'a> {
    egress: &'a mut Egress,
    builder: Builder<'a>,
    /// The most packets that the batch may have.
    room: usize,
    sent: Sent,
}

impl<'a> Transmitter<'a> {
    pub(crate) fn new(egress: &'a mut Egress, pages: &'a mut PagePool) -> Self {
        Self {
            builder: Builder::new(pages, egress.may_use_reserves),
            egress,
            room: 0,
            sent: Sent::default(),
        }
    }

    /// Adds up to `count` packets, each with a payload of `length`, and returns how many. `fill` is
    /// given room for some payloads and their number, and says how many it has written. `keep` can then
    /// throw them away.
    ///
    /// A connected QP has one address, so only a datagram's is compared with the batch's.
    #[inline]
    pub(crate) fn add(
        &mut self,
        (address, is_datagram): (&Address, bool),
        header: &Header,
        length: usize,
        count: u32,
        fill: impl FnOnce(Rooms<'_>, u32) -> Result<u32, MemoryError>,
        keep: impl FnOnce(Frame<'_>) -> bool,
    ) -> Result<u32, TransmitError> {
        // A payload is at most an MTU, so none of these sums is large.
        let payload = header.size()..header.size().wrapping_add(length);
        let trailer = pad_len(length).wrapping_add(ICRC_SIZE);
        let size = payload.end.wrapping_add(trailer);
        let is_same_flow = |path: &Path| {
            !is_datagram || (path.address == *address && !address.destination.is_multicast())
        };
        let can_join = (1..self.room).contains(&self.builder.count().into())
            && self.builder.room(size) > 0
            && self.egress.path.as_ref().is_some_and(is_same_flow);
        if !can_join {
            self.begin_batch(address, is_datagram, header, size)?;
        }

        let path = self.egress.path.as_mut().ok_or(TransmitError::Full)?;
        // A packet's place in the batch decides its IPv4 id, so its headers are final.
        let id = self.egress.next_id.wrapping_add(self.builder.count());
        let mut seed = path.pseudo_header.as_mut().map(|pseudo_header| {
            pseudo_header.set_segment(id, size);
            Seed::new::<KernelCrc>(pseudo_header, true)
        });
        let room = self.room.wrapping_sub(self.builder.count().into());
        let wanted = room.min(count as usize);
        let taken = self.builder.append(size, wanted, |room| {
            let frames = room.chunks_exact_mut(size);
            // CAST: There are no more than `count`.
            let fitting = frames.len() as u32;
            let filled = fill(Rooms(frames, payload.clone()), fitting)?;
            let mut template =
                (header.code.position() == Position::Middle).then(|| Template::new(header));
            let frames = room.chunks_exact_mut(size);
            let packets = frames.filter_map(<[u8]>::split_last_chunk_mut);
            for (number, (packet, icrc)) in (1..=filled).zip(packets) {
                if let Some(template) = &mut template {
                    template.stamp(header.ack_request && number == count, packet);
                } else {
                    header.emit(length, packet);
                    packet.iter_mut().skip(payload.end).for_each(|pad| *pad = 0);
                }
                let computed = seed
                    .as_mut()
                    .map(|seed| seed.next_icrc::<KernelCrc>(packet));
                *icrc = computed.unwrap_or_default();
            }
            let frame = Frame {
                bytes: room,
                payload,
                has_icrc: seed.is_some(),
            };
            Ok(if keep(frame) { filled as usize } else { 0 })
        });
        let taken = taken.ok_or(TransmitError::Full)?;
        let taken = taken.map_err(TransmitError::Memory)?;
        if header.code.kind() != Kind::Acknowledge {
            let bytes = taken.wrapping_mul(size) as u32;
            self.sent.data = self.sent.data.saturating_add(bytes);
        }
        Ok(taken as u32)
    }

    /// Sends the batch, and finds a path and room for one whose first packet has `size` bytes.
    #[inline(never)]
    fn begin_batch(
        &mut self,
        address: &Address,
        is_datagram: bool,
        header: &Header,
        size: usize,
    ) -> Result<(), TransmitError> {
        self.flush();
        ensure(!self.sent.was_refused, TransmitError::Full)?;
        let egress = &mut *self.egress;
        // A datagram's flow does not depend on its destination QP, or each change of that would
        // cost a route look-up.
        let peer = match is_datagram {
            true => egress.number,
            false => header.destination,
        };
        let may_batch = egress.network.options.batching;
        self.room = if may_batch { usize::MAX } else { 1 };
        let (Some(mtu), Some(path)) = (egress.find_path(address, peer), &egress.path) else {
            return Ok(());
        };
        let length = path.envelope.size().wrapping_add(size);
        if length > mtu {
            let (reporter, number, destination) =
                (&egress.qp.port.reporter, egress.number, address.destination);
            egress.qp.count(Counter::PacketTooLong);
            reporter.log_packet(format_args!(
                "QP {number}: a packet of {length} bytes does not fit the MTU of {mtu} on the way to {destination}"
            ));
            return Err(TransmitError::TooLong);
        }
        let is_ack = header.code.kind() == Kind::Acknowledge;
        let room = egress.throttle.room(size, is_ack, egress.qp.port.mtu());
        self.room = self.room.min(room);
        ensure(self.room > 0, TransmitError::Later)
    }

    #[inline(never)]
    fn flush(&mut self) {
        let egress = &mut *self.egress;
        let Some(path) = egress.path.as_ref().filter(|_| self.builder.count() > 0) else {
            return;
        };
        let envelope = Envelope {
            id: egress.next_id,
            ..path.envelope
        };
        // A packet without a checksum would overtake those that the receiver's GRO is merging.
        let options = egress.network.options;
        let emit = |length, out: &mut [u8]| envelope.emit(length, out);
        let Some(mut outgoing) = self.builder.finish(&path.flow, options.batching, emit) else {
            return;
        };
        egress.next_id = envelope.id.wrapping_add(outgoing.count());
        let count = u32::from(outgoing.count());
        // CAST: A batch is shorter than 64 KiB.
        let envelopes = count.wrapping_mul(envelope.size() as u32);
        let bytes = envelopes.wrapping_add(outgoing.len() as u32);

        let (qp, address) = (&*egress.qp, &path.address);
        match path.way {
            Way::None => return qp.add(Counter::NoRoute, count),
            Way::Local => {
                let (namespace, interface) = (address.namespace, address.interface);
                let ingress = Ingress {
                    namespace,
                    interface,
                    ip_interface: interface,
                    link: (namespace, interface),
                    is_looped: true,
                };
                let (recent, datagrams) = (&mut egress.recipient, outgoing.into_received());
                let _ = egress.network.dispatch(recent, datagrams, &ingress, true);
            }
            Way::Routed => {
                egress.throttle.charge(&mut outgoing);
                let send = egress.route.with(|route| {
                    route.send(outgoing, address.service_level, options.nic_segmentation)
                });
                if send != Some(true) {
                    self.sent.was_refused = true;
                    return qp.add(Counter::SendErrors, count);
                }
            }
        }
        qp.add(Counter::SentPackets, count);
        qp.add(Counter::SentBytes, bytes);
    }

    /// Sends what is left.
    #[inline]
    pub(crate) fn finish(&mut self) -> Sent {
        if self.builder.count() > 0 {
            self.flush();
        }
        self.sent
    }
}
