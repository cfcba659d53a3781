// SPDX-License-Identifier: GPL-2.0

//! The kernel's prelude, with the locks, trees and work items that every folder uses.

pub(crate) use crate::abstractions::{
    compat::{
        atomic::AtomicFlag,
        errno::EOPNOTSUPP,
        lock::{
            new_spinlock_irq,
            SpinLockIrq, //
        },
        rbtree::LowerBound,
        string::{
            printable,
            CStr, //
        },
    },
    sync::{
        new_rwlock_bh,
        new_spinlock_bh,
        PerCpu,
        RwLockBh,
        SpinLockBh, //
    },
    workqueue::work_items, //
};
pub(crate) use kernel::{
    new_mutex,
    new_work,
    prelude::*,
    rbtree::{
        Entry,
        RBTree,
        RBTreeNode,
        RBTreeNodeReservation, //
    },
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    workqueue::Work, //
};

/// Fails with `error` unless `condition` holds.
#[inline]
pub(crate) fn ensure<E>(condition: bool, error: E) -> Result<(), E> {
    condition.then_some(()).ok_or(error)
}
