// SPDX-License-Identifier: GPL-2.0

//! What stands in for the module's `abstractions`.

pub mod barrier {
    use loom::sync::atomic::{fence, Ordering};

    pub fn smp_mb() {
        fence(Ordering::SeqCst);
    }

    /// The nearest that loom has. It orders earlier loads too, which no check relies on.
    pub fn smp_wmb() {
        fence(Ordering::Release);
    }
}

pub mod memory {
    use crate::{layout::RingHeader, prelude::*, sync::atomic::Atomic};
    use loom::cell::Cell;
    use std::mem::offset_of;

    pub const PRODUCER: usize = offset_of!(RingHeader, producer_index);
    pub const CONSUMER: usize = offset_of!(RingHeader, consumer_index);
    pub const ARMING: usize = offset_of!(RingHeader, arming);
    pub const CAUGHT_UP: usize = offset_of!(RingHeader, caught_up);
    pub const DOORBELL: usize = offset_of!(RingHeader, doorbell);
    pub const SLOTS: usize = size_of::<RingHeader>();

    /// A ring's memory. Loom fails a check in which two accesses to a byte of a slot are unordered.
    pub struct Shared {
        words: [(usize, Atomic<u32>); 7],
        slots: Vec<Cell<u8>>,
    }

    impl Shared {
        pub fn new(size: usize) -> Result<Self> {
            Ok(Self {
                words: [
                    offset_of!(RingHeader, log2_elem_size),
                    offset_of!(RingHeader, index_mask),
                    PRODUCER,
                    CONSUMER,
                    ARMING,
                    DOORBELL,
                    CAUGHT_UP,
                ]
                .map(|offset| (offset, Atomic::new(0))),
                slots: (SLOTS..size).map(|_| Cell::new(0)).collect(),
            })
        }

        pub fn size(&self) -> usize {
            SLOTS + self.slots.len()
        }

        pub fn at(&self, offset: usize) -> Option<Span<'_>> {
            (offset < self.size()).then_some(Span(self, offset))
        }

        pub fn word<const AT: usize>(&self) -> &Atomic<u32> {
            let found = self.words.iter().find(|(offset, _)| *offset == AT);
            &found.unwrap().1
        }
    }

    #[derive(Clone, Copy)]
    pub struct Span<'a>(&'a Shared, usize);

    impl<'a> Span<'a> {
        fn bytes(self) -> impl Iterator<Item = &'a Cell<u8>> {
            self.0.slots[self.1 - SLOTS..].iter()
        }

        pub fn read(self, buffer: &mut [u8]) -> usize {
            let pairs = buffer.iter_mut().zip(self.bytes());
            pairs.fold(0, |count, (to, from)| {
                *to = from.get();
                count + 1
            })
        }

        pub fn write(self, data: &[u8]) -> usize {
            let pairs = self.bytes().zip(data);
            pairs.inspect(|(to, from)| to.set(**from)).count()
        }

        pub fn first<const N: usize>(self) -> Option<[u8; N]> {
            let mut bytes = [0; N];
            (self.read(&mut bytes) == N).then_some(bytes)
        }

        pub fn skip(self, offset: usize) -> Option<Self> {
            self.0.at(self.1 + offset)
        }
    }
}
