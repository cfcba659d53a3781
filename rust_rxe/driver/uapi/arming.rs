// SPDX-License-Identifier: GPL-2.0

//! Both sides of a completion ring's `arming` word, by which a process asks for an event.
//!
//! The kernel takes the word before it adds entries, and keeps it busy until they can be polled. So a
//! request comes before those entries and is seen, or after them and the next poll finds them. One that
//! meets a busy word goes by the system call, which waits for the CQ's lock.

use super::word::{
    ProcessWord,
    Word, //
};

const SOLICITED: u32 = 1 << 0;
const ANYTHING: u32 = 1 << 1;
const BUSY: u32 = 1 << 31;

/// What a consumer wants an event for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Armed {
    Nothing,
    Solicited,
    Anything,
}

/// The kernel is about to add entries. Returns what has been asked for since the last time.
#[inline]
pub(crate) fn begin(word: &impl Word) -> Armed {
    match word.replace(BUSY) {
        asked if asked & ANYTHING != 0 => Armed::Anything,
        asked if asked & SOLICITED != 0 => Armed::Solicited,
        _ => Armed::Nothing,
    }
}

/// The kernel has published its index.
#[inline]
pub(crate) fn end(word: &impl Word) {
    word.set_release(0);
}

/// A process asks for an event, while it keeps the CQ from being resized. If this returns `false`,
/// it must ask again by the system call.
#[allow(dead_code, reason = "the provider's side")]
#[inline]
#[must_use]
pub(crate) fn arm(word: &impl ProcessWord, solicited_only: bool) -> bool {
    let wanted = if solicited_only { SOLICITED } else { ANYTHING };
    word.or_acquire(wanted) & BUSY == 0
}
