// SPDX-License-Identifier: GPL-2.0

//! Copies to and from memory that others write. Before 7.3 there is no `kernel::io::SysMem`.

/// Copies `count` bytes. Unlike `ptr::copy_nonoverlapping`, C's `memcpy` counts as volatile in the
/// kernel's memory model, so a racing writer can only make the copy a mix of old and new bytes.
///
/// # Safety
///
/// `from` must be valid for reading `count` bytes, and `to` for writing them. They must not overlap.
#[inline]
pub(in crate::abstractions) unsafe fn copy(from: *const u8, to: *mut u8, count: usize) {
    // SAFETY: By the caller's promise.
    unsafe { kernel::bindings::memcpy(to.cast(), from.cast(), count) };
    // The compiler knows `memcpy`, and could serve later reads of the copy from the original.
    // SAFETY: There is no instruction.
    unsafe { core::arch::asm!("/* {} */", in(reg) to, options(nostack, preserves_flags)) };
}
