// SPDX-License-Identifier: GPL-2.0

//! The queues and memory of one simulated queue pair. It panics if the transport misuses it.

use crate::happens;
use fastrand::Rng;
use protocol::{
    transport::{
        Atomic, Counter, Denied, Event, Failure, Flush, Link, Memory, MemoryError, Observer,
        Operation, Payload, Queues, ReceiveCompletion, Right, SendCompletion, SendWqe, Stream,
        Target, TransmitError, Tuning,
    },
    wire::{pad_len, Header, Mtu, Payloads, Position, Psn, Srqn},
};
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

/// The key that gives a peer every right to [`SimHost::exposed`].
pub const RKEY: u32 = 0x1234;

/// The SRQs in the domain of an XRC target, until a test takes some away.
pub const SRQS: [Srqn; 3] = [Srqn::new(1), Srqn::new(0x80_0001), Srqn::new(0xff_ffff)];

/// What [`RKEY`] is in the PD of `srq`. Each has its own, and the other services have number zero.
pub const fn rkey_in(srq: Srqn) -> u32 {
    RKEY ^ (srq.get() << 4)
}

/// Keys from here on can be invalidated, once each, and give no rights.
pub const DISPOSABLE_KEYS: u32 = 0x8000_0000;

/// What fills the first 40 bytes of a datagram's receive.
pub const ROUTE_HEADER: [u8; 40] = [0x47; 40];

/// A posted send request. An address is an offset into [`SimHost::memory`].
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub id: usize,
    pub request: SendWqe,
    pub srq: Srqn,
    /// `None` stands for a bad lkey, and for a local operation that is refused.
    pub buffer: Option<usize>,
}

/// A posted receive.
#[derive(Clone, Copy, Debug)]
pub struct Receive {
    pub id: usize,
    pub srq: Srqn,
    /// `None` stands for a bad lkey.
    pub buffer: Option<usize>,
    /// `None` stands for a malformed entry.
    pub length: Option<u32>,
}

/// What a peer has done to a host, counted so that doing it twice shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub bytes_written: u64,
    /// Atomics, atomic writes and flushes.
    pub operations: u64,
    pub receives: u64,
}

pub struct SimHost {
    pub memory: Vec<u8>,
    pub exposed: Range<usize>,
    pub port_mtu: Mtu,
    /// The packets of each stream that it holds. Zero makes a peer that only knows go-back-N.
    pub hold_limit: usize,
    /// The probability that it has no buffer for a packet.
    pub full_chance: f64,
    /// The probability that an access finds its page absent, and that a packet is put off.
    pub fault_chance: f64,
    /// One of those has happened, so the transport must be called again.
    pub faulted: bool,
    /// Memory whose pages stay absent until this is changed.
    pub absent: Range<usize>,
    /// There is no memory to fetch those pages.
    pub out_of_memory: bool,
    /// The packets that it receives may have overtaken others.
    pub overtaking: bool,
    /// The packets that its local queue takes before it makes the sender wait.
    pub queue_room: usize,
    /// The longest payload that fits its interface.
    pub longest_payload: usize,
    /// The SRQs in its XRC domain.
    pub srqs: Vec<Srqn>,

    pub posted_sends: VecDeque<Work>,
    pub posted_receives: VecDeque<Receive>,
    pub outbox: Vec<Vec<u8>>,
    pub send_completions: VecDeque<(Work, SendCompletion)>,
    pub receive_completions: VecDeque<(Receive, ReceiveCompletion)>,
    pub events: Vec<Event>,
    pub failures: Vec<Failure>,
    pub effects: Effects,
    /// The ids of the local requests that were executed.
    pub executed_locally: Vec<usize>,
    pub invalidated: Vec<u32>,

    /// The fetched requests and their slots, oldest first.
    fetched: VecDeque<usize>,
    slots: Vec<Option<Work>>,
    receive: Option<Receive>,
    /// The SRQ that an XRC target has turned to.
    selected: Srqn,
    held: [BTreeMap<u32, Vec<u8>>; 2],
    spare_buffers: Vec<Vec<u8>>,
    counters: [u64; Counter::ALL.len()],
    rng: Rng,
}

impl SimHost {
    /// A host whose memory is all exposed, and random.
    pub fn new(memory_size: usize, send_slots: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut memory = vec![0; memory_size];
        rng.fill(&mut memory);
        Self {
            memory,
            exposed: 0..memory_size,
            port_mtu: Mtu::MAX,
            hold_limit: Tuning::LINUX.hold as usize,
            full_chance: 0.0,
            fault_chance: 0.0,
            faulted: false,
            absent: 0..0,
            out_of_memory: false,
            overtaking: false,
            queue_room: usize::MAX,
            longest_payload: usize::MAX,
            srqs: SRQS.to_vec(),
            posted_sends: VecDeque::new(),
            posted_receives: VecDeque::new(),
            outbox: Vec::new(),
            send_completions: VecDeque::new(),
            receive_completions: VecDeque::new(),
            events: Vec::new(),
            failures: Vec::new(),
            effects: Effects::default(),
            executed_locally: Vec::new(),
            invalidated: Vec::new(),
            fetched: VecDeque::new(),
            slots: vec![None; send_slots],
            receive: None,
            selected: Srqn::default(),
            held: Default::default(),
            spare_buffers: Vec::new(),
            counters: [0; Counter::ALL.len()],
            rng,
        }
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters[counter as usize]
    }

    pub fn held_packets(&self) -> usize {
        self.held.iter().map(BTreeMap::len).sum()
    }

    /// The requests and receives that the transport has fetched and not completed.
    pub fn in_progress(&self) -> usize {
        self.fetched.len() + usize::from(self.receive.is_some())
    }

    pub(crate) fn is_filling(&self) -> bool {
        self.receive.is_some()
    }

    /// Forgets all work, as a driver does at a reset.
    pub fn reset(&mut self) {
        self.posted_sends.clear();
        self.posted_receives.clear();
        self.fetched.clear();
        self.slots.fill(None);
        self.receive = None;
    }

    /// Takes back a packet's buffer, to spare the allocator.
    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.spare_buffers.push(buffer);
    }

    fn work(&self, slot: usize) -> Work {
        self.slots[slot].expect("the slot holds no request")
    }

    fn remote(&self, rkey: u32, address: u64, length: usize) -> Result<Range<usize>, Denied> {
        let start = usize::try_from(address).map_err(|_| Denied)?;
        let end = start.checked_add(length).ok_or(Denied)?;
        if rkey == rkey_in(self.selected) && self.exposed.start <= start && end <= self.exposed.end
        {
            Ok(start..end)
        } else {
            Err(Denied)
        }
    }

    fn request(&self, slot: usize, offset: u32, length: usize) -> Result<Range<usize>, Denied> {
        let work = self.work(slot);
        within(work.buffer, work.request.length, offset, length)
    }

    fn reach(&mut self, range: Result<Range<usize>, Denied>) -> Result<Range<usize>, MemoryError> {
        let range = range.map_err(|Denied| MemoryError::Denied)?;
        if range.start < self.absent.end && self.absent.start < range.end {
            return Err(if self.out_of_memory {
                MemoryError::NoMemory
            } else {
                MemoryError::Pending
            });
        }
        if happens(&mut self.rng, self.fault_chance) {
            self.faulted = true;
            return Err(MemoryError::Pending);
        }
        Ok(range)
    }

    fn word(&mut self, rkey: u32, address: u64) -> Result<&mut [u8; 8], MemoryError> {
        assert_eq!(address % 8, 0, "an atomic access is unaligned");
        let range = self.reach(self.remote(rkey, address, 8))?;
        self.effects.operations += 1;
        Ok(self.memory[range].first_chunk_mut().unwrap())
    }
}

fn within(
    buffer: Option<usize>,
    capacity: u32,
    offset: u32,
    length: usize,
) -> Result<Range<usize>, Denied> {
    let end = offset as usize + length;
    assert!(end <= capacity as usize, "an access overruns its buffer");
    let buffer = buffer.ok_or(Denied)?;
    Ok(buffer + offset as usize..buffer + end)
}

impl SimHost {
    fn place_one(&mut self, target: Target, data: &[u8]) -> Result<(), MemoryError> {
        let range = self.reach(match target {
            Target::Receive { offset } => {
                let receive = self.receive.expect("no receive is current");
                assert_eq!(
                    receive.srq, self.selected,
                    "a receive is filled in another PD"
                );
                let capacity = receive.length.expect("the receive is malformed");
                within(receive.buffer, capacity, offset, data.len())
            }
            Target::Request { slot, offset } => {
                let operation = self.work(slot).request.operation;
                assert!(
                    matches!(operation, Operation::Read(_) | Operation::Atomic(..)),
                    "a response overwrites the buffer of {operation:?}"
                );
                self.request(slot, offset, data.len())
            }
            Target::Remote { rkey, address } => self.remote(rkey, address, data.len()),
        })?;
        if let Target::Remote { .. } = target {
            self.effects.bytes_written += data.len() as u64;
        }
        self.memory[range].copy_from_slice(data);
        Ok(())
    }

    fn transmit_one(&mut self, header: &Header, payload: Payload) -> Result<(), TransmitError> {
        if happens(&mut self.rng, self.full_chance) {
            return Err(TransmitError::Full);
        }
        if happens(&mut self.rng, self.fault_chance) {
            self.faulted = true;
            return Err(TransmitError::Later);
        }
        self.queue_room = self.queue_room.checked_sub(1).ok_or(TransmitError::Later)?;
        let source = match payload {
            Payload::None => Ok(0..0),
            Payload::Request {
                slot,
                offset,
                length,
            } => self.reach(self.request(slot, offset, length as usize)),
            Payload::Remote {
                rkey,
                address,
                length,
            } => self.reach(self.remote(rkey, address, length as usize)),
        }
        .map_err(TransmitError::Memory)?;
        assert!(source.len() <= Mtu::MAX.bytes() as usize);
        if source.len() > self.longest_payload {
            return Err(TransmitError::TooLong);
        }

        let mut packet = self.spare_buffers.pop().unwrap_or_default();
        encode(header, &self.memory[source], &mut packet);
        self.outbox.push(packet);
        self.count(Counter::SentPackets);
        Ok(())
    }
}

impl Queues for SimHost {
    type Held = Vec<u8>;

    fn fetch_send(&mut self, slot: usize) -> Option<SendWqe> {
        assert!(self.slots[slot].is_none(), "slot {slot} is in use");
        let work = self.posted_sends.pop_front()?;
        self.slots[slot] = Some(work);
        self.fetched.push_back(slot);
        Some(work.request)
    }

    fn remote_srq(&self, slot: usize) -> Srqn {
        self.work(slot).srq
    }

    fn select_srq(&mut self, srq: Srqn) -> Result<(), Denied> {
        self.selected = *self.srqs.iter().find(|&&own| own == srq).ok_or(Denied)?;
        Ok(())
    }

    fn complete_send(&mut self, slot: usize, completion: SendCompletion) {
        assert_eq!(
            self.fetched.pop_front(),
            Some(slot),
            "completed out of turn"
        );
        self.send_completions
            .push_back((self.work(slot), completion));
        self.slots[slot] = None;
    }

    fn fetch_receive(&mut self) -> Option<Result<u32, Denied>> {
        assert!(self.receive.is_none(), "a receive was abandoned");
        let mut posted = self.posted_receives.iter();
        let oldest = posted.position(|receive| receive.srq == self.selected)?;
        self.receive = self.posted_receives.remove(oldest);
        self.receive.map(|receive| receive.length.ok_or(Denied))
    }

    fn complete_receive(&mut self, completion: ReceiveCompletion) {
        let receive = self.receive.take().expect("no receive is current");
        self.effects.receives += 1;
        self.receive_completions.push_back((receive, completion));
    }

    fn hold(&mut self, stream: Stream, psn: Psn, packet: &[u8]) -> bool {
        let held = &mut self.held[stream as usize];
        if held.len() >= self.hold_limit && !held.contains_key(&psn.get()) {
            self.count(Counter::HoldOverflow);
            return false;
        }
        held.insert(psn.get(), packet.to_vec());
        true
    }

    fn release(&mut self, stream: Stream, psn: Psn) -> Option<Vec<u8>> {
        self.held[stream as usize].remove(&psn.get())
    }

    fn discard_held(&mut self, stream: Stream) {
        self.held[stream as usize].clear();
    }
}

impl Memory for SimHost {
    fn execute_local(&mut self, slot: usize) -> Result<(), Denied> {
        let work = self.work(slot);
        match work.request.operation {
            Operation::Local { invalidates: false } => {}
            Operation::Local { invalidates: true } => {
                assert_eq!(self.fetched[0], slot, "an invalidation did not wait");
            }
            operation => panic!("{operation:?} is not local"),
        }
        work.buffer.ok_or(Denied)?;
        self.executed_locally.push(work.id);
        Ok(())
    }

    fn check_remote(
        &mut self,
        rkey: u32,
        address: u64,
        length: u32,
        _: Right,
    ) -> Result<(), Denied> {
        self.remote(rkey, address, length as usize).map(drop)
    }

    fn place(&mut self, target: Target, payloads: Payloads<'_>) -> Result<u32, MemoryError> {
        let mut target = target;
        leading_successes(payloads.iter().map(|payload| {
            self.place_one(target, payload)?;
            match &mut target {
                Target::Receive { offset } | Target::Request { offset, .. } => {
                    *offset += payload.len() as u32
                }
                Target::Remote { address, .. } => *address += payload.len() as u64,
            }
            Ok(())
        }))
    }

    fn place_route_header(&mut self) -> Result<(), MemoryError> {
        self.place_one(Target::Receive { offset: 0 }, &ROUTE_HEADER)
    }

    fn atomic(&mut self, rkey: u32, address: u64, operation: Atomic) -> Result<u64, MemoryError> {
        Ok(apply(operation, self.word(rkey, address)?))
    }

    fn atomic_write(&mut self, rkey: u32, address: u64, data: [u8; 8]) -> Result<(), MemoryError> {
        *self.word(rkey, address)? = data;
        Ok(())
    }

    fn flush(&mut self, rkey: u32, address: u64, length: u32, _: Flush) -> Result<(), Denied> {
        self.remote(rkey, address, length as usize)?;
        self.effects.operations += 1;
        Ok(())
    }

    fn invalidate_remote(&mut self, rkey: u32) -> Result<(), Denied> {
        if rkey < DISPOSABLE_KEYS || self.invalidated.contains(&rkey) {
            return Err(Denied);
        }
        self.invalidated.push(rkey);
        Ok(())
    }

    fn is_fetching(&self) -> bool {
        self.faulted || !self.absent.is_empty()
    }
}

impl Link for SimHost {
    fn transmit(
        &mut self,
        first: &Header,
        payload: Payload,
        count: u32,
    ) -> Result<u32, TransmitError> {
        assert!(count == 1 || (count > 1 && first.code.position() == Position::Middle));
        let mut payload = payload;
        leading_successes((0..count).map(|index| {
            let header = Header {
                psn: first.psn.plus(index),
                ack_request: first.ack_request && index + 1 == count,
                ..*first
            };
            self.transmit_one(&header, payload)?;
            match &mut payload {
                Payload::None => {}
                Payload::Request { offset, length, .. } => *offset += *length,
                Payload::Remote {
                    address, length, ..
                } => *address += u64::from(*length),
            }
            Ok(())
        }))
    }

    fn port_mtu(&self) -> Mtu {
        self.port_mtu
    }
}

impl Observer for SimHost {
    fn add(&mut self, counter: Counter, amount: u32) {
        self.counters[counter as usize] += u64::from(amount);
    }

    fn resent(&mut self, _: &Header, _: Payload, count: u32) {
        self.add(Counter::ResentPackets, count);
    }

    fn datagram_too_long(&mut self, length: u32, limit: Mtu) {
        assert!(length > limit.bytes());
        self.count(Counter::DatagramTooLong);
    }

    fn raise(&mut self, event: Event) {
        if event == Event::LastReceiveReached {
            // An SRQ is not flushed.
            self.selected = Srqn::default();
        }
        self.events.push(event);
    }

    fn failed(&mut self, failure: Failure) {
        assert!(!matches!(failure, Failure::Invariant(_)), "{failure}");
        self.failures.push(failure);
    }
}

/// How many steps succeed before one fails, or the error of the first.
fn leading_successes<E>(mut steps: impl Iterator<Item = Result<(), E>>) -> Result<u32, E> {
    steps.next().expect("a run is empty")?;
    Ok(1 + steps.take_while(Result::is_ok).count() as u32)
}

/// Does an atomic operation to `word`, and returns its earlier value.
pub fn apply(operation: Atomic, word: &mut [u8; 8]) -> u64 {
    let earlier = u64::from_ne_bytes(*word);
    let value = match operation {
        Atomic::CompareSwap { compare, swap } if compare == earlier => swap,
        Atomic::CompareSwap { .. } => earlier,
        Atomic::FetchAdd(addend) => earlier.wrapping_add(addend),
    };
    *word = value.to_ne_bytes();
    earlier
}

/// Makes `packet` the bytes from the BTH to the end of the pad.
pub fn encode(header: &Header, payload: &[u8], packet: &mut Vec<u8>) {
    packet.clear();
    packet.resize(header.size(), 0);
    header.emit(payload.len(), packet);
    packet.extend_from_slice(payload);
    packet.resize(packet.len() + pad_len(payload.len()), 0);
}
