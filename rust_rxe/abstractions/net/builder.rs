// SPDX-License-Identifier: GPL-2.0

//! Builds a batch of UDP datagrams that crosses the IP stack as one buffer.

use super::{
    skbuff::SkBuff,
    to_be32,
    to_in6_addr,
    Datagrams,
    Flow,
    UDP_HEADER_SIZE, //
};
use crate::abstractions::bindings;
use core::{
    net::IpAddr,
    ptr::{
        self,
        NonNull, //
    },
    slice, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

const UDP_CHECKSUM_OFFSET: u16 = 6;

/// The size of a block of payload pages, where memory is not too fragmented for it.
pub(crate) const BLOCK_SIZE: usize = 32 * 1024;

/// How many blocks a pool keeps for reuse.
const POOL_BLOCKS: usize = 16;

/// The most payload that fits under IPv4's 16-bit length, with room for any link header.
const MAX_PAYLOAD: usize = 65_280;

/// Contiguous pages, zeroed when they were allocated.
///
/// # Invariants
///
/// This value owns a reference to the compound `page`, whose `size` bytes begin at `start`.
/// Nobody else uses the bytes from `used` on.
struct Block {
    page: NonNull<bindings::page>,
    start: *mut u8,
    size: usize,
    used: usize,
}

// SAFETY: Any thread may drop a page reference.
unsafe impl Send for Block {}

impl Block {
    fn allocate(size: usize, flags: bindings::gfp_t) -> Option<Self> {
        let pages = size.div_ceil(PAGE_SIZE).checked_next_power_of_two()?;
        let flags = flags | bindings::RXE_CONST_GFP_PACKET_PAGES;
        // SAFETY: The function has no requirements.
        let page = NonNull::new(unsafe { bindings::alloc_pages(flags, pages.trailing_zeros()) })?;
        Some(Self {
            page,
            // SAFETY: The page is ours, and not high memory.
            start: unsafe { bindings::page_address(page.as_ptr()) }.cast(),
            size: pages.saturating_mul(PAGE_SIZE),
            used: 0,
        })
    }

    fn has_room(&self, length: usize) -> bool {
        self.size.saturating_sub(self.used) >= length
    }

    fn is_from_reserve(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { bindings::page_is_pfmemalloc(self.page.as_ptr()) }
    }

    /// Empties the block if every buffer that pointed into it is gone.
    fn reclaim(&mut self) -> bool {
        // SAFETY: By the invariant.
        let unshared = unsafe { bindings::page_ref_count(self.page.as_ptr()) } == 1;
        if unshared {
            // INVARIANT: There is no other user. Their last reads came before their release of the
            // page, and our writes depend on having seen it.
            self.used = 0;
        }
        unshared
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::put_page(self.page.as_ptr()) };
    }
}

/// Memory for payloads. It reuses its pages once the network has let go of them, which spares the
/// allocator, and the zeroing of each new page. It keeps no page from the reserves.
#[derive(Default)]
pub(crate) struct PagePool {
    blocks: [Option<Block>; POOL_BLOCKS],
    current: usize,
    next_victim: usize,
}

impl PagePool {
    fn current(&mut self) -> Option<&mut Block> {
        self.blocks.get_mut(self.current)?.as_mut()
    }

    /// Lets go of the current block if it is from the reserves. No other can be.
    fn return_reserve(&mut self) {
        if let Some(block) = self.blocks.get_mut(self.current) {
            block.take_if(|block| block.is_from_reserve());
        }
    }

    /// Makes a block with room for `length` bytes the current one.
    fn advance(&mut self, length: usize, flags: bindings::gfp_t) -> Option<()> {
        self.return_reserve();
        // The first free block is the likeliest to be in the cache.
        let is_free = |block: &mut Block| block.reclaim() && block.has_room(length);
        let free = self
            .blocks
            .iter_mut()
            .position(|block| block.as_mut().is_some_and(is_free));
        if let Some(index) = free {
            self.current = index;
            return Some(());
        }
        let block = Block::allocate(BLOCK_SIZE.max(length), bindings::RXE_CONST_GFP_PACKET)
            .or_else(|| Block::allocate(length, flags))?;
        self.current = self.next_victim;
        self.next_victim = self.next_victim.wrapping_add(1) % POOL_BLOCKS;
        *self.blocks.get_mut(self.current)? = Some(block);
        Some(())
    }
}

/// The batch under construction.
struct Open {
    skb: SkBuff,
    /// The length of the first payload, which all but the last must have.
    step: usize,
    count: u16,
    length: usize,
    /// The payloads at the end of the pool's current block that `skb` does not point to yet.
    unattached: usize,
    fragments: u32,
    ended: bool,
}

/// Gathers payloads into batches. Does not sleep.
///
/// # Invariants
///
/// If `open.unattached` is not zero, the pool has a current block, and that many bytes before its
/// `used` mark are payloads. `open.fragments` counts the buffer's fragments, those bytes included,
/// and is at most `MAX_SKB_FRAGS`. The buffer's head is empty, with room for `MAX_HEADERS`.
pub(crate) struct Builder<'a> {
    pool: &'a mut PagePool,
    open: Option<Open>,
    flags: bindings::gfp_t,
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        self.pool.return_reserve();
    }
}

impl<'a> Builder<'a> {
    const MAX_HEADERS: usize = 40 + UDP_HEADER_SIZE;

    /// Creates a builder with an empty batch. Only a sender that helps to free memory
    /// `may_use_reserves`.
    pub(crate) fn new(pool: &'a mut PagePool, may_use_reserves: bool) -> Self {
        let flags = if may_use_reserves {
            bindings::RXE_CONST_GFP_RESERVE_PACKET
        } else {
            bindings::RXE_CONST_GFP_PACKET
        };
        Self {
            pool,
            open: None,
            flags,
        }
    }

    /// The number of payloads in the batch.
    pub(crate) fn count(&self) -> u16 {
        self.open.as_ref().map_or(0, |open| open.count)
    }

    /// How many payloads of `length` bytes can join the batch.
    #[inline]
    pub(crate) fn room(&self, length: usize) -> usize {
        const MAX_COUNT: usize = bindings::RXE_CONST_UDP_MAX_SEGMENTS as usize;
        let (used, count) = match &self.open {
            None => (0, MAX_COUNT),
            Some(open) if open.ended || open.fragments >= bindings::RXE_CONST_MAX_SKB_FRAGS => {
                return 0
            }
            Some(open) if length == open.step => {
                (open.length, MAX_COUNT.saturating_sub(open.count.into()))
            }
            Some(open) => (
                open.length,
                (length < open.step && usize::from(open.count) < MAX_COUNT).into(),
            ),
        };
        let fitting = MAX_PAYLOAD.saturating_sub(used).checked_div(length);
        fitting.unwrap_or(0).min(count)
    }

    /// Adds up to `count` payloads of `length` bytes. `fill` gets room for at least one, back to
    /// back, and returns how many it has written. Returns that number, or `None` if the batch has
    /// no room or memory is short.
    #[inline]
    pub(crate) fn append<E>(
        &mut self,
        length: usize,
        count: usize,
        fill: impl FnOnce(&mut [u8]) -> core::result::Result<usize, E>,
    ) -> Option<core::result::Result<usize, E>> {
        let count = self.room(length).min(count);
        if count == 0 {
            return None;
        }
        if !self
            .pool
            .current()
            .is_some_and(|block| block.has_room(length))
        {
            self.attach();
            self.pool.advance(length, self.flags)?;
        }
        let block = self.pool.current()?;
        let count = count.min(block.size.checked_sub(block.used)?.checked_div(length)?);
        // SAFETY: The block has room, and by its invariant those bytes are initialised and ours.
        let room = unsafe {
            slice::from_raw_parts_mut(block.start.add(block.used), count.wrapping_mul(length))
        };
        let count = match fill(room) {
            Ok(filled @ 1..) => filled.min(count),
            other => return Some(other),
        };

        let open = match &mut self.open {
            Some(open) => open,
            none => none.insert(Self::open(length, self.flags)?),
        };
        // None of these sums exceeds a block or a batch.
        let bytes = count.wrapping_mul(length);
        block.used = block.used.wrapping_add(bytes);
        // INVARIANT: `room` left room for one more fragment.
        open.fragments = open.fragments.wrapping_add((open.unattached == 0).into());
        open.unattached = open.unattached.wrapping_add(bytes);
        open.length = open.length.wrapping_add(bytes);
        open.count = open.count.wrapping_add(count as u16);
        open.ended = length < open.step;
        Some(Ok(count))
    }

    fn open(step: usize, flags: bindings::gfp_t) -> Option<Open> {
        const HEADROOM: u32 = bindings::RXE_CONST_LL_MAX_HEADER;
        const SIZE: u32 = HEADROOM + Builder::MAX_HEADERS as u32;
        // SAFETY: The function has no requirements.
        let skb = unsafe { bindings::alloc_skb(SIZE, flags) };
        let skb = NonNull::new(skb)?;
        // SAFETY: The buffer is new, ours, and larger than the headroom.
        let skb = unsafe {
            bindings::skb_reserve(skb.as_ptr(), HEADROOM as c_int);
            SkBuff::from_raw(skb)
        };
        Some(Open {
            skb,
            step,
            count: 0,
            length: 0,
            unattached: 0,
            fragments: 0,
            ended: false,
        })
    }

    /// Makes the payloads in the current block a fragment of the buffer.
    fn attach(&mut self) {
        let (Some(open), Some(block)) = (&mut self.open, self.pool.current()) else {
            return;
        };
        let size = core::mem::take(&mut open.unattached);
        if size == 0 {
            return;
        }
        // CAST: All three are bounded by the size of a block.
        let index = open.fragments.saturating_sub(1) as c_int;
        let (offset, size) = (block.used.saturating_sub(size) as c_int, size as c_int);
        // SAFETY: By the invariant this is the next fragment, and there is room for it. It takes
        // the new reference to the page.
        unsafe {
            let page = block.page.as_ptr();
            bindings::get_page(page);
            bindings::skb_add_rx_frag(open.skb.as_raw(), index, page, offset, size, size as u32);
        }
    }

    /// Ends the batch. `emit` is given the length of all payloads, and room for the IP and UDP
    /// headers of `flow`, which it must write as if they were one datagram, with no checksum.
    ///
    /// A batch of several needs UDP checksums, and gets them; a single one only if `checksum`.
    pub(crate) fn finish(
        &mut self,
        flow: &Flow,
        checksum: bool,
        emit: impl FnOnce(usize, &mut [u8]),
    ) -> Option<Outgoing> {
        self.attach();
        let open = self.open.take()?;
        // CAST: `room` keeps the length under 64 KiB.
        let udp_length = open.length.saturating_add(UDP_HEADER_SIZE) as c_int;
        let (ip_size, protocol, pseudo_sum) = match (flow.source, flow.destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                // SAFETY: The function only computes a number.
                let sum =
                    unsafe { bindings::udp_v4_check(udp_length, to_be32(from), to_be32(to), 0) };
                (20u16, bindings::ETH_P_IP as u16, sum)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let (from, to) = (to_in6_addr(from), to_in6_addr(to));
                // SAFETY: The function only reads the two addresses.
                let sum = unsafe { bindings::udp_v6_check(udp_length, &from, &to, 0) };
                (40, bindings::ETH_P_IPV6 as u16, sum)
            }
            _ => return None,
        };
        let size = usize::from(ip_size).saturating_add(UDP_HEADER_SIZE);
        let mut storage = [0; Self::MAX_HEADERS];
        let headers = storage.get_mut(..size)?;
        emit(open.length, headers);
        if !is_plain_udp(headers, flow.source.is_ipv4()) {
            return None;
        }
        let checksum = checksum || open.count > 1;
        if checksum {
            *headers.last_chunk_mut()? = (!pseudo_sum).to_ne_bytes();
        }

        let skb = open.skb.as_raw();
        // SAFETY: We own the buffer, and by the invariant its head is empty and has room. The
        // checksum field is the last of the UDP header. `room` bounds the step and the count.
        unsafe {
            // `skb_put` refuses a buffer that has fragments, so they are left out of its lengths.
            let (length, data_length) = ((*skb).len, core::mem::take(&mut (*skb).data_len));
            (*skb).len = 0;
            let head = bindings::skb_put(skb, size as u32).cast();
            (*skb).len = length.saturating_add(size as u32);
            (*skb).data_len = data_length;
            ptr::copy_nonoverlapping(headers.as_ptr(), head, size);

            bindings::skb_reset_network_header(skb);
            bindings::skb_set_transport_header(skb, ip_size.into());
            bindings::skb_set_protocol(skb, protocol.to_be());
            bindings::skb_set_priority(skb, bindings::rt_tos2priority(flow.traffic_class).into());
            if checksum {
                bindings::skb_partial_csum_set(skb, ip_size, UDP_CHECKSUM_OFFSET);
            }
            if open.count > 1 {
                let info = bindings::skb_shinfo(skb);
                (*info).gso_type = bindings::SKB_GSO_UDP_L4 as u32;
                (*info).gso_size = open.step as u16;
                (*info).gso_segs = open.count;
            }
        }
        Some(Outgoing {
            skb: open.skb,
            header_size: size as u32,
            is_ipv6: flow.source.is_ipv6(),
            count: open.count,
            length: open.length,
            is_charged: false,
        })
    }
}

/// Whether UDP follows the IP header at once, in a packet that is no fragment. The stack trusts that.
fn is_plain_udp(headers: &[u8], is_ipv4: bool) -> bool {
    const UDP: u8 = bindings::IPPROTO_UDP as u8;
    const DONT_FRAGMENT: u8 = 0x40;
    match *headers {
        [0x45, _, _, _, _, _, 0 | DONT_FRAGMENT, 0, _, UDP, ..] => is_ipv4,
        [0x60..=0x6f, _, _, _, _, _, UDP, ..] => !is_ipv4,
        _ => false,
    }
}

/// A finished batch.
///
/// # Invariants
///
/// The head of `skb` holds just the IP and UDP headers, `header_size` bytes, of the family that
/// `is_ipv6` names. The buffer has no route, and is marked for segmentation if `count` is over 1.
/// It has an owner only if it `is_charged`.
pub(crate) struct Outgoing {
    pub(super) skb: SkBuff,
    header_size: u32,
    pub(super) is_ipv6: bool,
    pub(super) count: u16,
    length: usize,
    pub(super) is_charged: bool,
}

impl Outgoing {
    /// The number of datagrams.
    pub(crate) fn count(&self) -> u16 {
        self.count
    }

    /// The length of all payloads together.
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Turns the batch round, as if it had arrived.
    pub(crate) fn into_received(self) -> Datagrams {
        // SAFETY: We own the buffer. By the invariant, pulling the headers leaves the payloads.
        unsafe {
            bindings::__skb_pull(self.skb.as_raw(), self.header_size);
            Datagrams::new(self.skb)
        }
    }
}
