// SPDX-License-Identifier: GPL-2.0

//! The steps of a pass that fault rules or the strict mode may change.
//!
//! Each is entered only if the pass's [`Watch`] calls for it, so that other passes pay one test.

use super::{
    engine::{
        Tables,
        BUDGET, //
    },
    host::{
        Host,
        Pass, //
    },
    Qp, //
};
use crate::abstractions::rdma::QpState;
use crate::driver::{
    inject::{
        Action,
        Class,
        Event,
        Occasion,
        Watch, //
    },
    prelude::*,
    sched::Outcome, //
};
use crate::transport::{
    Denied,
    Failure,
    Operation,
    Payload,
    QueuePair,
    SendWqe,
    State,
    TransmitError, //
};
use crate::wire::Header;
use core::mem;

impl Qp {
    /// A number that changes whenever a rule strikes one of its CQs.
    fn cq_strikes(&self) -> u32 {
        self.send_cq
            .strikes()
            .wrapping_add(self.receive_cq.strikes())
    }

    /// What the device's rules do at `occasion`.
    pub(super) fn judge(&self, occasion: Occasion) -> Option<Action> {
        self.endpoint.port.injector.judge(self.number, occasion)
    }
}

impl Pass<'_> {
    /// Strikes the queue that `event` names, if any. For a CQ that is of sends, and of receives.
    fn strike(&mut self, event: Event, cqs: [bool; 2]) {
        let qp = self.qp;
        match event {
            Event::CqError if self.resources.xrc.is_some() => {
                if let Some(cq) = self.resources.xrc.as_ref().and_then(|target| target.cq()) {
                    cq.strike();
                }
            }
            Event::CqError => {
                // What has completed so far comes before the event.
                self.publish();
                let is_one = cqs == [true; 2] && Arc::ptr_eq(&qp.send_cq, &qp.receive_cq);
                for (cq, is_struck) in [(&qp.send_cq, cqs[0]), (&qp.receive_cq, cqs[1] && !is_one)]
                {
                    if is_struck {
                        cq.strike();
                    }
                }
            }
            Event::SrqError if self.resources.receives.srq().is_some_and(|srq| srq.fail()) => {
                qp.endpoint.port.injector.alert_qps();
            }
            _ => {}
        }
    }

    /// Fails the QP if it has been told to, or if something that it needs has failed.
    fn look_for_failures(&mut self, protocol: &mut QueuePair<Tables>) {
        let mut cause = None;
        for event in self.qp.endpoint.orders.take() {
            self.strike(event, [true; 2]);
            cause = cause.or((event == Event::QpFatal).then_some("QP_FATAL"));
        }
        let strikes = self.qp.cq_strikes();
        if mem::replace(&mut self.resources.cq_strikes, strikes) != strikes {
            cause = Some("CQ_ERR");
        }
        // An XRC target fails only when a request names that SRQ.
        let srq = self.resources.receives.srq();
        if self.resources.xrc.is_none() && srq.is_some_and(|srq| srq.has_failed()) {
            cause = Some("SRQ_ERR");
        }
        if self.watch.has(Watch::DEAD) {
            protocol.abandon(Failure::Injected("DEVICE_FATAL"), &mut self.host());
        } else if let Some(cause) = cause {
            protocol.fail(Failure::Injected(cause), &mut self.host());
        }
    }

    /// Comes before the pass takes packets.
    #[cold]
    pub(super) fn begin_watched(&mut self, protocol: &mut QueuePair<Tables>, may_send: bool) {
        if self.watch.has(Watch::EVENTS) {
            self.look_for_failures(protocol);
        }
        if may_send {
            self.send_detoured(BUDGET);
        }
    }

    /// Comes after the pass has sent, or has only taken packets unless it `may_send`.
    #[cold]
    pub(super) fn end_watched(&mut self, protocol: &mut QueuePair<Tables>, may_send: bool) {
        if self.is_doomed {
            self.look_for_failures(protocol);
            self.outcome.is_due_again = true;
        }
        if matches!(protocol.state(), State::ReadyToSend | State::SendQueueDrain) {
            self.look_ahead();
        }
        if let Some(strict) = &mut self.resources.strict {
            if may_send && !self.outcome.has_spent_budget {
                strict.end_responses(self.now);
            }
        }
    }

    /// Adds what waits outside the transport to the `outcome` of the pass.
    #[cold]
    pub(super) fn amend(&mut self, mut outcome: Outcome) -> Outcome {
        let strict = self.resources.strict.as_ref();
        // It has to see each WQE as it is posted.
        outcome.is_held_back &= strict.is_none();
        let late = strict.and_then(|strict| strict.deadline(self.now));
        let deadlines = [outcome.deadline, late, self.detour_deadline()];
        outcome.deadline = deadlines.into_iter().flatten().min();
        self.resources.note_own_watch();
        outcome
    }

    /// Whether rules count the QP's work requests. Those that are only flushed are no occasion.
    fn counts_work(&self) -> bool {
        self.watch.has(Watch::WORK) && !self.resources.is_flushing
    }

    /// Raises the event that a work request of `class` is the occasion for, if any.
    fn note_work(&mut self, class: Class) {
        let occasion = Occasion::Work(class, self.resources.receives.is_shared());
        if let Some(Action::Raise(event)) = self.qp.judge(occasion) {
            let injector = &self.qp.endpoint.port.injector;
            injector.raise(event);
            self.watch = self.watch.with(injector.watch());
            let is_receive = class == Class::Receive;
            self.strike(event, [!is_receive, is_receive]);
            if event == Event::QpFatal {
                self.qp.endpoint.orders.give(event);
            }
            self.is_doomed |= event.is_of_qp() || event == Event::DeviceFatal;
        }
    }
}

impl Host<'_, '_> {
    #[cold]
    pub(super) fn fetch_send_watched(&mut self, slot: usize) -> Option<SendWqe> {
        let pass = &mut *self.pass;
        // The request at which an event was raised is the last before it.
        ensure(!pass.is_doomed, ()).ok()?;
        let mut wqe = match pass.resources.strict {
            Some(_) => pass.fetch_late(slot),
            None => pass.fetch(slot),
        }?;
        let counts = pass.counts_work() && !pass.has_failed && !pass.qp.is_in(QpState::Sqe);
        if let Some(class) = Class::of_request(&wqe.operation).filter(|_| counts) {
            if let Some(Action::FailRequest(status)) = pass.qp.judge(Occasion::Request(class)) {
                wqe.operation = Operation::Doomed(status);
            }
            pass.note_work(class);
        }
        Some(wqe)
    }

    #[cold]
    pub(super) fn fetch_receive_watched(&mut self) -> Option<Result<u32, Denied>> {
        let pass = &mut *self.pass;
        if !pass.counts_work() {
            return pass.fetch_receive();
        }
        if pass.is_doomed || pass.qp.judge(Occasion::Message) == Some(Action::Rnr) {
            return None;
        }
        let receive = pass.fetch_receive()?;
        pass.note_work(Class::Receive);
        Some(receive)
    }

    #[cold]
    pub(super) fn transmit_watched(
        &mut self,
        header: &Header,
        payload: Payload,
        count: u32,
    ) -> Result<u32, TransmitError> {
        let (strict, now) = (self.pass.resources.strict.as_mut(), self.pass.now);
        let may_wait = !self.pass.resources.is_settling;
        if may_wait && strict.is_some_and(|strict| strict.holds_back(header, now)) {
            Err(TransmitError::Later)
        } else if self.pass.watch.has(Watch::TX) {
            self.send_judged(header, payload, count)
        } else {
            self.send(header, payload, count, |_| true)
        }
    }
}
