// SPDX-License-Identifier: GPL-2.0

//! The verbs of memory regions and windows.

use super::{
    context::ContextObject,
    device::Device,
    dm::DmObject,
    pd::PdObject, //
};
use crate::abstractions::{
    memory::OnDemand,
    rdma::{
        self,
        consumer::FastPages,
        Access,
        Advice,
        DmaBuf,
        Pinned,
        RegionChanges,
        UserRegion, //
    }, //
};
use crate::driver::{
    inject::Verb,
    mr::{
        Backing,
        Grant,
        Key,
        Keyed,
        Mr,
        Mw, //
    },
    observe::Tally,
    prelude::*,
    table::Share,
    uapi::features::Features, //
};
use crate::transport::Counter;

pub(crate) struct MrObject {
    mr: Arc<Mr>,
    key: Key,
    _share: Share,
}

impl MrObject {
    /// `back` runs after the cheap checks.
    fn new(
        pd: &PdObject,
        grant: Option<Grant>,
        back: impl FnOnce() -> Result<Backing>,
    ) -> Result<Self> {
        let (_share, key) = (pd.device.quotas.regions.take(1)?, pd.device.keys.draw()?);
        let mr = Mr::new(pd.id, key.value(), grant, back()?)?;
        key.publish(Keyed::Mr(mr.clone()));
        Ok(Self { mr, key, _share })
    }
}

fn mirror(device: &Device, start: usize, length: usize) -> Result<Backing> {
    // An implicit region is the whole address space, so it needs no special case.
    let range = start..start.checked_add(length).ok_or(EINVAL)?;
    let reporter = device.port.reporter.clone();
    let count = move || reporter.count(Counter::OdpInvalidations);
    let mirror = OnDemand::new(range, KBox::new(count, GFP_KERNEL_ACCOUNT)?);
    Arc::pin_init(mirror, GFP_KERNEL_ACCOUNT).map(|mirror| Backing::OnDemand(mirror, start))
}

/// Pins or mirrors memory of the current process.
fn user_memory(
    device: &Device,
    core: &rdma::Device,
    start: u64,
    length: u64,
    access: Access,
) -> Result<Backing> {
    let start = usize::try_from(start).map_err(|_| EINVAL)?;
    let length = usize::try_from(length).map_err(|_| EINVAL)?;
    if access.contains(Access::ON_DEMAND) {
        mirror(device, start, length)
    } else {
        Pinned::new(core, start, length, access).map(Backing::Pinned)
    }
}

fn grant_for(request: &UserRegion) -> Grant {
    Grant::new(request.address, request.length, request.access)
}

#[vtable]
impl rdma::MemoryRegion<Device> for MrObject {
    fn for_dma(pd: &PdObject, access: Access) -> Result<Self> {
        // A remote right would need an address from the wire to become a kernel pointer.
        if !Access::LOCAL_WRITE.contains(access) {
            let (reporter, bits) = (pd.device.reporter(), access.bits());
            reporter.log(format_args!(
                "refused a DMA region with the remote rights {bits:#x}"
            ));
            return Err(EOPNOTSUPP.into());
        }
        Self::new(pd, None, || Ok(Backing::None))
    }

    fn for_user(pd: &PdObject, request: &UserRegion, core: &rdma::Device) -> Result<Self> {
        pd.device.admit(Verb::RegMr)?;
        let access = request.access;
        ensure(!access.contains(Access::FLUSH_PERSISTENT), EOPNOTSUPP)?;
        Self::new(pd, Some(grant_for(request)), || {
            user_memory(&pd.device, core, request.start, request.length, access)
        })
    }

    fn for_dma_buf(
        context: &ContextObject,
        pd: &PdObject,
        request: &UserRegion,
        descriptor: i32,
        core: &rdma::Device,
    ) -> Result<Self> {
        context.require(Features::DMA_BUF)?;
        pd.device.admit(Verb::RegDmabufMr)?;
        let end = request.start.checked_add(request.length).ok_or(EINVAL)?;
        ensure(request.length > 0, EINVAL)?;
        Self::new(pd, Some(grant_for(request)), || {
            let writable = request.access.intersects(Access::ANY_WRITE);
            let buffer = DmaBuf::new(core, descriptor, writable).inspect_err(|&error| {
                if error == EOPNOTSUPP.into() {
                    pd.device.reporter().log(format_args!(
                        "refused a dma-buf: it is not system memory that can be mapped in place"
                    ));
                }
            })?;
            ensure(end <= buffer.size() as u64, EINVAL)?;
            // CAST: It is less than the buffer's size.
            Ok(Backing::DmaBuf(buffer, request.start as usize))
        })
    }

    fn for_device_memory(pd: &PdObject, request: &UserRegion, dm: &DmObject) -> Result<Self> {
        pd.device.admit(Verb::RegDmMr)?;
        ensure(!request.access.contains(Access::ON_DEMAND), EINVAL)?;
        let start = usize::try_from(request.start).map_err(|_| EINVAL)?;
        let back = || Ok(Backing::Device(dm.memory.clone(), start));
        Self::new(pd, Some(grant_for(request)), back)
    }

    fn reregister(
        &self,
        context: &ContextObject,
        pd: &PdObject,
        changes: &RegionChanges,
        core: &rdma::Device,
    ) -> Result {
        context.require(Features::REREGISTRATION)?;
        pd.device.admit(Verb::ReregMr)?;
        let before = self.mr.user_access().ok_or(EOPNOTSUPP)?;
        let (access, length) = (changes.access.unwrap_or(before), changes.length);
        let back = |start| user_memory(&pd.device, core, start, length, access);
        let backing = changes.start.map(back).transpose()?;
        let grant = Grant::new(changes.address, length, access);
        self.mr.reregister(pd.id, grant, backing)
    }

    fn for_fast_registration(pd: &PdObject, pages: Arc<FastPages>) -> Result<Self> {
        pd.device.admit(Verb::AllocMr)?;
        Self::new(pd, None, || Ok(Backing::Fast(pages)))
    }

    fn key(&self) -> u32 {
        self.key.value()
    }

    fn advise(pd: &PdObject, advice: Advice, key: u32, address: u64, length: u32) -> Result {
        pd.device.admit(Verb::AdviseMr)?;
        let region = pd.device.keys.region(key).ok_or(ENOENT)?;
        region.advise(pd.id, key, advice, address, length)
    }

    fn deregister(&self) -> Result {
        self.mr.deregister()
    }
}

impl Drop for MrObject {
    fn drop(&mut self) {
        // This does something only if the core never saw the region, and then no window is bound.
        let _ = self.mr.deregister();
    }
}

pub(crate) struct MwObject {
    mw: Arc<Mw>,
    key: Key,
    _share: Share,
}

impl rdma::MemoryWindow<Device> for MwObject {
    fn new(pd: &PdObject, is_type_1: bool) -> Result<Self> {
        pd.device.admit(Verb::AllocMw)?;
        let (_share, key) = (pd.device.quotas.windows.take(1)?, pd.device.keys.draw()?);
        let mw = Mw::new(pd.id, key.value(), is_type_1)?;
        key.publish(Keyed::Mw(mw.clone()));
        Ok(Self { mw, key, _share })
    }

    fn key(&self) -> u32 {
        self.key.value()
    }
}

impl Drop for MwObject {
    fn drop(&mut self) {
        self.mw.retire();
    }
}
