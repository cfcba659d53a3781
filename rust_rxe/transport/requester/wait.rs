// SPDX-License-Identifier: GPL-2.0

//! What a requester waits for.

use super::{
    Cursor,
    Requester, //
};
use crate::transport::{
    context::Context,
    Host,
    Tables,
    Wait, //
};
use crate::wire::Kind;

impl<T: Tables> Requester<T> {
    /// `None` if it has no request, and none `is_posted`.
    pub(in crate::transport) fn waits_for(
        &self,
        is_posted: bool,
        is_link_full: bool,
        cx: &Context<'_, impl Host>,
    ) -> Option<Wait> {
        let Some(oldest) = self.queue.oldest(cx) else {
            let wait = if is_link_full {
                Wait::LocalQueue
            } else {
                Wait::Doorbell
            };
            return is_posted.then_some(wait);
        };
        let Cursor { index, first, .. } = self.cursor;
        let next = self.queue.get(index, first, cx);
        let is_fenced = next.is_some_and(|next| next.request.waits_for_replies())
            && !self.queue.has_begun(index)
            && self.replies_due > 0;
        Some(match oldest.request.kind() {
            _ if self.timers.peer_lacks_receive() => Wait::PeerReceive,
            _ if is_link_full => Wait::LocalQueue,
            _ if is_fenced => Wait::Fence,
            _ if self.sent == self.acked && self.congestion.deadline().is_some() => Wait::Pace,
            _ if self.is_drained() => Wait::Doorbell,
            Some(Kind::Read) => Wait::ReadResponse,
            Some(Kind::CompareSwap | Kind::FetchAdd) => Wait::AtomicResponse,
            _ => Wait::Ack,
        })
    }
}
