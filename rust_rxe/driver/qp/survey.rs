// SPDX-License-Identifier: GPL-2.0

//! A look at a QP that changes nothing.

use super::{
    host::Pass,
    workspace::Workspace,
    Locked,
    Strict,
    XrcTarget, //
};
use crate::abstractions::time;
use crate::driver::net::Transmitter;
use crate::transport::{
    Backlog,
    Instant,
    Statistics,
    Wait, //
};
use crate::wire::Srqn;
use core::net::IpAddr;

/// How a QP stands.
pub(crate) struct Survey {
    pub(crate) statistics: Statistics,
    pub(crate) peer: Option<IpAddr>,
    /// The requests that have been posted, and still take room.
    pub(crate) sends: u32,
    /// The receives that no message has taken.
    pub(crate) receives: u32,
    pub(crate) srq_size: Option<u32>,
    /// The SRQ that an XRC target last used. The figures for receives are then of that.
    pub(crate) last_srq: Option<Srqn>,
    /// The entries that wait to be polled, in its send CQ and its receive CQ.
    pub(crate) completions: [u32; 2],
    pub(crate) wait: Wait,
}

impl Locked<'_> {
    pub(crate) fn survey(&mut self) -> Survey {
        let (qp, engine) = (self.qp, &mut *self.engine);
        let (fetched, unfetched) = engine.resources.sends.fetched_and_unfetched();
        let (receives, srq_size) = engine.resources.receives.len_and_srq_size();
        let (strict, now) = (engine.resources.strict.as_deref(), Instant(time::now()));
        let unreported = strict.map_or(0, Strict::unreported);
        let strict_wait = strict.and_then(|strict| strict.wait(now));
        let backlog = Backlog {
            has_sends: unfetched > 0 || strict.is_some_and(|strict| strict.kept_back() > 0),
            has_receives: receives > 0,
            is_throttled: engine.egress.is_throttled(),
        };
        let wait = {
            let Workspace { pages, cqes } = &mut *qp.workspaces.local().lock();
            let transmitter = Transmitter::new(&mut engine.egress, pages);
            let mut pass = Pass::new(qp, &mut engine.resources, transmitter, cqes, now);
            engine.protocol.waits_for(backlog, now, &mut pass.host())
        };
        let target = engine.resources.xrc.as_deref();
        let receive_cq = target.and_then(XrcTarget::cq).unwrap_or(&qp.receive_cq);
        Survey {
            last_srq: target.and_then(XrcTarget::last_srq),
            statistics: engine.protocol.statistics(),
            peer: engine.resources.address.map(|address| address.destination),
            sends: fetched.saturating_add(unfetched).saturating_add(unreported),
            receives,
            srq_size,
            completions: [qp.send_cq.unpolled(), receive_cq.unpolled()],
            wait: match wait {
                Wait::Nothing | Wait::Doorbell => strict_wait.unwrap_or(wait),
                _ => wait,
            },
        }
    }
}
