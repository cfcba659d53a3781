// SPDX-License-Identifier: GPL-2.0

//! The queue in which each CPU keeps received packets until its next softirq.
//!
//! A virtual interface, such as veth, puts what a CPU sends into that CPU's backlog. What another
//! CPU sends later can pass it there.

use crate::abstractions::bindings;
use kernel::cpu::CpuId;

/// A place in one CPU's backlog. Receive flow steering keeps flows in order by the same counts.
#[derive(Clone, Copy)]
pub(crate) struct BacklogMark {
    cpu: CpuId,
    tail: u32,
}

impl BacklogMark {
    /// The place behind all that the current CPU has sent.
    pub(crate) fn here() -> Self {
        let cpu = CpuId::current();
        // SAFETY: A `CpuId` names a possible CPU, and each of those has a backlog.
        let tail = unsafe { bindings::softnet_input_queue_tail(cpu.as_u32()) };
        Self { cpu, tail }
    }

    /// The CPU whose backlog it is.
    pub(crate) fn cpu(&self) -> CpuId {
        self.cpu
    }

    /// Whether all before the mark has been delivered, or its CPU has gone.
    pub(crate) fn is_passed(&self) -> bool {
        let cpu = self.cpu.as_u32();
        // SAFETY: As in `here`. A `CpuId` is within every CPU mask.
        unsafe {
            let head = bindings::softnet_input_queue_head(cpu);
            let queued = bindings::softnet_input_queue_tail(cpu).wrapping_sub(head);
            // The counts wrap, so an old mark may seem to lie ahead, but not within the queue.
            !(1..=queued).contains(&self.tail.wrapping_sub(head)) || !bindings::cpu_online(cpu)
        }
    }
}
