// SPDX-License-Identifier: GPL-2.0

//! The requester's timers, and the retries that they use up.
//!
//! - The probe timer follows the round trip, doubles while the peer is silent, and costs no retry.
//! - The timeout is the queue pair's own. Each expiry costs one of `retry_count`, and makes the
//!   next try longer.
//! - The RNR timer is the wait that the peer asked for. It stops the others.
//! - The stretch timer runs while a full window holds back the end of the oldest message, for which
//!   the peer may be waiting.

use crate::transport::{
    time::{
        earliest,
        MICROSECOND,
        SECOND, //
    },
    Attributes,
    Instant, //
};
use crate::wire::rnr_delay_us;

/// The value of [`Attributes::rnr_retry`] that sets no limit.
const RNR_FOR_EVER: u8 = 7;

/// Where the doubling of the probe timer stops.
const MAX_PROBE_INTERVAL: u64 = SECOND;

/// How many responses may put off the timeout without progress: as many as can be held.
const MAX_DELAYS: u16 = 4096;

/// The longest try, in timeouts. With its jitter, it stays within the four that the verbs allow.
const MAX_TRY: u64 = 3;

/// The timer that has expired.
pub(super) enum Expiry {
    Probe,
    Stretch,
    /// A timeout, after this many others.
    Retry(u8),
    RetriesExceeded,
}

#[derive(Default)]
pub(super) struct Timers {
    probe: Option<Instant>,
    timeout: Option<Instant>,
    rnr: Option<Instant>,
    stretch: Option<Instant>,
    /// No probe goes before this, not even that of a timeout.
    quiet_until: Instant,
    peer_not_ready: bool,
    delays: u16,
    probes: u8,
    retries: u8,
    rnr_retries: u8,
}

impl Timers {
    pub(super) fn deadline(&self) -> Option<Instant> {
        let silence = earliest(earliest(self.probe, self.stretch), self.timeout);
        earliest(silence, self.rnr)
    }

    /// Whether the RNR timer is running.
    pub(super) fn is_waiting(&self) -> bool {
        self.rnr.is_some()
    }

    /// Whether the peer's last word was an RNR NAK.
    pub(super) fn peer_lacks_receive(&self) -> bool {
        self.peer_not_ready
    }

    /// Starts to wait for an answer, without putting off a timeout that is running.
    pub(super) fn start(
        &mut self,
        now: Instant,
        probe_timeout: Option<u64>,
        attributes: &Attributes,
    ) {
        self.arm_probe(now, probe_timeout);
        if self.timeout.is_none() {
            self.arm_timeout(now, probe_timeout, attributes);
        }
    }

    pub(super) fn arm_probe(&mut self, now: Instant, probe_timeout: Option<u64>) {
        self.probe = probe_timeout.map(|probe_timeout| {
            let doubled = probe_timeout.saturating_mul(1 << self.probes.min(32));
            now.plus(doubled.min(MAX_PROBE_INTERVAL).max(probe_timeout))
        });
    }

    /// Lets no probe go before `until`. Timeouts go on, and use up their retries.
    pub(super) fn keep_quiet(&mut self, until: Instant) {
        self.quiet_until = until;
    }

    /// Puts off a probe that is due `now`, if it has to wait. Returns whether it has.
    pub(super) fn defers_probe(&mut self, now: Instant) -> bool {
        let is_quiet = now < self.quiet_until;
        if is_quiet {
            self.probe = Some(self.quiet_until);
        }
        is_quiet
    }

    /// Undoes the doubling of the probe timer.
    pub(super) fn restart_probes(&mut self) {
        self.probes = 0;
    }

    /// Starts the stretch timer, unless it is running.
    pub(super) fn arm_stretch(&mut self, deadline: Instant) {
        self.stretch.get_or_insert(deadline);
    }

    /// Brings the probe forward to `probe_timeout` from now, if it is due later.
    pub(super) fn hasten_probe(&mut self, now: Instant, probe_timeout: Option<u64>) {
        if let (0, Some(probe_timeout)) = (self.probes, probe_timeout) {
            self.probe = self.probe.map(|probe| probe.min(now.plus(probe_timeout)));
        }
    }

    /// Starts the wait for a probe afresh, if one is due.
    pub(super) fn put_off_probe(&mut self, now: Instant, probe_timeout: Option<u64>) {
        if self.probe.is_some() {
            self.arm_probe(now, probe_timeout);
        }
    }

    /// Starts the probe timer and the timeout afresh, since the peer is busy with other responses.
    /// The retries that are used stay used.
    pub(super) fn put_off(
        &mut self,
        now: Instant,
        probe_timeout: Option<u64>,
        attributes: &Attributes,
    ) {
        self.put_off_probe(now, probe_timeout);
        if self.timeout.is_some() && self.delays < MAX_DELAYS {
            self.delays = self.delays.saturating_add(1);
            self.arm_timeout(now, probe_timeout, attributes);
        }
    }

    /// Starts the probe timer and the timeout afresh, since the peer had no reason to answer yet.
    pub(super) fn excuse(
        &mut self,
        now: Instant,
        probe_timeout: Option<u64>,
        attributes: &Attributes,
    ) {
        self.put_off_probe(now, probe_timeout);
        if self.timeout.is_some() {
            self.arm_timeout(now, probe_timeout, attributes);
        }
    }

    /// Starts to wait as long as an RNR NAK asks. Returns `false` if that `costs` a retry, and none
    /// is left.
    pub(super) fn wait(
        &mut self,
        now: Instant,
        timer: u8,
        costs: bool,
        attributes: &Attributes,
    ) -> bool {
        let limit = attributes.rnr_retry;
        if costs && limit != RNR_FOR_EVER && self.rnr_retries >= limit {
            return false;
        }
        let delay = MICROSECOND.saturating_mul(rnr_delay_us(timer).into());
        *self = Self {
            rnr: Some(now.plus(delay)),
            rnr_retries: self.rnr_retries.saturating_add(costs.into()),
            peer_not_ready: true,
            ..Self::default()
        };
        true
    }

    pub(super) fn expire(
        &mut self,
        now: Instant,
        probe_timeout: Option<u64>,
        attributes: &Attributes,
    ) -> Option<Expiry> {
        if now.has_reached(self.rnr) {
            self.rnr = None;
        }
        if self.stretch.take_if(|stretch| *stretch <= now).is_some() {
            Some(Expiry::Stretch)
        } else if now.has_reached(self.timeout) {
            if self.retries >= attributes.retry_count {
                return Some(Expiry::RetriesExceeded);
            }
            let earlier = self.retries;
            self.retries = earlier.saturating_add(1);
            self.arm_timeout(now, probe_timeout, attributes);
            Some(Expiry::Retry(earlier))
        } else if now.has_reached(self.probe) {
            self.probes = self.probes.saturating_add(1);
            Some(Expiry::Probe)
        } else {
            None
        }
    }

    /// A try lasts longer after each that failed, and on a path whose round trip calls for it.
    #[inline]
    fn arm_timeout(&mut self, now: Instant, probe_timeout: Option<u64>, attributes: &Attributes) {
        self.timeout = attributes.timeout_ns().map(|timeout| {
            let backed_off = timeout.saturating_mul(u64::from(self.retries).saturating_add(1));
            let wait = backed_off.max(probe_timeout.unwrap_or(0).saturating_mul(2));
            let wait = wait.min(timeout.saturating_mul(MAX_TRY));
            // Up to half a timeout more, so that flows which lost together do not retry together.
            let jitter = (timeout >> 9).saturating_mul(scatter(now, attributes).into());
            now.plus(wait).plus(jitter)
        });
    }
}

/// A byte that differs between queue pairs and between moments, by Fibonacci hashing.
pub(super) fn scatter(now: Instant, attributes: &Attributes) -> u8 {
    let seed = now.0.wrapping_add(attributes.peer.get().into());
    let [byte, ..] = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
    byte
}
