// SPDX-License-Identifier: GPL-2.0

//! Completion queue entries.

use super::layout::{
    CompletionEntry,
    CompletionTimes,
    Plain, //
};
use crate::transport::{
    Extra,
    ReceiveCompletion,
    SendCompletion,
    Status, //
};
use crate::wire::Qpn;

/// Values of `enum ib_wc_opcode`.
pub(super) mod completion {
    pub(crate) const SEND: u32 = 0;
    pub(crate) const WRITE: u32 = 1;
    pub(crate) const READ: u32 = 2;
    pub(crate) const COMPARE_SWAP: u32 = 3;
    pub(crate) const FETCH_ADD: u32 = 4;
    pub(crate) const BIND_WINDOW: u32 = 5;
    pub(crate) const LOCAL_INVALIDATE: u32 = 6;
    pub(crate) const FLUSH: u32 = 8;
    pub(crate) const ATOMIC_WRITE: u32 = 9;
    pub(crate) const RECEIVE: u32 = 128;
    pub(crate) const RECEIVE_WRITE: u32 = 129;
}

const WITH_ROUTE_HEADER: u32 = 1;
const WITH_IMMEDIATE: u32 = 2;
const WITH_INVALIDATE: u32 = 4;
/// libibverbs has a flag between the last two that the kernel lacks.
const USER_WITH_INVALIDATE: u32 = 8;

const TIMED_SIZE: usize = size_of::<CompletionEntry>() + size_of::<CompletionTimes>();
// The times must not make a slot larger.
const _: () = assert!(TIMED_SIZE <= size_of::<CompletionEntry>().next_power_of_two());

/// A completion queue entry (CQE), with the values that processes and the kernel share.
#[derive(Clone, Copy)]
pub(crate) struct Cqe {
    /// A process's `wr_id`.
    pub(crate) id: u64,
    pub(crate) status: Status,
    pub(crate) opcode: u32,
    pub(crate) length: u32,
    /// The flags, as the kernel numbers them.
    pub(crate) flags: u32,
    pub(crate) extra: [u8; 4],
    pub(crate) source: u32,
    /// Whether a datagram came over IPv4, and over which VLAN.
    pub(crate) network: Option<(bool, Option<u16>)>,
    /// It is worth an event to a consumer that waits only for solicited ones.
    pub(crate) is_urgent: bool,
}

impl Cqe {
    /// That of a send WQE.
    pub(crate) fn of_send(id: u64, opcode: u32, send: SendCompletion) -> Self {
        let SendCompletion { status, length } = send;
        Self {
            id,
            status,
            opcode,
            length,
            flags: 0,
            extra: [0; 4],
            source: 0,
            network: None,
            is_urgent: status != Status::Success,
        }
    }

    /// That of a receive, which was filled over `network`.
    pub(crate) fn of_receive(
        id: u64,
        receive: &ReceiveCompletion,
        network: Option<(bool, Option<u16>)>,
    ) -> Self {
        let (flags, extra) = match receive.extra {
            Extra::None => (0, [0; 4]),
            Extra::Immediate(data) => (WITH_IMMEDIATE, data),
            Extra::Invalidate(key) => (WITH_INVALIDATE, key.to_ne_bytes()),
        };
        Self {
            id,
            status: receive.status,
            opcode: match receive.written {
                true => completion::RECEIVE_WRITE,
                false => completion::RECEIVE,
            },
            length: receive.length,
            flags: flags | receive.source.map_or(0, |_| WITH_ROUTE_HEADER),
            extra,
            source: receive.source.map_or(0, Qpn::get),
            network: receive.source.and(network),
            is_urgent: receive.solicited || receive.status != Status::Success,
        }
    }

    pub(crate) fn is_of_receive(&self) -> bool {
        self.opcode >= completion::RECEIVE
    }

    /// The entry for a completion ring.
    #[inline]
    pub(crate) fn encode(&self, qp: Qpn) -> [u8; size_of::<CompletionEntry>()] {
        let mut bytes = [0; size_of::<CompletionEntry>()];
        let is_ipv4 = matches!(self.network, Some((true, _)));
        let entry = CompletionEntry {
            wr_id: self.id,
            status: self.status as u32,
            opcode: self.opcode,
            byte_len: self.length,
            ex: self.extra,
            qp_num: qp.get(),
            src_qp: self.source,
            wc_flags: match self.flags & WITH_INVALIDATE {
                0 => self.flags,
                _ => self.flags ^ WITH_INVALIDATE | USER_WITH_INVALIDATE,
            },
            // UCX takes a datagram's IP version from here, where Mellanox hardware has it.
            sl: if is_ipv4 { 2 } else { 0 },
            port_num: 1,
            ..Plain::read(&[])
        };
        entry.write(&mut bytes);
        bytes
    }

    /// The same, followed by its `times`.
    pub(crate) fn encode_timed(&self, qp: Qpn, times: CompletionTimes) -> [u8; TIMED_SIZE] {
        let mut bytes = [0; TIMED_SIZE];
        self.encode(qp).write(&mut bytes);
        times.write(
            bytes
                .get_mut(size_of::<CompletionEntry>()..)
                .unwrap_or(&mut []),
        );
        bytes
    }
}
