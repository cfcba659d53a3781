// SPDX-License-Identifier: GPL-2.0

//! What fault rules do to a QP's packets.

use super::{
    detour::{
        Departure,
        Detour, //
    },
    engine::BUDGET,
    held::Charge,
    host::{
        Host,
        Pass, //
    }, //
};
use crate::driver::{
    inject::{
        Action,
        Direction,
        Fate,
        Occasion,
        Watch, //
    },
    net::{
        Frame,
        Rooms, //
    },
    observe::Tally,
    prelude::*,
    sched::{
        Batch,
        Origin, //
    }, //
};
use crate::transport::{
    Counter,
    Payload,
    TransmitError, //
};
use crate::wire::Header;

/// What a packet on the detour is charged, beside its bytes: a node, and a header or an skb.
const PART_SIZE: u32 = 512;

impl Pass<'_> {
    fn fate(&self, direction: Direction, opcode: u8) -> Option<Fate> {
        match self.qp.judge(Occasion::Packet(direction, opcode))? {
            Action::Packet(fate, _) => Some(fate),
            _ => None,
        }
    }

    fn charge(&self, memory: u32) -> Option<Arc<Charge>> {
        Arc::new(
            self.resources.held.charge(memory)?,
            GFP_ATOMIC | __GFP_NOWARN,
        )
        .ok()
    }

    /// Has the packets of `batch` that `origin` names taken after `delay`. All of its parts share
    /// one `charge`.
    fn arrive_later(
        &mut self,
        batch: &Batch,
        charge: &mut Option<Arc<Charge>>,
        origin: Origin,
        delay: u64,
    ) {
        let parts = PART_SIZE.saturating_mul(batch.origin.count());
        let memory = batch.datagrams.memory().saturating_add(parts);
        *charge = charge.take().or_else(|| self.charge(memory));
        let (resources, due) = (&mut *self.resources, self.now.0.saturating_add(delay));
        let mut keep = || {
            let charge = charge.clone()?;
            let datagrams = batch.datagrams.try_clone()?;
            let arrivals = &mut Detour::of(&mut resources.detour)?.arrivals;
            arrivals.push(due, Batch { datagrams, origin }, charge)
        };
        if delay > 0 && batch.datagrams.is_from_reserve() {
            self.qp.endpoint.add(Counter::LowMemory, origin.count());
        } else if keep().is_none() {
            self.qp.endpoint.add(Counter::BacklogFull, origin.count());
        }
    }

    /// Deals the packets of `batch` their fates, and returns it if that has left it whole.
    fn sift(&mut self, mut batch: Batch) -> Option<Batch> {
        batch.origin.is_judged = true;
        let (whole, mut reader) = (batch.origin, batch.datagrams.reader());
        reader.skip(whole.first.into());
        let charge = &mut None;
        // The packets that have had the same fate since the last that had another.
        let (mut first, mut fate) = (whole.first, None);
        for end in whole.first..=whole.end {
            let next = (end < whole.end).then(|| {
                let opcode = reader.copy(&mut [0]).and_then(<[u8]>::first).copied();
                reader.skip(1);
                self.fate(Direction::Rx, opcode?)
            });
            if next == Some(fate) && fate != Some(Fate::Duplicate) {
                continue;
            }
            let part = Origin {
                first,
                end,
                ..whole
            };
            match fate {
                _ if first == end => {}
                None if part.count() == whole.count() => return Some(batch),
                None => self.arrive_later(&batch, charge, part, 0),
                Some(Fate::Drop) => {}
                Some(Fate::Corrupt) => self.qp.endpoint.add(Counter::IcrcErrors, part.count()),
                Some(Fate::Duplicate) => {
                    (0..2).for_each(|_| self.arrive_later(&batch, charge, part, 0))
                }
                Some(Fate::Delay(delay)) => self.arrive_later(&batch, charge, part, delay),
            }
            (first, fate) = (end, next.flatten());
        }
        None
    }

    /// The next batch that the rules let through. What they keep back counts as `taken`.
    #[cold]
    pub(super) fn next_sifted(&mut self, taken: &mut u32) -> Option<Batch> {
        while *taken < BUDGET {
            let task = &self.qp.endpoint.task;
            // A batch that has waited for a page is older than any on the detour.
            let detour = self
                .resources
                .detour
                .as_mut()
                .filter(|_| !task.is_stalled());
            if let Some(due) = detour.and_then(|detour| detour.arrivals.pop(self.now.0)) {
                return Some(due);
            }
            let (batch, _) = task.next_batch()?;
            if batch.origin.is_judged || !self.watch.has(Watch::RX) {
                return Some(batch);
            }
            let count = batch.origin.count();
            match self.sift(batch) {
                None => *taken = taken.saturating_add(count),
                whole => return whole,
            }
        }
        None
    }

    /// Sends up to `budget` packets whose time has come.
    pub(super) fn send_detoured(&mut self, budget: u32) {
        let now = if self.resources.is_settling {
            u64::MAX
        } else {
            self.now.0
        };
        let Some(detour) = self.resources.detour.as_deref_mut() else {
            return;
        };
        detour.is_throttled = false;
        for _ in 0..budget {
            let Some(packet) = detour.departures.peek(now) else {
                return;
            };
            let fill = |mut rooms: Rooms<'_>, _| {
                let bytes = rooms.next().unwrap_or_default().iter_mut();
                bytes
                    .zip(&packet.payload)
                    .for_each(|(to, from)| *to = *from);
                Ok(1)
            };
            let (to, length) = ((&packet.to.0, packet.to.1), packet.payload.len());
            match self
                .transmitter
                .add(to, &packet.header, length, 1, fill, |_| true)
            {
                Err(TransmitError::Later) => return detour.is_throttled = true,
                Err(TransmitError::Full) => self.qp.endpoint.count(Counter::SendErrors),
                _ => {}
            }
            detour.departures.pop(now);
        }
    }

    /// When a packet on the detour needs a pass. The detour goes once it is empty.
    pub(super) fn detour_deadline(&mut self) -> Option<u64> {
        self.resources.detour.take_if(|detour| detour.is_empty());
        let detour = self.resources.detour.as_ref()?;
        let is_stalled = self.resources.memory.fault.is_some();
        let arrival = detour
            .arrivals
            .deadline()
            .filter(|&due| !is_stalled || due > self.now.0);
        let departure = detour
            .departures
            .deadline()
            .filter(|_| !detour.is_throttled);
        [arrival, departure].into_iter().flatten().min()
    }

    fn depart_later(
        &mut self,
        header: &Header,
        payload: Payload,
        bytes: KVec<u8>,
        delay: u64,
    ) -> Option<()> {
        let size = payload.length().next_power_of_two();
        let charge = self.charge(size.saturating_add(PART_SIZE))?;
        let resources = &mut *self.resources;
        let (address, is_datagram) = resources
            .sends
            .destination(payload, resources.address.as_ref())?;
        let packet = Departure {
            to: (*address, is_datagram),
            header: *header,
            payload: bytes,
        };
        let departures = &mut Detour::of(&mut resources.detour)?.departures;
        departures.push(self.now.0.saturating_add(delay), packet, charge)
    }
}

impl Host<'_, '_> {
    /// Sends the first packet of a run, or does what a rule says. It is judged only once it has
    /// been built, since the transport comes again with one that has had to wait.
    pub(super) fn send_judged(
        &mut self,
        header: &Header,
        payload: Payload,
        count: u32,
    ) -> Result<u32, TransmitError> {
        let header = &Header {
            ack_request: header.ack_request && count == 1,
            ..*header
        };
        let (qp, mut later) = (self.pass.qp, None);
        self.send(header, payload, 1, |mut frame: Frame<'_>| {
            let Some(Action::Packet(fate, _)) =
                qp.judge(Occasion::Packet(Direction::Tx, header.opcode()))
            else {
                return true;
            };
            let copy = |frame: &Frame<'_>| {
                let mut bytes = KVec::new();
                let copied = bytes.extend_from_slice(frame.payload(), GFP_ATOMIC | __GFP_NOWARN);
                copied.ok().map(|()| bytes)
            };
            match fate {
                Fate::Corrupt if frame.has_icrc => frame.damage(),
                // Within a device nothing would find the damage.
                Fate::Corrupt => qp.endpoint.count(Counter::IcrcErrors),
                Fate::Drop => {}
                Fate::Duplicate => later = Some((copy(&frame), 0)),
                Fate::Delay(delay) => later = Some((copy(&frame), delay)),
            }
            fate == Fate::Duplicate || (fate == Fate::Corrupt && frame.has_icrc)
        })?;
        if let Some((bytes, delay)) = later {
            match bytes.and_then(|bytes| self.pass.depart_later(header, payload, bytes, delay)) {
                Some(()) => self.pass.send_detoured(1),
                None => qp.endpoint.count(Counter::SendErrors),
            }
        }
        Ok(1)
    }
}
