// SPDX-License-Identifier: GPL-2.0

mod arming;
mod doorbell;
mod kick;
mod last_word;
mod remote;
mod ring;

use crate::sync::atomic::{Acquire, Atomic, Relaxed, Release};
use std::rc::Rc;

/// Runs `other` on a second CPU while `this` runs, and returns what both gave.
fn race<S: 'static, A: 'static, B>(
    shared: &Rc<S>,
    other: impl FnOnce(&S) -> A + 'static,
    this: impl FnOnce(&S) -> B,
) -> (A, B) {
    let copy = shared.clone();
    let thread = loom::thread::spawn(move || other(&copy));
    let result = this(shared);
    (thread.join().unwrap(), result)
}

/// A spinlock with no more ordering than the kernel promises: a try that fails has none, and may
/// have seen an owner that has left.
struct Lock(Atomic<u32>);

struct Guard<'a>(&'a Lock);

impl Lock {
    fn new() -> Self {
        Self(Atomic::new(0))
    }

    fn try_lock(&self) -> Option<Guard<'_>> {
        self.0.cmpxchg(0, 1, Acquire).ok().map(|_| Guard(self))
    }

    fn lock(&self) -> Guard<'_> {
        loop {
            match self.try_lock() {
                Some(guard) => return guard,
                None => loom::thread::yield_now(),
            }
        }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0 .0.store(0, Release);
    }
}

/// A word that is accessed with no ordering of its own.
struct Plain(Atomic<u64>);

impl Plain {
    fn new() -> Self {
        Self(Atomic::new(0))
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}
