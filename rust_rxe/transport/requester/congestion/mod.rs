// SPDX-License-Identifier: GPL-2.0

//! Congestion control: how many packets may be on their way, and how fast they may leave.

mod drain;
mod window;

use self::{
    drain::Drain,
    window::{
        Window,
        PACKET, //
    }, //
};
use super::{
    rtt::{
        Rtt,
        Timed, //
    },
    sequence::Sequence,
    timers::scatter, //
};
use crate::transport::{
    context::Context,
    pacer::{
        Pace,
        Pacer, //
    },
    time::MILLISECOND,
    Host,
    Instant,
    Tuning, //
};

/// The delay that a queue pair may add to a path, beside that of a few packets. It keeps the link
/// busy while either host is late, and is well under the 5 ms at which CoDel begins to drop.
const TARGET_DELAY: u64 = 2 * MILLISECOND;

/// `value` times `numerator` over `denominator`, or `value` itself if that is zero.
fn scale(value: u32, numerator: u64, denominator: u64) -> u32 {
    let scaled = numerator.saturating_mul(value.into());
    scaled
        .checked_div(denominator)
        .map_or(value, |scaled| u32::try_from(scaled).unwrap_or(u32::MAX))
}

/// A sign that a queue is too full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    /// More losses than chance explains.
    Overflow,
    /// A loss after which everything is sent again, so that the queue is wasted too.
    GoBack,
    /// A CNP, or an ECN mark on a response.
    Mark,
    /// A queue of this host has refused a packet.
    LocalDrop,
}

pub(super) struct Congestion {
    window: Window,
    drain: Drain,
    pacer: Pacer,
    /// What was sent before this is from before the last signal was heeded.
    heeded_at: Sequence,
    /// The packets that may be on their way.
    limit: u32,
    /// The packets between two requests for an ACK.
    step: u32,
    /// The packets that may leave at once.
    burst: u32,
}

impl Congestion {
    pub(super) fn new(tuning: &Tuning) -> Self {
        let mut congestion = Self {
            window: Window::new(tuning),
            drain: Drain::default(),
            pacer: Pacer::default(),
            heeded_at: Sequence::default(),
            limit: 0,
            step: 0,
            burst: 0,
        };
        congestion.update(&Rtt::default(), tuning);
        congestion
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    pub(super) fn step(&self) -> u32 {
        self.step
    }

    /// The window, in a unit that only [`end_round`](Self::end_round) has to know.
    pub(super) fn size(&self) -> u32 {
        self.window.size().min(self.drain.size())
    }

    /// The packets that the path holds without a queue, at our rate.
    pub(super) fn pipe(&self, rtt: &Rtt, tuning: &Tuning) -> u32 {
        if self.may_be_in_crowd(rtt, tuning) {
            return 0;
        }
        scale(self.limit, rtt.base(), rtt.smoothed().max(rtt.base()))
    }

    /// The packets that may go beyond the window during a repair. No ACK comes then, and the path
    /// would run empty behind it. They also cover the silence if the repair is lost.
    pub(super) fn during_repair(&self, rtt: &Rtt, tuning: &Tuning) -> u32 {
        // The queue of a crowd has no room for more.
        let least = match self.is_tiny(tuning) {
            true => 0,
            false => self.limit.min(tuning.batch >> 2),
        };
        self.pipe(rtt, tuning).saturating_mul(2).max(least)
    }

    /// Whether what looks like distance may be the queue of a crowd, which never empties.
    pub(super) fn may_be_in_crowd(&self, rtt: &Rtt, tuning: &Tuning) -> bool {
        self.is_small(tuning) && rtt.is_distant()
    }

    fn is_small(&self, tuning: &Tuning) -> bool {
        self.limit <= tuning.batch >> 2
    }

    /// Whether the window is that of one in a crowd.
    fn is_tiny(&self, tuning: &Tuning) -> bool {
        self.limit <= tuning.batch >> 3
    }

    /// The responses that a part of a READ should ask for, if `depth` parts may be outstanding.
    ///
    /// They come as one burst. But a lost request costs a round trip, so parts should be few.
    pub(super) fn part(&self, depth: u8, tuning: &Tuning) -> u32 {
        let fills_window = scale(self.limit, 2, depth.into()).min(self.limit);
        let fits_queue = (self.window.depth() / PACKET) >> 1;
        let wanted = (self.limit >> 2).min(tuning.batch).min(fits_queue);
        wanted.max(fills_window).max(1)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.pacer.deadline()
    }

    #[inline]
    pub(super) fn expire(&mut self, now: Instant) {
        self.pacer.expire(now);
    }

    /// The packets that the pace lets go now. If none, there is a [`deadline`](Self::deadline).
    #[inline]
    pub(super) fn paced_room(&mut self, now: Instant) -> u32 {
        let room = self.pacer.room(self.burst, now);
        if room == 0 {
            self.note_limited();
        }
        room
    }

    /// Notes packets that were sent, or responses that were asked for.
    #[inline]
    pub(super) fn charge(&mut self, packets: u32, now: Instant) {
        self.pacer.charge(packets, now);
    }

    pub(super) fn note_limited(&mut self) {
        self.window.note_limited();
    }

    /// Notes that `count` more packets have arrived.
    #[inline]
    pub(super) fn acknowledge(&mut self, count: u32, rtt: &Rtt, now: Instant, tuning: &Tuning) {
        let has_grown = self.window.acknowledge(count, tuning);
        if self.drain.begins(self.window.size(), rtt, now, tuning) || has_grown {
            self.update(rtt, tuning);
        }
    }

    /// Has what an ACK lets go wait for a random part of a round trip, if the window is a crowd's.
    ///
    /// A full queue frees a place with each packet that leaves. Whoever comes at the right moment
    /// after that gets it every time, and the others lose.
    #[inline]
    pub(super) fn dither(&mut self, rtt: &Rtt, cx: &Context<'_, impl Host>) {
        if !(self.is_tiny(cx.tuning) && self.window.is_wary() && self.window.limits()) {
            return;
        }
        let longest = rtt.recent() >> 4;
        // On a shorter path, the hosts' own unevenness does as much.
        if longest >= cx.tuning.timer_slack.into() {
            let wait = (longest >> 8).saturating_mul(scatter(cx.now, cx.attributes).into());
            self.pacer.wait(cx.now.plus(wait.max(1)));
        }
    }

    /// Takes the sample that `timed` has just given.
    #[inline]
    pub(super) fn end_round(
        &mut self,
        timed: &Timed,
        rtt: &mut Rtt,
        now: Instant,
        tuning: &Tuning,
    ) {
        if self.drain.takes(timed, rtt, now) {
            self.window.stop_growing();
        } else {
            let rival = self.drain.rival_delay(rtt);
            self.window.end_round(timed.window, rtt, rival, tuning);
            // A repair goes ahead of the packets that the last one let go, and misses their queue.
            if timed.is_repeat && !rtt.is_distant() && !self.is_small(tuning) {
                self.window.stop_growing();
            }
        }
        self.update(rtt, tuning);
    }

    /// Notes a loss, which may be chance, among `outstanding` packets.
    pub(super) fn lose(&mut self, outstanding: u32, rtt: &Rtt, tuning: &Tuning) {
        // If a window this small has many, they are left from a larger one, and so are their losses.
        self.window.lose(self.limit > 1 || outstanding <= 2);
        self.update(rtt, tuning);
    }

    /// Slows down for a signal about the packet `at`, once for all that was sent before `sent`.
    /// Returns whether it has.
    pub(super) fn heed(
        &mut self,
        signal: Signal,
        (at, sent): (Sequence, Sequence),
        rtt: &Rtt,
        tuning: &Tuning,
    ) -> bool {
        let is_news = at >= self.heeded_at && at < sent;
        if is_news {
            self.heeded_at = sent;
            self.window.heed(signal, rtt);
            self.update(rtt, tuning);
        }
        is_news
    }

    /// Notes that all is sent again, so that any signal is about packets of the present window.
    pub(super) fn go_back(&mut self) {
        self.heeded_at = Sequence::default();
    }

    /// Starts afresh after a timeout.
    pub(super) fn restart(&mut self, rtt: &Rtt, tuning: &Tuning) {
        self.window.restart();
        self.update(rtt, tuning);
    }

    #[inline]
    fn update(&mut self, rtt: &Rtt, tuning: &Tuning) {
        let size = self.size();
        let (limit, burst) = (size.div_ceil(PACKET), self.window.burst());
        self.burst = (burst / PACKET).min(limit).max(1);
        let step = (self.burst >> 1).min(limit >> 2).max(1);
        // A window with room for two batches in the queue opens in whole ones.
        (self.limit, self.step) = match limit.checked_rem(tuning.batch) {
            Some(odd) if self.burst >> 1 >= tuning.batch => (limit.wrapping_sub(odd), tuning.batch),
            _ => (limit, step),
        };
        // Faster than the window, so that ACKs set the rate, but by no more than the queue takes.
        // The smallest windows keep to their pace: in a full queue, a packet that an ACK lets go
        // finds the place that was just freed, and such flows would push the others out.
        let gain = (burst >> 1).min(size.saturating_sub(4 * PACKET) >> 2);
        let per_round = size.saturating_add(gain);
        // No ACKs come while a gap is repaired, so then one short sample must not raise the pace.
        // But one long sample would all but stop a tiny window, whose repeats may give no other.
        let round = match self.window.is_wary() && !self.is_tiny(tuning) {
            true => rtt.longer(),
            false => rtt.recent(),
        };
        let round = round.saturating_mul(PACKET.into());
        self.pacer.set_pace(Pace::new(per_round.into(), round));
    }
}
