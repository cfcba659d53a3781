// SPDX-License-Identifier: GPL-2.0

//! A host that always has another request posted, and whose packets are only headers and lengths.

use protocol::{
    transport::{
        Atomic, Counter, Denied, Event, Failure, Flush, Link, Memory, MemoryError, Observer,
        Payload, Queues, ReceiveCompletion, Right, SendCompletion, SendWqe, Status, Stream, Target,
        TransmitError,
    },
    wire::{Header, Mtu, Packet, Payloads, Psn, Srqn},
};
use std::collections::BTreeMap;

/// Packets that differ only in their PSNs, and in that the last may ask for an ACK.
#[derive(Clone, Copy)]
pub(super) struct Frames {
    pub(super) header: Header,
    pub(super) payload_len: u32,
    pub(super) count: u32,
}

impl Frames {
    /// The length of each, from the BTH to the end of the payload.
    pub(super) fn each_len(&self) -> usize {
        self.header.size() + self.payload_len as usize
    }

    /// The packet at `index`, alone.
    pub(super) fn nth(&self, index: u32) -> Self {
        let header = Header {
            psn: self.header.psn.plus(index),
            ack_request: self.header.ack_request && index + 1 == self.count,
            ..self.header
        };
        Self {
            header,
            count: 1,
            ..*self
        }
    }

    /// Writes the header of the first into `bytes`, whose other bytes serve as the payload.
    pub(super) fn emit(&self, bytes: &mut Vec<u8>) {
        bytes.resize(self.each_len(), 0);
        self.nth(0).header.emit(self.payload_len as usize, bytes);
    }
}

#[derive(Default)]
pub(super) struct StreamHost {
    /// What it posts again whenever one has completed.
    pub(super) request: Option<SendWqe>,
    pub(super) hold_limit: usize,
    pub(super) outbox: Vec<Frames>,
    pub(super) completed: u64,
    pub(super) sent: u64,
    pub(super) resent: u64,
    pub(super) has_failed: bool,
    held: [BTreeMap<u32, Frames>; 2],
}

impl Queues for StreamHost {
    type Held = Vec<u8>;

    fn fetch_send(&mut self, _: usize) -> Option<SendWqe> {
        self.request
    }

    fn remote_srq(&self, _: usize) -> Srqn {
        unreachable!("the links carry RC")
    }

    fn select_srq(&mut self, _: Srqn) -> Result<(), Denied> {
        unreachable!("the links carry RC")
    }

    fn complete_send(&mut self, _: usize, completion: SendCompletion) {
        self.completed += u64::from(completion.status == Status::Success);
    }

    fn fetch_receive(&mut self) -> Option<Result<u32, Denied>> {
        None
    }

    fn complete_receive(&mut self, _: ReceiveCompletion) {
        unreachable!("no receive is posted");
    }

    fn hold(&mut self, stream: Stream, psn: Psn, packet: &[u8]) -> bool {
        let held = &mut self.held[stream as usize];
        held.remove(&psn.get());
        let packet = Packet::parse(packet).expect("a held packet is malformed");
        let frames = Frames {
            header: packet.header,
            payload_len: packet.payload.len() as u32,
            count: 1,
        };
        held.len() < self.hold_limit && held.insert(psn.get(), frames).is_none()
    }

    fn release(&mut self, stream: Stream, psn: Psn) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.held[stream as usize]
            .remove(&psn.get())?
            .emit(&mut bytes);
        Some(bytes)
    }

    fn discard_held(&mut self, stream: Stream) {
        self.held[stream as usize].clear();
    }
}

impl Memory for StreamHost {
    fn execute_local(&mut self, _: usize) -> Result<(), Denied> {
        Err(Denied)
    }

    fn check_remote(&mut self, _: u32, _: u64, _: u32, _: Right) -> Result<(), Denied> {
        Ok(())
    }

    fn place(&mut self, _: Target, payloads: Payloads<'_>) -> Result<u32, MemoryError> {
        Ok(payloads.count())
    }

    fn place_route_header(&mut self) -> Result<(), MemoryError> {
        Err(MemoryError::Denied)
    }

    fn atomic(&mut self, _: u32, _: u64, _: Atomic) -> Result<u64, MemoryError> {
        Err(MemoryError::Denied)
    }

    fn atomic_write(&mut self, _: u32, _: u64, _: [u8; 8]) -> Result<(), MemoryError> {
        Err(MemoryError::Denied)
    }

    fn flush(&mut self, _: u32, _: u64, _: u32, _: Flush) -> Result<(), Denied> {
        Err(Denied)
    }

    fn invalidate_remote(&mut self, _: u32) -> Result<(), Denied> {
        Err(Denied)
    }

    fn is_fetching(&self) -> bool {
        false
    }
}

impl Link for StreamHost {
    fn transmit(
        &mut self,
        header: &Header,
        payload: Payload,
        count: u32,
    ) -> Result<u32, TransmitError> {
        self.sent += u64::from(count);
        self.outbox.push(Frames {
            header: *header,
            payload_len: payload.length(),
            count,
        });
        Ok(count)
    }

    fn port_mtu(&self) -> Mtu {
        Mtu::MAX
    }
}

impl Observer for StreamHost {
    fn add(&mut self, _: Counter, _: u32) {}

    fn resent(&mut self, _: &Header, _: Payload, count: u32) {
        self.resent += u64::from(count);
    }

    fn datagram_too_long(&mut self, _: u32, _: Mtu) {
        unreachable!("no datagram is posted");
    }

    fn raise(&mut self, _: Event) {}

    fn failed(&mut self, failure: Failure) {
        assert!(matches!(failure, Failure::RetryExceeded(..)), "{failure}");
        (self.has_failed, self.request) = (true, None);
    }
}
