// SPDX-License-Identifier: GPL-2.0

//! Fails the build if a structure of `uapi` differs from the C header's.

use crate::abstractions::{
    rdma::Reply,
    user_abi::*, //
};
use crate::driver::uapi::{
    features::{
        MEMORY_ATTRIBUTE,
        REPLY_ATTRIBUTE, //
    },
    layout::*, //
};
use core::mem::offset_of;
use kernel::static_assert;

/// Ours is all of theirs, or begins at their member `base`. Each field is at its namesake's offset.
macro_rules! same {
    ($ours:ty = $theirs:ty: $($field:ident),*) => {
        static_assert!(size_of::<$ours>() == size_of::<$theirs>());
        $(static_assert!(offset_of!($ours, $field) == offset_of!($theirs, $field));)*
    };
    ($ours:ty = $theirs:ty, $base:tt, $start:expr; $($field:ident),*) => {
        $(same!(@at offset_of!($ours, $field).wrapping_add($start), $theirs, $base, $field);)*
    };
    (@at $offset:expr, $theirs:ty, ($($base:ident).*), $field:ident) => {
        static_assert!($offset == offset_of!($theirs, $($base).*.$field));
    };
}

static_assert!(REPLY_ATTRIBUTE as usize == Reply::ATTRIBUTE);
static_assert!(MEMORY_ATTRIBUTE as usize == Reply::MEMORY_ATTRIBUTE);

same!(RingHeader = rxe_queue_buf: log2_elem_size, index_mask, producer_index, consumer_index);
same!(Mapping = mminfo: offset, size);
same!(CreateAhResponse = rxe_create_ah_resp: ah_num);
same!(CreateQpResponse = rxe_create_qp_resp: rq_mi, sq_mi);
same!(CreateSrqResponse = rxe_create_srq_resp: mi);
same!(ModifySrqCommand = rxe_modify_srq_cmd: mmap_info_addr);
same!(Sge = rxe_sge: addr, length, lkey);
same!(ReceiveEntry = rxe_recv_wqe: wr_id, dma);
same!(SendEntry = rxe_send_wqe: dma);
same!(SendEntry = rxe_send_wqe, (wr), 0; wr_id, opcode, send_flags, ex, wr);
same!(Dma = rxe_send_wqe, (dma), offset_of!(SendEntry, dma); length, num_sge);
same!(RdmaWr = rxe_send_wqe, (wr.wr.rdma), offset_of!(SendEntry, wr); remote_addr, rkey);
same!(AtomicWr = rxe_send_wqe, (wr.wr.atomic), offset_of!(SendEntry, wr); remote_addr, compare_add, swap, rkey);
same!(FlushWr = rxe_send_wqe, (wr.wr.flush), offset_of!(SendEntry, wr); remote_addr, rkey, type_, level);
same!(UdWr = rxe_send_wqe, (wr.wr.ud), offset_of!(SendEntry, wr); remote_qpn, remote_qkey, ah_num);
same!(BindWr = rxe_send_wqe, (wr.wr.mw), offset_of!(SendEntry, wr); addr, length, mr_lkey, mw_rkey, rkey, access);
same!(CompletionEntry = ib_uverbs_wc: wr_id, status, opcode, byte_len, ex, qp_num, src_qp, wc_flags, sl, port_num);
