// SPDX-License-Identifier: GPL-2.0

//! Bounds what a queue pair has in the local stack, so that it waits where a queue would drop.

use crate::abstractions::net::{
    datagram_cost,
    Account,
    Outgoing,
    SendBuffer, //
};
use crate::driver::{
    prelude::*,
    sched::Task, //
};
use crate::wire::Mtu;

/// UC and UD cannot repair a drop. Queues that count packets take 100 or more of one flow, and
/// `rdma_rxe` stops at this number too, so a queue that suits it suits us.
const UNRELIABLE_PACKETS: usize = 64;

/// More than RC sends in one pass, so that an interface without a queue never stops it.
const RELIABLE_PACKETS: usize = 160;

/// A sender that has stopped resumes at this part of its bound, and then has room for whole batches.
const RESUME_DIVISOR: usize = 4;

/// What a queue pair has in the local stack.
pub(super) struct Throttle {
    buffer: Pin<KBox<SendBuffer<Task>>>,
    is_reliable: bool,
    /// The shortest packet since the stack last held none. It turns a bound on packets into bytes.
    shortest: usize,
    pub(super) is_stopped: bool,
}

impl Throttle {
    /// It kicks `task` when it may go on. Sleeps, as does dropping it.
    pub(super) fn new(task: &Arc<Task>, is_user: bool, is_reliable: bool) -> Result<Self> {
        let account = match is_user {
            true => Account::for_process()?,
            false => Account::for_kernel()?,
        };
        Ok(Self {
            buffer: KBox::pin_init(SendBuffer::new(account, task.clone()), GFP_KERNEL_ACCOUNT)?,
            is_reliable,
            shortest: 0,
            is_stopped: false,
        })
    }

    /// How many packets of `size` bytes may go now. If none, the QP is kicked when some may.
    pub(super) fn room(&mut self, size: usize, is_ack: bool, port_mtu: Mtu) -> usize {
        loop {
            let used = self.buffer.used();
            if used == 0 || size < self.shortest {
                self.shortest = size;
            }
            let bound = if self.is_reliable {
                RELIABLE_PACKETS.saturating_mul(datagram_cost(port_mtu.bytes() as usize))
            } else {
                UNRELIABLE_PACKETS.saturating_mul(datagram_cost(self.shortest))
            };
            // The last ACK of a connection must not be lost for waiting behind our own requests.
            if is_ack && used < bound.saturating_mul(2) {
                return 1;
            }
            let resume = bound / RESUME_DIVISOR;
            let room = bound.saturating_sub(used).checked_div(datagram_cost(size));
            match room {
                Some(room @ 1..) if !self.is_stopped || used < resume => {
                    self.is_stopped = false;
                    return room;
                }
                _ => self.is_stopped = true,
            }
            if self.buffer.as_mut().wake_below(resume) {
                return 0;
            }
        }
    }

    /// Counts `batch` until it has left.
    pub(super) fn charge(&self, batch: &mut Outgoing) {
        self.buffer.charge(batch);
    }
}
