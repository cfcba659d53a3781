// SPDX-License-Identifier: GPL-2.0

//! The verbs of a queue pair.

use super::Qp;
use crate::abstractions::rdma::{
    self,
    Details,
    QpAttributes,
    QpCapacity,
    QpInit,
    QpMask,
    QpState,
    QpStatus,
    QpType,
    ReceiveWork,
    SendWork,
    UserData, //
};
use crate::driver::{
    device::Device,
    quota::Share,
    receive_queue::ReceiveQueue,
    table::Claim, //
};
use core::{
    mem,
    net::IpAddr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};

/// A queue pair, as its creator holds it.
pub(crate) struct QpObject {
    pub(super) qp: Arc<Qp>,
    pub(super) capacity: QpCapacity,
    pub(super) _claim: Claim<Arc<Qp>>,
    pub(super) _share: Share,
}

impl Qp {
    fn check_can_send(&self) -> Result {
        let is_early = [QpState::Reset, QpState::Init, QpState::Rtr]
            .map(|state| state as u32)
            .contains(&self.state.load(Relaxed));
        (!is_early).then_some(()).ok_or(EINVAL)
    }

    pub(super) fn purge_completions(&self) {
        self.send_cq.purge(self.id);
        self.receive_cq.purge(self.id);
    }
}

impl rdma::QueuePair<Device> for QpObject {
    fn new(init: QpInit<'_, Device>, user: Option<&UserData<'_, Device>>) -> Result<Self> {
        Self::create(init, user)
    }

    fn number(&self) -> u32 {
        self.qp.number.get()
    }

    fn capacity(&self) -> QpCapacity {
        self.capacity
    }

    fn modify(&self, changes: &QpAttributes, mask: QpMask) -> Result {
        self.qp.modify(changes, mask)
    }

    fn query(&self) -> Result<QpStatus> {
        self.qp.query()
    }

    fn describe(&self, details: &mut Details<'_>) -> Result {
        let statistics = self
            .qp
            .with_engine(|engine| Ok(engine.protocol.statistics()))?;
        details.number(c"window", statistics.window.into())?;
        details.number(c"rtt_us", statistics.round_trip_ns / 1000)?;
        details.number(c"resent", statistics.resent)?;
        statistics.last_failure.map_or(Ok(()), |failure| {
            details.text(c"last_error", format_args!("{failure}"))
        })
    }

    fn attach(&self, group: IpAddr) -> Result {
        if self.qp.kind != QpType::Ud || !group.is_multicast() {
            return Err(EINVAL);
        }
        self.qp
            .device()
            .stack
            .directory
            .groups
            .attach(&self.qp, group)
    }

    fn detach(&self, group: IpAddr) -> Result {
        self.qp
            .device()
            .stack
            .directory
            .groups
            .detach(&self.qp, group)
    }

    fn post_send(&self, work: &SendWork<'_, Device>) -> Result {
        let qp = &self.qp;
        qp.check_can_send()?;
        match &mut *qp.posted.lock() {
            Some(posted) => posted.post(qp, work, qp.is_in(QpState::Err)),
            None => Err(EINVAL),
        }
    }

    fn ring_doorbell(&self) -> Result {
        self.qp.check_can_send()?;
        self.qp.ring();
        Ok(())
    }

    fn post_receive(&self, work: &ReceiveWork<'_>) -> Result {
        let qp = &self.qp;
        if qp.is_in(QpState::Reset) {
            return Err(EINVAL);
        }
        qp.receives.lock().post(work)?;
        // If this misses the error state, the run that follows its publication finds the receive.
        if qp.is_in(QpState::Err) {
            qp.run_later();
        }
        Ok(())
    }
}

impl Drop for QpObject {
    fn drop(&mut self) {
        let qp = &self.qp;
        // Without its engine the queue pair does nothing, whoever still refers to it. Each part is
        // dropped outside its lock; the engine waits there for its timer.
        let mut ownership = qp.engine.lock();
        let mut engine = ownership.take();
        if let Some(engine) = &mut engine {
            engine.settle(qp);
            // A dying namespace could not find this route any more.
            engine.egress.forget_route(None);
        }
        drop(ownership);
        drop(engine);
        let inbox = mem::take(&mut *qp.inbox.lock());
        let posted = qp.posted.lock().take();
        let receives = mem::replace(&mut *qp.receives.lock(), ReceiveQueue::Absent);
        drop((inbox, posted, receives));
        qp.purge_completions();
    }
}
