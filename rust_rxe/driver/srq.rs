// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{
    abi,
    device::Device,
    pd::{
        Pd,
        PdObject, //
    },
    quota::Share,
    receive_queue::{
        Receive,
        ReceiveQueue, //
    },
    settings::MAX_REQUESTS,
    work_table::WorkTable,
};
use crate::abstractions::compat::lock::{
    new_spinlock_irq,
    SpinLockIrq, //
};
use crate::abstractions::rdma::{
    self,
    ReceiveWork,
    SrqAttributes,
    SrqEvents,
    UserData, //
};
use kernel::{
    impl_has_work, new_work,
    prelude::*,
    sync::Arc,
    uaccess::UserSlice,
    workqueue::{
        Work,
        WorkItem, //
    },
};

struct State {
    queue: ReceiveQueue,
    /// An event is due when fewer receives are left than this. Zero disarms it.
    limit: u32,
    /// The events that the worker has yet to deliver.
    pending_events: u32,
}

/// A shared receive queue.
#[pin_data]
pub(super) struct Srq {
    pub(super) pd: Arc<Pd>,
    pub(super) max_sges: u32,
    events: SrqEvents,
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    limit_event: Work<Srq>,
}

impl Srq {
    /// Moves the oldest receive to the one slot of `current`.
    pub(super) fn fetch(self: &Arc<Self>, current: &mut WorkTable<Receive>) -> Option<Receive> {
        let mut state = self.state.lock();
        let receive = state.queue.fetch(current)?;
        if state.limit > 0 && state.queue.len() < state.limit {
            state.limit = 0;
            state.pending_events = state.pending_events.saturating_add(1);
            drop(state);
            let _ = self.pd.device.stack.queues.data.enqueue(self.clone());
        }
        Some(receive)
    }

    fn resize(&self, entries: u32, user: Option<&UserData<'_, Device>>) -> Result {
        let context = user.map(UserData::context).transpose()?;
        let mut new = ReceiveQueue::new(context, entries, self.max_sges)?;
        if let Some(user) = user {
            // This command has no response, but names a place for one.
            let mut address = [0; 8];
            user.read(&mut address)?;
            let address = UserPtr::from_addr(u64::from_ne_bytes(address) as usize);
            let mapping = new.mapping();
            UserSlice::new(address, mapping.len())
                .writer()
                .write_slice(&mapping)?;
        }
        new.take_over(entries, |action| action(&mut self.state.lock().queue))
    }
}

impl_has_work! {
    impl HasWork<Self> for Srq { self.limit_event }
}

impl WorkItem for Srq {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let pending = core::mem::take(&mut this.state.lock().pending_events);
        (0..pending).for_each(|_| this.events.limit_reached());
    }
}

/// A shared receive queue, as its creator holds it.
pub(crate) struct SrqObject {
    pub(super) srq: Arc<Srq>,
    _share: Share,
}

impl rdma::SharedQueue<Device> for SrqObject {
    fn new(
        pd: &PdObject,
        wanted: SrqAttributes,
        events: SrqEvents,
        user: Option<&UserData<'_, Device>>,
    ) -> Result<Self> {
        let device = &pd.pd.device;
        if !(1..=MAX_REQUESTS).contains(&wanted.max_wr)
            || wanted.max_sge > device.stack.settings.max_sge
        {
            return Err(EINVAL);
        }
        let share = device.quotas.srqs.take(1)?;
        let max_sges = wanted.max_sge.max(1);
        let queue = ReceiveQueue::new(
            user.map(UserData::context).transpose()?,
            wanted.max_wr,
            max_sges,
        )?;
        if let Some(user) = user {
            // The number that follows the mapping is of use to XRC only.
            let mut response = [0; 24];
            abi::put(&mut response, 0, queue.mapping());
            user.respond(&response)?;
        }
        let srq = pin_init!(Srq {
            pd: pd.pd.clone(),
            max_sges,
            events,
            // Only a later change arms the limit.
            state <- new_spinlock_irq!(State { queue, limit: 0, pending_events: 0 }),
            limit_event <- new_work!("Srq::limit_event"),
        });
        Ok(Self {
            srq: Arc::pin_init(srq, GFP_KERNEL_ACCOUNT)?,
            _share: share,
        })
    }

    fn attributes(&self) -> SrqAttributes {
        let state = self.srq.state.lock();
        SrqAttributes {
            max_wr: state.queue.capacity(),
            max_sge: self.srq.max_sges,
            limit: state.limit,
        }
    }

    fn modify(
        &self,
        max_wr: Option<u32>,
        limit: Option<u32>,
        user: Option<&UserData<'_, Device>>,
    ) -> Result {
        let now = self.attributes();
        let size = max_wr.unwrap_or(now.max_wr);
        if !(1..=MAX_REQUESTS).contains(&size) || limit.unwrap_or(now.limit) > size {
            return Err(EINVAL);
        }
        if max_wr.is_some() {
            self.srq.resize(size, user)?;
        }
        if let Some(limit) = limit {
            self.srq.state.lock().limit = limit;
        }
        Ok(())
    }

    fn post(&self, work: &ReceiveWork<'_>) -> Result {
        self.srq.state.lock().queue.post(work)
    }
}

impl Drop for SrqObject {
    fn drop(&mut self) {
        // A queued event may keep the rest for a moment; the bulk goes now.
        let queue = core::mem::replace(&mut self.srq.state.lock().queue, ReceiveQueue::Absent);
        drop(queue);
    }
}
