// SPDX-License-Identifier: GPL-2.0

//! Read-only files in the sysfs folders of a device and its port.

use super::allocation::unless_released;
use crate::abstractions::{
    bindings,
    compat::string::as_char_ptr,
    rdma::provider::{
        Attribute,
        Provider,
        Show, //
    },
};
use core::{
    ptr,
    slice, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// The most files of a device, and of its port.
const MAX_FILES: usize = 4;

/// A C attribute of type `A`, which begins with a `struct attribute`, and what it shows.
#[repr(C)]
struct File<A, P> {
    raw: A,
    show: Show<P>,
}

/// A `struct attribute_group`, and what it points to.
struct Group<A, P> {
    files: [Option<File<A, P>>; MAX_FILES],
    pointers: [*mut bindings::attribute; MAX_FILES + 1],
    raw: bindings::attribute_group,
}

impl<A, P> Group<A, P> {
    fn new() -> Self {
        Self {
            files: [const { None }; MAX_FILES],
            pointers: [ptr::null_mut(); MAX_FILES + 1],
            raw: Default::default(),
        }
    }

    /// Returns the group, which is valid while `self` stays where it is.
    fn fill(
        &mut self,
        attributes: &[Attribute<P>],
        wrap: fn(bindings::attribute) -> A,
    ) -> *const bindings::attribute_group {
        let places = self.files.iter_mut().zip(&mut self.pointers);
        for ((place, pointer), &Attribute { name, show }) in places.zip(attributes) {
            let mut raw = bindings::attribute::default();
            (raw.name, raw.mode) = (as_char_ptr(name), 0o444);
            // SAFETY: `raw` is writable.
            unsafe { bindings::sysfs_attr_init(&mut raw) };
            let raw = wrap(raw);
            *pointer = ptr::from_mut(place.insert(File { raw, show })).cast();
        }
        // SAFETY: `raw` is writable.
        unsafe { bindings::attribute_group_set_attrs(&mut self.raw, self.pointers.as_mut_ptr()) };
        &self.raw
    }
}

/// The files of a device and its port. They need no dropping, and are a part of the device's own
/// allocation: a namespace that exits may still be removing them after the driver is released.
pub(in crate::abstractions::rdma) struct Files<P> {
    device: Group<bindings::device_attribute, P>,
    port: Group<bindings::ib_port_attribute, P>,
    port_groups: [*const bindings::attribute_group; 2],
}

impl<P: Provider> Files<P> {
    pub(in crate::abstractions::rdma) fn new() -> Self {
        const { assert!(P::DEVICE_FILES.len() <= MAX_FILES && P::PORT_FILES.len() <= MAX_FILES) };
        Self {
            device: Group::new(),
            port: Group::new(),
            port_groups: [ptr::null(); 2],
        }
    }

    /// Names the files in `operations`, which is then valid while `self` stays where it is.
    pub(in crate::abstractions::rdma) fn add_to(
        &mut self,
        operations: &mut bindings::ib_device_ops,
    ) {
        operations.device_group = self.device.fill(P::DEVICE_FILES, |attr| {
            let mut raw = bindings::device_attribute {
                attr,
                ..Default::default()
            };
            // SAFETY: `raw` is writable.
            unsafe { bindings::device_attribute_set_show(&mut raw, Some(Self::show_device)) };
            raw
        });
        let wrap = |attr| bindings::ib_port_attribute {
            attr,
            show: Some(Self::show_port),
            store: None,
        };
        self.port_groups = [self.port.fill(P::PORT_FILES, wrap), ptr::null()];
        operations.port_groups = self.port_groups.as_mut_ptr();
    }

    /// # Safety
    ///
    /// `device` must be a device of `P`, `file` a `File`, and `page` a zeroed page.
    unsafe fn show<A>(device: *mut bindings::ib_device, file: *mut A, page: *mut c_char) -> isize {
        // SAFETY: By the caller's promise. The last byte is left for the terminator.
        let (show, buffer) = unsafe {
            let buffer = slice::from_raw_parts_mut(page, PAGE_SIZE - 1);
            ((*file.cast::<File<A, P>>()).show, buffer)
        };
        let mut formatter = kernel::str::Formatter::new(buffer);
        let write = |provider: &P| show(provider, &mut formatter).map_err(|_| EINVAL);
        // SAFETY: By the caller's promise.
        match unsafe { unless_released(device, write) } {
            Ok(()) => formatter.bytes_written() as isize,
            Err(error) => error.to_errno() as isize,
        }
    }

    /// # Safety
    ///
    /// Must be called by sysfs, for a file of the device's group.
    unsafe extern "C" fn show_device(
        device: *mut bindings::device,
        file: *mut bindings::device_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: By the caller's promise. The core removes the files before it frees the device.
        unsafe { Self::show(bindings::rdma_device_to_ibdev(device), file, page) }
    }

    /// # Safety
    ///
    /// Must be called by sysfs, for a file of the port's group.
    unsafe extern "C" fn show_port(
        device: *mut bindings::ib_device,
        _: u32,
        file: *mut bindings::ib_port_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: By the caller's promise. The core removes the files before it frees the device.
        unsafe { Self::show(device, file, page) }
    }
}
