// SPDX-License-Identifier: GPL-2.0

//! The RDMA device. Each folder imports only from those listed before it.
//!
//! | Folder | Job |
//! |---|---|
//! | `uapi` | The bytes shared with a process, to and from values |
//! | `prelude` | The kernel's prelude, with locks, trees and work items |
//! | `table` | Look-up by number, and quotas |
//! | `observe` | Counters, tracepoints and log lines |
//! | `inject` | Fault rules, and the failures that they leave on a device |
//! | `sched` | Who runs a QP, where and when; its inbox |
//! | `mr` | Keys, regions and windows: the one way to memory |
//! | `queue` | Send, receive and completion queues |
//! | `net` | Addresses, routes and finding a QP; runs to frames and back |
//! | `qp` | One pass: joins the transport to `queue`, `mr` and `net` |
//! | `verbs` | The module, the device and each verb: check, build, publish |
//!
//! `Documentation/architecture.md` has the order of the locks.

#![forbid(unsafe_code)]

mod inject;
mod mr;
mod net;
mod observe;
mod prelude;
mod qp;
mod queue;
mod sched;
mod table;
mod uapi;
mod verbs;

pub(crate) use verbs::Driver;
