// SPDX-License-Identifier: GPL-2.0

//! The verbs of a queue pair.

mod create;
mod modify;

use super::{
    device::Device,
    User, //
};
use crate::abstractions::rdma::{
    self,
    consumer::SendWork,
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
    net::Endpoint,
    qp::Qp,
    queue::from_kernel,
    table::{
        Claim,
        Share, //
    },
};
use crate::transport::{
    Operation,
    Service, //
};
use core::net::IpAddr;
use kernel::{
    prelude::*,
    sync::Arc, //
};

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
        QpType::Uc => Service::Unreliable,
        QpType::Ud | QpType::Gsi => Service::Datagram,
    }
}

impl QpObject {
    #[inline]
    fn check_can_send(&self) -> Result {
        let early = [QpState::Reset, QpState::Init, QpState::Rtr];
        (!early.into_iter().any(|state| self.qp.is_in(state)))
            .then_some(())
            .ok_or(EINVAL)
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
        self.qp.lock(|locked| Ok(self.status(locked.engine)))
    }

    fn describe(&self, details: &mut Details<'_>) -> Result {
        let statistics = self
            .qp
            .lock(|locked| Ok(locked.engine.protocol.statistics()))?;
        details.number(c"window", statistics.window.into())?;
        details.number(c"rtt_us", statistics.rtt_ns / 1000)?;
        details.number(c"resent", statistics.resent)?;
        statistics.last_failure.map_or(Ok(()), |failure| {
            details.text(c"last_error", format_args!("{failure}"))
        })
    }

    fn attach(&self, group: IpAddr) -> Result {
        if self.kind != QpType::Ud || !group.is_multicast() {
            return Err(EINVAL);
        }
        let (network, member) = (
            &self.device.stack.network,
            (self.qp.number, &self.qp.endpoint),
        );
        network.groups.attach(
            &network.directory,
            &self.device.quotas.groups,
            member,
            group,
        )
    }

    fn detach(&self, group: IpAddr) -> Result {
        let groups = &self.device.stack.network.groups;
        groups.detach(&self.device.port, self.qp.number, group)
    }

    /// A malformed request is refused, unless it will only be flushed: a drain posts an empty write
    /// to any kind of QP.
    fn check_send(&self, work: &SendWork) -> Result {
        self.check_can_send()?;
        let (wqe, _) = from_kernel(work)
            .0
            .wqe(service(self.kind), Ok(work.length), false);
        let is_malformed = matches!(wqe.operation, Operation::Invalid(_));
        (!is_malformed || self.qp.is_in(QpState::Err))
            .then_some(())
            .ok_or(EINVAL)
    }

    fn ring_doorbell(&self) -> Result {
        self.check_can_send().map(|()| self.qp.ring_doorbell())
    }

    fn post_receives(&self, post: impl FnOnce() -> Result) -> Result {
        if self.qp.is_in(QpState::Reset) {
            return Err(EINVAL);
        }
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
        self.qp.destroy();
    }
}
