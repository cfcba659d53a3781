// SPDX-License-Identifier: GPL-2.0

//! Clocks, a timer that can be moved cheaply, and a limit on log lines.

use super::{
    bindings,
    compat::string::as_char_ptr, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// Nanoseconds on the monotonic clock.
pub(crate) fn now() -> u64 {
    // SAFETY: The function has no requirements.
    // CAST: The clock counts up from zero.
    unsafe { bindings::ktime_get() as u64 }
}

/// What the current process's time namespace adds to [`now`], wrapping.
pub(crate) fn namespace_offset() -> u64 {
    // SAFETY: The function has no requirements.
    // CAST: A negative offset wraps.
    unsafe { bindings::monotonic_offset() as u64 }
}

/// Nanoseconds on the clock that tells the time of day, which can jump.
pub(crate) fn time_of_day() -> u64 {
    let mut time = bindings::timespec64::default();
    // SAFETY: `time` is writable.
    unsafe { bindings::ktime_get_real_ts64(&mut time) };
    // CAST: The kernel refuses a time before 1970.
    let (seconds, nanoseconds) = (time.tv_sec as u64, time.tv_nsec as u64);
    seconds
        .wrapping_mul(1_000_000_000)
        .wrapping_add(nanoseconds)
}

/// The target of a [`Timer`].
pub(crate) trait Expire: Send + Sync + 'static {
    /// Called in a softirq when the timer expires.
    fn expire(this: &Arc<Self>);
}

/// A timer that keeps its target alive.
///
/// Unlike `kernel::time::hrtimer`, it can be started again, from anywhere, without first waiting
/// for its callback. Dropping it does wait, so the callback must not drop it.
///
/// It shares no cache line with whatever the allocator puts beside it.
#[pin_data(PinnedDrop)]
#[repr(C, align(64))]
pub(crate) struct Timer<T: Expire> {
    #[pin]
    timer: Opaque<bindings::hrtimer>,
    target: Arc<T>,
}

// SAFETY: An `hrtimer` has its own lock, and `T` is `Send + Sync`.
unsafe impl<T: Expire> Send for Timer<T> {}

// SAFETY: As for `Send`.
unsafe impl<T: Expire> Sync for Timer<T> {}

impl<T: Expire> Timer<T> {
    /// Creates a timer that is not running.
    pub(crate) fn new(target: Arc<T>) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is writable, and is the first field of a `Self`, as `callback` needs.
            timer <- Opaque::ffi_init(|slot| unsafe {
                let clock = bindings::CLOCK_MONOTONIC as c_int;
                let mode = bindings::HRTIMER_MODE_ABS_SOFT;
                bindings::hrtimer_setup(slot, Some(Self::callback), clock, mode)
            }),
            target,
        })
    }

    /// Makes the timer expire at `deadline`, on the clock of [`now`], and at no other time.
    pub(crate) fn start(&self, deadline: u64) {
        let deadline = i64::try_from(deadline).unwrap_or(i64::MAX);
        let mode = bindings::HRTIMER_MODE_ABS_SOFT;
        // SAFETY: The timer is set up and pinned, and `drop` cancels it.
        unsafe { bindings::hrtimer_start_range_ns(self.timer.get(), deadline, 0, mode) };
    }

    /// # Safety
    ///
    /// `timer` must be the `timer` field of a live `Self`.
    unsafe extern "C" fn callback(timer: *mut bindings::hrtimer) -> bindings::hrtimer_restart {
        // SAFETY: `Self` is `repr(C)` with `timer` first, and `drop` waits for this call.
        T::expire(unsafe { &(*timer.cast::<Self>()).target });
        bindings::HRTIMER_NORESTART
    }
}

#[pinned_drop]
impl<T: Expire> PinnedDrop for Timer<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The timer is set up.
        unsafe { bindings::hrtimer_cancel(self.timer.get()) };
    }
}

/// Allows a burst of events in each interval.
#[pin_data]
pub(crate) struct RateLimit {
    #[pin]
    state: Opaque<bindings::ratelimit_state>,
}

// SAFETY: A `ratelimit_state` has its own lock.
unsafe impl Send for RateLimit {}

// SAFETY: As for `Send`.
unsafe impl Sync for RateLimit {}

impl RateLimit {
    /// Allows `burst` events every `seconds`.
    pub(crate) fn new(seconds: u8, burst: u8) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is writable.
            state <- Opaque::ffi_init(|slot| unsafe {
                bindings::ratelimit_state_init(slot, seconds.into(), burst.into())
            }),
        })
    }

    /// Counts an event, and says whether it is within the limit.
    pub(crate) fn allows(&self) -> bool {
        // SAFETY: The state is initialised, and the name is static.
        unsafe { bindings::___ratelimit(self.state.get(), as_char_ptr(c"rust_rxe")) != 0 }
    }
}
