// SPDX-License-Identifier: GPL-2.0

//! What the owner of a QP works on, and one pass over it.

use super::{
    host::{
        Host,
        InHand,
        Pass,
        Resources, //
    },
    workspace::Workspace,
    Notifications,
    Qp, //
};
use crate::abstractions::{
    rdma::QpState,
    time,
    trace,
    warn_once, //
};
use crate::driver::{
    inject::Watch,
    net::{
        has_congestion_mark,
        Egress,
        Transmitter, //
    },
    observe::Tally,
    prelude::*,
    sched::{
        Batch,
        Outcome, //
    }, //
};
use crate::transport::{
    self,
    Arrival,
    Counter,
    Failure,
    Instant,
    Progress,
    QueuePair,
    ReplySlot,
    SendSlot,
    Stalled,
    State, //
};
use crate::wire::ip::Envelope;
use core::mem;

/// The most packets that a pass sends. It takes batches until it has had as many.
pub(super) const BUDGET: u32 = 128;

/// A process rings no doorbell for receives, so those that it posts after an error are found by
/// polling. The interval is a part of the time since the error, within these nanoseconds.
const MIN_ERROR_POLL: u64 = 2_000_000;
const MAX_ERROR_POLL: u64 = 1_000_000_000;

/// The transport's tables live in kernel memory.
pub(crate) struct Tables;

impl transport::Tables for Tables {
    type Sends = KVVec<SendSlot>;
    type Replies = KVVec<ReplySlot>;
    type Spare<E> = KVec<E>;

    fn spare<E: Clone + Default>(len: usize) -> Option<KVec<E>> {
        KVec::from_elem(E::default(), len, GFP_ATOMIC | __GFP_NOWARN).ok()
    }
}

/// What the owner of a QP works on.
pub(crate) struct Engine {
    pub(crate) protocol: QueuePair<Tables>,
    pub(crate) resources: Resources,
    pub(super) egress: KBox<Egress>,
    /// The worker has been asked to resolve the pending fault.
    pub(super) is_faulting: bool,
    /// The peer has sent a packet without a congestion mark.
    pub(super) has_seen_unmarked: bool,
    pub(super) failed_at: Option<Instant>,
}

/// The RDMA core's name for a state.
pub(crate) fn core_state(state: State) -> QpState {
    match state {
        State::Reset => QpState::Reset,
        State::Init => QpState::Init,
        State::ReadyToReceive => QpState::Rtr,
        State::ReadyToSend => QpState::Rts,
        State::SendQueueDrain => QpState::Sqd,
        State::SendQueueError => QpState::Sqe,
        State::Error => QpState::Err,
    }
}

/// Hands the runs of a batch to the transport.
#[inline]
fn take_batch(
    protocol: &mut QueuePair<Tables>,
    pass: &mut Pass<'_>,
    has_seen_unmarked: &mut bool,
    Batch { datagrams, origin }: &mut Batch,
    now: Instant,
) -> Result<(), Stalled> {
    let (qp, reporter) = (pass.qp, pass.qp.reporter());
    let envelope = Envelope::parse(datagrams.headers());
    let Ok(envelope) = &pass.rules.check(envelope, "the inbox holds UDP datagrams") else {
        return Ok(());
    };
    let own = pass.resources.address.as_ref();
    let is_from_peer = own.is_none_or(|own| {
        (own.destination, own.source, own.namespace)
            == (envelope.source, envelope.destination, origin.namespace)
    });
    let marks_own = own.is_some_and(|own| has_congestion_mark(own.traffic_class));
    let (vlan, may_have_overtaken, mut kept) = (origin.vlan, origin.may_have_overtaken, None);

    qp.network
        .read(datagrams, origin, &*qp.endpoint, |run, at| {
            let header = &run.first.header;
            if at.is_new {
                // CAST: A payload is shorter than a UDP datagram.
                let length = run.first.payload.len() as u32;
                reporter.trace_run(trace::receive, qp.number, header, length, run.count());
            }
            if !is_from_peer {
                qp.endpoint.add(Counter::WrongSource, run.count());
                return Ok(());
            }
            // `rdma_rxe` marks every packet if its traffic class has both low bits set. So until one
            // comes without, a mark does not slow our requester, nor draw a CNP if our class is like that.
            let mut is_congested = envelope.is_congested();
            *has_seen_unmarked |= !is_congested;
            if !*has_seen_unmarked && (header.code.is_response() || marks_own) {
                qp.endpoint.add(Counter::EcnMarked, run.count());
                is_congested = false;
            }
            let in_hand = Some(InHand {
                run,
                datagrams,
                index: at.index,
                envelope,
                vlan,
                kept: &mut kept,
            });
            let arrival = Arrival {
                is_congested,
                may_have_overtaken,
            };
            protocol.receive(run, arrival, now, &mut Host { pass, in_hand })
        })
}

impl Engine {
    /// Calls `action` with the transport and a pass, and then shows the world what that has done.
    #[inline(always)]
    fn with_pass(
        &mut self,
        qp: &Qp,
        action: impl FnOnce(&mut QueuePair<Tables>, &mut Pass<'_>, &mut bool, Instant),
    ) -> (Outcome, Notifications) {
        let now = Instant(time::now());
        let Workspace { pages, cqes } = &mut *qp.workspaces.local().lock();
        let transmitter = Transmitter::new(&mut self.egress, pages);
        let pass = &mut Pass::new(qp, &mut self.resources, transmitter, cqes, now);
        action(&mut self.protocol, pass, &mut self.has_seen_unmarked, now);
        if let Some(rule) = pass.rules.broken {
            // The QP may have failed for the bug's effect already.
            warn_once(rule);
            let failure = Failure::Invariant(rule);
            self.protocol.fail(failure, &mut pass.host());
        }
        pass.publish();
        let sent = pass.transmitter.finish();
        if sent.was_refused {
            self.protocol.transmit_dropped(now);
        }
        if let Some(events) = &pass.events {
            qp.errands.raise(events);
        }
        if let Some(fault) = &pass.resources.memory.fault {
            if !mem::replace(&mut self.is_faulting, true) {
                qp.errands.fetch(fault.clone());
            }
        }

        let state = core_state(self.protocol.state());
        if !qp.is_in(state) {
            let before = qp.state.xchg(state as u32, Relaxed);
            trace::state(&qp.reporter().name, qp.number.get(), before, state as u32);
            self.failed_at = (state == QpState::Err).then_some(now);
            // A receive that was posted during this pass saw the old state, and asked for no flush.
            pass.outcome.is_due_again |= state == QpState::Err;
        }
        let has_own_ring = pass.resources.receives.has_own_ring();
        // A CQ that has overflowed would take no CQE of a flushed receive.
        let polls = has_own_ring && !qp.receive_cq.has_overflowed();
        let poll = self.failed_at.filter(|_| polls).map(|failed_at| {
            let interval = now.0.saturating_sub(failed_at.0) / 4;
            let interval = interval.clamp(MIN_ERROR_POLL, MAX_ERROR_POLL);
            now.0.saturating_add(interval)
        });
        let deadline = self.protocol.deadline().map(|due| due.0);
        let mut outcome = Outcome {
            sent: sent.data,
            fetched_to: pass.resources.sends.fetched_to(),
            is_held_back: self.protocol.is_held_back(),
            deadline: [deadline, poll].into_iter().flatten().min(),
            ..pass.outcome
        };
        if !pass.watch.is_empty() {
            outcome = pass.amend(outcome);
        }
        (outcome, pass.notifications)
    }

    /// Takes packets from the inbox and, if it `may_send`, does what is due, within the budget.
    pub(super) fn pass(&mut self, qp: &Qp, may_send: bool) -> (Outcome, Notifications) {
        if let Some(Some(outcome)) = self.is_faulting.then(|| qp.errands.take_outcome()) {
            // The access that faulted is tried again, or fails.
            let memory = &mut self.resources.memory;
            memory.failed_fault = memory.fault.take().zip(outcome.err());
            self.is_faulting = false;
        }
        self.with_pass(qp, |protocol, pass, has_seen_unmarked, now| {
            let (task, mut taken, mut has_more) = (&qp.endpoint.task, 0u32, true);
            if !pass.watch.is_empty() {
                pass.begin_watched(protocol, may_send);
            }
            while has_more && taken < BUDGET {
                let next = match pass.watch.has(Watch::RX.with(Watch::OWN)) {
                    true => pass.next_sifted(&mut taken).map(|batch| (batch, true)),
                    false => task.next_batch(),
                };
                let Some((mut batch, more)) = next else {
                    break;
                };
                (taken, has_more) = (taken.saturating_add(batch.origin.count()), more);
                if take_batch(protocol, pass, has_seen_unmarked, &mut batch, now).is_err() {
                    let count = batch.origin.count();
                    // Memory from the reserves may not wait for a page.
                    let may_wait = ensure(!batch.datagrams.is_from_reserve(), Counter::LowMemory);
                    match may_wait.and_then(|()| task.put_back(batch)) {
                        Ok(()) => has_more = false,
                        Err(reason) => qp.endpoint.add(reason, count),
                    }
                }
            }
            pass.outcome.has_packets_left = has_more && taken >= BUDGET;
            // This finds an overflow.
            pass.publish();
            if qp.send_cq.has_overflowed() || qp.receive_cq.has_overflowed() {
                protocol.fail(Failure::CompletionQueueOverflow, &mut pass.host());
            }
            pass.outcome.has_spent_budget =
                may_send && protocol.pass(now, BUDGET, &mut pass.host()) == Progress::More;
            if !pass.watch.is_empty() {
                pass.end_watched(protocol, may_send);
            }
        })
    }

    /// Makes a transition that has been found valid. A reset forgets all work, and the peer.
    pub(super) fn move_to(&mut self, qp: &Qp, state: State, notify_drained: bool) -> Notifications {
        let (_, notifications) = self.with_pass(qp, |protocol, pass, _, _| {
            protocol.move_to(state, notify_drained, &mut pass.host())
        });
        if state == State::Reset {
            let resources = &mut self.resources;
            resources.sends.clear();
            resources.start_afresh();
            resources.receives.clear();
            (resources.address, resources.memory.failed_fault) = (None, None);
            (resources.is_flushing, self.has_seen_unmarked) = (false, false);
            qp.endpoint.task.clear_inbox();
        }
        notifications
    }
}
