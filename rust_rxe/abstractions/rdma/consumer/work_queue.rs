// SPDX-License-Identifier: GPL-2.0

//! A kernel consumer's requests, from when a driver takes them until they complete.

use super::{
    cq::{
        Completion,
        Entry,
        KernelCq, //
    },
    fast_reg::{
        FastRegions,
        RegistrationRequest, //
    },
    posted::{
        Buffers,
        Limits,
        Posted,
        Requests,
        SendWork, //
    },
};
use crate::abstractions::{
    bindings,
    compat::atomic::decrement,
    sync::{
        new_spinlock_bh,
        SpinLockBh, //
    },
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};

/// Names a request that has been taken. It gives no right: each use looks the request up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ticket(u32);

/// Why a completion was not added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CompleteError {
    /// No request has been taken.
    NoRequest,
    /// The completion queue is full. The request is gone.
    Overflow,
}

/// # Invariants
///
/// `qp` is null, or the live queue pair for which the requests were taken.
struct Taken<T> {
    requests: Requests<T>,
    oldest: u32,
    /// The places in the posted queue that are kept for requests that have completed.
    withheld: u32,
    qp: *mut bindings::ib_qp,
    /// The consumer has started the queue pair, and has not asked for the error state since.
    is_lending: bool,
}

// SAFETY: Rust never reads through the pointer.
unsafe impl<T: Send> Send for Taken<T> {}

impl<T> Taken<T> {
    #[inline]
    fn place_to_lend(&self, ticket: Ticket) -> Option<usize> {
        let older = ticket.0.wrapping_sub(self.oldest);
        self.is_lending.then_some(older as usize)
    }
}

/// The send or the receive queue of a kernel consumer's queue pair. Interrupts must be on.
#[pin_data]
pub(crate) struct WorkQueue<T> {
    posted: Arc<Posted<T>>,
    /// `posted` is a shared receive queue.
    is_shared: bool,
    /// A request keeps its place in `posted` until it completes.
    keeps_places: bool,
    /// A peer's WRITE can use up a request, without filling its buffers.
    takes_writes: bool,
    cq: Arc<KernelCq>,
    regions: Arc<FastRegions>,
    #[pin]
    taken: SpinLockBh<Taken<T>>,
}

impl<T: Copy + Unpin> WorkQueue<T> {
    /// Gives it room for `posted` requests, unless those are shared, and for `taken` ones. Sleeps.
    pub(crate) fn allocate(&self, posted: u32, taken: u32, limits: Limits) -> Result {
        if !self.is_shared {
            self.posted.resize(posted, limits)?;
        }
        let mut requests = Requests::new(taken, limits)?;
        let mut taken = self.taken.lock();
        if taken.requests.fifo.len() > 0 {
            return Err(EBUSY);
        }
        mem::swap(&mut taken.requests, &mut requests);
        Ok(())
    }

    /// Where requests are posted, unless that is a shared receive queue.
    pub(in crate::abstractions::rdma) fn posted(&self) -> Option<&Posted<T>> {
        (!self.is_shared).then_some(&self.posted)
    }

    /// How many requests have been taken and have not completed, and how many wait to be taken.
    pub(crate) fn taken_and_waiting(&self) -> (u32, u32) {
        let taken = self.taken.lock();
        // CAST: The capacity was a `u32`.
        (
            taken.requests.fifo.len() as u32,
            self.posted.len_and_capacity().0,
        )
    }

    /// Takes the next request, if there is room, and gives it with the length of its buffers.
    pub(crate) fn take(&self) -> Option<(Ticket, T, u64)> {
        let mut taken = self.taken.lock();
        // A shared receive queue is there before the queue pair, and outlives it.
        let older = (taken.is_lending || !self.is_shared).then(|| taken.requests.fifo.len())?;
        let mut posted = self.posted.requests.lock();
        posted.move_to(&mut taken.requests)?;
        self.posted
            .in_progress
            .add(self.keeps_places.into(), Relaxed);
        drop(posted);
        let (request, _) = taken.requests.fifo.get(older)?;
        // CAST: The capacity was a `u32`.
        Some((
            Ticket(taken.oldest.wrapping_add(older as u32)),
            request.work,
            request.length,
        ))
    }

    /// Lends `access` the buffers of a request, unless that is gone. They can be written only if
    /// the request is one that writes them.
    #[inline]
    pub(crate) fn with_buffers<R>(
        &self,
        ticket: Ticket,
        access: impl FnOnce(Buffers<'_>) -> R,
    ) -> Option<R> {
        let taken = self.taken.lock();
        let older = taken.place_to_lend(ticket)?;
        taken.requests.buffers(older).map(access)
    }

    /// Calls `execute`, if the request is a fast registration, and only the first time.
    pub(crate) fn with_registration<R>(
        &self,
        ticket: Ticket,
        execute: impl FnOnce(RegistrationRequest<'_>) -> R,
    ) -> Option<R> {
        let mut taken = self.taken.lock();
        let older = taken.place_to_lend(ticket)?;
        let (pages, terms) = taken.requests.fifo.get_mut(older)?.0.registers.take()?;
        Some(execute(RegistrationRequest(&pages, terms)))
    }

    /// Retires the oldest request. Without a `completion`, it has succeeded unsignalled.
    pub(crate) fn complete_oldest(
        &self,
        completion: Option<Completion>,
    ) -> Result<(), CompleteError> {
        let mut taken = self.taken.lock();
        let (request, _) = taken.requests.fifo.pop().ok_or(CompleteError::NoRequest)?;
        taken.oldest = taken.oldest.wrapping_add(1);
        if self.keeps_places {
            decrement(&self.posted.in_progress);
        }
        let has_succeeded = completion.is_none_or(|done| done.status == bindings::IB_WC_SUCCESS);
        if let Some(key) = request.invalidates.filter(|_| has_succeeded) {
            self.regions.revoke(key);
        }
        if let Some(done) =
            completion.filter(|done| done.wc_flags & bindings::IB_WC_WITH_INVALIDATE != 0)
        {
            self.regions.revoke_for_peer(u32::from_ne_bytes(done.ex));
        }

        let Some(mut completion) = completion else {
            return Ok(());
        };
        // Consumers read as many bytes as this says. A WRITE's are not in the buffers.
        if !self.takes_writes || completion.opcode != bindings::IB_WC_RECV_RDMA_WITH_IMM {
            completion.byte_len = request.length.min(completion.byte_len.into()) as u32;
        }
        let entry = Entry {
            wr_id: request.wr_id,
            qp: taken.qp,
            completion,
        };
        self.cq.push(entry).ok_or(CompleteError::Overflow)
    }

    /// Has posts find `places` fewer than there are, until it is called again or cleared.
    pub(crate) fn withhold(&self, places: u32) {
        let mut taken = self.taken.lock();
        let more = places.wrapping_sub(mem::replace(&mut taken.withheld, places));
        self.posted.in_progress.add(more, Relaxed);
    }

    /// Drops every request, and every completion that points to the queue pair.
    fn clear(&self, taken: &mut Taken<T>) {
        if let Some(posted) = self.posted() {
            let mut requests = posted.requests.lock();
            while requests.fifo.pop().is_some() {}
            posted.in_progress.store(0, Relaxed);
            taken.withheld = 0;
        }
        while taken.requests.fifo.pop().is_some() {
            taken.oldest = taken.oldest.wrapping_add(1);
        }
        self.cq.purge(taken.qp);
    }

    fn detach(&self) {
        let mut taken = self.taken.lock();
        self.clear(&mut taken);
        (taken.qp, taken.is_lending) = (ptr::null_mut(), false);
    }
}

/// The queues of a kernel consumer's queue pair.
#[derive(Clone)]
pub(crate) struct KernelQueues {
    pub(crate) send: Arc<WorkQueue<SendWork>>,
    pub(crate) receive: Arc<WorkQueue<()>>,
}

impl KernelQueues {
    /// # Safety
    ///
    /// [`detach`](Self::detach) must be called before `qp` is freed.
    pub(in crate::abstractions::rdma) unsafe fn new(
        qp: *mut bindings::ib_qp,
        is_connected: bool,
        [send_cq, recv_cq]: [&Arc<KernelCq>; 2],
        shared: Option<Arc<Posted<()>>>,
        regions: &Arc<FastRegions>,
    ) -> Result<Self> {
        fn queue<T: Unpin>(
            qp: *mut bindings::ib_qp,
            cq: &Arc<KernelCq>,
            shared: Option<Arc<Posted<T>>>,
            (keeps_places, takes_writes): (bool, bool),
            regions: &Arc<FastRegions>,
        ) -> Result<Arc<WorkQueue<T>>> {
            let is_shared = shared.is_some();
            let posted = shared.map_or_else(Posted::new, Ok)?;
            let queue = pin_init!(WorkQueue::<T> {
                posted,
                is_shared,
                keeps_places,
                takes_writes,
                cq: cq.clone(),
                regions: regions.clone(),
                taken <- new_spinlock_bh!(Taken {
                    requests: Requests::default(),
                    oldest: 0,
                    withheld: 0,
                    qp,
                    is_lending: false,
                }),
            });
            Arc::pin_init(queue, GFP_KERNEL_ACCOUNT)
        }
        Ok(Self {
            send: queue(qp, send_cq, None, (true, false), regions)?,
            receive: queue(qp, recv_cq, shared, (false, is_connected), regions)?,
        })
    }

    /// Starts or stops lending memory, after waiting for any borrow.
    pub(in crate::abstractions::rdma) fn set_lending(&self, is_lending: bool) {
        self.send.taken.lock().is_lending = is_lending;
        self.receive.taken.lock().is_lending = is_lending;
    }

    /// Empties both, for a reset.
    pub(in crate::abstractions::rdma) fn clear(&self) {
        self.send.clear(&mut self.send.taken.lock());
        self.receive.clear(&mut self.receive.taken.lock());
    }

    /// Empties both for good.
    pub(in crate::abstractions::rdma) fn detach(&self) {
        self.send.detach();
        self.receive.detach();
    }
}
