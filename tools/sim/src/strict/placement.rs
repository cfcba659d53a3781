// SPDX-License-Identifier: GPL-2.0

//! How the strict responder places SENDs and WRITEs, and completes receives.

use super::denied;
use protocol::{
    transport::{Denied, Extra, ReceiveCompletion, Right, Sender, Status, Target},
    wire::{Header, Kind, Mtu, Packet, Payloads, Position, Trailer},
};

/// Why a request that keeps to the protocol is not executed.
pub(super) enum Rejection {
    NoReceive,
    Access,
}

impl From<Denied> for Rejection {
    fn from(Denied: Denied) -> Self {
        Self::Access
    }
}

#[derive(Default)]
pub(super) struct Placement {
    /// The first header of the message that has begun, and the bytes of it that are in place.
    message: Option<(Header, u32)>,
    has_receive: bool,
}

impl Placement {
    pub(super) fn is_mid_message(&self) -> bool {
        self.message.is_some()
    }

    pub(super) fn place(
        &mut self,
        packet: &Packet<'_>,
        mtu: Mtu,
        host: &mut impl Sender,
    ) -> Result<(), Rejection> {
        let header = &packet.header;
        let (kind, position) = (header.code.kind(), header.code.position());
        let (first, offset) = self.message.unwrap_or((*header, 0));
        assert!(
            position.starts() != self.is_mid_message() && kind == first.code.kind(),
            "{kind:?} {position:?} is out of turn"
        );
        let length = packet.payload.len() as u32;
        let least = match position {
            Position::First | Position::Middle => mtu.bytes(),
            Position::Last => 1,
            Position::Only => 0,
        };
        assert!(
            (least..=mtu.bytes()).contains(&length),
            "{kind:?} {position:?} has {length} bytes"
        );
        let placed = offset + length;

        if (kind == Kind::Send || header.code.trailer() == Trailer::Immediate) && !self.has_receive
        {
            let receive = host.fetch_receive().ok_or(Rejection::NoReceive)?;
            receive.expect("a strict peer's receive is malformed");
            self.has_receive = true;
        }
        let target = if kind == Kind::Send {
            Target::Receive { offset }
        } else {
            assert!(
                placed <= first.length && position.ends() == (placed == first.length),
                "a WRITE differs from the length that it announced"
            );
            if position.starts() && length > 0 {
                host.check_remote(first.rkey, first.address, first.length, Right::Write)?;
            }
            Target::Remote {
                rkey: first.rkey,
                address: first.address + u64::from(offset),
            }
        };
        if length > 0 {
            host.place(target, Payloads::of(packet.payload))
                .map_err(denied)?;
        }

        self.message = (!position.ends()).then_some((first, placed));
        if position.ends() && self.has_receive {
            self.complete(header, placed, host)?;
        }
        Ok(())
    }

    pub(super) fn flush(&mut self, host: &mut impl Sender) {
        while std::mem::take(&mut self.has_receive) || host.fetch_receive().is_some() {
            host.complete_receive(ReceiveCompletion {
                status: Status::Flushed,
                length: 0,
                written: false,
                extra: Extra::None,
                solicited: false,
                source: None,
            });
        }
    }

    fn complete(
        &mut self,
        last: &Header,
        length: u32,
        host: &mut impl Sender,
    ) -> Result<(), Denied> {
        let extra = match last.code.trailer() {
            Trailer::None => Extra::None,
            Trailer::Immediate => Extra::Immediate(last.trailer),
            Trailer::Invalidate => {
                let rkey = u32::from_be_bytes(last.trailer);
                host.invalidate_remote(rkey)?;
                Extra::Invalidate(rkey)
            }
        };
        self.has_receive = false;
        host.complete_receive(ReceiveCompletion {
            status: Status::Success,
            length,
            written: last.code.kind() == Kind::Write,
            extra,
            solicited: last.solicited,
            source: None,
        });
        Ok(())
    }
}
