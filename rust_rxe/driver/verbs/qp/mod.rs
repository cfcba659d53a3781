// SPDX-License-Identifier: GPL-2.0

//! The verbs of a queue pair.

mod create;
mod describe;
mod modify;

use super::{
    device::Device,
    User, //
};
use crate::abstractions::rdma::{
    self,
    consumer::SendWork,
    CounterSetId,
    Details,
    QpAttributes,
    QpCapacity,
    QpInit,
    QpMask,
    QpState,
    QpStatus,
    QpType, //
};
use crate::driver::{
    inject::Verb,
    net::Endpoint,
    prelude::*,
    qp::Qp,
    queue::from_kernel,
    table::{
        Claim,
        Share, //
    }, //
};
use crate::transport::{
    Operation,
    Service,
    State, //
};
use core::net::IpAddr;

pub(crate) struct QpObject {
    qp: Arc<Qp>,
    device: Arc<Device>,
    kind: QpType,
    capacity: QpCapacity,
    signal_all: bool,
    _claim: Claim<Arc<Endpoint>>,
    _share: Share,
}

fn service(kind: QpType) -> Service {
    match kind {
        QpType::Rc => Service::Reliable,
        QpType::XrcInitiator | QpType::XrcTarget => Service::Extended,
        QpType::Uc => Service::Unreliable,
        QpType::Ud | QpType::Gsi => Service::Datagram,
    }
}

impl QpObject {
    /// Fails if a rule is due for this call of `verb`, or the device has failed.
    fn admit(&self, verb: Verb) -> Result {
        self.device.port.injector.check(verb, Some(self.qp.number))
    }

    #[inline]
    fn check_can_send(&self) -> Result {
        ensure(self.kind != QpType::XrcTarget, EINVAL)?;
        let early = [QpState::Reset, QpState::Init, QpState::Rtr];
        ensure(!early.into_iter().any(|state| self.qp.is_in(state)), EINVAL)
    }
}

#[vtable]
impl rdma::QueuePair<Device> for QpObject {
    fn new(init: QpInit<'_, Device>, user: User<'_>) -> Result<Self> {
        Self::create(init, user)
    }

    fn number(&self) -> u32 {
        self.qp.number.get()
    }

    fn capacity(&self) -> QpCapacity {
        self.capacity
    }

    fn modify(&self, changes: &QpAttributes, mask: QpMask) -> Result {
        self.change(changes, mask)
    }

    fn query(&self) -> Result<QpStatus> {
        self.admit(Verb::QueryQp)?;
        self.qp.lock(|locked| Ok(self.status(locked.engine)))
    }

    fn bind_counters(&self, set: Option<CounterSetId>) {
        self.qp
            .reporter()
            .sets
            .bind(&self.qp.endpoint.counters, set);
    }

    fn describe(&self, details: &mut Details<'_>) -> Result {
        self.list(&self.qp.lock(|locked| Ok(locked.survey()))?, details)
    }

    fn attach(&self, group: IpAddr) -> Result {
        self.admit(Verb::AttachMcast)?;
        ensure(self.kind == QpType::Ud && group.is_multicast(), EINVAL)?;
        let (network, quota) = (&self.device.stack.network, &self.device.quotas.groups);
        let member = (self.qp.number, &self.qp.endpoint);
        network
            .groups
            .attach(&network.directory, quota, member, group)
    }

    fn detach(&self, group: IpAddr) -> Result {
        let groups = &self.device.stack.network.groups;
        groups.detach(&self.device.port, self.qp.number, group)
    }

    /// A malformed request is refused, unless it will only be flushed: a drain posts an empty write
    /// to any kind of QP.
    fn check_send(&self, work: &SendWork) -> Result {
        self.check_can_send()?;
        let (fields, _) = from_kernel(work);
        let (wqe, _) = fields.wqe(service(self.kind), Ok(work.length), false);
        let is_malformed = matches!(wqe.operation, Operation::Invalid(_));
        ensure(!is_malformed || self.qp.is_in(QpState::Err), EINVAL)
    }

    fn ring_doorbell(&self) -> Result {
        self.check_can_send().map(|()| self.qp.ring_doorbell())
    }

    fn post_receives(&self, post: impl FnOnce() -> Result) -> Result {
        ensure(!self.qp.is_in(QpState::Reset), EINVAL)?;
        let outcome = post();
        // If this misses the error state, the pass that follows its publication finds the receives.
        if self.qp.is_in(QpState::Err) {
            self.qp.endpoint.task.kick_later();
        }
        outcome
    }
}

impl Drop for QpObject {
    fn drop(&mut self) {
        if self.kind == QpType::XrcTarget {
            // The receive that it is filling may be that of a process which lives on.
            let _ = self.qp.lock(|locked| {
                locked.settle();
                locked.move_to(State::Error, false);
                Ok(())
            });
        }
        self.qp.destroy();
    }
}
