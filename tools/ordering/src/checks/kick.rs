// SPDX-License-Identifier: GPL-2.0

//! No doorbell is lost, whoever owns the queue pair.

use super::{race, Lock, Plain};
use crate::{
    policy::Context,
    schedule::{Outcome, Reason, Schedule, Step},
};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

struct Qp {
    lock: Lock,
    /// Loom does not see these two, so they order nothing.
    schedule: RefCell<Schedule>,
    /// The most that a pass has seen of each CPU's work.
    done: [Cell<u64>; 2],
    /// What each CPU has brought: a ring's index.
    work: [Plain; 2],
}

impl Qp {
    fn new() -> Rc<Self> {
        Rc::new(Self {
            lock: Lock::new(),
            schedule: RefCell::new(Schedule::new(true)),
            done: Default::default(),
            work: [Plain::new(), Plain::new()],
        })
    }

    fn ask(&self, question: impl FnOnce(&mut Schedule) -> Step) -> Step {
        let _guard = self.lock.lock();
        let step = question(&mut self.schedule.borrow_mut());
        step
    }

    /// Does passes for as long as it is told to, and returns what it is told then.
    fn serve(&self, mut step: Step, during_pass: impl Fn()) -> Step {
        while step == Step::Pass {
            for (work, done) in self.work.iter().zip(&self.done) {
                let seen = work.get();
                done.set(done.get().max(seen));
            }
            during_pass();
            step =
                self.ask(|schedule| schedule.finish(&Outcome::default(), Context::Task, false, 0));
        }
        step
    }

    fn kick(&self, reason: Reason) -> Step {
        self.ask(|schedule| schedule.kick(reason, Context::Task, 0))
    }

    fn ring(&self, cpu: usize) -> Step {
        self.work[cpu].set(1);
        self.serve(self.kick(Reason::Doorbell(None)), || ())
    }
}

#[test]
fn two_doorbells_are_both_served() {
    loom::model(|| {
        let qp = Qp::new();
        assert_eq!(
            race(&qp, |qp| qp.ring(0), |qp| qp.ring(1)),
            (Step::Nothing, Step::Nothing)
        );
        assert_eq!(qp.done.each_ref().map(Cell::get), [1, 1]);
    });
}

#[test]
fn a_doorbell_reaches_an_owner() {
    loom::model(|| {
        let qp = Qp::new();
        let step = qp.kick(Reason::Other);
        assert_eq!(
            race(&qp, |qp| qp.ring(0), |qp| qp.serve(step, || ())),
            (Step::Nothing, Step::Nothing)
        );
        assert_eq!(qp.done[0].get(), 1);
    });
}

#[test]
fn kicks_without_end_go_to_a_work_item() {
    loom::model(|| {
        let qp = Qp::new();
        let kick_again = || assert_eq!(qp.kick(Reason::Other), Step::Nothing);
        assert_eq!(
            qp.serve(qp.kick(Reason::Other), kick_again),
            Step::QueueBhItem
        );
    });
}
