// SPDX-License-Identifier: GPL-2.0

//! The SRQs of an XRC domain, as its targets use them.
//!
//! Nothing ties a target to an SRQ, whose owner may destroy it, or die, at any moment. So a target
//! has only counted references to what is left then, and PDs and domains are serial numbers.

use super::host::Resources;
use crate::abstractions::random_u32;
use crate::driver::{
    mr::{
        Cursor,
        PdId, //
    },
    prelude::*,
    queue::{
        Cq,
        Sges,
        Srq, //
    },
    table::{
        Claim,
        Table, //
    },
    uapi::Cqe, //
};
use crate::transport::{
    Denied,
    MemoryError, //
};
use crate::wire::{
    Payloads,
    Qpn,
    Srqn, //
};
use core::iter;

/// At most a sixteenth of the numbers are in use, so this many draws do not all fail.
const DRAWS: usize = 32;

/// The XRC SRQs of a device, by their numbers.
pub(crate) type XrcSrqs = Table<Arc<XrcSrq>>;

/// An XRC domain.
#[derive(Clone)]
pub(crate) struct Domain {
    pub(crate) serial: u64,
    pub(crate) srqs: Arc<XrcSrqs>,
}

/// What a request gets by naming an SRQ.
pub(crate) struct Offer {
    pub(crate) queue: Arc<Srq>,
    pub(crate) max_sges: u32,
    pub(crate) pd: PdId,
    pub(crate) cq: Arc<Cq>,
}

/// An SRQ in a domain.
#[pin_data]
pub(crate) struct XrcSrq {
    number: Srqn,
    domain: u64,
    offer: Offer,
    is_gone: AtomicFlag,
    /// Held for reading while a receive is filled or completed, so that destruction waits for that.
    #[pin]
    in_use: RwLockBh<()>,
}

impl XrcSrq {
    fn unless_gone<R>(&self, action: impl FnOnce() -> R) -> Result<R, Denied> {
        let _in_use = self.in_use.read();
        ensure(!self.is_gone.load(Relaxed), Denied).map(|()| action())
    }
}

/// An SRQ's place in its domain. Once this has been dropped, no target touches its buffers or its CQ.
pub(crate) struct Membership {
    srq: Arc<XrcSrq>,
    claim: Claim<Arc<XrcSrq>>,
}

impl Membership {
    /// Gives an SRQ a number. It is random, so that a request for one that has gone finds no other.
    pub(crate) fn new(domain: &Domain, offer: Offer) -> Result<Self> {
        let draws = iter::repeat_with(|| u64::from(Srqn::new(random_u32()).get())).take(DRAWS);
        let claim = domain.srqs.claim(draws.filter(|&number| number != 0))?;
        // CAST: It has 24 bits.
        let number = Srqn::new(claim.number() as u32);
        let srq = pin_init!(XrcSrq {
            number,
            domain: domain.serial,
            offer,
            is_gone: AtomicFlag::new(false),
            in_use <- new_rwlock_bh!(()),
        });
        let srq = Arc::pin_init(srq, GFP_KERNEL_ACCOUNT)?;
        Ok(Self { srq, claim })
    }

    pub(crate) fn number(&self) -> Srqn {
        self.srq.number
    }

    /// Lets requests find it.
    pub(crate) fn publish(&self) {
        self.claim.publish(self.srq.clone());
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.claim.withdraw();
        let _unused = self.srq.in_use.write();
        self.srq.is_gone.store(true, Relaxed);
    }
}

/// What an XRC target has beside other QPs.
pub(crate) struct XrcTarget {
    domain: Domain,
    /// The SRQ of the latest request.
    selected: Option<Arc<XrcSrq>>,
    /// That of the current receive.
    filling: Option<Arc<XrcSrq>>,
}

impl XrcTarget {
    pub(crate) fn new(domain: Domain) -> Result<KBox<Self>> {
        let target = Self {
            domain,
            selected: None,
            filling: None,
        };
        Ok(KBox::new(target, GFP_KERNEL_ACCOUNT)?)
    }

    /// The number of the latest request's SRQ.
    pub(super) fn last_srq(&self) -> Option<Srqn> {
        self.selected.as_ref().map(|srq| srq.number)
    }

    /// The CQ of the latest request's SRQ.
    pub(super) fn cq(&self) -> Option<&Arc<Cq>> {
        self.selected.as_ref().map(|srq| &srq.offer.cq)
    }

    /// Notes that the selected SRQ has given the current receive.
    #[inline(never)]
    pub(super) fn note_receive(&mut self) {
        self.filling = self.selected.clone();
    }

    /// Adds the CQE of the current receive to its SRQ's CQ, unless that SRQ has gone.
    #[inline(never)]
    pub(super) fn complete(&mut self, qp: Qpn, mut cqe: Cqe) -> Option<()> {
        let srq = self.filling.take()?;
        // Mellanox's cards name the SRQ there too.
        cqe.source = srq.number.get();
        let cq = &srq.offer.cq;
        if srq.unless_gone(|| cq.push_all(qp, &[cqe])) == Ok(true) {
            cq.notify_later();
        }
        Some(())
    }
}

impl Resources {
    /// Fills an XRC target's current receive, if there is one, unless its SRQ has gone.
    #[inline(never)]
    pub(super) fn place_in_srq(
        &mut self,
        offset: u32,
        payloads: Payloads<'_>,
    ) -> Option<Result<u32, MemoryError>> {
        let srq = self.xrc.as_ref()?.filling.as_ref()?;
        let cursor = Cursor::new(payloads.iter(), payloads.each_len(), payloads.count());
        let fill = |sges: Sges<'_>| self.memory.copy_list(srq.offer.pd, sges, offset, cursor);
        let placed = srq.unless_gone(|| self.receives.with_buffers(fill));
        placed.unwrap_or(Some(Err(MemoryError::Denied)))
    }

    /// Does the work of [`Queues::select_srq`](crate::transport::Queues::select_srq). Only a fault
    /// rule can make an SRQ fail, so that is looked for only if one `may_have_failed`.
    #[inline(never)]
    pub(super) fn select_srq(&mut self, number: Srqn, may_have_failed: bool) -> Result<(), Denied> {
        let target = self.xrc.as_deref_mut().ok_or(Denied)?;
        let is_named = |srq: &Arc<XrcSrq>| srq.number == number && !srq.is_gone.load(Relaxed);
        if !target.selected.as_ref().is_some_and(is_named) {
            let srq = target.domain.srqs.get(number.get().into()).ok_or(Denied)?;
            ensure(srq.domain == target.domain.serial, Denied)?;
            self.receives.turn_to(&srq.offer.queue, srq.offer.max_sges);
            self.memory.pd = srq.offer.pd;
            target.selected = Some(srq);
        }
        let Offer { queue, cq, .. } = &target.selected.as_ref().ok_or(Denied)?.offer;
        let has_failed = cq.has_overflowed() || (may_have_failed && queue.has_failed());
        ensure(!has_failed, Denied)
    }
}
