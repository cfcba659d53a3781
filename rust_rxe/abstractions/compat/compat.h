/* SPDX-License-Identifier: GPL-2.0 */
/* What compat.c and parameters.c offer to Rust, which sees the functions without their prefix. */

#ifndef _RUST_RXE_COMPAT_H
#define _RUST_RXE_COMPAT_H

#include <linux/spinlock_types.h>
#include <linux/types.h>

struct file;
struct hmm_range;
struct ib_device;
struct ib_qp;
struct ib_udata;
struct ib_umem;
struct inode;
struct module;
struct sock;

struct rxe_parameters {
	u32 max_qp;
	u32 max_cq;
	u32 max_srq;
	u32 max_pd;
	u32 max_ah;
	u32 max_mr;
	u32 max_mw;
	u32 max_gid;
	u32 max_qp_wr;
	u32 max_srq_wr;
	u32 max_cqe;
	u32 max_qp_rd_atom;
	u32 max_sge;
	u32 max_inline_data;
	u32 max_dm_size;
	u32 strict_delay_us;
	bool batching;
	bool nic_segmentation;
	bool ecn;
	bool replace_rxe;
	bool shortcut;
	bool strict;
	char card[32];
};

struct rxe_parameters *rxe_helper_parameters(void);

struct module *rxe_helper_this_module(void);

void rxe_helper_spin_lock_irq_nested(spinlock_t *lock);
bool rxe_helper_spin_trylock_irq_nested(spinlock_t *lock);
void rxe_helper_spin_unlock_irq_nested(spinlock_t *lock);

int rxe_helper_hmm_range_fault_unlocked_timeout(struct hmm_range *range, unsigned long timeout);
struct ib_umem *rxe_helper_ib_umem_get_va(struct ib_device *device, unsigned long address,
					  size_t size, int access);
int rxe_helper_ib_copy_validate_udata_in(struct ib_udata *udata, void *request, size_t length);
int rxe_helper_ib_respond_udata(struct ib_udata *udata, const void *response, size_t length);
void rxe_helper_udp_tunnel_sock_release(struct sock *sk);
void *rxe_helper_vmalloc_without_oom_killer(unsigned long size, gfp_t flags);
void rxe_helper_ib_qp_stop_listing(struct ib_qp *qp);
struct file *rxe_helper_open_path_of(struct inode *inode);

#endif
