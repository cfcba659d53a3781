// SPDX-License-Identifier: GPL-2.0

//! The atomics that hand-overs are written in. The module, the provider and the model checker each
//! have their own.

/// A word of a ring's header. An access orders nothing, unless its name says so.
pub(crate) trait Word {
    fn get(&self) -> u32;

    fn set(&self, value: u32);

    fn set_release(&self, value: u32);

    /// Sets it and returns what it was, in one step.
    fn replace(&self, value: u32) -> u32;

    /// Orders all earlier loads and stores before all later ones.
    fn full_barrier();
}

/// What only a process does to one.
#[allow(dead_code, reason = "the provider's side")]
pub(crate) trait ProcessWord: Word {
    /// Sets `bits` and returns what it was, in one step that is an acquire.
    fn or_acquire(&self, bits: u32) -> u32;
}
