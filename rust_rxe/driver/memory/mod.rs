// SPDX-License-Identifier: GPL-2.0

//! Memory regions, windows and their keys, and the one way to the memory behind them.

mod access;
mod keys;
mod region;
mod window;

pub(super) use access::{
    Accessor,
    Fault, //
};
pub(super) use keys::Keys;
pub(super) use region::{
    FastRegistration,
    RegionObject, //
};
pub(super) use window::WindowObject;
