// SPDX-License-Identifier: GPL-2.0

//! What a device tells its users: counters, tracepoints, log lines and warnings.

mod pma;
mod rules;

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

type Counters = [Atomic<u64>; Counter::ALL.len()];

/// The counters and the log of one device.
#[pin_data]
pub(crate) struct Reporter {
    counters: PerCpu<Counters>,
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
            counters: PerCpu::new(|| Ok(Counter::ALL.map(|_| Atomic::new(0))))?,
            name: CString::copy(name)?,
            core <- new_spinlock_bh!(Some(core.into())),
            log_limit <- RateLimit::new(2, 20),
            packet_log_limit <- RateLimit::new(2, 5),
        });
        Arc::pin_init(reporter, GFP_KERNEL)
    }

    #[inline]
    pub(crate) fn add(&self, counter: Counter, amount: u32) {
        if let Some(value) = self.counters.local().get(counter as usize) {
            value.add(amount.into(), Relaxed);
        }
        if counter.is_drop() {
            trace::drop(&self.name, counter.name(), amount);
        }
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(crate) fn get(&self, counter: Counter) -> u64 {
        let of_cpu = |all: &Counters| Some(all.get(counter as usize)?.load(Relaxed));
        let values = self.counters.iter().filter_map(of_cpu);
        values.fold(0, u64::wrapping_add)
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

    fn print(&self, limit: &RateLimit, message: fmt::Arguments<'_>) {
        let name = self.core.lock().as_ref().map(|core| core.name());
        if let Some(name) = name.filter(|_| limit.allows()) {
            pr_info!("{}\n", format_args!("{name}: {message}"));
        }
    }

    /// Writes a line to the kernel's log, within a rate limit. Interrupts must be on.
    pub(crate) fn log(&self, message: fmt::Arguments<'_>) {
        self.print(&self.log_limit, message);
    }

    /// As [`log`](Self::log), for a single packet.
    pub(crate) fn log_packet(&self, message: fmt::Arguments<'_>) {
        self.print(&self.packet_log_limit, message);
    }
}
