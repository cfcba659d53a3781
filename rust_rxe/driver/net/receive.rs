// SPDX-License-Identifier: GPL-2.0

//! From a received batch to runs whose ICRCs are right.

use super::{
    KernelCrc,
    Network, //
};
use crate::abstractions::net::{
    Datagrams,
    Reader, //
};
use crate::driver::{
    observe::Tally,
    sched::Origin, //
};
use crate::transport::{
    Counter,
    Stalled, //
};
use crate::wire::{
    icrc::{
        PseudoHeader,
        Seed, //
    },
    Packet,
    ParseError,
    Run,
    Template,
    BTH_SIZE,
    ICRC_SIZE, //
};

/// The most packets that join the first of a run. At the usual MTU they are still in the first
/// level of the cache when they are copied.
const MAX_FOLLOWERS: usize = 31;

/// Where a run is in its skb.
#[derive(Clone, Copy)]
pub(crate) struct InBatch {
    pub(crate) index: u16,
    /// None of its packets has been presented before.
    pub(crate) is_new: bool,
}

/// Checks the ICRCs of one skb.
struct Checker {
    pseudo_header: PseudoHeader,
    /// An skb keeps only its first IPv4 id. The others count up from it, or are all the same.
    ids_count_up: bool,
}

impl Checker {
    /// If the ICRC of packet `index` is right, gives what checks those after it.
    #[inline]
    fn check(&mut self, index: u16, packet: &[u8], icrc: &[u8; ICRC_SIZE]) -> Option<Seed> {
        let guesses = [self.ids_count_up, !self.ids_count_up];
        let size = packet.len().wrapping_add(ICRC_SIZE);
        for ids_count_up in guesses.into_iter().take(if index == 0 { 1 } else { 2 }) {
            let segment = if ids_count_up { index } else { 0 };
            self.pseudo_header.set_segment(segment, size);
            let mut seed = Seed::new::<KernelCrc>(&mut self.pseudo_header, ids_count_up);
            if seed.next_icrc::<KernelCrc>(packet) == *icrc {
                self.ids_count_up = ids_count_up;
                return Some(seed);
            }
        }
        None
    }
}

/// Fills `room` with the packets of `size` bytes that go on with a run, and returns how many.
#[inline(never)]
fn gather<'a>(
    reader: &mut Reader<'a>,
    size: usize,
    mut template: Template,
    mut seed: Option<Seed>,
    room: &mut [&'a [u8]],
) -> usize {
    let mut count = 0;
    loop {
        let before = count;
        let mut goes_on = true;
        for (place, frame) in room.iter_mut().skip(count).zip(reader.contiguous(size)) {
            let checked = frame.split_last_chunk().and_then(|(packet, icrc)| {
                let asks_for_ack = template.accept(packet)?;
                let is_intact = seed
                    .as_mut()
                    .is_none_or(|seed| seed.next_icrc::<KernelCrc>(packet) == *icrc);
                is_intact.then_some((packet, asks_for_ack))
            });
            if let Some((packet, _)) = checked {
                (*place, count) = (packet, count.wrapping_add(1));
            }
            if checked.is_none_or(|(_, asks_for_ack)| asks_for_ack) {
                goes_on = false;
                break;
            }
        }
        reader.skip(count.wrapping_sub(before));
        if !goes_on || count == before {
            return count;
        }
    }
}

impl Network {
    /// Calls `take` with each run among the packets of `origin`, and counts the others. If that
    /// stalls, `origin` is left with the packets that have yet to be taken.
    #[inline]
    pub(crate) fn read(
        &self,
        datagrams: &Datagrams,
        origin: &mut Origin,
        tally: &impl Tally,
        mut take: impl FnMut(Run<'_>, InBatch) -> Result<(), Stalled>,
    ) -> Result<(), Stalled> {
        let headers = datagrams.headers();
        let mut checker = match PseudoHeader::new(headers) {
            _ if origin.is_local || origin.is_checked => None,
            Some(pseudo_header) => Some(Checker {
                pseudo_header,
                ids_count_up: true,
            }),
            None => {
                tally.add(Counter::Malformed, origin.count());
                return Ok(());
            }
        };
        let mut reader = datagrams.reader();
        reader.skip(origin.first.into());
        let (mut intact, mut intact_bytes, mut outcome) = (0u32, 0u32, Ok(()));

        while origin.first < origin.end && outcome.is_ok() {
            let at = InBatch {
                index: origin.first,
                is_new: origin.first >= origin.seen,
            };
            let (size, mut scratch) = (reader.len(), None);
            let frame = reader.in_place(size).or_else(|| {
                let scratch = scratch.insert(self.scratch.local().lock());
                reader.copy(scratch.get_mut(..size)?)
            });
            reader.skip(1);
            origin.first = at.index.wrapping_add(1);

            let parts = frame.and_then(<[u8]>::split_last_chunk);
            let Some((bytes, icrc)) = parts.filter(|(bytes, _)| bytes.len() >= BTH_SIZE) else {
                tally.count(Counter::Malformed);
                continue;
            };
            let check = |checker: &mut Checker| checker.check(at.index, bytes, icrc).ok_or(());
            let Ok(seed) = checker.as_mut().map(check).transpose() else {
                tally.count(Counter::IcrcErrors);
                continue;
            };

            let packet = Packet::parse(bytes);
            let (mut room, mut followers): ([&[u8]; MAX_FOLLOWERS], &[&[u8]]);
            followers = &[];
            if let Some(template) = packet.as_ref().ok().and_then(Template::after) {
                let end = if at.is_new { origin.end } else { origin.seen };
                room = [&[]; MAX_FOLLOWERS];
                let limit = usize::from(end.saturating_sub(origin.first)).min(MAX_FOLLOWERS);
                let places = room.split_at_mut(limit).0;
                let count = gather(&mut reader, size, template, seed, places);
                followers = room.get(..count).unwrap_or(&[]);
            }
            // CAST: All of these are within one skb.
            origin.first = origin.first.wrapping_add(followers.len() as u16);
            if at.is_new {
                let count = u32::from(origin.first.wrapping_sub(at.index));
                intact = intact.wrapping_add(count);
                intact_bytes = intact_bytes
                    .wrapping_add(count.wrapping_mul(headers.len().wrapping_add(size) as u32));
            }
            match &packet {
                Ok(first) => outcome = take(Run { first, followers }, at),
                Err(ParseError::Malformed) => tally.count(Counter::Malformed),
                Err(ParseError::UnknownOpcode) => tally.count(Counter::BadOpcode),
            }
            if let Err(Stalled { taken }) = outcome {
                origin.seen = origin.seen.max(origin.first);
                origin.first = at.index.wrapping_add(taken as u16);
            }
        }
        if !origin.is_checked {
            tally.add(Counter::ReceivedPackets, intact);
            tally.add(Counter::ReceivedBytes, intact_bytes);
        }
        outcome
    }
}
