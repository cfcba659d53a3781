// SPDX-License-Identifier: GPL-2.0

//! What a queue pair waits for.

use super::QueuePair;
use crate::transport::{
    Backlog,
    Host,
    Instant,
    State,
    Tables,
    Wait, //
};

impl<T: Tables> QueuePair<T> {
    /// What it waits for: as a requester if it does, or else as a responder. Changes nothing.
    pub fn waits_for(&mut self, backlog: Backlog, now: Instant, host: &mut impl Host) -> Wait {
        let (state, is_draining) = (self.state, self.session.draining);
        match state {
            State::Reset | State::Init => return Wait::StateRtr,
            State::Error => return Wait::StateReset,
            State::SendQueueError => return Wait::StateRts,
            _ if host.is_fetching() => return Wait::Page,
            _ => {}
        }
        let is_link_full = backlog.is_throttled || self.session.paused_until.is_some();
        let (requester, responder, cx) = self.split(now, 0, host);
        let own = requester.waits_for(backlog.has_sends, is_link_full, &cx);
        let may_send = state == State::ReadyToSend || is_draining;
        own.map(|wait| if may_send { wait } else { Wait::StateRts })
            .or_else(|| responder.waits_for(backlog.has_receives, is_link_full))
            .unwrap_or(Wait::Nothing)
    }
}
