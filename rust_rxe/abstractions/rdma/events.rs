// SPDX-License-Identifier: GPL-2.0

//! Calls from a driver to the consumer of an object.
//!
//! A handle does nothing before its object is whole, or after that is destroyed. Its methods run the consumer's handler,
//! so they need interrupts on, and can deadlock under a lock that a verb takes, or
//! inside a kernel consumer's verb. Calls on one handle run one at a time.

use super::{
    consumer::KernelCq,
    slot::Slot, //
};
use crate::abstractions::{
    bindings,
    sync::{
        new_spinlock_bh,
        SpinLockBh, //
    },
};
use core::ptr::NonNull;
use kernel::{
    prelude::*,
    sync::Arc, //
};

struct Target<C>(Option<NonNull<C>>);

// SAFETY: The core's objects may be used from any thread.
unsafe impl<C> Send for Target<C> {}

/// # Invariants
///
/// While the lock holds a pointer, the object is alive.
struct Handle<C>(Arc<SpinLockBh<Target<C>>>);

impl<C> Handle<C> {
    fn with(&self, call: impl FnOnce(*mut C)) {
        let target = self.0.lock();
        if let Some(object) = target.0 {
            call(object.as_ptr());
        }
    }
}

/// Ends the calls of a handle when it is dropped, after waiting for one in progress.
pub(super) struct Revoker<C>(Handle<C>);

impl<C> Revoker<C> {
    pub(super) fn new() -> Result<Self> {
        let target = Arc::pin_init(new_spinlock_bh!(Target(None)), GFP_KERNEL_ACCOUNT)?;
        Ok(Self(Handle(target)))
    }

    /// Ends the calls now.
    pub(super) fn revoke(&self) {
        self.0 .0.lock().0 = None;
    }

    fn handle(&self) -> Handle<C> {
        Handle(self.0 .0.clone())
    }
}

impl<C> Drop for Revoker<C> {
    fn drop(&mut self) {
        self.revoke();
    }
}

/// A driver's value, beside the revoker of the handle that it was given.
pub(super) struct WithEvents<C, T> {
    pub(super) revoker: Revoker<C>,
    pub(super) value: T,
}

impl<C, T> Slot<C, WithEvents<C, T>> {
    /// Stores the value, and then lets handlers be called.
    ///
    /// # Safety
    ///
    /// As for [`fill`](Self::fill). [`revoke_and_destroy`](Self::revoke_and_destroy) must be called
    /// before `core` is freed.
    pub(super) unsafe fn fill_and_go_live(core: *mut C, revoker: Revoker<C>, value: T) {
        // SAFETY: By the caller's promise.
        unsafe {
            Self::fill(core, WithEvents { revoker, value });
            Self::get(core).revoker.0 .0.lock().0 = NonNull::new(core);
        }
    }

    /// Waits for a handler in progress, which may be using the value, and then drops it.
    ///
    /// # Safety
    ///
    /// `core` must have been filled, and only handlers may use the value from now on.
    pub(super) unsafe fn revoke_and_destroy(core: *mut C) {
        // SAFETY: By the caller's promise.
        unsafe {
            Self::get(core).revoker.revoke();
            Self::destroy(core);
        }
    }
}

type EventHandler = Option<unsafe extern "C" fn(*mut bindings::ib_event, *mut c_void)>;

/// # Safety
///
/// All must be read from the live object in `element`.
unsafe fn raise(
    device: *mut bindings::ib_device,
    element: bindings::ib_event__bindgen_ty_1,
    event: bindings::ib_event_type,
    (handler, context): (EventHandler, *mut c_void),
) {
    if let Some(handler) = handler {
        // SAFETY: By the caller's promise.
        unsafe {
            handler(
                &mut bindings::ib_event {
                    device,
                    element,
                    event,
                },
                context,
            )
        };
    }
}

/// Reaches the consumer of a completion queue.
pub(crate) struct CqEvents(Handle<bindings::ib_cq>, Option<Arc<KernelCq>>);

impl CqEvents {
    pub(super) fn new(
        revoker: &Revoker<bindings::ib_cq>,
        kernel_cq: Option<Arc<KernelCq>>,
    ) -> Self {
        Self(revoker.handle(), kernel_cq)
    }

    /// For a queue that has no consumer.
    pub(crate) fn unheard() -> Result<Self> {
        Ok(Self::new(&Revoker::new()?, None))
    }

    /// Reports a completion on the armed queue.
    pub(crate) fn completion(&self) {
        if self.1.as_ref().is_some_and(|entries| !entries.is_in_use()) {
            return;
        }
        // SAFETY: The queue is alive. The core prepares a process's handler before it creates the
        // queue, and a kernel consumer's before a queue pair can use it.
        self.0.with(|cq| unsafe {
            if let Some(handler) = (*cq).comp_handler {
                handler(cq, (*cq).cq_context);
            }
        });
    }

    /// Reports that the queue has overflowed.
    pub(crate) fn error(&self) {
        // SAFETY: The queue is alive.
        self.0.with(|cq| unsafe {
            let (element, event) = (
                bindings::ib_event__bindgen_ty_1 { cq },
                bindings::IB_EVENT_CQ_ERR,
            );
            raise(
                (*cq).device,
                element,
                event,
                ((*cq).event_handler, (*cq).cq_context),
            );
        });
    }
}

/// Reaches the consumer of a shared receive queue.
pub(crate) struct SrqEvents(Handle<bindings::ib_srq>);

impl SrqEvents {
    pub(super) fn new(revoker: &Revoker<bindings::ib_srq>) -> Self {
        Self(revoker.handle())
    }

    /// Reports that fewer receives are left than the limit.
    pub(crate) fn limit_reached(&self) {
        self.raise(bindings::IB_EVENT_SRQ_LIMIT_REACHED);
    }

    /// Reports that the queue has failed.
    pub(crate) fn error(&self) {
        self.raise(bindings::IB_EVENT_SRQ_ERR);
    }

    fn raise(&self, event: bindings::ib_event_type) {
        // SAFETY: The queue is alive.
        self.0.with(|srq| unsafe {
            let element = bindings::ib_event__bindgen_ty_1 { srq };
            raise(
                (*srq).device,
                element,
                event,
                ((*srq).event_handler, (*srq).srq_context),
            );
        });
    }
}

/// An asynchronous event of a queue pair, named as in `enum ib_event_type`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum QpEvent {
    CommEst = bindings::IB_EVENT_COMM_EST,
    SqDrained = bindings::IB_EVENT_SQ_DRAINED,
    Fatal = bindings::IB_EVENT_QP_FATAL,
    ReqErr = bindings::IB_EVENT_QP_REQ_ERR,
    AccessErr = bindings::IB_EVENT_QP_ACCESS_ERR,
    LastWqeReached = bindings::IB_EVENT_QP_LAST_WQE_REACHED,
}

/// Reaches the consumer of a queue pair.
pub(crate) struct QpEvents(Handle<bindings::ib_qp>);

impl QpEvents {
    pub(super) fn new(revoker: &Revoker<bindings::ib_qp>) -> Self {
        Self(revoker.handle())
    }

    /// Reports `event`.
    pub(crate) fn raise(&self, event: QpEvent) {
        // SAFETY: The queue pair is alive.
        self.0.with(|qp| unsafe {
            let element = bindings::ib_event__bindgen_ty_1 { qp };
            raise(
                (*qp).device,
                element,
                event as u32,
                ((*qp).event_handler, (*qp).qp_context),
            );
        });
    }
}
