// SPDX-License-Identifier: GPL-2.0

//! Creating a queue pair.

use super::{
    super::{
        device::Device,
        pd::PdObject,
        respond,
        settings::MAX_REQUESTS,
        User, //
    },
    service,
    QpObject, //
};
use crate::abstractions::{
    compat::errno::EOPNOTSUPP,
    rdma::{
        consumer::Limits,
        QpCapacity,
        QpInit,
        QpType, //
    },
};
use crate::driver::{
    mr::Accessor,
    net::Endpoint,
    qp::{
        Parts,
        Qp, //
    },
    queue::{
        ReceiveQueue,
        ReceiveRing,
        SendQueue, //
    },
    sched::Task,
    table::Share,
    uapi::{
        self,
        layout::{
            CreateQpResponse,
            Plain, //
        },
    },
};
use crate::transport::Service;
use core::fmt;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The most requests that an RC queue pair works on at once. The rest wait in the send queue.
const MAX_IN_FLIGHT: u32 = 256;

fn refuse(device: &Device, error: impl Into<Error>, cause: fmt::Arguments<'_>) -> Error {
    device
        .reporter()
        .refuse(error, "refused to create a QP", cause)
}

/// Checks what is asked for, and rounds it up to what costs nothing more.
fn check(device: &Device, init: &QpInit<'_, Device>) -> Result<(QpType, QpCapacity)> {
    let kind = init.kind.map_err(|kind| {
        refuse(
            device,
            EOPNOTSUPP,
            format_args!("type {kind} is not RC, UC or UD"),
        )
    })?;
    if init.create_flags != 0 {
        return Err(refuse(
            device,
            EOPNOTSUPP,
            format_args!("create_flags {:#x} are not supported", init.create_flags),
        ));
    }
    let mut wanted = init.capacity;
    if init.srq.is_some() {
        (wanted.max_recv_wr, wanted.max_recv_sge) = (0, 0);
    }
    let limits = &device.stack.settings;
    for (name, value, limit) in [
        ("max_send_wr", wanted.max_send_wr, MAX_REQUESTS),
        ("max_recv_wr", wanted.max_recv_wr, MAX_REQUESTS),
        ("max_send_sge", wanted.max_send_sge, limits.max_sge),
        ("max_recv_sge", wanted.max_recv_sge, limits.max_sge),
        (
            "max_inline_data",
            wanted.max_inline_data,
            limits.max_inline_data,
        ),
    ] {
        if value > limit {
            return Err(refuse(
                device,
                EINVAL,
                format_args!("{name} is {value}, and the limit is {limit}"),
            ));
        }
    }
    wanted.max_send_wr = wanted.max_send_wr.max(1);
    wanted.max_send_sge = wanted.max_send_sge.max(1);
    let list_size = wanted.max_send_sge.saturating_mul(uapi::SGE_SIZE);
    wanted.max_inline_data = wanted
        .max_inline_data
        .max(list_size)
        .min(limits.max_inline_data);
    Ok((kind, wanted))
}

/// The queues of a QP that works on `slots` sends at once. `capacity` becomes what they have.
fn queues(
    init: &QpInit<'_, Device>,
    pd: &PdObject,
    user: User<'_>,
    service: Service,
    slots: u32,
    capacity: &mut QpCapacity,
) -> Result<(SendQueue, ReceiveQueue)> {
    let max_inline = capacity.max_inline_data.max(uapi::ATOMIC_WRITE_SIZE);
    let send_limits = Limits {
        max_sges: capacity.max_send_sge,
        max_inline,
    };
    let own_limits = Limits {
        max_sges: capacity.max_recv_sge,
        max_inline: 0,
    };
    let receive_limits = init.srq.map_or(own_limits, |srq| srq.limits);
    let shared = init.srq.map(|srq| ReceiveRing::Shared(srq.srq.clone()));

    if let Some(kernel) = &init.kernel_queues {
        kernel
            .send
            .allocate(capacity.max_send_wr, slots, send_limits)?;
        kernel
            .receive
            .allocate(capacity.max_recv_wr, 1, receive_limits)?;
        let sends = SendQueue::for_kernel(kernel.send.clone(), slots, service, init.signal_all)?;
        let ring = shared.unwrap_or(ReceiveRing::None);
        return Ok((
            sends,
            ReceiveQueue::new(ring, Some(kernel.receive.clone()), receive_limits)?,
        ));
    }
    let (user, mut response) = (user.ok_or(EINVAL)?, CreateQpResponse::read(&[]));
    let receive_ring = match shared {
        Some(shared) => shared,
        None => {
            let ring = ReceiveRing::create(user.context()?, capacity.max_recv_wr, receive_limits)?;
            (response.rq_mi, capacity.max_recv_wr) =
                (ring.mapping(), ring.capacity().min(MAX_REQUESTS));
            ReceiveRing::Own(ring)
        }
    };
    let ring = SendQueue::ring(user.context()?, capacity.max_send_wr, send_limits)?;
    (response.sq_mi, capacity.max_send_wr) = (ring.mapping(), ring.capacity().min(MAX_REQUESTS));
    respond(user, response)?;
    let sends = SendQueue::for_user(
        ring,
        pd.addresses.clone(),
        slots,
        send_limits,
        service,
        init.signal_all,
    )?;
    Ok((
        sends,
        ReceiveQueue::new(receive_ring, None, receive_limits)?,
    ))
}

impl QpObject {
    pub(super) fn create(init: QpInit<'_, Device>, user: User<'_>) -> Result<Self> {
        // Only XRC and receive-side scaling do without one.
        let pd = init.pd.ok_or(EOPNOTSUPP)?;
        let device = &pd.device;
        let (kind, capacity) = check(device, &init)?;
        let limit = device.stack.settings.max_qp;
        let share = device.quotas.qps.take(1);
        let share = share.map_err(|error| {
            refuse(
                device,
                error,
                format_args!("the device has all of its {limit}"),
            )
        })?;
        let depth = capacity.max_send_wr.max(capacity.max_recv_wr);
        Self::build(init, pd, kind, capacity, share, user).map_err(|error| match error {
            ENOMEM => refuse(
                device,
                error,
                format_args!("there is no memory for queues of {depth} entries"),
            ),
            _ => refuse(
                device,
                error,
                format_args!("the request is malformed ({error:?})"),
            ),
        })
    }

    fn build(
        init: QpInit<'_, Device>,
        pd: &PdObject,
        kind: QpType,
        mut capacity: QpCapacity,
        _share: Share,
        user: User<'_>,
    ) -> Result<Self> {
        let (device, service, signal_all) = (pd.device.clone(), service(kind), init.signal_all);
        let (stack, is_reliable) = (&device.stack, service == Service::Reliable);
        let (send_cq, receive_cq) = init.send_cq.zip(init.recv_cq).ok_or(EOPNOTSUPP)?;
        let (number, claim) = stack
            .network
            .directory
            .claim_qp(&device.port, kind == QpType::Gsi)?;
        // UC and UD requests complete as soon as they are sent.
        let slots = if is_reliable {
            capacity.max_send_wr.min(MAX_IN_FLIGHT)
        } else {
            1
        };
        let (sends, receives) = queues(&init, pd, user, service, slots, &mut capacity)?;
        let task = Task::new(
            stack.queues.clone(),
            device.quotas.waiting.clone(),
            is_reliable,
        )?;
        let endpoint = Endpoint {
            port: device.port.clone(),
            task,
            is_user: user.is_some(),
        };
        let qp = Qp::new(Parts {
            number,
            service,
            endpoint: Arc::new(endpoint, GFP_KERNEL_ACCOUNT)?,
            network: stack.network.clone(),
            workspaces: stack.workspaces.clone(),
            queues: stack.queues.clone(),
            events: init.events,
            cqs: [send_cq.cq.clone(), receive_cq.cq.clone()],
            slots,
            sends,
            receives,
            receive_pd: init.srq.map_or(pd.id, |srq| srq.pd),
            memory: Accessor::new(device.keys.clone(), pd.id),
            held_quota: device.quotas.held.clone(),
        })?;
        claim.publish(qp.endpoint.clone());
        Ok(Self {
            qp,
            device,
            kind,
            capacity,
            signal_all,
            _claim: claim,
            _share,
        })
    }
}
