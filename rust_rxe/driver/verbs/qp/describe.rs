// SPDX-License-Identifier: GPL-2.0

//! What `rdma -dd resource show qp` adds for a queue pair.

use super::QpObject;
use crate::abstractions::rdma::{
    Details,
    QpType, //
};
use crate::driver::{
    prelude::*,
    qp::Survey, //
};

impl QpObject {
    pub(super) fn list(&self, survey: &Survey, details: &mut Details<'_>) -> Result {
        let statistics = &survey.statistics;
        details.number(c"window", statistics.window.into())?;
        details.number(c"rtt_us", statistics.rtt_ns / 1000)?;
        details.number(c"resent", statistics.resent)?;
        if let Some(peer) = survey.peer {
            details.text(c"peer", format_args!("{peer}"))?;
        }

        let limits = self.device.stack.settings;
        let receives = match survey.srq_size {
            Some(size) => (c"srq_used", c"srq_size", size.min(limits.max_srq_wr)),
            None => (c"rq_used", c"rq_size", self.capacity.max_recv_wr),
        };
        let [send_cq_used, recv_cq_used] = survey.completions;
        let (sends, takes) = match self.kind {
            QpType::XrcInitiator => (true, false),
            QpType::XrcTarget => (false, survey.last_srq.is_some()),
            _ => (true, true),
        };
        if let Some(srq) = survey.last_srq {
            details.number(c"last_srq", srq.get().into())?;
        }
        for (applies, name, value) in [
            (sends, c"sq_used", survey.sends),
            (sends, c"sq_size", self.capacity.max_send_wr),
            (takes, receives.0, survey.receives),
            (takes, receives.1, receives.2),
            (sends, c"send_cq_used", send_cq_used),
            (takes, c"recv_cq_used", recv_cq_used),
        ] {
            if applies {
                details.number(name, value.into())?;
            }
        }
        details.text(c"waits_for", format_args!("{}", survey.wait.name()))?;
        // It has spaces, so it comes last.
        statistics.last_failure.map_or(Ok(()), |failure| {
            details.text(c"last_error", format_args!("{failure}"))
        })
    }
}
