// SPDX-License-Identifier: GPL-2.0

//! Splits a copy so that another CPU can poll on its end.
//!
//! `memcpy` stores in any order, and may store a byte twice, which would undo a poller's clearing
//! of its flag. So it gets all but the last word. `tools/ordering` compiles this file too.

use crate::abstractions::barrier::smp_wmb;

/// How many bytes at the end of a copy can be polled.
const WORD: usize = size_of::<u64>();

/// A step of a copy. An integer is to be stored by one instruction.
pub(super) enum Store<'a> {
    Bulk(&'a [u8]),
    U8(u8),
    U16(u16),
    U32(u32),
    U64(u64),
}

/// Has `store` copy `data` to `address`. It is given each byte once, with the offset of the step in
/// `data`. An integer is aligned at `address` plus its offset.
#[inline(always)]
pub(super) fn copy(address: usize, data: &[u8], mut store: impl FnMut(usize, Store<'_>)) {
    let (bulk, mut rest) = data.split_at(data.len().saturating_sub(WORD));
    store(0, Store::Bulk(bulk));
    loop {
        let offset = data.len().wrapping_sub(rest.len());
        // The widest that fits, so that no aligned flag is torn.
        let (step, after) = match (address.wrapping_add(offset).trailing_zeros(), rest) {
            (3.., &[a, b, c, d, e, f, g, h, ref after @ ..]) => (
                Store::U64(u64::from_ne_bytes([a, b, c, d, e, f, g, h])),
                after,
            ),
            (2.., &[a, b, c, d, ref after @ ..]) => {
                (Store::U32(u32::from_ne_bytes([a, b, c, d])), after)
            }
            (1.., &[a, b, ref after @ ..]) => (Store::U16(u16::from_ne_bytes([a, b])), after),
            (_, &[a, ref after @ ..]) => (Store::U8(a), after),
            (_, []) => return,
        };
        smp_wmb();
        store(offset, step);
        rest = after;
    }
}
