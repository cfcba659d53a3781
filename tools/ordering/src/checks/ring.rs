// SPDX-License-Identifier: GPL-2.0

//! Our end of a ring, against a process that orders its own as rdma-core's `rxe_queue.h` does.
//!
//! A ring has two slots here, so the third entry overwrites the first.

use super::race;
use crate::{
    abstractions::memory::{Shared, CONSUMER, PRODUCER, SLOTS},
    mappings::Mappings,
    ring::{End, Ring},
    rules::Rules,
    sync::{
        atomic::{Acquire, Relaxed, Release},
        Arc,
    },
};
use std::rc::Rc;

const ENTRIES: [u8; 3] = [1, 2, 3];

struct Process(Arc<Shared>);

impl Process {
    fn post(&self, entry: u8) -> Option<()> {
        let own = self.0.word::<PRODUCER>().load(Relaxed);
        (self.0.word::<CONSUMER>().load(Acquire) != own ^ 1).then(|| {
            self.0.at(SLOTS + own as usize).unwrap().write(&[entry]);
            self.0.word::<PRODUCER>().store(own ^ 1, Release);
        })
    }

    fn poll(&self) -> Option<u8> {
        let own = self.0.word::<CONSUMER>().load(Relaxed);
        (self.0.word::<PRODUCER>().load(Acquire) != own).then(|| {
            let mut entry = [0];
            self.0.at(SLOTS + own as usize).unwrap().read(&mut entry);
            self.0.word::<CONSUMER>().store(own ^ 1, Release);
            entry[0]
        })
    }
}

fn ring(end: End) -> (Ring, Rc<Process>) {
    let context = Mappings::default();
    let ring = Ring::new(&context, end, 1, 1).unwrap();
    (ring, Rc::new(Process(context.0.take().unwrap())))
}

fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => loom::thread::yield_now(),
        }
    }
}

#[test]
fn requests_arrive_whole() {
    loom::model(|| {
        let (mut ring, process) = ring(End::Consumer);
        let mut fetch = || {
            let ([entry], _) = ring.peek(0, &mut Rules::default())?;
            ring.advance(1);
            ring.publish();
            Some(entry)
        };
        let (_, fetched) = race(
            &process,
            |process| ENTRIES.map(|entry| retry(|| process.post(entry))),
            |_| ENTRIES.map(|_| retry(&mut fetch)),
        );
        assert_eq!(fetched, ENTRIES);
    });
}

#[test]
fn completions_arrive_whole() {
    loom::model(|| {
        let (mut ring, process) = ring(End::Producer);
        let (polled, _) = race(
            &process,
            |process| ENTRIES.map(|_| retry(|| process.poll())),
            |_| ENTRIES.map(|entry| retry(|| ring.push(&[entry]).map(|()| ring.publish()))),
        );
        assert_eq!(polled, ENTRIES);
    });
}
