// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::object::{refuse, status, Message, Object};
use super::{
    c::*,
    context::{map, Context},
    domain::{claim_parent, has_one_thread, Claim},
    lock::Lock,
    post::ring_by_handle,
};
use crate::errno::{check, Result, EINVAL, EIO, ENOENT};
use crate::offer;
use crate::queue::{Batching, Completions, Drains};
use crate::uapi::{
    features::Features,
    layout::{CompletionEntry, CompletionTimes, Mapping, Plain},
};
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{mem::offset_of, slice};

// `poll` hands entries over as they are.
const _: () = assert!(
    size_of::<ibv_wc>() == size_of::<CompletionEntry>()
        && offset_of!(ibv_wc, dlid_path_bits) == offset_of!(CompletionEntry, dlid_path_bits)
);

struct State {
    /// It is missing only if a resized ring could not be mapped.
    ring: Option<Completions>,
    /// The entry that the extended calls are reading.
    current: CompletionEntry,
    /// Its times, if the CQ was made with any.
    times: CompletionTimes,
}

pub(super) struct Cq {
    state: Lock<State>,
    pub(super) drains: Drains,
    pub(super) batching: Batching,
    /// The thread that is between `start_poll` and `end_poll`, or zero.
    poller: AtomicUsize,
    _parent: Option<Claim>,
}

impl Object for Cq {
    type Base = verbs_cq;
}

unsafe extern "C" fn poll(cq: *mut ibv_cq, count: c_int, places: *mut ibv_wc) -> c_int {
    if count <= 0 {
        return 0;
    }
    let places = slice::from_raw_parts_mut(places.cast(), count as usize);
    let Cq { state, drains, .. } = Cq::of(cq);
    state.with(|state| {
        state
            .ring
            .as_mut()
            .map_or(-EIO.get(), |ring| ring.take(places, drains) as c_int)
    })
}

/// Only the lock keeps the ring from being resized, and this thread may hold it for a poll.
unsafe extern "C" fn arm(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    let Cq {
        state, batching, ..
    } = Cq::of(cq);
    // It only saves time.
    batching.flush(|handle| _ = ring_by_handle((*cq).context, handle));
    if state.try_acquire() {
        let is_armed = state
            .held()
            .ring
            .as_ref()
            .is_some_and(|ring| ring.arm(solicited_only != 0));
        state.release();
        if is_armed {
            return 0;
        }
    }
    ibv_cmd_req_notify_cq(cq, solicited_only)
}

unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, attributes: *mut ibv_poll_cq_attr) -> c_int {
    if !attributes.is_null() && (*attributes).comp_mask != 0 {
        return status(Err(EINVAL));
    }
    Cq::of(cq).state.acquire();
    let code = next_poll(cq);
    // `end_poll` follows only a start that has succeeded.
    match code {
        0 => Cq::of(cq).poller.store(pthread_self() as usize, Relaxed),
        _ => Cq::of(cq).state.release(),
    }
    code
}

#[inline]
unsafe extern "C" fn next_poll(cq: *mut ibv_cq_ex) -> c_int {
    let Cq { state, drains, .. } = Cq::of(cq);
    let State {
        ring,
        current,
        times,
    } = state.held();
    let read =
        |entry: &[u8], tail: &[u8]| (*current, *times) = (Plain::read(entry), Plain::read(tail));
    let outcome = ring
        .as_mut()
        .ok_or(EIO)
        .and_then(|ring| ring.take_one(drains, read).ok_or(ENOENT));
    status(outcome.map(|()| ((*cq).wr_id, (*cq).status) = (current.wr_id, current.status)))
}

unsafe extern "C" fn end_poll(cq: *mut ibv_cq_ex) {
    Cq::of(cq).poller.store(0, Relaxed);
    Cq::of(cq).state.release();
}

/// Removes a QP's entries. A program may reset a QP from within the poll that showed its failure.
pub(super) unsafe fn forget(cq: *mut ibv_cq, qp: u32) {
    let Cq { state, poller, .. } = Cq::of(cq);
    let forget = |state: &mut State| state.ring.iter_mut().for_each(|ring| ring.forget(qp));
    match poller.load(Relaxed) == pthread_self() as usize {
        true => forget(state.held()),
        false => state.with(forget),
    }
}

fn add_extended_calls(cq: &mut ibv_cq_ex) {
    macro_rules! readers {
        ($($call:ident: $type:ty = $read:expr;)*) => {$(
            unsafe extern "C" fn $call(cq: *mut ibv_cq_ex) -> $type {
                let read: fn(&State) -> $type = $read;
                read(Cq::of(cq).state.held())
            }
            cq.$call = Some($call);
        )*};
    }
    readers! {
        read_opcode: u32 = |state| state.current.opcode;
        read_vendor_err: u32 = |state| state.current.vendor_err;
        read_byte_len: u32 = |state| state.current.byte_len;
        read_imm_data: u32 = |state| u32::from_ne_bytes(state.current.ex);
        read_qp_num: u32 = |state| state.current.qp_num;
        read_src_qp: u32 = |state| state.current.src_qp;
        read_wc_flags: u32 = |state| state.current.wc_flags;
        read_slid: u32 = |state| state.current.slid.into();
        read_sl: u8 = |state| state.current.sl;
        read_dlid_path_bits: u8 = |state| state.current.dlid_path_bits;
        read_completion_ts: u64 = |state| state.times.device;
        read_completion_wallclock_ns: u64 = |state| state.times.wall_clock;
    }
    cq.start_poll = Some(start_poll);
    cq.next_poll = Some(next_poll);
    cq.end_poll = Some(end_poll);
}

unsafe fn map_ring(context: *mut ibv_context, mapping: Mapping) -> Result<Completions> {
    Completions::new(map(context, mapping)?)
}

unsafe extern "C" fn create_ex(
    context: *mut ibv_context,
    attributes: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    let has_parent = (*attributes).comp_mask & IBV_CQ_INIT_ATTR_MASK_PD != 0;
    let is_private = match offer::check_cq(&*attributes, Context::behind(context).features) {
        Ok(is_private) => is_private || has_parent && has_one_thread((*attributes).parent_domain),
        Err(error) => return refuse(error),
    };
    let (ring, current, times) = (None, Plain::read(&[]), Plain::read(&[]));
    let state = Lock::new(
        State {
            ring,
            current,
            times,
        },
        is_private,
    );
    Cq {
        state,
        drains: Drains::default(),
        batching: Batching::default(),
        poller: AtomicUsize::new(0),
        _parent: has_parent
            .then(|| claim_parent((*attributes).parent_domain))
            .flatten(),
    }
    .create(|cq, ours| {
        let mut response = Message::<_, Mapping>::zeroed();
        check(ibv_cmd_create_cq_ex(
            context,
            attributes,
            #[cfg(cq_takes_attributes)]
            std::ptr::null_mut(),
            cq,
            std::ptr::null_mut(),
            0,
            response.start(),
            response.size(),
            0,
        ))?;
        let ring = map_ring(context, response.driver).inspect_err(|_| {
            // Destroying it takes the lock that libibverbs sets up once we have returned.
            verbs_init_cq(
                cq.cast(),
                context,
                std::ptr::null_mut(),
                std::ptr::null_mut(),
            );
            ibv_cmd_destroy_cq(cq.cast());
        })?;
        ours.state.held().ring = Some(ring);
        add_extended_calls(&mut *cq.cast());
        Ok(())
    })
}

unsafe extern "C" fn create(
    context: *mut ibv_context,
    entries: c_int,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    let (cqe, comp_vector) = (entries as u32, vector as u32);
    create_ex(
        context,
        &mut ibv_cq_init_attr_ex {
            cqe,
            channel,
            comp_vector,
            ..Default::default()
        },
    )
    .cast()
}

/// The module moves the entries, and needs our end to stay still meanwhile.
unsafe extern "C" fn resize(cq: *mut ibv_cq, entries: c_int) -> c_int {
    status(Cq::of(cq).state.with(|state| {
        let (mut command, mut response) = (Default::default(), Message::<_, Mapping>::zeroed());
        let size = size_of_val(&command);
        check(ibv_cmd_resize_cq(
            cq,
            entries,
            &mut command,
            size,
            response.start(),
            response.size(),
        ))?;
        state.ring = None;
        state.ring = Some(map_ring((*cq).context, response.driver)?);
        Ok(())
    }))
}

unsafe extern "C" fn moderate(cq: *mut ibv_cq, attributes: *mut ibv_modify_cq_attr) -> c_int {
    ibv_cmd_modify_cq(
        cq,
        attributes,
        &mut Default::default(),
        size_of::<ibv_modify_cq>(),
    )
}

/// The device's clock is this process's monotonic one. Programs take `tv_nsec` for all its ticks.
unsafe extern "C" fn read_clock(_: *mut ibv_context, values: *mut ibv_values_ex) -> c_int {
    if (*values).comp_mask & !IBV_VALUES_MASK_RAW_CLOCK != 0 {
        return status(Err(EINVAL));
    }
    if (*values).comp_mask != 0 {
        let mut now = timespec::default();
        clock_gettime(CLOCK_MONOTONIC as _, &mut now);
        let tv_nsec = now
            .tv_sec
            .wrapping_mul(1_000_000_000)
            .wrapping_add(now.tv_nsec);
        (*values).raw_clock = timespec { tv_sec: 0, tv_nsec };
    }
    0
}

unsafe extern "C" fn destroy(cq: *mut ibv_cq) -> c_int {
    Cq::free_after(cq, ibv_cmd_destroy_cq(cq))
}

pub(super) fn add_verbs(ops: &mut verbs_context_ops, features: Features) {
    ops.create_cq = Some(create);
    ops.create_cq_ex = Some(create_ex);
    ops.poll_cq = Some(poll);
    ops.req_notify_cq = Some(match features.has(Features::RING_ARMING) {
        true => arm,
        false => ibv_cmd_req_notify_cq,
    });
    ops.resize_cq = Some(resize);
    ops.destroy_cq = Some(destroy);
    if features.has(Features::TIMESTAMPS) {
        ops.query_rt_values = Some(read_clock);
    }
    if features.has(Features::MODERATION) {
        ops.modify_cq = Some(moderate);
    }
}
