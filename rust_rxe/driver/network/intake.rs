// SPDX-License-Identifier: GPL-2.0

//! Keeps each flow in order while several CPUs receive.
//!
//! A namespace has one socket queue, from which any CPU can take any flow's packets. So they are
//! moved, under one short lock, to a lane chosen by their flow. One CPU at a time drains a lane.

use super::{
    pace::{
        Pace,
        BULK, //
    },
    receive,
    Directory, //
};
use crate::abstractions::{
    net::{
        Datagrams,
        DatagramsQueue,
        Readable,
        UdpReceiver, //
    },
    sync::{
        new_spinlock_bh,
        BottomHalvesOff,
        SpinLockBh, //
    },
    time,
};
use crate::driver::{
    qp::Patience,
    stack::Queues, //
};
use crate::wire::{
    Opcode,
    Position,
    Service, //
};
use core::mem;
use kernel::{
    impl_has_work, new_work,
    prelude::*,
    sync::Arc,
    workqueue::{
        Work,
        WorkItem, //
    },
};

const LANE_BITS: u32 = 6;

/// The most memory that the packets in a lane may tie up.
const LANE_MEMORY: usize = 8 << 20;

/// How many batches a CPU takes from a lane before it lets other work run.
const BUDGET: usize = 16;

const SOFTIRQ: u64 = 0;
const WORKER: u64 = 1;

struct Waiting {
    queue: DatagramsQueue,
    /// Someone drains the lane, or one of its work items is queued to.
    has_drainer: bool,
    pace: Pace,
    /// The queued softirq is only to wake the worker.
    is_gathering: bool,
}

#[pin_data]
struct Lane {
    directory: Arc<Directory>,
    queues: Arc<Queues>,
    #[pin]
    waiting: SpinLockBh<Waiting>,
    #[pin]
    softirq: Work<Lane, SOFTIRQ>,
    #[pin]
    worker: Work<Lane, WORKER>,
}

impl Lane {
    /// Adds a batch, and says whether the caller has become the drainer.
    fn push(self: &Arc<Self>, datagrams: Datagrams) -> bool {
        let mut waiting = self.waiting.lock();
        if waiting.queue.memory() >= LANE_MEMORY {
            drop(waiting);
            receive::count_overflow(&self.directory, &datagrams);
            return false;
        }
        let is_stream = may_stream(&datagrams) && {
            let now = time::now();
            waiting.pace.note(datagrams.len(), now);
            waiting.pace.is_streaming(now)
        };
        let is_bulk = datagrams.len() >= BULK;
        waiting.queue.push(datagrams);
        if mem::replace(&mut waiting.has_drainer, true) {
            return false;
        }
        waiting.is_gathering = is_stream && !is_bulk;
        drop(waiting);
        match (is_stream, is_bulk) {
            (false, _) => return true,
            (true, true) => self.drain_in_worker(),
            // The softirq follows the stack's own, so single frames share one wake-up.
            (true, false) => self.drain_in_softirq(),
        }
        false
    }

    fn drain_in_softirq(self: &Arc<Self>) {
        let _ = self.queues.softirq.enqueue::<_, SOFTIRQ>(self.clone());
    }

    fn drain_in_worker(self: &Arc<Self>) {
        let _ = self.queues.data.enqueue::<_, WORKER>(self.clone());
    }

    fn drain(self: &Arc<Self>, patience: Patience) {
        // Each unlock would otherwise let a whole round of softirqs run, and a worker on a busy CPU
        // would fall behind every other flow. They get one turn for each bulk of data.
        let mut softirqs = BottomHalvesOff::new();
        let mut bytes = 0usize;
        let mut is_for_device = false;
        for _ in 0..BUDGET {
            let mut waiting = self.waiting.lock();
            let Some(datagrams) = waiting.queue.pop() else {
                waiting.has_drainer = false;
                return;
            };
            drop(waiting);
            is_for_device = receive::process(&self.directory, &datagrams, patience);
            bytes = bytes.saturating_add(datagrams.len());
            if bytes >= BULK {
                drop(softirqs);
                (softirqs, bytes) = (BottomHalvesOff::new(), 0);
            }
        }
        // All but a stream stays on this CPU, where it holds back a sender that has no window.
        // Once the devices have gone the queue is drained, and a softirq may not add to it then.
        let stays = matches!(patience, Patience::None)
            && is_for_device
            && !self.waiting.lock().pace.is_streaming(time::now());
        if stays {
            self.drain_in_softirq();
        } else {
            self.drain_in_worker();
        }
    }
}

/// Whether a batch is a bulk of data, or from the middle of a long message. It has to be RC: with
/// no window, only the wait for its receiver holds a sender on this machine back.
fn may_stream(datagrams: &Datagrams) -> bool {
    let first = datagrams.first_byte().and_then(Opcode::from_byte);
    first.is_some_and(|code| {
        code.belongs_to(Service::Reliable)
            && (code.position() == Position::Middle || datagrams.len() >= BULK)
    })
}

impl_has_work! {
    impl HasWork<Self, SOFTIRQ> for Lane { self.softirq }
    impl HasWork<Self, WORKER> for Lane { self.worker }
}

impl WorkItem<SOFTIRQ> for Lane {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        if this.waiting.lock().is_gathering {
            this.drain_in_worker();
        } else {
            this.drain(Patience::None);
        }
    }
}

impl WorkItem<WORKER> for Lane {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.drain(Patience::Wait);
    }
}

/// The lanes.
pub(in crate::driver) struct Intake(KVec<Arc<Lane>>);

impl Intake {
    pub(in crate::driver) fn new(
        directory: &Arc<Directory>,
        queues: &Arc<Queues>,
    ) -> Result<Arc<Self>> {
        let mut lanes = KVec::new();
        for _ in 0..1 << LANE_BITS {
            let lane = pin_init!(Lane {
                directory: directory.clone(),
                queues: queues.clone(),
                waiting <- new_spinlock_bh!(Waiting { queue: DatagramsQueue::new(), has_drainer: false, pace: Pace::default(), is_gathering: false }),
                softirq <- new_work!("Lane::softirq"),
                worker <- new_work!("Lane::worker"),
            });
            lanes.push(Arc::pin_init(lane, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        Ok(Arc::new(Self(lanes), GFP_KERNEL)?)
    }

    /// Adds a batch to its lane, and returns the lane if the caller has become its drainer.
    fn push(&self, datagrams: Datagrams) -> Option<&Arc<Lane>> {
        const GOLDEN_RATIO: u32 = 0x61c8_8647;
        // Both directions of a connection have one port, but on one machine they should not share
        // a lane. The addresses end the IP header; of those in IPv6, this is the destination's end.
        let flow =
            datagrams
                .headers()
                .last_chunk::<12>()
                .map_or(0, |&[a, b, c, d, high, low, ..]| {
                    u32::from_be_bytes([a, b, c, d]) ^ u32::from_be_bytes([high, low, 0, 0])
                });
        let lane = self
            .0
            .get((flow.wrapping_mul(GOLDEN_RATIO) >> (u32::BITS - LANE_BITS)) as usize)?;
        lane.push(datagrams).then_some(lane)
    }

    /// Takes a batch that a device sends to itself. It is received in a softirq, once the sender
    /// has released its queue pair, as one that crosses an interface would be.
    pub(super) fn turn_round(&self, datagrams: Datagrams) {
        if let Some(lane) = self.push(datagrams) {
            lane.drain_in_softirq();
        }
    }
}

/// Takes what arrives in one namespace.
#[pin_data]
pub(super) struct Listener {
    intake: Arc<Intake>,
    #[pin]
    dequeue: SpinLockBh<()>,
}

impl Listener {
    pub(super) fn new(intake: Arc<Intake>) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { intake, dequeue <- new_spinlock_bh!(()) }),
            GFP_KERNEL,
        )
    }
}

impl UdpReceiver for Listener {
    fn readable(&self, socket: &Readable<'_>) {
        let dequeue = self.dequeue.lock();
        let lane = socket
            .receive()
            .and_then(|datagrams| self.intake.push(datagrams));
        drop(dequeue);
        if let Some(lane) = lane {
            lane.drain(Patience::None);
        }
    }
}
