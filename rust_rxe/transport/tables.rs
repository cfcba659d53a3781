// SPDX-License-Identifier: GPL-2.0

//! The memory that the host lends to a queue pair.

use super::{
    ReplySlot,
    SendSlot, //
};
use core::ops::DerefMut;

/// The types of that memory.
pub trait Tables {
    /// The send requests in progress: 1 to 256 slots.
    type Sends: DerefMut<Target = [SendSlot]>;
    /// The peer's latest READ, atomic and FLUSH requests: [`ReplySlot::count_for`] slots.
    type Replies: DerefMut<Target = [ReplySlot]>;
    /// A table that is needed only after a loss, so that a queue pair at rest has none.
    type Spare<E>: DerefMut<Target = [E]>;

    /// Makes one of `len` default entries, without sleeping. Recovery is only slower without it.
    fn spare<E: Clone + Default>(len: usize) -> Option<Self::Spare<E>>;
}
