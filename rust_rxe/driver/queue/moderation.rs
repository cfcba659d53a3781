// SPDX-License-Identifier: GPL-2.0

//! Puts off a CQ's event until enough completions share it, or the first has waited long enough.

use crate::abstractions::time::{
    self,
    Expire,
    Timer, //
};
use crate::driver::prelude::*;

/// The books of a moderated CQ. Dropping them waits for the timer.
pub(super) struct Moderation<T: Expire> {
    /// How many completions an event waits for, or zero for any number.
    count: u16,
    period_us: u16,
    /// The completions that are owed an event, and when it is due.
    owed: Option<(u16, u64)>,
    timer: Pin<KBox<Timer<T>>>,
}

impl<T: Expire> Moderation<T> {
    /// Creates books that put off nothing. They keep `target` alive.
    pub(super) fn new(target: Arc<T>) -> Result<Self> {
        Ok(Self {
            count: 0,
            period_us: 0,
            owed: None,
            timer: KBox::pin_init(Timer::new(target), GFP_KERNEL_ACCOUNT)?,
        })
    }

    /// Changes the terms. An event that was owed under the old ones is due, which this says.
    pub(super) fn set(&mut self, count: u16, period_us: u16) -> bool {
        (self.count, self.period_us) = (count, period_us);
        self.owed.take().is_some()
    }

    /// Counts a completion that calls for an event, and says whether that is due.
    #[inline(never)]
    pub(super) fn note(&mut self) -> bool {
        let (waiting, due) = self.owed.take().unzip();
        let waiting = waiting.unwrap_or(0).saturating_add(1);
        // Without a period, the last completions of a stream would never be reported.
        if waiting == self.count || self.period_us == 0 {
            return true;
        }
        let due = due.unwrap_or_else(|| {
            let due = time::now().saturating_add(u64::from(self.period_us).saturating_mul(1000));
            self.timer.start(due);
            due
        });
        self.owed = Some((waiting, due));
        false
    }

    /// Says whether an event is due, as the timer expires. It may have been set for an earlier one.
    pub(super) fn expire(&mut self) -> bool {
        self.owed.take_if(|(_, due)| *due <= time::now()).is_some()
    }
}
