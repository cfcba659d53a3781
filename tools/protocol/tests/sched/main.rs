// SPDX-License-Identifier: GPL-2.0

//! The module's own scheduler, with this machine in the place of CPUs, timers and workqueues.

#[path = "../../../../rust_rxe/driver/sched/burst.rs"]
#[rustfmt::skip]
mod burst;
#[path = "../../../../rust_rxe/driver/sched/policy.rs"]
#[rustfmt::skip]
mod policy;
#[path = "../../../../rust_rxe/driver/sched/schedule.rs"]
#[rustfmt::skip]
#[expect(dead_code, reason = "a part is only for the bell")]
mod schedule;

mod places;
mod turns;
