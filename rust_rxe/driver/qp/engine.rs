// SPDX-License-Identifier: GPL-2.0

//! What the owner of a queue pair works on, and one run of it.

use super::{
    host::{
        Host,
        Resources, //
    },
    parcels::Parcels,
    Qp,
};
use crate::abstractions::{
    rdma::QpState,
    time::{
        self,
        Timer, //
    },
    trace,
};
use crate::driver::{
    memory::Fault,
    network::{
        has_congestion_mark,
        Arrival,
        Egress,
        Pace,
        Throttle,
        Transmitter,
        BULK, //
    },
    work_table::filled,
};
use crate::transport::{
    self,
    Counter,
    Failure,
    Instant,
    MemoryError,
    Progress,
    ReplySlot,
    SendSlot,
    Service,
    Stalled,
    State, //
};
use crate::wire::{
    ip::Envelope,
    Packet, //
};
use core::mem::{
    self,
    MaybeUninit, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};

/// The most packets that a run sends, and the most waiting ones that it takes.
const BUDGET: u32 = 128;

/// A process rings no doorbell for receives, so those that it posts after an error are found by
/// polling. The interval is a part of the time since the error, within these bounds.
const ERROR_POLL_NS: core::ops::RangeInclusive<u64> = 2_000_000..=1_000_000_000;

/// The transport's tables live in kernel memory.
pub(super) struct Tables;

impl transport::Tables for Tables {
    type Sends = KVVec<SendSlot>;
    type Replies = KVVec<ReplySlot>;
}

/// What the owner of a queue pair works on.
pub(super) struct Engine {
    pub(super) protocol: transport::QueuePair<Tables>,
    pub(super) resources: Resources,
    pub(super) egress: Egress,
    /// Packets from the inbox, and those behind one that waits for a page.
    backlog: Parcels,
    /// The worker has been asked to resolve the pending fault.
    is_faulting: bool,
    /// Packets that are due have been left to another CPU, or to a later run.
    is_put_off: bool,
    /// The peer has sent a packet without a congestion mark.
    has_seen_unmarked: bool,
    pace: Pace,
    timer: Pin<KBox<Timer<Qp>>>,
    /// When the timer will expire. Moving it is costly, so it is only ever moved forward in time
    /// by expiring.
    timer_due: Option<Instant>,
    failed_at: Option<Instant>,
}

/// The RDMA core's name for a state.
pub(super) fn core_state(state: State) -> QpState {
    match state {
        State::Reset => QpState::Reset,
        State::Init => QpState::Init,
        State::ReadyToReceive => QpState::Rtr,
        State::ReadyToSend => QpState::Rts,
        State::SendQueueDrain => QpState::Sqd,
        State::SendQueueError => QpState::Sqe,
        State::Error => QpState::Err,
    }
}

impl Engine {
    /// The engine's timer and throttle refer to `qp`, so the engine must be taken out for `qp` to be freed.
    pub(super) fn new(qp: &Arc<Qp>, slots: u32, resources: Resources) -> Result<KBox<Self>> {
        let sends = filled(slots as usize, SendSlot::default)?;
        let timer = KBox::pin_init(Timer::new(qp.clone()), GFP_KERNEL_ACCOUNT)?;
        let throttle = Throttle::new(qp, qp.is_user, qp.service() == Service::Reliable)?;
        let room = KBox::new_uninit(GFP_KERNEL_ACCOUNT)?;
        Ok(Self::fill(room, qp, sends, resources, timer, throttle))
    }

    /// An engine is large. This keeps it off the stack of those who allocate, and may reclaim.
    #[inline(never)]
    fn fill(
        room: KBox<MaybeUninit<Self>>,
        qp: &Qp,
        sends: KVVec<SendSlot>,
        resources: Resources,
        timer: Pin<KBox<Timer<Qp>>>,
        throttle: Throttle,
    ) -> KBox<Self> {
        let wants_marks = qp.device().stack.settings.ecn && qp.service() == Service::Reliable;
        KBox::write(
            room,
            Self {
                protocol: transport::QueuePair::new(qp.service(), qp.number, sends, KVVec::new()),
                resources,
                egress: Egress::new(qp.number, wants_marks, throttle),
                backlog: Parcels::default(),
                is_faulting: false,
                is_put_off: false,
                has_seen_unmarked: false,
                pace: Pace::default(),
                timer,
                timer_due: None,
                failed_at: None,
            },
        )
    }

    #[inline(always)]
    fn present(
        &mut self,
        qp: &Arc<Qp>,
        arrival: &Arrival,
        packet: &Packet<'_>,
        now: Instant,
    ) -> core::result::Result<(), Stalled> {
        let envelope = &arrival.envelope;
        if let Some(peer) = &self.resources.address {
            if (peer.destination, peer.source) != (envelope.source, envelope.destination)
                || peer.namespace != arrival.namespace
            {
                qp.device().counters.count(Counter::WrongSource);
                return Ok(());
            }
        }
        let is_congested = self.means_congestion(qp, envelope, packet);
        let mut host = Host {
            packet: Some((arrival, packet.bytes.len())),
            ..Host::new(qp, &mut self.resources)
        };
        self.protocol.receive(packet, is_congested, now, &mut host)
    }

    /// `rdma_rxe` marks every packet if its traffic class has both low bits set. So until one comes
    /// without, a mark does not slow our requester, nor draw a CNP if our own class is like that.
    #[inline(always)]
    fn means_congestion(&mut self, qp: &Qp, envelope: &Envelope, packet: &Packet<'_>) -> bool {
        if !envelope.is_congested() {
            self.has_seen_unmarked = true;
            return false;
        }
        let own = self.resources.address.as_ref();
        let is_doubtful = packet.header.code.is_response()
            || own.is_some_and(|own| has_congestion_mark(own.traffic_class));
        if is_doubtful && !self.has_seen_unmarked {
            qp.device().counters.count(Counter::EcnMarked);
            return false;
        }
        true
    }

    /// Takes a packet, or keeps a copy if it has to wait.
    pub(super) fn receive(
        &mut self,
        qp: &Arc<Qp>,
        arrival: &Arrival,
        packet: &Packet<'_>,
        now: Instant,
    ) {
        if self.backlog.is_empty() && self.present(qp, arrival, packet, now).is_ok() {
            return;
        }
        if arrival.is_from_reserve {
            return qp.device().counters.count(Counter::LowMemory);
        }
        if self
            .backlog
            .push_copy(qp.device(), arrival, packet)
            .is_none()
        {
            let is_faulting = self.resources.memory.fault.is_some();
            qp.device().counters.count(if is_faulting {
                Counter::PageFaultDrops
            } else {
                Counter::BacklogFull
            });
        }
    }

    /// Takes the packets that were left while someone else was the owner, and says whether more
    /// could be taken at once.
    pub(super) fn collect_mail(&mut self, qp: &Arc<Qp>) -> bool {
        let mut is_left = qp.has_mail.load(Relaxed);
        if is_left {
            let mut inbox = qp.inbox.lock();
            self.backlog.append(&mut inbox);
            is_left = !inbox.is_empty();
            qp.has_mail.store(is_left, Relaxed);
        }
        if self.backlog.is_empty() {
            return false;
        }
        let now = Instant(time::now());
        for _ in 0..BUDGET {
            let Some(parcel) = self.backlog.pop() else {
                return is_left;
            };
            let Ok(packet) = Packet::parse(parcel.packet.as_ref()) else {
                continue;
            };
            if self.present(qp, &parcel.arrival, &packet, now).is_err() {
                self.backlog.put_back(parcel);
                return false;
            }
        }
        true
    }

    /// Does what is due, within the budget.
    pub(super) fn run(&mut self, qp: &Arc<Qp>) -> Progress {
        let has_mail = self.collect_mail(qp);
        let now = Instant(time::now());
        let device = qp.device();

        let mut pages = device.stack.pages.local().lock();
        let transmitter = Some(Transmitter::new(
            device,
            &mut self.egress,
            &mut pages,
            !qp.is_user,
        ));
        let mut host = Host {
            transmitter,
            ..Host::new(qp, &mut self.resources)
        };
        if qp.send_cq.has_overflowed() || qp.receive_cq.has_overflowed() {
            self.protocol
                .fail(Failure::CompletionQueueOverflow, &mut host);
        }
        let progress = self.protocol.run(now, BUDGET, &mut host);
        let sent = host
            .transmitter
            .take()
            .map(Transmitter::finish)
            .unwrap_or_default();
        drop(host);
        drop(pages);
        if sent.was_refused {
            self.protocol.transmit_dropped(now);
        }
        match sent.bytes {
            0 => {}
            1..BULK => self.pace = Pace::default(),
            _ => self.pace.note(sent.bytes, now.0),
        }
        self.is_put_off = sent.successor.is_some() || progress == Progress::More;
        if let Some(cpu) = sent.successor {
            qp.run_on(cpu);
        }

        self.publish_state(qp, now);
        self.set_timer(qp, now);
        if self.resources.memory.fault.is_some() && !mem::replace(&mut self.is_faulting, true) {
            let _ = device
                .stack
                .queues
                .faults
                .enqueue::<_, { super::FAULT }>(qp.clone());
        }
        if has_mail {
            Progress::More
        } else {
            progress
        }
    }

    /// Sends what was put off. The peer may be waiting for that last ACK.
    pub(super) fn settle(&mut self, qp: &Arc<Qp>) {
        // Requests can use up a whole run, but then the responder goes first in the next.
        for _ in 0..2 {
            if self.is_put_off {
                self.egress.forget_order();
                self.run(qp);
            }
        }
    }

    /// Leaves the next run to someone else, if it is likely to send a bulk of data.
    pub(super) fn puts_off_stream(&mut self, now: Instant) -> bool {
        let is_streaming = self.pace.is_streaming(now.0);
        self.is_put_off |= is_streaming;
        is_streaming
    }

    fn publish_state(&mut self, qp: &Qp, now: Instant) {
        let state = core_state(self.protocol.state());
        if qp.is_in(state) {
            return;
        }
        let before = qp.state.xchg(state as u32, Relaxed);
        trace::state(qp.device_name(), qp.number.get(), before, state as u32);
        self.failed_at = (state == QpState::Err).then_some(now);
        if state == QpState::Err {
            // A receive that was posted during this run saw the old state, and asked for no flush.
            qp.note.leave();
        }
    }

    fn set_timer(&mut self, qp: &Qp, now: Instant) {
        let poll = self
            .failed_at
            .filter(|_| qp.is_user && qp.srq.is_none())
            .map(|failed_at| {
                let interval = (now.0.saturating_sub(failed_at.0) / 4)
                    .max(*ERROR_POLL_NS.start())
                    .min(*ERROR_POLL_NS.end());
                Instant(now.0.saturating_add(interval))
            });
        self.timer_due = self.timer_due.filter(|&due| due > now);
        if let Some(deadline) = [self.protocol.deadline(), poll].into_iter().flatten().min() {
            if self.timer_due.is_none_or(|due| deadline < due) {
                self.timer_due = Some(deadline);
                self.timer.start(deadline.0);
            }
        }
    }

    /// Forgets all work, and the peer.
    pub(super) fn reset(&mut self, qp: &Qp) {
        self.resources.sends.clear(qp);
        self.resources.address = None;
        self.resources.is_flushing = false;
        self.resources.memory.failed_fault = None;
        self.has_seen_unmarked = false;
        self.backlog = Parcels::default();
        qp.receives.lock().clear();
    }

    /// The fault that the worker is to resolve.
    pub(super) fn pending_fault(&self) -> Option<Fault> {
        self.resources.memory.fault.clone()
    }

    /// Lets the access that faulted be tried again, or fail.
    pub(super) fn end_fault(&mut self, failed: Option<(Fault, MemoryError)>) {
        self.is_faulting = false;
        self.resources.memory.fault = None;
        self.resources.memory.failed_fault = failed;
    }
}
