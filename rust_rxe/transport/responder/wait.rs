// SPDX-License-Identifier: GPL-2.0

//! What a responder waits for.

use super::{
    Expected,
    Owed,
    Responder, //
};
use crate::transport::{
    Tables,
    Wait, //
};

impl<T: Tables> Responder<T> {
    /// `None` if it is between requests.
    pub(in crate::transport) fn waits_for(
        &self,
        has_receive: bool,
        is_link_full: bool,
    ) -> Option<Wait> {
        let has_replies = !self.replies.is_idle();
        Some(match self.expected {
            _ if is_link_full && (has_replies || self.owed != Owed::Nothing) => Wait::LocalQueue,
            _ if has_replies && self.brake.deadline().is_some() => Wait::Pace,
            // An RNR NAK for a slow page leaves a stall.
            Expected::NotReady if !has_receive && self.stall.is_none() => Wait::Receive,
            Expected::NotReady | Expected::Missing { .. } => Wait::Resend,
            _ if self.reassembly.is_mid_message() => Wait::RestOfMessage,
            _ => return None,
        })
    }
}
