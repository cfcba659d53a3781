// SPDX-License-Identifier: GPL-2.0

//! Another driver's buffer, mapped for the CPU.
//!
//! The core's `ib_umem_dmabuf` maps a buffer for DMA, which a software device cannot do.

use super::device::Device;
use crate::abstractions::{
    bindings,
    compat::errno::EOPNOTSUPP,
    memory::Span, //
};
use core::ptr::NonNull;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::aref::ARef, //
};

/// A dma-buf, which stays whatever becomes of its descriptor. Dropping it sleeps.
///
/// The data path cannot sleep, so the whole life of this value is one access by the CPU.
///
/// # Invariants
///
/// This value owns a reference to `buffer`, and each of `attachment`, `map` and `access` that it
/// has. Once `new` has returned, `map` is `size` bytes of system memory that do not move.
pub(crate) struct DmaBuf {
    buffer: NonNull<bindings::dma_buf>,
    attachment: Option<NonNull<bindings::dma_buf_attachment>>,
    map: Option<bindings::iosys_map>,
    access: Option<bindings::dma_data_direction>,
    size: usize,
    writable: bool,
    /// The attachment points to it.
    _device: ARef<Device>,
}

// SAFETY: Any thread may release a dma-buf.
unsafe impl Send for DmaBuf {}

// SAFETY: The memory is reached only through `Span`, which allows for races.
unsafe impl Sync for DmaBuf {}

impl DmaBuf {
    /// Maps the buffer that the current process has as `descriptor`. Sleeps.
    ///
    /// Fails with `EOPNOTSUPP` unless the buffer is system memory that stays in place.
    pub(crate) fn new(device: &Device, descriptor: i32, writable: bool) -> Result<Self> {
        // SAFETY: The function has no requirements.
        let buffer = from_err_ptr(unsafe { bindings::dma_buf_get(descriptor) })?;
        // INVARIANT: The reference is new. Each later step is recorded once it has succeeded.
        let mut this = Self {
            buffer: NonNull::new(buffer).ok_or(EBADF)?,
            attachment: None,
            map: None,
            access: None,
            // SAFETY: The buffer is valid.
            size: unsafe { bindings::dma_buf_size(buffer) },
            writable,
            _device: device.into(),
        };
        let (mode, direction) = match writable {
            true => (bindings::RXE_CONST_READ_WRITE, bindings::DMA_BIDIRECTIONAL),
            false => (bindings::RXE_CONST_READ_ONLY, bindings::DMA_FROM_DEVICE),
        };
        // SAFETY: The buffer is valid.
        if unsafe { bindings::dma_buf_mode(buffer) } & mode != mode {
            return Err(EACCES);
        }
        // An exporter that offers pinning may move the buffer under a mapping. The others keep it
        // in place, some only while a device is attached.
        // SAFETY: The buffer is valid.
        if unsafe { bindings::dma_buf_has_pin(buffer) || !bindings::dma_buf_has_vmap(buffer) } {
            return Err(EOPNOTSUPP.into());
        }
        // SAFETY: The buffer is valid, and the device outlives the attachment.
        this.attachment = NonNull::new(from_err_ptr(unsafe {
            bindings::dma_buf_attach(buffer, bindings::ib_device_dev(device.as_raw()))
        })?);

        let mut map = bindings::iosys_map::default();
        // SAFETY: The buffer is valid, and this thread does not hold its lock.
        to_result(unsafe { bindings::dma_buf_vmap_unlocked(buffer, &mut map) })?;
        if this.map.insert(map).is_iomem {
            return Err(EOPNOTSUPP.into());
        }
        // udmabuf would map its ordinary pages for DMA by a device that does not exist. With bounce
        // buffers or caches to keep coherent, each later access then brings back stale data.
        // SAFETY: The buffer is valid.
        if unsafe { bindings::dma_buf_is_udmabuf(buffer) } {
            // SAFETY: The buffer is valid.
            let time_left = unsafe { bindings::dma_buf_wait_for_fences(buffer, writable) };
            // CAST: What is negative is an errno.
            to_result(time_left.min(0) as i32)?;
            return Ok(this);
        }
        // SAFETY: The buffer is valid, and this thread does not hold its lock.
        to_result(unsafe { bindings::dma_buf_begin_cpu_access(buffer, direction) })?;
        this.access = Some(direction);
        Ok(this)
    }

    /// The size in bytes.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The memory from `offset` on.
    #[inline]
    pub(crate) fn at(&self, offset: usize) -> Option<Span<'_>> {
        let map = self.map.as_ref()?;
        // SAFETY: By the invariant the map holds a plain address, of memory that lives as long as
        // `self`. It is the exporter's, so no Rust reference covers it.
        unsafe { Span::new(map.__bindgen_anon_1.vaddr.cast(), self.size, self.writable) }
            .skip(offset)
    }
}

impl Drop for DmaBuf {
    fn drop(&mut self) {
        let buffer = self.buffer.as_ptr();
        // SAFETY: By the invariant each call undoes one that was made, in the reverse order.
        unsafe {
            if let Some(direction) = self.access {
                bindings::dma_buf_end_cpu_access(buffer, direction);
            }
            if let Some(map) = &mut self.map {
                bindings::dma_buf_vunmap_unlocked(buffer, map);
            }
            if let Some(attachment) = self.attachment {
                bindings::dma_buf_detach(buffer, attachment.as_ptr());
            }
            bindings::dma_buf_put(buffer);
        }
    }
}
