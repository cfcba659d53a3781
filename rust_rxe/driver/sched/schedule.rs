// SPDX-License-Identifier: GPL-2.0

//! Who owns a QP, and what waits for it. It reads no clock, and the host's tests compile it too.
//!
//! A kick that finds the QP owned only adds to the demand. The owner asks the policy again after
//! each pass, so nothing is lost. A turn lasts from the first pass until no CPU is bound to the QP.

use super::{
    burst::Burst,
    policy::{
        self,
        Context,
        Demand,
        Place,
        Situation,
        BULK, //
    },
};

/// How long a worker may take to start, in nanoseconds, before softirqs do its work: the shortest
/// timeout that the transport keeps to, so that a starved worker costs a peer one retry at most.
pub(crate) const WORKER_GRACE: u64 = 4096 << 10;

/// The rounds of softirqs that empty a CPU's backlog: by default it has 1,000 places, and a round
/// takes at least 64. Only a flood keeps the receive softirq pending for longer.
const BACKLOG_ROUNDS: u8 = 16;

/// What is known of packets as they join the inbox.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Packets {
    /// The bytes that they bring, or ask to read.
    pub(crate) bytes: u32,
    pub(crate) is_request: bool,
    /// They do not end their message.
    pub(crate) is_partial: bool,
}

/// Why a QP is kicked.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reason {
    /// With a number that changes with each CQE, if the send CQ is empty.
    Doorbell(Option<u32>),
    KernelPost,
    Packets(Packets),
    Timer,
    /// This CPU is emptying the queue for which the QP waits. A sender on another would empty it
    /// too, and veth would then deliver from both, out of order.
    Drained,
    /// A verb, a fetched page, or a CQ's overflow.
    Other,
}

/// What a pass has done, and what it has left.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outcome {
    /// The WQEs that it fetched, and the length of their messages.
    pub(crate) wqes: u32,
    pub(crate) wqe_bytes: u32,
    /// The index in a process's ring of the first WQE that has not been fetched.
    pub(crate) fetched_to: u32,
    /// The bytes that it sent, ACKs aside.
    pub(crate) sent: u32,
    pub(crate) has_spent_budget: bool,
    pub(crate) has_packets_left: bool,
    /// It needs another pass for some other reason.
    pub(crate) is_due_again: bool,
    /// A WQE waits for something that brings its own kick, so those behind it need none.
    pub(crate) is_held_back: bool,
    /// When it needs a pass, if nothing else happens.
    pub(crate) deadline: Option<u64>,
}

/// What the caller has to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Nothing,
    /// Do a pass, and report it.
    Pass,
    QueueBhItem,
    QueueWorker,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Owner {
    #[default]
    Nobody,
    /// Someone is in a pass.
    Visitor,
    BhItem,
    Worker,
    /// The timer, until this time.
    Timer(u64),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule {
    is_reliable: bool,
    owner: Owner,
    demand: Demand,
    passes: u8,
    burst: Burst,
    /// When this turn began, and whether it has fetched a WQE.
    turn: Option<(u64, bool)>,
    /// veth queues packets on the sending CPU, so those from another could pass them. After it has
    /// sent data, the QP stays on its CPU for up to this many rounds of softirqs.
    rounds_to_stay: u8,
    is_held_back: bool,
    /// What the last pass that sent data sent.
    last_sent: u32,
    /// The bytes of the peer's last whole message, and of the next so far.
    received: (u32, u32),
    /// When the worker was called, until it runs.
    worker_called: Option<u64>,
    deadline: Option<u64>,
    /// When the timer will expire. Moving it is costly, so it gets later only by expiring.
    timer: Option<u64>,
}

impl Schedule {
    pub(crate) fn new(is_reliable: bool) -> Self {
        Self {
            is_reliable,
            ..Self::default()
        }
    }

    /// Whether a pass is in progress, or wanted.
    pub(crate) fn is_busy(&self) -> bool {
        self.owner != Owner::Nobody
    }

    #[inline]
    pub(crate) fn is_in_pass(&self) -> bool {
        self.owner == Owner::Visitor
    }

    /// Whether a WQE would be left alone, unless a doorbell told of it.
    #[inline]
    pub(crate) fn needs_doorbell(&self) -> bool {
        self.owner == Owner::Nobody && !self.is_held_back
    }

    /// While a burst waits for the timer, how many more WQEs fill its batch.
    #[inline]
    pub(crate) fn room_in_batch(&self) -> Option<u32> {
        let room = self.burst.batch.saturating_sub(self.demand.doorbells);
        matches!(self.owner, Owner::Timer(_)).then_some(room)
    }

    /// Notes that the poster of the next doorbell may be about to wait.
    #[inline]
    pub(crate) fn note_caught_up(&mut self) {
        self.burst.has_caught_up = true;
    }

    /// Notes WQEs that were posted while it needed no doorbell. A question must follow.
    pub(crate) fn note_unannounced(&mut self, wqes: u32) {
        if self.is_busy() {
            // Those that came during a pass have had their time to gather.
            self.demand.is_due |= self.room_in_batch().is_none_or(|room| wqes >= room);
            self.demand.doorbells = self.demand.doorbells.saturating_add(wqes);
        }
    }

    #[inline]
    pub(crate) fn kick(&mut self, reason: Reason, context: Context, now: u64) -> Step {
        let demand = &mut self.demand;
        match reason {
            Reason::Doorbell(_) | Reason::KernelPost
                if self.is_held_back && self.owner == Owner::Nobody =>
            {
                return Step::Nothing
            }
            Reason::KernelPost => {
                (demand.is_due, demand.has_kernel_wqes) = (true, true);
                demand.gathers |= context == Context::Softirq;
            }
            Reason::Doorbell(cq_mark) => {
                demand.is_due |= !self.burst.defers(cq_mark, demand.doorbells, now);
                demand.doorbells = demand.doorbells.saturating_add(1);
                demand.gathers |= context == Context::Softirq;
            }
            Reason::Packets(packets) => {
                self.burst.has_caught_up |= packets.is_request;
                demand.gathers |= packets.is_partial || context == Context::Atomic;
                let expected = self.expected_bytes(&packets);
                self.add_packets(expected);
            }
            Reason::Timer => {
                self.timer = None;
                let is_burst_over = matches!(self.owner, Owner::Timer(until) if until <= now);
                demand.is_due |=
                    self.deadline.take_if(|due| *due <= now).is_some() || is_burst_over;
            }
            Reason::Drained => (demand.is_due, demand.gathers) = (true, true),
            Reason::Other => demand.is_due = true,
        }
        let may_relieve_worker = !self.is_reliable && matches!(reason, Reason::Packets(_));
        match self.owner {
            Owner::Visitor | Owner::BhItem => Step::Nothing,
            Owner::Worker if !may_relieve_worker && !self.is_worker_late(now) => Step::Nothing,
            _ => {
                self.passes = 0;
                self.decide(context, now)
            }
        }
    }

    /// The BH work item or the worker has started.
    pub(crate) fn start(&mut self, context: Context, is_receive_pending: bool, now: u64) -> Step {
        if context == Context::Worker {
            self.worker_called = None;
            if self.owner != Owner::Worker {
                return Step::Nothing;
            }
        }
        self.rounds_to_stay = if is_receive_pending {
            self.rounds_to_stay.saturating_sub(1)
        } else {
            0
        };
        self.passes = 0;
        self.decide(context, now)
    }

    /// A pass has ended. A task has let softirqs run since.
    #[inline]
    pub(crate) fn finish(
        &mut self,
        outcome: &Outcome,
        context: Context,
        is_receive_pending: bool,
        now: u64,
    ) -> Step {
        (self.deadline, self.is_held_back) = (outcome.deadline, outcome.is_held_back);
        if outcome.sent > 0 {
            (self.last_sent, self.rounds_to_stay) = (outcome.sent, BACKLOG_ROUNDS);
        }
        // The receive softirq is not marked as pending while it runs.
        if !is_receive_pending && context != Context::Softirq {
            self.rounds_to_stay = 0;
        }
        if let (1.., Some((_, has_fetched))) = (outcome.wqes, &mut self.turn) {
            *has_fetched = true;
            self.burst.note_fetched(outcome.wqes, outcome.wqe_bytes);
        }
        self.demand.has_spent_budget = outcome.has_spent_budget;
        self.demand.is_due |= outcome.has_spent_budget || outcome.is_due_again;
        if outcome.has_packets_left {
            self.add_packets(BULK);
            self.demand.gathers = true;
        }
        self.decide(context, now)
    }

    /// The time for which the timer has to be set, if it is not set for then or earlier.
    #[inline]
    pub(crate) fn timer_to_set(&mut self) -> Option<u64> {
        let parked = match self.owner {
            Owner::Timer(until) => Some(until),
            Owner::Worker => self
                .worker_called
                .map(|called| called.saturating_add(WORKER_GRACE)),
            _ => None,
        };
        let due = parked.into_iter().chain(self.deadline).min()?;
        self.timer
            .is_none_or(|timer| due < timer)
            .then(|| *self.timer.insert(due))
    }

    /// The bytes that `packets` stand for. A peer whose frames GRO cannot merge brings a long
    /// message one by one, so one that keeps coming is taken to be as long as the last.
    fn expected_bytes(&mut self, packets: &Packets) -> u32 {
        let (last, before) = self.received;
        let so_far = before.saturating_add(packets.bytes);
        self.received = if packets.is_partial {
            (last, so_far)
        } else {
            (so_far, 0)
        };
        let is_long = packets.is_partial && before > 0 && last.max(so_far) >= BULK;
        if is_long {
            BULK
        } else {
            packets.bytes
        }
    }

    fn add_packets(&mut self, bytes: u32) {
        let demand = &mut self.demand;
        (demand.is_due, demand.has_packets) = (true, true);
        if self.is_reliable {
            // An answer may open the window of a sender that was held back.
            let to_send = if self.is_held_back { self.last_sent } else { 0 };
            demand.bytes = demand.bytes.saturating_add(bytes).max(to_send);
        }
    }

    fn is_worker_late(&self, now: u64) -> bool {
        self.worker_called
            .is_some_and(|called| now.saturating_sub(called) >= WORKER_GRACE)
    }

    fn decide(&mut self, context: Context, now: u64) -> Step {
        let place = policy::place(&Situation {
            context,
            passes: self.passes,
            demand: self.demand,
            is_reliable: self.is_reliable,
            is_worker_late: self.is_worker_late(now),
        });
        if place == Some(Place::Here) {
            (self.owner, self.demand) = (Owner::Visitor, Demand::default());
            self.passes = self.passes.saturating_add(1);
            self.turn.get_or_insert((now, false));
            return Step::Pass;
        }
        if place == Some(Place::Softirq) || self.rounds_to_stay > 0 {
            self.owner = Owner::BhItem;
            return Step::QueueBhItem;
        }
        if let Some((began, true)) = self.turn.take() {
            self.burst.note_turn(began, now);
        }
        self.owner = match (place, self.owner) {
            (None, _) => Owner::Nobody,
            (Some(Place::Timer), Owner::Timer(_)) => self.owner,
            // A turn that was interrupted can seem to take any time.
            (Some(Place::Timer), _) => {
                Owner::Timer(now.saturating_add(self.burst.took.min(WORKER_GRACE)))
            }
            _ => Owner::Worker,
        };
        if self.owner == Owner::Worker && self.worker_called.is_none() {
            self.worker_called = Some(now);
            return Step::QueueWorker;
        }
        Step::Nothing
    }
}
