// SPDX-License-Identifier: GPL-2.0

//! Send WQEs, from a process's ring or from a kernel consumer, until they complete.

use super::{
    buffers::{
        Place,
        Sges,
        Tails, //
    },
    AddressBook,
    End,
    Mappings,
    Ring, //
};
use crate::abstractions::rdma::{
    consumer::{
        self,
        Limits,
        RegistrationRequest,
        SendWork,
        WorkQueue,
        WC_REG_MR, //
    },
    Address, //
};
use crate::driver::{
    observe::Rules,
    prelude::*,
    table::filled,
    uapi::{
        layout::{
            Plain,
            SendEntry, //
        },
        Operands,
        SendFields, //
    }, //
};
use crate::transport::{
    Bind,
    Operation,
    Payload,
    Remote,
    SendWqe,
    Service,
    Status, //
};
use crate::wire::Srqn;

pub(crate) const WQES_STAY: &str = "a WQE stays until it completes";

/// What the driver must remember of a WQE, beside what the transport does.
#[derive(Clone, Copy, Default)]
pub(crate) enum Detail {
    #[default]
    None,
    Destination(Address),
    RemoteSrq(Srqn),
    Invalidate(u32),
    Bind(Bind),
    Register(consumer::Registration),
}

/// A WQE that the transport has fetched.
#[derive(Default)]
pub(crate) struct Fetched {
    pub(crate) id: u64,
    /// The opcode of its CQE.
    pub(crate) opcode: u32,
    pub(crate) is_signalled: bool,
    pub(crate) detail: Detail,
    buffers: Place,
}

/// What a kernel consumer's request has in common with a ring's entry, and the rest.
pub(crate) fn from_kernel(work: &SendWork) -> (SendFields, Detail) {
    let mut detail = Detail::None;
    let operands = match work.operands {
        consumer::Operands::None => Operands::None,
        consumer::Operands::Remote(address, rkey, [compare_add, swap]) => {
            Operands::Remote(Remote { rkey, address }, compare_add, swap)
        }
        consumer::Operands::Datagram { address, qp, qkey } => {
            detail = Detail::Destination(address);
            Operands::Datagram(qp, qkey)
        }
        consumer::Operands::Register(registration) => {
            detail = Detail::Register(registration);
            Operands::Register(WC_REG_MR)
        }
    };
    let fields = SendFields {
        opcode: work.opcode,
        flags: work.send_flags,
        extra: work.ex,
        operands,
    };
    (fields, detail)
}

/// A process's send ring.
pub(crate) struct SendRing {
    pub(crate) ring: Ring,
    /// Entries stay in the ring until they complete, which is how the provider knows that the queue
    /// is full. This many have been fetched.
    fetched: u32,
    tails: Tails,
    addresses: AddressBook,
}

impl SendRing {
    /// For `entries` WQEs, of which a QP works on `slots` at once.
    pub(crate) fn new(
        mappings: &Mappings,
        addresses: AddressBook,
        (entries, slots): (u32, u32),
        limits: Limits,
    ) -> Result<Self> {
        let size = size_of::<SendEntry>().saturating_add(limits.stride());
        Ok(Self {
            ring: Ring::new(mappings, End::Consumer, entries, size)?,
            fetched: 0,
            tails: Tails::new(slots, limits)?,
            addresses,
        })
    }
}

/// Where a QP's send WQEs come from.
pub(crate) enum Source {
    User(SendRing),
    Kernel(Arc<WorkQueue<SendWork>>),
    /// It is an XRC target.
    None,
}

/// The WQEs that the transport is working on, and where it gets more.
pub(crate) struct SendQueue {
    slots: KVVec<Fetched>,
    source: Source,
    service: Service,
    signal_all: bool,
}

impl SendQueue {
    pub(crate) fn new(
        source: Source,
        slots: u32,
        service: Service,
        signal_all: bool,
    ) -> Result<Self> {
        Ok(Self {
            slots: filled(slots as usize, Fetched::default)?,
            source,
            service,
            signal_all,
        })
    }

    /// Moves the next WQE to `slot`, and checks it.
    #[inline(always)]
    pub(crate) fn fetch(&mut self, slot: usize, rules: &mut Rules) -> Option<SendWqe> {
        let (id, fields, detail, buffers);
        match &mut self.source {
            Source::Kernel(queue) => {
                let (ticket, work, length) = queue.take()?;
                (fields, detail) = from_kernel(&work);
                (id, buffers) = (0, Some((Place::Kernel(ticket), length)));
            }
            Source::User(user) => {
                let (copy, rest): ([u8; size_of::<SendEntry>()], _) =
                    user.ring.peek(user.fetched, rules)?;
                user.fetched = user.fetched.wrapping_add(1);
                let entry = SendEntry::read(&copy);
                (id, fields) = (entry.wr_id, entry.fields(self.service));
                buffers = user.tails.copy(slot, entry.tail(), rest);
                detail = match self.service {
                    Service::Reliable | Service::Unreliable => Detail::None,
                    Service::Datagram => {
                        let address = user.addresses.get(entry.address_handle());
                        address.map_or(Detail::None, Detail::Destination)
                    }
                    // What sends no packet names no SRQ, so the word may be anything.
                    Service::Extended if entry.is_local() => Detail::RemoteSrq(Srqn::default()),
                    Service::Extended => entry.remote_srq().map_or(Detail::None, Detail::RemoteSrq),
                };
            }
            Source::None => return None,
        }
        let has_destination = match self.service {
            Service::Reliable | Service::Unreliable => true,
            Service::Datagram => matches!(detail, Detail::Destination(_)),
            Service::Extended => matches!(detail, Detail::RemoteSrq(_)),
        };
        let length = match buffers {
            Some((_, length)) if has_destination => Ok(length),
            _ => Err(Status::LocalOperation),
        };
        let (wqe, opcode) = fields.wqe(self.service, length, self.signal_all);
        let place = rules.check(self.slots.get_mut(slot), "a WQE has a slot");
        *place.ok()? = Fetched {
            id,
            opcode,
            is_signalled: wqe.signalled,
            detail: match (wqe.operation, fields.operands) {
                (Operation::Local { invalidates: true }, _) => Detail::Invalidate(fields.key()),
                (Operation::Local { .. }, Operands::Bind(bind)) => Detail::Bind(bind),
                _ => detail,
            },
            buffers: buffers.map_or(Place::Nowhere, |(place, _)| place),
        };
        Some(wqe)
    }

    #[inline]
    pub(crate) fn get(&self, slot: usize) -> Option<&Fetched> {
        self.slots.get(slot)
    }

    /// Lends `access` the buffers of the WQE in `slot`.
    #[inline]
    pub(crate) fn with_buffers<R>(
        &self,
        slot: usize,
        access: impl FnOnce(Sges<'_>) -> R,
    ) -> Option<R> {
        match (&self.source, self.slots.get(slot)?.buffers) {
            (Source::Kernel(queue), Place::Kernel(ticket)) => {
                queue.with_buffers(ticket, |buffers| access(Sges::Kernel(buffers)))
            }
            (Source::User(user), place) => user.tails.sges(slot, place).map(access),
            _ => None,
        }
    }

    /// Calls `execute` for the fast registration in `slot`.
    pub(crate) fn with_registration<R>(
        &self,
        slot: usize,
        execute: impl FnOnce(RegistrationRequest<'_>) -> R,
    ) -> Option<R> {
        match (&self.source, self.slots.get(slot)?.buffers) {
            (Source::Kernel(queue), Place::Kernel(ticket)) => {
                queue.with_registration(ticket, execute)
            }
            _ => None,
        }
    }

    /// Takes the oldest WQE out of a process's ring. A kernel consumer's queue is returned instead,
    /// since that retires a request as it adds the CQE.
    #[inline]
    pub(crate) fn retire(&mut self, rules: &mut Rules) -> Option<&WorkQueue<SendWork>> {
        match &mut self.source {
            Source::Kernel(queue) => return Some(queue),
            Source::User(user) => {
                user.fetched = rules.check(user.fetched.checked_sub(1), WQES_STAY).ok()?;
                user.ring.advance(1);
            }
            Source::None => {}
        }
        None
    }

    /// How many of the WQEs that have not completed have been fetched, and how many have not.
    pub(crate) fn fetched_and_unfetched(&self) -> (u32, u32) {
        match &self.source {
            Source::Kernel(queue) => queue.taken_and_waiting(),
            Source::User(user) => (user.fetched, user.ring.len().saturating_sub(user.fetched)),
            Source::None => (0, 0),
        }
    }

    /// The index in a process's ring of the first WQE that has not been fetched.
    #[inline]
    pub(crate) fn fetched_to(&self) -> u32 {
        match &self.source {
            Source::User(user) => user.ring.index_after(user.fetched),
            _ => 0,
        }
    }

    /// Lets `size` WQEs be posted, of which `places` have completed and keep their places.
    pub(crate) fn withhold(&mut self, places: u32, size: u32) {
        match &mut self.source {
            Source::Kernel(queue) => queue.withhold(places),
            Source::User(user) => user.ring.limit_to(size.saturating_sub(places)),
            Source::None => {}
        }
    }

    /// Where a packet with `payload` goes, and whether it is a datagram. Others go to the `peer`.
    #[inline]
    pub(crate) fn destination<'a>(
        &'a self,
        payload: Payload,
        peer: Option<&'a Address>,
    ) -> Option<(&'a Address, bool)> {
        let detail = match payload {
            Payload::Request { slot, .. } => self.get(slot).map(|wqe| &wqe.detail),
            _ => None,
        };
        match detail {
            Some(Detail::Destination(address)) => Some((address, true)),
            _ => peer.map(|address| (address, false)),
        }
    }

    /// Shows a process the room that retired WQEs have made.
    pub(crate) fn publish(&self) {
        if let Source::User(user) = &self.source {
            user.ring.publish();
        }
    }

    /// Drops every WQE of a process.
    pub(crate) fn clear(&mut self) {
        if let Source::User(user) = &mut self.source {
            user.fetched = 0;
            user.ring.clear();
        }
    }
}
