// SPDX-License-Identifier: GPL-2.0

//! Queue pairs (QPs): what joins the transport to its queues, memory and network.
//!
//! The scheduler lets one owner at a time do passes. A verb waits for the pass in progress, by the
//! lock of the engine, and kicks the QP when it is done.

mod detour;
mod engine;
mod errands;
mod held;
mod host;
mod remote;
mod strict;
mod survey;
mod tamper;
mod watched;
mod workspace;
mod xrc;

pub(crate) use engine::{
    core_state,
    Engine, //
};
pub(crate) use strict::{
    Breach,
    Strict, //
};
pub(crate) use survey::Survey;
pub(crate) use workspace::{
    workspaces,
    Workspaces, //
};
pub(crate) use xrc::{
    Domain,
    Membership,
    Offer,
    XrcSrqs,
    XrcTarget, //
};

use super::{
    inject::Watch,
    mr::{
        Accessor,
        PdId, //
    },
    net::{
        Egress,
        Endpoint,
        Network, //
    },
    observe::Reporter,
    queue::{
        Cq,
        ReceiveQueue,
        SendQueue, //
    },
    sched::{
        Outcome,
        Reason,
        Runnable,
        Task,
        Workqueues, //
    },
    table::{
        filled,
        Quota, //
    }, //
};
use crate::abstractions::{
    context::BottomHalvesOff,
    rdma::{
        Access,
        QpEvents,
        QpState, //
    },
    time, //
};
use crate::driver::prelude::*;
use crate::transport::{
    QueuePair,
    Role,
    SendSlot,
    Service,
    State,
    Tuning, //
};
use crate::wire::Qpn;
use core::mem::MaybeUninit;
use errands::Errands;
use held::Held;
use host::Resources;

/// What a QP is built from.
pub(crate) struct Parts {
    pub(crate) number: Qpn,
    pub(crate) service: Service,
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) network: Arc<Network>,
    pub(crate) workspaces: Arc<Workspaces>,
    pub(crate) queues: Arc<Workqueues>,
    pub(crate) events: QpEvents,
    pub(crate) cqs: [Arc<Cq>; 2],
    /// How many send WQEs it works on at once.
    pub(crate) slots: u32,
    pub(crate) sends: SendQueue,
    pub(crate) receives: ReceiveQueue,
    pub(crate) receive_pd: PdId,
    pub(crate) xrc: Option<KBox<XrcTarget>>,
    pub(crate) memory: Accessor,
    pub(crate) held_quota: Arc<Quota>,
    pub(crate) strict: Option<KBox<Strict>>,
}

/// The completion events that a process is owed, once the QP's lock has been released.
#[derive(Clone, Copy, Default)]
struct Notifications {
    send: bool,
    receive: bool,
}

/// A queue pair. Each pass writes its lock and its count, so it has cache lines of its own.
#[pin_data]
#[repr(align(64))]
pub(crate) struct Qp {
    pub(crate) number: Qpn,
    pub(crate) endpoint: Arc<Endpoint>,
    network: Arc<Network>,
    workspaces: Arc<Workspaces>,
    send_cq: Arc<Cq>,
    receive_cq: Arc<Cq>,
    errands: Arc<Errands>,
    /// The [`QpState`] after the last pass, for those who post without the engine's lock.
    state: Atomic<u32>,
    /// `None` once the QP has been destroyed.
    #[pin]
    engine: SpinLockBh<Option<KBox<Engine>>>,
}

/// A QP's engine, in the hands of a verb.
pub(crate) struct Locked<'a> {
    qp: &'a Qp,
    pub(crate) engine: &'a mut Engine,
    notifications: Notifications,
}

impl Locked<'_> {
    fn owe(&mut self, Notifications { send, receive }: Notifications) {
        self.notifications.send |= send;
        self.notifications.receive |= receive;
    }

    /// Does the passes that were put off. The peer may be waiting for that last ACK.
    pub(crate) fn settle(&mut self) {
        let ack_waits = self.engine.protocol.end_ping_pong();
        let is_owed = ack_waits || self.engine.resources.keeps_packets_back();
        self.engine.resources.is_settling = true;
        // Requests can use up a whole pass, but then the responder goes first in the next.
        for _ in (0..2).filter(|_| is_owed || self.qp.endpoint.task.is_busy()) {
            let (_, notifications) = self.engine.pass(self.qp, true);
            self.owe(notifications);
        }
        self.engine.resources.is_settling = false;
    }

    /// Makes a transition that has been found valid.
    pub(crate) fn move_to(&mut self, state: State, notify_drained: bool) {
        let notifications = self.engine.move_to(self.qp, state, notify_drained);
        self.owe(notifications);
    }
}

impl Qp {
    /// Creates one, which has to be [destroyed](Self::destroy) to be freed.
    pub(crate) fn new(parts: Parts) -> Result<Arc<Self>> {
        let (number, service, endpoint) = (parts.number, parts.service, parts.endpoint);
        let (network, [send_cq, receive_cq]) = (parts.network, parts.cqs);
        let task = endpoint.task.clone();
        let errands = Errands::new(number, parts.events, endpoint.clone(), parts.queues)?;
        let egress = Egress::new(&network, &endpoint, number, service.is_reliable())?;
        let slots = filled(parts.slots as usize, SendSlot::default)?;
        let mut resources = Resources {
            sends: parts.sends,
            receives: parts.receives,
            receive_pd: parts.receive_pd,
            xrc: parts.xrc,
            memory: parts.memory,
            held: Held::new(parts.held_quota)?,
            address: None,
            access: Access::NONE,
            is_flushing: false,
            max_replies: 0,
            is_oversized: false,
            strict: parts.strict,
            detour: None,
            own_watch: Watch::default(),
            is_settling: false,
            cq_strikes: send_cq.strikes().wrapping_add(receive_cq.strikes()),
        };
        resources.start_afresh();
        let room = KBox::new_uninit(GFP_KERNEL_ACCOUNT)?;
        let mut engine = Self::fill(room, (service, number, slots), resources, egress);
        let is_strict = engine.resources.strict.is_some();
        let role = match (service, &engine.resources.xrc) {
            (Service::Extended, Some(_)) => Role::Target,
            (Service::Extended, None) => Role::Initiator,
            _ => Role::Both,
        };
        let attributes = engine.protocol.attributes_mut();
        attributes.role = role;
        (attributes.ack_may_trail, attributes.is_strict) = (!endpoint.is_user, is_strict);
        let qp = pin_init!(Self {
            number,
            endpoint,
            network,
            workspaces: parts.workspaces,
            send_cq,
            receive_cq,
            errands,
            state: Atomic::new(QpState::Reset as u32),
            engine <- new_spinlock_bh!(Some(engine)),
        });
        let qp = Arc::pin_init(qp, GFP_KERNEL_ACCOUNT)?;
        let start = || {
            qp.send_cq.attach(number, &task)?;
            qp.receive_cq.attach(number, &task)?;
            task.start(qp.clone())
        };
        start().inspect_err(|_| qp.destroy())?;
        Ok(qp)
    }

    /// An engine is large. This keeps it off the stack of those who allocate, and may reclaim.
    #[inline(never)]
    fn fill(
        room: KBox<MaybeUninit<Engine>>,
        (service, number, slots): (Service, Qpn, KVVec<SendSlot>),
        resources: Resources,
        egress: KBox<Egress>,
    ) -> KBox<Engine> {
        let tuning = Tuning {
            // CAST: Only the low bits are used.
            clock_offset: time::time_of_day().wrapping_sub(time::now()) as u32,
            ..Tuning::LINUX
        };
        let engine = Engine {
            protocol: QueuePair::new(service, number, tuning, slots, KVVec::new()),
            resources,
            egress,
            is_faulting: false,
            has_seen_unmarked: false,
            failed_at: None,
        };
        KBox::write(room, engine)
    }

    #[inline]
    pub(crate) fn reporter(&self) -> &Reporter {
        &self.endpoint.port.reporter
    }

    #[inline]
    pub(crate) fn is_in(&self, state: QpState) -> bool {
        self.state.load(Relaxed) == state as u32
    }

    /// Takes what has been posted. Works in any context.
    #[inline]
    pub(crate) fn ring_doorbell(&self) {
        let task = &self.endpoint.task;
        task.kick(match self.endpoint.is_user {
            true if task.has_bell => Reason::Doorbell(None),
            true => Reason::Doorbell(self.send_cq.mark_if_empty()),
            false => Reason::KernelPost,
        });
    }

    #[inline]
    fn notify(&self, Notifications { send, receive }: Notifications) {
        for (cq, is_due) in [(&self.receive_cq, receive), (&self.send_cq, send)] {
            if is_due {
                cq.notify();
            }
        }
    }

    /// Waits for the pass in progress, and calls `action`. Whoever changes the QP kicks it next.
    pub(crate) fn lock<R>(&self, action: impl FnOnce(&mut Locked<'_>) -> Result<R>) -> Result<R> {
        let mut guard = self.engine.lock();
        let engine = guard.as_deref_mut().ok_or(EINVAL)?;
        let mut locked = Locked {
            qp: self,
            engine,
            notifications: Notifications::default(),
        };
        let (outcome, notifications) = (action(&mut locked), locked.notifications);
        drop(guard);
        self.notify(notifications);
        outcome
    }

    /// After this the QP does nothing, whoever still refers to it. Sleeps.
    pub(crate) fn destroy(&self) {
        let _ = self.lock(|locked| {
            locked.settle();
            Ok(())
        });
        let engine = self.engine.lock().take();
        self.endpoint.is_gone.store(true, Relaxed);
        self.endpoint.task.stop();
        drop(engine);
        self.send_cq.detach(self.number);
        self.receive_cq.detach(self.number);
    }
}

impl Runnable for Qp {
    fn task(&self) -> &Arc<Task> {
        &self.endpoint.task
    }

    fn pass(&self) -> Outcome {
        // The process hears of its CQEs before the softirqs that the pass has raised.
        let _softirqs = BottomHalvesOff::new();
        let mut engine = self.engine.lock();
        let done = engine.as_deref_mut().map(|engine| engine.pass(self, true));
        drop(engine);
        let (outcome, notifications) = done.unwrap_or_default();
        self.notify(notifications);
        outcome
    }

    fn take_packets(&self) {
        let _ = self.lock(|locked| {
            let (_, notifications) = locked.engine.pass(self, false);
            locked.owe(notifications);
            Ok(())
        });
    }
}
