// SPDX-License-Identifier: GPL-2.0

//! What one module can learn about others, to keep two from having one link type.
//!
//! On every series `rdma_link_register` only warns of a name that is taken, and the loser's
//! `rdma_link_unregister` then unlinks a node that is on no list. See `test_replacing.py`.

use crate::abstractions::{
    bindings,
    compat::string::{
        as_char_ptr,
        from_char_ptr,
        printable,
        CStr,
        CString, //
    },
    notifier::{
        Chain,
        Subscribe, //
    },
};
use kernel::prelude::*;

/// Whether the module `name` is loaded, as sysfs shows it.
pub(crate) fn is_loaded(name: &CStr) -> Result<bool> {
    let folder = CString::try_from_fmt(fmt!("/sys/module/{}", printable(name)))?;
    let mut path = bindings::path::default();
    // SAFETY: `folder` is a C string, and `path` is writable.
    let found = unsafe { bindings::kern_path(as_char_ptr(&folder), 0, &mut path) } == 0;
    if found {
        // SAFETY: The look-up filled `path`, and took a reference.
        unsafe { bindings::path_put(&path) };
    }
    Ok(found)
}

/// Decides which modules may load.
pub(crate) trait LoadListener {
    /// Called before a module initialises. An error fails its load.
    fn loading(&self, name: &CStr) -> Result;
}

/// The chain that announces modules.
pub(crate) struct Loads;

// SAFETY: Both functions use the blocking chain of modules, which passes a `struct module`.
unsafe impl<T: LoadListener> Chain<T> for Loads {
    const REGISTER: Subscribe = bindings::register_module_notifier;
    const UNREGISTER: Subscribe = bindings::unregister_module_notifier;

    unsafe fn dispatch(listener: &T, action: c_ulong, data: *mut c_void) -> Result {
        if action != kernel::bindings::module_state_MODULE_STATE_COMING as c_ulong {
            return Ok(());
        }
        let module = data.cast::<kernel::bindings::module>();
        // SAFETY: The module lives throughout the call, and its name is a constant C string.
        listener.loading(unsafe { from_char_ptr((&raw const (*module).name).cast()) })
    }
}
