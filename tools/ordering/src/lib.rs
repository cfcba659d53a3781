// SPDX-License-Identifier: GPL-2.0

//! Runs the module's own lock-free code under loom, which tries the interleavings and the stale
//! loads of a weakly ordered machine. `Documentation/memory-ordering.md` says what that covers.

#![cfg(test)]
#![forbid(unsafe_code)]

#[path = "../../../rust_rxe/driver/uapi/arming.rs"]
#[rustfmt::skip]
mod arming;
#[path = "../../../rust_rxe/driver/sched/bell.rs"]
#[rustfmt::skip]
mod bell;
#[path = "../../../rust_rxe/driver/sched/burst.rs"]
#[rustfmt::skip]
mod burst;
#[path = "../../../rust_rxe/driver/uapi/doorbell.rs"]
#[rustfmt::skip]
mod doorbell;
#[path = "../../../rust_rxe/abstractions/memory/last_word.rs"]
#[rustfmt::skip]
mod last_word;
#[allow(dead_code, reason = "the rest of it serves the driver")]
#[path = "../../../rust_rxe/driver/uapi/layout.rs"]
#[rustfmt::skip]
mod layout;
#[path = "../../../rust_rxe/driver/sched/policy.rs"]
#[rustfmt::skip]
mod policy;
#[path = "../../../rust_rxe/driver/qp/remote.rs"]
#[rustfmt::skip]
mod remote;
#[expect(dead_code, reason = "resizing is under a lock, and is not checked here")]
#[path = "../../../rust_rxe/driver/queue/ring.rs"]
#[rustfmt::skip]
mod ring;
#[path = "../../../rust_rxe/driver/observe/rules.rs"]
#[rustfmt::skip]
mod rules;
#[expect(dead_code, reason = "the scheduler has tests of its own")]
#[path = "../../../rust_rxe/driver/sched/schedule.rs"]
#[rustfmt::skip]
mod schedule;
#[path = "../../../rust_rxe/driver/uapi/word.rs"]
#[rustfmt::skip]
mod word;

mod abstractions;
mod checks;
mod stand_ins;

// Where the module's files expect them.
extern crate self as kernel;
use protocol::transport;
use stand_ins::{mappings, prelude, sync};
mod driver {
    pub(crate) mod observe {
        pub(crate) use crate::rules::Rules;
    }
    pub(crate) mod sched {
        pub(crate) use crate::bell::Bell;
    }
    pub(crate) mod uapi {
        pub(crate) use crate::{doorbell, layout, word};
    }
}
