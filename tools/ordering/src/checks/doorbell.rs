// SPDX-License-Identifier: GPL-2.0

//! No WQE is left alone, although its process skips the doorbells that the ring's word excuses.

use super::{race, Lock};
use crate::{
    abstractions::memory::{Shared, CAUGHT_UP, DOORBELL, PRODUCER},
    bell::{Bell, Visit},
    doorbell::{Doorbell, Hush},
    mappings::Mappings,
    policy::Context,
    ring::{End, Ring},
    schedule::{Outcome, Packets, Reason, Schedule, Step},
    sync::{
        atomic::{Atomic, Relaxed, Release},
        Arc,
    },
};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

/// A batch of these is full with four.
const WQE_BYTES: u32 = 32 << 10;

struct Qp {
    lock: Lock,
    memory: Arc<Shared>,
    ring: Ring,
    /// Loom does not see the rest, so it orders nothing.
    books: RefCell<(Schedule, Bell)>,
    fetched: Cell<u32>,
    /// How many WQEs may be sent until an ACK comes.
    window: Cell<u32>,
    /// The bytes that a pass with WQEs sends. They keep the QP busy for a round of softirqs.
    sent: Cell<u32>,
    now: Cell<u64>,
    doorbells: Cell<u32>,
    /// The work item that has been queued.
    item: Cell<Option<Context>>,
}

impl Qp {
    fn new() -> Rc<Self> {
        let context = Mappings::default();
        let ring = Ring::new(&context, End::Consumer, 15, 1).unwrap();
        Rc::new(Self {
            lock: Lock::new(),
            memory: context.0.take().unwrap(),
            books: RefCell::new((Schedule::new(true), ring.bell())),
            ring,
            fetched: Cell::new(0),
            window: Cell::new(u32::MAX),
            sent: Cell::new(0),
            now: Cell::new(0),
            doorbells: Cell::new(0),
            item: Cell::new(None),
        })
    }

    fn header(&self) -> Doorbell<'_, Atomic<u32>> {
        Doorbell {
            word: self.memory.word::<DOORBELL>(),
            producer: self.memory.word::<PRODUCER>(),
            mask: self.ring.capacity(),
        }
    }

    fn ask(&self, visit: Visit<'_>, question: impl FnOnce(&mut Schedule, u64) -> Step) -> Step {
        let _guard = self.lock.lock();
        let (schedule, bell) = &mut *self.books.borrow_mut();
        let has_listened = bell.listen(schedule, visit);
        let step = question(schedule, self.now.get());
        if has_listened {
            bell.hush(schedule, step);
        }
        match step {
            Step::QueueBhItem => self.item.set(Some(Context::BhItem)),
            Step::QueueWorker => self.item.set(Some(Context::Worker)),
            Step::Nothing | Step::Pass => {}
        }
        step
    }

    fn finish(&self, outcome: &Outcome) -> Step {
        self.now.set(self.now.get() + 100);
        self.ask(Visit::Pass(outcome), |schedule, now| {
            schedule.finish(outcome, Context::Task, outcome.sent > 0, now)
        })
    }

    fn start(&self, context: Context) -> Step {
        self.ask(Visit::Other, |schedule, now| {
            schedule.start(context, false, now)
        })
    }

    fn serve(&self, mut step: Step) {
        while step == Step::Pass {
            // The WQE that does not fit in the window is fetched too.
            let fetched = self.ring.len().min(self.window.get().saturating_add(1));
            let wqes = fetched - self.fetched.replace(fetched);
            step = self.finish(&Outcome {
                wqes,
                wqe_bytes: wqes * WQE_BYTES,
                fetched_to: fetched,
                sent: wqes * self.sent.get(),
                is_held_back: fetched > self.window.get(),
                ..Outcome::default()
            });
        }
    }

    fn kick(&self, reason: Reason) -> Step {
        let visit = match reason {
            Reason::Doorbell(_) => Visit::Doorbell,
            _ => Visit::Other,
        };
        self.ask(visit, |schedule, now| {
            schedule.kick(reason, Context::Task, now)
        })
    }

    /// Moves the index on by one, and returns what it was.
    fn add_wqe(&self) -> u32 {
        let before = self.header().producer.load(Relaxed);
        self.header().producer.store(before + 1, Release);
        before
    }

    fn post(&self) {
        let before = self.add_wqe();
        if self.header().is_wanted(before, before + 1, false) {
            self.doorbells.set(self.doorbells.get() + 1);
            self.serve(self.kick(Reason::Doorbell(None)));
        }
    }

    fn expire(&self) {
        self.now.set(self.now.get() + 1_000_000);
        self.serve(self.kick(Reason::Timer));
    }

    /// Begins a pass that has yet to fetch one WQE, and during which a post needs no doorbell.
    fn begin_hushed_pass(&self) {
        self.add_wqe();
        assert_eq!(self.kick(Reason::Doorbell(None)), Step::Pass);
        // That of another thread.
        assert_eq!(self.kick(Reason::Doorbell(None)), Step::Nothing);
        let held_back = Outcome {
            is_held_back: true,
            ..Outcome::default()
        };
        assert_eq!(self.finish(&held_back), Step::Pass);
        assert!(!self.header().is_wanted(1, 2, false));
    }

    /// Posts until a WQE waits for the timer.
    fn begin_burst(&self) {
        while self.fetched.get() == self.ring.len() {
            self.post();
        }
    }

    /// Lets what is bound to happen do so. That must fetch every WQE, and end the hush.
    fn settle(&self) {
        while self.books.borrow().0.is_busy() {
            match self.item.take() {
                Some(context) => self.serve(self.start(context)),
                None => self.expire(),
            }
        }
        assert_eq!(self.fetched.get(), self.ring.len(), "a WQE was left alone");
        assert!(self.header().is_wanted(0, 1, false));
    }
}

#[test]
fn a_post_reaches_a_pass_that_is_ending() {
    loom::model(|| {
        let qp = Qp::new();
        qp.begin_hushed_pass();
        race(&qp, Qp::post, |qp| qp.serve(Step::Pass));
        qp.settle();
    });
}

#[test]
fn a_post_outlasts_the_start_of_a_hush() {
    for sent in [0, 1] {
        loom::model(move || {
            let qp = Qp::new();
            qp.sent.set(sent);
            qp.add_wqe();
            let step = qp.kick(Reason::Doorbell(None));
            race(&qp, Qp::post, move |qp| qp.serve(step));
            qp.settle();
        });
    }
}

#[test]
fn a_post_reaches_a_qp_whose_window_opens() {
    loom::model(|| {
        let qp = Qp::new();
        qp.window.set(0);
        qp.post();
        qp.post();
        assert_eq!((qp.doorbells.get(), qp.fetched.get()), (1, 1));
        race(&qp, Qp::post, |qp| {
            qp.window.set(u32::MAX);
            qp.serve(qp.kick(Reason::Packets(Packets::default())));
        });
        qp.settle();
    });
}

#[test]
fn a_post_reaches_a_burst_whose_time_is_up() {
    loom::model(|| {
        let qp = Qp::new();
        qp.begin_burst();
        race(&qp, Qp::post, Qp::expire);
        qp.settle();
    });
}

#[test]
fn a_burst_rings_as_its_batch_fills() {
    loom::model(|| {
        let qp = Qp::new();
        qp.begin_burst();
        let (doorbells, fetched) = (qp.doorbells.get(), qp.fetched.get());
        let progress = || (qp.doorbells.get() - doorbells, qp.fetched.get() - fetched);
        qp.post();
        qp.post();
        assert_eq!(progress(), (0, 0));
        qp.post();
        assert_eq!(progress(), (1, 4));
    });
}

#[test]
fn a_poster_that_is_about_to_sleep_has_its_batch_sent() {
    loom::model(|| {
        let qp = Qp::new();
        qp.begin_burst();
        assert!(qp.header().is_batching());
        qp.serve(qp.kick(Reason::Doorbell(None)));
        assert_eq!(qp.fetched.get(), qp.ring.len());
    });
}

#[test]
fn a_poster_that_has_caught_up_begins_no_burst() {
    loom::model(|| {
        let qp = Qp::new();
        qp.memory.word::<CAUGHT_UP>().store(1, Relaxed);
        for _ in 0..10 {
            qp.post();
            assert_eq!(qp.fetched.get(), qp.ring.len());
        }
    });
}

#[test]
fn the_end_of_a_batch_is_found_wherever_the_ring_wraps() {
    for room in [1, 7, 15, 16, 64] {
        loom::model(move || {
            let qp = Qp::new();
            let (header, seen) = (qp.header(), 12);
            header.hush(Hush::Batch(room), seen);
            for (first, count) in (0..15).flat_map(|first| [(first, 1), (first, 15 - first)]) {
                let [before, after] = [first, first + count].map(|posted| (seen + posted) & 15);
                let fills = first < room && room <= first + count;
                assert_eq!(header.is_wanted(before, after, false), fills);
            }
            assert!(header.is_wanted(0, 1, true));
        });
    }
}

/// Datagrams complete as they are sent, so a pass makes room for a whole lap of posts.
#[test]
fn a_lap_of_the_ring_is_not_taken_for_no_post() {
    loom::model(|| {
        let qp = Qp::new();
        let slots = qp.ring.capacity() + 1;
        qp.begin_hushed_pass();
        for _ in 0..slots {
            let before = qp.add_wqe();
            assert!(!qp.header().is_wanted(before, before + 1, false));
        }
        let all_but_the_last = Outcome {
            wqes: slots,
            fetched_to: 0,
            ..Outcome::default()
        };
        assert_ne!(qp.finish(&all_but_the_last), Step::Nothing);
    });
}

#[test]
fn an_index_that_keeps_moving_gets_two_passes() {
    for is_held_back in [false, true] {
        loom::model(move || {
            let qp = Qp::new();
            qp.begin_hushed_pass();
            let fruitless = Outcome {
                is_held_back,
                ..Outcome::default()
            };
            let lie = || {
                qp.add_wqe();
                match qp.finish(&fruitless) {
                    Step::QueueBhItem => qp.start(Context::BhItem),
                    step => step,
                }
            };
            assert!(lie() == Step::Nothing || lie() == Step::Nothing);
            assert!(!qp.books.borrow().0.is_busy());
        });
    }
}
