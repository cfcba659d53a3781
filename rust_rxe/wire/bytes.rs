// SPDX-License-Identifier: GPL-2.0

//! Cursors over big-endian fields, which cannot run past the end of their slice.

use core::mem;

/// Takes fields off the front of a slice. Each method gives `None` at its end.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl Reader<'_> {
    #[inline]
    pub(super) fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    #[inline]
    pub(super) fn u16(&mut self) -> Option<u16> {
        self.bytes().map(u16::from_be_bytes)
    }

    #[inline]
    pub(super) fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    #[inline]
    pub(super) fn u64(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_be_bytes)
    }

    /// A byte, and the 24-bit number that shares its word.
    #[inline]
    pub(super) fn u8_u24(&mut self) -> Option<(u8, u32)> {
        let [high, a, b, c] = self.bytes()?;
        Some((high, u32::from_be_bytes([0, a, b, c])))
    }
}

/// Appends fields to a slice, up to the first that does not fit.
pub(super) struct Writer<'a>(pub(super) &'a mut [u8]);

impl Writer<'_> {
    #[inline]
    pub(super) fn bytes<const N: usize>(&mut self, value: [u8; N]) {
        if let Some((field, rest)) = mem::take(&mut self.0).split_first_chunk_mut() {
            *field = value;
            self.0 = rest;
        }
    }

    #[inline]
    pub(super) fn u16(&mut self, value: u16) {
        self.bytes(value.to_be_bytes());
    }

    #[inline]
    pub(super) fn u32(&mut self, value: u32) {
        self.bytes(value.to_be_bytes());
    }

    #[inline]
    pub(super) fn words<const N: usize>(&mut self, values: [u32; N]) {
        let size = size_of::<[u32; N]>();
        if let Some((field, rest)) = mem::take(&mut self.0).split_at_mut_checked(size) {
            field.copy_from_slice(values.map(u32::to_be_bytes).as_flattened());
            self.0 = rest;
        }
    }

    #[inline]
    pub(super) fn u64(&mut self, value: u64) {
        self.bytes(value.to_be_bytes());
    }

    /// A byte, and the 24-bit number that shares its word.
    #[inline]
    pub(super) fn u8_u24(&mut self, high: u8, low: u32) {
        let [_, a, b, c] = low.to_be_bytes();
        self.bytes([high, a, b, c]);
    }
}
