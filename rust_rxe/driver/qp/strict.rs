// SPDX-License-Identifier: GPL-2.0

//! The strict mode of a QP: it takes every liberty that a card may, and says which rule was broken.
//!
//! A WQE is fetched as soon as it is posted, and given to the transport only after a delay. That is
//! time for a program to change a buffer too early, and for a READ to be overtaken.

use super::host::Pass;
use crate::abstractions::{
    crc32_le,
    rdma::{
        consumer::Sge,
        QpState, //
    }, //
};
use crate::driver::{
    mr::Cursor,
    prelude::*,
    table::filled, //
};
use crate::transport::{
    Instant,
    Operation,
    Remote,
    SendWqe,
    Wait, //
};
use crate::wire::{
    Header,
    Kind, //
};
use core::{
    fmt,
    iter, //
};

/// The longest that a response is held back, in nanoseconds: a quarter of the shortest timeout that
/// the transport keeps to, so that it costs the peer no retry.
const MAX_RESPONSE_DELAY: u64 = 1024 << 10;

/// A buffer is compared in this many places, of this many bytes each, whatever its length.
const SAMPLES: u32 = 8;
const SAMPLE_SIZE: usize = 128;

/// A rule whose breach is logged, once for each QP.
#[derive(Clone, Copy)]
pub(crate) enum Breach {
    Unsignalled,
    Reuse,
    LocalFence,
    RemoteFence,
    PathMtu,
}

/// Bytes under one key.
#[derive(Clone, Copy)]
struct Extent {
    key: u32,
    start: u64,
    length: u32,
}

impl Extent {
    fn local(sge: Sge<'_>) -> Option<Self> {
        match sge {
            Sge::Keyed {
                address,
                length,
                key,
            } => Some(Self {
                key,
                start: address,
                length,
            }),
            Sge::Direct(_) => None,
        }
    }

    fn remote(Remote { rkey, address }: Remote, length: u32) -> Self {
        Self {
            key: rkey,
            start: address,
            length,
        }
    }

    fn overlaps(self, other: Self) -> bool {
        let end = |extent: Self| extent.start.saturating_add(extent.length.into());
        self.key == other.key && self.start.max(other.start) < end(self).min(end(other))
    }
}

/// What is known of a WQE from when it was posted.
#[derive(Clone, Copy)]
struct Note {
    wqe: SendWqe,
    due: Instant,
    /// That of the bytes that it sends.
    digest: Option<u32>,
    /// The first buffer that its response fills.
    result: Option<Extent>,
}

/// What a strict QP has beside the others.
pub(crate) struct Strict {
    delay: u64,
    /// By the slot, which the transport takes in turn.
    notes: KVVec<Option<Note>>,
    /// The slot of the oldest WQE.
    oldest: usize,
    /// How many have been fetched, and how many of those the transport has.
    fetched: usize,
    given: usize,
    max_send_wr: u32,
    /// The WQEs that have completed since the last CQE, and keep their places.
    unreported: u32,
    /// The responses that are due may go from then on.
    responses_go: Option<Instant>,
    /// A bit for each [`Breach`] that has been logged.
    logged: u8,
}

impl Strict {
    /// For a QP that works on `slots` WQEs at once, and begins each `delay` nanoseconds late.
    pub(crate) fn new(slots: u32, max_send_wr: u32, delay: u64) -> Result<KBox<Self>> {
        let strict = Self {
            delay,
            notes: filled(slots as usize, || None)?,
            oldest: 0,
            fetched: 0,
            given: 0,
            max_send_wr,
            unreported: 0,
            responses_go: None,
            logged: 0,
        };
        Ok(KBox::new(strict, GFP_KERNEL_ACCOUNT)?)
    }

    /// Forgets all work, and returns how many WQEs can then be posted.
    pub(super) fn clear(&mut self) -> u32 {
        (self.oldest, self.fetched, self.given, self.unreported) = (0, 0, 0, 0);
        self.responses_go = None;
        self.max_send_wr
    }

    /// Whether `breach` has yet to be logged. It has been from now on.
    pub(crate) fn is_news(&mut self, breach: Breach) -> bool {
        let (before, bit) = (self.logged, 1 << breach as u8);
        self.logged |= bit;
        before & bit == 0
    }

    /// The WQEs that have completed, and still take room in the send queue.
    pub(super) fn unreported(&self) -> u32 {
        self.unreported
    }

    /// What it waits for, if that is the strict mode's doing.
    pub(super) fn wait(&self, now: Instant) -> Option<Wait> {
        let is_late = self.given == 0 && self.deadline(now).is_some();
        let is_full = self.unreported >= self.max_send_wr;
        is_full
            .then_some(Wait::SignalledRequest)
            .or(is_late.then_some(Wait::StrictDelay))
    }

    /// The WQEs that have been fetched, and that the transport has yet to take.
    pub(super) fn kept_back(&self) -> usize {
        self.fetched.saturating_sub(self.given)
    }

    /// The slot of the WQE that has `older` ones before it.
    fn slot(&self, older: usize) -> usize {
        let slot = self
            .oldest
            .wrapping_add(older)
            .checked_rem(self.notes.len());
        slot.unwrap_or(0)
    }

    fn note(&self, older: usize) -> Option<&Note> {
        let note = self.notes.get(self.slot(older))?.as_ref();
        note.filter(|_| older < self.fetched)
    }

    /// When a WQE or a response that is held back needs a pass.
    pub(super) fn deadline(&self, now: Instant) -> Option<u64> {
        let next = self.note(self.given).map(|note| note.due);
        let times = [next, self.responses_go].into_iter().flatten();
        // What is overdue waits for the transport, which has deadlines of its own.
        times.filter(|&time| time > now).min().map(|time| time.0)
    }

    /// Whether the packet has to wait, being the start of a response. What the peer has sent behind
    /// the request is executed meanwhile, and counts against `max_dest_rd_atomic`.
    pub(super) fn holds_back(&mut self, header: &Header, now: Instant) -> bool {
        let is_response = matches!(
            header.code.kind(),
            Kind::ReadResponse | Kind::AtomicAcknowledge
        );
        let later = Instant(now.0.saturating_add(self.delay.min(MAX_RESPONSE_DELAY)));
        is_response
            && header.code.position().starts()
            && now < *self.responses_go.get_or_insert(later)
    }

    pub(super) fn holds_responses(&self) -> bool {
        self.responses_go.is_some()
    }

    /// Has the next response wait again, if the last have had their turn.
    pub(super) fn end_responses(&mut self, now: Instant) {
        self.responses_go.take_if(|time| *time <= now);
    }

    /// The WQEs that may be outstanding when one more begins, newest first: those since the fence.
    fn unfenced(&self) -> impl Iterator<Item = &Note> {
        let mut is_fenced = false;
        let notes = (0..self.fetched).rev().filter_map(|older| self.note(older));
        notes.take_while(move |note| !core::mem::replace(&mut is_fenced, note.wqe.fenced))
    }
}

fn sends_bytes(wqe: &SendWqe) -> bool {
    use Operation::*;
    matches!(
        wqe.operation,
        Send(_) | Datagram { .. } | Write(..) | AtomicWrite(_)
    )
}

impl Pass<'_> {
    fn report(&mut self, breach: Breach, message: fmt::Arguments<'_>) {
        let strict = self.resources.strict.as_mut();
        if strict.is_some_and(|strict| strict.is_news(breach)) {
            let qp = self.qp;
            qp.reporter()
                .answer(format_args!("QP {}: strict: {message}", qp.number));
        }
    }

    /// A checksum over samples of the `length` bytes in `slot`, if they can be read at once.
    fn digest(&mut self, slot: usize, length: u32) -> Option<u32> {
        let (sends, memory) = (&self.resources.sends, &mut self.resources.memory);
        let mut sample = [0; SAMPLE_SIZE];
        let sample = sample.get_mut(..SAMPLE_SIZE.min(length as usize))?;
        // CAST: It is no more than `length`.
        let (size, last) = (sample.len(), length.wrapping_sub(sample.len() as u32));
        // A look must neither fetch a page, nor hide that a fetch has failed.
        let faults = (memory.fault.take(), memory.failed_fault.take());
        let digest = (0..SAMPLES).try_fold(0, |crc, index| {
            let offset = last.div_ceil(SAMPLES - 1).saturating_mul(index).min(last);
            let cursor = Cursor::new(iter::once(&mut *sample), size, 1);
            let copy = sends.with_buffers(slot, |sges| {
                memory.copy_list(memory.pd, sges, offset, cursor)
            });
            copy?.ok().map(|_| crc32_le(crc, sample))
        });
        (memory.fault, memory.failed_fault) = faults;
        digest
    }

    /// Logs a `wqe` that touches what an earlier READ does, and does not wait for that.
    fn check_fence(&mut self, slot: usize, wqe: &SendWqe) -> Option<()> {
        let (strict, sends) = (self.resources.strict.as_ref()?, &self.resources.sends);
        let target = match wqe.operation {
            Operation::Write(remote, _) => Some(Extent::remote(remote, wqe.length)),
            Operation::Atomic(remote, _) | Operation::AtomicWrite(remote) => {
                Some(Extent::remote(remote, 8))
            }
            _ => None,
        };
        let is_read = |note: &Note| match (note.wqe.operation, target) {
            (Operation::Read(source), Some(target)) => {
                Extent::remote(source, note.wqe.length).overlaps(target)
            }
            _ => false,
        };
        let is_filled = |buffer| {
            strict
                .unfenced()
                .filter_map(|note| note.result)
                .any(|result| result.overlaps(buffer))
        };
        let overwrites = strict.unfenced().any(is_read);
        let is_early = sends_bytes(wqe)
            && sends.with_buffers(slot, |sges| sges.filter_map(Extent::local).any(is_filled))?;
        let id = sends.get(slot)?.id;
        if overwrites {
            self.report(Breach::RemoteFence, format_args!(
                "wr_id {id:#x} changes memory that an earlier READ has yet to read: it needs IBV_SEND_FENCE"
            ));
        }
        if is_early {
            self.report(Breach::LocalFence, format_args!(
                "wr_id {id:#x} sends a buffer that an earlier READ or atomic has yet to fill: it needs IBV_SEND_FENCE"
            ));
        }
        Some(())
    }

    fn take_note(&mut self) -> Option<()> {
        let strict = self.resources.strict.as_ref()?;
        let slot = (strict.fetched < strict.notes.len()).then(|| strict.slot(strict.fetched))?;
        let due = Instant(self.now.0.saturating_add(strict.delay));
        let wqe = self.fetch(slot)?;

        let strict = self.resources.strict.as_ref()?;
        let mut older = (0..strict.fetched).filter_map(|older| strict.note(older));
        // A response may rightly change the buffer of a WQE that is fenced.
        let follows_read = older.any(|note| note.result.is_some());
        if follows_read && !wqe.fenced {
            self.check_fence(slot, &wqe);
        }
        let is_steady = sends_bytes(&wqe) && !follows_read;
        let digest = is_steady.then(|| self.digest(slot, wqe.length)).flatten();
        let has_result = matches!(wqe.operation, Operation::Read(_) | Operation::Atomic(..));
        let first = || {
            self.resources
                .sends
                .with_buffers(slot, |mut sges| sges.find_map(Extent::local))
        };
        let nowhere = Extent {
            key: 0,
            start: 0,
            length: 0,
        };
        let result = has_result.then(|| first().flatten().unwrap_or(nowhere));

        let strict = self.resources.strict.as_mut()?;
        *strict.notes.get_mut(slot)? = Some(Note {
            wqe,
            due,
            digest,
            result,
        });
        strict.fetched = strict.fetched.wrapping_add(1);
        Some(())
    }

    /// Fetches what has been posted to a strict QP, as far as there are slots.
    pub(super) fn look_ahead(&mut self) {
        while self.take_note().is_some() {}
    }

    /// The next WQE, which is in `slot`, if its time has come. One that is flushed does not wait.
    pub(super) fn fetch_late(&mut self, slot: usize) -> Option<SendWqe> {
        self.look_ahead();
        let is_flushed =
            self.resources.is_flushing || self.has_failed || self.qp.is_in(QpState::Sqe);
        let strict = self.resources.strict.as_mut()?;
        let note = *strict
            .note(strict.given)
            .filter(|note| is_flushed || note.due <= self.now)?;
        let is_next = (strict.slot(strict.given) == slot).then_some(());
        self.rules
            .check(is_next, "the slots are taken in turn")
            .ok()?;
        strict.given = strict.given.wrapping_add(1);

        let before = note.digest.filter(|_| !is_flushed);
        let digests = before.and_then(|before| Some((before, self.digest(slot, note.wqe.length)?)));
        if digests.is_some_and(|(before, now)| before != now) {
            let id = self.resources.sends.get(slot).map_or(0, |wqe| wqe.id);
            self.report(Breach::Reuse, format_args!(
                "the buffer of wr_id {id:#x} was changed before its completion, and the new bytes were sent"
            ));
        }
        Some(note.wqe)
    }

    /// Takes note that the oldest WQE completes. Without a CQE it keeps its place.
    #[cold]
    pub(super) fn retire_strictly(&mut self, has_cqe: bool) {
        let Some(strict) = self.resources.strict.as_mut() else {
            return;
        };
        strict.oldest = strict.slot(1);
        strict.fetched = strict.fetched.saturating_sub(1);
        strict.given = strict.given.saturating_sub(1);
        strict.unreported = if has_cqe {
            0
        } else {
            strict.unreported.saturating_add(1)
        };
        let (unreported, size) = (strict.unreported, strict.max_send_wr);
        self.resources.sends.withhold(unreported, size);
        if unreported >= size {
            self.report(Breach::Unsignalled, format_args!(
                "all {size} requests in the send queue are unsignalled, so it stays full: signal at least one in {size}"
            ));
        }
    }
}
