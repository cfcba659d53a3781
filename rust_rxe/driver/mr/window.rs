// SPDX-License-Identifier: GPL-2.0

//! Memory windows (MWs).

use super::{
    keys::with_tag_of,
    Grant,
    Mr,
    PdId, //
};
use crate::abstractions::{
    compat::atomic::decrement,
    rdma::Access, //
};
use crate::driver::prelude::*;
use crate::transport::{
    Bind,
    Denied, //
};

/// The part of a region that a window shows. It keeps the region from being deregistered.
pub(super) struct Binding {
    pub(super) region: Arc<Mr>,
    /// Where the window begins in the region.
    pub(super) offset: u64,
    /// The window's own bounds and rights.
    pub(super) grant: Grant,
    /// The serial number of the one queue pair that may use a window of type 2.
    pub(super) qp: Option<u64>,
}

impl Binding {
    fn new(region: Arc<Mr>, pd: PdId, qp: Option<u64>, bind: &Bind) -> Result<Self, Denied> {
        let access = Access::from_bits(bind.access);
        let writes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        let state = region.state.read();
        let whole = state.grant.ok_or(Denied)?;
        ensure(state.is_named(pd, bind.mr_key), Denied)?;
        ensure(!whole.access.contains(Access::ZERO_BASED), Denied)?;
        let may_write = whole.access.contains(Access::LOCAL_WRITE);
        ensure(may_write || !writes, Denied)?;
        let offset = whole.check(bind.address, bind.length, Access::MW_BIND)?;
        region.windows.add(1, Relaxed);
        drop(state);

        Ok(Self {
            region,
            offset,
            grant: Grant::new(bind.address, bind.length, access),
            qp,
        })
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        decrement(&self.region.windows);
    }
}

pub(super) struct State {
    pub(super) key: u32,
    pub(super) binding: Option<Binding>,
}

/// A memory window.
#[pin_data]
pub(crate) struct Mw {
    pub(super) pd: PdId,
    is_type_1: bool,
    /// The window has been freed, so its index may name another object.
    pub(super) is_gone: AtomicFlag,
    /// Every access holds this for reading, so a change waits for them.
    #[pin]
    pub(super) state: RwLockBh<State>,
}

impl Mw {
    pub(crate) fn new(pd: PdId, key: u32, is_type_1: bool) -> Result<Arc<Self>> {
        let window = pin_init!(Self {
            pd,
            is_type_1,
            is_gone: AtomicFlag::new(false),
            state <- new_rwlock_bh!(State { key, binding: None }),
        });
        Arc::pin_init(window, GFP_KERNEL_ACCOUNT)
    }

    /// Ends all access through it, for good.
    pub(crate) fn retire(&self) {
        let mut state = self.state.write();
        self.is_gone.store(true, Relaxed);
        state.binding = None;
    }

    /// Binds the window for the queue pair with the serial number `qp`.
    pub(super) fn bind(
        &self,
        pd: PdId,
        qp: u64,
        region: Option<Arc<Mr>>,
        bind: &Bind,
    ) -> Result<(), Denied> {
        let mut state = self.state.write();
        // Type 1 is bound over and over, and unbound by an empty range. Type 2 is invalidated.
        let allowed = if self.is_type_1 {
            !Access::from_bits(bind.access).contains(Access::ZERO_BASED)
        } else {
            state.binding.is_none() && bind.length > 0
        };
        ensure(allowed && self.pd == pd, Denied)?;
        ensure(!self.is_gone.load(Relaxed), Denied)?;
        let qp = (!self.is_type_1).then_some(qp);
        state.binding = (bind.length > 0)
            .then(|| Binding::new(region.ok_or(Denied)?, pd, qp, bind))
            .transpose()?;
        state.key = with_tag_of(state.key, bind.new_key);
        Ok(())
    }

    /// Invalidates a window of type 2. A peer must ask `via` the queue pair that bound it.
    pub(super) fn invalidate(&self, pd: PdId, key: u32, via: Option<u64>) -> Result<(), Denied> {
        let mut state = self.state.write();
        ensure(!self.is_type_1 && self.pd == pd && state.key == key, Denied)?;
        let binder = state.binding.as_ref().map_or(via, |binding| binding.qp);
        ensure(via.is_none() || binder == via, Denied)?;
        state.binding = None;
        Ok(())
    }
}
