// SPDX-License-Identifier: GPL-2.0

//! Whom unicast packets are for.
//!
//! A look-up writes locks and counts that other QPs' look-ups write too, so its result is kept.

use super::{
    directory::{
        Owner,
        Place, //
    },
    Endpoint,
    Network, //
};
use crate::abstractions::net::{
    Datagrams,
    Ingress, //
};
use crate::driver::{
    observe::Tally,
    prelude::*,
    sched::Origin, //
};
use crate::transport::Counter;
use crate::wire::Qpn;

/// All that a look-up depends on, beside the directory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Label {
    pub(super) number: Option<Qpn>,
    pub(super) place: Place,
    pub(super) ingress: Ingress,
}

/// The result of a look-up.
pub(super) struct Recipient {
    label: Label,
    /// The directory's generation before the look-up.
    generation: u32,
    pub(super) qp: Arc<Endpoint>,
    /// The VLAN on which its device has the address.
    pub(super) vlan: Option<u16>,
}

impl Network {
    /// The QP that takes the packets of `origin`, from among the `recent` if it can be. `None` if
    /// they are none of ours, or have been counted as dropped.
    #[inline]
    pub(super) fn recipient<'a>(
        &self,
        recent: &'a mut [Option<Recipient>],
        label: &Label,
        datagrams: &Datagrams,
        origin: Origin,
    ) -> Option<&'a Recipient> {
        // QPNs count up, so QPs that were created together do not displace each other.
        let index = label.number.map_or(0, Qpn::get) as usize;
        let slot = recent.get_mut(index.checked_rem(recent.len())?)?;
        let is_current = |known: &Recipient| {
            (known.generation, &known.label) == (self.directory.generation(), label)
                && !known.qp.is_gone.load(Relaxed)
        };
        if !slot.as_ref().is_some_and(is_current) {
            *slot = Some(self.look_up(label, datagrams, origin)?);
        }
        slot.as_ref()
    }

    #[inline(never)]
    fn look_up(
        &self,
        label: &Label,
        datagrams: &Datagrams,
        mut origin: Origin,
    ) -> Option<Recipient> {
        let generation = self.directory.generation();
        let owner = self.owner(label.place, &label.ingress, origin.count())?;
        let find = |number| self.directory.find_qp(&owner.port, number);
        let found = label.number.and_then(find);
        let (port, reason) = match found.map(|qp| (self.vlan_at(&qp, label, &owner), qp)) {
            None | Some((Err(Counter::UnknownQp), _)) => (owner.port.clone(), Counter::UnknownQp),
            Some((Err(reason), qp)) => (qp.port.clone(), reason),
            Some((Ok(vlan), qp)) => {
                return Some(Recipient {
                    label: *label,
                    generation,
                    qp,
                    vlan,
                })
            }
        };
        let _ = self.read(datagrams, &mut origin, &*owner.port.reporter, |run, _| {
            port.reporter.add(reason, run.count());
            Ok(())
        });
        None
    }

    /// The device that answers for `place`. `None` if that is none of ours, or if `count` packets
    /// have been counted as having come the wrong way.
    pub(super) fn owner(&self, place: Place, ingress: &Ingress, count: u32) -> Option<Owner> {
        self.directory.owner(place, Some(ingress)).or_else(|| {
            let owner = self.directory.owner(place, None)?;
            owner.port.reporter.add(Counter::WrongInterface, count);
            None
        })
    }

    /// The VLAN on which the device of `qp` has the address, or why the packets are not for it.
    fn vlan_at(&self, qp: &Endpoint, label: &Label, owner: &Owner) -> Result<Option<u16>, Counter> {
        if Arc::ptr_eq(&qp.port, &owner.port) {
            return Ok(owner.vlan);
        }
        let own = |ingress| self.directory.as_owner(label.place, &qp.port, ingress);
        let reason = || own(None).map_or(Counter::UnknownQp, |_| Counter::WrongInterface);
        let admitted = own(Some(&label.ingress));
        admitted.map(|own| own.vlan).ok_or_else(reason)
    }
}
