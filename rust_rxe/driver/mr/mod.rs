// SPDX-License-Identifier: GPL-2.0

//! Memory regions, windows and their keys, and the one way to the memory behind them.

mod access;
mod cursor;
mod fault;
mod keys;
mod region;
mod window;

pub(crate) use access::Accessor;
pub(crate) use cursor::Cursor;
pub(crate) use fault::Fault;
pub(crate) use keys::{
    Key,
    Keyed,
    Keys, //
};
pub(crate) use region::{
    Backing,
    Grant,
    Mr, //
};
pub(crate) use window::Mw;

/// Names a protection domain (PD), and no other ever.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PdId(pub(crate) u64);
