// SPDX-License-Identifier: GPL-2.0

//! The words of the rules.

use super::rule::{
    Class,
    Event,
    Verb, //
};
use crate::transport::Status;
use core::fmt;

/// Words and what they mean.
pub(super) struct Names<T: 'static> {
    /// What a word may begin with, as it does in C.
    prefixes: &'static [&'static str],
    words: &'static [(&'static str, T)],
}

impl<T: Copy> Names<T> {
    /// The meaning of `word`, in either case.
    pub(super) fn find(&self, word: &str) -> Option<T> {
        let bare = self.prefixes.iter().find_map(|prefix| {
            let (front, rest) = word.split_at_checked(prefix.len())?;
            front.eq_ignore_ascii_case(prefix).then_some(rest)
        });
        let word = bare.unwrap_or(word);
        let found = self
            .words
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word));
        found.map(|&(_, meaning)| meaning)
    }
}

impl<T: PartialEq> Names<T> {
    /// The word for `meaning`.
    pub(super) fn word(&self, meaning: T) -> &'static str {
        let found = self.words.iter().find(|(_, other)| *other == meaning);
        found.map_or("", |(word, _)| word)
    }
}

impl<T> fmt::Display for Names<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (word, _)) in self.words.iter().enumerate() {
            write!(f, "{}{word}", if index == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}

pub(super) const PACKETS: Names<Class> = Names {
    prefixes: &["rdma_"],
    words: &[
        ("send", Class::Send),
        ("write", Class::Write),
        ("read", Class::Read),
        ("atomic", Class::Atomic),
        ("flush", Class::Flush),
        ("atomic_write", Class::AtomicWrite),
        ("read_response", Class::ReadResponse),
        ("ack", Class::Ack),
        ("atomic_ack", Class::AtomicAck),
        ("cnp", Class::Cnp),
    ],
};

pub(super) const REQUESTS: Names<Class> = Names {
    prefixes: &["rdma_"],
    words: &[
        ("send", Class::Send),
        ("write", Class::Write),
        ("read", Class::Read),
        ("atomic", Class::Atomic),
        ("flush", Class::Flush),
        ("atomic_write", Class::AtomicWrite),
        ("local", Class::Local),
        ("recv", Class::Receive),
    ],
};

pub(super) const EVENTS: Names<Event> = Names {
    prefixes: &["IBV_EVENT_", "IB_EVENT_"],
    words: &[
        ("QP_FATAL", Event::QpFatal),
        ("CQ_ERR", Event::CqError),
        ("SRQ_ERR", Event::SrqError),
        ("PORT_ERR", Event::PortDown(None)),
        ("PORT_ACTIVE", Event::PortUp),
        ("DEVICE_FATAL", Event::DeviceFatal),
    ],
};

pub(super) const VERBS: Names<Verb> = Names {
    prefixes: &["ibv_", "ib_"],
    words: &[
        ("open_device", Verb::OpenDevice),
        ("alloc_pd", Verb::AllocPd),
        ("create_ah", Verb::CreateAh),
        ("create_cq", Verb::CreateCq),
        ("resize_cq", Verb::ResizeCq),
        ("modify_cq", Verb::ModifyCq),
        ("open_xrcd", Verb::OpenXrcd),
        ("create_srq", Verb::CreateSrq),
        ("modify_srq", Verb::ModifySrq),
        ("create_qp", Verb::CreateQp),
        ("modify_qp", Verb::ModifyQp),
        ("query_qp", Verb::QueryQp),
        ("attach_mcast", Verb::AttachMcast),
        ("reg_mr", Verb::RegMr),
        ("alloc_mr", Verb::AllocMr),
        ("advise_mr", Verb::AdviseMr),
        ("alloc_mw", Verb::AllocMw),
        ("rereg_mr", Verb::ReregMr),
        ("reg_dmabuf_mr", Verb::RegDmabufMr),
        ("alloc_dm", Verb::AllocDm),
        ("reg_dm_mr", Verb::RegDmMr),
    ],
};

pub(super) const STATUSES: Names<Status> = Names {
    prefixes: &["IBV_WC_", "IB_WC_"],
    words: &[
        ("LOC_LEN_ERR", Status::LocalLength),
        ("LOC_QP_OP_ERR", Status::LocalOperation),
        ("LOC_PROT_ERR", Status::LocalProtection),
        ("WR_FLUSH_ERR", Status::Flushed),
        ("MW_BIND_ERR", Status::WindowBind),
        ("BAD_RESP_ERR", Status::BadResponse),
        ("LOC_ACCESS_ERR", Status::LocalAccess),
        ("REM_INV_REQ_ERR", Status::RemoteInvalidRequest),
        ("REM_ACCESS_ERR", Status::RemoteAccess),
        ("REM_OP_ERR", Status::RemoteOperation),
        ("RETRY_EXC_ERR", Status::RetryExceeded),
        ("RNR_RETRY_EXC_ERR", Status::RnrRetryExceeded),
        ("REM_ABORT_ERR", Status::RemoteAbort),
        ("FATAL_ERR", Status::Fatal),
        ("RESP_TIMEOUT_ERR", Status::ResponseTimeout),
        ("GENERAL_ERR", Status::General),
    ],
};

/// The last of the error numbers that a process can be given.
pub(super) const LAST_ERRNO: u64 = 133;

/// The numbers are those of `asm-generic`, which every supported architecture has.
pub(super) const ERRNOS: Names<u16> = Names {
    prefixes: &["-"],
    words: &[
        ("EPERM", 1),
        ("ENOENT", 2),
        ("EINTR", 4),
        ("EIO", 5),
        ("EAGAIN", 11),
        ("ENOMEM", 12),
        ("EACCES", 13),
        ("EFAULT", 14),
        ("EBUSY", 16),
        ("ENODEV", 19),
        ("EINVAL", 22),
        ("EMFILE", 24),
        ("ENOSPC", 28),
        ("ENOSYS", 38),
        ("ENOLINK", 67),
        ("EOPNOTSUPP", 95),
        ("ENETUNREACH", 101),
        ("ETIMEDOUT", 110),
    ],
};

/// Nanoseconds.
pub(super) const UNITS: Names<u64> = Names {
    prefixes: &[],
    words: &[("us", 1_000), ("ms", 1_000_000), ("s", 1_000_000_000)],
};
