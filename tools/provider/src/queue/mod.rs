// SPDX-License-Identifier: GPL-2.0

//! Our end of the rings. Nothing here makes a system call.

mod batching;
mod completions;
mod receives;
mod ring;
mod sends;
mod word;

pub(crate) use batching::Batching;
pub(crate) use completions::{Completions, Drains};
pub(crate) use receives::Receives;
pub(crate) use sends::{Sends, Wqe};
