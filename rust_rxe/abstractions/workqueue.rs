// SPDX-License-Identifier: GPL-2.0

//! Workqueues of a module's own. Unlike the system's, they can be emptied before it is unloaded.

use super::{
    bindings,
    compat::string::{
        as_char_ptr,
        CStr, //
    },
    to_errno, //
};
use core::ptr::NonNull;
use kernel::{
    cpu::CpuId,
    error::to_result,
    prelude::*,
    workqueue::{
        Queue,
        RawWorkItem, //
    },
};

/// Has each `Work<Self, id>` field of a type hold an `Arc` of it while queued, and call a function.
macro_rules! work_items {
    ($type:ty: $($field:ident = $id:tt => $run:path),+ $(,)?) => {$(
        ::kernel::impl_has_work! {
            impl HasWork<Self, $id> for $type { self.$field }
        }

        impl ::kernel::workqueue::WorkItem<$id> for $type {
            type Pointer = ::kernel::sync::Arc<Self>;

            fn run(this: Self::Pointer) {
                $run(&this);
            }
        }
    )+};
}
pub(crate) use work_items;

/// Where the items of an [`OwnedQueue`] run.
pub(crate) enum Kind {
    /// In a softirq, on the CPU that queued them.
    BottomHalf,
    /// The same, in the softirq that begins a round of them.
    FirstBottomHalf,
    /// In a thread on any CPU, ahead of processes, and even while memory is being reclaimed.
    /// The thread's priority and CPUs can be set in sysfs.
    Reclaim,
    /// In a thread on any CPU.
    Thread,
}

/// A workqueue. Dropping it sleeps until it is empty, so its own items must not drop it.
///
/// # Invariants
///
/// The pointer is a workqueue that this value owns.
pub(crate) struct OwnedQueue(NonNull<bindings::workqueue_struct>);

// SAFETY: A workqueue may be used and destroyed by any thread.
unsafe impl Send for OwnedQueue {}

// SAFETY: A workqueue has its own locks.
unsafe impl Sync for OwnedQueue {}

impl OwnedQueue {
    /// Creates a workqueue.
    pub(crate) fn new(name: &CStr, kind: Kind) -> Result<Self> {
        let flags = match kind {
            Kind::BottomHalf => bindings::WQ_BH | bindings::WQ_PERCPU,
            Kind::FirstBottomHalf => bindings::WQ_BH | bindings::WQ_PERCPU | bindings::WQ_HIGHPRI,
            Kind::Reclaim => {
                bindings::WQ_UNBOUND
                    | bindings::WQ_MEM_RECLAIM
                    | bindings::WQ_HIGHPRI
                    | bindings::WQ_SYSFS
            }
            Kind::Thread => bindings::WQ_UNBOUND,
        };
        // SAFETY: `name` is a C string, which the call copies.
        let queue = unsafe { bindings::alloc_workqueue(as_char_ptr(name), flags) };
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }

    /// Queues `item`, unless it is queued already. Works in any context.
    ///
    /// There is no way to the [`Queue`], whose delayed work could outlive it.
    pub(crate) fn enqueue<W: RawWorkItem<ID> + Send + 'static, const ID: u64>(&self, item: W) {
        // SAFETY: By the invariant the workqueue lives as long as `self`.
        let _ = unsafe { Queue::from_raw(self.0.as_ptr().cast()) }.enqueue(item);
    }

    /// Sleeps until the queue is empty. Meanwhile only its own items may add to it, and those of
    /// a queue for softirqs may not.
    pub(crate) fn drain(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::drain_workqueue(self.0.as_ptr()) };
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        // SAFETY: By the invariant; no borrow of the queue is left.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// Calls `action` in a kernel thread, and sleeps until it has returned. What it creates then
/// belongs to none of the caller's cgroups.
pub(super) fn in_kernel_thread<F: FnOnce() -> Result + Send>(action: F) -> Result {
    /// # Safety
    ///
    /// `data` must be a `&mut Option<F>`.
    unsafe extern "C" fn call<F: FnOnce() -> Result>(data: *mut c_void) -> c_long {
        // SAFETY: By the caller's promise.
        let action = unsafe { &mut *data.cast::<Option<F>>() }.take();
        to_errno(|| action.ok_or(EINVAL)?()) as c_long
    }

    // SAFETY: The function has no requirements.
    if unsafe { bindings::current_is_kthread() } {
        return action();
    }
    let mut action = Some(action);
    let (cpu, data) = (CpuId::current().into(), (&raw mut action).cast());
    // SAFETY: `action` is `Send`, and is not touched until the call has returned. If the CPU goes
    // offline, the work runs on another.
    // CAST: It is zero or an error number.
    to_result(unsafe { bindings::work_on_cpu(cpu, Some(call::<F>), data) } as c_int)
}
