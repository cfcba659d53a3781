// SPDX-License-Identifier: GPL-2.0

//! The rxe user ABI: the layout of rings and their entries, and what an entry means.
//!
//! It works on private copies, and uses nothing of the kernel's, so that the host can fuzz it.

use crate::transport::{
    Atomic,
    Extra,
    Flush,
    Operation,
    ReceiveCompletion,
    Remote,
    SendRequest,
    Service,
    Status,
    MAX_MESSAGE, //
};
use crate::wire::Qpn;

/// The version of the ABI.
pub(crate) const VERSION: u32 = 2;
/// The most scatter/gather entries in a request.
pub(crate) const MAX_SGES: u32 = 32;
/// The most inline data in a request.
pub(crate) const MAX_INLINE: u32 = 512;
/// The size of a scatter/gather entry.
pub(crate) const SGE_SIZE: u32 = 16;
/// The size of an ATOMIC WRITE's data, which is always inline.
pub(crate) const ATOMIC_WRITE_SIZE: u32 = 8;

/// Byte offsets in a ring.
pub(crate) mod ring {
    pub(crate) const LOG2_SLOT_SIZE: usize = 0;
    pub(crate) const INDEX_MASK: usize = 4;
    pub(crate) const PRODUCER: usize = 128;
    pub(crate) const CONSUMER: usize = 256;
    pub(crate) const SLOTS: usize = 384;
}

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

/// Values of `enum ib_wc_opcode`.
mod completion {
    pub(super) const SEND: u32 = 0;
    pub(super) const WRITE: u32 = 1;
    pub(super) const READ: u32 = 2;
    pub(super) const COMPARE_SWAP: u32 = 3;
    pub(super) const FETCH_ADD: u32 = 4;
    pub(super) const BIND_WINDOW: u32 = 5;
    pub(super) const LOCAL_INVALIDATE: u32 = 6;
    pub(super) const FLUSH: u32 = 8;
    pub(super) const ATOMIC_WRITE: u32 = 9;
    pub(super) const RECEIVE: u32 = 128;
    pub(super) const RECEIVE_WRITE: u32 = 129;
}

const SEND_FENCE: u32 = 1;
const SEND_SIGNALLED: u32 = 2;
const SEND_SOLICITED: u32 = 4;
const SEND_INLINE: u32 = 8;

const WITH_ROUTE_HEADER: u32 = 1;
const WITH_IMMEDIATE: u32 = 2;
const WITH_INVALIDATE: u32 = 4;
/// libibverbs has a flag between the last two that the kernel lacks.
const USER_WITH_INVALIDATE: u32 = 8;

const SEND_BUFFERS: usize = 208;
const RECEIVE_BUFFERS: usize = 40;

/// The most bytes of an entry in a send ring.
pub(crate) const MAX_SEND_ENTRY: usize = SEND_BUFFERS + MAX_INLINE as usize;
/// The most bytes of an entry in a receive ring.
pub(crate) const MAX_RECEIVE_ENTRY: usize = RECEIVE_BUFFERS + (MAX_SGES * SGE_SIZE) as usize;
/// The bytes of an entry in a completion ring.
pub(crate) const COMPLETION_ENTRY: usize = 48;

/// The bytes of an entry in a send ring with these limits.
pub(crate) fn send_entry_size(max_sges: u32, max_inline: u32) -> usize {
    SEND_BUFFERS.saturating_add(max_sges.saturating_mul(SGE_SIZE).max(max_inline) as usize)
}

/// The bytes of an entry in a receive ring with this limit.
pub(crate) fn receive_entry_size(max_sges: u32) -> usize {
    RECEIVE_BUFFERS.saturating_add(max_sges.saturating_mul(SGE_SIZE) as usize)
}

/// The bytes at `offset`, or zeros past the end.
fn bytes_at<const N: usize>(entry: &[u8], offset: usize) -> [u8; N] {
    entry
        .get(offset..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .unwrap_or([0; N])
}

fn u32_at(entry: &[u8], offset: usize) -> u32 {
    u32::from_ne_bytes(bytes_at(entry, offset))
}

fn u64_at(entry: &[u8], offset: usize) -> u64 {
    u64::from_ne_bytes(bytes_at(entry, offset))
}

/// Stores `value` at `offset`, if it fits.
pub(crate) fn put<const N: usize>(entry: &mut [u8], offset: usize, value: [u8; N]) {
    if let Some(place) = entry.get_mut(offset..).and_then(<[u8]>::first_chunk_mut) {
        *place = value;
    }
}

/// Where a process maps a ring: `struct mminfo`.
pub(crate) fn mapping(offset: u64, size: u32) -> [u8; 16] {
    let mut bytes = [0; 16];
    put(&mut bytes, 0, offset.to_ne_bytes());
    put(&mut bytes, 8, size.to_ne_bytes());
    bytes
}

/// A scatter/gather list in an entry.
#[derive(Clone, Copy)]
pub(crate) struct SgeList<'a>(&'a [u8]);

impl<'a> SgeList<'a> {
    fn new(entry: &'a [u8], offset: usize, count: u32) -> Option<Self> {
        entry
            .get(offset..)?
            .get(..count.checked_mul(SGE_SIZE)? as usize)
            .map(Self)
    }

    /// The address, length and key of each entry.
    pub(crate) fn iter(self) -> impl ExactSizeIterator<Item = (u64, u32, u32)> + 'a {
        self.0
            .chunks_exact(SGE_SIZE as usize)
            .map(|sge| (u64_at(sge, 0), u32_at(sge, 8), u32_at(sge, 12)))
    }
}

/// The id and the buffers of an entry in a receive ring. The list is `None` if it is too long.
pub(crate) fn decode_receive(entry: &[u8]) -> (u64, Option<SgeList<'_>>) {
    (
        u64_at(entry, 0),
        SgeList::new(entry, RECEIVE_BUFFERS, u32_at(entry, 28)),
    )
}

/// A request to bind a memory window.
#[derive(Clone, Copy)]
pub(crate) struct Bind {
    pub(crate) address: u64,
    pub(crate) length: u64,
    pub(crate) region_key: u32,
    pub(crate) window_key: u32,
    pub(crate) new_key: u32,
    pub(crate) access: u32,
}

/// What a send request has beside the fields that all have.
#[derive(Clone, Copy)]
pub(crate) enum Operands {
    None,
    Remote {
        remote: Remote,
        compare_add: u64,
        swap: u64,
    },
    Datagram {
        destination: u32,
        qkey: u32,
    },
    Flush {
        remote: Remote,
        flush: Flush,
        length: u32,
    },
    Bind(Bind),
    /// A fast registration, which only the kernel can ask for, and its completion's opcode.
    Register(u32),
}

/// A send request from a process or from the kernel, unchecked and without its buffers.
#[derive(Clone, Copy)]
pub(crate) struct SendFields {
    pub(crate) id: u64,
    pub(crate) opcode: u32,
    pub(crate) flags: u32,
    /// Immediate data, or a key in the host's byte order.
    pub(crate) extra: [u8; 4],
    pub(crate) operands: Operands,
}

impl SendFields {
    /// Whether the data is to be copied when the request is posted.
    pub(crate) fn is_inline(&self) -> bool {
        self.flags & SEND_INLINE != 0
    }

    /// The key that the request invalidates, here or at the peer.
    pub(crate) fn key(&self) -> u32 {
        u32::from_ne_bytes(self.extra)
    }

    /// The operation and its completion's opcode, if a queue pair of `service` can carry it.
    fn operation(&self, service: Service) -> Option<(Operation, u32)> {
        use request::*;
        let (connected, reliable) = (service != Service::Datagram, service == Service::Reliable);
        let immediate =
            matches!(self.opcode, SEND_WITH_IMMEDIATE | WRITE_WITH_IMMEDIATE).then_some(self.extra);
        Some(match (self.opcode, self.operands) {
            (SEND | SEND_WITH_IMMEDIATE, Operands::Datagram { destination, qkey })
                if !connected =>
            {
                let destination = Qpn::new(destination);
                (
                    Operation::Datagram {
                        destination,
                        qkey,
                        immediate,
                    },
                    completion::SEND,
                )
            }
            (SEND | SEND_WITH_IMMEDIATE, _) if connected => (
                Operation::Send(immediate.map_or(Extra::None, Extra::Immediate)),
                completion::SEND,
            ),
            (SEND_WITH_INVALIDATE, _) if reliable => (
                Operation::Send(Extra::Invalidate(self.key())),
                completion::SEND,
            ),
            (WRITE | WRITE_WITH_IMMEDIATE, Operands::Remote { remote, .. }) if connected => {
                (Operation::Write(remote, immediate), completion::WRITE)
            }
            (READ, Operands::Remote { remote, .. }) if reliable => {
                (Operation::Read(remote), completion::READ)
            }
            (
                COMPARE_SWAP,
                Operands::Remote {
                    remote,
                    compare_add: compare,
                    swap,
                },
            ) if reliable => (
                Operation::Atomic(remote, Atomic::CompareSwap { compare, swap }),
                completion::COMPARE_SWAP,
            ),
            (
                FETCH_ADD,
                Operands::Remote {
                    remote,
                    compare_add,
                    ..
                },
            ) if reliable => (
                Operation::Atomic(remote, Atomic::FetchAdd(compare_add)),
                completion::FETCH_ADD,
            ),
            (ATOMIC_WRITE, Operands::Remote { remote, .. }) if reliable => {
                (Operation::AtomicWrite(remote), completion::ATOMIC_WRITE)
            }
            (FLUSH, Operands::Flush { remote, flush, .. }) if reliable => {
                (Operation::Flush(remote, flush), completion::FLUSH)
            }
            (LOCAL_INVALIDATE, _) if connected => (
                Operation::Local { invalidates: true },
                completion::LOCAL_INVALIDATE,
            ),
            (BIND_WINDOW, Operands::Bind(_)) if connected => (
                Operation::Local { invalidates: false },
                completion::BIND_WINDOW,
            ),
            (_, Operands::Register(opcode)) if connected => {
                (Operation::Local { invalidates: false }, opcode)
            }
            _ => return None,
        })
    }

    /// What the transport is to do, and its completion's opcode. `length` is that of the buffers,
    /// or what is wrong with them.
    pub(crate) fn request(
        &self,
        service: Service,
        length: Result<u64, Status>,
        signal_all: bool,
    ) -> (SendRequest, u32) {
        let unknown = (Operation::Invalid(Status::LocalOperation), completion::SEND);
        let (operation, opcode) = self.operation(service).unwrap_or(unknown);
        let length = match self.operands {
            Operands::Flush { length, .. } => Ok(length.into()),
            _ => length,
        };
        let length = length.and_then(|length| {
            u32::try_from(length)
                .ok()
                .filter(|&length| length <= MAX_MESSAGE)
                .ok_or(Status::LocalLength)
        });
        let request = SendRequest {
            operation: length.map_or_else(Operation::Invalid, |_| operation),
            length: length.unwrap_or(0),
            signalled: signal_all || self.flags & SEND_SIGNALLED != 0,
            solicited: self.flags & SEND_SOLICITED != 0,
            fenced: self.flags & SEND_FENCE != 0,
        };
        (request, opcode)
    }
}

/// The buffers of an entry in a send ring.
#[derive(Clone, Copy)]
pub(crate) enum SendBuffers<'a> {
    Inline(&'a [u8]),
    List(SgeList<'a>),
}

/// An entry in a send ring.
pub(crate) struct SendEntry<'a> {
    pub(crate) fields: SendFields,
    /// The number of a datagram's address handle.
    pub(crate) address_handle: u32,
    /// `None` if they claim to be larger than the entry.
    pub(crate) buffers: Option<SendBuffers<'a>>,
}

/// Decodes an entry in the send ring of a queue pair of `service`.
pub(crate) fn decode_send(entry: &[u8], service: Service) -> SendEntry<'_> {
    let (opcode, length, count) = (u32_at(entry, 12), u32_at(entry, 184), u32_at(entry, 196));
    let remote = |key_offset| Remote {
        address: u64_at(entry, 24),
        rkey: u32_at(entry, key_offset),
    };
    let operands = match opcode {
        _ if service == Service::Datagram => Operands::Datagram {
            destination: u32_at(entry, 24),
            qkey: u32_at(entry, 28),
        },
        request::COMPARE_SWAP | request::FETCH_ADD => Operands::Remote {
            remote: remote(48),
            compare_add: u64_at(entry, 32),
            swap: u64_at(entry, 40),
        },
        request::FLUSH => {
            let [placement, level] = bytes_at(entry, 40);
            Operands::Flush {
                remote: remote(36),
                flush: Flush { placement, level },
                length,
            }
        }
        request::BIND_WINDOW => Operands::Bind(Bind {
            address: u64_at(entry, 24),
            length: u64_at(entry, 32),
            region_key: u32_at(entry, 40),
            window_key: u32_at(entry, 44),
            new_key: u32_at(entry, 48),
            access: u32_at(entry, 52),
        }),
        _ => Operands::Remote {
            remote: remote(32),
            compare_add: 0,
            swap: 0,
        },
    };
    let fields = SendFields {
        id: u64_at(entry, 0),
        opcode,
        flags: u32_at(entry, 16),
        extra: bytes_at(entry, 20),
        operands,
    };

    // The extended calls do not set the inline flag, but leave a length without a list. Some
    // providers leave a wrong length beside a list, so there it is ignored.
    let buffers = match opcode {
        request::FLUSH | request::BIND_WINDOW | request::LOCAL_INVALIDATE => {
            Some(SendBuffers::Inline(&[]))
        }
        _ if fields.is_inline() || count == 0 => entry
            .get(SEND_BUFFERS..)
            .and_then(|data| data.get(..length as usize))
            .map(SendBuffers::Inline),
        _ => SgeList::new(entry, SEND_BUFFERS, count).map(SendBuffers::List),
    };
    SendEntry {
        fields,
        address_handle: u32_at(entry, 36),
        buffers,
    }
}

/// A completion, with the values that processes and the kernel share.
#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub(crate) id: u64,
    pub(crate) status: Status,
    pub(crate) opcode: u32,
    pub(crate) length: u32,
    /// The flags, as the kernel numbers them.
    pub(crate) flags: u32,
    pub(crate) extra: [u8; 4],
    pub(crate) source: u32,
}

impl Completion {
    /// The completion of a send request.
    pub(crate) fn of_send(id: u64, opcode: u32, status: Status, length: u32) -> Self {
        Self {
            id,
            status,
            opcode,
            length,
            flags: 0,
            extra: [0; 4],
            source: 0,
        }
    }

    /// The completion of a receive.
    pub(crate) fn of_receive(id: u64, receive: &ReceiveCompletion) -> Self {
        let (flags, extra) = match receive.extra {
            Extra::None => (0, [0; 4]),
            Extra::Immediate(data) => (WITH_IMMEDIATE, data),
            Extra::Invalidate(key) => (WITH_INVALIDATE, key.to_ne_bytes()),
        };
        Self {
            id,
            status: receive.status,
            opcode: if receive.written {
                completion::RECEIVE_WRITE
            } else {
                completion::RECEIVE
            },
            length: receive.length,
            flags: flags | receive.source.map_or(0, |_| WITH_ROUTE_HEADER),
            extra,
            source: receive.source.map_or(0, Qpn::get),
        }
    }

    /// The entry for a completion ring: `struct ib_uverbs_wc`.
    pub(crate) fn encode(&self, qp: Qpn, over_ipv4: bool) -> [u8; COMPLETION_ENTRY] {
        let flags = match self.flags & WITH_INVALIDATE {
            0 => self.flags,
            _ => self.flags ^ WITH_INVALIDATE | USER_WITH_INVALIDATE,
        };
        // UCX takes a datagram's IP version from the service level, where Mellanox hardware has it.
        let service_level = if over_ipv4 { 2 } else { 0 };
        let mut entry = [0; COMPLETION_ENTRY];
        put(&mut entry, 0, self.id.to_ne_bytes());
        put(&mut entry, 8, (self.status as u32).to_ne_bytes());
        put(&mut entry, 12, self.opcode.to_ne_bytes());
        put(&mut entry, 20, self.length.to_ne_bytes());
        put(&mut entry, 24, self.extra);
        put(&mut entry, 28, qp.get().to_ne_bytes());
        put(&mut entry, 32, self.source.to_ne_bytes());
        put(&mut entry, 36, flags.to_ne_bytes());
        // The service level, the path bits and the port.
        put(&mut entry, 44, [service_level, 0, 1]);
        entry
    }
}
