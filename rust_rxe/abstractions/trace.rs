// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `trace.h`. Each says whether it is on; if not, it costs a no-op instruction.

use super::{
    bindings,
    compat::string::{
        as_char_ptr,
        CStr, //
    }, //
};
use kernel::prelude::*;

/// Turns an argument into what C takes.
trait Argument {
    type Raw;

    fn raw(self) -> Self::Raw;
}

impl Argument for &CStr {
    type Raw = *const c_char;

    fn raw(self) -> Self::Raw {
        as_char_ptr(self)
    }
}

impl Argument for u8 {
    type Raw = Self;

    fn raw(self) -> Self {
        self
    }
}

impl Argument for u32 {
    type Raw = Self;

    fn raw(self) -> Self {
        self
    }
}

macro_rules! tracepoints {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) = $point:ident, $call:ident;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name($($argument: $type),*) -> bool {
            #[cfg(CONFIG_TRACEPOINTS)]
            {
                extern "C" {
                    #[allow(improper_ctypes)]
                    static $point: kernel::bindings::tracepoint;
                }
                // SAFETY: `key` is the static key of a tracepoint that `tracepoints.c` defines.
                if !unsafe {
                    kernel::jump_label::static_branch_unlikely!($point, kernel::bindings::tracepoint, key)
                } {
                    return false;
                }
            }
            // SAFETY: Each pointer is a C string, which the tracepoint copies.
            unsafe { bindings::$call($($argument.raw()),*) };
            cfg!(CONFIG_TRACEPOINTS)
        }
    )*};
}

tracepoints! {
    /// A packet has joined an outgoing batch.
    fn send(device: &CStr, qp: u32, opcode: u8, psn: u32, length: u32)
        = __tracepoint_rust_rxe_send, trace_send;
    /// The packet that was last sent had been sent before.
    fn resend(device: &CStr, qp: u32, opcode: u8, psn: u32, length: u32)
        = __tracepoint_rust_rxe_resend, trace_resend;
    /// A packet has reached its queue pair.
    fn receive(device: &CStr, qp: u32, opcode: u8, psn: u32, length: u32)
        = __tracepoint_rust_rxe_receive, trace_receive;
    /// Packets have been dropped.
    fn drop(device: &CStr, reason: &CStr, packets: u32)
        = __tracepoint_rust_rxe_drop, trace_drop;
    /// A request has completed, signalled or not.
    fn complete(device: &CStr, qp: u32, opcode: u32, status: u32, length: u32)
        = __tracepoint_rust_rxe_complete, trace_complete;
    /// A queue pair has changed its state.
    fn state(device: &CStr, qp: u32, from: u32, to: u32)
        = __tracepoint_rust_rxe_state, trace_state;
}
