// SPDX-License-Identifier: GPL-2.0

//! Socket buffers, and reading the UDP datagrams in one.

use super::{
    InterfaceId,
    NamespaceId, //
};
use crate::abstractions::{
    bindings,
    compat::errno::EMSGSIZE, //
};
use core::{
    mem::ManuallyDrop,
    net::IpAddr,
    ptr::{
        self,
        NonNull, //
    },
    slice,
};
use kernel::prelude::*;

/// A `struct sk_buff`.
///
/// # Invariants
///
/// This value is the buffer's only user, though its data may be shared with clones.
pub(super) struct SkBuff(NonNull<bindings::sk_buff>);

// SAFETY: A buffer with one user may be used and freed on any thread.
unsafe impl Send for SkBuff {}

impl SkBuff {
    /// # Safety
    ///
    /// The caller must own `raw`, and gives it up.
    pub(super) unsafe fn from_raw(raw: NonNull<bindings::sk_buff>) -> Self {
        Self(raw)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::sk_buff {
        self.0.as_ptr()
    }

    pub(super) fn into_raw(self) -> *mut bindings::sk_buff {
        ManuallyDrop::new(self).as_raw()
    }
}

impl Drop for SkBuff {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::consume_skb(self.as_raw()) };
    }
}

/// The way by which packets came in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ingress {
    /// The namespace in which they arrived.
    pub(crate) namespace: NamespaceId,
    /// The index of the interface on which they did: the uppermost, such as a bond or a VRF.
    pub(crate) interface: i32,
    /// The index of the interface that handed them to IP, which differs in a VRF.
    pub(crate) ip_interface: i32,
    /// The [link](super::NetDevice::link) of that interface.
    pub(crate) link: InterfaceId,
    /// They were sent in this namespace, and have crossed no link.
    pub(crate) is_looped: bool,
}

/// What a [`Datagrams`] keeps in the buffer's control block.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) ingress: Ingress,
    pub(super) is_local: bool,
}

static_assert!(size_of::<Origin>() <= 48);

/// The payloads of one or more UDP datagrams of one flow, with the headers of the first. All are
/// equally long, but for the last, which may be shorter.
///
/// # Invariants
///
/// The buffer is on no list. Its data begins at the UDP payload, its IP and UDP headers lie in its
/// head before that, and its control block holds an [`Origin`].
pub(crate) struct Datagrams(SkBuff);

impl Datagrams {
    /// # Safety
    ///
    /// But for the control block, `skb` must meet the type's invariants.
    pub(super) unsafe fn new(skb: SkBuff, origin: Origin) -> Self {
        // SAFETY: The control block belongs to the buffer's owner, and is large enough.
        unsafe {
            (&raw mut (*skb.as_raw()).cb)
                .cast::<Origin>()
                .write_unaligned(origin)
        };
        Self(skb)
    }

    fn origin(&self) -> Origin {
        // SAFETY: By the invariant.
        unsafe {
            (&raw const (*self.0.as_raw()).cb)
                .cast::<Origin>()
                .read_unaligned()
        }
    }

    /// The way by which they came in.
    pub(crate) fn ingress(&self) -> Ingress {
        self.origin().ingress
    }

    /// Whether they were turned round before they reached the network stack.
    pub(crate) fn is_local(&self) -> bool {
        self.origin().is_local
    }

    /// Whether their memory is from the reserves, which only what helps to free memory may use.
    pub(crate) fn is_from_reserve(&self) -> bool {
        // SAFETY: The buffer is valid.
        unsafe { bindings::skb_pfmemalloc(self.0.as_raw()) }
    }

    /// Whether GRO may have let them pass earlier packets of their flow. It merges only those with
    /// a UDP checksum, and hands on at once, ahead of those, one that Ethernet has padded.
    pub(crate) fn may_have_overtaken(&self) -> bool {
        const LEAST_ETHERNET_PAYLOAD: usize = 46;
        let headers = self.headers();
        headers.len().saturating_add(self.len()) < LEAST_ETHERNET_PAYLOAD
            && !self.ingress().is_looped
            && headers.last_chunk() != Some(&[0; 2])
    }

    /// The IP and UDP headers of the first datagram. Their length fields may be those of the whole.
    pub(crate) fn headers(&self) -> &[u8] {
        let skb = self.0.as_raw();
        // SAFETY: By the invariant these bytes are in the head, which nobody writes while it is
        // shared with us.
        unsafe {
            let start = bindings::skb_network_header(skb);
            slice::from_raw_parts(start, (*skb).data.addr().saturating_sub(start.addr()))
        }
    }

    /// The IP address that they were sent to.
    pub(crate) fn destination(&self) -> Option<IpAddr> {
        let headers = self.headers();
        match headers.first()? >> 4 {
            4 => headers
                .get(16..)?
                .first_chunk::<4>()
                .map(|&bytes| bytes.into()),
            _ => headers
                .get(24..)?
                .first_chunk::<16>()
                .map(|&bytes| bytes.into()),
        }
    }

    /// The length of all payloads but the last.
    fn step(&self) -> usize {
        // SAFETY: The buffer is valid.
        match unsafe { (*bindings::skb_shinfo(self.0.as_raw())).gso_size } {
            0 => self.len().max(1),
            size => size.into(),
        }
    }

    /// The number of datagrams.
    pub(crate) fn count(&self) -> usize {
        self.len().div_ceil(self.step()).max(1)
    }

    /// The length of all payloads together.
    pub(crate) fn len(&self) -> usize {
        // SAFETY: The buffer is valid.
        unsafe { (*self.0.as_raw()).len as usize }
    }

    /// The first byte of the first payload, if it can be read in place.
    pub(crate) fn first_byte(&self) -> Option<u8> {
        self.reader().piece_from(0)?.first().copied()
    }

    /// Walks the payloads.
    pub(crate) fn reader(&self) -> Reader<'_> {
        let skb = self.0.as_raw();
        // SAFETY: The buffer is valid. Its head, and its list of fragments, stay as they are while
        // we own it. Fragments that someone else may still write are never borrowed.
        let (head, fragments) = unsafe {
            let info = bindings::skb_shinfo(skb);
            let head_length = (*skb).len.saturating_sub((*skb).data_len) as usize;
            let count = if bindings::skb_has_shared_frag(skb) {
                0
            } else {
                (*info).nr_frags
            };
            (
                slice::from_raw_parts((*skb).data, head_length),
                slice::from_raw_parts((&raw const (*info).frags).cast(), count.into()),
            )
        };
        Reader {
            datagrams: self,
            step: self.step(),
            next: Some(0),
            piece: head,
            piece_offset: 0,
            fragments,
        }
    }
}

/// Walks the payloads of a [`Datagrams`], in place wherever one is contiguous.
pub(crate) struct Reader<'a> {
    datagrams: &'a Datagrams,
    step: usize,
    next: Option<usize>,
    /// The head, or the fragment last visited, and where it begins.
    piece: &'a [u8],
    piece_offset: usize,
    /// The fragments after it.
    fragments: &'a [bindings::skb_frag_t],
}

impl<'a> Reader<'a> {
    /// The next payload. It is an error if it is scattered and does not fit into `scratch`.
    pub(crate) fn next<'b>(&mut self, scratch: &'b mut [u8]) -> Option<Result<&'b [u8]>>
    where
        'a: 'b,
    {
        let start = self.next?;
        let end = start.saturating_add(self.step).min(self.datagrams.len());
        self.next = (end < self.datagrams.len()).then_some(end);
        let length = end.saturating_sub(start);

        if let Some(payload) = self.piece_from(start).and_then(|piece| piece.get(..length)) {
            return Some(Ok(payload));
        }
        let Some(copy) = scratch.get_mut(..length) else {
            return Some(Err(EMSGSIZE.into()));
        };
        let skb = self.datagrams.0.as_raw();
        // SAFETY: `copy` has room for `length` bytes; the function checks the range.
        // CAST: Both numbers are within the length of a buffer.
        let outcome = unsafe {
            bindings::skb_copy_bits(
                skb,
                start as c_int,
                copy.as_mut_ptr().cast(),
                length as c_int,
            )
        };
        Some(kernel::error::to_result(outcome).map(|()| &*copy))
    }

    /// The contiguous bytes from `offset` on. Offsets must not decrease from call to call.
    fn piece_from(&mut self, offset: usize) -> Option<&'a [u8]> {
        loop {
            let skip = offset.checked_sub(self.piece_offset)?;
            if skip < self.piece.len() {
                return self.piece.get(skip..);
            }
            let (fragment, rest) = self.fragments.split_first()?;
            // SAFETY: The fragment is valid. The result is null for memory that is not mapped.
            let start = unsafe { bindings::skb_frag_address_safe(fragment) }.cast::<u8>();
            if start.is_null() {
                return None;
            }
            self.piece_offset = self.piece_offset.saturating_add(self.piece.len());
            // SAFETY: Without high memory a fragment is contiguous. The buffer holds its pages,
            // and `reader` made sure that nobody writes them.
            self.piece = unsafe { slice::from_raw_parts(start, fragment.len as usize) };
            self.fragments = rest;
        }
    }
}

/// A queue of [`Datagrams`], linked through the buffers themselves.
///
/// # Invariants
///
/// The queue owns the buffers from `first` to `last`, each a `Datagrams` but for its link. Both
/// are null if there is none.
pub(crate) struct DatagramsQueue {
    first: *mut bindings::sk_buff,
    last: *mut bindings::sk_buff,
    memory: usize,
}

// SAFETY: `Datagrams` is `Send`.
unsafe impl Send for DatagramsQueue {}

impl DatagramsQueue {
    /// Creates an empty queue.
    pub(crate) const fn new() -> Self {
        Self {
            first: ptr::null_mut(),
            last: ptr::null_mut(),
            memory: 0,
        }
    }

    /// The bytes of memory that the queue ties up.
    pub(crate) fn memory(&self) -> usize {
        self.memory
    }

    /// Adds to the back.
    pub(crate) fn push(&mut self, datagrams: Datagrams) {
        let skb = datagrams.0.into_raw();
        // SAFETY: We own `skb`, and by the invariant `last` too.
        unsafe {
            self.memory = self.memory.saturating_add((*skb).truesize as usize);
            bindings::skb_set_next(skb, ptr::null_mut());
            if self.last.is_null() {
                self.first = skb;
            } else {
                bindings::skb_set_next(self.last, skb);
            }
        }
        self.last = skb;
    }

    /// Takes from the front.
    pub(crate) fn pop(&mut self) -> Option<Datagrams> {
        let skb = NonNull::new(self.first)?;
        // SAFETY: By the invariant we own the buffer, and pass it on once it is unlinked.
        let datagrams = unsafe {
            self.memory = self
                .memory
                .saturating_sub((*skb.as_ptr()).truesize as usize);
            self.first = bindings::skb_next(skb.as_ptr());
            bindings::skb_set_next(skb.as_ptr(), ptr::null_mut());
            Datagrams(SkBuff::from_raw(skb))
        };
        if self.first.is_null() {
            self.last = ptr::null_mut();
        }
        Some(datagrams)
    }
}

impl Drop for DatagramsQueue {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
