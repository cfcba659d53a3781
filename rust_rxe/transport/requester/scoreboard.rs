// SPDX-License-Identifier: GPL-2.0

//! The responses that are missing, and which of them have been asked for again.
//!
//! Of the PSNs that the peer has executed and that are not done, each lies in a gap, is held by the
//! host, or needs no response. A response for which the board has no room stays missing.

use super::sequence::Sequence;
use crate::transport::Tables;
use core::ops::Range;

/// The most gaps: those of several round trips, on a long path that loses one packet in a hundred.
const CAPACITY: usize = 64;

/// What has become of the last request for a gap.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Asked {
    #[default]
    Never,
    /// Nothing has come since.
    Waiting,
    Arriving,
    Lost,
}

/// Its PSNs count from the board's origin.
#[derive(Clone, Copy, Default)]
struct Gap {
    start: u32,
    /// All before this has been asked for.
    next: u32,
    end: u32,
    /// How far the requester had got then. The answer comes before that to any later request.
    sent: u32,
    asked: Asked,
}

/// Missing responses that have yet to be asked for.
pub(super) struct Wanted {
    pub(super) index: usize,
    pub(super) range: Range<Sequence>,
    /// The last PSN before them that is missing too.
    pub(super) missing_before: Option<Sequence>,
    pub(super) was_asked_for: bool,
}

pub(super) struct Scoreboard<T: Tables> {
    origin: Sequence,
    /// One gap is enough while nothing is held. The spare table takes its place.
    only: [Gap; 1],
    spare: Option<T::Spare<Gap>>,
    len: u8,
    /// A response could not be kept, so it is no use to ask for later ones.
    is_cramped: bool,
}

impl<T: Tables> Scoreboard<T> {
    pub(super) fn new() -> Self {
        Self {
            origin: Sequence::default(),
            only: Default::default(),
            spare: None,
            len: 0,
            is_cramped: false,
        }
    }

    fn table(&self) -> &[Gap] {
        self.spare.as_deref().unwrap_or(&self.only)
    }

    fn table_mut(&mut self) -> &mut [Gap] {
        self.spare.as_deref_mut().unwrap_or(&mut self.only)
    }

    fn gaps(&self) -> &[Gap] {
        self.table().get(..self.len.into()).unwrap_or(&[])
    }

    fn gaps_mut(&mut self) -> &mut [Gap] {
        let len = self.len.into();
        self.table_mut().get_mut(..len).unwrap_or(&mut [])
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn is_cramped(&self) -> bool {
        self.is_cramped || usize::from(self.len) >= CAPACITY - 2
    }

    fn find(&self, sequence: Sequence) -> Option<(usize, Gap)> {
        let origin = self.origin;
        let mut gaps = self.gaps().iter().copied().enumerate();
        gaps.find(|(_, gap)| (origin.plus(gap.start)..origin.plus(gap.end)).contains(&sequence))
    }

    /// The end of the gap that `sequence` lies in.
    #[inline]
    pub(super) fn gap_end(&self, sequence: Sequence) -> Option<Sequence> {
        let (_, gap) = self.find(sequence)?;
        Some(self.origin.plus(gap.end))
    }

    /// Whether a missing response is the first copy, and was only late. A repeat `starts` afresh.
    pub(super) fn is_late(&self, sequence: Sequence, starts: bool) -> bool {
        self.find(sequence).is_some_and(|(_, gap)| match gap.asked {
            Asked::Never => true,
            Asked::Waiting => !starts && sequence == self.origin.plus(gap.start),
            Asked::Arriving | Asked::Lost => false,
        })
    }

    /// Returns whether the board can say that `sequence` is held, and still add a gap behind it.
    pub(super) fn make_room(&mut self, sequence: Sequence) -> bool {
        if self.spare.is_none() && !self.is_empty() {
            self.spare = T::spare(CAPACITY);
            let [only] = self.only;
            if let Some(first) = self.table_mut().first_mut() {
                *first = only;
            }
        }
        let free = self.table().len().saturating_sub(self.len.into());
        match self.find(sequence) {
            Some((_, gap)) if sequence == self.origin.plus(gap.start) => true,
            Some(_) => free > 1,
            None => free > 0,
        }
    }

    pub(super) fn note_dropped(&mut self) {
        self.is_cramped = true;
    }

    /// Adds PSNs that are later than all others.
    pub(super) fn add(&mut self, missing: Range<Sequence>) {
        if self.is_empty() {
            self.origin = missing.start;
        }
        let (start, end) = (
            missing.start.since(self.origin),
            missing.end.since(self.origin),
        );
        let is_full = usize::from(self.len) == self.table().len();
        match self.gaps_mut().last_mut() {
            Some(last) if last.end == start || is_full => last.end = end,
            _ => {
                let gap = Gap {
                    start,
                    next: start,
                    end,
                    ..Gap::default()
                };
                self.insert(self.len.into(), gap);
            }
        }
    }

    /// Takes a response that is now held out of its gap. If `is_in_order`, what was asked for
    /// before it is lost.
    pub(super) fn fill(&mut self, sequence: Sequence, is_in_order: bool) {
        let at = sequence.since(self.origin);
        let Some((index, gap)) = self.find(sequence) else {
            return;
        };
        if let Some(rest) = self.gaps_mut().get_mut(index) {
            rest.cut_before(at.saturating_add(1));
        }
        if gap.start < at {
            let mut front = Gap {
                next: gap.next.min(at),
                end: at,
                ..gap
            };
            if is_in_order && at < gap.next {
                front.give_up();
            }
            self.insert(index, front);
        }
        self.remove_empty();
    }

    /// Forgets all before `acked`.
    #[inline]
    pub(super) fn advance(&mut self, acked: Sequence) {
        if self.is_empty() || acked <= self.origin {
            return;
        }
        let count = acked.since(self.origin);
        self.origin = acked;
        for gap in self.gaps_mut() {
            gap.cut_before(count);
            for psn in [&mut gap.start, &mut gap.next, &mut gap.end, &mut gap.sent] {
                *psn = psn.saturating_sub(count);
            }
        }
        self.remove_empty();
    }

    /// Takes every repeat for lost that was asked for before the request for `answered`.
    pub(super) fn give_up_before(&mut self, answered: Sequence) {
        let answered = answered.since(self.origin);
        for gap in self.gaps_mut() {
            if gap.start < gap.next && gap.sent < answered {
                gap.give_up();
            }
        }
    }

    /// What has yet to be asked for, in the first such gap from `index` on.
    pub(super) fn wanted(&self, index: usize) -> Option<Wanted> {
        let mut gaps = self.gaps().iter().enumerate().skip(index);
        let (index, gap) = gaps.find(|(_, gap)| gap.next < gap.end)?;
        let missing_end = match gap.start < gap.next {
            true => Some(gap.next),
            false => self.gaps().get(index.wrapping_sub(1)).map(|gap| gap.end),
        };
        Some(Wanted {
            index,
            range: self.origin.plus(gap.next)..self.origin.plus(gap.end),
            missing_before: missing_end.map(|end| self.origin.plus(end).previous()),
            was_asked_for: gap.asked == Asked::Lost,
        })
    }

    /// Notes that a gap has been asked for up to `end`, when the requester had got to `sent`.
    pub(super) fn note_asked(&mut self, index: usize, end: Sequence, sent: Sequence) {
        let origin = self.origin;
        if let Some(gap) = self.gaps_mut().get_mut(index) {
            if gap.start == gap.next {
                gap.asked = Asked::Waiting;
            }
            (gap.next, gap.sent) = (end.since(origin).min(gap.end), sent.since(origin));
        }
    }

    /// Notes that what is wanted of a gap needs no response, up to `end`.
    pub(super) fn skip(&mut self, index: usize, end: Sequence) {
        let end = end.since(self.origin);
        if let Some(gap) = self.gaps_mut().get_mut(index) {
            let end = end.min(gap.end);
            if gap.start == gap.next {
                gap.start = end;
            }
            gap.next = end;
        }
        self.remove_empty();
    }

    fn insert(&mut self, index: usize, gap: Gap) {
        let len = self.len.into();
        if let Some(tail @ [.., _]) = self.table_mut().get_mut(index..=len) {
            tail.rotate_right(1);
            if let Some(place) = tail.first_mut() {
                *place = gap;
            }
            self.len = self.len.wrapping_add(1);
        }
    }

    fn remove_empty(&mut self) {
        while let Some(index) = self.gaps().iter().position(|gap| gap.start >= gap.end) {
            if let Some(tail @ [_, ..]) = self.gaps_mut().get_mut(index..) {
                tail.rotate_left(1);
            }
            self.len = self.len.wrapping_sub(1);
        }
        if self.is_empty() {
            *self = Self::new();
        }
    }
}

impl Gap {
    /// Notes that nothing before `start` is missing any more.
    fn cut_before(&mut self, start: u32) {
        if start > self.start {
            (self.start, self.next) = (start, self.next.max(start));
            if self.asked == Asked::Waiting {
                self.asked = Asked::Arriving;
            }
        }
    }

    fn give_up(&mut self) {
        (self.next, self.asked) = (self.start, Asked::Lost);
    }
}
