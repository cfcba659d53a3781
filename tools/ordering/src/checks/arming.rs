// SPDX-License-Identifier: GPL-2.0

//! Arming a CQ by the word in its ring does what the system call does.

use super::{race, Lock};
use crate::{
    abstractions::memory::{Shared, ARMING, PRODUCER},
    arming::{self, Armed},
    mappings::Mappings,
    ring::{End, Ring},
    sync::{atomic::Acquire, Arc},
};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

struct Cq {
    lock: Lock,
    memory: Arc<Shared>,
    /// Loom does not see these two, so they order nothing.
    ring: RefCell<Ring>,
    armed: Cell<Armed>,
}

impl Cq {
    fn new() -> Rc<Self> {
        let context = Mappings::default();
        let ring = Ring::new(&context, End::Producer, 3, 1).unwrap();
        Rc::new(Self {
            lock: Lock::new(),
            memory: context.0.take().unwrap(),
            ring: RefCell::new(ring),
            armed: Cell::new(Armed::Nothing),
        })
    }

    /// Adds an entry that is not solicited, and says whether it has an event.
    fn complete(&self) -> bool {
        let _guard = self.lock.lock();
        let ring = &mut *self.ring.borrow_mut();
        let armed = arming::begin(ring.arming()).max(self.armed.get());
        ring.push(&[1]).unwrap();
        ring.publish();
        arming::end(ring.arming());
        let has_event = armed == Armed::Anything;
        self.armed
            .set(if has_event { Armed::Nothing } else { armed });
        has_event
    }

    fn arm(&self) {
        if !arming::arm(self.memory.word::<ARMING>(), false) {
            let _guard = self.lock.lock();
            self.armed.set(Armed::Anything);
        }
    }

    fn has_entry(&self) -> bool {
        self.memory.word::<PRODUCER>().load(Acquire) > 0
    }
}

#[test]
fn an_entry_is_polled_after_arming_or_has_an_event() {
    loom::model(|| {
        let cq = Cq::new();
        let (has_event, is_polled) = race(&cq, Cq::complete, |cq| {
            cq.arm();
            cq.has_entry()
        });
        assert!(has_event || is_polled, "the process sleeps for ever");
        assert_ne!(cq.complete(), has_event, "a request has one event");
    });
}

#[test]
fn an_entry_that_was_polled_before_arming_has_no_event() {
    loom::model(|| {
        let cq = Cq::new();
        let (has_event, was_polled) = race(&cq, Cq::complete, |cq| {
            let was_polled = cq.has_entry();
            cq.arm();
            was_polled
        });
        assert!(!(has_event && was_polled));
    });
}

#[test]
fn the_wider_of_two_requests_counts() {
    for (requests, expected) in [
        ([true, true], Armed::Solicited),
        ([true, false], Armed::Anything),
        ([false, true], Armed::Anything),
    ] {
        loom::model(move || {
            let cq = Cq::new();
            let word = cq.memory.word::<ARMING>();
            assert_eq!(requests.map(|only| arming::arm(word, only)), [true; 2]);
            assert_eq!(arming::begin(word), expected);
        });
    }
}
