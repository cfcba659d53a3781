// SPDX-License-Identifier: GPL-2.0

//! Being loaded, and claiming devices.

use super::{c::*, context, object::Object};
use crate::{offer, uapi};
use std::ffi::{c_char, c_int, c_void, CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

struct Device;

impl Object for Device {
    type Base = verbs_device;
}

unsafe fn path(text: *const c_char) -> PathBuf {
    OsStr::from_bytes(CStr::from_ptr(text).to_bytes()).into()
}

unsafe extern "C" fn is_ours(device: *mut verbs_sysfs_dev) -> bool {
    let folder = path((*device).ibdev_path.as_ptr());
    !(*device).match_.is_null() && offer::is_for_device(&folder)
}

unsafe extern "C" fn alloc(_: *mut verbs_sysfs_dev) -> *mut verbs_device {
    Device.create(|_, _| Ok(()))
}

unsafe extern "C" fn free(device: *mut verbs_device) {
    Device::free(device);
}

fn register() {
    let mut by_id = verbs_match_ent::default();
    (by_id.kind, by_id.u.driver_id) = (VERBS_MATCH_DRIVER_ID as u8, RDMA_DRIVER_RXE.into());
    let ops = verbs_device_ops {
        name: c"rust_rxe".as_ptr(),
        match_min_abi_version: uapi::VERSION,
        match_max_abi_version: uapi::VERSION,
        match_table: Box::leak(Box::new([by_id, Default::default()])).as_ptr(),
        match_device: Some(is_ours),
        alloc_context: Some(context::open),
        import_context: Some(context::import),
        alloc_device: Some(alloc),
        uninit_device: Some(free),
        ..Default::default()
    };
    // SAFETY: The tables are whole, and last for ever: libibverbs never unloads a provider.
    unsafe { verbs_register_driver(Box::leak(Box::new(ops))) };
}

/// The library that has the code at `address`.
fn library_of(address: *const c_void) -> Option<PathBuf> {
    let mut found = Dl_info::default();
    // SAFETY: Any address may be asked for, and success comes with a name.
    unsafe { (dladdr(address, &mut found) != 0).then(|| path(found.dli_fname)) }
}

/// The package puts us in the place of the stock provider, which it moves to this name.
fn load_displaced(own: &Path) {
    if let Ok(stock) = CString::new([own.as_os_str().as_bytes(), b".stock"].concat()) {
        // SAFETY: It is what libibverbs would have loaded. Its absence does no harm.
        unsafe { dlopen(stock.as_ptr(), RTLD_NOW as c_int) };
    }
}

/// The first provider that matches a device gets it, so stock is left with the C driver's.
extern "C" fn on_load() {
    let verbs = library_of(verbs_set_ops as _).and_then(|link| link.canonicalize().ok());
    let name = verbs
        .as_ref()
        .and_then(|file| file.file_name()?.to_str())
        .unwrap_or_default();
    if offer::fits_library(name) {
        register();
    } else if std::env::var_os("IBV_SHOW_WARNINGS").is_some() {
        let release = PACKAGE_VERSION.to_string_lossy();
        eprintln!("rust_rxe: the provider is for rdma-core {release}, and stands aside for {name}");
    }
    if let Some(own) = library_of(on_load as _) {
        load_displaced(&own);
    }
}

#[used]
#[link_section = ".init_array"]
static ON_LOAD: extern "C" fn() = on_load;
