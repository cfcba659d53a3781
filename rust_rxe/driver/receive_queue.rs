// SPDX-License-Identifier: GPL-2.0

//! Posted receives, of one queue pair or shared by several.

use super::{
    abi,
    context::UserContext,
    ring::{
        End,
        Ring, //
    },
    settings::MAX_REQUESTS,
    work_table::{
        keyed,
        WorkQueue,
        WorkTable, //
    },
};
use crate::abstractions::rdma::ReceiveWork;
use core::mem::{
    self,
    MaybeUninit, //
};
use kernel::prelude::*;

/// A receive, without its buffers.
#[derive(Clone, Copy, Default)]
pub(super) struct Receive {
    pub(super) id: u64,
    /// The length of its buffers, or `None` if its list is malformed.
    pub(super) length: Option<u32>,
}

impl Receive {
    fn new(id: u64, length: Option<u64>) -> Self {
        // No message is as long as the limit.
        Self {
            id,
            length: length.map(|length| u32::try_from(length).unwrap_or(u32::MAX)),
        }
    }
}

/// Posted receives.
pub(super) enum ReceiveQueue {
    /// A process's ring, and the size of its entries.
    User(Ring, usize),
    Kernel(WorkQueue<Receive>),
    /// The queue pair uses a shared queue, or the queue has been destroyed.
    Absent,
}

impl ReceiveQueue {
    pub(super) fn new(context: Option<&UserContext>, entries: u32, max_sges: u32) -> Result<Self> {
        let size = abi::receive_entry_size(max_sges);
        Ok(match context {
            Some(context) => Self::User(Ring::new(context, End::Consumer, entries, size)?, size),
            None => Self::Kernel(WorkQueue::new(entries, max_sges, 0)?),
        })
    }

    /// Where a process maps the queue.
    pub(super) fn mapping(&self) -> [u8; 16] {
        match self {
            Self::User(ring, _) => ring.mapping(),
            _ => abi::mapping(0, 0),
        }
    }

    pub(super) fn capacity(&self) -> u32 {
        match self {
            Self::User(ring, _) => ring.capacity().min(MAX_REQUESTS),
            Self::Kernel(queue) => queue.cursor.capacity(),
            Self::Absent => 0,
        }
    }

    pub(super) fn len(&self) -> u32 {
        match self {
            Self::User(ring, _) => ring.len(),
            Self::Kernel(queue) => queue.cursor.len(),
            Self::Absent => 0,
        }
    }

    /// Adds a kernel consumer's receive.
    pub(super) fn post(&mut self, work: &ReceiveWork<'_>) -> Result {
        let Self::Kernel(queue) = self else {
            return Err(EINVAL);
        };
        let slot = queue.cursor.next_free().ok_or(ENOMEM)?;
        let length = queue.table.set_list(slot, work.sges.iter()).ok_or(EINVAL)?;
        queue
            .table
            .replace(slot, Receive::new(work.wr_id, Some(length)));
        queue.cursor.push();
        Ok(())
    }

    /// Moves the oldest receive to the one slot of `current`.
    pub(super) fn fetch(&mut self, current: &mut WorkTable<Receive>) -> Option<Receive> {
        match self {
            Self::User(ring, size) => {
                let mut room = [MaybeUninit::uninit(); abi::MAX_RECEIVE_ENTRY];
                let entry = ring.peek(0, room.get_mut(..*size)?)?;
                ring.advance(1);
                let (id, list) = abi::decode_receive(entry);
                let length = list.and_then(|list| current.set_list(0, keyed(list)));
                current.replace(0, Receive::new(id, length));
            }
            Self::Kernel(queue) => queue.pop_into(current, 0)?,
            Self::Absent => return None,
        }
        current.get(0).copied()
    }

    /// Drops every receive.
    pub(super) fn clear(&mut self) {
        match self {
            Self::User(ring, _) => ring.advance(ring.len()),
            Self::Kernel(queue) => queue.clear(),
            Self::Absent => {}
        }
    }

    /// Moves the receives of the queue in use to this new one, and swaps the two. Fails if there
    /// are more than `limit`. `with_old` locks the queue in use.
    pub(super) fn take_over(
        &mut self,
        limit: u32,
        with_old: impl Fn(&mut dyn FnMut(&mut Self) -> Result) -> Result,
    ) -> Result {
        match self {
            Self::User(new, _) => new.take_over(limit, |action| {
                with_old(&mut |old| match old {
                    Self::User(ring, _) => action(ring),
                    _ => Err(EINVAL),
                })
            }),
            Self::Kernel(new) => with_old(&mut |old| match old {
                Self::Kernel(old) if old.cursor.len() <= limit => {
                    while let Some(slot) = new.cursor.next_free().filter(|_| old.cursor.len() > 0) {
                        old.pop_into(&mut new.table, slot);
                        new.cursor.push();
                    }
                    mem::swap(new, old);
                    Ok(())
                }
                _ => Err(EINVAL),
            }),
            Self::Absent => Err(EINVAL),
        }
    }
}
