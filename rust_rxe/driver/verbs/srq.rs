// SPDX-License-Identifier: GPL-2.0

//! The verbs of a shared receive queue.

use super::{
    device::Device,
    pd::PdObject,
    respond,
    xrcd::require_xrc,
    User, //
};
use crate::abstractions::rdma::{
    self,
    consumer::{
        Limits,
        Posted, //
    },
    SrqAttributes,
    SrqInit, //
};
use crate::driver::{
    inject::Verb,
    mr::PdId,
    prelude::*,
    qp::{
        Membership,
        Offer, //
    },
    queue::{
        ReceiveRing,
        Srq,
        SrqEntries, //
    },
    table::Share,
    uapi::layout::{
        CreateSrqResponse,
        Mapping,
        ModifySrqCommand,
        Plain, //
    }, //
};
use core::mem;
use kernel::uaccess::UserSlice;

pub(crate) struct SrqObject {
    pub(super) srq: Arc<Srq>,
    pub(super) pd: PdId,
    pub(super) limits: Limits,
    xrc: Option<Membership>,
    kernel: Option<Arc<Posted<()>>>,
    device: Arc<Device>,
    _share: Share,
}

#[vtable]
impl rdma::SharedQueue<Device> for SrqObject {
    fn new(pd: &PdObject, init: SrqInit<'_, Device>, user: User<'_>) -> Result<Self> {
        pd.device.admit(Verb::CreateSrq)?;
        let (stack, wanted) = (&pd.device.stack, init.wanted);
        if init.xrc.is_some() {
            require_xrc(user)?;
        }
        let max_sges = wanted.max_sge.max(1);
        let check = |name, value, limit| pd.device.check_size("create an SRQ", name, value, limit);
        check("max_wr", wanted.max_wr, stack.settings.max_srq_wr)?;
        check("max_sge", max_sges, stack.settings.max_sge)?;
        let _share = pd.device.quotas.srqs.take(1)?;
        let limits = Limits {
            max_sges,
            max_inline: 0,
        };
        let mut response = CreateSrqResponse::read(&[]);
        let entries = if let Some(posted) = &init.kernel_queue {
            posted.resize(wanted.max_wr, limits)?;
            SrqEntries::Kernel(posted.clone())
        } else {
            let user = user.ok_or(EINVAL)?;
            let ring = ReceiveRing::create(&user.context()?.mappings, wanted.max_wr, limits)?;
            response.mi = ring.mapping();
            SrqEntries::User(ring)
        };
        let mut this = Self {
            xrc: None,
            srq: Srq::new(entries, init.events, stack.queues.clone())?,
            pd: pd.id,
            limits,
            kernel: init.kernel_queue,
            device: pd.device.clone(),
            _share,
        };
        if let Some((xrcd, cq)) = init.xrc {
            let offer = Offer {
                queue: this.srq.clone(),
                max_sges,
                pd: pd.id,
                cq: cq.cq.clone(),
            };
            this.xrc = Some(Membership::new(&xrcd.domain, offer)?);
        }
        response.srq_num = this.number().unwrap_or(0);
        user.map_or(Ok(()), |user| respond(user, response))?;
        this.xrc.iter().for_each(Membership::publish);
        Ok(this)
    }

    fn number(&self) -> Option<u32> {
        self.xrc.as_ref().map(|member| member.number().get())
    }

    fn attributes(&self) -> SrqAttributes {
        let (state, limit) = (self.srq.state.lock(), self.device.stack.settings.max_srq_wr);
        SrqAttributes {
            max_wr: state.entries.len_and_capacity().1.min(limit),
            max_sge: self.limits.max_sges,
            limit: state.limit,
        }
    }

    fn modify(&self, max_wr: Option<u32>, limit: Option<u32>, user: User<'_>) -> Result {
        self.device.admit(Verb::ModifySrq)?;
        ensure(!self.srq.has_failed(), EIO)?;
        let mut command = [0; size_of::<ModifySrqCommand>()];
        user.map_or(Ok(()), |user| user.read(&mut command))?;
        let now = self.attributes();
        let size = max_wr.unwrap_or(now.max_wr);
        let most = self.device.stack.settings.max_srq_wr;
        self.device
            .check_size("resize an SRQ", "max_wr", size, most)?;
        ensure(limit.unwrap_or(now.limit) <= size, EINVAL)?;
        if max_wr.is_some() {
            self.resize(size, ModifySrqCommand::read(&command), user)?;
        }
        if let Some(limit) = limit {
            self.srq.state.lock().limit = limit;
        }
        Ok(())
    }
}

impl SrqObject {
    fn resize(&self, entries: u32, command: ModifySrqCommand, user: User<'_>) -> Result {
        if let Some(posted) = &self.kernel {
            return posted.resize(entries, self.limits);
        }
        let mappings = &user.ok_or(EINVAL)?.context()?.mappings;
        let mut new = ReceiveRing::create(mappings, entries, self.limits)?;
        // This command has no response, but names a place for one.
        let mut mapping = [0; size_of::<Mapping>()];
        new.mapping().write(&mut mapping);
        let address = UserPtr::from_addr(command.mmap_info_addr as usize);
        let mut writer = UserSlice::new(address, mapping.len()).writer();
        writer.write_slice(&mapping)?;
        new.take_over(entries, |action| match &mut self.srq.state.lock().entries {
            SrqEntries::User(old) => action(old),
            _ => Err(EINVAL),
        })
    }
}

impl Drop for SrqObject {
    fn drop(&mut self) {
        self.xrc = None;
        // A queued event or an XRC target may keep the rest; the bulk goes now.
        let entries = mem::replace(&mut self.srq.state.lock().entries, SrqEntries::Destroyed);
        drop(entries);
    }
}
