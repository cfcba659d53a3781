// SPDX-License-Identifier: GPL-2.0

//! What a device tells its users: counters, tracepoints, log lines and warnings.

mod pma;
mod rules;
mod sets;

use crate::abstractions::{
    compat::string::CString,
    rdma,
    time::RateLimit,
    trace, //
};
use crate::driver::prelude::*;
use crate::transport::Counter;
use crate::wire::{
    Header,
    Qpn, //
};
use core::fmt;
pub(crate) use rules::Rules;
pub(crate) use sets::Binding;
use sets::CounterSets;

struct Counters([Atomic<u64>; Counter::ALL.len()]);

impl Counters {
    fn new() -> Self {
        Self(Counter::ALL.map(|_| Atomic::new(0)))
    }

    #[inline]
    fn add(&self, counter: Counter, amount: u32) {
        if let Some(value) = self.0.get(counter as usize) {
            value.add(amount.into(), Relaxed);
        }
    }

    fn get(&self, counter: Counter) -> u64 {
        let value = self.0.get(counter as usize);
        value.map_or(0, |value| value.load(Relaxed))
    }
}

/// Where something is counted: at its QP if that is known, or else at the device's [`Reporter`].
pub(crate) trait Tally {
    /// Interrupts must be on.
    fn add(&self, counter: Counter, amount: u32);

    #[inline]
    fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }
}

/// The counters and the log of one device.
#[pin_data]
pub(crate) struct Reporter {
    /// What is in no set.
    counters: PerCpu<Counters>,
    #[pin]
    pub(crate) sets: CounterSets,
    /// The name that the device was created with, which tracepoints show.
    pub(crate) name: CString,
    /// `None` once the device is removed, as the last reference to us may be dropped anywhere.
    #[pin]
    pub(crate) core: SpinLockBh<Option<ARef<rdma::Device>>>,
    #[pin]
    log_limit: RateLimit,
    /// A stream of bad packets must not hide other messages.
    #[pin]
    packet_log_limit: RateLimit,
}

impl Reporter {
    pub(crate) fn new(name: &CStr, core: &rdma::Device) -> Result<Arc<Self>> {
        let reporter = try_pin_init!(Self {
            counters: PerCpu::new(|| Ok(Counters::new()))?,
            sets <- CounterSets::new(),
            name: CString::copy(name)?,
            core <- new_spinlock_bh!(Some(core.into())),
            log_limit <- RateLimit::new(2, 20),
            packet_log_limit <- RateLimit::new(2, 5),
        });
        Arc::pin_init(reporter, GFP_KERNEL)
    }

    #[inline]
    fn trace_drop(&self, counter: Counter, amount: u32) {
        if counter.is_drop() {
            trace::drop(&self.name, counter.name(), amount);
        }
    }

    /// Counts for the QP that has `binding`.
    #[inline]
    pub(crate) fn add_for(&self, binding: &Binding, counter: Counter, amount: u32) {
        if binding.set().is_none() || !self.sets.add(binding, counter, amount) {
            self.counters.local().add(counter, amount);
        }
        self.trace_drop(counter, amount);
    }

    /// What has been counted in no set.
    pub(crate) fn unbound(&self, counter: Counter) -> u64 {
        let values = self.counters.iter().map(|of_cpu| of_cpu.get(counter));
        values.fold(0, u64::wrapping_add)
    }

    /// The port's total.
    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.unbound(counter)
            .wrapping_add(self.sets.total.get(counter))
    }

    /// Fires `point` for each of `count` packets of `length` bytes, from that with `header` on.
    #[inline]
    pub(crate) fn trace_run(
        &self,
        point: impl Fn(&CStr, u32, u8, u32, u32) -> bool,
        qp: Qpn,
        header: &Header,
        length: u32,
        count: u32,
    ) {
        let mut psns = (0..count).map(|index| header.psn.plus(index).get());
        // One that is off ends the loop at once.
        psns.all(|psn| point(&self.name, qp.get(), header.opcode(), psn, length));
    }

    fn print(&self, limit: Option<&RateLimit>, message: fmt::Arguments<'_>) {
        let name = self.core.lock().as_ref().map(|core| core.name());
        if let Some(name) = name.filter(|_| limit.is_none_or(RateLimit::allows)) {
            pr_info!("{}\n", format_args!("{name}: {message}"));
        }
    }

    /// Writes a line to the kernel's log, within a rate limit. Interrupts must be on.
    pub(crate) fn log(&self, message: fmt::Arguments<'_>) {
        self.print(Some(&self.log_limit), message);
    }

    /// As [`log`](Self::log), for what root has asked to be told. It has no rate limit.
    pub(crate) fn answer(&self, message: fmt::Arguments<'_>) {
        self.print(None, message);
    }

    /// As [`log`](Self::log), for a single packet.
    pub(crate) fn log_packet(&self, message: fmt::Arguments<'_>) {
        self.print(Some(&self.packet_log_limit), message);
    }
}

impl Tally for Reporter {
    #[inline]
    fn add(&self, counter: Counter, amount: u32) {
        self.counters.local().add(counter, amount);
        self.trace_drop(counter, amount);
    }
}
