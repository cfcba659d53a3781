// SPDX-License-Identifier: GPL-2.0

//! The words of a ring's header that spare system calls, whatever a process has left in them.

use crate::{
    input::Input,
    uapi::{
        arming::{self, Armed},
        doorbell::{Doorbell, Hush},
        layout::Plain,
        word::{ProcessWord, Word},
    },
};
use std::cell::Cell;

impl Word for Cell<u32> {
    fn get(&self) -> u32 {
        Cell::get(self)
    }

    fn set(&self, value: u32) {
        Cell::set(self, value);
    }

    fn set_release(&self, value: u32) {
        Cell::set(self, value);
    }

    fn replace(&self, value: u32) -> u32 {
        Cell::replace(self, value)
    }

    fn full_barrier() {}
}

impl ProcessWord for Cell<u32> {
    fn or_acquire(&self, bits: u32) -> u32 {
        self.replace(self.get() | bits)
    }
}

/// One visit by the kernel must put each word right.
pub(crate) fn run(input: &[u8]) {
    let mut input = Input(input);
    let mask = (2 << (input.byte() % 24)) - 1;
    let [arming, word, producer, room] = [(); 4].map(|()| Cell::new(u32::read(input.take(4))));

    arming::begin(&arming);
    assert!(!arming::arm(&arming, false));
    arming::end(&arming);
    assert!(arming::arm(&arming, true));
    assert_eq!(arming::begin(&arming), Armed::Solicited);

    let doorbell = Doorbell {
        word: &word,
        producer: &producer,
        mask,
    };
    let (seen, room) = (doorbell.listen(), room.get().max(1));
    assert!(seen <= mask);
    let is_wanted = |posted: u32| doorbell.is_wanted(seen, (seen + posted) & mask, false);
    assert!(is_wanted(1));
    doorbell.hush(Hush::Batch(room), seen);
    assert_eq!((is_wanted(1), is_wanted(mask)), (room == 1, room <= mask));
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    [0, 1, 0xff].map(|byte| vec![byte; 17]).into()
}
