// SPDX-License-Identifier: GPL-2.0

//! Send requests, from a process's ring or from a kernel consumer, until they complete.

use super::Qp;
use crate::abstractions::rdma::{
    self,
    Address,
    AddressHandle,
    QpCapacity,
    SendWork,
    Sge, //
};
use crate::driver::{
    abi::{
        self,
        Bind,
        Operands,
        SendBuffers,
        SendFields, //
    },
    device::Device,
    memory::FastRegistration,
    ring::Ring,
    work_table::{
        filled,
        keyed,
        sge_length,
        WorkQueue,
        WorkTable, //
    },
};
use crate::transport::{
    Operation,
    Remote,
    SendRequest,
    Service,
    Status, //
};
use core::mem::MaybeUninit;
use kernel::prelude::*;

/// What the driver must remember of a request, beside what the transport does.
#[derive(Default)]
pub(super) enum Detail {
    #[default]
    None,
    Destination(Address),
    Invalidate(u32),
    Bind(Bind),
    Register(FastRegistration),
}

/// A send request, without its buffers.
#[derive(Default)]
pub(super) struct Sending {
    pub(super) id: u64,
    /// The opcode of its completion.
    pub(super) opcode: u32,
    pub(super) signalled: bool,
    pub(super) detail: Detail,
}

/// Checks a request, whoever posted it. `length` is that of its buffers, unless they are malformed.
fn interpret(
    qp: &Qp,
    fields: &SendFields,
    length: Option<u64>,
    detail: Detail,
) -> (SendRequest, Sending) {
    let has_destination =
        qp.service() != Service::Datagram || matches!(detail, Detail::Destination(_));
    let length = length
        .filter(|_| has_destination)
        .ok_or(Status::LocalOperation);
    let (request, opcode) = fields.request(qp.service(), length, qp.signal_all);
    let detail = match (request.operation, fields.operands) {
        (Operation::Local { invalidates: true }, _) => Detail::Invalidate(fields.key()),
        (Operation::Local { .. }, Operands::Bind(bind)) => Detail::Bind(bind),
        _ => detail,
    };
    (
        request,
        Sending {
            id: fields.id,
            opcode,
            signalled: request.signalled,
            detail,
        },
    )
}

/// The requests that a kernel consumer has posted and the transport has not fetched.
pub(super) struct Posted {
    queue: WorkQueue<Sending>,
    requests: KVVec<Option<SendRequest>>,
    /// The requests that have not completed, fetched or not.
    outstanding: u32,
}

impl Posted {
    pub(super) fn new(capacity: &QpCapacity) -> Result<Self> {
        Ok(Self {
            queue: WorkQueue::new(
                capacity.max_send_wr,
                capacity.max_send_sge,
                inline_room(capacity),
            )?,
            requests: filled(capacity.max_send_wr as usize, || None)?,
            outstanding: 0,
        })
    }

    /// Copies a request. One that is malformed is refused, unless it will only be flushed: a drain
    /// posts an empty write to any kind of queue pair.
    pub(super) fn post(
        &mut self,
        qp: &Qp,
        work: &SendWork<'_, Device>,
        is_flushing: bool,
    ) -> Result {
        let has_room = self.outstanding < self.queue.cursor.capacity();
        let slot = self
            .queue
            .cursor
            .next_free()
            .filter(|_| has_room)
            .ok_or(ENOMEM)?;
        let (operands, detail) = match work.operands {
            rdma::Operands::None => (Operands::None, Detail::None),
            rdma::Operands::Remote {
                address,
                key,
                compare_add,
                swap,
            } => (
                Operands::Remote {
                    remote: Remote { rkey: key, address },
                    compare_add,
                    swap,
                },
                Detail::None,
            ),
            rdma::Operands::Datagram { handle, qp, qkey } => (
                Operands::Datagram {
                    destination: qp,
                    qkey,
                },
                Detail::Destination(handle.address()),
            ),
            rdma::Operands::Register {
                region,
                key,
                access,
                address,
                length,
            } => {
                let registration = FastRegistration::new(region, key, access, address, length);
                (
                    Operands::Register(rdma::WC_REG_MR),
                    Detail::Register(registration),
                )
            }
        };
        let fields = SendFields {
            id: work.wr_id,
            opcode: work.opcode,
            flags: work.send_flags,
            extra: work.ex,
            operands,
        };
        let table = &mut self.queue.table;
        let length = if fields.is_inline() {
            copy_inline(table, slot, work)
        } else {
            table.set_list(slot, work.sges.iter())
        };
        let (request, send) = interpret(qp, &fields, length, detail);
        if matches!(request.operation, Operation::Invalid(_)) && !is_flushing {
            return Err(EINVAL);
        }
        table.replace(slot, send);
        *self.requests.get_mut(slot).ok_or(EINVAL)? = Some(request);
        self.queue.cursor.push();
        self.outstanding = self.outstanding.saturating_add(1);
        Ok(())
    }
}

fn copy_inline(
    table: &mut WorkTable<Sending>,
    slot: usize,
    work: &SendWork<'_, Device>,
) -> Option<u64> {
    let length = work
        .sges
        .iter()
        .try_fold(0u32, |sum, sge| sum.checked_add(sge_length(&sge)))?;
    let mut room = table.set_inline(slot, length as usize)?;
    for sge in work.sges.iter() {
        let Sge::Direct(buffer) = sge else {
            return None;
        };
        let count = buffer.at(0).map_or(0, |span| span.read(room));
        room = room.get_mut(count..)?;
    }
    Some(length.into())
}

fn inline_room(capacity: &QpCapacity) -> u32 {
    capacity.max_inline_data.max(abi::ATOMIC_WRITE_SIZE)
}

/// A process's send ring.
struct UserRing {
    ring: Ring,
    entry_size: usize,
    /// Entries stay in the ring until they complete, which is how the provider knows that the
    /// queue is full. This many have been fetched.
    fetched: u32,
}

/// The requests that the transport is working on, and where it gets more.
pub(super) struct SendQueue {
    pub(super) in_flight: WorkTable<Sending>,
    user: Option<UserRing>,
}

impl SendQueue {
    pub(super) fn new(slots: u32, capacity: &QpCapacity, ring: Option<Ring>) -> Result<Self> {
        let entry_size = abi::send_entry_size(capacity.max_send_sge, capacity.max_inline_data);
        Ok(Self {
            in_flight: WorkTable::new(slots, capacity.max_send_sge, inline_room(capacity))?,
            user: ring.map(|ring| UserRing {
                ring,
                entry_size,
                fetched: 0,
            }),
        })
    }

    /// Moves the next request to `slot`.
    pub(super) fn fetch(&mut self, qp: &Qp, slot: usize) -> Option<SendRequest> {
        let Some(user) = &mut self.user else {
            let mut posted = qp.posted.lock();
            let posted = (*posted).as_mut()?;
            let index = posted.queue.cursor.pop()?;
            self.in_flight
                .take_from(slot, &mut posted.queue.table, index)?;
            return posted.requests.get_mut(index)?.take();
        };
        let mut room = [MaybeUninit::uninit(); abi::MAX_SEND_ENTRY];
        let copy = user
            .ring
            .peek(user.fetched, room.get_mut(..user.entry_size)?)?;
        user.fetched = user.fetched.saturating_add(1);

        let entry = abi::decode_send(copy, qp.service());
        let length = entry.buffers.and_then(|buffers| match buffers {
            SendBuffers::List(list) => self.in_flight.set_list(slot, keyed(list)),
            SendBuffers::Inline(data) => {
                self.in_flight
                    .set_inline(slot, data.len())?
                    .copy_from_slice(data);
                Some(data.len() as u64)
            }
        });
        let address = (qp.service() == Service::Datagram)
            .then(|| qp.pd.address(entry.address_handle))
            .flatten();
        let (request, send) = interpret(
            qp,
            &entry.fields,
            length,
            address.map_or(Detail::None, Detail::Destination),
        );
        self.in_flight.replace(slot, send);
        Some(request)
    }

    /// Takes the request out of `slot`, and makes room for another to be posted.
    pub(super) fn retire(&mut self, qp: &Qp, slot: usize) -> Sending {
        if let Some(user) = &mut self.user {
            user.fetched = user.fetched.saturating_sub(1);
            user.ring.advance(1);
        } else if let Some(posted) = &mut *qp.posted.lock() {
            posted.outstanding = posted.outstanding.saturating_sub(1);
        }
        self.in_flight.replace(slot, Sending::default())
    }

    /// Drops every request.
    pub(super) fn clear(&mut self, qp: &Qp) {
        if let Some(user) = &mut self.user {
            user.fetched = 0;
            user.ring.advance(user.ring.len());
        } else if let Some(posted) = &mut *qp.posted.lock() {
            posted.queue.clear();
            posted.outstanding = 0;
        }
    }
}
