// SPDX-License-Identifier: GPL-2.0

//! Completion queues (CQs).

use super::Ring;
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
use crate::driver::{
    prelude::*,
    sched::{
        Task,
        Workqueues, //
    },
    uapi::Cqe, //
};
use crate::wire::Qpn;

/// What the consumer wants an event for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Armed {
    Nothing,
    Solicited,
    Anything,
}

struct State {
    /// A process's entries, until the queue is destroyed.
    ring: Option<Ring>,
    armed: Armed,
    /// How many entries have been added, wrapping.
    added: u32,
}

impl State {
    /// Counts an entry, and says whether it calls for an event.
    fn note(&mut self, cqe: &Cqe) -> bool {
        self.added = self.added.wrapping_add(1);
        let is_due =
            self.armed == Armed::Anything || (self.armed == Armed::Solicited && cqe.is_urgent);
        if is_due {
            self.armed = Armed::Nothing;
        }
        is_due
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
        kernel: Option<Arc<KernelCq>>,
        events: CqEvents,
        queues: Arc<Workqueues>,
    ) -> Result<Arc<Self>> {
        let cq = pin_init!(Self {
            events,
            queues,
            kernel,
            overflowed: AtomicFlag::new(false),
            strikes: Atomic::new(0),
            state <- new_spinlock_irq!(State { ring, armed: Armed::Nothing, added: 0 }),
            users <- new_mutex!(RBTree::new()),
            completion <- new_work!("Cq::completion"),
            overflow <- new_work!("Cq::overflow"),
        });
        Arc::pin_init(cq, GFP_KERNEL_ACCOUNT)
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
        let mut is_due = false;
        for cqe in cqes.iter().take_while(|_| !self.has_overflowed()) {
            let ring = state.ring.as_mut();
            match ring.and_then(|ring| ring.push(&cqe.encode(qp))) {
                Some(()) => is_due |= state.note(cqe),
                None => self.overflow(),
            }
        }
        state.ring.as_ref().inspect(|ring| ring.publish());
        is_due
    }

    /// Sends a process its completion event. No QP's lock may be held.
    pub(crate) fn notify(&self) {
        self.events.completion();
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
            (Ok(()), Some(cqe)) if self.state.lock().note(cqe) => {
                self.queues.softirq.enqueue::<_, COMPLETION>(self.clone())
            }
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

    /// If it is a process's and empty, a number that changes with each entry.
    #[inline]
    pub(crate) fn mark_if_empty(&self) -> Option<u32> {
        let state = self.state.lock();
        (state.ring.as_ref()?.len() == 0).then_some(state.added)
    }

    /// Moves a process's entries to `new`, unless there are more than `limit`.
    pub(crate) fn resize(&self, mut new: Ring, limit: u32) -> Result {
        new.take_over(limit, |action| {
            action(self.state.lock().ring.as_mut().ok_or(EINVAL)?)
        })
    }

    /// Frees the entries, which may sleep. A queued event or a pass may keep the rest for a moment.
    pub(crate) fn close(&self) {
        let ring = self.state.lock().ring.take();
        drop((ring, self.kernel.as_ref().map(|kernel| kernel.allocate(0))));
    }

    fn report_overflow(&self) {
        self.events.error();
        // A QP looks at its CQs in each pass.
        self.users.lock().values().for_each(Task::kick_later);
    }
}

work_items!(Cq: completion = COMPLETION => Cq::notify, overflow = OVERFLOW => Cq::report_overflow);
