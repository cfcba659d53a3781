// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    abi,
    device::Device,
    quota::Share,
    ring::{
        End,
        Ring, //
    },
    settings::MAX_COMPLETIONS,
    work_table::{
        filled,
        Cursor, //
    },
};
use crate::abstractions::compat::{
    atomic::AtomicFlag,
    lock::{
        new_spinlock_irq,
        SpinLockIrq, //
    }, //
};
use crate::abstractions::rdma::{
    self,
    CqEvents,
    Network,
    Polled,
    QpId,
    UserData, //
};
use crate::transport::Status;
use crate::wire::Qpn;
use kernel::{
    impl_has_work, new_work,
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    workqueue::{
        Work,
        WorkItem, //
    },
};

/// A completion, and what only some consumers are told of it.
pub(super) struct Report {
    pub(super) completion: abi::Completion,
    pub(super) qp: (Qpn, QpId),
    pub(super) network: Option<Network>,
    pub(super) solicited: bool,
}

enum Entries {
    User(Ring),
    Kernel(KVVec<Option<rdma::Completion>>, Cursor),
    Destroyed,
}

impl Entries {
    fn push(&mut self, report: &Report) -> Option<()> {
        let completion = &report.completion;
        match self {
            Self::User(ring) => ring.push(&completion.encode(
                report.qp.0,
                report.network.is_some_and(|network| network.is_ipv4),
            )),
            Self::Kernel(slots, cursor) => {
                *slots.get_mut(cursor.push()?)? = Some(rdma::Completion {
                    wr_id: completion.id,
                    qp: report.qp.1,
                    status: completion.status as u32,
                    opcode: completion.opcode,
                    byte_len: completion.length,
                    wc_flags: completion.flags,
                    ex: completion.extra,
                    src_qp: completion.source,
                    network: report.network,
                });
                Some(())
            }
            Self::Destroyed => None,
        }
    }
}

/// What the consumer wants an event for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Armed {
    Nothing,
    Solicited,
    Anything,
}

struct State {
    entries: Entries,
    armed: Armed,
}

const COMPLETION: u64 = 0;
const OVERFLOW: u64 = 1;

/// A completion queue.
#[pin_data]
pub(super) struct Cq {
    device: Arc<Device>,
    events: CqEvents,
    overflowed: AtomicFlag,
    #[pin]
    state: SpinLockIrq<State>,
    /// A handler may not run inside a verb, nor under a queue pair's lock. A softirq on the same
    /// CPU runs it as soon as that lock is released, once for the whole batch.
    #[pin]
    completion: Work<Cq, COMPLETION>,
    #[pin]
    overflow: Work<Cq, OVERFLOW>,
}

impl Cq {
    /// Adds a completion. If there is no room, the queue is broken for good.
    pub(super) fn push(self: &Arc<Self>, report: &Report) {
        let queues = &self.device.stack.queues;
        let mut state = self.state.lock();
        if self.has_overflowed() {
            return;
        }
        if state.entries.push(report).is_none() {
            self.overflowed.store(true, Relaxed);
            drop(state);
            let _ = queues.data.enqueue::<_, OVERFLOW>(self.clone());
            return;
        }
        let is_urgent = report.solicited || report.completion.status != Status::Success;
        if state.armed
            >= if is_urgent {
                Armed::Solicited
            } else {
                Armed::Anything
            }
        {
            state.armed = Armed::Nothing;
            drop(state);
            let _ = queues.softirq.enqueue::<_, COMPLETION>(self.clone());
        }
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.overflowed.load(Relaxed)
    }

    /// Drops a kernel consumer's completions of `qp`, which point to it.
    pub(super) fn purge(&self, qp: QpId) {
        let Entries::Kernel(slots, cursor) = &mut self.state.lock().entries else {
            return;
        };
        for _ in 0..cursor.len() {
            let entry = cursor.pop().and_then(|index| slots.get_mut(index)?.take());
            if entry.is_some_and(|entry| entry.qp != qp) {
                if let Some(slot) = cursor.push().and_then(|index| slots.get_mut(index)) {
                    *slot = entry;
                }
            }
        }
    }
}

impl_has_work! {
    impl HasWork<Self, COMPLETION> for Cq { self.completion }
    impl HasWork<Self, OVERFLOW> for Cq { self.overflow }
}

impl WorkItem<COMPLETION> for Cq {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.events.completion();
    }
}

impl WorkItem<OVERFLOW> for Cq {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.events.error();
        // A queue pair looks at its completion queues whenever it runs.
        let qps = this.device.stack.directory.qps.values();
        qps.filter(|qp| qp.uses(&this))
            .for_each(|qp| qp.run_later());
    }
}

/// A completion queue, as its creator holds it.
pub(crate) struct CqObject {
    pub(super) cq: Arc<Cq>,
    _share: Share,
}

fn check_size(entries: u32) -> Result {
    (1..=MAX_COMPLETIONS)
        .contains(&entries)
        .then_some(())
        .ok_or(EINVAL)
}

fn user_ring(entries: u32, user: &UserData<'_, Device>) -> Result<Ring> {
    let ring = Ring::new(
        user.context()?,
        End::Producer,
        entries,
        abi::COMPLETION_ENTRY,
    )?;
    user.respond(&ring.mapping())?;
    Ok(ring)
}

impl rdma::CompletionQueue<Device> for CqObject {
    fn new(
        device: &Arc<Device>,
        size: u32,
        events: CqEvents,
        user: Option<&UserData<'_, Device>>,
    ) -> Result<(Self, u32)> {
        check_size(size)?;
        let share = device.quotas.cqs.take(1)?;
        let (capacity, entries) = match user {
            Some(user) => {
                user_ring(size, user).map(|ring| (ring.capacity(), Entries::User(ring)))?
            }
            None => (
                size,
                Entries::Kernel(filled(size as usize, || None)?, Cursor::new(size)),
            ),
        };
        let cq = pin_init!(Cq {
            device: device.clone(),
            events,
            overflowed: AtomicFlag::new(false),
            state <- new_spinlock_irq!(State { entries, armed: Armed::Nothing }),
            completion <- new_work!("Cq::completion"),
            overflow <- new_work!("Cq::overflow"),
        });
        Ok((
            Self {
                cq: Arc::pin_init(cq, GFP_KERNEL_ACCOUNT)?,
                _share: share,
            },
            capacity,
        ))
    }

    fn resize(&self, size: u32, user: &UserData<'_, Device>) -> Result<u32> {
        check_size(size)?;
        let with_ring =
            |action: &mut dyn FnMut(&mut Ring) -> Result| match &mut self.cq.state.lock().entries {
                Entries::User(ring) => action(ring),
                _ => Err(EINVAL),
            };
        let mut new = user_ring(size, user)?;
        let capacity = new.capacity();
        new.take_over(size, with_ring)?;
        Ok(capacity)
    }

    fn poll(&self, polled: &mut Polled<'_>) -> Result {
        let Entries::Kernel(slots, cursor) = &mut self.cq.state.lock().entries else {
            return Err(EINVAL);
        };
        polled.fill(|| slots.get_mut(cursor.pop()?)?.take());
        Ok(())
    }

    fn arm(&self, solicited_only: bool) -> bool {
        let mut state = self.cq.state.lock();
        state.armed = state.armed.max(if solicited_only {
            Armed::Solicited
        } else {
            Armed::Anything
        });
        matches!(&state.entries, Entries::Kernel(_, cursor) if cursor.len() > 0)
    }
}

impl Drop for CqObject {
    fn drop(&mut self) {
        // A queued event may keep the rest for a moment; the bulk goes now.
        let entries = core::mem::replace(&mut self.cq.state.lock().entries, Entries::Destroyed);
        drop(entries);
    }
}
