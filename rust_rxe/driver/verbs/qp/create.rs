// SPDX-License-Identifier: GPL-2.0

//! Creating a queue pair.

use super::{
    super::{
        device::Device,
        pd::PdObject,
        respond,
        settings::MAX_REQUESTS,
        xrcd::require_xrc,
        User, //
    },
    service,
    QpObject, //
};
use crate::abstractions::rdma::{
    consumer::Limits,
    QpCapacity,
    QpInit,
    QpType, //
};
use crate::driver::{
    inject::{
        Orders,
        Verb, //
    },
    mr::{
        Accessor,
        PdId, //
    },
    net::Endpoint,
    observe::Binding,
    prelude::*,
    qp::{
        Parts,
        Qp,
        Strict,
        XrcTarget, //
    },
    queue::{
        Cq,
        ReceiveQueue,
        ReceiveRing,
        Ring,
        SendQueue,
        SendRing,
        Source, //
    },
    sched::Task,
    table::{
        next_serial,
        Share, //
    },
    uapi::{
        self,
        features::Features,
        layout::{
            CreateQpResponse,
            Plain, //
        }, //
    }, //
};
use core::fmt;

/// The most requests that an RC queue pair works on at once. The rest wait in the send queue.
const MAX_IN_FLIGHT: u32 = 256;

fn explain(device: &Device, cause: fmt::Arguments<'_>) {
    let reporter = device.reporter();
    reporter.log(format_args!("refused to create a QP: {cause}"));
}

/// Checks what is asked for, and rounds it up to what costs nothing more.
fn check(device: &Device, init: &QpInit<'_, Device>) -> Result<(QpType, QpCapacity)> {
    let explain = |cause: fmt::Arguments<'_>| explain(device, cause);
    let unknown = |kind: &u32| explain(format_args!("type {kind} is not RC, UC, UD or XRC"));
    let kind = init.kind.inspect_err(unknown).map_err(|_| EOPNOTSUPP)?;
    if let flags @ 1.. = init.create_flags {
        explain(format_args!("create_flags {flags:#x} are not supported"));
        return Err(EOPNOTSUPP.into());
    }
    let mut wanted = init.capacity;
    let is_xrc = matches!(kind, QpType::XrcInitiator | QpType::XrcTarget);
    if is_xrc && init.srq.is_some() {
        explain(format_args!("an XRC QP is not tied to one SRQ"));
        return Err(EINVAL);
    }
    if kind == QpType::XrcTarget {
        return Ok((kind, QpCapacity::default()));
    }
    if is_xrc || init.srq.is_some() {
        (wanted.max_recv_wr, wanted.max_recv_sge) = (0, 0);
    }
    let limits = device.stack.settings;
    // The core does not ask what fits before it creates QP 1, and no connection is made without it.
    let (max_requests, max_sges) = match kind {
        QpType::Gsi => (MAX_REQUESTS, uapi::MAX_SGES),
        _ => (limits.max_qp_wr, limits.max_sge),
    };
    let max_inline = limits.max_inline_data;
    for (name, value, limit) in [
        ("max_send_wr", wanted.max_send_wr, max_requests),
        ("max_recv_wr", wanted.max_recv_wr, max_requests),
        ("max_send_sge", wanted.max_send_sge, max_sges),
        ("max_recv_sge", wanted.max_recv_sge, max_sges),
        ("max_inline_data", wanted.max_inline_data, max_inline),
    ] {
        if value > limit {
            explain(format_args!("{name} is {value}, and the limit is {limit}"));
            return Err(EINVAL);
        }
    }
    wanted.max_send_wr = wanted.max_send_wr.max(1);
    wanted.max_send_sge = wanted.max_send_sge.max(1);
    let list_size = wanted.max_send_sge.saturating_mul(uapi::SGE_SIZE);
    wanted.max_inline_data = wanted.max_inline_data.max(list_size).min(max_inline);
    Ok((kind, wanted))
}

/// The queues of a QP that works on `slots` sends at once. `capacity` becomes what they have.
fn queues(
    init: &QpInit<'_, Device>,
    pd: &PdObject,
    user: User<'_>,
    slots: u32,
    capacity: &mut QpCapacity,
) -> Result<(Source, ReceiveQueue)> {
    let send_limits = Limits {
        max_sges: capacity.max_send_sge,
        max_inline: capacity.max_inline_data.max(uapi::ATOMIC_WRITE_SIZE),
    };
    let own_limits = Limits {
        max_sges: capacity.max_recv_sge,
        max_inline: 0,
    };
    let receive_limits = init.srq.map_or(own_limits, |srq| srq.limits);
    let shared = init.srq.map(|srq| ReceiveRing::Shared(srq.srq.clone()));

    let (max_sends, max_receives) = (capacity.max_send_wr, capacity.max_recv_wr);
    if let Some(kernel) = &init.kernel_queues {
        kernel.send.allocate(max_sends, slots, send_limits)?;
        kernel.receive.allocate(max_receives, 1, receive_limits)?;
        let ring = shared.unwrap_or(ReceiveRing::None);
        let receives = ReceiveQueue::new(ring, Some(kernel.receive.clone()), receive_limits)?;
        return Ok((Source::Kernel(kernel.send.clone()), receives));
    }

    let (user, mut response) = (user.ok_or(EINVAL)?, CreateQpResponse::read(&[]));
    let (mappings, addresses) = (&user.context()?.mappings, pd.addresses.clone());
    let limit = pd.device.stack.settings.max_qp_wr;
    let describe = |ring: &Ring| (ring.mapping(), ring.capacity().min(limit));
    let receive_ring = match shared {
        Some(shared) => shared,
        None if init.kind == Ok(QpType::XrcInitiator) => ReceiveRing::None,
        None => {
            let ring = ReceiveRing::create(mappings, max_receives, receive_limits)?;
            (response.rq_mi, capacity.max_recv_wr) = describe(&ring);
            ReceiveRing::Own(ring)
        }
    };
    let sends = SendRing::new(mappings, addresses, (max_sends, slots), send_limits)?;
    (response.sq_mi, capacity.max_send_wr) = describe(&sends.ring);
    respond(user, response)?;
    let receives = ReceiveQueue::new(receive_ring, None, receive_limits)?;
    Ok((Source::User(sends), receives))
}

/// Those of an XRC target: no sends, and room for a receive of any SRQ.
fn target_queues(device: &Device) -> Result<(Source, ReceiveQueue)> {
    let limits = Limits {
        max_sges: device.stack.settings.max_sge,
        max_inline: 0,
    };
    Ok((
        Source::None,
        ReceiveQueue::new(ReceiveRing::None, None, limits)?,
    ))
}

/// The CQs of a QP's sends and of its receives. One that has no receives of its own uses one CQ.
fn cqs(init: &QpInit<'_, Device>, device: &Device, kind: QpType) -> Result<[Arc<Cq>; 2]> {
    let [send, receive] = [init.send_cq, init.recv_cq].map(|cq| cq.map(|cq| cq.cq.clone()));
    let only = match kind {
        QpType::XrcTarget => Cq::unused(device.stack.queues.clone())?,
        QpType::XrcInitiator => send.ok_or(EINVAL)?,
        _ => return Ok(send.zip(receive).ok_or(EOPNOTSUPP)?.into()),
    };
    Ok([only.clone(), only])
}

impl QpObject {
    pub(super) fn create(init: QpInit<'_, Device>, user: User<'_>) -> Result<Self> {
        let device = match (init.pd, init.xrcd) {
            (Some(pd), None) => &pd.device,
            (None, Some(xrcd)) => &xrcd.device,
            // It is for receive-side scaling, or a kernel consumer's XRC target.
            _ => return Err(EOPNOTSUPP.into()),
        };
        if init.kind == Ok(QpType::XrcInitiator) {
            require_xrc(user)?;
        }
        device.admit(Verb::CreateQp)?;
        let (kind, capacity) = check(device, &init)?;
        let explain = |cause: fmt::Arguments<'_>| explain(device, cause);
        if init.srq.is_some_and(|srq| srq.srq.has_failed()) {
            explain(format_args!("its SRQ has failed"));
            return Err(EIO);
        }
        let (limit, share) = (device.stack.settings.max_qp, device.quotas.qps.take(1));
        let share =
            share.inspect_err(|_| explain(format_args!("the device has all of its {limit}")))?;
        let depth = capacity.max_send_wr.max(capacity.max_recv_wr);
        Self::build(init, device, kind, capacity, share, user).inspect_err(|&error| match error {
            ENOMEM => explain(format_args!(
                "there is no memory for queues of {depth} entries"
            )),
            _ => explain(format_args!("the request is malformed ({error:?})")),
        })
    }

    fn build(
        init: QpInit<'_, Device>,
        device: &Arc<Device>,
        kind: QpType,
        mut capacity: QpCapacity,
        _share: Share,
        user: User<'_>,
    ) -> Result<Self> {
        let (device, service, signal_all) = (device.clone(), service(kind), init.signal_all);
        let (stack, is_reliable) = (&device.stack, service.is_reliable());
        let cqs = cqs(&init, &device, kind)?;
        let xrc = init
            .xrcd
            .map(|xrcd| XrcTarget::new(xrcd.domain.clone()))
            .transpose()?;
        // Until a request names an SRQ, a target is in a PD that has no keys.
        let pd = init.pd.map_or_else(|| PdId(next_serial()), |pd| pd.id);
        let directory = &stack.network.directory;
        let (number, claim) = directory.claim_qp(&device.port, kind == QpType::Gsi)?;
        let is_strict = stack.settings.strict && kind != QpType::Gsi;
        // UC and UD requests complete as soon as they are sent, unless they are made to wait.
        let in_flight = if is_reliable || is_strict {
            MAX_IN_FLIGHT
        } else {
            1
        };
        let wanted = capacity.max_send_wr;
        let slots = wanted.min(in_flight).max(1);
        let (source, receives) = match init.pd {
            Some(pd) => queues(&init, pd, user, slots, &mut capacity)?,
            None => target_queues(&device)?,
        };
        let mut strict = None;
        if is_strict {
            capacity.max_send_wr = wanted;
            let delay = u64::from(stack.settings.strict_delay_us).saturating_mul(1000);
            strict = Some(Strict::new(slots, wanted.max(1), delay)?);
        }
        let context = user.map(|user| user.context()).transpose()?;
        let is_quiet = context.is_some_and(|context| context.features.has(Features::QUIET_POSTS));
        let bell = match &source {
            // The strict mode has to see each WQE as it is posted.
            Source::User(sends) if is_quiet && !is_strict => Some(sends.ring.bell()),
            _ => None,
        };
        let waiting = device.quotas.waiting.clone();
        let endpoint = Endpoint {
            port: device.port.clone(),
            task: Task::new(stack.queues.clone(), waiting, is_reliable, bell)?,
            is_user: user.is_some() || xrc.is_some(),
            is_gone: AtomicFlag::new(false),
            counters: Binding::none(),
            has_srq: init.srq.is_some() || xrc.is_some(),
            orders: Orders::new(),
        };
        let qp = Qp::new(Parts {
            number,
            service,
            endpoint: Arc::new(endpoint, GFP_KERNEL_ACCOUNT)?,
            network: stack.network.clone(),
            workspaces: stack.workspaces.clone(),
            queues: stack.queues.clone(),
            events: init.events,
            cqs,
            slots,
            sends: SendQueue::new(source, slots, service, signal_all)?,
            receives,
            receive_pd: init.srq.map_or(pd, |srq| srq.pd),
            xrc,
            memory: Accessor::new(device.keys.clone(), pd),
            held_quota: device.quotas.held.clone(),
            strict,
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
