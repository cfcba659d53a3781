// SPDX-License-Identifier: GPL-2.0

//! Completion queues (CQs).

use super::{
    moderation::Moderation,
    Ring, //
};
use crate::abstractions::rdma::{
    consumer::{
        CompleteError,
        Completion,
        KernelCq,
        Network,
        WorkQueue, //
    },
    CqEvents, //
};
use crate::abstractions::time::{
    self,
    Expire, //
};
use crate::driver::{
    prelude::*,
    sched::{
        Task,
        Workqueues, //
    },
    uapi::{
        arming::{
            self,
            Armed, //
        },
        layout::CompletionTimes,
        Cqe, //
    }, //
};
use crate::wire::Qpn;

/// What a process's CQ does beyond the rxe ABI.
#[derive(Clone, Copy, Default)]
pub(crate) struct CqOptions {
    /// It can be armed by the word in its ring.
    pub(crate) has_arming_word: bool,
    /// Its entries have their times. This is what its process adds to the monotonic clock.
    pub(crate) clock_offset: Option<u64>,
}

struct State {
    /// A process's entries, until the queue is destroyed.
    ring: Option<Ring>,
    options: CqOptions,
    /// It stays armed while its event is put off.
    armed: Armed,
    /// How many entries have been added, wrapping.
    added: u32,
    /// It refers to the queue. `None` until that is first moderated, and once it is destroyed.
    moderation: Option<Moderation<Cq>>,
}

impl State {
    /// Counts an entry, and says whether an event is due.
    #[inline]
    fn note(&mut self, cqe: &Cqe) -> bool {
        self.added = self.added.wrapping_add(1);
        let is_wanted =
            self.armed == Armed::Anything || (self.armed == Armed::Solicited && cqe.is_urgent);
        let is_due = is_wanted && self.moderation.as_mut().is_none_or(Moderation::note);
        if is_due {
            self.armed = Armed::Nothing;
        }
        is_due
    }

    #[inline]
    fn arming_word(&self) -> Option<&Atomic<u32>> {
        let ring = self.options.has_arming_word.then_some(&self.ring)?;
        ring.as_ref().map(Ring::arming)
    }

    /// Takes what a process has asked for by its ring. Until `reopen_word`, it has to use the verb.
    #[inline]
    fn close_word(&mut self) {
        if let Some(word) = self.arming_word() {
            self.armed = arming::begin(word).max(self.armed);
        }
    }

    #[inline]
    fn reopen_word(&self) {
        if let Some(word) = self.arming_word() {
            arming::end(word);
        }
    }
}

const COMPLETION: u64 = 0;
const OVERFLOW: u64 = 1;

/// A completion queue. One that has had no room for an entry is broken for good.
#[pin_data]
pub(crate) struct Cq {
    events: CqEvents,
    queues: Arc<Workqueues>,
    kernel: Option<Arc<KernelCq>>,
    overflowed: AtomicFlag,
    /// How often a fault rule has struck it.
    strikes: Atomic<u32>,
    #[pin]
    state: SpinLockIrq<State>,
    /// The QPs that an overflow fails, by their numbers.
    #[pin]
    users: Mutex<RBTree<Qpn, Arc<Task>>>,
    /// A kernel consumer's handler may not run inside its own verb, nor under a QP's lock. A
    /// softirq on the same CPU runs it as soon as that lock is released.
    #[pin]
    completion: Work<Cq, COMPLETION>,
    #[pin]
    overflow: Work<Cq, OVERFLOW>,
}

impl Cq {
    /// Creates one for a process's `ring`, or for a `kernel` consumer.
    pub(crate) fn new(
        ring: Option<Ring>,
        options: CqOptions,
        kernel: Option<Arc<KernelCq>>,
        events: CqEvents,
        queues: Arc<Workqueues>,
    ) -> Result<Arc<Self>> {
        let state = State {
            ring,
            options,
            armed: Armed::Nothing,
            added: 0,
            moderation: None,
        };
        let cq = pin_init!(Self {
            events,
            queues,
            kernel,
            overflowed: AtomicFlag::new(false),
            strikes: Atomic::new(0),
            state <- new_spinlock_irq!(state),
            users <- new_mutex!(RBTree::new()),
            completion <- new_work!("Cq::completion"),
            overflow <- new_work!("Cq::overflow"),
        });
        Arc::pin_init(cq, GFP_KERNEL_ACCOUNT)
    }

    /// One that stays empty, for an XRC target. Its receives complete on the CQs of their SRQs.
    pub(crate) fn unused(queues: Arc<Workqueues>) -> Result<Arc<Self>> {
        Self::new(
            None,
            CqOptions::default(),
            None,
            CqEvents::unheard()?,
            queues,
        )
    }

    /// Has an overflow kick the QP `number`. Sleeps.
    pub(crate) fn attach(&self, number: Qpn, task: &Arc<Task>) -> Result {
        // The worker that takes this lock must not wait for reclaim.
        let node = RBTreeNode::new(number, task.clone(), GFP_KERNEL_ACCOUNT)?;
        self.users.lock().insert(node);
        Ok(())
    }

    pub(crate) fn detach(&self, number: Qpn) {
        self.users.lock().remove(&number);
    }

    pub(crate) fn has_overflowed(&self) -> bool {
        self.overflowed.load(Relaxed)
    }

    /// How many entries wait to be polled.
    pub(crate) fn unpolled(&self) -> u32 {
        match &self.kernel {
            Some(kernel) => kernel.unpolled(),
            None => self.state.lock().ring.as_ref().map_or(0, Ring::len),
        }
    }

    /// Raises its error event, and kicks its QPs. A process's is broken, as by an overflow. A kernel
    /// consumer's goes on, since the core waits for ever for the CQE that drains a QP.
    pub(crate) fn strike(self: &Arc<Self>) {
        let _state = self.state.lock();
        self.strikes.add(1, Relaxed);
        match self.kernel {
            Some(_) => self.queues.data.enqueue::<_, OVERFLOW>(self.clone()),
            None => self.overflow(),
        }
    }

    pub(crate) fn strikes(&self) -> u32 {
        self.strikes.load(Relaxed)
    }

    /// The caller holds the lock of `state`.
    fn overflow(self: &Arc<Self>) {
        if !self.has_overflowed() {
            self.overflowed.store(true, Relaxed);
            self.queues.data.enqueue::<_, OVERFLOW>(self.clone());
        }
    }

    /// Adds CQEs of `qp` to a process's ring. Says whether to [`notify`](Self::notify) it.
    #[inline]
    pub(crate) fn push_all(self: &Arc<Self>, qp: Qpn, cqes: &[Cqe]) -> bool {
        let state = &mut *self.state.lock();
        state.close_word();
        let is_due = match state.options.clock_offset {
            None => self.add(state, cqes, |cqe| cqe.encode(qp)),
            Some(offset) => self.add_timed(state, qp, cqes, offset),
        };
        state.reopen_word();
        is_due
    }

    #[inline(always)]
    fn add<const SIZE: usize>(
        self: &Arc<Self>,
        state: &mut State,
        cqes: &[Cqe],
        encode: impl Fn(&Cqe) -> [u8; SIZE],
    ) -> bool {
        let mut is_due = false;
        for cqe in cqes.iter().take_while(|_| !self.has_overflowed()) {
            let ring = state.ring.as_mut();
            match ring.and_then(|ring| ring.push(&encode(cqe))) {
                Some(()) => is_due |= state.note(cqe),
                None => self.overflow(),
            }
        }
        state.ring.as_ref().inspect(|ring| ring.publish());
        is_due
    }

    /// The clock is read under the lock, so that the times in a CQ never go back.
    #[inline(never)]
    fn add_timed(self: &Arc<Self>, state: &mut State, qp: Qpn, cqes: &[Cqe], offset: u64) -> bool {
        let times = CompletionTimes {
            device: time::now().wrapping_add(offset),
            wall_clock: time::time_of_day(),
        };
        self.add(state, cqes, |cqe| cqe.encode_timed(qp, times))
    }

    /// Sends a process its completion event. No QP's lock may be held.
    pub(crate) fn notify(&self) {
        self.events.completion();
    }

    /// Has that done as soon as the QP's lock is released.
    pub(crate) fn notify_later(self: &Arc<Self>) {
        self.queues.softirq.enqueue::<_, COMPLETION>(self.clone());
    }

    /// Retires the oldest request of a kernel consumer's `queue`, with `cqe` if it has one. Returns
    /// `None` if there is no such request.
    pub(crate) fn complete<T: Copy + Unpin>(
        self: &Arc<Self>,
        queue: &WorkQueue<T>,
        cqe: Option<&Cqe>,
    ) -> Option<()> {
        let cqe = cqe.filter(|_| !self.has_overflowed());
        let completion = cqe.map(|cqe| Completion {
            status: cqe.status as u32,
            opcode: cqe.opcode,
            byte_len: cqe.length,
            wc_flags: cqe.flags,
            ex: cqe.extra,
            src_qp: cqe.source,
            network: cqe.network.map(|(is_ipv4, vlan)| Network { is_ipv4, vlan }),
        });
        match (queue.complete_oldest(completion), cqe) {
            (Err(CompleteError::NoRequest), _) => return None,
            (Err(CompleteError::Overflow), _) => {
                let _state = self.state.lock();
                self.overflow();
            }
            (Ok(()), Some(cqe)) if self.state.lock().note(cqe) => self.notify_later(),
            (Ok(()), _) => {}
        }
        Some(())
    }

    /// Asks for an event. Works in any context.
    pub(crate) fn arm(&self, solicited_only: bool) {
        let armed = &mut self.state.lock().armed;
        match solicited_only {
            true => *armed = Armed::Solicited.max(*armed),
            false => *armed = Armed::Anything,
        }
    }

    /// Has an event wait for `count` completions, but no longer than `period_us`. Sleeps.
    pub(crate) fn moderate(self: &Arc<Self>, count: u16, period_us: u16) -> Result {
        let is_first = self.state.lock().moderation.is_none();
        let mut new = is_first
            .then(|| Moderation::new(self.clone()))
            .transpose()?;
        let mut state = self.state.lock();
        // Another caller may have been first. The spare is then dropped after the lock.
        if state.moderation.is_none() {
            state.moderation = new.take();
        }
        self.release_event(&mut state, |moderation| moderation.set(count, period_us));
        Ok(())
    }

    /// Sends the event that was put off, if it `is_due`.
    fn release_event(
        self: &Arc<Self>,
        state: &mut State,
        is_due: impl FnOnce(&mut Moderation<Self>) -> bool,
    ) {
        if state.moderation.as_mut().is_some_and(is_due) {
            // It also answers the requests that were made while it waited.
            state.close_word();
            state.armed = Armed::Nothing;
            state.reopen_word();
            self.notify_later();
        }
    }

    /// If it is a process's and empty, a number that changes with each entry.
    #[inline]
    pub(crate) fn mark_if_empty(&self) -> Option<u32> {
        let state = self.state.lock();
        (state.ring.as_ref()?.len() == 0).then_some(state.added)
    }

    /// Moves a process's entries to `new`, unless there are more than `limit`.
    pub(crate) fn resize(&self, mut new: Ring, limit: u32) -> Result {
        new.take_over(limit, |action| {
            let mut state = self.state.lock();
            // A request in the old ring still counts, and that ring takes no more.
            state.close_word();
            let outcome = action(state.ring.as_mut().ok_or(EINVAL)?);
            state.reopen_word();
            outcome
        })
    }

    /// Frees the entries, which may sleep. A queued event or a pass may keep the rest for a moment.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        // The process may outlive its device, and learns of that from the verb.
        state.close_word();
        let parts = (state.moderation.take(), state.ring.take());
        drop(state);
        drop((parts, self.kernel.as_ref().map(|kernel| kernel.allocate(0))));
    }

    fn report_overflow(&self) {
        self.events.error();
        // A QP looks at its CQs in each pass.
        self.users.lock().values().for_each(Task::kick_later);
    }
}

impl Expire for Cq {
    fn expire(this: &Arc<Self>) {
        this.release_event(&mut this.state.lock(), Moderation::expire);
    }
}

work_items!(Cq: completion = COMPLETION => Cq::notify, overflow = OVERFLOW => Cq::report_overflow);
