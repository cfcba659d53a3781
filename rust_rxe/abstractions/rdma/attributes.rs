// SPDX-License-Identifier: GPL-2.0

//! What a device says about itself, its port and its shared receive queues.

use crate::abstractions::{
    bindings,
    compat::rdma::limit, //
};

/// Flags for [`DeviceAttributes::capabilities`].
pub(crate) mod capability {
    use super::bindings;

    /// The port counts packets with a wrong P_Key.
    pub(crate) const BAD_PKEY_COUNTER: u64 = bindings::IB_DEVICE_BAD_PKEY_CNTR as u64;
    /// The port counts packets with a wrong Q_Key.
    pub(crate) const BAD_QKEY_COUNTER: u64 = bindings::IB_DEVICE_BAD_QKEY_CNTR as u64;
    /// A change of a queue pair may state what its current state must be.
    pub(crate) const CURRENT_QP_STATE: u64 = bindings::IB_DEVICE_CURR_QP_STATE_MOD as u64;
    /// The port reports that it has become active.
    pub(crate) const PORT_ACTIVE_EVENT: u64 = bindings::IB_DEVICE_PORT_ACTIVE_EVENT as u64;
    /// The device has a system image GUID.
    pub(crate) const SYSTEM_IMAGE_GUID: u64 = bindings::IB_DEVICE_SYS_IMAGE_GUID as u64;
    /// An RC responder sends RNR NAKs.
    pub(crate) const RNR_NAK: u64 = bindings::IB_DEVICE_RC_RNR_NAK_GEN as u64;
    /// A shared receive queue can be resized.
    pub(crate) const SRQ_RESIZE: u64 = bindings::IB_DEVICE_SRQ_RESIZE as u64;
    /// Fast registration and invalidation.
    pub(crate) const MEMORY_MANAGEMENT: u64 = bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64;
    /// Memory windows of types 1 and 2B.
    pub(crate) const MEMORY_WINDOWS: u64 =
        (bindings::IB_DEVICE_MEM_WINDOW | bindings::IB_DEVICE_MEM_WINDOW_TYPE_2B) as u64;
    /// The XRC transport.
    pub(crate) const XRC: u64 = bindings::IB_DEVICE_XRC as u64;
    /// FLUSH for global visibility.
    pub(crate) const FLUSH_GLOBAL: u64 = bindings::IB_DEVICE_FLUSH_GLOBAL as u64;
    /// ATOMIC WRITE.
    pub(crate) const ATOMIC_WRITE: u64 = bindings::IB_DEVICE_ATOMIC_WRITE as u64;
}

/// Flags for the fields of [`OnDemandPaging`].
pub(crate) mod paging {
    use super::bindings;

    /// Sends, and receives from a queue pair's own queue or a shared one.
    pub(crate) const MESSAGES: u32 = bindings::IB_ODP_SUPPORT_SEND
        | bindings::IB_ODP_SUPPORT_RECV
        | bindings::IB_ODP_SUPPORT_SRQ_RECV;
    /// RDMA WRITE.
    pub(crate) const WRITE: u32 = bindings::IB_ODP_SUPPORT_WRITE;
    /// What only RC carries: READ, atomics, FLUSH and ATOMIC WRITE.
    pub(crate) const RELIABLE_OPERATIONS: u32 = bindings::IB_ODP_SUPPORT_READ
        | bindings::IB_ODP_SUPPORT_ATOMIC
        | bindings::IB_ODP_SUPPORT_FLUSH
        | bindings::IB_ODP_SUPPORT_ATOMIC_WRITE;
}

/// What works on regions that are paged on demand, explicit or implicit, for each service.
#[derive(Clone, Copy)]
pub(crate) struct OnDemandPaging {
    pub(crate) rc: u32,
    pub(crate) uc: u32,
    pub(crate) ud: u32,
}

/// The limits and abilities of a device, named as in `struct ib_device_attr`. Its atomic operations
/// are atomic against the CPUs too.
#[derive(Clone, Copy)]
pub(crate) struct DeviceAttributes {
    pub(crate) vendor_id: u32,
    pub(crate) capabilities: u64,
    pub(crate) paging: OnDemandPaging,
    pub(crate) page_sizes: u64,
    pub(crate) max_qp: u32,
    pub(crate) max_qp_wr: u32,
    pub(crate) max_sge: u32,
    pub(crate) max_qp_rd_atom: u32,
    pub(crate) max_cq: u32,
    pub(crate) max_cqe: u32,
    pub(crate) max_mr: u32,
    pub(crate) max_fast_reg_pages: u32,
    pub(crate) max_mw: u32,
    pub(crate) max_pd: u32,
    pub(crate) max_ah: u32,
    pub(crate) max_srq: u32,
    pub(crate) max_srq_wr: u32,
    pub(crate) max_mcast_grp: u32,
    pub(crate) max_mcast_qp_attach: u32,
    pub(crate) local_ca_ack_delay: u8,
}

impl DeviceAttributes {
    pub(super) fn to_raw(
        self,
        guid: bindings::__be64,
        firmware: [u16; 3],
    ) -> bindings::ib_device_attr {
        let [major, minor, patch] = firmware.map(u64::from);
        let mut raw = bindings::ib_device_attr {
            fw_ver: major << 32 | minor << 16 | patch,
            sys_image_guid: guid,
            vendor_id: self.vendor_id,
            device_cap_flags: self.capabilities,
            kernel_cap_flags: (bindings::IBK_ALLOW_USER_UNREG | bindings::IBK_ON_DEMAND_PAGING)
                .into(),
            atomic_cap: bindings::IB_ATOMIC_GLOB,
            max_mr_size: u64::MAX,
            page_size_cap: self.page_sizes,
            max_qp: limit(self.max_qp),
            max_qp_wr: limit(self.max_qp_wr),
            max_send_sge: limit(self.max_sge),
            max_recv_sge: limit(self.max_sge),
            max_sge_rd: limit(self.max_sge),
            max_qp_rd_atom: limit(self.max_qp_rd_atom),
            max_qp_init_rd_atom: limit(self.max_qp_rd_atom),
            max_res_rd_atom: limit(self.max_qp_rd_atom.saturating_mul(self.max_qp)),
            max_cq: limit(self.max_cq),
            max_cqe: limit(self.max_cqe),
            max_mr: limit(self.max_mr),
            max_fast_reg_page_list_len: limit(self.max_fast_reg_pages),
            max_mw: limit(self.max_mw),
            max_pd: limit(self.max_pd),
            max_ah: limit(self.max_ah),
            max_srq: limit(self.max_srq),
            max_srq_wr: limit(self.max_srq_wr),
            max_srq_sge: limit(self.max_sge),
            max_mcast_grp: limit(self.max_mcast_grp),
            max_mcast_qp_attach: limit(self.max_mcast_qp_attach),
            max_total_mcast_qp_attach: limit(
                self.max_mcast_grp.saturating_mul(self.max_mcast_qp_attach),
            ),
            max_pkeys: 1,
            local_ca_ack_delay: self.local_ca_ack_delay,
            ..Default::default()
        };
        raw.odp_caps.general_caps =
            (bindings::IB_ODP_SUPPORT | bindings::IB_ODP_SUPPORT_IMPLICIT).into();
        raw.odp_caps.per_transport_caps.rc_odp_caps = self.paging.rc;
        raw.odp_caps.per_transport_caps.uc_odp_caps = self.paging.uc;
        raw.odp_caps.per_transport_caps.ud_odp_caps = self.paging.ud;
        raw
    }
}

/// What a device reports only to some contexts, named as in `struct ib_device_attr`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extensions {
    /// Further flags of [`capability`].
    pub(crate) capabilities: u64,
    /// Flags of [`paging`] for XRC.
    pub(crate) xrc_paging: u32,
    pub(crate) timestamp_mask: u64,
    /// In kHz.
    pub(crate) hca_core_clock: u64,
    pub(crate) max_cq_moderation_count: u16,
    /// In microseconds.
    pub(crate) max_cq_moderation_period: u16,
    pub(crate) max_dm_size: u64,
}

impl Extensions {
    pub(super) fn add_to(self, raw: &mut bindings::ib_device_attr) {
        raw.device_cap_flags |= self.capabilities;
        raw.odp_caps.per_transport_caps.xrc_odp_caps = self.xrc_paging;
        raw.timestamp_mask = self.timestamp_mask;
        raw.hca_core_clock = self.hca_core_clock;
        raw.cq_caps.max_cq_moderation_count = self.max_cq_moderation_count;
        raw.cq_caps.max_cq_moderation_period = self.max_cq_moderation_period;
        raw.max_dm_size = self.max_dm_size;
    }
}

/// The nearest InfiniBand equivalent of an Ethernet link's speed.
#[derive(Clone, Copy)]
pub(crate) struct Speed {
    pub(super) per_lane: u16,
    pub(super) lanes: u8,
}

impl Default for Speed {
    fn default() -> Self {
        Self {
            per_lane: bindings::IB_SPEED_SDR as u16,
            lanes: bindings::IB_WIDTH_1X as u8,
        }
    }
}

/// The state of the port, named as in `struct ib_port_attr`.
pub(crate) struct PortAttributes {
    pub(crate) is_active: bool,
    /// An `enum ib_mtu`.
    pub(crate) max_mtu: u32,
    /// An `enum ib_mtu`.
    pub(crate) active_mtu: u32,
    pub(crate) phys_mtu: u32,
    pub(crate) max_msg_sz: u32,
    pub(crate) bad_pkey_cntr: u32,
    pub(crate) qkey_viol_cntr: u32,
    pub(crate) speed: Speed,
    /// The size of the GID table. The core keeps the first that it is given.
    pub(crate) gids: u16,
}

impl PortAttributes {
    pub(super) fn to_raw(&self) -> bindings::ib_port_attr {
        let (state, phys_state) = if self.is_active {
            (
                bindings::IB_PORT_ACTIVE,
                bindings::IB_PORT_PHYS_STATE_LINK_UP,
            )
        } else {
            (
                bindings::IB_PORT_DOWN,
                bindings::IB_PORT_PHYS_STATE_DISABLED,
            )
        };
        let mut raw = bindings::ib_port_attr {
            state,
            phys_state: phys_state as u8,
            max_mtu: self.max_mtu,
            active_mtu: self.active_mtu,
            phys_mtu: self.phys_mtu,
            gid_tbl_len: self.gids.into(),
            pkey_tbl_len: 1,
            port_cap_flags: bindings::IB_UVERBS_PCF_CM_SUP,
            max_msg_sz: self.max_msg_sz,
            bad_pkey_cntr: self.bad_pkey_cntr,
            qkey_viol_cntr: self.qkey_viol_cntr,
            max_vl_num: 1,
            active_speed: self.speed.per_lane,
            active_width: self.speed.lanes,
            ..Default::default()
        };
        raw.set_ip_gids(1);
        raw
    }
}

/// The size of a shared receive queue, and the level below which it raises an event.
#[derive(Clone, Copy)]
pub(crate) struct SrqAttributes {
    pub(crate) max_wr: u32,
    pub(crate) max_sge: u32,
    pub(crate) limit: u32,
}

impl SrqAttributes {
    pub(super) fn to_raw(self) -> bindings::ib_srq_attr {
        bindings::ib_srq_attr {
            max_wr: self.max_wr,
            max_sge: self.max_sge,
            srq_limit: self.limit,
        }
    }
}
