// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.
//!
//! One thread at a time owns a queue pair, by holding its engine's lock. Whoever brings work (a
//! doorbell, a packet, the timer) tries the lock, and runs the queue pair on the spot, within a
//! budget. Whoever finds it owned leaves a note, which the owner reads after it has let go. What
//! is left over, and what cannot run in the caller's context, goes to a worker. Only a verb, or a
//! worker that brings a stream or an event, waits for the lock.

mod burst;
mod create;
mod engine;
mod host;
mod modify;
mod note;
mod parcels;
mod remote;
mod send_queue;
mod verbs;

pub(super) use verbs::QpObject;

use super::{
    cq::Cq,
    device::Device,
    network::Arrival,
    pd::Pd,
    receive_queue::ReceiveQueue,
    srq::Srq, //
};
use crate::abstractions::{
    compat::{
        atomic::AtomicFlag,
        lock::SpinLockIrq,
        string::CStr, //
    },
    net::{
        Drained,
        NamespaceId, //
    },
    rdma::{
        QpEvent,
        QpEvents,
        QpId,
        QpState,
        QpType, //
    },
    sync::{
        can_disable_bottom_halves,
        BottomHalvesOff,
        SpinLockBh,
        SpinLockBhGuard, //
    },
    time::{
        self,
        Expire, //
    },
    trace,
};
use crate::transport::{
    Counter,
    Instant,
    MemoryError,
    Progress,
    Service, //
};
use crate::wire::{
    Packet,
    Qpn, //
};
use burst::Burst;
use engine::Engine;
use kernel::{
    cpu::CpuId,
    impl_has_work,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
    },
    workqueue::{
        Work,
        WorkItem, //
    },
};
use note::Note;
use parcels::Parcels;
use send_queue::Posted;

const RUN: u64 = 0;
const FAULT: u64 = 1;
const HAND_OVER: u64 = 2;

/// The events that can be pending, in the order in which they are delivered.
const EVENTS: [QpEvent; 6] = [
    QpEvent::CommEst,
    QpEvent::SqDrained,
    QpEvent::ReqErr,
    QpEvent::AccessErr,
    QpEvent::Fatal,
    QpEvent::LastWqeReached,
];

/// The lock of an engine. It holds `None` once the queue pair has been destroyed.
type Ownership<'a> = SpinLockBhGuard<'a, Option<KBox<Engine>>>;

/// A queue pair.
#[pin_data]
pub(super) struct Qp {
    pub(super) number: Qpn,
    id: QpId,
    kind: QpType,
    is_user: bool,
    signal_all: bool,
    pd: Arc<Pd>,
    send_cq: Arc<Cq>,
    receive_cq: Arc<Cq>,
    srq: Option<Arc<Srq>>,
    events: QpEvents,
    /// The [`QpState`] after the last run, for those who post without the engine's lock.
    state: Atomic<u32>,
    note: Note,
    /// The inbox may have something. It is set before the note.
    has_mail: AtomicFlag,
    burst: Burst,
    /// How many of each of [`EVENTS`] the worker has yet to deliver.
    pending_events: [Atomic<u32>; EVENTS.len()],
    #[pin]
    engine: SpinLockBh<Option<KBox<Engine>>>,
    /// Packets that found the queue pair owned.
    #[pin]
    inbox: SpinLockBh<Parcels>,
    /// A kernel consumer's send requests.
    #[pin]
    posted: SpinLockIrq<Option<Posted>>,
    #[pin]
    receives: SpinLockIrq<ReceiveQueue>,
    #[pin]
    worker: Work<Qp, RUN>,
    #[pin]
    fault_worker: Work<Qp, FAULT>,
    #[pin]
    hand_over: Work<Qp, HAND_OVER>,
}

impl Qp {
    pub(super) fn device(&self) -> &Arc<Device> {
        &self.pd.device
    }

    fn device_name(&self) -> &CStr {
        &self.device().counters.device_name
    }

    fn service(&self) -> Service {
        match self.kind {
            QpType::Rc => Service::Reliable,
            QpType::Uc => Service::Unreliable,
            QpType::Ud | QpType::Gsi => Service::Datagram,
        }
    }

    fn is_in(&self, state: QpState) -> bool {
        self.state.load(Relaxed) == state as u32
    }

    /// Whether completions of this queue pair go to `cq`.
    pub(super) fn uses(&self, cq: &Arc<Cq>) -> bool {
        Arc::ptr_eq(&self.send_cq, cq) || Arc::ptr_eq(&self.receive_cq, cq)
    }

    /// Has the worker run the queue pair. Works in any context.
    pub(super) fn run_later(self: &Arc<Self>) {
        self.call_worker();
    }

    /// Returns `false` if the worker had been called already.
    fn call_worker(self: &Arc<Self>) -> bool {
        let queue = &self.device().stack.queues.data;
        queue.enqueue::<_, RUN>(self.clone()).is_ok()
    }

    /// Takes what has been posted. Works in any context.
    fn ring(self: &Arc<Self>) {
        // A kernel consumer posts from its completion handlers, which a run on the spot keeps on
        // one CPU and a request at a time. So its doorbells would never show their burst.
        let is_deferred = if self.is_user {
            self.burst.defers()
        } else {
            self.burst.is_prompt()
        };
        if !is_deferred {
            self.run_soon();
        } else if !self.call_worker() {
            self.burst.note_shared_run();
        }
    }

    /// Has a softirq on `cpu` run the queue pair.
    fn run_on(self: &Arc<Self>, cpu: CpuId) {
        let queue = &self.device().stack.queues.softirq;
        let _ = queue.enqueue_on::<_, HAND_OVER>(cpu, self.clone());
    }

    /// Runs the queue pair, here and now if it can. Works in any context.
    fn run_soon(self: &Arc<Self>) {
        if !can_disable_bottom_halves() {
            return self.run_later();
        }
        // The peer's answer would otherwise arrive, in a softirq, before the notes have been read.
        let _softirqs = BottomHalvesOff::new();
        self.note.leave();
        if let Some(ownership) = self.engine.try_lock() {
            self.run_and_release(ownership);
        }
    }

    /// Runs the queue pair, lets go of it, and deals with the notes left meanwhile.
    fn run_and_release<'a>(self: &'a Arc<Self>, ownership: Ownership<'a>) {
        let run = |ownership: &mut Ownership<'a>| {
            ownership.as_deref_mut().map(|engine| engine.run(self)) == Some(Progress::More)
        };
        if self.note.serve(ownership, || self.engine.try_lock(), run) {
            self.run_later();
        }
    }

    /// Waits to own the queue pair, and calls `action` before it is run.
    fn with_engine<R>(
        self: &Arc<Self>,
        action: impl FnOnce(&mut Engine) -> Result<R>,
    ) -> Result<R> {
        let _softirqs = BottomHalvesOff::new();
        let mut ownership = self.engine.lock();
        let outcome = ownership.as_deref_mut().ok_or(EINVAL).and_then(action);
        self.run_and_release(ownership);
        outcome
    }

    /// Drops the route that the queue pair has in `namespace`, if any.
    pub(super) fn forget_route(self: &Arc<Self>, namespace: NamespaceId) {
        let _ = self.with_engine(|engine| {
            engine.egress.forget_route(Some(namespace));
            Ok(())
        });
    }

    /// Has the worker deliver `event`.
    fn raise(self: &Arc<Self>, event: QpEvent) {
        let mut counts = EVENTS.iter().zip(&self.pending_events);
        if let Some((_, count)) = counts.find(|(kind, _)| **kind as u32 == event as u32) {
            count.add(1, Relaxed);
        }
        self.run_later();
    }

    /// Begins to hand over packets that arrived together. Softirqs must be off.
    pub(super) fn deliver(self: &Arc<Self>, arrival: Arrival, patience: Patience) -> Delivery<'_> {
        let mut ownership = match patience {
            // There is no memory for copies of packets from the reserves.
            Patience::None if !arrival.is_from_reserve || self.is_user => self.engine.try_lock(),
            _ => Some(self.engine.lock()),
        };
        // Packets that were left earlier come first.
        if let Some(engine) = ownership
            .as_mut()
            .and_then(|ownership| ownership.as_deref_mut())
        {
            engine.collect_mail(self);
        }
        Delivery {
            qp: self,
            arrival,
            now: Instant(time::now()),
            ownership,
        }
    }
}

/// What to do with packets that find their queue pair owned.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    /// Leave copies. A softirq should not spin through another CPU's whole run.
    None,
    /// Wait, which for a stream is cheaper than copying.
    Wait,
}

/// Hands packets to a queue pair, and runs it once when it is dropped.
pub(super) struct Delivery<'a> {
    qp: &'a Arc<Qp>,
    arrival: Arrival,
    now: Instant,
    ownership: Option<Ownership<'a>>,
}

impl Delivery<'_> {
    pub(super) fn take(&mut self, packet: &Packet<'_>) {
        let (qp, device) = (self.qp, self.qp.device());
        let (opcode, psn) = (packet.header.opcode(), packet.header.psn().get());
        // CAST: A payload is shorter than a UDP datagram.
        trace::receive(
            qp.device_name(),
            qp.number.get(),
            opcode,
            psn,
            packet.payload.len() as u32,
        );
        // Only a kernel consumer can be writing memory back.
        if self.arrival.is_from_reserve && qp.is_user {
            return device.counters.count(Counter::LowMemory);
        }
        match self
            .ownership
            .as_mut()
            .map(|ownership| ownership.as_deref_mut())
        {
            Some(Some(engine)) => engine.receive(qp, &self.arrival, packet, self.now),
            Some(None) => device.counters.count(Counter::UnknownQp),
            None => {
                let mut inbox = qp.inbox.lock();
                qp.has_mail.store(true, Relaxed);
                if inbox.push_copy(device, &self.arrival, packet).is_none() {
                    device.counters.count(Counter::BacklogFull);
                }
            }
        }
    }
}

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        let Some(mut ownership) = self.ownership.take() else {
            return self.qp.run_soon();
        };
        if ownership
            .as_deref_mut()
            .is_some_and(|engine| engine.puts_off_stream(self.now))
        {
            drop(ownership);
            self.qp.run_later();
        } else {
            self.qp.run_and_release(ownership);
        }
    }
}

impl Expire for Qp {
    fn expire(this: &Arc<Self>) {
        this.run_soon();
    }
}

impl Drained for Qp {
    fn drained(this: &Arc<Self>) {
        // This CPU is emptying the queue. A sender on another would empty it too, and veth would
        // then deliver from both, out of order.
        let queue = &this.device().stack.queues.softirq;
        let _ = queue.enqueue::<_, HAND_OVER>(this.clone());
    }
}

impl_has_work! {
    impl HasWork<Self, RUN> for Qp { self.worker }
    impl HasWork<Self, FAULT> for Qp { self.fault_worker }
    impl HasWork<Self, HAND_OVER> for Qp { self.hand_over }
}

impl WorkItem<RUN> for Qp {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        // An event follows the completions that led to it, so its run must have ended.
        let is_pending = |count: &Atomic<u32>| count.load(Relaxed) > 0;
        if !this.pending_events.iter().any(is_pending) {
            return this.run_soon();
        }
        // Taken under the lock, the counts are those of whole runs.
        let take = |count: &Atomic<u32>| count.xchg(0, Relaxed);
        let pending = this.with_engine(|_| Ok(this.pending_events.each_ref().map(take)));
        for (event, count) in EVENTS.into_iter().zip(pending.unwrap_or_default()) {
            (0..count).for_each(|_| this.events.raise(event));
        }
    }
}

impl WorkItem<HAND_OVER> for Qp {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.run_soon();
    }
}

impl WorkItem<FAULT> for Qp {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let Ok(Some(fault)) = this.with_engine(|engine| Ok(engine.pending_fault())) else {
            return;
        };
        this.device().counters.count(Counter::OdpFaults);
        let failed = fault.resolve().err().map(|error| (fault, error));
        // A UC responder only drops the message, and would give no reason.
        if let Some((_, MemoryError::NoMemory)) = failed {
            this.device().log(format_args!(
                "QP {}: there was no memory for a page fault",
                this.number
            ));
        }
        let _ = this.with_engine(|engine| {
            engine.end_fault(failed);
            Ok(())
        });
    }
}
