// SPDX-License-Identifier: GPL-2.0

//! Creating a queue pair.

use super::{
    burst::Burst,
    engine::Engine,
    host::Resources,
    note::Note,
    parcels::Parcels,
    send_queue::{
        Posted,
        SendQueue, //
    },
    Qp, QpObject,
};
use crate::abstractions::{
    compat::{
        atomic::AtomicFlag,
        errno::EOPNOTSUPP,
        lock::new_spinlock_irq, //
    },
    rdma::{
        Access,
        QpCapacity,
        QpInit,
        QpState,
        QpType,
        UserData, //
    },
    sync::new_spinlock_bh,
};
use crate::driver::{
    abi,
    device::Device,
    memory::Accessor,
    quota::Share,
    receive_queue::ReceiveQueue,
    ring::{
        End,
        Ring, //
    },
    settings::MAX_REQUESTS,
    work_table::WorkTable,
};

use core::fmt;
use kernel::{
    new_work,
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

/// The most requests that an RC queue pair works on at once. The rest wait in the send queue.
const MAX_IN_FLIGHT: u32 = 256;

fn refuse(device: &Device, error: Error, cause: fmt::Arguments<'_>) -> Error {
    device.log(format_args!("refused to create a QP: {cause}"));
    error
}

/// Checks what is asked for, and rounds it up to what costs nothing more.
fn check(device: &Device, init: &QpInit<'_, Device>) -> Result<(QpType, QpCapacity)> {
    let kind = init.kind.map_err(|kind| {
        refuse(
            device,
            EOPNOTSUPP.into(),
            format_args!("type {kind} is not RC, UC or UD"),
        )
    })?;
    if init.create_flags != 0 {
        return Err(refuse(
            device,
            EOPNOTSUPP.into(),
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
    let list_size = wanted.max_send_sge.saturating_mul(abi::SGE_SIZE);
    wanted.max_inline_data = wanted
        .max_inline_data
        .max(list_size)
        .min(limits.max_inline_data);
    Ok((kind, wanted))
}

impl QpObject {
    pub(super) fn create(
        init: QpInit<'_, Device>,
        user: Option<&UserData<'_, Device>>,
    ) -> Result<Self> {
        let device = &init.pd.pd.device;
        let (kind, capacity) = check(device, &init)?;
        let limit = device.stack.settings.max_qp;
        let share = device.quotas.qps.take(1).map_err(|error| {
            refuse(
                device,
                error,
                format_args!("the device has all of its {limit}"),
            )
        })?;
        let depth = capacity.max_send_wr.max(capacity.max_recv_wr);
        Self::build(init, kind, capacity, share, user).map_err(|error| match error {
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
        kind: QpType,
        mut capacity: QpCapacity,
        share: Share,
        user: Option<&UserData<'_, Device>>,
    ) -> Result<Self> {
        let pd = &init.pd.pd;
        let stack = &pd.device.stack;
        let context = user.map(UserData::context).transpose()?;
        let (number, claim) = stack.directory.claim_qp(&pd.device, kind == QpType::Gsi)?;
        // UC and UD requests complete as soon as they are sent.
        let slots = if kind == QpType::Rc {
            capacity.max_send_wr.min(MAX_IN_FLIGHT)
        } else {
            1
        };

        let srq = init.srq.map(|srq| srq.srq.clone());
        let receives = match srq {
            Some(_) => ReceiveQueue::Absent,
            None => ReceiveQueue::new(context, capacity.max_recv_wr, capacity.max_recv_sge)?,
        };
        capacity.max_recv_wr = receives.capacity();
        let entry_size = abi::send_entry_size(capacity.max_send_sge, capacity.max_inline_data);
        let ring = context
            .map(|context| Ring::new(context, End::Consumer, capacity.max_send_wr, entry_size))
            .transpose()?;
        let posted = ring.is_none().then(|| Posted::new(&capacity)).transpose()?;
        if let (Some(user), Some(ring)) = (user, &ring) {
            capacity.max_send_wr = ring.capacity().min(MAX_REQUESTS);
            user.respond([receives.mapping(), ring.mapping()].as_flattened())?;
        }

        let resources = Resources {
            sends: SendQueue::new(slots, &capacity, ring)?,
            receive: WorkTable::new(
                1,
                srq.as_ref()
                    .map_or(capacity.max_recv_sge, |srq| srq.max_sges),
                0,
            )?,
            memory: Accessor::new(pd.clone()),
            held: Default::default(),
            address: None,
            access: Access::NONE,
            is_flushing: false,
            max_replies: 0,
            is_oversized: false,
        };
        let qp = pin_init!(Qp {
            number,
            id: init.id,
            kind,
            is_user: user.is_some(),
            signal_all: init.signal_all,
            pd: pd.clone(),
            send_cq: init.send_cq.cq.clone(),
            receive_cq: init.recv_cq.cq.clone(),
            srq,
            events: init.events,
            state: Atomic::new(QpState::Reset as u32),
            note: Note::new(),
            has_mail: AtomicFlag::new(false),
            burst: Burst::new(),
            pending_events: super::EVENTS.map(|_| Atomic::new(0)),
            engine <- new_spinlock_bh!(None),
            inbox <- new_spinlock_bh!(Parcels::default()),
            posted <- new_spinlock_irq!(posted),
            receives <- new_spinlock_irq!(receives),
            worker <- new_work!("Qp::worker"),
            fault_worker <- new_work!("Qp::fault_worker"),
            hand_over <- new_work!("Qp::hand_over"),
        });
        let qp = Arc::pin_init(qp, GFP_KERNEL_ACCOUNT)?;

        let engine = Engine::new(&qp, slots, resources)?;
        *qp.engine.lock() = Some(engine);
        claim.publish(qp.clone());
        Ok(Self {
            qp,
            capacity,
            _claim: claim,
            _share: share,
        })
    }
}
