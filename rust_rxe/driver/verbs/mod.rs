// SPDX-License-Identifier: GPL-2.0

//! The module, its devices, and each verb: check, build, publish.

mod abi_check;
mod cards;
mod context;
mod cq;
mod device;
mod dm;
mod module;
mod mr;
mod pd;
mod qp;
mod settings;
mod srq;
mod stack;
mod xrcd;

pub(crate) use module::Driver;

use super::uapi::layout::Plain;
use crate::abstractions::rdma::UserData;
use crate::driver::prelude::*;
use context::ContextObject;

/// The driver's part of a process's command, or `None` if the caller is in the kernel.
type User<'a> = Option<&'a UserData<'a, ContextObject>>;

/// Gives a process the response to its command.
fn respond<T: Plain>(user: &UserData<'_, ContextObject>, response: T) -> Result {
    // The longest is that for a QP.
    let mut bytes = [0; 32];
    response.write(&mut bytes);
    user.respond(bytes.get(..size_of::<T>()).ok_or(EINVAL)?)
}
