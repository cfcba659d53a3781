// SPDX-License-Identifier: GPL-2.0

//! The queues, memory and network that the transport works with.

use super::{
    detour::Detour,
    errands::Events,
    held::{
        Held,
        HeldPacket,
        Kept, //
    },
    remote,
    strict::Strict,
    xrc::XrcTarget,
    Notifications,
    Qp, //
};
use crate::abstractions::{
    barrier::smp_mb,
    net::Datagrams,
    rdma::{
        Access,
        Address,
        QpEvent, //
    },
    trace,
    warn_once, //
};
use crate::driver::{
    inject::Watch,
    mr::{
        Accessor,
        Cursor,
        PdId, //
    },
    net::{
        Frame,
        Rooms,
        Transmitter, //
    },
    observe::{
        Rules,
        Tally, //
    },
    prelude::*,
    queue::{
        Detail,
        ReceiveQueue,
        SendQueue,
        Sges,
        WQES_STAY, //
    },
    sched::Outcome,
    uapi::Cqe, //
};
use crate::transport::{
    Atomic,
    Counter,
    Denied,
    Event,
    Failure,
    Flush,
    Instant,
    Link,
    Memory,
    MemoryError,
    Observer,
    Payload,
    Queues,
    ReceiveCompletion,
    Right,
    SendCompletion,
    SendWqe,
    Status,
    Stream,
    Target,
    TransmitError, //
};
use crate::wire::{
    ip::Envelope,
    Header,
    Mtu,
    Payloads,
    Psn,
    Run,
    Srqn,
    ICRC_SIZE, //
};
use core::mem;

const FLUSH_GLOBAL: u8 = 1;
const FLUSH_WHOLE_REGION: u8 = 1;

/// What a QP's owner has beside the transport.
pub(crate) struct Resources {
    pub(super) sends: SendQueue,
    pub(super) receives: ReceiveQueue,
    /// The PD in which receives are posted: the SRQ's, if there is one.
    pub(super) receive_pd: PdId,
    pub(super) xrc: Option<KBox<XrcTarget>>,
    pub(super) memory: Accessor,
    pub(super) held: Held,
    /// The peer of a connected QP.
    pub(crate) address: Option<Address>,
    pub(crate) access: Access,
    /// The QP has failed, and must leave an SRQ alone.
    pub(super) is_flushing: bool,
    /// `max_dest_rd_atomic`.
    pub(crate) max_replies: u8,
    /// The path MTU was above the port's from the start, so no wait will make a packet fit.
    pub(crate) is_oversized: bool,
    pub(crate) strict: Option<KBox<Strict>>,
    pub(super) detour: Option<KBox<Detour>>,
    /// What those two call for.
    pub(super) own_watch: Watch,
    /// The QP is about to stop, so what they keep back has to go now.
    pub(super) is_settling: bool,
    /// The strikes of its CQs that it knows of.
    pub(super) cq_strikes: u32,
}

impl Resources {
    pub(super) fn note_own_watch(&mut self) {
        let has_reason = self.strict.is_some() || self.detour.is_some();
        self.own_watch = if has_reason {
            Watch::OWN
        } else {
            Watch::default()
        };
    }

    /// Whether packets wait outside the transport.
    pub(super) fn keeps_packets_back(&self) -> bool {
        self.detour.is_some()
            || self
                .strict
                .as_ref()
                .is_some_and(|strict| strict.holds_responses())
    }

    /// Forgets what the strict mode and fault rules have kept back, as a QP begins or is reset.
    pub(super) fn start_afresh(&mut self) {
        if let Some(strict) = &mut self.strict {
            self.sends.withhold(0, strict.clear());
            self.sends.publish();
        }
        self.detour = None;
        self.note_own_watch();
    }
}

/// What lasts for one pass.
pub(super) struct Pass<'a> {
    pub(super) qp: &'a Qp,
    pub(super) resources: &'a mut Resources,
    pub(super) transmitter: Transmitter<'a>,
    pub(super) outcome: Outcome,
    pub(super) notifications: Notifications,
    pub(super) events: Option<Events>,
    pub(super) rules: Rules,
    pub(super) now: Instant,
    pub(super) watch: Watch,
    /// A rule has raised an event that fails the QP, which has to wait until the transport returns.
    pub(super) is_doomed: bool,
    /// The QP, or its send queue, has failed just now.
    pub(super) has_failed: bool,
    cqes: &'a mut KVec<Cqe>,
    /// A process has yet to be shown some room in its rings.
    has_made_room: bool,
}

impl<'a> Pass<'a> {
    #[inline]
    pub(super) fn new(
        qp: &'a Qp,
        resources: &'a mut Resources,
        transmitter: Transmitter<'a>,
        cqes: &'a mut KVec<Cqe>,
        now: Instant,
    ) -> Self {
        Self {
            watch: qp.endpoint.port.injector.watch().with(resources.own_watch),
            is_doomed: false,
            has_failed: false,
            now,
            qp,
            resources,
            transmitter,
            outcome: Outcome::default(),
            notifications: Notifications::default(),
            events: None,
            rules: Rules::default(),
            cqes,
            has_made_room: false,
        }
    }

    /// The transport's host, with no packet in hand.
    #[inline]
    pub(super) fn host(&mut self) -> Host<'_, 'a> {
        Host {
            pass: self,
            in_hand: None,
        }
    }

    /// Shows a process what has completed.
    #[inline]
    pub(super) fn publish(&mut self) {
        if mem::take(&mut self.has_made_room) {
            self.publish_now();
        }
    }

    fn publish_now(&mut self) {
        // The room comes first, or a process that posts at once would find the queue full.
        self.resources.sends.publish();
        self.resources.receives.publish();
        let qp = self.qp;
        let is_alike = |a: &Cqe, b: &Cqe| a.is_of_receive() == b.is_of_receive();
        for cqes in self.cqes.chunk_by(is_alike) {
            if cqes.first().is_some_and(Cqe::is_of_receive) {
                self.notifications.receive |= qp.receive_cq.push_all(qp.number, cqes);
            } else {
                self.notifications.send |= qp.send_cq.push_all(qp.number, cqes);
            }
        }
        self.cqes.clear();
    }

    /// Moves the next send WQE to `slot`.
    #[inline(always)]
    pub(super) fn fetch(&mut self, slot: usize) -> Option<SendWqe> {
        let wqe = self.resources.sends.fetch(slot, &mut self.rules)?;
        let outcome = &mut self.outcome;
        outcome.wqes = outcome.wqes.saturating_add(1);
        outcome.wqe_bytes = outcome.wqe_bytes.saturating_add(wqe.length);
        Some(wqe)
    }

    #[inline(always)]
    pub(super) fn fetch_receive(&mut self) -> Option<Result<u32, Denied>> {
        let resources = &mut *self.resources;
        if resources.is_flushing && resources.receives.is_shared() {
            return None;
        }
        let receive = resources.receives.fetch(&mut self.rules)?;
        if let Some(target) = &mut resources.xrc {
            target.note_receive();
        }
        self.has_made_room = true;
        Some(receive)
    }

    #[inline]
    fn push(&mut self, cqe: Option<Cqe>) {
        self.has_made_room = true;
        if let Some(cqe) = cqe {
            if self.cqes.len() == self.cqes.capacity() {
                self.publish_now();
            }
            let pushed = self.cqes.push_within_capacity(cqe).ok();
            let _ = self.rules.check(pushed, "a CQE has room");
        }
    }
}

/// The run that is being received.
pub(super) struct InHand<'a> {
    pub(super) run: Run<'a>,
    pub(super) datagrams: &'a Datagrams,
    pub(super) index: u16,
    pub(super) envelope: &'a Envelope,
    pub(super) vlan: Option<u16>,
    pub(super) kept: &'a mut Option<Arc<Kept>>,
}

/// The transport's host for one call.
pub(super) struct Host<'p, 'a> {
    pub(super) pass: &'p mut Pass<'a>,
    pub(super) in_hand: Option<InHand<'p>>,
}

impl Host<'_, '_> {
    #[inline]
    fn trace(&self, cqe: &Cqe) {
        let qp = self.pass.qp;
        let (name, number) = (&qp.reporter().name, qp.number.get());
        trace::complete(name, number, cqe.opcode, cqe.status as u32, cqe.length);
    }

    /// Does the work of [`Link::transmit`], unless it may not `keep` the packets that it has built.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        header: &Header,
        payload: Payload,
        count: u32,
        keep: impl FnOnce(Frame<'_>) -> bool,
    ) -> Result<u32, TransmitError> {
        if header.code.is_response() {
            // A receive's CQE comes before its ACK.
            self.pass.publish();
        }
        let pass = &mut *self.pass;
        let Resources { sends, memory, .. } = pass.resources;
        let (sends, rules) = (&*sends, &mut pass.rules);
        let to = sends.destination(payload, pass.resources.address.as_ref());
        let to = rules.check(to, "a QP that sends has a peer");
        let to = to.map_err(|Denied| TransmitError::Memory(MemoryError::Denied))?;
        let length = payload.length();
        let fill = |rooms: Rooms<'_>, count| {
            let cursor = Cursor::new(rooms, length as usize, count);
            match payload {
                Payload::Request { slot, offset, .. } if length > 0 => {
                    let copy = |sges: Sges<'_>| memory.copy_list(memory.pd, sges, offset, cursor);
                    rules.check(sends.with_buffers(slot, copy), WQES_STAY)?
                }
                Payload::Remote { rkey, address, .. } => {
                    let is_first = header.code.position().starts();
                    remote::read(is_first, || memory.copy_remote(rkey, address, cursor))
                }
                _ => Ok(1),
            }
        };
        let transmitter = &mut pass.transmitter;
        let taken = match transmitter.add(to, header, length as usize, count, fill, keep) {
            // The MTU has shrunk, and may grow again. Until then this is a loss.
            Err(TransmitError::TooLong) if !pass.resources.is_oversized => 1,
            outcome => outcome?,
        };
        let (reporter, number) = (pass.qp.reporter(), pass.qp.number);
        reporter.trace_run(trace::send, number, header, length, taken);
        Ok(taken)
    }
}

impl Queues for Host<'_, '_> {
    type Held = HeldPacket;

    fn fetch_send(&mut self, slot: usize) -> Option<SendWqe> {
        match self.pass.watch.has(Watch::WORK.with(Watch::OWN)) {
            true => self.fetch_send_watched(slot),
            false => self.pass.fetch(slot),
        }
    }

    fn remote_srq(&self, slot: usize) -> Srqn {
        match self.pass.resources.sends.get(slot).map(|wqe| wqe.detail) {
            Some(Detail::RemoteSrq(srq)) => srq,
            // No SRQ has this number.
            _ => Srqn::default(),
        }
    }

    fn select_srq(&mut self, srq: Srqn) -> Result<(), Denied> {
        let may_have_failed = self.pass.watch.has(Watch::EVENTS);
        self.pass.resources.select_srq(srq, may_have_failed)
    }

    fn complete_send(&mut self, slot: usize, completion: SendCompletion) {
        let wqe = self.pass.resources.sends.get(slot);
        let Ok(wqe) = self.pass.rules.check(wqe, WQES_STAY) else {
            return;
        };
        let cqe = Cqe::of_send(wqe.id, wqe.opcode, completion);
        let reported = (wqe.is_signalled || cqe.status != Status::Success).then_some(cqe);
        self.trace(&cqe);
        let pass = &mut *self.pass;
        // Whoever posts meanwhile must never find too little room.
        let is_watched = pass.watch.has(Watch::OWN);
        if is_watched && reported.is_some() {
            pass.retire_strictly(true);
        }
        match pass.resources.sends.retire(&mut pass.rules) {
            Some(queue) => {
                let done = pass.qp.send_cq.complete(queue, reported.as_ref());
                let _ = pass.rules.check(done, WQES_STAY);
            }
            None => pass.push(reported),
        }
        if is_watched && reported.is_none() {
            pass.retire_strictly(false);
        }
    }

    fn fetch_receive(&mut self) -> Option<Result<u32, Denied>> {
        match self.pass.watch.has(Watch::WORK) {
            true => self.fetch_receive_watched(),
            false => self.pass.fetch_receive(),
        }
    }

    fn complete_receive(&mut self, completion: ReceiveCompletion) {
        let in_hand = self.in_hand.as_ref();
        let network = in_hand.map(|in_hand| (in_hand.envelope.source.is_ipv4(), in_hand.vlan));
        let cqe = Cqe::of_receive(self.pass.resources.receives.id, &completion, network);
        self.trace(&cqe);
        let pass = &mut *self.pass;
        if let Some(target) = &mut pass.resources.xrc {
            let done = target.complete(pass.qp.number, cqe);
            let _ = pass.rules.check(done, WQES_STAY);
            return;
        }
        match pass.resources.receives.kernel() {
            Some(queue) => {
                let done = pass.qp.receive_cq.complete(queue, Some(&cqe));
                let _ = pass.rules.check(done, WQES_STAY);
            }
            None => pass.push(Some(cqe)),
        }
    }

    fn hold(&mut self, stream: Stream, psn: Psn, packet: &[u8]) -> bool {
        let held = &mut self.pass.resources.held;
        // There may be no room for another copy, and `rdma_rxe` may not send a third.
        if held.has(stream, psn, packet) {
            return true;
        }
        held.release(stream, psn);
        let likely = self.in_hand.as_mut().map(|in_hand| {
            let place_in_run = psn.since(in_hand.run.first.header.psn) as usize;
            let index = place_in_run.wrapping_add(in_hand.index.into());
            (in_hand.datagrams, index, &mut *in_hand.kept)
        });
        let reason = if matches!(likely, Some((skb, ..)) if skb.is_from_reserve()) {
            Counter::LowMemory
        } else if held.hold(stream, psn, packet, likely).is_none() {
            Counter::HoldOverflow
        } else {
            return true;
        };
        self.count(reason);
        false
    }

    fn release(&mut self, stream: Stream, psn: Psn) -> Option<HeldPacket> {
        let packet = self.pass.resources.held.release(stream, psn)?;
        let whole = (!packet.as_ref().is_empty()).then_some(packet);
        self.pass.rules.check(whole, "a held packet stays").ok()
    }

    fn discard_held(&mut self, stream: Stream) {
        self.pass.resources.held.discard(stream);
    }
}

impl Memory for Host<'_, '_> {
    fn execute_local(&mut self, slot: usize) -> Result<(), Denied> {
        let Resources { sends, memory, .. } = &*self.pass.resources;
        let outcome = match sends.get(slot).map(|wqe| &wqe.detail) {
            Some(Detail::Invalidate(key)) => Some(memory.invalidate(*key, false)),
            Some(Detail::Bind(bind)) => Some(memory.bind(bind)),
            Some(Detail::Register(what)) => {
                sends.with_registration(slot, |request| memory.register(what, request))
            }
            _ => None,
        };
        let rules = &mut self.pass.rules;
        rules.check(outcome, "a local WQE is executed once")?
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
        let memory = &mut self.pass.resources.memory;
        memory.check_remote(rkey, address, length, access)
    }

    fn place(&mut self, target: Target, payloads: Payloads<'_>) -> Result<u32, MemoryError> {
        let resources = &mut *self.pass.resources;
        let (memory, pd) = (&mut resources.memory, resources.receive_pd);
        let cursor = Cursor::new(payloads.iter(), payloads.each_len(), payloads.count());
        let placed = match target {
            Target::Remote { rkey, address } => return memory.copy_remote(rkey, address, cursor),
            Target::Request { slot, offset } => resources.sends.with_buffers(slot, |sges| {
                memory.copy_list(memory.pd, sges, offset, cursor)
            }),
            Target::Receive { offset } if resources.xrc.is_some() => {
                resources.place_in_srq(offset, payloads)
            }
            Target::Receive { offset } => {
                let receives = &resources.receives;
                receives.with_buffers(|sges| memory.copy_list(pd, sges, offset, cursor))
            }
        };
        self.pass.rules.check(placed, WQES_STAY)?
    }

    fn place_route_header(&mut self) -> Result<(), MemoryError> {
        let in_hand = self.in_hand.as_ref();
        let in_hand = self.pass.rules.check(in_hand, "no datagram is held")?;
        let size = in_hand.run.first.bytes.len().wrapping_add(ICRC_SIZE);
        let header = in_hand.envelope.route_header(size);
        self.place(Target::Receive { offset: 0 }, Payloads::of(&header))?;
        Ok(())
    }

    fn atomic(&mut self, rkey: u32, address: u64, operation: Atomic) -> Result<u64, MemoryError> {
        let memory = &mut self.pass.resources.memory;
        memory.with_word(rkey, address, Access::REMOTE_ATOMIC, |word| {
            remote::atomic(word, operation)
        })
    }

    fn atomic_write(&mut self, rkey: u32, address: u64, data: [u8; 8]) -> Result<(), MemoryError> {
        let memory = &mut self.pass.resources.memory;
        memory.with_word(rkey, address, Access::REMOTE_WRITE, |word| {
            remote::atomic_write(word, data)
        })
    }

    fn flush(&mut self, rkey: u32, address: u64, length: u32, flush: Flush) -> Result<(), Denied> {
        let Resources { memory, access, .. } = &mut *self.pass.resources;
        // No region can have the right to persistence.
        ensure(flush.placement == FLUSH_GLOBAL, Denied)?;
        ensure(access.contains(Access::FLUSH_GLOBAL), Denied)?;
        if flush.level == FLUSH_WHOLE_REGION {
            memory.check_remote_object(rkey, Access::FLUSH_GLOBAL)?;
        } else {
            memory.check_remote(rkey, address, length, Access::FLUSH_GLOBAL)?;
        }
        smp_mb();
        Ok(())
    }

    fn invalidate_remote(&mut self, rkey: u32) -> Result<(), Denied> {
        self.pass.resources.memory.invalidate(rkey, true)
    }

    fn is_fetching(&self) -> bool {
        self.pass.resources.memory.fault.is_some()
    }
}

impl Link for Host<'_, '_> {
    fn transmit(
        &mut self,
        header: &Header,
        payload: Payload,
        count: u32,
    ) -> Result<u32, TransmitError> {
        match self.pass.watch.has(Watch::TX.with(Watch::OWN)) {
            true => self.transmit_watched(header, payload, count),
            false => self.send(header, payload, count, |_| true),
        }
    }

    fn port_mtu(&self) -> Mtu {
        self.pass.qp.endpoint.port.mtu()
    }
}

impl Observer for Host<'_, '_> {
    #[inline]
    fn add(&mut self, counter: Counter, amount: u32) {
        self.pass.qp.endpoint.add(counter, amount);
    }

    fn resent(&mut self, header: &Header, payload: Payload, count: u32) {
        let (reporter, number) = (self.pass.qp.reporter(), self.pass.qp.number);
        self.pass.qp.endpoint.add(Counter::ResentPackets, count);
        reporter.trace_run(trace::resend, number, header, payload.length(), count);
    }

    fn datagram_too_long(&mut self, length: u32, limit: Mtu) {
        self.count(Counter::DatagramTooLong);
        let (number, limit) = (self.pass.qp.number, limit.bytes());
        self.pass.qp.reporter().log_packet(format_args!(
            "QP {number}: dropped a UD message of {length} bytes: the port's MTU is {limit}"
        ));
    }

    fn raise(&mut self, event: Event) {
        let resources = &mut *self.pass.resources;
        resources.is_flushing |= event == Event::LastReceiveReached;
        let event = match event {
            Event::Established => QpEvent::CommEst,
            Event::SendQueueDrained => QpEvent::SqDrained,
            Event::Fatal => QpEvent::Fatal,
            Event::InvalidRequest => QpEvent::ReqErr,
            Event::AccessViolation => QpEvent::AccessErr,
            Event::LastReceiveReached if self.pass.qp.endpoint.has_srq => QpEvent::LastWqeReached,
            Event::LastReceiveReached => return,
        };
        self.pass.events.get_or_insert_default().add(event);
    }

    fn failed(&mut self, failure: Failure) {
        if let Failure::Invariant(rule) = failure {
            warn_once(rule);
        }
        self.pass.has_failed = true;
        let qp = self.pass.qp;
        qp.reporter()
            .log(format_args!("QP {} failed: {failure}", qp.number));
    }
}
