// SPDX-License-Identifier: GPL-2.0

//! Both sides of a send ring's `doorbell` word, by which the kernel spares a process system calls.
//!
//! The kernel sets the word only while it is bound to listen again. Each side stores, and then
//! loads what the other stores. So the process finds the word clear, or the kernel finds its WQEs.
//! The kernel never reads the word.
//!
//! In `caught_up` the process says whether it had emptied its CQ before its last post. That is a hint.

use super::word::Word;

/// The kernel will look at the ring without being asked.
const HUSHED: u32 = 1 << 31;
/// It waits for a batch, which is full at the producer's index in the low bits.
const BATCHING: u32 = 1 << 30;

/// Which doorbells the kernel can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hush {
    /// All: a pass is running or due, or the QP waits for something that will bring one.
    All,
    /// Those of the WQEs before this many, unless their poster is about to wait for them.
    Batch(u32),
}

/// The header of a send ring.
pub(crate) struct Doorbell<'a, W> {
    pub(crate) word: &'a W,
    pub(crate) producer: &'a W,
    pub(crate) mask: u32,
}

impl<W: Word> Doorbell<'_, W> {
    /// The kernel spares the process doorbells, having seen its index at `seen`.
    #[inline]
    pub(crate) fn hush(&self, hush: Hush, seen: u32) {
        self.word.set(match hush {
            Hush::Batch(room) if room <= self.mask => {
                HUSHED | BATCHING | seen.wrapping_add(room) & self.mask
            }
            // No post can be long enough to reach an index that is beyond the mask.
            Hush::Batch(_) => HUSHED | BATCHING | self.mask.wrapping_add(1),
            Hush::All => HUSHED,
        });
    }

    /// The kernel asks for doorbells again. Returns an index that is past all WQEs that had none.
    #[inline]
    pub(crate) fn listen(&self) -> u32 {
        self.word.set(0);
        W::full_barrier();
        self.index()
    }

    #[inline]
    pub(crate) fn index(&self) -> u32 {
        self.producer.get() & self.mask
    }

    /// Says whether a process must ring, once it has moved its index from `before` to `after`.
    ///
    /// It `has_caught_up` if a poll has taken the last entry of the send CQ since its previous post.
    /// That only decides how soon the WQEs go.
    #[allow(dead_code, reason = "the provider's side")]
    #[inline]
    pub(crate) fn is_wanted(&self, before: u32, after: u32, has_caught_up: bool) -> bool {
        W::full_barrier();
        let word = self.word.get();
        if word & HUSHED == 0 {
            return true;
        }
        let full_at = word & !(HUSHED | BATCHING);
        let behind = |index: u32| after.wrapping_sub(index) & self.mask;
        let fills_batch = full_at <= self.mask && behind(full_at) < behind(before);
        word & BATCHING != 0 && (has_caught_up || fills_batch)
    }

    /// Whether WQEs wait for a batch to fill. A doorbell has them go at once.
    #[allow(dead_code, reason = "the provider's side")]
    #[inline]
    pub(crate) fn is_batching(&self) -> bool {
        self.word.get() & BATCHING != 0
    }
}
