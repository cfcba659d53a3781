// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use super::keys::{
    index_of,
    Key,
    Keyed, //
};
use crate::abstractions::{
    compat::{
        atomic::AtomicFlag,
        errno::EOPNOTSUPP,
        lock::{
            new_spinlock_irq,
            SpinLockIrq, //
        }, //
    },
    memory::{
        OnDemand,
        Pinned, //
    },
    rdma::{
        self,
        Access,
        Advice,
        Caller,
        PageList,
        ScatterList,
        UserRegion, //
    },
    sync::{
        new_rwlock_bh,
        RwLockBh, //
    },
};
use crate::driver::{
    device::Device,
    pd::{
        PdId,
        PdObject, //
    },
    quota::Share,
    settings::MAX_FAST_PAGES,
};
use crate::transport::{
    Counter,
    Denied, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
    },
};

/// What a key lets its holder do.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    /// The address by which requests name the first byte.
    pub(super) start: u64,
    pub(super) length: u64,
    pub(super) access: Access,
}

impl Grant {
    /// The offset of `address`, if `length` bytes from there are covered, with all of `access`.
    pub(super) fn check(
        &self,
        address: u64,
        length: u64,
        access: Access,
    ) -> core::result::Result<u64, Denied> {
        let offset = address.checked_sub(self.start).ok_or(Denied)?;
        let room = self.length.checked_sub(offset).ok_or(Denied)?;
        (length <= room && self.access.contains(access))
            .then_some(offset)
            .ok_or(Denied)
    }
}

/// What is behind a region.
pub(super) enum Memory {
    /// Nothing: the region is gone, or only lends its key to a domain's DMA addresses.
    None,
    Pinned(Pinned),
    /// A mirror, and the address in the process of the region's first byte.
    OnDemand(Arc<OnDemand>, usize),
    Fast(PageList),
}

pub(super) struct State {
    pub(super) key: u32,
    /// `None` while the key is invalid.
    pub(super) grant: Option<Grant>,
    pub(super) memory: Memory,
}

/// A memory region.
#[pin_data]
pub(in crate::driver) struct Region {
    pub(super) pd: PdId,
    /// The region has been deregistered, so its index may name another object.
    pub(super) is_gone: AtomicFlag,
    /// How many windows are bound to it. It rises only under the lock of `state`.
    pub(super) windows: Atomic<u32>,
    /// Every access holds this for reading, so invalidation waits for them.
    #[pin]
    pub(super) state: RwLockBh<State>,
    /// The pages of the next fast registration. They can be mapped while the last is still valid.
    #[pin]
    staged: SpinLockIrq<Option<PageList>>,
}

impl Region {
    /// Invalidates a fast registration.
    pub(super) fn invalidate(&self, pd: PdId, key: u32) -> core::result::Result<(), Denied> {
        let mut state = self.state.write();
        if self.pd != pd || state.key != key || !matches!(state.memory, Memory::Fast(_)) {
            return Err(Denied);
        }
        state.grant = None;
        Ok(())
    }

    /// The mirror of a region that is paged on demand. Dropping it may sleep.
    pub(super) fn mirror(&self) -> Option<Arc<OnDemand>> {
        match &self.state.read().memory {
            Memory::OnDemand(mirror, _) => Some(mirror.clone()),
            _ => None,
        }
    }
}

/// A request to publish the pages that are staged in a region.
pub(in crate::driver) struct FastRegistration {
    region: Arc<Region>,
    key: u32,
    grant: Grant,
}

impl FastRegistration {
    pub(in crate::driver) fn new(
        region: &RegionObject,
        key: u32,
        access: Access,
        start: u64,
        length: u64,
    ) -> Self {
        Self {
            region: region.region.clone(),
            key,
            grant: Grant {
                start,
                length,
                access,
            },
        }
    }

    pub(in crate::driver) fn execute(&self, pd: PdId) -> core::result::Result<(), Denied> {
        let state = &mut *self.region.state.write();
        let staged = self.region.staged.lock();
        let (Memory::Fast(pages), Some(staged), None) = (&mut state.memory, &*staged, state.grant)
        else {
            return Err(Denied);
        };
        if self.region.pd != pd
            || index_of(self.key) != index_of(state.key)
            || self.grant.length > staged.len() as u64
        {
            return Err(Denied);
        }
        pages.copy_from(staged).map_err(|_| Denied)?;
        (state.key, state.grant) = (self.key, Some(self.grant));
        Ok(())
    }
}

/// A memory region, as its creator holds it.
pub(crate) struct RegionObject {
    region: Arc<Region>,
    key: Key,
    _share: Share,
}

impl RegionObject {
    /// `back` gives the memory, its staged pages and its grant. It runs after the cheap checks.
    fn new(
        pd: &PdObject,
        back: impl FnOnce() -> Result<(Memory, Option<PageList>, Option<Grant>)>,
    ) -> Result<Self> {
        let device = &pd.pd.device;
        let share = device.quotas.regions.take(1)?;
        let key = device.keys.draw()?;
        let (memory, staged, grant) = back()?;
        let state = State {
            key: key.value(),
            grant,
            memory,
        };
        let region = pin_init!(Region {
            pd: pd.pd.id,
            is_gone: AtomicFlag::new(false),
            windows: Atomic::new(0),
            state <- new_rwlock_bh!(state),
            staged <- new_spinlock_irq!(staged),
        });
        let region = Arc::pin_init(region, GFP_KERNEL_ACCOUNT)?;
        key.publish(Keyed::Region(region.clone()));
        Ok(Self {
            region,
            key,
            _share: share,
        })
    }
}

fn mirror(device: &Arc<Device>, start: usize, length: usize) -> Result<Memory> {
    // An implicit region is the whole address space, so it needs no special case.
    let range = start..start.checked_add(length).ok_or(EINVAL)?;
    let device = device.clone();
    let on_invalidate = KBox::new(
        move || device.counters.count(Counter::OdpInvalidations),
        GFP_KERNEL_ACCOUNT,
    )?;
    Ok(Memory::OnDemand(
        Arc::pin_init(OnDemand::new(range, on_invalidate), GFP_KERNEL_ACCOUNT)?,
        start,
    ))
}

impl rdma::Region<Device> for RegionObject {
    fn for_dma(pd: &PdObject, access: Access) -> Result<Self> {
        // A remote right would turn an address from the wire into a kernel pointer.
        if !Access::LOCAL_WRITE.contains(access) {
            pd.pd.device.log(format_args!(
                "refused a DMA region with the remote rights {:#x}",
                access.bits()
            ));
            return Err(EOPNOTSUPP.into());
        }
        Self::new(pd, || Ok((Memory::None, None, None)))
    }

    fn for_user(pd: &PdObject, request: &UserRegion, caller: &Caller<'_>) -> Result<Self> {
        let access = request.access;
        if access.contains(Access::FLUSH_PERSISTENT) {
            return Err(EOPNOTSUPP.into());
        }
        let start = usize::try_from(request.start).map_err(|_| EINVAL)?;
        let length = usize::try_from(request.length).map_err(|_| EINVAL)?;
        let grant = Grant {
            start: if access.contains(Access::ZERO_BASED) {
                0
            } else {
                request.address
            },
            length: request.length,
            access,
        };
        Self::new(pd, || {
            let memory = if access.contains(Access::ON_DEMAND) {
                mirror(&pd.pd.device, start, length)?
            } else {
                Memory::Pinned(Pinned::new(caller, start, length, access)?)
            };
            Ok((memory, None, Some(grant)))
        })
    }

    fn for_fast_registration(pd: &PdObject, max_pages: u32) -> Result<Self> {
        if max_pages > MAX_FAST_PAGES {
            return Err(EINVAL);
        }
        Self::new(pd, || {
            Ok((
                Memory::Fast(PageList::new(max_pages)?),
                Some(PageList::new(max_pages)?),
                None,
            ))
        })
    }

    fn key(&self) -> u32 {
        self.key.value()
    }

    fn map(&self, list: ScatterList<'_>) -> Result<u32> {
        let mut staged = self.region.staged.lock();
        list.collect((*staged).as_mut().ok_or(EINVAL)?)
    }

    fn advise(pd: &PdObject, advice: Advice, key: u32, address: u64, length: u32) -> Result {
        let device = &pd.pd.device;
        let region = match device.keys.find(key) {
            Some(Keyed::Region(region)) if region.pd == pd.pd.id => region,
            _ => return Err(ENOENT),
        };
        let write = advice == Advice::Write;
        let (mirror, mut next) = match &*region.state.read() {
            State { key: own, .. } if *own != key => return Err(ENOENT),
            State {
                grant: Some(grant),
                memory: Memory::OnDemand(mirror, start),
                ..
            } => {
                if write && !grant.access.contains(Access::LOCAL_WRITE) {
                    return Err(EPERM);
                }
                let offset = grant
                    .check(address, length.into(), Access::NONE)
                    .map_err(|_| EFAULT)?;
                (mirror.clone(), start.saturating_add(offset as usize))
            }
            _ => return Err(EINVAL),
        };
        // Pages that are present cost little to fault later, so that advice needs no action.
        let end = if advice == Advice::NoFault {
            next
        } else {
            next.saturating_add(length as usize)
        };
        while next < end {
            if current!().signal_pending() {
                return Err(ERESTARTSYS);
            }
            next = mirror.fault(next..end, write)?;
        }
        Ok(())
    }

    fn deregister(&self) -> Result {
        let mut state = self.region.state.write();
        if self.region.windows.load(Relaxed) > 0 {
            return Err(EBUSY);
        }
        state.grant = None;
        self.region.is_gone.store(true, Relaxed);
        let memory = mem::replace(&mut state.memory, Memory::None);
        // Releasing memory sleeps, and the last reference to the region may be dropped anywhere.
        drop(state);
        drop(memory);
        Ok(())
    }
}

impl Drop for RegionObject {
    fn drop(&mut self) {
        // This does something only if the core never saw the region, and then no window is bound.
        let _ = rdma::Region::deregister(self);
    }
}
