// SPDX-License-Identifier: GPL-2.0

//! What a kernel consumer lends a device: its requests' buffers, and the pages of its regions.
//!
//! A request is copied as it is posted. A driver can take the requests in order, borrow the buffers
//! of those that it has taken, and complete the oldest. A signalled completion hands back the
//! buffers of the unsignalled requests before it too, so no other order would do. Resetting and
//! destroying the queue pair empty its queues, after waiting for any borrow. Nothing is lent
//! once the consumer has asked for the error state, since it may then give up on its requests.

mod cq;
mod fast_reg;
mod fifo;
mod posted;
mod work_queue;

pub(crate) use cq::*;
pub(crate) use fast_reg::*;
pub(crate) use posted::*;
pub(crate) use work_queue::*;
