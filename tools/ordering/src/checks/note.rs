// SPDX-License-Identifier: GPL-2.0

//! No doorbell is lost, whoever owns the queue pair.

use super::{race, Lock, Plain};
use crate::note::Note;
use std::{cell::Cell, rc::Rc};

struct Qp {
    note: Note,
    lock: Lock,
    /// What each CPU has brought: a ring's index, or the flag of the inbox.
    work: [Plain; 2],
    /// The most that a run has seen of each. Loom does not see this, so it orders nothing.
    done: [Cell<u64>; 2],
}

impl Qp {
    fn new() -> Rc<Self> {
        Rc::new(Self {
            note: Note::new(),
            lock: Lock::new(),
            work: [Plain::new(), Plain::new()],
            done: Default::default(),
        })
    }

    fn run(&self) {
        for (work, done) in self.work.iter().zip(&self.done) {
            let seen = work.get();
            done.set(done.get().max(seen));
        }
    }

    /// Returns whether the worker is called.
    fn ring(&self, cpu: usize, work: u64) -> bool {
        self.work[cpu].set(work);
        self.note.leave();
        self.lock.try_lock().is_some_and(|guard| {
            let run = |_: &mut _| {
                self.run();
                false
            };
            self.note.serve(guard, || self.lock.try_lock(), run)
        })
    }
}

#[test]
fn two_doorbells_are_both_served() {
    loom::model(|| {
        let qp = Qp::new();
        let calls = race(&qp, |qp| qp.ring(0, 1), |qp| qp.ring(1, 1));
        assert_eq!(calls, (false, false));
        assert_eq!(qp.done.each_ref().map(Cell::get), [1, 1]);
    });
}

/// A packet or a verb takes the lock without leaving a note.
#[test]
fn a_doorbell_reaches_an_owner() {
    loom::model(|| {
        let qp = Qp::new();
        let guard = qp.lock.try_lock().unwrap();
        let run = |_: &mut _| {
            qp.run();
            false
        };
        let serve = |_: &Qp| qp.note.serve(guard, || qp.lock.try_lock(), run);
        assert_eq!(race(&qp, |qp| qp.ring(0, 1), serve), (false, false));
        assert_eq!(qp.done[0].get(), 1);
    });
}

#[test]
fn notes_without_end_go_to_the_worker() {
    loom::model(|| {
        let qp = Qp::new();
        let run = |_: &mut _| {
            qp.note.leave();
            false
        };
        let guard = qp.lock.try_lock().unwrap();
        assert!(qp.note.serve(guard, || qp.lock.try_lock(), run));
    });
}
