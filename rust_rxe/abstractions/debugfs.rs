// SPDX-License-Identifier: GPL-2.0

//! Folders in debugfs, and files of text that only root may open.
//!
//! The files of `kernel::debugfs` do not hold their module, yet call it as they are closed, which
//! may be after it has been unloaded. These have operations that end with the file's removal.

use crate::abstractions::{
    bindings,
    compat::string::{
        as_char_ptr,
        CStr, //
    },
};
use core::{
    fmt,
    ptr, //
};
use kernel::{
    error::from_err_ptr,
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    uaccess::UserSlice, //
};

/// The most bytes of one write.
const MAX_WRITE: usize = 64 << 10;

/// A folder or a file. Dropping it removes it, after waiting for its readers and writers.
///
/// # Invariants
///
/// `dentry` is from `debugfs_create_*`, and has not been removed, as its parent has not.
struct Entry {
    dentry: *mut bindings::dentry,
    _parent: Option<Arc<Folder>>,
}

// SAFETY: Debugfs has its own locks, and any thread may remove an entry.
unsafe impl Send for Entry {}

// SAFETY: A shared reference only lets entries be added below it.
unsafe impl Sync for Entry {}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::debugfs_remove(self.dentry) };
    }
}

/// A folder. Creating and dropping it sleep.
pub(crate) struct Folder(Entry);

impl Folder {
    /// Creates one in `parent`, or else at the top. Fails if the kernel has no debugfs.
    pub(crate) fn new(name: &CStr, parent: Option<&Arc<Self>>) -> Result<Arc<Self>> {
        let above = parent.map_or(ptr::null_mut(), |parent| parent.0.dentry);
        // SAFETY: The name is a C string, and `above` is null or a folder.
        let dentry = unsafe { bindings::debugfs_create_dir(as_char_ptr(name), above) };
        let dentry = from_err_ptr(dentry)?;
        // INVARIANT: The entry keeps its parent.
        let entry = Entry {
            dentry,
            _parent: parent.cloned(),
        };
        Ok(Arc::new(Self(entry), GFP_KERNEL)?)
    }
}

/// What a [`File`] shows, and takes. Both methods may sleep.
pub(crate) trait Text: Send + Sync + 'static {
    /// Writes the whole file.
    fn show(&self, out: &mut dyn fmt::Write) -> fmt::Result;

    /// Takes the bytes of one write.
    fn store(&self, text: &[u8]) -> Result;
}

/// What a file's operations work on.
#[pin_data]
struct Contents<T> {
    text: Arc<T>,
    /// The text at the last read from the start, so that the reads that go on from there fit it.
    #[pin]
    shown: Mutex<Buffer>,
}

/// A file. Creating and dropping it sleep.
pub(crate) struct File<T: Text> {
    /// It is dropped first, after which the kernel no longer uses its pointer to the contents.
    _entry: Entry,
    _contents: Pin<KBox<Contents<T>>>,
}

/// Collects text, since its length is not known beforehand.
struct Buffer(KVVec<u8>);

impl fmt::Write for Buffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let added = self.0.extend_from_slice(text.as_bytes(), GFP_KERNEL);
        added.map_err(|_| fmt::Error)
    }
}

/// Turns the result of a read or a write into what C expects.
fn to_ssize(outcome: Result<usize>) -> isize {
    // CAST: It is the length of a slice.
    outcome.map_or_else(|error| error.to_errno() as isize, |count| count as isize)
}

impl<T: Text> File<T> {
    const OPERATIONS: &'static bindings::debugfs_short_fops = &bindings::debugfs_short_fops {
        read: Some(Self::read),
        write: Some(Self::write),
        llseek: Some(bindings::default_llseek),
    };

    /// Creates one in `folder`.
    pub(crate) fn new(name: &CStr, folder: Arc<Folder>, text: Arc<T>) -> Result<Self> {
        let contents = pin_init!(Contents::<T> {
            text,
            shown <- new_mutex!(Buffer(KVVec::new())),
        });
        let _contents = KBox::pin_init(contents, GFP_KERNEL)?;
        let (name, data) = (
            as_char_ptr(name),
            ptr::from_ref(&*_contents).cast_mut().cast(),
        );
        // SAFETY: The name is a C string, the parent is a folder, and the operations are static.
        // `data` is the `Contents` that they expect, and outlives the entry.
        let dentry = from_err_ptr(unsafe {
            bindings::debugfs_create_file(name, 0o600, folder.0.dentry, data, Self::OPERATIONS)
        })?;
        // INVARIANT: The entry keeps its parent.
        let _entry = Entry {
            dentry,
            _parent: Some(folder),
        };
        Ok(Self { _entry, _contents })
    }

    /// # Safety
    ///
    /// `file` must be one of ours, and debugfs must hold off its removal during `'a`.
    unsafe fn contents<'a>(file: *mut bindings::file) -> &'a Contents<T> {
        // SAFETY: Debugfs opens a file with the `data` that it was created with.
        unsafe { &*bindings::file_private_data(file).cast() }
    }

    /// # Safety
    ///
    /// Must be called by debugfs, as the `read` operation of one of our files.
    unsafe extern "C" fn read(
        file: *mut bindings::file,
        to: *mut c_char,
        count: usize,
        position: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: By the caller's promise.
        let (contents, is_first) = unsafe { (Self::contents(file), *position == 0) };
        let mut shown = contents.shown.lock();
        if is_first {
            shown.0.clear();
            if contents.text.show(&mut *shown).is_err() {
                return to_ssize(Err(ENOMEM));
            }
        }
        let (start, length) = (shown.0.as_ptr().cast(), shown.0.len());
        // SAFETY: The first three are the caller's, and the others describe a slice.
        unsafe { bindings::simple_read_from_buffer(to.cast(), count, position, start, length) }
    }

    /// # Safety
    ///
    /// Must be called by debugfs, as the `write` operation of one of our files.
    unsafe extern "C" fn write(
        file: *mut bindings::file,
        from: *const c_char,
        count: usize,
        _: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: By the caller's promise.
        let text = &unsafe { Self::contents(file) }.text;
        if count > MAX_WRITE {
            return to_ssize(Err(EFBIG));
        }
        let mut bytes = KVVec::new();
        let source = UserSlice::new(UserPtr::from_addr(from.addr()), count);
        let read = source.read_all(&mut bytes, GFP_KERNEL);
        to_ssize(read.and_then(|()| text.store(&bytes)).map(|()| count))
    }
}
