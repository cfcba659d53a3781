// SPDX-License-Identifier: GPL-2.0

//! How a queue pair reaches memory.
//!
//! [`Accessor::open`] is the one function that checks a key, its domain, its rights and its range,
//! and makes the [`Handle`] through which bytes move.

use super::{
    keys::{
        index_of,
        Keyed, //
    },
    region::{
        Memory,
        Region, //
    },
};
use crate::abstractions::{
    memory::Span,
    rdma::{
        Access,
        Sge, //
    },
};
use crate::driver::{
    abi::Bind,
    pd::{
        Pd,
        PdId, //
    },
    work_table::{
        sge_length,
        Buffers, //
    },
};
use crate::transport::{
    Denied,
    MemoryError, //
};
use core::ops::Range;
use kernel::{
    error::code::{
        EBUSY,
        ENOMEM, //
    },
    page::PAGE_SIZE,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
    },
};

impl From<Denied> for MemoryError {
    fn from(_: Denied) -> Self {
        Self::Denied
    }
}

/// Pages of a region that an access has found absent.
#[derive(Clone)]
pub(in crate::driver) struct Fault {
    region: Arc<Region>,
    /// From the absent byte to the end of the buffer or message, in the process's addresses.
    addresses: Range<usize>,
    write: bool,
}

impl Fault {
    /// Brings the pages in, or says why the access is not worth another try. Sleeps.
    pub(in crate::driver) fn resolve(&self) -> Result<(), MemoryError> {
        let Some(mirror) = self.region.mirror() else {
            return Ok(());
        };
        let first = self.addresses.start..self.addresses.start.saturating_add(1);
        // A hole further on is no reason to fail this access.
        let outcome = mirror
            .fault(self.addresses.clone(), self.write)
            .or_else(|_| mirror.fault(first, self.write));
        match outcome {
            Ok(_) | Err(EBUSY) => Ok(()),
            Err(ENOMEM) => Err(MemoryError::NoMemory),
            Err(_) => Err(MemoryError::Denied),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.region, &other.region)
            && self.write == other.write
            && self.addresses.start / PAGE_SIZE == other.addresses.start / PAGE_SIZE
    }
}

/// Why bytes did not move.
enum Miss {
    Denied,
    /// The page at this address of the process is absent.
    Absent(usize),
}

/// Checked access to a range of a region. While it lasts, no key to it can be invalidated.
struct Handle<'a> {
    memory: &'a Memory,
    offset: usize,
    write: bool,
}

impl Handle<'_> {
    /// Calls `action` with the memory from `skip` on, as far as it is contiguous.
    fn with_span<R>(&self, skip: usize, action: impl FnOnce(Span<'_>) -> R) -> Result<R, Miss> {
        let offset = self.offset.checked_add(skip).ok_or(Miss::Denied)?;
        match self.memory {
            Memory::None => Err(Miss::Denied),
            Memory::Pinned(pages) => pages.at(offset).map(action).ok_or(Miss::Denied),
            Memory::Fast(pages) => pages.at(offset).map(action).ok_or(Miss::Denied),
            Memory::OnDemand(mirror, start) => {
                let address = start.checked_add(offset).ok_or(Miss::Denied)?;
                mirror
                    .with_page(address, self.write, action)
                    .ok_or(Miss::Absent(address))
            }
        }
    }

    /// Moves the bytes of `part` of `bytes`.
    #[inline]
    fn copy(&self, bytes: &mut impl Bytes, part: Range<usize>) -> Result<(), Miss> {
        let mut done = 0;
        while done < part.len() {
            let rest = part.start.saturating_add(done)..part.end;
            match self.with_span(done, |span| bytes.copy(span, rest))? {
                0 => return Err(Miss::Denied),
                count => done = done.saturating_add(count),
            }
        }
        Ok(())
    }
}

/// The packet's side of a copy, in either direction.
trait Bytes {
    /// The right that the copy needs under a local key, and under a remote one.
    const RIGHTS: (Access, Access);

    fn size(&self) -> usize;

    /// Copies between `span` and `part` of the bytes, and returns how many that was.
    fn copy(&mut self, span: Span<'_>, part: Range<usize>) -> usize;
}

/// Bytes that go to memory.
impl Bytes for &[u8] {
    const RIGHTS: (Access, Access) = (Access::LOCAL_WRITE, Access::REMOTE_WRITE);

    fn size(&self) -> usize {
        self.len()
    }

    fn copy(&mut self, span: Span<'_>, part: Range<usize>) -> usize {
        // Programs poll on a message's last word. It may straddle packets, SGEs and pages, and a
        // SEND does not announce its length, so every piece is placed as if it were the last.
        self.get(part).map_or(0, |data| span.place(data))
    }
}

/// Room for bytes from memory.
impl Bytes for &mut [u8] {
    const RIGHTS: (Access, Access) = (Access::NONE, Access::REMOTE_READ);

    fn size(&self) -> usize {
        self.len()
    }

    fn copy(&mut self, span: Span<'_>, part: Range<usize>) -> usize {
        self.get_mut(part).map_or(0, |room| span.read(room))
    }
}

/// An access that is asked for.
struct Request {
    pd: PdId,
    key: u32,
    is_remote: bool,
    address: u64,
    length: u64,
    access: Access,
    /// How many bytes from `address` on are likely to be wanted soon.
    ahead: u64,
}

/// A queue pair's way to memory.
pub(in crate::driver) struct Accessor {
    pd: Arc<Pd>,
    /// The queue pair's serial number.
    qp: u64,
    /// The last local and the last remote object, with their indices, to spare the look-up.
    recent: [Option<(u32, Keyed)>; 2],
    /// The end of the message that the peer last began.
    message_end: u64,
    /// The fault that waits for, or is with, the worker.
    pub(in crate::driver) fault: Option<Fault>,
    /// A fault that failed, until its access has been refused.
    pub(in crate::driver) failed_fault: Option<(Fault, MemoryError)>,
}

impl Accessor {
    pub(in crate::driver) fn new(pd: Arc<Pd>) -> Self {
        let qp = pd.device.stack.next_serial();
        Self {
            pd,
            qp,
            recent: [None, None],
            message_end: 0,
            fault: None,
            failed_fault: None,
        }
    }

    /// Checks `request`, and calls `action` with a handle for it.
    fn open<R>(
        &mut self,
        request: &Request,
        action: impl FnOnce(&Handle<'_>) -> Result<R, Miss>,
    ) -> Result<R, MemoryError> {
        let [local, remote] = &mut self.recent;
        let recent = if request.is_remote { remote } else { local };
        let is_stale = |(index, object): &(u32, Keyed)| {
            let is_gone = match object {
                Keyed::Region(region) => &region.is_gone,
                Keyed::Window(window) => &window.is_gone,
            };
            *index != index_of(request.key) || is_gone.load(Relaxed)
        };
        if recent.as_ref().is_none_or(is_stale) {
            *recent = self
                .pd
                .device
                .keys
                .find(request.key)
                .map(|object| (index_of(request.key), object));
        }

        let (window_state, state, region, offset);
        match &recent.as_ref().ok_or(Denied)?.1 {
            Keyed::Region(found) => {
                (region, state) = (found, found.state.read());
                let grant = state
                    .grant
                    .filter(|_| found.pd == request.pd && state.key == request.key);
                offset =
                    grant
                        .ok_or(Denied)?
                        .check(request.address, request.length, request.access)?;
            }
            Keyed::Window(window) => {
                window_state = window.state.read();
                let matches =
                    request.is_remote && window.pd == request.pd && window_state.key == request.key;
                let binding = window_state
                    .binding
                    .as_ref()
                    .filter(|binding| matches && binding.qp.is_none_or(|qp| qp == self.qp));
                let binding = binding.ok_or(Denied)?;
                let inside =
                    binding
                        .grant
                        .check(request.address, request.length, request.access)?;
                (region, state) = (&binding.region, binding.region.state.read());
                offset = binding.offset.checked_add(inside).ok_or(Denied)?;
            }
        }

        let write = request
            .access
            .intersects(Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        let offset = usize::try_from(offset).map_err(|_| Denied)?;
        let absent = match action(&Handle {
            memory: &state.memory,
            offset,
            write,
        }) {
            Ok(value) => return Ok(value),
            Err(Miss::Denied) => return Err(MemoryError::Denied),
            Err(Miss::Absent(address)) => address,
        };
        let first = if let Memory::OnDemand(_, start) = state.memory {
            start.saturating_add(offset)
        } else {
            absent
        };
        let end = first.saturating_add(request.ahead.max(request.length) as usize);
        let fault = Fault {
            region: region.clone(),
            addresses: absent..end,
            write,
        };
        if let Some((_, error)) = self
            .failed_fault
            .take_if(|(failed, _)| failed.is_same(&fault))
        {
            return Err(error);
        }
        self.fault.get_or_insert(fault);
        Err(MemoryError::Pending)
    }

    fn remote(&self, key: u32, address: u64, length: usize, access: Access) -> Request {
        let ahead = self.message_end.saturating_sub(address);
        Request {
            pd: self.pd.id,
            key,
            is_remote: true,
            address,
            length: length as u64,
            access,
            ahead,
        }
    }

    /// Checks that the peer may do `access` to a whole message.
    pub(in crate::driver) fn check_remote(
        &mut self,
        key: u32,
        address: u64,
        length: u32,
        access: Access,
    ) -> Result<(), Denied> {
        self.message_end = address.saturating_add(length.into());
        self.open(&self.remote(key, address, length as usize, access), |_| {
            Ok(())
        })
        .map_err(|_| Denied)
    }

    /// Checks that the peer may do `access` to the whole object that `key` names.
    pub(in crate::driver) fn check_remote_object(
        &mut self,
        key: u32,
        access: Access,
    ) -> Result<(), Denied> {
        let grant = match self.pd.device.keys.find(key).ok_or(Denied)? {
            Keyed::Region(region) => region.state.read().grant,
            Keyed::Window(window) => window
                .state
                .read()
                .binding
                .as_ref()
                .map(|binding| binding.grant),
        };
        self.check_remote(key, grant.ok_or(Denied)?.start, 0, access)
    }

    fn copy_remote<B: Bytes>(
        &mut self,
        key: u32,
        address: u64,
        mut bytes: B,
    ) -> Result<(), MemoryError> {
        let length = bytes.size();
        if length == 0 {
            return Ok(());
        }
        self.open(&self.remote(key, address, length, B::RIGHTS.1), |handle| {
            handle.copy(&mut bytes, 0..length)
        })
    }

    /// Copies from memory for the peer.
    pub(in crate::driver) fn read_remote(
        &mut self,
        key: u32,
        address: u64,
        room: &mut [u8],
    ) -> Result<(), MemoryError> {
        self.copy_remote(key, address, room)
    }

    /// Copies to memory for the peer.
    pub(in crate::driver) fn write_remote(
        &mut self,
        key: u32,
        address: u64,
        data: &[u8],
    ) -> Result<(), MemoryError> {
        self.copy_remote(key, address, data)
    }

    /// Calls `action` with an aligned word to which the peer has `access`.
    pub(in crate::driver) fn with_word<R>(
        &mut self,
        key: u32,
        address: u64,
        access: Access,
        action: impl FnOnce(&Atomic<u64>) -> R,
    ) -> Result<R, MemoryError> {
        let request = Request {
            ahead: 0,
            ..self.remote(key, address, size_of::<u64>(), access)
        };
        self.open(&request, |handle| {
            handle
                .with_span(0, |span| span.word().map(action))?
                .ok_or(Miss::Denied)
        })
    }

    fn copy_list<B: Bytes>(
        &mut self,
        pd: PdId,
        list: &[Sge],
        offset: u32,
        mut bytes: B,
    ) -> Result<(), MemoryError> {
        let (mut skip, mut done) = (offset, 0);
        for sge in list {
            if done == bytes.size() {
                break;
            }
            let Some(left @ 1..) = sge_length(sge).checked_sub(skip) else {
                skip = skip.saturating_sub(sge_length(sge));
                continue;
            };
            let part = done..done.saturating_add(left as usize).min(bytes.size());
            done = part.end;
            match *sge {
                Sge::Direct(buffer) => {
                    _ = bytes.copy(buffer.at(skip as usize).ok_or(Denied)?, part)
                }
                Sge::Keyed { address, key, .. } => {
                    let address = address.checked_add(skip.into()).ok_or(Denied)?;
                    // A bad send fails before any of it leaves. Programs post receives that reach
                    // past their region, so those are checked only as far as they are filled.
                    let (access, ahead) = (B::RIGHTS.0, left.into());
                    let length = if access == Access::NONE {
                        ahead
                    } else {
                        part.len() as u64
                    };
                    let request = Request {
                        pd,
                        key,
                        is_remote: false,
                        address,
                        length,
                        access,
                        ahead,
                    };
                    self.open(&request, |handle| handle.copy(&mut bytes, part))?;
                }
            }
            skip = 0;
        }
        (done == bytes.size())
            .then_some(())
            .ok_or(MemoryError::Denied)
    }

    /// Copies from the buffers of a send request.
    pub(in crate::driver) fn gather(
        &mut self,
        buffers: Buffers<'_>,
        offset: u32,
        room: &mut [u8],
    ) -> Result<(), MemoryError> {
        match buffers {
            Buffers::List(list) => self.copy_list(self.pd.id, list, offset, room),
            Buffers::Inline(data) => {
                let data = data
                    .get(offset as usize..)
                    .and_then(|data| data.get(..room.len()));
                room.copy_from_slice(data.ok_or(Denied)?);
                Ok(())
            }
        }
    }

    /// Copies to the buffers of a request that was posted in the domain `pd`.
    pub(in crate::driver) fn scatter(
        &mut self,
        pd: PdId,
        buffers: Buffers<'_>,
        offset: u32,
        data: &[u8],
    ) -> Result<(), MemoryError> {
        match buffers {
            Buffers::List(list) => self.copy_list(pd, list, offset, data),
            Buffers::Inline(_) => self.copy_list(pd, &[], offset, data),
        }
    }

    /// Binds a window.
    pub(in crate::driver) fn bind(&self, bind: &Bind) -> Result<(), Denied> {
        let keys = &self.pd.device.keys;
        let Some(Keyed::Window(window)) = keys.find(bind.window_key) else {
            return Err(Denied);
        };
        let region = match keys.find(bind.region_key) {
            Some(Keyed::Region(region)) => Some(region),
            _ => None,
        };
        window.bind(self.pd.id, self.qp, region, bind)
    }

    /// Invalidates a fast registration or a window of type 2.
    pub(in crate::driver) fn invalidate(&self, key: u32, for_peer: bool) -> Result<(), Denied> {
        match self.pd.device.keys.find(key).ok_or(Denied)? {
            Keyed::Region(region) => region.invalidate(self.pd.id, key),
            Keyed::Window(window) => {
                window.invalidate(self.pd.id, key, for_peer.then_some(self.qp))
            }
        }
    }
}
