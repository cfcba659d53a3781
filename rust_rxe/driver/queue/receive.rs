// SPDX-License-Identifier: GPL-2.0

//! Posted receives, of one QP or in a shared receive queue (SRQ).

use super::{
    buffers::{
        Place,
        Sges,
        Tails, //
    },
    End,
    Mappings,
    Ring, //
};
use crate::abstractions::rdma::{
    consumer::{
        Limits,
        Posted,
        WorkQueue, //
    },
    SrqEvents, //
};
use crate::driver::{
    observe::Rules,
    prelude::*,
    sched::Workqueues,
    uapi::{
        layout::{
            Plain,
            ReceiveEntry, //
        },
        Tail, //
    }, //
};
use crate::transport::Denied;
use core::mem;

/// Where a QP's receives come from.
pub(crate) enum ReceiveRing {
    Own(Ring),
    Shared(Arc<Srq>),
    /// It has a kernel queue, or is an XRC initiator, or a target that has had no request.
    None,
}

impl ReceiveRing {
    /// A ring for a process's receives.
    pub(crate) fn create(mappings: &Mappings, entries: u32, limits: Limits) -> Result<Ring> {
        let size = size_of::<ReceiveEntry>().saturating_add(limits.stride());
        Ring::new(mappings, End::Consumer, entries, size)
    }
}

/// The receive that a QP is filling, and where it gets the next.
pub(crate) struct ReceiveQueue {
    ring: ReceiveRing,
    kernel: Option<Arc<WorkQueue<()>>>,
    tails: Tails,
    buffers: Place,
    /// A process's `wr_id`.
    pub(crate) id: u64,
}

impl ReceiveQueue {
    pub(crate) fn new(
        ring: ReceiveRing,
        kernel: Option<Arc<WorkQueue<()>>>,
        limits: Limits,
    ) -> Result<Self> {
        Ok(Self {
            tails: Tails::new(kernel.is_none().into(), limits)?,
            ring,
            kernel,
            buffers: Place::Nowhere,
            id: 0,
        })
    }

    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.ring, ReceiveRing::Shared(_))
    }

    pub(crate) fn has_own_ring(&self) -> bool {
        matches!(self.ring, ReceiveRing::Own(_))
    }

    /// Has an XRC target take its next receives from `srq`. The current one stays.
    pub(crate) fn turn_to(&mut self, srq: &Arc<Srq>, max_sges: u32) {
        self.ring = ReceiveRing::Shared(srq.clone());
        self.tails.limit_lists(max_sges);
    }

    pub(crate) fn srq(&self) -> Option<&Arc<Srq>> {
        match &self.ring {
            ReceiveRing::Shared(srq) => Some(srq),
            _ => None,
        }
    }

    /// How many receives have yet to be fetched, and how many fit if they are in an SRQ.
    pub(crate) fn len_and_srq_size(&self) -> (u32, Option<u32>) {
        match &self.ring {
            ReceiveRing::Own(ring) => (ring.len(), None),
            ReceiveRing::Shared(srq) => {
                let (len, capacity) = srq.state.lock().entries.len_and_capacity();
                (len, Some(capacity))
            }
            ReceiveRing::None => (
                self.kernel().map_or(0, |own| own.taken_and_waiting().1),
                None,
            ),
        }
    }

    /// Makes the oldest receive the current one, and returns its length, unless it is malformed.
    #[inline(always)]
    pub(crate) fn fetch(&mut self, rules: &mut Rules) -> Option<Result<u32, Denied>> {
        let mut take = |ring: Option<&mut Ring>| {
            if let Some(queue) = &self.kernel {
                let (ticket, (), length) = queue.take()?;
                return Some(Some((Place::Kernel(ticket), length)));
            }
            let ring = ring?;
            let (copy, rest): ([u8; size_of::<ReceiveEntry>()], _) = ring.peek(0, rules)?;
            let entry = ReceiveEntry::read(&copy);
            let tail = Tail::List(entry.dma.num_sge);
            let buffers = self.tails.copy(0, tail, rest);
            self.id = entry.wr_id;
            ring.advance(1);
            Some(buffers)
        };
        let buffers = match &mut self.ring {
            ReceiveRing::Own(ring) => take(Some(ring)),
            ReceiveRing::Shared(srq) => srq.fetch(take),
            ReceiveRing::None => take(None),
        }?;
        self.buffers = buffers.map_or(Place::Nowhere, |(place, _)| place);
        // No message is as long as the limit.
        let length = buffers.map(|(_, length)| u32::try_from(length).unwrap_or(u32::MAX));
        Some(length.ok_or(Denied))
    }

    /// Lends `access` the buffers of the current receive.
    #[inline]
    pub(crate) fn with_buffers<R>(&self, access: impl FnOnce(Sges<'_>) -> R) -> Option<R> {
        match (&self.kernel, self.buffers) {
            (Some(queue), Place::Kernel(ticket)) => {
                queue.with_buffers(ticket, |buffers| access(Sges::Kernel(buffers)))
            }
            (_, place) => self.tails.sges(0, place).map(access),
        }
    }

    /// A kernel consumer's queue, which retires a receive as it adds the CQE.
    pub(crate) fn kernel(&self) -> Option<&WorkQueue<()>> {
        self.kernel.as_deref()
    }

    /// Shows a process the room that fetched receives have made.
    pub(crate) fn publish(&self) {
        if let ReceiveRing::Own(ring) = &self.ring {
            ring.publish();
        }
    }

    /// Drops every receive of a process that is not shared.
    pub(crate) fn clear(&mut self) {
        if let ReceiveRing::Own(ring) = &mut self.ring {
            ring.clear();
        }
    }
}

/// The receives of an SRQ.
pub(crate) enum SrqEntries {
    User(Ring),
    Kernel(Arc<Posted<()>>),
    Destroyed,
}

impl SrqEntries {
    /// How many there are, and how many there can be.
    pub(crate) fn len_and_capacity(&self) -> (u32, u32) {
        match self {
            Self::User(ring) => (ring.len(), ring.capacity()),
            Self::Kernel(posted) => posted.len_and_capacity(),
            Self::Destroyed => (0, 0),
        }
    }
}

pub(crate) struct SrqState {
    pub(crate) entries: SrqEntries,
    /// An event is due when fewer receives are left than this. Zero disarms it.
    pub(crate) limit: u32,
    /// The events that the worker has yet to deliver.
    pending_events: u32,
    has_failed: bool,
    is_error_pending: bool,
}

/// A shared receive queue.
#[pin_data]
pub(crate) struct Srq {
    events: SrqEvents,
    queues: Arc<Workqueues>,
    #[pin]
    pub(crate) state: SpinLockBh<SrqState>,
    #[pin]
    event_worker: Work<Srq>,
}

impl Srq {
    pub(crate) fn new(
        entries: SrqEntries,
        events: SrqEvents,
        queues: Arc<Workqueues>,
    ) -> Result<Arc<Self>> {
        let state = SrqState {
            entries,
            // Only a later change arms the limit.
            limit: 0,
            pending_events: 0,
            has_failed: false,
            is_error_pending: false,
        };
        let srq = pin_init!(Self {
            events,
            queues,
            state <- new_spinlock_bh!(state),
            event_worker <- new_work!("Srq::event_worker"),
        });
        Arc::pin_init(srq, GFP_KERNEL_ACCOUNT)
    }

    fn fetch<R>(self: &Arc<Self>, take: impl FnOnce(Option<&mut Ring>) -> Option<R>) -> Option<R> {
        let state = &mut *self.state.lock();
        let receive = match &mut state.entries {
            SrqEntries::User(ring) => take(Some(ring)).inspect(|_| ring.publish()),
            _ => take(None),
        }?;
        if state.limit > 0 && state.entries.len_and_capacity().0 < state.limit {
            state.limit = 0;
            state.pending_events = state.pending_events.saturating_add(1);
            self.queues.data.enqueue(self.clone());
        }
        Some(receive)
    }

    /// Breaks it for good, and says whether it was whole. Its QPs have to be told.
    pub(crate) fn fail(self: &Arc<Self>) -> bool {
        let mut state = self.state.lock();
        let was_whole = !mem::replace(&mut state.has_failed, true);
        state.is_error_pending |= was_whole;
        self.queues.data.enqueue(self.clone());
        was_whole
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.state.lock().has_failed
    }

    fn deliver_events(&self) {
        let mut state = self.state.lock();
        let (limits, has_failed) = (
            mem::take(&mut state.pending_events),
            mem::take(&mut state.is_error_pending),
        );
        drop(state);
        (0..limits).for_each(|_| self.events.limit_reached());
        if has_failed {
            self.events.error();
        }
    }
}

work_items!(Srq: event_worker = 0 => Srq::deliver_events);
