// SPDX-License-Identifier: GPL-2.0

//! A fault rule: what it does, to what, and when.

use crate::transport::{
    Operation,
    Status, //
};
use crate::wire::{
    Kind,
    Opcode,
    Qpn, //
};

/// What a share is a part of.
pub(crate) const WHOLE: u32 = 1_000_000;

/// Which way a packet goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Tx,
    Rx,
}

/// What becomes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Drop,
    Duplicate,
    Corrupt,
    /// By this many nanoseconds.
    Delay(u64),
}

/// An asynchronous event, and with it the failure that it reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    QpFatal,
    CqError,
    SrqError,
    /// The port comes up again after this many nanoseconds, if any.
    PortDown(Option<u64>),
    PortUp,
    DeviceFatal,
}

impl Event {
    /// Whether it strikes a QP or one of its queues, and not the whole device.
    pub(crate) fn is_of_qp(self) -> bool {
        matches!(self, Self::QpFatal | Self::CqError | Self::SrqError)
    }
}

/// A control verb that can be failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    OpenDevice,
    AllocPd,
    CreateAh,
    CreateCq,
    ResizeCq,
    ModifyCq,
    OpenXrcd,
    CreateSrq,
    ModifySrq,
    CreateQp,
    ModifyQp,
    QueryQp,
    AttachMcast,
    RegMr,
    AllocMr,
    AdviseMr,
    AllocMw,
    ReregMr,
    RegDmabufMr,
    AllocDm,
    RegDmMr,
}

/// What a rule does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// To packets that go this way, or else either.
    Packet(Fate, Option<Direction>),
    FailRequest(Status),
    /// A message finds no receive.
    Rnr,
    /// With this error number, which is positive.
    FailVerb(Verb, u16),
    Raise(Event),
}

/// A kind of packet, or of work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Send,
    Write,
    Read,
    Atomic,
    Flush,
    AtomicWrite,
    ReadResponse,
    Ack,
    AtomicAck,
    Cnp,
    /// A bind, a registration or an invalidation.
    Local,
    Receive,
}

impl Class {
    pub(crate) const fn bit(self) -> u16 {
        1 << self as u16
    }

    fn of_packet(opcode: u8) -> Option<Self> {
        Some(match Opcode::from_byte(opcode)?.kind() {
            Kind::Send => Self::Send,
            Kind::Write => Self::Write,
            Kind::Read => Self::Read,
            Kind::CompareSwap | Kind::FetchAdd => Self::Atomic,
            Kind::Flush => Self::Flush,
            Kind::AtomicWrite => Self::AtomicWrite,
            Kind::ReadResponse => Self::ReadResponse,
            Kind::Acknowledge => Self::Ack,
            Kind::AtomicAcknowledge => Self::AtomicAck,
            Kind::Congestion => Self::Cnp,
        })
    }

    /// That of a send request, unless it is bound to fail.
    pub(crate) fn of_request(operation: &Operation) -> Option<Self> {
        Some(match operation {
            Operation::Send(_) | Operation::Datagram { .. } => Self::Send,
            Operation::Write(..) => Self::Write,
            Operation::Read(_) => Self::Read,
            Operation::Atomic(..) => Self::Atomic,
            Operation::Flush(..) => Self::Flush,
            Operation::AtomicWrite(_) => Self::AtomicWrite,
            Operation::Local { .. } => Self::Local,
            Operation::Invalid(_) | Operation::Doomed(_) => return None,
        })
    }
}

/// The opcodes that a rule is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opcodes {
    Any,
    /// A [bit](Class::bit) for each.
    Classes(u16),
    /// The first byte of a packet.
    Exact(u8),
}

impl Opcodes {
    fn has(self, class: Option<Class>, opcode: Option<u8>) -> bool {
        match self {
            Self::Any => true,
            Self::Classes(bits) => class.is_some_and(|class| bits & class.bit() != 0),
            Self::Exact(byte) => opcode == Some(byte),
        }
    }
}

/// At which of its occasions a rule fires. They count from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    /// It has none: it fires as it is added.
    Now,
    /// From the first of these to the second.
    Nth(u64, u64),
    Every(u64),
    /// At this many of a [`WHOLE`], which the seed picks.
    Share(u32, u64),
}

impl When {
    /// Whether occasion `number` is one of them.
    pub(crate) fn includes(self, number: u64) -> bool {
        match self {
            Self::Now => false,
            Self::Nth(first, last) => (first..=last).contains(&number),
            Self::Every(period) => number.checked_rem(period) == Some(0),
            Self::Share(share, seed) => {
                let draw = scramble(scramble(seed).wrapping_add(number));
                draw.checked_rem(WHOLE.into()) < Some(share.into())
            }
        }
    }
}

/// A step of the SplitMix64 generator. The kernel's own differ from one series to the next.
fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Something that happens on a device, at which a rule may fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// A packet with this opcode passes.
    Packet(Direction, u8),
    /// A send request is taken from its queue.
    Request(Class),
    /// A message asks for a receive.
    Message,
    /// A work request of either queue has been taken, by a QP that has an SRQ or has none.
    Work(Class, bool),
    Call(Verb),
}

/// One line of a device's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    pub(crate) action: Action,
    pub(crate) qp: Option<Qpn>,
    pub(crate) opcodes: Opcodes,
    pub(crate) when: When,
}

impl Rule {
    /// Whether it is for the QP `number`. QP 1 carries `rdma_cm`'s handshakes, which would upset
    /// the count of a program's own traffic, so it has to be named.
    pub(crate) fn is_for(&self, number: Option<Qpn>) -> bool {
        self.qp
            .map_or(number != Some(Qpn::GSI), |qp| number == Some(qp))
    }

    /// Whether `occasion` counts for it.
    pub(crate) fn sees(&self, qp: Option<Qpn>, occasion: Occasion) -> bool {
        let is_its_kind = match (self.action, occasion) {
            (Action::Packet(_, wanted), Occasion::Packet(direction, opcode)) => {
                wanted.is_none_or(|wanted| wanted == direction)
                    && self.opcodes.has(Class::of_packet(opcode), Some(opcode))
            }
            (Action::Raise(Event::SrqError), Occasion::Work(_, false)) => false,
            (Action::FailRequest(_), Occasion::Request(class))
            | (Action::Raise(_), Occasion::Work(class, _)) => self.opcodes.has(Some(class), None),
            (Action::Rnr, Occasion::Message) => true,
            (Action::FailVerb(wanted, _), Occasion::Call(verb)) => wanted == verb,
            _ => false,
        };
        is_its_kind && self.when != When::Now && self.is_for(qp)
    }
}
