// SPDX-License-Identifier: GPL-2.0

//! The verbs of memory regions and windows.

use super::{
    device::Device,
    pd::PdObject, //
};
use crate::abstractions::{
    memory::OnDemand,
    rdma::{
        self,
        consumer::FastPages,
        Access,
        Advice,
        Pinned,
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
    table::Share, //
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
        let start = usize::try_from(request.start).map_err(|_| EINVAL)?;
        let length = usize::try_from(request.length).map_err(|_| EINVAL)?;
        let grant = Grant::new(request.address, request.length, access);
        Self::new(pd, Some(grant), || {
            if access.contains(Access::ON_DEMAND) {
                mirror(&pd.device, start, length)
            } else {
                Pinned::new(core, start, length, access).map(Backing::Pinned)
            }
        })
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
