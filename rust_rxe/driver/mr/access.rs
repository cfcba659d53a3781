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
    }, //
};
use crate::driver::{
    prelude::*,
    table::next_serial, //
};
use crate::transport::{
    Bind,
    Denied,
    MemoryError, //
};
use core::ops::Range;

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
                let outcome = mirror.with_page(address, self.write, action);
                outcome.ok_or(Miss::Absent(address))
            }
            Backing::DmaBuf(buffer, start) => {
                let span = buffer.at(start.saturating_add(offset));
                span.map(action).ok_or(Miss::Denied)
            }
            Backing::Device(memory, start) => {
                let span = memory.at(start.saturating_add(offset));
                span.map(action).ok_or(Miss::Denied)
            }
        }
    }

    /// Moves the next `len` bytes of `cursor`.
    #[inline]
    fn copy<I: Iterator<Item: Payload>>(
        &self,
        cursor: &mut Cursor<I>,
        len: usize,
    ) -> Result<(), Miss> {
        let mut done = 0;
        while done < len {
            match self.with_span(done, |span| cursor.copy(span, len.wrapping_sub(done)))? {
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
        let (pd, key, access) = (request.pd, request.key, request.access);
        let check = |grant: Grant| grant.check(request.address, request.length, access);
        let [local, remote] = &mut self.recent;
        let recent = if request.is_remote { remote } else { local };
        let is_stale = |(index, object): &(u32, Keyed)| *index != index_of(key) || object.is_gone();
        if recent.as_ref().is_none_or(is_stale) {
            *recent = self.keys.find(key).map(|object| (index_of(key), object));
        }

        let (window_state, state, region, offset);
        match &recent.as_ref().ok_or(Denied)?.1 {
            Keyed::Mr(found) => {
                (region, state) = (found, found.state.read());
                ensure(state.is_named(pd, key), Denied)?;
                offset = check(state.grant.ok_or(Denied)?)?;
            }
            Keyed::Mw(window) => {
                window_state = window.state.read();
                let matches = request.is_remote && window.pd == pd && window_state.key == key;
                let binding = window_state.binding.as_ref().ok_or(Denied)?;
                ensure(matches && binding.qp.is_none_or(|qp| qp == self.qp), Denied)?;
                let inside = check(binding.grant)?;
                (region, state) = (&binding.region, binding.region.state.read());
                offset = binding.offset.checked_add(inside).ok_or(Denied)?;
            }
        }

        let write = access.intersects(Access::ANY_WRITE);
        let (backing, offset) = (&state.backing, usize::try_from(offset).map_err(|_| Denied)?);
        let opened = Opened {
            backing,
            offset,
            write,
        };
        let (absent, start) = match (action(&opened), backing) {
            (Ok(value), _) => return Ok(value),
            (Err(Miss::Absent(absent)), Backing::OnDemand(_, start)) => (absent, start),
            _ => return Err(MemoryError::Denied),
        };
        let wanted = request.ahead.max(request.length) as usize;
        let addresses = absent..start.saturating_add(offset).saturating_add(wanted);
        let fault = Fault {
            region: region.clone(),
            generation: state.generation,
            addresses,
            write,
        };
        let failed = &mut self.failed_fault;
        if let Some((_, error)) = failed.take_if(|(failed, _)| failed.is_same(&fault)) {
            return Err(error);
        }
        self.fault.get_or_insert(fault);
        Err(MemoryError::Pending)
    }

    fn remote(&self, key: u32, address: u64, length: usize, access: Access) -> Request {
        let is_inside = self.message.contains(&address);
        let end = if is_inside { self.message.end } else { address };
        Request {
            pd: self.pd,
            key,
            is_remote: true,
            address,
            length: length as u64,
            access,
            ahead: end.wrapping_sub(address),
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
            Keyed::Mw(mw) => mw.state.read().binding.as_ref().map(|bound| bound.grant),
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
        let mut request = self.remote(key, address, size_of::<u64>(), access);
        request.ahead = 0;
        let on_word = |span: Span<'_>| span.word().map(action).ok_or(Miss::Denied);
        self.open(&request, |opened| opened.with_span(0, on_word)?)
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
                Sge::Direct(span) => {
                    let copied = span.skip(skip).map(|span| cursor.copy(span, part));
                    ensure(copied == Some(part), MemoryError::Denied)
                }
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
        window.bind(self.pd, self.qp, self.keys.region(bind.mr_key), bind)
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
        let region = self.keys.region(what.mr_key).ok_or(Denied)?;
        region.register(self.pd, what.key, grant, request)
    }

    /// Invalidates a fast registration or a window of type 2.
    pub(crate) fn invalidate(&self, key: u32, for_peer: bool) -> Result<(), Denied> {
        match self.keys.find(key).ok_or(Denied)? {
            Keyed::Mr(region) => region.invalidate(self.pd, key),
            Keyed::Mw(window) => window.invalidate(self.pd, key, for_peer.then_some(self.qp)),
        }
    }
}
