// SPDX-License-Identifier: GPL-2.0

//! The structures of `rdma_user_rxe.h`. `verbs/abi_check.rs` holds them against that header.

use core::mem::offset_of;

/// A value that any bytes can be read as, in the host's byte order.
pub(crate) trait Plain: Copy {
    /// Reads it from the start of `bytes`. A field that is not whole there is zero.
    fn read(bytes: &[u8]) -> Self;

    /// Writes those of its fields that fit to the start of `bytes`.
    fn write(self, bytes: &mut [u8]);
}

impl<const N: usize> Plain for [u8; N] {
    #[inline]
    fn read(bytes: &[u8]) -> Self {
        bytes.first_chunk().copied().unwrap_or([0; N])
    }

    #[inline]
    fn write(self, bytes: &mut [u8]) {
        if let Some(place) = bytes.first_chunk_mut() {
            *place = self;
        }
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Plain for $type {
            #[inline]
            fn read(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(Plain::read(bytes))
            }

            #[inline]
            fn write(self, bytes: &mut [u8]) {
                self.to_ne_bytes().write(bytes);
            }
        }
    )*};
}

integers!(u8, u16, u32, u64);

macro_rules! structures {
    ($($(#[$doc:meta])* struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub(crate) struct $name {
            $(pub(crate) $field: $type,)*
        }

        impl Plain for $name {
            #[inline]
            fn read(bytes: &[u8]) -> Self {
                Self { $($field: Plain::read(bytes.get(offset_of!(Self, $field)..).unwrap_or(&[])),)* }
            }

            #[inline]
            fn write(self, bytes: &mut [u8]) {
                $(self.$field.write(bytes.get_mut(offset_of!(Self, $field)..).unwrap_or(&mut []));)*
            }
        }
    )*};
}

structures! {
    /// The start of a ring. Its slots follow. That header has our three words as padding.
    struct RingHeader {
        log2_elem_size: u32, index_mask: u32, pad_1: [u8; 120],
        producer_index: u32, arming: u32, caught_up: u32, pad_2: [u8; 116],
        consumer_index: u32, doorbell: u32, pad_3: [u8; 120],
    }
    /// Where a process maps a ring.
    struct Mapping { offset: u64, size: u32, pad: u32 }
    struct CreateAhResponse { ah_num: u32, reserved: u32 }
    struct CreateQpResponse { rq_mi: Mapping, sq_mi: Mapping }
    struct CreateSrqResponse { mi: Mapping, srq_num: u32, reserved: u32 }
    struct ModifySrqCommand { mmap_info_addr: u64 }

    struct Sge { addr: u64, length: u32, lkey: u32 }
    /// What describes the tail of an entry: its list, or its inline data.
    struct Dma { length: u32, cursor: [u8; 8], num_sge: u32, reserved: [u8; 8] }
    /// An entry of a receive ring, up to its tail.
    struct ReceiveEntry { wr_id: u64, reserved: u64, dma: Dma }
    /// An entry of a send ring, up to its tail. `wr` begins with one of the next five.
    struct SendEntry {
        wr_id: u64, reserved: u32, opcode: u32, send_flags: u32, ex: [u8; 4],
        wr: [u8; 120], scratch: [u8; 40], dma: Dma,
    }
    struct RdmaWr { remote_addr: u64, rkey: u32 }
    struct AtomicWr { remote_addr: u64, compare_add: u64, swap: u64, rkey: u32 }
    struct FlushWr { remote_addr: u64, length: u32, rkey: u32, type_: u8, level: u8 }
    struct UdWr { remote_qpn: u32, remote_qkey: u32, pkey_index: u32, ah_num: u32 }
    struct BindWr { addr: u64, length: u64, mr_lkey: u32, mw_rkey: u32, rkey: u32, access: u32 }

    /// An entry of a completion ring: `struct ib_uverbs_wc`.
    struct CompletionEntry {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, ex: [u8; 4],
        qp_num: u32, src_qp: u32, wc_flags: u32, pkey_index: u16, slid: u16,
        sl: u8, dlid_path_bits: u8, port_num: u8, reserved: u8,
    }
    /// What can follow it, in the rest of its slot: nanoseconds of the device's clock, and since 1970.
    struct CompletionTimes { device: u64, wall_clock: u64 }
}
