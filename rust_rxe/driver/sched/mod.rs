// SPDX-License-Identifier: GPL-2.0

//! Who runs a QP, where and when.
//!
//! All work reaches a QP as a kick of its [`Task`]. `policy` says where the pass runs, `schedule`
//! keeps the books, and this file does what they say.

mod bell;
mod burst;
mod inbox;
mod policy;
mod schedule;

pub(crate) use bell::Bell;
pub(crate) use inbox::{
    Batch,
    Origin, //
};
pub(crate) use schedule::{
    Outcome,
    Packets,
    Reason, //
};

use super::table::Quota;
use crate::abstractions::{
    context::{
        self,
        BottomHalvesOff,
        PreemptionOff, //
    },
    net::Drained,
    time::{
        self,
        Expire,
        Timer, //
    },
    workqueue::{
        Kind,
        OwnedQueue, //
    }, //
};
use crate::driver::prelude::*;
use crate::transport::Counter;
use bell::Visit;
use inbox::{
    Inbox,
    PASSES_TO_EMPTY, //
};
use policy::Context;
use schedule::{
    Schedule,
    Step, //
};

/// The turns that a worker takes before it goes to the back of its queue.
const WORKER_TURNS: usize = 16;

/// Where deferred work runs. Each queued item holds a reference to its object.
pub(crate) struct Workqueues {
    next_round: OwnedQueue,
    /// Passes and completion events that should not cost a thread switch.
    pub(crate) softirq: OwnedQueue,
    /// Other passes, and asynchronous events. Storage depends on these.
    pub(crate) data: OwnedQueue,
    /// Page faults, which a file system can keep waiting for ever.
    pub(crate) faults: OwnedQueue,
    /// Changes to devices.
    pub(crate) control: OwnedQueue,
}

impl Workqueues {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let queues = Self {
            next_round: OwnedQueue::new(c"rust_rxe_round", Kind::FirstBottomHalf)?,
            softirq: OwnedQueue::new(c"rust_rxe_bh", Kind::BottomHalf)?,
            data: OwnedQueue::new(c"rust_rxe", Kind::Reclaim)?,
            faults: OwnedQueue::new(c"rust_rxe_faults", Kind::Thread)?,
            control: OwnedQueue::new(c"rust_rxe_control", Kind::Thread)?,
        };
        Ok(Arc::new(queues, GFP_KERNEL)?)
    }

    /// Waits for all items. Every task must have been stopped.
    pub(crate) fn drain(&self) {
        self.control.drain();
        self.faults.drain();
        self.next_round.drain();
        self.softirq.drain();
        self.data.drain();
    }
}

/// What a [`Task`] runs.
pub(crate) trait Runnable: Send + Sync {
    fn task(&self) -> &Arc<Task>;

    /// Does what is due, within a budget. Interrupts are on.
    fn pass(&self) -> Outcome;

    /// Waits for the pass in progress, and takes packets from the inbox. It sends nothing.
    fn take_packets(&self);
}

type TaskTimer = Pin<KBox<Timer<Task>>>;

struct State {
    schedule: Schedule,
    inbox: Inbox,
    /// Both refer to the task. `None` before it is started, and once it is stopped.
    running: Option<(Arc<dyn Runnable>, TaskTimer)>,
    /// `None` if every post has a doorbell.
    bell: Option<Bell>,
}

impl State {
    #[inline(always)]
    fn ask(&mut self, visit: Visit<'_>, question: impl FnOnce(&mut Schedule) -> Step) -> Step {
        let bell = self.bell.as_mut();
        let bell = bell.and_then(|bell| bell.listen(&mut self.schedule, visit).then_some(bell));
        let step = question(&mut self.schedule);
        if let Some(bell) = bell {
            bell.hush(&self.schedule, step);
        }
        step
    }
}

const WORKER: u64 = 0;
const BH_ITEM: u64 = 1;
const NEXT_ROUND: u64 = 2;
const RELIEF: u64 = 3;

/// The handle by which a QP is kicked.
#[pin_data]
pub(crate) struct Task {
    queues: Arc<Workqueues>,
    is_reliable: bool,
    /// Its process says by the ring whether it has emptied its CQ.
    pub(crate) has_bell: bool,
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    worker: Work<Task, WORKER>,
    #[pin]
    bh_item: Work<Task, BH_ITEM>,
    /// A BH work item that queued itself would run again before the receive softirq. So it queues
    /// this, which runs as the next round of softirqs begins, and queues it.
    #[pin]
    next_round: Work<Task, NEXT_ROUND>,
    /// No window keeps a UC or UD sender from outrunning an owner on another CPU. So the CPU that
    /// crowds the inbox takes packets from it too, and sends none meanwhile.
    #[pin]
    relief: Work<Task, RELIEF>,
}

/// The duty to do a pass.
#[must_use]
pub(crate) struct Turn {
    target: Arc<dyn Runnable>,
    context: Context,
}

impl Turn {
    /// Does passes for as long as the policy says. Returns whether a worker is to go on.
    #[inline]
    pub(crate) fn serve(self) -> bool {
        let (task, context) = (self.target.task(), self.context);
        loop {
            // In a task, softirqs run as this returns, and an answer over veth is then in the inbox.
            let outcome = self.target.pass();
            // What is queued for a softirq then runs at once, and wakes no thread.
            let _softirqs = BottomHalvesOff::new();
            let (is_pending, now) = (context::is_receive_softirq_pending(), time::now());
            let mut state = task.state.lock();
            let step = state.ask(Visit::Pass(&outcome), |schedule| {
                schedule.finish(&outcome, context, is_pending, now)
            });
            let step = task.follow(&mut state, step, context);
            drop(state);
            if step != Step::Pass {
                // This may be the last reference, and `kvfree` may sleep unless softirqs are off.
                drop(self.target);
                return step == Step::QueueWorker;
            }
        }
    }
}

impl Task {
    /// Creates one that runs nothing yet. Its inbox counts against `quota`.
    pub(crate) fn new(
        queues: Arc<Workqueues>,
        quota: Arc<Quota>,
        is_reliable: bool,
        bell: Option<Bell>,
    ) -> Result<Arc<Self>> {
        let state = State {
            schedule: Schedule::new(is_reliable),
            inbox: Inbox::new(quota),
            running: None,
            bell,
        };
        let task = pin_init!(Self {
            queues,
            is_reliable,
            has_bell: state.bell.is_some(),
            state <- new_spinlock_irq!(state),
            worker <- new_work!("Task::worker"),
            bh_item <- new_work!("Task::bh_item"),
            next_round <- new_work!("Task::next_round"),
            relief <- new_work!("Task::relief"),
        });
        Arc::pin_init(task, GFP_KERNEL_ACCOUNT)
    }

    /// Has kicks run `target`, until [`stop`](Self::stop) is called.
    pub(crate) fn start(self: &Arc<Self>, target: Arc<dyn Runnable>) -> Result {
        let timer = KBox::pin_init(Timer::new(self.clone()), GFP_KERNEL_ACCOUNT)?;
        self.state.lock().running = Some((target, timer));
        Ok(())
    }

    /// After this no pass begins, and no work is queued. It waits for the timer.
    pub(crate) fn stop(&self) {
        let mut state = self.state.lock();
        let parts = (state.running.take(), state.bell.take());
        drop(state);
        drop(parts);
        self.clear_inbox();
    }

    /// Whether a pass is in progress, or wanted.
    pub(crate) fn is_busy(&self) -> bool {
        self.state.lock().schedule.is_busy()
    }

    /// Sets the timer, and queues what `step` says. Returns what is left for the caller.
    #[inline]
    fn follow(self: &Arc<Self>, state: &mut State, step: Step, context: Context) -> Step {
        let Some((_, timer)) = &state.running else {
            return Step::Nothing;
        };
        if let Some(deadline) = state.schedule.timer_to_set() {
            timer.start(deadline);
        }
        let queues = &self.queues;
        match (step, context) {
            (Step::QueueBhItem, Context::BhItem) => {
                queues.next_round.enqueue::<_, NEXT_ROUND>(self.clone())
            }
            (Step::QueueBhItem, _) => queues.softirq.enqueue::<_, BH_ITEM>(self.clone()),
            (Step::QueueWorker, Context::Worker) | (Step::Nothing | Step::Pass, _) => return step,
            (Step::QueueWorker, _) => queues.data.enqueue::<_, WORKER>(self.clone()),
        }
        Step::Nothing
    }

    #[inline]
    fn turn(self: &Arc<Self>, state: &mut State, step: Step, context: Context) -> Option<Turn> {
        let is_ours = self.follow(state, step, context) == Step::Pass;
        let target = state.running.as_ref().filter(|_| is_ours)?.0.clone();
        Some(Turn { target, context })
    }

    /// Brings a pass about, here and now if that is best. Works in any context.
    pub(crate) fn kick(self: &Arc<Self>, reason: Reason) {
        let context = match (context::are_interrupts_off(), context::in_softirq()) {
            (true, _) => Context::Atomic,
            (false, true) => Context::Softirq,
            (false, false) => Context::Task,
        };
        let visit = match reason {
            Reason::Doorbell(_) => Visit::Doorbell,
            _ => Visit::Other,
        };
        self.visit(visit, context, |schedule, now| {
            schedule.kick(reason, context, now)
        });
    }

    /// Has a pass done elsewhere. Works in any context, and under any lock.
    pub(crate) fn kick_later(self: &Arc<Self>) {
        self.visit(Visit::Other, Context::Atomic, |schedule, now| {
            schedule.kick(Reason::Other, Context::Atomic, now)
        });
    }

    #[inline]
    fn visit(
        self: &Arc<Self>,
        visit: Visit<'_>,
        context: Context,
        ask: impl FnOnce(&mut Schedule, u64) -> Step,
    ) -> bool {
        // An owner that could be preempted could keep the QP from everyone for any time.
        let _preemption = PreemptionOff::new();
        let now = time::now();
        let mut state = self.state.lock();
        // The schedule would note a call of the worker that nobody makes.
        if state.running.is_none() {
            return false;
        }
        let step = state.ask(visit, |schedule| ask(schedule, now));
        let turn = self.turn(&mut state, step, context);
        drop(state);
        turn.map_or(step == Step::QueueWorker, Turn::serve)
    }

    /// Adds a batch to the inbox. Only a softirq that `can_serve` may be given a turn. An error
    /// names the counter for the batch's loss.
    #[inline]
    pub(crate) fn deliver(
        self: &Arc<Self>,
        batch: Batch,
        packets: Packets,
        can_serve: bool,
    ) -> Result<Option<Turn>, Counter> {
        let context = if can_serve {
            Context::Softirq
        } else {
            Context::Atomic
        };
        let now = time::now();
        let mut state = self.state.lock();
        let pushed = match state.running {
            Some(_) => state.inbox.push(batch, false),
            None => Err((batch, Counter::UnknownQp)),
        };
        if let Err((_batch, counter)) = pushed {
            // An skb is not to be freed with interrupts off.
            drop(state);
            return Err(counter);
        }
        if !self.is_reliable && state.inbox.is_crowded() {
            self.queues.softirq.enqueue::<_, RELIEF>(self.clone());
        }
        let step = state.ask(Visit::Other, |schedule| {
            schedule.kick(Reason::Packets(packets), context, now)
        });
        Ok(self.turn(&mut state, step, context))
    }

    /// Takes the oldest batch, and says whether there are more.
    #[inline]
    pub(crate) fn next_batch(&self) -> Option<(Batch, bool)> {
        let mut state = self.state.lock();
        Some((state.inbox.pop()?, !state.inbox.is_empty()))
    }

    /// Puts back a batch that waits for a page.
    pub(crate) fn put_back(&self, batch: Batch) -> Result<(), Counter> {
        let pushed = self.state.lock().inbox.push(batch, true);
        pushed.map_err(|(_, counter)| counter)
    }

    /// Whether the oldest batch is one that was put back.
    pub(crate) fn is_stalled(&self) -> bool {
        self.state.lock().inbox.is_stalled
    }

    pub(crate) fn clear_inbox(&self) {
        while self.next_batch().is_some() {}
    }

    fn start_item(self: &Arc<Self>, context: Context) -> bool {
        self.visit(Visit::Other, context, |schedule, now| {
            schedule.start(context, context::is_receive_softirq_pending(), now)
        })
    }

    fn work(self: &Arc<Self>) {
        // Queueing the item again would wake a second thread, only for that to find it running.
        if (0..WORKER_TURNS).all(|_| self.start_item(Context::Worker)) {
            self.follow(&mut self.state.lock(), Step::QueueWorker, Context::Task);
        }
    }

    fn work_in_softirq(self: &Arc<Self>) {
        self.start_item(Context::BhItem);
    }

    fn relieve(self: &Arc<Self>) {
        let crowded = || {
            let state = self.state.lock();
            let (target, _) = state.running.as_ref()?;
            state.inbox.is_crowded().then(|| target.clone())
        };
        for target in (0..PASSES_TO_EMPTY).map_while(|_| crowded()) {
            target.take_packets();
        }
        // The owner does what those packets call for.
        self.kick(Reason::Other);
    }

    fn begin_round(self: &Arc<Self>) {
        self.follow(&mut self.state.lock(), Step::QueueBhItem, Context::Softirq);
    }
}

impl Expire for Task {
    fn expire(this: &Arc<Self>) {
        this.kick(Reason::Timer);
    }
}

impl Drained for Task {
    fn drained(this: &Arc<Self>) {
        this.kick(Reason::Drained);
    }
}

work_items! {
    Task:
    worker = WORKER => Task::work,
    bh_item = BH_ITEM => Task::work_in_softirq,
    next_round = NEXT_ROUND => Task::begin_round,
    relief = RELIEF => Task::relieve,
}
