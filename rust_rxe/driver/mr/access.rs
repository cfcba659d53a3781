// SPDX-License-Identifier: GPL-2.0

//! How a QP reaches memory.
//!
//! [`Accessor::open`] is the one function that checks a key, its PD, its rights and its range, and
//! makes the [`Opened`] range through which bytes move. That happens once for each run.

use super::{
    cursor::Payload,
    keys::index_of,
    Backing,
    Cursor,
    Fault,
    Grant,
    Keyed,
    Keys,
    PdId, //
};
use crate::abstractions::{
    memory::Span,
    rdma::{
        consumer::{
            Registration,
            RegistrationRequest,
            Sge, //
        },
        Access, //
    },
};
use crate::driver::table::next_serial;
use crate::transport::{
    Bind,
    Denied,
    MemoryError, //
};
use core::ops::Range;
use kernel::sync::{
    atomic::{
        Atomic,
        Relaxed, //
    },
    Arc, //
};

/// Why bytes did not move.
enum Miss {
    Denied,
    /// The page at this address of the process is absent.
    Absent(usize),
}

/// Checked access to a range of a region. While it lasts, no key to it can be invalidated.
struct Opened<'a> {
    backing: &'a Backing,
    offset: usize,
    write: bool,
}

impl Opened<'_> {
    /// Calls `action` with the memory from `skip` on, as far as it is contiguous.
    #[inline]
    fn with_span<R>(&self, skip: usize, action: impl FnOnce(Span<'_>) -> R) -> Result<R, Miss> {
        let offset = self.offset.checked_add(skip).ok_or(Miss::Denied)?;
        match self.backing {
            Backing::None => Err(Miss::Denied),
            Backing::Pinned(pages) => pages.at(offset).map(action).ok_or(Miss::Denied),
            Backing::Fast(pages) => pages.with_page(offset, action).ok_or(Miss::Denied),
            Backing::OnDemand(mirror, start) => {
                let address = start.checked_add(offset).ok_or(Miss::Denied)?;
                mirror
                    .with_page(address, self.write, action)
                    .ok_or(Miss::Absent(address))
            }
        }
    }

    /// Moves the next `length` bytes of `cursor`.
    #[inline]
    fn copy(
        &self,
        cursor: &mut Cursor<impl Iterator<Item: Payload>>,
        length: usize,
    ) -> Result<(), Miss> {
        let mut done = 0;
        while done < length {
            match self.with_span(done, |span| cursor.copy(span, length.wrapping_sub(done)))? {
                0 => return Err(Miss::Denied),
                count => done = done.wrapping_add(count),
            }
        }
        Ok(())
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

/// A QP's way to memory.
pub(crate) struct Accessor {
    keys: Arc<Keys>,
    pub(crate) pd: PdId,
    /// The QP's serial number.
    qp: u64,
    /// The last local and the last remote object, with their indices, to spare the look-up.
    recent: [Option<(u32, Keyed)>; 2],
    /// The addresses of the last long message that the peer began.
    message: Range<u64>,
    /// The fault that waits for, or is with, the worker.
    pub(crate) fault: Option<Fault>,
    /// A fault that failed, until its access has been refused.
    pub(crate) failed_fault: Option<(Fault, MemoryError)>,
}

impl Accessor {
    pub(crate) fn new(keys: Arc<Keys>, pd: PdId) -> Self {
        Self {
            keys,
            pd,
            qp: next_serial(),
            recent: [None, None],
            message: 0..0,
            fault: None,
            failed_fault: None,
        }
    }

    /// Checks `request`, and calls `action` with its range.
    #[inline]
    fn open<R>(
        &mut self,
        request: &Request,
        action: impl FnOnce(&Opened<'_>) -> Result<R, Miss>,
    ) -> Result<R, MemoryError> {
        let Request {
            pd,
            key,
            address,
            length,
            access,
            ..
        } = *request;
        let [local, remote] = &mut self.recent;
        let recent = if request.is_remote { remote } else { local };
        let is_stale = |(index, object): &(u32, Keyed)| {
            let is_gone = match object {
                Keyed::Mr(region) => &region.is_gone,
                Keyed::Mw(window) => &window.is_gone,
            };
            *index != index_of(key) || is_gone.load(Relaxed)
        };
        if recent.as_ref().is_none_or(is_stale) {
            *recent = self.keys.find(key).map(|object| (index_of(key), object));
        }

        let (window_state, state, region, offset);
        match &recent.as_ref().ok_or(Denied)?.1 {
            Keyed::Mr(found) => {
                (region, state) = (found, found.state.read());
                let grant = state.grant.filter(|_| state.pd == pd && state.key == key);
                offset = grant.ok_or(Denied)?.check(address, length, access)?;
            }
            Keyed::Mw(window) => {
                window_state = window.state.read();
                let matches = request.is_remote && window.pd == pd && window_state.key == key;
                let binding = window_state.binding.as_ref();
                let binding = binding
                    .filter(|binding| matches && binding.qp.is_none_or(|qp| qp == self.qp))
                    .ok_or(Denied)?;
                let inside = binding.grant.check(address, length, access)?;
                (region, state) = (&binding.region, binding.region.state.read());
                offset = binding.offset.checked_add(inside).ok_or(Denied)?;
            }
        }

        let write =
            access.intersects(Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        let (backing, offset) = (&state.backing, usize::try_from(offset).map_err(|_| Denied)?);
        let (absent, first) = match (
            action(&Opened {
                backing,
                offset,
                write,
            }),
            backing,
        ) {
            (Ok(value), _) => return Ok(value),
            (Err(Miss::Absent(absent)), Backing::OnDemand(_, start)) => {
                (absent, start.saturating_add(offset))
            }
            _ => return Err(MemoryError::Denied),
        };
        let addresses = absent..first.saturating_add(request.ahead.max(length) as usize);
        let fault = Fault {
            region: region.clone(),
            addresses,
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
        let ahead = if self.message.contains(&address) {
            self.message.end.wrapping_sub(address)
        } else {
            0
        };
        Request {
            pd: self.pd,
            key,
            is_remote: true,
            address,
            length: length as u64,
            access,
            ahead,
        }
    }

    /// Checks that the peer may do `access` to a whole message.
    pub(crate) fn check_remote(
        &mut self,
        key: u32,
        address: u64,
        length: u32,
        access: Access,
    ) -> Result<(), Denied> {
        self.message = address..address.saturating_add(length.into());
        let request = self.remote(key, address, length as usize, access);
        self.open(&request, |_| Ok(())).map_err(|_| Denied)
    }

    /// Checks that the peer may do `access` to the whole object that `key` names.
    pub(crate) fn check_remote_object(&mut self, key: u32, access: Access) -> Result<(), Denied> {
        let grant = match self.keys.find(key).ok_or(Denied)? {
            Keyed::Mr(region) => region.state.read().grant,
            Keyed::Mw(window) => window
                .state
                .read()
                .binding
                .as_ref()
                .map(|bound| bound.grant),
        };
        self.check_remote(key, grant.ok_or(Denied)?.start, 0, access)
    }

    /// Copies a run to or from memory for the peer. Returns how many payloads have moved.
    pub(crate) fn copy_remote<P: Payload>(
        &mut self,
        key: u32,
        address: u64,
        mut cursor: Cursor<impl Iterator<Item = P>>,
    ) -> Result<u32, MemoryError> {
        let length = cursor.left;
        let request = self.remote(key, address, length, P::RIGHTS.1);
        let outcome = self.open(&request, |opened| opened.copy(&mut cursor, length));
        cursor.finish(outcome)
    }

    /// Calls `action` with an aligned word to which the peer has `access`.
    pub(crate) fn with_word<R>(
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
        self.open(&request, |opened| {
            opened
                .with_span(0, |span| span.word().map(action))?
                .ok_or(Miss::Denied)
        })
    }

    /// Copies a run to or from the buffers of a WQE that was posted in `pd`, from `offset` on.
    /// Returns how many payloads have moved.
    #[inline(never)]
    pub(crate) fn copy_list<'a, P: Payload>(
        &mut self,
        pd: PdId,
        sges: impl Iterator<Item = Sge<'a>>,
        offset: u32,
        mut cursor: Cursor<impl Iterator<Item = P>>,
    ) -> Result<u32, MemoryError> {
        let (mut skip, mut outcome) = (offset as usize, Ok(()));
        for sge in sges {
            let size = match sge {
                Sge::Direct(span) => span.len(),
                Sge::Keyed { length, .. } => length as usize,
            };
            let Some(ahead @ 1..) = size.checked_sub(skip) else {
                skip = skip.wrapping_sub(size);
                continue;
            };
            let part = ahead.min(cursor.left);
            outcome = match sge {
                Sge::Direct(span)
                    if span.skip(skip).map(|span| cursor.copy(span, part)) == Some(part) =>
                {
                    Ok(())
                }
                Sge::Direct(_) => Err(MemoryError::Denied),
                Sge::Keyed { address, key, .. } => {
                    // A bad send fails before any of it leaves. Programs post receives that reach
                    // past their region, so those are checked only as far as they are filled.
                    let access = P::RIGHTS.0;
                    let length = if access == Access::NONE { ahead } else { part } as u64;
                    let address = address.checked_add(skip as u64).ok_or(Denied)?;
                    let request = Request {
                        pd,
                        key,
                        is_remote: false,
                        address,
                        length,
                        access,
                        ahead: ahead as u64,
                    };
                    self.open(&request, |opened| opened.copy(&mut cursor, part))
                }
            };
            if outcome.is_err() || cursor.left == 0 {
                break;
            }
            skip = 0;
        }
        cursor.finish(outcome)
    }

    /// Binds a window.
    pub(crate) fn bind(&self, bind: &Bind) -> Result<(), Denied> {
        let Some(Keyed::Mw(window)) = self.keys.find(bind.mw_key) else {
            return Err(Denied);
        };
        let region = match self.keys.find(bind.mr_key) {
            Some(Keyed::Mr(region)) => Some(region),
            _ => None,
        };
        window.bind(self.pd, self.qp, region, bind)
    }

    /// Executes a fast registration.
    pub(crate) fn register(
        &self,
        what: &Registration,
        request: RegistrationRequest<'_>,
    ) -> Result<(), Denied> {
        let grant = Grant {
            start: what.address,
            length: what.length,
            access: what.access,
        };
        match self.keys.find(what.mr_key) {
            Some(Keyed::Mr(region)) => region.register(self.pd, what.key, grant, request),
            _ => Err(Denied),
        }
    }

    /// Invalidates a fast registration or a window of type 2.
    pub(crate) fn invalidate(&self, key: u32, for_peer: bool) -> Result<(), Denied> {
        match self.keys.find(key).ok_or(Denied)? {
            Keyed::Mr(region) => region.invalidate(self.pd, key),
            Keyed::Mw(window) => window.invalidate(self.pd, key, for_peer.then_some(self.qp)),
        }
    }
}
