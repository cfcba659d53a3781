// SPDX-License-Identifier: GPL-2.0

//! The device, its verbs objects, and the path between a queue pair and the network.
//!
//! # Lock order
//!
//! Mutexes: `Device::registration`, RTNL, `Ports::changing`; `Groups::changing`, RTNL.
//!
//! Spinning locks, outermost first. Those of one line are never held together:
//!
//! 1. A consumer's event handle; `Listener::dequeue`; `Directory::scratch`; `Stack::devices`.
//! 2. `Qp::engine`. Under the first line it is only tried, except by a lane's worker and for
//!    packets from the memory reserves.
//! 3. `Stack::pages`.
//! 4. `Window::state`.
//! 5. `Region::state`.
//! 6. All others, which nest nothing of ours but `Device::core` under `Device::port`.

#![forbid(unsafe_code)]

mod abi;
mod context;
mod counters;
mod cq;
mod device;
mod links;
mod memory;
mod network;
mod pd;
mod qp;
mod quota;
mod receive_queue;
mod ring;
mod settings;
mod srq;
mod stack;
mod table;
mod work_table;

pub(crate) use links::Driver;
pub(crate) use settings::Settings;
