// SPDX-License-Identifier: GPL-2.0

//! The queues, memory and network that the transport works with.

use super::{
    parcels::{
        Held,
        PacketCopy, //
    },
    remote,
    send_queue::{
        Detail,
        SendQueue, //
    },
    Qp,
};
use crate::abstractions::rdma::{
    Access,
    Address,
    Network,
    QpEvent, //
};
use crate::abstractions::{
    barrier::smp_mb,
    trace, //
};
use crate::driver::{
    abi,
    cq::Report,
    memory::Accessor,
    network::{
        Arrival,
        Transmitter, //
    },
    receive_queue::Receive,
    work_table::WorkTable,
};
use crate::transport::{
    self,
    Atomic,
    Counter,
    Denied,
    Event,
    Failure,
    Flush,
    MemoryError,
    Payload,
    ReceiveCompletion,
    Right,
    SendCompletion,
    SendRequest,
    Status,
    Stream,
    Target,
    TransmitError, //
};
use crate::wire::{
    Header,
    Mtu,
    Psn,
    ICRC_SIZE, //
};
use kernel::sync::Arc;

const FLUSH_GLOBAL: u8 = 1;
const FLUSH_WHOLE_REGION: u8 = 1;

/// What a queue pair's owner has beside the transport.
pub(super) struct Resources {
    pub(super) sends: SendQueue,
    /// The receive that is being filled, in its one slot.
    pub(super) receive: WorkTable<Receive>,
    pub(super) memory: Accessor,
    pub(super) held: Held,
    /// The peer of a connected queue pair.
    pub(super) address: Option<Address>,
    pub(super) access: Access,
    /// The queue pair has failed, and must leave a shared receive queue alone.
    pub(super) is_flushing: bool,
    /// `max_dest_rd_atomic`.
    pub(super) max_replies: u8,
    /// The path MTU was above the port's from the start, so no wait will make a packet fit.
    pub(super) is_oversized: bool,
}

/// The transport's host for one call.
pub(super) struct Host<'a> {
    pub(super) qp: &'a Arc<Qp>,
    pub(super) resources: &'a mut Resources,
    /// How the packet in hand arrived, and its length up to the ICRC.
    pub(super) packet: Option<(&'a Arrival, usize)>,
    /// Only a run transmits.
    pub(super) transmitter: Option<Transmitter<'a>>,
    /// The opcode, PSN and length of the packet last sent, in case it turns out to be a resend.
    pub(super) last_sent: (u8, u32, u32),
}

impl<'a> Host<'a> {
    pub(super) fn new(qp: &'a Arc<Qp>, resources: &'a mut Resources) -> Self {
        Self {
            qp,
            resources,
            packet: None,
            transmitter: None,
            last_sent: (0, 0, 0),
        }
    }

    fn report(&self, completion: abi::Completion) -> Report {
        let abi::Completion {
            opcode,
            status,
            length,
            ..
        } = completion;
        trace::complete(
            self.qp.device_name(),
            self.qp.number.get(),
            opcode,
            status as u32,
            length,
        );
        Report {
            completion,
            qp: (self.qp.number, self.qp.id),
            network: None,
            solicited: false,
        }
    }
}

impl transport::Host for Host<'_> {
    type Held = PacketCopy;

    fn fetch_send(&mut self, slot: usize) -> Option<SendRequest> {
        self.resources.sends.fetch(self.qp, slot)
    }

    fn execute_local(&mut self, slot: usize) -> Result<(), Denied> {
        let memory = &self.resources.memory;
        match &self
            .resources
            .sends
            .in_flight
            .get(slot)
            .ok_or(Denied)?
            .detail
        {
            Detail::Invalidate(key) => memory.invalidate(*key, false),
            Detail::Bind(bind) => memory.bind(bind),
            Detail::Register(registration) => registration.execute(self.qp.pd.id),
            Detail::None | Detail::Destination(_) => Err(Denied),
        }
    }

    fn complete_send(&mut self, slot: usize, SendCompletion { status, length }: SendCompletion) {
        // The room comes first, or a consumer that posts at once would find the queue full.
        let send = self.resources.sends.retire(self.qp, slot);
        let report = self.report(abi::Completion::of_send(
            send.id,
            send.opcode,
            status,
            length,
        ));
        if send.signalled || status != Status::Success {
            self.qp.send_cq.push(&report);
        }
    }

    fn fetch_receive(&mut self) -> Option<Result<u32, Denied>> {
        let current = &mut self.resources.receive;
        let receive = match &self.qp.srq {
            Some(_) if self.resources.is_flushing => None,
            Some(srq) => srq.fetch(current),
            None => self.qp.receives.lock().fetch(current),
        };
        Some(receive?.length.ok_or(Denied))
    }

    fn complete_receive(&mut self, completion: ReceiveCompletion) {
        let id = self
            .resources
            .receive
            .get(0)
            .map_or(0, |receive| receive.id);
        let network = completion
            .source
            .and(self.packet)
            .map(|(arrival, _)| Network {
                is_ipv4: arrival.envelope.source.is_ipv4(),
                vlan: arrival.vlan,
            });
        let report = self.report(abi::Completion::of_receive(id, &completion));
        self.qp.receive_cq.push(&Report {
            network,
            solicited: completion.solicited,
            ..report
        });
    }

    fn check_remote(
        &mut self,
        rkey: u32,
        address: u64,
        length: u32,
        right: Right,
    ) -> Result<(), Denied> {
        let access = match right {
            Right::Read => Access::REMOTE_READ,
            Right::Write => Access::REMOTE_WRITE,
            Right::Atomic => Access::REMOTE_ATOMIC,
        };
        // An empty transfer touches no memory, so its key may be anything.
        if length == 0 {
            return Ok(());
        }
        self.resources
            .memory
            .check_remote(rkey, address, length, access)
    }

    fn place(&mut self, target: Target, data: &[u8]) -> Result<(), MemoryError> {
        let Resources {
            sends,
            receive,
            memory,
            ..
        } = self.resources;
        match target {
            Target::Remote { rkey, address } => memory.write_remote(rkey, address, data),
            Target::Request { slot, offset } => memory.scatter(
                self.qp.pd.id,
                sends.in_flight.buffers(slot).ok_or(Denied)?,
                offset,
                data,
            ),
            Target::Receive { offset } => {
                let pd = self.qp.srq.as_ref().map_or(&self.qp.pd, |srq| &srq.pd);
                memory.scatter(pd.id, receive.buffers(0).ok_or(Denied)?, offset, data)
            }
        }
    }

    fn place_route_header(&mut self) -> Result<(), MemoryError> {
        let (arrival, length) = self.packet.ok_or(Denied)?;
        let header = arrival
            .envelope
            .route_header(length.saturating_add(ICRC_SIZE));
        self.place(Target::Receive { offset: 0 }, &header)
    }

    fn atomic(&mut self, rkey: u32, address: u64, operation: Atomic) -> Result<u64, MemoryError> {
        self.resources
            .memory
            .with_word(rkey, address, Access::REMOTE_ATOMIC, |word| {
                remote::atomic(word, operation)
            })
    }

    fn atomic_write(&mut self, rkey: u32, address: u64, data: [u8; 8]) -> Result<(), MemoryError> {
        self.resources
            .memory
            .with_word(rkey, address, Access::REMOTE_WRITE, |word| {
                remote::atomic_write(word, data)
            })
    }

    fn flush(&mut self, rkey: u32, address: u64, length: u32, flush: Flush) -> Result<(), Denied> {
        // No region can have the right to persistence.
        if flush.placement != FLUSH_GLOBAL || !self.resources.access.contains(Access::FLUSH_GLOBAL)
        {
            return Err(Denied);
        }
        let memory = &mut self.resources.memory;
        if flush.level == FLUSH_WHOLE_REGION {
            memory.check_remote_object(rkey, Access::FLUSH_GLOBAL)?;
        } else {
            memory.check_remote(rkey, address, length, Access::FLUSH_GLOBAL)?;
        }
        smp_mb();
        Ok(())
    }

    fn invalidate_remote(&mut self, rkey: u32) -> Result<(), Denied> {
        self.resources.memory.invalidate(rkey, true)
    }

    fn transmit(&mut self, header: &Header, payload: Payload) -> Result<(), TransmitError> {
        const DENIED: TransmitError = TransmitError::Memory(MemoryError::Denied);
        let Resources {
            sends,
            memory,
            address,
            is_oversized,
            ..
        } = self.resources;
        let (length, datagram) = match payload {
            Payload::None => (0, None),
            Payload::Remote { length, .. } => (length, None),
            Payload::Request { slot, length, .. } => {
                match sends.in_flight.get(slot).map(|send| &send.detail) {
                    Some(Detail::Destination(address)) => (length, Some(address)),
                    _ => (length, None),
                }
            }
        };
        let address = datagram.or(address.as_ref()).ok_or(DENIED)?;
        let transmitter = self.transmitter.as_mut().ok_or(TransmitError::Full)?;
        let outcome = transmitter.add(
            address,
            datagram.is_some(),
            header,
            length as usize,
            |room| match payload {
                Payload::None => Ok(()),
                Payload::Remote { rkey, address, .. } => {
                    let is_first = header.code.position().starts();
                    remote::read(is_first, || memory.read_remote(rkey, address, room))
                }
                Payload::Request { slot, offset, .. } => {
                    memory.gather(sends.in_flight.buffers(slot).ok_or(Denied)?, offset, room)
                }
            },
        );
        match outcome {
            // The MTU has shrunk, and may grow again. Until then this is a loss.
            Err(TransmitError::TooLong) if !*is_oversized => {}
            _ => outcome?,
        }
        let (opcode, psn) = (header.opcode(), header.psn().get());
        self.last_sent = (opcode, psn, length);
        trace::send(
            self.qp.device_name(),
            self.qp.number.get(),
            opcode,
            psn,
            length,
        );
        Ok(())
    }

    fn hold(&mut self, stream: Stream, psn: Psn, packet: &[u8]) -> bool {
        self.resources.held.release(stream, psn);
        if self
            .packet
            .is_some_and(|(arrival, _)| arrival.is_from_reserve)
        {
            self.count(Counter::LowMemory);
            return false;
        }
        let is_held = self
            .resources
            .held
            .hold(self.qp.device(), stream, psn, packet)
            .is_some();
        if !is_held {
            self.count(Counter::HoldOverflow);
        }
        is_held
    }

    fn release(&mut self, stream: Stream, psn: Psn) -> Option<PacketCopy> {
        self.resources.held.release(stream, psn)
    }

    fn discard_held(&mut self, stream: Stream) {
        self.resources.held.discard(stream);
    }

    fn may_have_overtaken(&self) -> bool {
        self.packet
            .is_some_and(|(arrival, _)| arrival.may_have_overtaken)
    }

    fn is_fetching(&self) -> bool {
        self.resources.memory.fault.is_some()
    }

    fn port_mtu(&self) -> Mtu {
        self.qp.device().mtu()
    }

    fn datagram_too_long(&mut self, length: u32, limit: Mtu) {
        self.count(Counter::DatagramTooLong);
        let (number, limit) = (self.qp.number, limit.bytes());
        let device = self.qp.device();
        device.log_packet(format_args!(
            "QP {number}: dropped a UD message of {length} bytes: the port's MTU is {limit}"
        ));
    }

    fn raise(&mut self, event: Event) {
        self.resources.is_flushing |= event == Event::LastReceiveReached;
        self.qp.raise(match event {
            Event::Established => QpEvent::CommEst,
            Event::SendQueueDrained => QpEvent::SqDrained,
            Event::Fatal => QpEvent::Fatal,
            Event::InvalidRequest => QpEvent::ReqErr,
            Event::AccessViolation => QpEvent::AccessErr,
            Event::LastReceiveReached if self.qp.srq.is_some() => QpEvent::LastWqeReached,
            Event::LastReceiveReached => return,
        });
    }

    fn failed(&mut self, failure: Failure) {
        self.qp
            .device()
            .log(format_args!("QP {} failed: {failure}", self.qp.number));
    }

    fn count(&mut self, counter: Counter) {
        self.qp.device().counters.count(counter);
        if counter == Counter::ResentPackets {
            let (opcode, psn, length) = self.last_sent;
            trace::resend(
                self.qp.device_name(),
                self.qp.number.get(),
                opcode,
                psn,
                length,
            );
        }
    }
}
