// SPDX-License-Identifier: GPL-2.0

//! A program that polls on the end of a message.

use super::{race, Lock, Plain};
use crate::last_word::{self, Store};
use loom::sync::atomic::{fence, Ordering::Acquire};
use std::{cell::Cell, ops::Range, rc::Rc};

fn bytes_of(store: &Store<'_>) -> Vec<u8> {
    match store {
        Store::Bulk(bytes) => bytes.to_vec(),
        Store::U8(value) => value.to_ne_bytes().into(),
        Store::U16(value) => value.to_ne_bytes().into(),
        Store::U32(value) => value.to_ne_bytes().into(),
        Store::U64(value) => value.to_ne_bytes().into(),
    }
}

/// `Span::place` is sound only if the steps stay inside the data and are aligned.
#[test]
fn each_byte_is_stored_once_and_no_aligned_flag_is_torn() {
    for (address, length) in (0..16).flat_map(|at| (0..=24).map(move |length| (at, length))) {
        loom::model(move || {
            let data: Vec<u8> = (1..=length).collect();
            let (mut stored, mut integers) = (Vec::new(), Vec::new());
            last_word::copy(address, &data, |offset, store| {
                let (start, bytes) = (address + offset, bytes_of(&store));
                assert_eq!(offset, stored.len());
                if !matches!(store, Store::Bulk(_)) {
                    assert_eq!(start % bytes.len(), 0);
                    integers.push(start..start + bytes.len());
                }
                stored.extend(bytes);
            });
            assert_eq!(stored, data);

            let end = address + data.len();
            for start in end - data.len().min(8)..end {
                let fits = |size: &usize| start % size == 0 && start + size <= end;
                for size in [1, 2, 4, 8].into_iter().filter(fits) {
                    let covers = |step: &Range<_>| step.start <= start && start + size <= step.end;
                    assert!(integers.iter().any(covers), "{size} bytes at {start}");
                }
            }
        });
    }
}

/// Memory with a bit for each byte, which is set once the byte has been stored.
struct Memory {
    words: [Plain; 4],
    /// What the words hold, for a writer. Loom does not see this.
    latest: [Cell<u64>; 4],
    qp: Lock,
}

impl Memory {
    fn new() -> Rc<Self> {
        Rc::new(Self {
            words: [(); 4].map(|()| Plain::new()),
            latest: Default::default(),
            qp: Lock::new(),
        })
    }

    fn place(&self, piece: Range<usize>) {
        last_word::copy(piece.start, &vec![1; piece.len()], |offset, store| {
            let start = piece.start + offset;
            let bits = ((1 << bytes_of(&store).len()) - 1) << start;
            for (index, (word, latest)) in self.words.iter().zip(&self.latest).enumerate().rev() {
                let part: u64 = bits & (0xff << (8 * index));
                if part != 0 {
                    latest.set(latest.get() | part);
                    word.set(latest.get());
                }
            }
        });
    }

    fn has(&self, address: usize) -> bool {
        (self.words[address / 8].get() >> address) & 1 != 0
    }

    /// Looks once at the byte at `polled`. If it has come, so must all from `start` on.
    fn poll(&self, start: usize, polled: usize) {
        if self.has(polled) {
            fence(Acquire);
            assert!((start..polled).all(|address| self.has(address)));
        }
    }
}

/// The cut is where a page, an SGE or a packet ends, or an earlier message.
#[test]
fn any_byte_of_the_last_word_follows_all_before_it() {
    for end in 17..=24 {
        for cut in end - 9..=end {
            for polled in end - 8..end {
                loom::model(move || {
                    let place = move |memory: &Memory| {
                        memory.place(3..cut);
                        memory.place(cut..end);
                    };
                    race(&Memory::new(), place, |memory| memory.poll(3, polled));
                });
            }
        }
    }
}

#[test]
fn the_last_word_follows_what_an_earlier_owner_placed() {
    loom::model(|| {
        let memory = Memory::new();
        let next = Rc::new(Cell::new(0));
        let owners = [(); 2].map(|()| {
            let (memory, next) = (memory.clone(), next.clone());
            loom::thread::spawn(move || {
                if let Some(_owner) = memory.qp.try_lock() {
                    let start = next.replace(16);
                    memory.place(start..start + 16);
                }
            })
        });
        memory.poll(0, 31);
        owners.into_iter().for_each(|owner| owner.join().unwrap());
    });
}
