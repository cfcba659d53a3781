// SPDX-License-Identifier: GPL-2.0

//! What a send request means, whether it comes from a ring or from the kernel.

use super::{
    cqe::completion,
    layout::{
        AtomicWr,
        BindWr,
        FlushWr,
        Plain,
        RdmaWr,
        SendEntry,
        UdWr, //
    },
};
use crate::transport::{
    Atomic,
    Bind,
    Extra,
    Flush,
    Operation,
    Remote,
    SendWqe,
    Service,
    Status,
    MAX_MESSAGE, //
};
use crate::wire::Qpn;

/// Values of `enum ib_wr_opcode`.
mod request {
    pub(super) const WRITE: u32 = 0;
    pub(super) const WRITE_WITH_IMMEDIATE: u32 = 1;
    pub(super) const SEND: u32 = 2;
    pub(super) const SEND_WITH_IMMEDIATE: u32 = 3;
    pub(super) const READ: u32 = 4;
    pub(super) const COMPARE_SWAP: u32 = 5;
    pub(super) const FETCH_ADD: u32 = 6;
    pub(super) const LOCAL_INVALIDATE: u32 = 7;
    pub(super) const BIND_WINDOW: u32 = 8;
    pub(super) const SEND_WITH_INVALIDATE: u32 = 9;
    pub(super) const FLUSH: u32 = 14;
    pub(super) const ATOMIC_WRITE: u32 = 15;
}

const SEND_FENCE: u32 = 1;
const SEND_SIGNALLED: u32 = 2;
const SEND_SOLICITED: u32 = 4;
const SEND_INLINE: u32 = 8;

/// What a send request has beside the fields that all have.
#[derive(Clone, Copy)]
pub(crate) enum Operands {
    None,
    /// For an atomic operation, with the value to compare or add, and that to swap in.
    Remote(Remote, u64, u64),
    /// The destination QP, and its Q_Key.
    Datagram(u32, u32),
    /// With the length of the range.
    Flush(Remote, Flush, u32),
    Bind(Bind),
    /// A fast registration, which only the kernel can ask for, and its completion's opcode.
    Register(u32),
}

/// A send request from a process or from the kernel, unchecked and without its buffers.
#[derive(Clone, Copy)]
pub(crate) struct SendFields {
    pub(crate) opcode: u32,
    pub(crate) flags: u32,
    /// Immediate data, or a key in the host's byte order.
    pub(crate) extra: [u8; 4],
    pub(crate) operands: Operands,
}

impl SendFields {
    /// The key that the request invalidates, here or at the peer.
    pub(crate) fn key(&self) -> u32 {
        u32::from_ne_bytes(self.extra)
    }

    /// The operation, if a queue pair of `service` can carry it.
    fn operation(&self, service: Service) -> Option<Operation> {
        use request::*;
        let (connected, reliable) = (service != Service::Datagram, service.is_reliable());
        let immediate =
            matches!(self.opcode, SEND_WITH_IMMEDIATE | WRITE_WITH_IMMEDIATE).then_some(self.extra);
        Some(match (self.opcode, self.operands) {
            (SEND | SEND_WITH_IMMEDIATE, _) if connected => {
                Operation::Send(immediate.map_or(Extra::None, Extra::Immediate))
            }
            (SEND | SEND_WITH_IMMEDIATE, Operands::Datagram(qp, qkey)) => Operation::Datagram {
                destination: Qpn::new(qp),
                qkey,
                immediate,
            },
            _ if !connected => return None,
            (WRITE | WRITE_WITH_IMMEDIATE, Operands::Remote(remote, ..)) => {
                Operation::Write(remote, immediate)
            }
            (LOCAL_INVALIDATE, _) => Operation::Local { invalidates: true },
            (BIND_WINDOW, Operands::Bind(_)) | (_, Operands::Register(_)) => {
                Operation::Local { invalidates: false }
            }
            _ if !reliable => return None,
            (SEND_WITH_INVALIDATE, _) => Operation::Send(Extra::Invalidate(self.key())),
            (READ, Operands::Remote(remote, ..)) => Operation::Read(remote),
            (COMPARE_SWAP, Operands::Remote(remote, compare, swap)) => {
                Operation::Atomic(remote, Atomic::CompareSwap { compare, swap })
            }
            (FETCH_ADD, Operands::Remote(remote, amount, _)) => {
                Operation::Atomic(remote, Atomic::FetchAdd(amount))
            }
            (ATOMIC_WRITE, Operands::Remote(remote, ..)) => Operation::AtomicWrite(remote),
            (FLUSH, Operands::Flush(remote, flush, _)) => Operation::Flush(remote, flush),
            _ => return None,
        })
    }

    /// The opcode of the completion of `operation`.
    fn completion(&self, operation: &Operation) -> u32 {
        match (operation, self.operands) {
            (Operation::Write(..), _) => completion::WRITE,
            (Operation::Read(_), _) => completion::READ,
            (Operation::Atomic(_, Atomic::CompareSwap { .. }), _) => completion::COMPARE_SWAP,
            (Operation::Atomic(_, Atomic::FetchAdd(_)), _) => completion::FETCH_ADD,
            (Operation::AtomicWrite(_), _) => completion::ATOMIC_WRITE,
            (Operation::Flush(..), _) => completion::FLUSH,
            (Operation::Local { invalidates: true }, _) => completion::LOCAL_INVALIDATE,
            (Operation::Local { .. }, Operands::Register(opcode)) => opcode,
            (Operation::Local { .. }, _) => completion::BIND_WINDOW,
            _ => completion::SEND,
        }
    }

    /// What the transport is to do, and its completion's opcode. `length` is that of the buffers,
    /// or what is wrong with them.
    #[inline]
    pub(crate) fn wqe(
        &self,
        service: Service,
        length: Result<u64, Status>,
        signal_all: bool,
    ) -> (SendWqe, u32) {
        let unknown = Operation::Invalid(Status::LocalOperation);
        let operation = self.operation(service).unwrap_or(unknown);
        let length = match (self.operands, length) {
            (Operands::Flush(.., length), _) => Ok(length.into()),
            (_, length) => length,
        };
        let length = length.and_then(|length| match u32::try_from(length) {
            Ok(length @ ..=MAX_MESSAGE) => Ok(length),
            _ => Err(Status::LocalLength),
        });
        let request = SendWqe {
            operation: length.map_or_else(Operation::Invalid, |_| operation),
            length: length.unwrap_or(0),
            signalled: signal_all || self.flags & SEND_SIGNALLED != 0,
            solicited: self.flags & SEND_SOLICITED != 0,
            fenced: self.flags & SEND_FENCE != 0,
        };
        (request, self.completion(&operation))
    }
}

/// What follows an entry in its slot, by the entry's own unchecked word.
#[derive(Clone, Copy)]
pub(crate) enum Tail {
    /// This many bytes of data.
    Inline(u32),
    /// This many scatter/gather entries.
    List(u32),
}

impl SendEntry {
    /// What it asks of a queue pair of `service`.
    #[inline]
    pub(crate) fn fields(&self, service: Service) -> SendFields {
        let remote = |address, rkey| Remote { rkey, address };
        let operands = match self.opcode {
            _ if service == Service::Datagram => {
                let wr = UdWr::read(&self.wr);
                Operands::Datagram(wr.remote_qpn, wr.remote_qkey)
            }
            request::COMPARE_SWAP | request::FETCH_ADD => {
                let wr = AtomicWr::read(&self.wr);
                Operands::Remote(remote(wr.remote_addr, wr.rkey), wr.compare_add, wr.swap)
            }
            request::FLUSH => {
                let wr = FlushWr::read(&self.wr);
                let (placement, level) = (wr.type_, wr.level);
                let flush = Flush { placement, level };
                Operands::Flush(remote(wr.remote_addr, wr.rkey), flush, self.dma.length)
            }
            request::BIND_WINDOW => {
                let wr = BindWr::read(&self.wr);
                Operands::Bind(Bind {
                    address: wr.addr,
                    length: wr.length,
                    mr_key: wr.mr_lkey,
                    mw_key: wr.mw_rkey,
                    new_key: wr.rkey,
                    access: wr.access,
                })
            }
            _ => {
                let wr = RdmaWr::read(&self.wr);
                Operands::Remote(remote(wr.remote_addr, wr.rkey), 0, 0)
            }
        };
        SendFields {
            opcode: self.opcode,
            flags: self.send_flags,
            extra: self.ex,
            operands,
        }
    }

    /// Whether it is executed here, and sends nothing.
    pub(crate) fn is_local(&self) -> bool {
        matches!(
            self.opcode,
            request::BIND_WINDOW | request::LOCAL_INVALIDATE
        )
    }

    /// The number of a datagram's address handle.
    pub(crate) fn address_handle(&self) -> u32 {
        UdWr::read(&self.wr).ah_num
    }

    /// What follows it. The extended calls do not set the inline flag, but leave a length without a
    /// list. Some providers leave a wrong length beside a list, so there it is ignored.
    pub(crate) fn tail(&self) -> Tail {
        use request::*;
        match (self.opcode, self.dma.num_sge) {
            (FLUSH | BIND_WINDOW | LOCAL_INVALIDATE, _) => Tail::Inline(0),
            (_, count @ 1..) if self.send_flags & SEND_INLINE == 0 => Tail::List(count),
            _ => Tail::Inline(self.dma.length),
        }
    }
}
