// SPDX-License-Identifier: GPL-2.0

//! Read-only files in the sysfs folders of a device and its port.

use super::allocation::provider;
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

/// A C attribute of type `A`, which begins with a `struct attribute`, and what it shows.
#[repr(C)]
struct File<A, P> {
    raw: A,
    show: Show<P>,
}

/// A `struct attribute_group`, and what it points to. All is on the heap, so it can be moved.
struct Group<A, P> {
    _files: KVec<File<A, P>>,
    _pointers: KVec<*mut bindings::attribute>,
    raw: KBox<bindings::attribute_group>,
}

impl<A, P> Group<A, P> {
    fn new(attributes: &[Attribute<P>], wrap: fn(bindings::attribute) -> A) -> Result<Self> {
        let mut files = KVec::new();
        for attribute in attributes {
            let mut raw = bindings::attribute::default();
            (raw.name, raw.mode) = (as_char_ptr(attribute.name), 0o444);
            // SAFETY: `raw` is writable.
            unsafe { bindings::sysfs_attr_init(&mut raw) };
            files.push(
                File {
                    raw: wrap(raw),
                    show: attribute.show,
                },
                GFP_KERNEL,
            )?;
        }
        let mut pointers = KVec::new();
        for file in files.iter_mut() {
            pointers.push(ptr::from_mut(file).cast(), GFP_KERNEL)?;
        }
        pointers.push(ptr::null_mut(), GFP_KERNEL)?;
        let mut raw = KBox::new(bindings::attribute_group::default(), GFP_KERNEL)?;
        // SAFETY: `raw` is writable.
        unsafe { bindings::attribute_group_set_attrs(&mut *raw, pointers.as_mut_ptr()) };
        Ok(Self {
            _files: files,
            _pointers: pointers,
            raw,
        })
    }
}

/// The files of a device and its port.
pub(in crate::abstractions::rdma) struct Files<P> {
    device: Group<bindings::device_attribute, P>,
    _port: Group<bindings::ib_port_attribute, P>,
    port_groups: KBox<[*const bindings::attribute_group; 2]>,
}

impl<P: Provider> Files<P> {
    pub(in crate::abstractions::rdma) fn new() -> Result<Self> {
        let device = Group::new(P::DEVICE_FILES, |attr| {
            let mut raw = bindings::device_attribute {
                attr,
                ..Default::default()
            };
            // SAFETY: `raw` is writable.
            unsafe { bindings::device_attribute_set_show(&mut raw, Some(Self::show_device)) };
            raw
        })?;
        let port = Group::new(P::PORT_FILES, |attr| bindings::ib_port_attribute {
            attr,
            show: Some(Self::show_port),
            store: None,
        })?;
        Ok(Self {
            device,
            port_groups: KBox::new([ptr::from_ref(&*port.raw), ptr::null()], GFP_KERNEL)?,
            _port: port,
        })
    }

    /// The values for `device_group` and `port_groups`, which are valid while `self` lives.
    pub(in crate::abstractions::rdma) fn groups(
        &self,
    ) -> (
        *const bindings::attribute_group,
        *mut *const bindings::attribute_group,
    ) {
        (&*self.device.raw, self.port_groups.as_ptr().cast_mut())
    }

    /// # Safety
    ///
    /// `device` must be a registered device of `P`, `file` a `File`, and `page` a zeroed page.
    unsafe fn show<A>(device: *mut bindings::ib_device, file: *mut A, page: *mut c_char) -> isize {
        // SAFETY: By the caller's promise. The last byte is left for the terminator.
        let (provider, show, buffer) = unsafe {
            let buffer = slice::from_raw_parts_mut(page, PAGE_SIZE - 1);
            (
                provider::<P>(device),
                (*file.cast::<File<A, P>>()).show,
                buffer,
            )
        };
        let mut formatter = kernel::str::Formatter::new(buffer);
        match show(provider, &mut formatter) {
            Ok(()) => formatter.bytes_written() as isize,
            Err(_) => EINVAL.to_errno() as isize,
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
        // SAFETY: By the caller's promise. The core removes the files before it releases `P`.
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
        // SAFETY: By the caller's promise. The core removes the files before it releases `P`.
        unsafe { Self::show(device, file, page) }
    }
}
