// SPDX-License-Identifier: GPL-2.0

//! The events that one QP has been told to raise.

use super::Event;
use crate::driver::prelude::*;

const EVENTS: [Event; 3] = [Event::SrqError, Event::CqError, Event::QpFatal];

/// A bit for each of [`EVENTS`]. The kick that follows an order publishes it.
pub(crate) struct Orders(Atomic<u32>);

fn bits() -> impl Iterator<Item = (Event, u32)> {
    EVENTS.into_iter().zip([1, 2, 4])
}

impl Orders {
    pub(crate) fn new() -> Self {
        Self(Atomic::new(0))
    }

    pub(crate) fn give(&self, event: Event) {
        let bit = bits()
            .find(|&(other, _)| other == event)
            .map_or(0, |(_, bit)| bit);
        let mut before = 0;
        while let Err(seen) = self.0.cmpxchg(before, before | bit, Relaxed) {
            before = seen;
        }
    }

    pub(crate) fn take(&self) -> impl Iterator<Item = Event> {
        let given = self.0.xchg(0, Relaxed);
        bits().filter_map(move |(event, bit)| (given & bit != 0).then_some(event))
    }
}
