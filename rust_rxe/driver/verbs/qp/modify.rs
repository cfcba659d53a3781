// SPDX-License-Identifier: GPL-2.0

//! Changing and reading the state and attributes of a queue pair.

use super::{
    service,
    QpObject, //
};
use crate::abstractions::{
    compat::errno::EOPNOTSUPP,
    rdma::{
        Access,
        Address,
        QpAttributes,
        QpMask,
        QpState,
        QpStatus, //
    },
};
use crate::driver::{
    qp::{
        core_state,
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
use kernel::prelude::*;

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
    fn refuse(&self, error: impl Into<Error>, cause: fmt::Arguments<'_>) -> Error {
        let number = self.qp.number;
        self.qp
            .reporter()
            .refuse(error, format_args!("QP {number}: refused to modify"), cause)
    }

    /// Checks what does not depend on the state.
    fn check_values(&self, changes: &QpAttributes, mask: QpMask) -> Result {
        if mask.has_unsupported() {
            return Err(self.refuse(
                EOPNOTSUPP,
                format_args!(
                    "the mask {mask} asks for an alternate path, a rate limit or new sizes"
                ),
            ));
        }
        let max_reads = self.device.stack.settings.max_qp_rd_atom;
        for (name, value, limit) in [
            ("pkey_index", changes.pkey_index.map(u32::from), 0),
            ("timeout", changes.timeout.map(u32::from), MAX_TIME_CODE),
            (
                "min_rnr_timer",
                changes.min_rnr_timer.map(u32::from),
                MAX_TIME_CODE,
            ),
            ("retry_cnt", changes.retry_cnt.map(u32::from), MAX_RETRIES),
            ("rnr_retry", changes.rnr_retry.map(u32::from), MAX_RETRIES),
            (
                "max_rd_atomic",
                changes.max_rd_atomic.map(u32::from),
                max_reads,
            ),
            (
                "max_dest_rd_atomic",
                changes.max_dest_rd_atomic.map(u32::from),
                max_reads,
            ),
            ("dest_qp_num", changes.dest_qp_num, Qpn::MULTICAST.get()),
        ] {
            if let Some(value) = value.filter(|&value| value > limit) {
                return Err(self.refuse(
                    EINVAL,
                    format_args!("{name} is {value}, and the limit is {limit}"),
                ));
            }
        }
        if let Some(code) = changes
            .path_mtu
            .filter(|&code| Mtu::from_ib(code).is_none())
        {
            return Err(self.refuse(EINVAL, format_args!("path_mtu {code} is no MTU's code")));
        }
        changes
            .address
            .as_ref()
            .map_or(Ok(()), |address| self.check_address(address))
    }

    fn check_address(&self, address: &Address) -> Result {
        let (index, source, destination) = (address.gid_index, address.source, address.destination);
        if source.is_ipv4() != destination.is_ipv4() {
            return Err(self.refuse(
                EINVAL,
                format_args!("GID {index} is {source}, which cannot reach {destination}"),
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

    fn check_transition(&self, engine: &Engine, changes: &QpAttributes, mask: QpMask) -> Result {
        let from = core_state(engine.protocol.state());
        let to = changes.state.unwrap_or(from);
        if let Some(assumed) = changes.current_state.filter(|&assumed| assumed != from) {
            return Err(self.refuse(
                EINVAL,
                format_args!("it is in {from:?}, not in {assumed:?}"),
            ));
        }
        if !mask.allows(self.kind, from, to) {
            let kind = self.kind;
            return Err(self.refuse(
                EINVAL,
                format_args!("{kind:?} cannot go from {from:?} to {to:?} with the mask {mask}"),
            ));
        }
        if engine.protocol.is_draining() && !matches!(to, QpState::Err | QpState::Reset) {
            return Err(self.refuse(
                EINVAL,
                format_args!("it cannot go to {to:?} before its send queue has drained"),
            ));
        }
        Ok(())
    }

    pub(super) fn change(&self, changes: &QpAttributes, mask: QpMask) -> Result {
        self.check_values(changes, mask)?;
        if self.qp.endpoint.is_user && changes.state == Some(QpState::Init) {
            self.device.explain_first_gid();
        }
        let table = |count| filled(ReplySlot::count_for(count), ReplySlot::default);
        let mut replies = changes.max_dest_rd_atomic.map(table).transpose()?;
        let outcome = self.qp.lock(|locked| {
            if matches!(changes.state, Some(QpState::Reset | QpState::Err)) {
                locked.settle();
            }
            let engine = &mut *locked.engine;
            self.check_transition(engine, changes, mask)?;
            // The old table is freed once the lock has been released.
            replies = replies
                .take()
                .map(|replies| engine.protocol.replace_replies(replies));
            apply(engine, changes);
            if let Some(mtu) = changes.path_mtu.and_then(Mtu::from_ib) {
                engine.resources.is_oversized = self.warn_if_oversized(mtu);
            }
            if let Some(state) = changes.state {
                locked.move_to(
                    transport_state(state),
                    changes.notify_drained.unwrap_or(false),
                );
            }
            Ok(())
        });
        self.qp.endpoint.task.kick(Reason::Other);
        outcome
    }

    pub(super) fn status(
        &self,
        Engine {
            protocol,
            resources,
            ..
        }: &Engine,
    ) -> QpStatus {
        let own = protocol.attributes();
        let mtu = if service(self.kind) == Service::Datagram {
            self.device.port.mtu()
        } else {
            own.path_mtu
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
