// SPDX-License-Identifier: GPL-2.0

//! Memory regions (MRs).

use super::{
    keys::index_of,
    PdId, //
};
use crate::abstractions::{
    memory::{
        OnDemand,
        Shared, //
    },
    rdma::{
        consumer::{
            FastPages,
            RegistrationRequest, //
        },
        Access,
        Advice,
        DmaBuf,
        Pinned, //
    }, //
};
use crate::driver::prelude::*;
use crate::transport::Denied;
use core::mem;

/// What a key lets its holder do.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    /// The address by which requests name the first byte.
    pub(crate) start: u64,
    pub(crate) length: u64,
    pub(crate) access: Access,
}

impl Grant {
    /// For `length` bytes that requests name from `address` on, unless `access` says from zero.
    pub(crate) fn new(address: u64, length: u64, access: Access) -> Self {
        let is_zero_based = access.contains(Access::ZERO_BASED);
        let start = if is_zero_based { 0 } else { address };
        Self {
            start,
            length,
            access,
        }
    }

    /// The offset of `address`, if `length` bytes from there are covered, with all of `access`.
    pub(super) fn check(&self, address: u64, length: u64, access: Access) -> Result<u64, Denied> {
        let offset = address.checked_sub(self.start).ok_or(Denied)?;
        let room = self.length.checked_sub(offset).ok_or(Denied)?;
        ensure(length <= room && self.access.contains(access), Denied).map(|()| offset)
    }
}

/// What is behind a region.
pub(crate) enum Backing {
    /// Nothing: the region is gone, or only stands for a domain's DMA addresses.
    None,
    Pinned(Pinned),
    /// A mirror, and the address in the process of the region's first byte.
    OnDemand(Arc<OnDemand>, usize),
    Fast(Arc<FastPages>),
    /// A buffer, and the offset in it of the region's first byte.
    DmaBuf(DmaBuf, usize),
    /// Device memory, and the offset in it of the region's first byte.
    Device(Arc<Shared>, usize),
}

impl Backing {
    /// Whether a region of a process's memory can keep it, and have `access`.
    fn check_kept(&self, access: Access) -> Result {
        let is_on_demand = matches!(self, Self::OnDemand(..));
        ensure(is_on_demand == access.contains(Access::ON_DEMAND), EINVAL)?;
        let is_read_only = matches!(self, Self::Pinned(pages) if !pages.is_writable());
        let may_write = access.intersects(Access::ANY_WRITE | Access::MW_BIND);
        ensure(!(is_read_only && may_write), EACCES)
    }
}

pub(super) struct State {
    pub(super) pd: PdId,
    pub(super) key: u32,
    /// `None` while the key is invalid.
    pub(super) grant: Option<Grant>,
    pub(super) backing: Backing,
    /// How often `backing` has been replaced.
    pub(super) generation: u32,
}

impl State {
    /// Whether `key` is the region's, and counts in `pd`.
    pub(super) fn is_named(&self, pd: PdId, key: u32) -> bool {
        self.pd == pd && self.key == key
    }
}

/// A memory region.
#[pin_data]
pub(crate) struct Mr {
    /// The region has been deregistered, so its index may name another object.
    pub(super) is_gone: AtomicFlag,
    /// How many windows are bound to it. It rises only under the lock of `state`.
    pub(super) windows: Atomic<u32>,
    /// Every access holds this for reading, so invalidation waits for them.
    #[pin]
    pub(super) state: RwLockBh<State>,
}

impl Mr {
    pub(crate) fn new(
        pd: PdId,
        key: u32,
        grant: Option<Grant>,
        backing: Backing,
    ) -> Result<Arc<Self>> {
        let region = pin_init!(Self {
            is_gone: AtomicFlag::new(false),
            windows: Atomic::new(0),
            state <- new_rwlock_bh!(State { pd, key, grant, backing, generation: 0 }),
        });
        Arc::pin_init(region, GFP_KERNEL_ACCOUNT)
    }

    /// Executes a fast registration.
    pub(super) fn register(
        &self,
        pd: PdId,
        key: u32,
        grant: Grant,
        request: RegistrationRequest<'_>,
    ) -> Result<(), Denied> {
        let state = &mut *self.state.write();
        let (Backing::Fast(pages), None) = (&state.backing, state.grant) else {
            return Err(Denied);
        };
        let is_own = state.pd == pd && index_of(key) == index_of(state.key);
        ensure(is_own, Denied)?;
        pages.register(request, grant.length).map_err(|_| Denied)?;
        (state.key, state.grant) = (key, Some(grant));
        Ok(())
    }

    /// Invalidates a fast registration.
    pub(super) fn invalidate(&self, pd: PdId, key: u32) -> Result<(), Denied> {
        let mut state = self.state.write();
        let is_fast = matches!(state.backing, Backing::Fast(_));
        ensure(is_fast && state.is_named(pd, key), Denied)?;
        state.grant = None;
        Ok(())
    }

    /// Its rights, if it is of a process's own memory.
    pub(crate) fn user_access(&self) -> Option<Access> {
        let state = self.state.read();
        let is_user = matches!(state.backing, Backing::Pinned(_) | Backing::OnDemand(..));
        state.grant.filter(|_| is_user).map(|grant| grant.access)
    }

    /// Gives it another PD and grant, and `backing` if there is one, all between two accesses. If
    /// it cannot, as while a window is bound, nothing changes. Sleeps.
    pub(crate) fn reregister(
        &self,
        pd: PdId,
        grant: Grant,
        mut backing: Option<Backing>,
    ) -> Result {
        let mut state = self.state.write();
        ensure(self.windows.load(Relaxed) == 0, EBUSY)?;
        match &mut backing {
            Some(backing) => {
                mem::swap(backing, &mut state.backing);
                state.generation = state.generation.wrapping_add(1);
            }
            None => state.backing.check_kept(grant.access)?,
        }
        (state.pd, state.grant) = (pd, Some(grant));
        // Releasing memory sleeps. On every path the guard goes before the argument.
        drop(state);
        Ok(())
    }

    /// The mirror of a region that is paged on demand, unless it has had another backing since
    /// `generation`. Dropping it may sleep.
    pub(super) fn mirror(&self, generation: u32) -> Option<Arc<OnDemand>> {
        let state = self.state.read();
        match &state.backing {
            Backing::OnDemand(mirror, _) if state.generation == generation => Some(mirror.clone()),
            _ => None,
        }
    }

    /// Takes a process's advice about `length` bytes at `address`. Sleeps.
    pub(crate) fn advise(
        &self,
        pd: PdId,
        key: u32,
        advice: Advice,
        address: u64,
        length: u32,
    ) -> Result {
        let write = advice == Advice::Write;
        let state = self.state.read();
        ensure(state.is_named(pd, key), ENOENT)?;
        let (Some(grant), Backing::OnDemand(mirror, start)) = (state.grant, &state.backing) else {
            return Err(EINVAL);
        };
        ensure(!write || grant.access.contains(Access::LOCAL_WRITE), EPERM)?;
        let offset = grant.check(address, length.into(), Access::NONE);
        let mut next = start.saturating_add(offset.map_err(|_| EFAULT)? as usize);
        let (mirror, end) = (mirror.clone(), next.saturating_add(length as usize));
        drop(state);
        // Pages that are present cost little to fault later, so that advice needs no action.
        while next < end && advice != Advice::NoFault {
            ensure(!current!().signal_pending(), ERESTARTSYS)?;
            next = mirror.fault(next..end, write)?;
        }
        Ok(())
    }

    /// Ends all access to it, unless a window is bound. Sleeps.
    pub(crate) fn deregister(&self) -> Result {
        let mut state = self.state.write();
        ensure(self.windows.load(Relaxed) == 0, EBUSY)?;
        state.grant = None;
        self.is_gone.store(true, Relaxed);
        let backing = mem::replace(&mut state.backing, Backing::None);
        // Releasing memory sleeps, and the last reference to the region may be dropped anywhere.
        drop(state);
        drop(backing);
        Ok(())
    }
}
