// SPDX-License-Identifier: GPL-2.0

//! What a pass leaves to workers that never own the QP: asynchronous events, and page faults.

use crate::abstractions::rdma::{
    QpEvent,
    QpEvents, //
};
use crate::driver::{
    mr::Fault,
    net::Endpoint,
    observe::Tally,
    prelude::*,
    sched::{
        Reason,
        Workqueues, //
    }, //
};
use crate::transport::{
    Counter,
    MemoryError, //
};
use crate::wire::Qpn;
use core::mem;

/// The events that can be pending, in the order in which they are delivered.
const EVENTS: [QpEvent; 6] = [
    QpEvent::CommEst,
    QpEvent::SqDrained,
    QpEvent::ReqErr,
    QpEvent::AccessErr,
    QpEvent::Fatal,
    QpEvent::LastWqeReached,
];

/// How many there are of each of [`EVENTS`].
#[derive(Default)]
pub(super) struct Events([u32; EVENTS.len()]);

impl Events {
    pub(super) fn add(&mut self, event: QpEvent) {
        for (kind, count) in EVENTS.into_iter().zip(&mut self.0) {
            *count = count.saturating_add((kind as u32 == event as u32).into());
        }
    }

    fn iter(&self) -> impl Iterator<Item = QpEvent> {
        let counted = EVENTS.into_iter().zip(self.0);
        counted.flat_map(|(event, count)| (0..count).map(move |_| event))
    }
}

#[derive(Default)]
struct State {
    events: Events,
    fault: Option<Fault>,
    /// How the last fault has ended, until the QP has asked.
    outcome: Option<Result<(), MemoryError>>,
}

const EVENT: u64 = 0;
const FAULT: u64 = 1;

#[pin_data]
pub(super) struct Errands {
    number: Qpn,
    consumer: QpEvents,
    endpoint: Arc<Endpoint>,
    queues: Arc<Workqueues>,
    #[pin]
    state: SpinLockBh<State>,
    #[pin]
    event_worker: Work<Errands, EVENT>,
    #[pin]
    fault_worker: Work<Errands, FAULT>,
}

impl Errands {
    pub(super) fn new(
        number: Qpn,
        consumer: QpEvents,
        endpoint: Arc<Endpoint>,
        queues: Arc<Workqueues>,
    ) -> Result<Arc<Self>> {
        let errands = pin_init!(Self {
            number,
            consumer,
            endpoint,
            queues,
            state <- new_spinlock_bh!(State::default()),
            event_worker <- new_work!("Errands::event_worker"),
            fault_worker <- new_work!("Errands::fault_worker"),
        });
        Arc::pin_init(errands, GFP_KERNEL_ACCOUNT)
    }

    /// Has `events` delivered. They must follow the CQEs that led to them.
    pub(super) fn raise(self: &Arc<Self>, events: &Events) {
        let mut state = self.state.lock();
        events.iter().for_each(|event| state.events.add(event));
        self.queues.data.enqueue::<_, EVENT>(self.clone());
    }

    /// Has `fault` resolved, and the QP kicked then.
    pub(super) fn fetch(self: &Arc<Self>, fault: Fault) {
        self.state.lock().fault = Some(fault);
        self.queues.faults.enqueue::<_, FAULT>(self.clone());
    }

    /// How that has ended, if it has.
    pub(super) fn take_outcome(&self) -> Option<Result<(), MemoryError>> {
        self.state.lock().outcome.take()
    }

    fn deliver_events(&self) {
        let events = mem::take(&mut self.state.lock().events);
        events.iter().for_each(|event| self.consumer.raise(event));
    }

    fn resolve_fault(&self) {
        let Some(fault) = self.state.lock().fault.take() else {
            return;
        };
        self.endpoint.count(Counter::OdpFaults);
        let (outcome, number) = (fault.resolve(), self.number);
        // A UC responder only drops the message, and would give no reason.
        if outcome == Err(MemoryError::NoMemory) {
            self.endpoint.port.reporter.log(format_args!(
                "QP {number}: there was no memory for a page fault"
            ));
        }
        self.state.lock().outcome = Some(outcome);
        self.endpoint.task.kick(Reason::Other);
    }
}

work_items!(Errands: event_worker = EVENT => Errands::deliver_events);
work_items!(Errands: fault_worker = FAULT => Errands::resolve_fault);
