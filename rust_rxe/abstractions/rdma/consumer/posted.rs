// SPDX-License-Identifier: GPL-2.0

//! A kernel consumer's requests, from their posting until a driver takes them.

use super::{
    fast_reg::{
        FastPages,
        Terms, //
    },
    fifo::Fifo, //
};
use crate::abstractions::{
    bindings,
    compat::lock::{
        new_spinlock_irq,
        SpinLockIrq, //
    },
    memory::Span,
    rdma::{
        access::Access,
        address::Address, //
    },
};
use core::{
    mem,
    ops::Range,
    ptr,
    slice, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

/// The key under which a kernel consumer's addresses are pointers.
pub(in crate::abstractions::rdma) const DMA_KEY: u32 = 0xd4;

const SGE_SIZE: usize = size_of::<bindings::ib_sge>();

/// A scatter/gather entry.
#[derive(Clone, Copy)]
pub(crate) enum Sge<'a> {
    /// Memory that needs no key.
    Direct(Span<'a>),
    /// Memory in a region.
    Keyed { address: u64, length: u32, key: u32 },
}

/// What a send request has beside the fields that all have.
#[derive(Clone, Copy)]
pub(crate) enum Operands {
    /// Nothing.
    None,
    /// An address in the peer's memory and its key. An atomic operation also has the value to
    /// compare or add, and that to swap in.
    Remote(u64, u32, [u64; 2]),
    /// The destination of a datagram.
    Datagram {
        address: Address,
        qp: u32,
        qkey: u32,
    },
    /// A fast registration.
    Register(Registration),
}

/// A fast registration, under `key`, of the region whose first key was `mr_key`.
#[derive(Clone, Copy)]
pub(crate) struct Registration {
    pub(crate) mr_key: u32,
    pub(crate) key: u32,
    pub(crate) access: Access,
    pub(crate) address: u64,
    pub(crate) length: u64,
}

/// A send request, named as in `struct ib_send_wr`, without its `wr_id` and its buffers.
#[derive(Clone, Copy)]
pub(crate) struct SendWork {
    pub(crate) opcode: u32,
    pub(crate) send_flags: u32,
    /// The immediate data, or the key to invalidate, as it lies in memory.
    pub(crate) ex: [u8; 4],
    pub(crate) operands: Operands,
    /// The length of its buffers.
    pub(crate) length: u64,
}

/// What a request's buffers are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::abstractions::rdma) enum Usage {
    /// They are copied as the request is posted.
    Inline,
    Read,
    Written,
}

/// A request, but for the bytes of its list or inline data.
pub(in crate::abstractions::rdma) struct Request<T> {
    pub(in crate::abstractions::rdma) wr_id: u64,
    pub(in crate::abstractions::rdma) work: T,
    pub(in crate::abstractions::rdma) usage: Usage,
    /// The length of its buffers.
    pub(in crate::abstractions::rdma) length: u64,
    /// The pages that it registers.
    pub(in crate::abstractions::rdma) registers: Option<(Arc<FastPages>, Terms)>,
    /// The key that it invalidates here.
    pub(in crate::abstractions::rdma) invalidates: Option<u32>,
}

/// How large a request may be.
#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    pub(crate) max_sges: u32,
    pub(crate) max_inline: u32,
}

impl Limits {
    /// The most bytes of list or inline data.
    #[inline]
    pub(crate) fn stride(self) -> usize {
        (self.max_sges as usize)
            .saturating_mul(SGE_SIZE)
            .max(self.max_inline as usize)
    }
}

/// Requests, oldest first, each with the number of its bytes.
///
/// # Invariants
///
/// The bytes of a request are its inline data, or else the `ib_sge`s that a kernel consumer posted.
pub(super) struct Requests<T> {
    pub(super) fifo: Fifo<(Request<T>, usize)>,
    bytes: KVVec<u8>,
    limits: Limits,
}

impl<T> Default for Requests<T> {
    fn default() -> Self {
        Self {
            fifo: Fifo::default(),
            bytes: KVVec::new(),
            limits: Limits::default(),
        }
    }
}

impl<T> Requests<T> {
    pub(super) fn new(capacity: u32, limits: Limits) -> Result<Self> {
        let size = limits
            .stride()
            .checked_mul(capacity as usize)
            .ok_or(ENOMEM)?;
        let bytes = KVVec::from_elem(0, size, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        Ok(Self {
            fifo: Fifo::new(capacity)?,
            bytes,
            limits,
        })
    }

    /// Where the first `size` bytes are of the request that has `older` ones before it.
    fn place(&self, older: usize, size: usize) -> Option<Range<usize>> {
        let stride = self.limits.stride();
        let start = self.fifo.slot(older)?.checked_mul(stride)?;
        (size <= stride).then_some(start..start.checked_add(size)?)
    }

    /// Moves the oldest request to the back of `other`, if that has room.
    pub(super) fn move_to(&mut self, other: &mut Self) -> Option<()> {
        let &(_, size) = self.fifo.get(0)?;
        let (from, to) = (self.place(0, size)?, other.place(other.fifo.len(), size)?);
        other
            .bytes
            .get_mut(to)?
            .copy_from_slice(self.bytes.get(from)?);
        other.fifo.push(self.fifo.pop()?)
    }

    /// The buffers of the request that has `older` ones before it.
    pub(super) fn buffers(&self, older: usize) -> Option<Buffers<'_>> {
        let (request, size) = self.fifo.get(older)?;
        let bytes = self.bytes.get(self.place(older, *size)?)?;
        // INVARIANT: The request stays, uncompleted, for as long as `self` is borrowed.
        Some(Buffers {
            bytes,
            usage: request.usage,
        })
    }
}

/// The buffers of a request, in order.
///
/// # Invariants
///
/// `bytes` are inline data if `usage` says so, or else `ib_sge`s of a kernel consumer's request for
/// that usage. The request does not complete during `'a`.
pub(crate) struct Buffers<'a> {
    bytes: &'a [u8],
    usage: Usage,
}

/// # Safety
///
/// The address of `sge` must be a kernel consumer's DMA address of memory that it lends for `'a`,
/// also for writing if `writable`.
unsafe fn lent<'a>(sge: &bindings::ib_sge, writable: bool) -> Span<'a> {
    let start = ptr::with_exposed_provenance_mut(sge.addr as usize);
    // SAFETY: By the caller's promise. Without a DMA device such an address is a pointer.
    unsafe { Span::new(start, sge.length as usize, writable) }
}

impl<'a> Iterator for Buffers<'a> {
    type Item = Sge<'a>;

    #[inline]
    fn next(&mut self) -> Option<Sge<'a>> {
        if self.usage == Usage::Inline {
            let data = mem::take(&mut self.bytes);
            return (!data.is_empty()).then(|| Sge::Direct(Span::of(data)));
        }
        let (bytes, rest) = self.bytes.split_first_chunk::<SGE_SIZE>()?;
        self.bytes = rest;
        // SAFETY: Any bytes are an `ib_sge`.
        let sge = unsafe { bytes.as_ptr().cast::<bindings::ib_sge>().read_unaligned() };
        Some(match sge.lkey {
            // SAFETY: By the invariant.
            DMA_KEY => Sge::Direct(unsafe { lent(&sge, self.usage == Usage::Written) }),
            key => Sge::Keyed {
                address: sge.addr,
                length: sge.length,
                key,
            },
        })
    }
}

/// Requests that no driver has taken yet. Works in any context.
#[pin_data]
pub(crate) struct Posted<T> {
    #[pin]
    pub(super) requests: SpinLockIrq<Requests<T>>,
    /// Sends that have been taken, and keep their places until they complete.
    pub(super) in_progress: Atomic<u32>,
}

impl<T: Unpin> Posted<T> {
    pub(in crate::abstractions::rdma) fn new() -> Result<Arc<Self>> {
        let posted = pin_init!(Self {
            requests <- new_spinlock_irq!(Requests::default()),
            in_progress: Atomic::new(0),
        });
        Arc::pin_init(posted, GFP_KERNEL_ACCOUNT)
    }

    /// How many there are, and how many there can be.
    pub(crate) fn len_and_capacity(&self) -> (u32, u32) {
        let requests = self.requests.lock();
        // CAST: The capacity was a `u32`.
        (requests.fifo.len() as u32, requests.fifo.capacity() as u32)
    }

    /// Gives it room for `capacity` requests, unless those that it has would not fit. Sleeps.
    pub(crate) fn resize(&self, capacity: u32, limits: Limits) -> Result {
        let mut new = Requests::new(capacity, limits)?;
        let mut old = self.requests.lock();
        if old.fifo.len() > capacity as usize || old.limits.stride() > limits.stride() {
            return Err(EINVAL);
        }
        while old.move_to(&mut new).is_some() {}
        mem::swap(&mut *old, &mut new);
        Ok(())
    }

    /// Adds a request.
    ///
    /// # Safety
    ///
    /// A kernel consumer must be posting `request` with the list `sges`, for its `usage`.
    pub(in crate::abstractions::rdma) unsafe fn post(
        &self,
        request: Request<T>,
        sges: &[bindings::ib_sge],
    ) -> Result {
        let mut requests = self.requests.lock();
        let (limits, len) = (requests.limits, requests.fifo.len());
        if len.saturating_add(self.in_progress.load(Relaxed) as usize) >= requests.fifo.capacity() {
            return Err(ENOMEM);
        }
        let size = match request.usage {
            Usage::Inline if request.length <= limits.max_inline.into() => request.length as usize,
            Usage::Read | Usage::Written if sges.len() <= limits.max_sges as usize => {
                size_of_val(sges)
            }
            _ => return Err(EINVAL),
        };
        let place = requests.place(len, size).ok_or(EINVAL)?;
        let mut room = requests.bytes.get_mut(place).ok_or(EINVAL)?;
        if request.usage == Usage::Inline {
            for sge in sges {
                // SAFETY: The addresses of inline data are pointers, whatever their keys.
                let count = unsafe { lent(sge, false) }.read(room);
                room = room.get_mut(count..).ok_or(EINVAL)?;
            }
        } else {
            // SAFETY: An `ib_sge` has no padding, and `size` is that of the list.
            room.copy_from_slice(unsafe { slice::from_raw_parts(sges.as_ptr().cast(), size) });
        }
        requests.fifo.push((request, size)).ok_or(ENOMEM)
    }
}
