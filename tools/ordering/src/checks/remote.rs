// SPDX-License-Identifier: GPL-2.0

//! A peer's requests, against a program on the responder's host.

use super::{race, Plain};
use crate::{
    abstractions::barrier::smp_mb,
    remote,
    sync::atomic::{Acquire, Release},
    transport::Atomic::{self, CompareSwap, FetchAdd},
};
use std::rc::Rc;

/// Atomics that only read a word that is 0 or 1.
const READERS: [Atomic; 2] = [
    FetchAdd(0),
    CompareSwap {
        compare: 7,
        swap: 8,
    },
];

/// Atomics that set a word that is 0.
const SETTERS: [Atomic; 2] = [
    FetchAdd(1),
    CompareSwap {
        compare: 0,
        swap: 1,
    },
];

fn words() -> Rc<[Plain; 2]> {
    Rc::new([Plain::new(), Plain::new()])
}

/// Each side sets a word and then reads the other's, so at least one sees it set.
fn does_not_pass_a_write(read: impl Fn(&Plain) -> u64 + Send + Sync + 'static) {
    loom::model(move || {
        let seen = race(
            &words(),
            |[peers, programs]| {
                programs.0.xchg(1, Release);
                smp_mb();
                peers.get()
            },
            |[peers, programs]| {
                peers.set(1);
                read(programs)
            },
        );
        assert_ne!(seen, (0, 0));
    });
}

/// A program that sees the flag set sees the WRITE before it.
fn publishes_a_write(set: impl Fn(&Plain) + Send + Sync + 'static) {
    loom::model(move || {
        race(
            &words(),
            |[data, flag]| assert!(flag.0.load(Acquire) == 0 || data.get() == 1),
            |[data, flag]| {
                data.set(1);
                set(flag);
            },
        );
    });
}

#[test]
fn a_read_does_not_pass_a_write() {
    does_not_pass_a_write(|word| remote::read(true, || word.get()));
}

#[test]
fn an_atomic_does_not_pass_a_write() {
    for operation in READERS {
        does_not_pass_a_write(move |word| remote::atomic(&word.0, operation));
    }
}

#[test]
fn an_atomic_publishes_a_write() {
    for operation in SETTERS {
        publishes_a_write(move |flag| _ = remote::atomic(&flag.0, operation));
    }
    publishes_a_write(|flag| remote::atomic_write(&flag.0, [1; 8]));
}

#[test]
fn what_follows_an_atomic_sees_what_the_word_published() {
    for operation in READERS {
        loom::model(move || {
            race(
                &words(),
                move |[data, flag]| {
                    assert!(remote::atomic(&flag.0, operation) == 0 || data.get() == 1)
                },
                |[data, flag]| {
                    data.set(1);
                    flag.0.xchg(1, Release);
                },
            );
        });
    }
}
