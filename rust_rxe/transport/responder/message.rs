// SPDX-License-Identifier: GPL-2.0

//! The placing of SENDs, WRITEs and datagrams, and the receives that they consume.

use super::Reject;
use crate::transport::{
    context::{
        length_of,
        Context, //
    },
    Counter,
    Denied,
    Extra,
    Failure,
    Host,
    MemoryError,
    ReceiveCompletion,
    Right,
    Status,
    Target,
    MAX_MESSAGE, //
};
use crate::wire::{
    Header,
    Kind,
    Packet,
    Payloads,
    Position,
    Qpn,
    Run,
    Srqn,
    Trailer, //
};

/// The bytes of a receive that precede a datagram.
const ROUTE_HEADER_SIZE: u32 = 40;

/// A WRITE, as its first packet announced it.
#[derive(Clone, Copy)]
struct Write {
    rkey: u32,
    address: u64,
    length: u32,
}

impl Write {
    fn denied(self) -> Failure {
        Failure::PeerKey {
            kind: Kind::Write,
            rkey: self.rkey,
            address: self.address,
            length: self.length,
        }
    }
}

/// The message that has begun and not ended.
#[derive(Clone, Copy, Default)]
enum Message {
    #[default]
    None,
    Send,
    Write(Write),
}

#[derive(Default)]
pub(super) struct Reassembly {
    message: Message,
    /// The bytes of the message that are in place.
    placed: u32,
    /// The length of the current receive. It outlasts an unreliable message that is dropped.
    receive: Option<Result<u32, Denied>>,
    /// The SRQ of the latest XRC request.
    srq: Srqn,
}

impl Reassembly {
    pub(super) fn is_mid_message(&self) -> bool {
        !matches!(self.message, Message::None)
    }

    /// Forgets the message that has begun.
    pub(super) fn restart(&mut self) {
        self.message = Message::None;
        self.placed = 0;
    }

    /// Turns to the SRQ that an XRC request names. A message that has begun, or has taken a receive
    /// and then met an absent page, has to keep to its own.
    pub(super) fn select(&mut self, srq: Srqn, host: &mut impl Host) -> Result<(), Failure> {
        if srq != self.srq && (self.is_mid_message() || self.receive.is_some()) {
            return Err(Failure::PeerChangedSrq(self.srq, srq));
        }
        self.srq = srq;
        host.select_srq(srq).map_err(|Denied| Failure::PeerSrq(srq))
    }

    /// Places the next packets of a connection's SEND or WRITE, and returns how many.
    #[inline]
    pub(super) fn take(
        &mut self,
        run: Run<'_>,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<u32, Reject> {
        let packet = run.first;
        let header = &packet.header;
        let position = header.code.position();
        let message = match (header.code.kind(), position.starts(), self.message) {
            (Kind::Send, true, Message::None) | (Kind::Send, false, Message::Send) => Message::Send,
            (Kind::Write, true, Message::None) => Message::Write(Write {
                rkey: header.rkey,
                address: header.address,
                length: header.length,
            }),
            (Kind::Write, false, Message::Write(_)) => self.message,
            _ => return Err(Failure::PeerOpcode(header.opcode()).into()),
        };

        let length = length_of(packet.payload);
        let mtu = cx.mtu().bytes();
        let fits = match position {
            Position::First | Position::Middle => length == mtu,
            Position::Last => (1..=mtu).contains(&length),
            Position::Only => length <= mtu,
        };
        if !fits {
            return Err(Failure::PeerLength(header.opcode(), length).into());
        }

        let placed = self.placed.saturating_add(length);
        let count = match message {
            Message::Write(write) => self.write(write, run, placed, cx)?,
            _ => self.send(run, placed, cx)?,
        };
        if position.ends() {
            self.restart();
        } else {
            self.message = message;
            self.placed = self.placed.saturating_add(cx.mtu().span(count));
        }
        Ok(count)
    }

    /// Places a datagram, behind its IP header.
    pub(super) fn take_datagram(
        &mut self,
        packet: &Packet<'_>,
        host: &mut impl Host,
    ) -> Result<(), Reject> {
        let length = ROUTE_HEADER_SIZE.saturating_add(length_of(packet.payload));
        let capacity = self.claim(length, host)?;
        let denied = Failure::ReceiveKey(capacity);
        let target = Target::Receive {
            offset: ROUTE_HEADER_SIZE,
        };
        reached(host.place_route_header(), denied)?;
        reached(place(host, target, Payloads::of(packet.payload)), denied)?;
        self.complete(&packet.header, length, Some(packet.header.source), host);
        Ok(())
    }

    /// Completes the current receive with an error. Returns `false` if there is none.
    pub(super) fn abort(&mut self, status: Status, host: &mut impl Host) -> bool {
        self.restart();
        let current = self.receive.take().is_some();
        if current {
            host.complete_receive(ReceiveCompletion {
                status,
                length: 0,
                written: false,
                extra: Extra::None,
                solicited: false,
                source: None,
            });
        }
        current
    }

    /// Flushes the next posted receive. Returns `false` if there is none.
    pub(super) fn flush_one(&mut self, host: &mut impl Host) -> bool {
        self.receive = host.fetch_receive();
        self.abort(Status::Flushed, host)
    }

    /// Places packets of a SEND. The first brings the message to `placed` bytes.
    #[inline]
    fn send(
        &mut self,
        run: Run<'_>,
        placed: u32,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<u32, Reject> {
        let header = &run.first.header;
        let capacity = self.claim(placed, cx.host)?;
        let room = capacity.min(MAX_MESSAGE).saturating_sub(self.placed);
        let payloads = run.front(cx.mtu().full_packets(room)).payloads();
        let host = &mut *cx.host;
        let target = Target::Receive {
            offset: self.placed,
        };
        let count = reached(place(host, target, payloads), Failure::ReceiveKey(capacity))?;
        if let Extra::Invalidate(rkey) = extra(header) {
            host.invalidate_remote(rkey)
                .map_err(|Denied| Failure::PeerInvalidate(rkey))?;
        }
        if header.code.position().ends() {
            self.complete(header, placed, None, host);
        }
        Ok(count)
    }

    /// Places packets of a WRITE. The first brings the message to `placed` bytes.
    #[inline]
    fn write(
        &mut self,
        write: Write,
        run: Run<'_>,
        placed: u32,
        cx: &mut Context<'_, impl Host>,
    ) -> Result<u32, Reject> {
        let header = &run.first.header;
        let position = header.code.position();
        if !cx.attributes.remote_write {
            return Err(Failure::PeerAccess(Kind::Write).into());
        }
        if write.length > MAX_MESSAGE
            || placed > write.length
            || position.ends() != (placed == write.length)
        {
            return Err(Failure::PeerLength(header.opcode(), write.length).into());
        }
        let immediate = header.code.trailer() == Trailer::Immediate;
        if immediate {
            self.claim(0, cx.host)?;
        }
        // The key of a lone packet is checked as it is placed.
        if position == Position::First {
            cx.host
                .check_remote(write.rkey, write.address, write.length, Right::Write)
                .map_err(|Denied| write.denied())?;
        }
        let target = Target::Remote {
            rkey: write.rkey,
            address: write.address.wrapping_add(self.placed.into()),
        };
        // Middle packets have to leave a byte for the last.
        let room = write.length.saturating_sub(self.placed).saturating_sub(1);
        let payloads = run.front(cx.mtu().full_packets(room)).payloads();
        let count = reached(place(cx.host, target, payloads), write.denied())?;
        if immediate {
            self.complete(header, placed, None, cx.host);
        }
        Ok(count)
    }

    /// Makes sure of a current receive with room for `length` bytes, and returns its capacity.
    #[inline]
    fn claim(&mut self, length: u32, host: &mut impl Host) -> Result<u32, Reject> {
        if self.receive.is_none() {
            self.receive = host.fetch_receive();
        }
        match self.receive {
            None => Err(Reject::NotReady),
            Some(Err(Denied)) => Err(Failure::ReceiveUndecodable.into()),
            Some(Ok(capacity)) if length > capacity.min(MAX_MESSAGE) => {
                Err(Failure::ReceiveTooSmall(capacity).into())
            }
            Some(Ok(capacity)) => Ok(capacity),
        }
    }

    fn complete(
        &mut self,
        header: &Header,
        length: u32,
        source: Option<Qpn>,
        host: &mut impl Host,
    ) {
        self.receive = None;
        host.count(Counter::Receives);
        host.complete_receive(ReceiveCompletion {
            status: Status::Success,
            length,
            written: header.code.kind() == Kind::Write,
            extra: extra(header),
            solicited: header.solicited,
            source,
        });
    }
}

fn extra(header: &Header) -> Extra {
    match header.code.trailer() {
        Trailer::None => Extra::None,
        Trailer::Immediate => Extra::Immediate(header.trailer),
        Trailer::Invalidate => Extra::Invalidate(u32::from_be_bytes(header.trailer)),
    }
}

#[inline]
fn place(host: &mut impl Host, target: Target, payloads: Payloads<'_>) -> Result<u32, MemoryError> {
    if payloads.each_len() == 0 {
        return Ok(1);
    }
    host.place(target, payloads)
}

/// Turns an access that did not reach memory into a rejection.
#[inline]
pub(super) fn reached<T>(access: Result<T, MemoryError>, denied: Failure) -> Result<T, Reject> {
    access.map_err(|error| match error {
        MemoryError::Denied => denied.into(),
        MemoryError::NoMemory => Failure::NoMemory.into(),
        MemoryError::Pending => Reject::Stalled,
    })
}
