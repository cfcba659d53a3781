// SPDX-License-Identifier: GPL-2.0

//! Changing and reading the state and attributes of a queue pair.

use super::{
    service,
    QpObject, //
};
use crate::abstractions::rdma::{
    Access,
    Address,
    QpAttributes,
    QpMask,
    QpState,
    QpStatus, //
};
use crate::driver::{
    inject::Verb,
    prelude::*,
    qp::{
        core_state,
        Breach,
        Engine, //
    },
    sched::Reason,
    table::filled, //
};
use crate::transport::{
    ReplySlot,
    Service,
    State, //
};
use crate::wire::{
    Mtu,
    Psn,
    Qpn, //
};
use core::fmt;

/// The largest code for a time, in five bits.
const MAX_TIME_CODE: u32 = 31;
/// The largest count of retries, in three bits.
const MAX_RETRIES: u32 = 7;

fn transport_state(state: QpState) -> State {
    match state {
        QpState::Reset => State::Reset,
        QpState::Init => State::Init,
        QpState::Rtr => State::ReadyToReceive,
        QpState::Rts => State::ReadyToSend,
        QpState::Sqd => State::SendQueueDrain,
        QpState::Sqe => State::SendQueueError,
        QpState::Err => State::Error,
    }
}

impl QpObject {
    fn explain(&self, cause: fmt::Arguments<'_>) {
        let (reporter, number) = (self.qp.reporter(), self.qp.number);
        reporter.log(format_args!("QP {number}: refused to modify: {cause}"));
    }

    fn invalid(&self, cause: fmt::Arguments<'_>) -> Result {
        self.explain(cause);
        Err(EINVAL)
    }

    /// Checks what does not depend on the state.
    fn check_values(&self, new: &QpAttributes, mask: QpMask) -> Result {
        if mask.has_unsupported() {
            self.explain(format_args!(
                "the mask {mask} asks for an alternate path, a rate limit or new sizes"
            ));
            return Err(EOPNOTSUPP.into());
        }
        let max_reads = self.device.stack.settings.max_qp_rd_atom;
        let wide = |value: Option<u8>| value.map(u32::from);
        for (name, value, limit) in [
            ("pkey_index", new.pkey_index.map(u32::from), 0),
            ("timeout", wide(new.timeout), MAX_TIME_CODE),
            ("min_rnr_timer", wide(new.min_rnr_timer), MAX_TIME_CODE),
            ("retry_cnt", wide(new.retry_cnt), MAX_RETRIES),
            ("rnr_retry", wide(new.rnr_retry), MAX_RETRIES),
            ("max_rd_atomic", wide(new.max_rd_atomic), max_reads),
            (
                "max_dest_rd_atomic",
                wide(new.max_dest_rd_atomic),
                max_reads,
            ),
            ("dest_qp_num", new.dest_qp_num, Qpn::MULTICAST.get()),
        ] {
            if let Some(value) = value.filter(|&value| value > limit) {
                return self.invalid(format_args!("{name} is {value}, and the limit is {limit}"));
            }
        }
        if let Some(code) = new.path_mtu.filter(|&code| Mtu::from_ib(code).is_none()) {
            return self.invalid(format_args!("path_mtu {code} is no MTU's code"));
        }
        let is_mixed = |path: &Address| path.source.is_ipv4() != path.destination.is_ipv4();
        if let Some(path) = new.address.filter(is_mixed) {
            let (index, from, to) = (path.gid_index, path.source, path.destination);
            return self.invalid(format_args!(
                "GID {index} is {from}, which cannot reach {to}"
            ));
        }
        Ok(())
    }

    /// Programs ask for the largest path MTU without looking, and it works while packets are short.
    fn warn_if_oversized(&self, path_mtu: Mtu) -> bool {
        let (mtu, active) = (path_mtu.bytes(), self.device.port.mtu().bytes());
        if mtu > active {
            self.qp.reporter().log(format_args!(
                "QP {}: the path MTU is {mtu}, and the port's MTU is {active}: longer messages can fail",
                self.qp.number
            ));
        }
        mtu > active
    }

    /// In the strict mode, refuses what would only be warned of.
    fn check_path_mtu(&self, engine: &mut Engine, changes: &QpAttributes) -> Result {
        let active = self.device.port.mtu().bytes();
        let mtu = changes.path_mtu.and_then(Mtu::from_ib).map(Mtu::bytes);
        let (Some(strict), Some(mtu)) = (
            &mut engine.resources.strict,
            mtu.filter(|&mtu| mtu > active),
        ) else {
            return Ok(());
        };
        if strict.is_news(Breach::PathMtu) {
            let (reporter, number) = (self.qp.reporter(), self.qp.number);
            reporter.answer(format_args!(
                "QP {number}: strict: the path MTU is {mtu}, and the port's MTU is {active}"
            ));
        }
        Err(EINVAL)
    }

    fn check_transition(&self, engine: &Engine, changes: &QpAttributes, mask: QpMask) -> Result {
        let from = core_state(engine.protocol.state());
        let (kind, to) = (self.kind, changes.state.unwrap_or(from));
        if let Some(assumed) = changes.current_state.filter(|&assumed| assumed != from) {
            self.invalid(format_args!("it is in {from:?}, not in {assumed:?}"))
        } else if !mask.allows(kind, from, to) {
            self.invalid(format_args!(
                "{kind:?} cannot go from {from:?} to {to:?} with the mask {mask}"
            ))
        } else if engine.protocol.is_draining() && !matches!(to, QpState::Err | QpState::Reset) {
            self.invalid(format_args!(
                "it cannot go to {to:?} before its send queue has drained"
            ))
        } else {
            Ok(())
        }
    }

    pub(super) fn change(&self, changes: &QpAttributes, mask: QpMask) -> Result {
        // A kernel consumer frees its buffers whatever this returns, and a failed card lets go too.
        let is_stop = matches!(changes.state, Some(QpState::Reset | QpState::Err));
        if !is_stop || (self.qp.endpoint.is_user && !self.device.port.injector.is_dead()) {
            self.admit(Verb::ModifyQp)?;
        }
        self.check_values(changes, mask)?;
        if self.qp.endpoint.is_user && changes.state == Some(QpState::Init) {
            self.device.explain_first_gid();
        }
        let table = |depth| match self.device.stack.settings.strict {
            true => filled(usize::from(depth), ReplySlot::default),
            false => filled(ReplySlot::count_for(depth), ReplySlot::default),
        };
        let mut replies = changes.max_dest_rd_atomic.map(table).transpose()?;
        let outcome = self.qp.lock(|locked| {
            if is_stop {
                locked.settle();
            }
            let engine = &mut *locked.engine;
            self.check_transition(engine, changes, mask)?;
            self.check_path_mtu(engine, changes)?;
            // The old table is freed once the lock has been released.
            let new = replies.take();
            replies = new.map(|new| engine.protocol.replace_replies(new));
            apply(engine, changes);
            if let Some(mtu) = changes.path_mtu.and_then(Mtu::from_ib) {
                engine.resources.is_oversized = self.warn_if_oversized(mtu);
            }
            if let Some(state) = changes.state {
                let notify_drained = changes.notify_drained.unwrap_or(false);
                locked.move_to(transport_state(state), notify_drained);
            }
            Ok(())
        });
        self.qp.endpoint.task.kick(Reason::Other);
        outcome
    }

    pub(super) fn status(&self, engine: &Engine) -> QpStatus {
        let (protocol, resources) = (&engine.protocol, &engine.resources);
        let own = protocol.attributes();
        let mtu = match service(self.kind) {
            Service::Datagram => self.device.port.mtu(),
            _ => own.path_mtu,
        };
        let attributes = QpAttributes {
            state: Some(core_state(protocol.state())),
            access: Some(resources.access),
            qkey: Some(own.qkey),
            address: resources.address,
            path_mtu: Some(mtu.to_ib()),
            timeout: Some(own.timeout),
            retry_cnt: Some(own.retry_count),
            rnr_retry: Some(own.rnr_retry),
            min_rnr_timer: Some(own.min_rnr_timer),
            rq_psn: Some(protocol.receive_psn().get()),
            sq_psn: Some(protocol.send_psn().get()),
            max_rd_atomic: Some(own.max_rd_atomic),
            max_dest_rd_atomic: Some(resources.max_replies),
            dest_qp_num: Some(own.peer.get()),
            ..QpAttributes::default()
        };
        QpStatus {
            attributes,
            is_draining: protocol.is_draining(),
            signal_all: self.signal_all,
        }
    }
}

fn apply(engine: &mut Engine, changes: &QpAttributes) {
    fn set<T>(field: &mut T, value: Option<T>) {
        if let Some(value) = value {
            *field = value;
        }
    }
    let resources = &mut engine.resources;
    set(&mut resources.access, changes.access);
    set(&mut resources.address, changes.address.map(Some));
    set(&mut resources.max_replies, changes.max_dest_rd_atomic);

    let own = engine.protocol.attributes_mut();
    own.remote_read = resources.access.contains(Access::REMOTE_READ);
    own.remote_write = resources.access.contains(Access::REMOTE_WRITE);
    own.remote_atomic = resources.access.contains(Access::REMOTE_ATOMIC);
    set(&mut own.peer, changes.dest_qp_num.map(Qpn::new));
    set(&mut own.path_mtu, changes.path_mtu.and_then(Mtu::from_ib));
    set(&mut own.qkey, changes.qkey);
    set(&mut own.timeout, changes.timeout);
    set(&mut own.retry_count, changes.retry_cnt);
    set(&mut own.rnr_retry, changes.rnr_retry);
    set(&mut own.min_rnr_timer, changes.min_rnr_timer);
    set(&mut own.max_rd_atomic, changes.max_rd_atomic);
    if let Some(psn) = changes.sq_psn {
        engine.protocol.set_send_psn(Psn::new(psn));
    }
    if let Some(psn) = changes.rq_psn {
        engine.protocol.set_receive_psn(Psn::new(psn));
    }
}
