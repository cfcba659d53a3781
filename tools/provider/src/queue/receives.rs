// SPDX-License-Identifier: GPL-2.0

//! The receive ring of a QP or an SRQ.

use super::ring::{write_list, Ring};
use crate::errno::{ensure, Result, ENOMEM};
use crate::sys::{c::ibv_sge, Mapped};
use crate::uapi::layout::{Plain, ReceiveEntry};
use std::mem::offset_of;

pub(crate) struct Receives {
    ring: Ring<{ size_of::<ReceiveEntry>() }>,
    pub(crate) max_sges: u32,
}

impl Receives {
    pub(crate) fn new(memory: Mapped, max_sges: u32) -> Result<Self> {
        Ring::new(memory).map(|ring| Self { ring, max_sges })
    }

    #[inline]
    pub(crate) fn post(&mut self, id: u64, list: &[ibv_sge]) -> Result {
        let index = self.ring.producer();
        let next = self.ring.after(index);
        ensure(next != self.ring.consumer(), ENOMEM)?;
        let (entry, tail) = self.ring.slot(index);
        id.write(&mut entry[offset_of!(ReceiveEntry, wr_id)..]);
        write_list(
            &mut entry[offset_of!(ReceiveEntry, dma)..],
            tail,
            list,
            self.max_sges,
        )?;
        self.ring.set_producer(next);
        Ok(())
    }
}
