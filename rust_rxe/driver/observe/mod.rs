// SPDX-License-Identifier: GPL-2.0

//! What a device tells its users: counters, tracepoints and log lines.

mod pma;

use crate::abstractions::{
    compat::string::{
        CStr,
        CString, //
    },
    rdma,
    sync::{
        new_spinlock_bh,
        PerCpu,
        SpinLockBh, //
    },
    time::RateLimit,
    trace, //
};
use crate::transport::Counter;
use crate::wire::{
    Header,
    Qpn, //
};
use core::fmt;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

#[inline]
fn is_drop(counter: Counter) -> bool {
    use Counter::*;
    matches!(
        counter,
        SendErrors
            | IcrcErrors
            | UnknownQp
            | Malformed
            | BadOpcode
            | BadPkey
            | BadQkey
            | BadQpState
            | WrongSource
            | NoReceive
            | TooLong
            | UcDropped
            | UnexpectedResponse
            | HoldOverflow
            | BacklogFull
            | PageFaultDrops
            | DatagramTooLong
            | NoRoute
            | WrongInterface
            | LowMemory
            | StaleRequest
            | PacketTooLong
    )
}

/// The counters and the log of one device.
#[pin_data]
pub(crate) struct Reporter {
    counters: PerCpu<[Atomic<u64>; Counter::ALL.len()]>,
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
        if is_drop(counter) {
            trace::drop(&self.name, counter.name(), amount);
        }
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(crate) fn get(&self, counter: Counter) -> u64 {
        let values = self
            .counters
            .iter()
            .filter_map(|all| all.get(counter as usize));
        values.fold(0, |sum, value| sum.wrapping_add(value.load(Relaxed)))
    }

    /// Fires `point` for each of `count` packets of `length` bytes, from that with `header` on.
    #[inline]
    pub(crate) fn trace_run(
        &self,
        point: impl Fn(&CStr, u32, u8, u32, u32),
        qp: Qpn,
        header: &Header,
        length: u32,
        count: u32,
    ) {
        for psn in (0..count).map(|index| header.psn.plus(index).get()) {
            point(&self.name, qp.get(), header.opcode(), psn, length);
        }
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

    /// Logs why a verb fails with `error`, and returns that.
    pub(crate) fn refuse(
        &self,
        error: impl Into<Error>,
        what: impl fmt::Display,
        why: fmt::Arguments<'_>,
    ) -> Error {
        self.log(format_args!("{what}: {why}"));
        error.into()
    }
}
