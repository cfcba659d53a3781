// SPDX-License-Identifier: GPL-2.0

//! The strict requester. It knows only go-back-N, and each time that it goes back costs a retry.

use super::{denied, transmit, wqe::Wqe};
use crate::MICROSECOND;
use protocol::{
    transport::{Attributes, Denied, Operation, SendCompletion, Sender, Status, Target},
    wire::{rnr_delay_us, Kind, NakCode, Packet, Payloads, Psn, Syndrome},
};
use std::collections::VecDeque;

/// No packet is sent this many PSNs past the oldest unacknowledged one.
const WINDOW: u64 = 128;

/// A long message asks for an ACK this often, so that the window never closes for good.
const ACK_INTERVAL: u64 = 32;

const RNR_FOR_EVER: u8 = 7;

#[derive(Clone, Copy)]
enum Timer {
    Stopped,
    Timeout(u64),
    Rnr(u64),
}

/// Its positions are PSNs, counted from the first of the connection.
pub(super) struct Requester {
    attributes: Attributes,
    first_psn: Psn,
    free_slots: Vec<usize>,
    /// The requests that have begun, oldest first.
    begun: VecDeque<Wqe>,
    /// The request that is fetched, and waits for its turn.
    waiting: Option<Wqe>,
    acked: u64,
    /// The responder has executed all before this, though responses may be missing.
    executed: u64,
    cursor: u64,
    sent: u64,
    timer: Timer,
    retries: u8,
    rnr_retries: u8,
    /// It has gone back without progress since, so early responses are no news.
    went_back: bool,
    failed: bool,
}

impl Requester {
    pub(super) fn new(attributes: Attributes, send_slots: usize, first_psn: Psn) -> Self {
        Self {
            attributes,
            first_psn,
            free_slots: (0..send_slots).collect(),
            begun: VecDeque::new(),
            waiting: None,
            acked: 0,
            executed: 0,
            cursor: 0,
            sent: 0,
            timer: Timer::Stopped,
            retries: 0,
            rnr_retries: 0,
            went_back: false,
            failed: false,
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed
    }

    pub(super) fn deadline(&self) -> Option<u64> {
        match self.timer {
            Timer::Stopped => None,
            Timer::Timeout(deadline) | Timer::Rnr(deadline) => Some(deadline),
        }
    }

    pub(super) fn receive(&mut self, packet: &Packet<'_>, now: u64, host: &mut impl Sender) {
        let header = &packet.header;
        let at = self.acked + u64::from(header.psn.since(self.psn(self.acked)));
        let is_acknowledge = header.code.kind() == Kind::Acknowledge;
        let executed = match header.syndrome {
            Syndrome::Reserved(byte) => panic!("syndrome {byte:#x} is reserved"),
            Syndrome::Ack(_) if is_acknowledge => at + 1,
            Syndrome::Ack(_) => at,
            _ if is_acknowledge => at,
            _ => panic!("a response with data is a NAK"),
        };
        if executed > self.sent {
            return;
        }
        if executed > self.executed {
            // That is progress too, or one late response would have to outlast every gap behind it.
            (self.executed, self.retries) = (executed, 0);
        }
        self.acknowledge(executed, now, host);
        if self.failed || self.acked == self.sent {
            return;
        }

        match header.syndrome {
            // One for a PSN that is known to be executed was overtaken, and names no gap.
            Syndrome::Sequence if at == self.executed => self.retry(host),
            // A response is missing, which is a NAK by implication.
            _ if self.acked < executed => {
                if !self.went_back {
                    self.retry(host);
                }
            }
            Syndrome::NotReady(timer) => self.wait_for_receive(timer, now, host),
            Syndrome::Refused(code) => {
                let status = match code {
                    NakCode::InvalidRequest | NakCode::InvalidSrq => Status::RemoteInvalidRequest,
                    NakCode::Access => Status::RemoteAccess,
                    NakCode::Operation => Status::RemoteOperation,
                };
                self.fail(status, host);
            }
            _ if is_acknowledge => {}
            _ => self.place(packet, now, host),
        }
    }

    pub(super) fn run(&mut self, now: u64, budget: &mut u32, host: &mut impl Sender) {
        match self.timer {
            Timer::Rnr(deadline) if deadline > now => return,
            Timer::Rnr(_) => self.timer = Timer::Stopped,
            Timer::Timeout(deadline) if deadline <= now => self.retry(host),
            _ => {}
        }
        while *budget > 0 && !self.failed && self.cursor < self.acked + WINDOW {
            let index = self.begun.partition_point(|wqe| wqe.end <= self.cursor);
            if index == self.begun.len() {
                if !self.begin_next(host) {
                    break;
                }
            } else if self.begun[index].error.is_some() {
                break;
            } else {
                *budget -= 1;
                self.send(index, now, host);
            }
            self.retire(host);
        }
    }

    pub(super) fn flush(&mut self, host: &mut impl Sender) {
        self.begun.extend(self.waiting.take());
        while !self.begun.is_empty() {
            self.complete(Status::Flushed, host);
        }
        while let Some(wqe) = self.fetch(host) {
            self.begun.push_back(wqe);
            self.complete(Status::Flushed, host);
        }
    }

    fn psn(&self, at: u64) -> Psn {
        self.first_psn.plus(at as u32)
    }

    fn fetch(&mut self, host: &mut impl Sender) -> Option<Wqe> {
        let request = host.fetch_send(*self.free_slots.last()?)?;
        let slot = self.free_slots.pop()?;
        Some(Wqe::new(slot, request, self.sent, self.attributes.path_mtu))
    }

    /// Begins the next request, if there is one and the ordering rules allow it.
    fn begin_next(&mut self, host: &mut impl Sender) -> bool {
        if self.begun.back().is_some_and(|wqe| wqe.error.is_some()) {
            return false;
        }
        let Some(mut wqe) = self.waiting.take().or_else(|| self.fetch(host)) else {
            return false;
        };
        let depth = usize::from(self.attributes.max_rd_atomic).next_power_of_two();
        let responses_due = || self.begun.iter().filter(|w| w.awaits_response()).count();
        let invalidates = wqe.request.operation == Operation::Local { invalidates: true };
        if (wqe.request.fenced && responses_due() > 0)
            || (wqe.awaits_response() && responses_due() == depth)
            || (invalidates && !self.begun.is_empty())
        {
            self.waiting = Some(wqe);
            return false;
        }
        if let Operation::Local { .. } = wqe.request.operation {
            wqe.error = host.execute_local(wqe.slot).err().map(|Denied| {
                if invalidates {
                    Status::LocalOperation
                } else {
                    Status::WindowBind
                }
            });
        }
        self.begun.push_back(wqe);
        true
    }

    /// Sends the packet at the cursor, which belongs to the request at `index`.
    fn send(&mut self, index: usize, now: u64, host: &mut impl Sender) {
        let psn = self.psn(self.cursor);
        let wqe = &mut self.begun[index];
        let (mut header, payload) = wqe.packet(self.cursor, psn, &self.attributes);
        header.ack_request |= (self.cursor + 1) % ACK_INTERVAL == 0;
        if transmit(host, &header, payload).is_err() {
            wqe.error = Some(Status::LocalProtection);
            return;
        }
        self.cursor = if wqe.awaits_response() {
            wqe.end
        } else {
            self.cursor + 1
        };
        self.sent = self.sent.max(self.cursor);
        if let Timer::Stopped = self.timer {
            self.start_timeout(now);
        }
    }

    /// Moves over the SENDs and WRITEs before `executed`, up to the first missing response.
    fn acknowledge(&mut self, executed: u64, now: u64, host: &mut impl Sender) {
        while self.acked < executed && !self.failed && !self.begun[0].awaits_response() {
            self.progress(executed.min(self.begun[0].end), now, host);
        }
    }

    /// Takes the response that the oldest request waits for.
    fn place(&mut self, packet: &Packet<'_>, now: u64, host: &mut impl Sender) {
        let (wqe, header, mtu) = (&self.begun[0], &packet.header, self.attributes.path_mtu);
        let offset = wqe.offset(self.acked, mtu);
        let word = header.operand.to_ne_bytes();
        let (kind, length, data) = match wqe.kind {
            Some(Kind::Read) => {
                let length = mtu.bytes().min(wqe.request.length - offset);
                (Kind::ReadResponse, length as usize, packet.payload)
            }
            Some(Kind::CompareSwap | Kind::FetchAdd) => (Kind::AtomicAcknowledge, 0, &word[..]),
            Some(Kind::Flush | Kind::AtomicWrite) => (Kind::ReadResponse, 0, packet.payload),
            _ => panic!("a SEND or WRITE has a response with data"),
        };
        assert_eq!((header.code.kind(), packet.payload.len()), (kind, length));
        // A repeat starts anew in mid-message, but always runs to the end.
        let position = header.code.position();
        assert!(
            (position.starts() || self.acked > wqe.start)
                && position.ends() == (self.acked + 1 == wqe.end),
            "a response is out of place: {position:?}"
        );

        let slot = wqe.slot;
        let placed = match data {
            [] => Ok(()),
            _ => host
                .place(Target::Request { slot, offset }, Payloads::of(data))
                .map(drop),
        };
        match placed.map_err(denied) {
            Ok(()) => self.progress(self.acked + 1, now, host),
            Err(Denied) => self.fail(Status::LocalProtection, host),
        }
    }

    fn progress(&mut self, acked: u64, now: u64, host: &mut impl Sender) {
        self.acked = acked;
        self.cursor = self.cursor.max(acked);
        (self.retries, self.rnr_retries, self.went_back) = (0, 0, false);
        self.timer = Timer::Stopped;
        if acked < self.sent {
            self.start_timeout(now);
        }
        self.retire(host);
    }

    fn start_timeout(&mut self, now: u64) {
        if self.attributes.timeout > 0 {
            self.timer = Timer::Timeout(now + (4096 << self.attributes.timeout));
        }
    }

    fn retry(&mut self, host: &mut impl Sender) {
        if self.retries == self.attributes.retry_count {
            return self.fail(Status::RetryExceeded, host);
        }
        self.retries += 1;
        (self.cursor, self.went_back) = (self.acked, true);
        if let Timer::Timeout(_) = self.timer {
            self.timer = Timer::Stopped;
        }
    }

    fn wait_for_receive(&mut self, timer: u8, now: u64, host: &mut impl Sender) {
        if let Timer::Rnr(_) = self.timer {
            return;
        }
        if self.attributes.rnr_retry != RNR_FOR_EVER {
            if self.rnr_retries == self.attributes.rnr_retry {
                return self.fail(Status::RnrRetryExceeded, host);
            }
            self.rnr_retries += 1;
        }
        self.cursor = self.acked;
        self.timer = Timer::Rnr(now + u64::from(rnr_delay_us(timer)) * MICROSECOND);
    }

    /// Completes the oldest requests, as far as they are done.
    fn retire(&mut self, host: &mut impl Sender) {
        while let Some(wqe) = self.begun.front().filter(|_| !self.failed) {
            match wqe.error {
                Some(status) => self.fail(status, host),
                None if wqe.end <= self.acked => self.complete(Status::Success, host),
                None => break,
            }
        }
    }

    fn fail(&mut self, status: Status, host: &mut impl Sender) {
        self.complete(status, host);
        self.failed = true;
    }

    fn complete(&mut self, status: Status, host: &mut impl Sender) {
        let wqe = self.begun.pop_front().expect("no request has begun");
        let length = wqe.request.length;
        host.complete_send(wqe.slot, SendCompletion { status, length });
        self.free_slots.push(wqe.slot);
    }
}
