// SPDX-License-Identifier: GPL-2.0

//! Socket buffers, and reading the UDP datagrams in one.

use super::{
    InterfaceId,
    NamespaceId, //
};
use crate::abstractions::bindings;
use core::{
    cell::Cell,
    marker::PhantomData,
    mem::ManuallyDrop,
    net::IpAddr,
    ops::Deref,
    ptr::{
        self,
        NonNull, //
    },
    slice, //
};
use kernel::ffi::c_int;

/// A `struct sk_buff`.
///
/// # Invariants
///
/// This value owns a reference to the buffer. Any other belongs to a [`Contents`], which only reads.
/// Its data may be shared with clones.
pub(super) struct SkBuff(NonNull<bindings::sk_buff>);

// SAFETY: A buffer may be used and freed on any thread.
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

/// The payloads of one or more UDP datagrams of one flow. All are equally long, but for the last,
/// which may be shorter.
///
/// # Invariants
///
/// The buffer's data begins at the first payload. Nobody changes its lengths, head or fragments.
pub(crate) struct Contents(SkBuff);

// SAFETY: Every method only reads what the invariant keeps unchanged.
unsafe impl Sync for Contents {}

impl Contents {
    /// The length of all payloads together.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        // SAFETY: The buffer is valid.
        unsafe { (*self.0.as_raw()).len as usize }
    }

    /// The bytes of memory that they tie up.
    #[inline]
    pub(crate) fn memory(&self) -> u32 {
        // SAFETY: The buffer is valid.
        unsafe { (*self.0.as_raw()).truesize }
    }

    /// Walks the payloads.
    #[inline]
    pub(crate) fn reader(&self) -> Reader<'_> {
        let skb = self.0.as_raw();
        // SAFETY: By the invariant.
        let (step, list) = unsafe {
            let info = bindings::skb_shinfo(skb);
            ((*info).gso_size, (*info).frag_list)
        };
        let mut reader = Reader {
            contents: self,
            step: if step == 0 { self.len() } else { step.into() },
            left: self.len(),
            piece: &[],
            fragments: &[],
            next: ptr::null(),
        };
        // SAFETY: By the invariant, for as long as `self` is borrowed.
        unsafe { reader.enter(skb, list) };
        reader
    }
}

/// Received datagrams, with the headers of the first.
///
/// # Invariants
///
/// The buffer is on no list, and its link and control block are this value's. Its IP and UDP headers
/// lie in its head, before its data.
pub(crate) struct Datagrams(Contents, PhantomData<Cell<()>>);

impl Deref for Datagrams {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.0
    }
}

impl Datagrams {
    /// # Safety
    ///
    /// `skb` must meet the invariants of this type and of [`Contents`].
    pub(super) unsafe fn new(skb: SkBuff) -> Self {
        Self(Contents(skb), PhantomData)
    }

    fn as_raw(&self) -> *mut bindings::sk_buff {
        self.0 .0.as_raw()
    }

    /// Keeps the payloads, where they are, for longer than `self`.
    pub(crate) fn keep(&self) -> Contents {
        // SAFETY: The buffer is valid, and the result owns the new reference.
        unsafe { bindings::skb_get(self.as_raw()) };
        Contents(SkBuff(self.0 .0 .0))
    }

    /// Another buffer with the same data, which can be queued by itself. Does not sleep.
    pub(crate) fn try_clone(&self) -> Option<Self> {
        // SAFETY: `Self` is not `Sync`, so nobody else touches the fields that cloning writes. A
        // clone is ours, and has the same headers and data.
        unsafe {
            let clone = bindings::skb_clone(self.as_raw(), bindings::RXE_CONST_GFP_CLONE);
            Some(Self::new(SkBuff::from_raw(NonNull::new(clone)?)))
        }
    }

    /// The IP and UDP headers of the first datagram. Their length fields may be those of the whole.
    pub(crate) fn headers(&self) -> &[u8] {
        let skb = self.as_raw();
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

    /// Whether their memory is from the reserves, which only what helps to free memory may use.
    pub(crate) fn is_from_reserve(&self) -> bool {
        // SAFETY: The buffer is valid.
        unsafe { bindings::skb_pfmemalloc(self.as_raw()) }
    }

    /// Whether GRO may have let them pass earlier packets of their flow. It merges only those with
    /// a UDP checksum, and hands on at once, ahead of those, one that Ethernet has padded.
    pub(crate) fn may_have_overtaken(&self, ingress: &Ingress) -> bool {
        const LEAST_ETHERNET_PAYLOAD: usize = 46;
        let headers = self.headers();
        headers.len().saturating_add(self.len()) < LEAST_ETHERNET_PAYLOAD
            && !ingress.is_looped
            && headers.last_chunk() != Some(&[0; 2])
    }
}

/// A place among the payloads of a [`Contents`].
///
/// # Invariants
///
/// `piece`, `fragments` and the list at `next` are, in that order, a prefix of the last `left` bytes
/// of `contents`. They last for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    contents: &'a Contents,
    step: usize,
    left: usize,
    piece: &'a [u8],
    fragments: &'a [bindings::skb_frag_t],
    next: *const bindings::sk_buff,
}

impl<'a> Reader<'a> {
    /// Goes on with the head of `skb`, then its fragments, and then the list at `next`.
    ///
    /// # Safety
    ///
    /// Those must come next in `contents`, unless `skb` is a member with a list of its own.
    #[inline]
    unsafe fn enter(&mut self, skb: *const bindings::sk_buff, next: *const bindings::sk_buff) {
        // SAFETY: The buffer is a part of `contents`, so its head and fragments stay as they are.
        // Fragments that are marked as writable by someone else are never borrowed.
        unsafe {
            let info = bindings::skb_shinfo(skb);
            let head_length = (*skb).len.saturating_sub((*skb).data_len) as usize;
            self.piece = slice::from_raw_parts((*skb).data, head_length);
            let is_nested = !(*info).frag_list.is_null() && !ptr::eq((*info).frag_list, next);
            (self.fragments, self.next) = if is_nested || bindings::skb_has_shared_frag(skb) {
                (&[][..], ptr::null())
            } else {
                let count = (*info).nr_frags.into();
                (
                    slice::from_raw_parts((&raw const (*info).frags).cast(), count),
                    next,
                )
            };
        }
    }

    /// Goes on from a piece that is used up, to the next that can be read in place.
    #[inline(never)]
    fn next_piece(&mut self) -> Option<()> {
        while self.piece.is_empty() {
            let Some((fragment, rest)) = self.fragments.split_first() else {
                let member = NonNull::new(self.next.cast_mut())?.as_ptr();
                // SAFETY: By the invariant.
                unsafe { self.enter(member, bindings::skb_next(member)) };
                continue;
            };
            // SAFETY: The fragment is valid. The result is null for memory that is not mapped.
            let start = unsafe { bindings::skb_frag_address_safe(fragment) }.cast::<u8>();
            if start.is_null() {
                (self.fragments, self.next) = (&[], ptr::null());
                return None;
            }
            // SAFETY: Without high memory a fragment is contiguous. The buffer holds its pages,
            // and `enter` made sure that nobody writes them, as far as the stack marks that.
            self.piece = unsafe { slice::from_raw_parts(start, fragment.len as usize) };
            self.fragments = rest;
        }
        Some(())
    }

    /// The length of the payload at this place. Past the last it is zero.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.step.min(self.left)
    }

    /// The number of payloads from this place on. An empty datagram has one.
    pub(crate) fn count(&self) -> usize {
        self.left.div_ceil(self.step.max(1)).max(1)
    }

    /// The first `length` bytes of the payload, if it has as many and they are contiguous.
    #[inline]
    pub(crate) fn in_place(&mut self, length: usize) -> Option<&'a [u8]> {
        if self.piece.is_empty() {
            self.next_piece()?;
        }
        self.piece.get(..length).filter(|_| length <= self.len())
    }

    /// The payloads of `length` bytes from this place on, as far as they lie back to back.
    #[inline]
    pub(crate) fn contiguous(&mut self, length: usize) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let is_there = length == self.step && self.in_place(length).is_some();
        let piece = if is_there { self.piece } else { &[] };
        piece.chunks_exact(length.max(1))
    }

    /// Fills `room` from the start of the payload, if that is long enough.
    pub(crate) fn copy<'b>(&self, room: &'b mut [u8]) -> Option<&'b [u8]> {
        let (skb, offset) = (
            self.contents.0.as_raw(),
            self.contents.len().checked_sub(self.left)?,
        );
        let length = Some(room.len()).filter(|&length| length <= self.len())?;
        // SAFETY: `room` has `length` bytes; the function checks the range.
        // CAST: Both numbers are within the length of a buffer.
        let outcome = unsafe {
            bindings::skb_copy_bits(
                skb,
                offset as c_int,
                room.as_mut_ptr().cast(),
                length as c_int,
            )
        };
        (outcome == 0).then_some(room)
    }

    /// Moves past `count` payloads.
    #[inline(always)]
    pub(crate) fn skip(&mut self, count: usize) {
        let mut bytes = self.step.saturating_mul(count).min(self.left);
        self.left = self.left.wrapping_sub(bytes);
        loop {
            if let Some(rest) = self.piece.get(bytes..) {
                self.piece = rest;
                return;
            }
            bytes = bytes.wrapping_sub(self.piece.len());
            self.piece = &[];
            if self.next_piece().is_none() {
                return;
            }
        }
    }
}

/// A queue of [`Datagrams`], each with a `T`, which allocates nothing.
///
/// # Invariants
///
/// The queue owns the buffers from `first` to `last`. Each is a `Datagrams` but for its link, and
/// has a `T` in its control block. Both are null if there is none.
pub(crate) struct DatagramsQueue<T: Copy> {
    first: *mut bindings::sk_buff,
    last: *mut bindings::sk_buff,
    notes: PhantomData<T>,
}

// SAFETY: `Datagrams` is `Send`.
unsafe impl<T: Copy + Send> Send for DatagramsQueue<T> {}

impl<T: Copy> Default for DatagramsQueue<T> {
    fn default() -> Self {
        Self {
            first: ptr::null_mut(),
            last: ptr::null_mut(),
            notes: PhantomData,
        }
    }
}

impl<T: Copy> DatagramsQueue<T> {
    /// Whether it holds nothing.
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_null()
    }

    fn link(datagrams: Datagrams, note: T, next: *mut bindings::sk_buff) -> *mut bindings::sk_buff {
        const { assert!(size_of::<T>() <= 48) };
        let skb = datagrams.0 .0.into_raw();
        // SAFETY: The link and the control block are ours, and that has 48 bytes.
        unsafe {
            (&raw mut (*skb).cb).cast::<T>().write_unaligned(note);
            bindings::skb_set_next(skb, next);
        }
        skb
    }

    /// Adds to the back.
    pub(crate) fn push_back(&mut self, datagrams: Datagrams, note: T) {
        let skb = Self::link(datagrams, note, ptr::null_mut());
        if self.last.is_null() {
            self.first = skb;
        } else {
            // SAFETY: By the invariant we own `last`.
            unsafe { bindings::skb_set_next(self.last, skb) };
        }
        self.last = skb;
    }

    /// Adds to the front.
    pub(crate) fn push_front(&mut self, datagrams: Datagrams, note: T) {
        self.first = Self::link(datagrams, note, self.first);
        if self.last.is_null() {
            self.last = self.first;
        }
    }

    /// Takes from the front.
    pub(crate) fn pop(&mut self) -> Option<(Datagrams, T)> {
        let skb = NonNull::new(self.first)?;
        if self.first == self.last {
            self.last = ptr::null_mut();
        }
        // SAFETY: By the invariant we own the buffer, and pass it on once it is unlinked.
        unsafe {
            self.first = bindings::skb_next(skb.as_ptr());
            bindings::skb_set_next(skb.as_ptr(), ptr::null_mut());
            let note = (&raw const (*skb.as_ptr()).cb).cast::<T>().read_unaligned();
            Some((Datagrams::new(SkBuff::from_raw(skb)), note))
        }
    }
}

impl<T: Copy> Drop for DatagramsQueue<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
