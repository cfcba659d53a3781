// SPDX-License-Identifier: GPL-2.0

//! Counts what a sender has in the local stack, and tells it when that has drained.
//!
//! Segmentation hands no destructor on to the segments but `sock_wfree`, so the count is that of a
//! socket. The buffers then refer to no code of this module, and may outlive it.

use super::builder::Outgoing;
use crate::abstractions::{
    barrier::smp_mb,
    bindings,
    workqueue::in_kernel_thread, //
};
use core::{
    mem,
    ptr::{
        self,
        NonNull, //
    },
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// The target of a [`SendBuffer`].
pub(crate) trait Drained: Send + Sync + 'static {
    /// Called in any context, with interrupts off. It must not use the buffer.
    fn drained(this: &Arc<Self>);
}

/// A UDP socket that is never bound. Creating and dropping it sleep.
///
/// # Invariants
///
/// This value owns the socket.
pub(crate) struct Account(NonNull<bindings::socket>);

// SAFETY: Any thread may release a socket.
unsafe impl Send for Account {}

impl Account {
    /// Creates one that belongs to the caller's cgroups.
    pub(crate) fn for_process() -> Result<Self> {
        let (family, protocol) = (bindings::AF_INET as c_int, bindings::IPPROTO_UDP as c_int);
        let kind = bindings::SOCK_DGRAM as c_int;
        let mut socket = ptr::null_mut();
        // SAFETY: The first namespace never dies, and `socket` is writable.
        let outcome = unsafe {
            bindings::sock_create_kern(bindings::init_net(), family, kind, protocol, &mut socket)
        };
        // It has several names for a lack of memory, and no other reason to fail.
        to_result(outcome).map_err(|_| ENOMEM)?;
        let this = Self(NonNull::new(socket).ok_or(ENOMEM)?);
        // SAFETY: Nobody else knows the socket yet. The flag, which a bind would set too, only
        // delays its freeing, and spares `sock_wfree` an atomic operation.
        unsafe { bindings::sock_set_flag(this.sk(), bindings::SOCK_RCU_FREE) };
        Ok(this)
    }

    /// Creates one that belongs to no process's cgroups.
    pub(crate) fn for_kernel() -> Result<Self> {
        let mut account = None;
        in_kernel_thread(|| Self::for_process().map(|created| account = Some(created)))?;
        account.ok_or(ENOMEM)
    }

    fn sk(&self) -> *mut bindings::sock {
        // SAFETY: By the invariant.
        unsafe { (*self.0.as_ptr()).sk }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        // SAFETY: By the invariant. The `struct sock` stays until its last buffer is freed.
        unsafe { bindings::sock_release(self.0.as_ptr()) };
    }
}

/// The memory of the batches that have been sent, and have yet to leave or be dropped. It keeps its
/// target alive. Dropping it sleeps.
///
/// # Invariants
///
/// `entry` is on the wait queue of `account`, or linked to itself.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub(crate) struct SendBuffer<T: Drained> {
    #[pin]
    entry: Opaque<bindings::wait_queue_entry>,
    target: Arc<T>,
    account: Account,
}

// SAFETY: The wait queue's lock guards `entry`, and the other fields are `Send`.
unsafe impl<T: Drained> Send for SendBuffer<T> {}

/// The least that a datagram with a payload of `length` bytes counts for, in a batch or alone.
pub(crate) const fn datagram_cost(length: usize) -> usize {
    length.saturating_add(bindings::RXE_CONST_SKB_OVERHEAD as usize)
}

impl<T: Drained> SendBuffer<T> {
    /// Creates an empty one.
    pub(crate) fn new(account: Account, target: Arc<T>) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is writable, and is the first field of a `Self`, as `wake` needs.
            entry <- Opaque::ffi_init(|slot: *mut bindings::wait_queue_entry| unsafe {
                bindings::init_waitqueue_func_entry(slot, Some(Self::wake));
                bindings::INIT_LIST_HEAD(&raw mut (*slot).entry);
            }),
            target,
            account,
        })
    }

    /// The bytes that are in the stack.
    pub(crate) fn used(&self) -> usize {
        // SAFETY: The socket is valid.
        // CAST: The count is not negative.
        unsafe { bindings::sk_wmem_alloc_get(self.account.sk()) as usize }
    }

    /// Counts `batch` from now on, unless it is counted already.
    pub(crate) fn charge(&self, batch: &mut Outgoing) {
        if mem::replace(&mut batch.is_charged, true) {
            return;
        }
        let skb = batch.skb.as_raw();
        let others = u32::from(batch.count.saturating_sub(1));
        let overhead = others.saturating_mul(bindings::RXE_CONST_SKB_OVERHEAD);
        // SAFETY: `batch` owns the buffer, which counts for no socket yet.
        unsafe {
            (*skb).truesize = (*skb).truesize.saturating_add(overhead);
            bindings::skb_set_owner_w(skb, self.account.sk());
        }
    }

    /// Has the target called once, when less than `bytes` is used. Returns `false` if that is so
    /// already, and the call may or may not come.
    pub(crate) fn wake_below(self: Pin<&mut Self>, bytes: usize) -> bool {
        let (sk, entry) = (self.account.sk(), self.entry.get());
        // A socket wakes its writers when half of its buffer is free.
        let size = c_int::try_from(bytes.saturating_mul(2)).unwrap_or(c_int::MAX);
        // SAFETY: The socket is valid. By the invariant the entry can be removed, and nobody else
        // adds it before we do. It is pinned, and `drop` removes it.
        unsafe {
            bindings::sk_set_sndbuf(sk, size);
            bindings::remove_wait_queue(bindings::sk_sleep(sk), entry);
            bindings::add_wait_queue(bindings::sk_sleep(sk), entry);
        }
        // Either we see a buffer go, or whoever frees it sees the entry.
        smp_mb();
        // SAFETY: The socket is valid.
        !unsafe { bindings::sock_writeable(sk) }
    }

    /// # Safety
    ///
    /// Must be called under the lock of the wait queue, on the `entry` of a `Self` that is on it.
    unsafe extern "C" fn wake(
        entry: *mut bindings::wait_queue_entry,
        _: c_uint,
        _: c_int,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: `Self` is `repr(C)` with `entry` first, and `drop` waits for the lock.
        unsafe {
            // INVARIANT: The entry is linked to itself.
            bindings::list_del_init(&raw mut (*entry).entry);
            T::drained(&(*entry.cast::<Self>()).target);
        }
        0
    }
}

#[pinned_drop]
impl<T: Drained> PinnedDrop for SendBuffer<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant. The call takes the lock, so `wake` is not running after it.
        unsafe {
            bindings::remove_wait_queue(bindings::sk_sleep(self.account.sk()), self.entry.get())
        };
    }
}
