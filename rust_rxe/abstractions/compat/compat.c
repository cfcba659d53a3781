// SPDX-License-Identifier: GPL-2.0
/* C functions that some series lack. Kbuild.include defines the RXE_LACKS_ macros. */

#include <linux/cred.h>
#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/hmm.h>
#include <linux/mmu_notifier.h>
#include <linux/module.h>
#include <linux/oom.h>
#include <linux/path.h>
#include <linux/percpu.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>
#include <net/udp_tunnel.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/uverbs_ioctl.h>

#include "compat.h"

/* Before 7.3, Rust has no `this_module`. */
struct module *rxe_helper_this_module(void)
{
	return THIS_MODULE;
}

/*
 * Before 7.3 there is no lock that counts how often interrupts were disabled. Guards can be
 * dropped in any order, so flags kept in each could enable interrupts under a lock still held.
 */
static DEFINE_PER_CPU(unsigned int, locks_held);
static DEFINE_PER_CPU(unsigned long, outer_flags);

static __always_inline void hold_interrupts(void)
{
	unsigned long flags;

	local_irq_save(flags);
	if (__this_cpu_inc_return(locks_held) == 1)
		__this_cpu_write(outer_flags, flags);
}

static __always_inline void release_interrupts(void)
{
	if (__this_cpu_dec_return(locks_held) == 0) {
		unsigned long flags = __this_cpu_read(outer_flags);

		local_irq_restore(flags);
	}
}

void rxe_helper_spin_lock_irq_nested(spinlock_t *lock)
{
	hold_interrupts();
	spin_lock(lock);
}

bool rxe_helper_spin_trylock_irq_nested(spinlock_t *lock)
{
	hold_interrupts();
	if (spin_trylock(lock))
		return true;
	release_interrupts();
	return false;
}

void rxe_helper_spin_unlock_irq_nested(spinlock_t *lock)
{
	/* A task that was woken under the lock can preempt us only once interrupts are on. */
	preempt_disable();
	spin_unlock(lock);
	release_interrupts();
	preempt_enable();
}

/* Before 7.3 a fault cannot drop the mmap lock, so one that needs userfaultfd fails. */
int rxe_helper_hmm_range_fault_unlocked_timeout(struct hmm_range *range, unsigned long timeout)
{
#ifdef RXE_LACKS_HMM_UNLOCKED
	struct mm_struct *mm = range->notifier->mm;
	unsigned long end = jiffies + timeout;
	int error = -EBUSY;

	while (error == -EBUSY && time_before_eq(jiffies, end)) {
		range->notifier_seq = mmu_interval_read_begin(range->notifier);
		if (mmap_read_lock_killable(mm))
			return -EINTR;
		/* What the OOM reaper has taken would come back as zeros. */
		error = check_stable_address_space(mm) ? -EFAULT : hmm_range_fault(range);
		mmap_read_unlock(mm);
	}
	return error;
#else
	return hmm_range_fault_unlocked_timeout(range, timeout);
#endif
}

/* Before 7.2 it has another name. */
struct ib_umem *rxe_helper_ib_umem_get_va(struct ib_device *device, unsigned long address,
					  size_t size, int access)
{
#ifdef RXE_LACKS_UMEM_GET_VA
	return ib_umem_get(device, address, size, access);
#else
	return ib_umem_get_va(device, address, size, access);
#endif
}

/* Before 7.1 the core has nothing that refuses what a driver does not know. */
int rxe_helper_ib_copy_validate_udata_in(struct ib_udata *udata, void *request, size_t length)
{
#ifdef RXE_LACKS_VALIDATE_UDATA
	int error;

	if (udata->inlen < length)
		return -EINVAL;
	error = copy_struct_from_user(request, length, udata->inbuf, udata->inlen);
	return error == -E2BIG ? -EOPNOTSUPP : error;
#else
	return _ib_copy_validate_udata_in(udata, request, length, length);
#endif
}

/* Before 7.1 the core has nothing that zeroes the rest of the process's buffer. */
int rxe_helper_ib_respond_udata(struct ib_udata *udata, const void *response, size_t length)
{
#ifdef RXE_LACKS_RESPOND_UDATA
	size_t used = min(length, udata->outlen);

	if (ib_copy_to_udata(udata, (void *)response, used))
		return -EFAULT;
	return clear_user(udata->outbuf + used, udata->outlen - used) ? -EFAULT : 0;
#else
	return _ib_respond_udata(udata, response, length);
#endif
}

/* Before 7.1 it takes the `struct socket`. */
void rxe_helper_udp_tunnel_sock_release(struct sock *sk)
{
#ifdef RXE_LACKS_RELEASE_BY_SOCK
	udp_tunnel_sock_release(sk->sk_socket);
#else
	udp_tunnel_sock_release(sk);
#endif
}

/* Before 7.1 vmalloc warns of __GFP_RETRY_MAYFAIL, or does not promise to honour it. */
void *rxe_helper_vmalloc_without_oom_killer(unsigned long size, gfp_t flags)
{
#ifdef RXE_LACKS_VMALLOC_MAYFAIL
	return __vmalloc(size, flags | __GFP_NORETRY);
#else
	return __vmalloc(size, flags | __GFP_RETRY_MAYFAIL);
#endif
}

/* The core exports this, but declares it in a header of its own. */
void rdma_restrack_del(struct rdma_restrack_entry *res);

/*
 * Before 7.2 the core lets `rdma resource show` query a QP during and after its destruction, as
 * test_listing.py shows. This waits for those who do, and the core's own removal then does nothing.
 * A newer core has dropped the last reference already.
 */
void rxe_helper_ib_qp_stop_listing(struct ib_qp *qp)
{
	if (kref_read(&qp->res.kref))
		rdma_restrack_del(&qp->res);
}

struct path_search {
	struct inode *inode;
	struct path *found;
};

static int take_path(const void *data, struct file *file, unsigned int descriptor)
{
	const struct path_search *search = data;

	if (file_inode(file) != search->inode)
		return 0;
	*search->found = file->f_path;
	path_get(search->found);
	return 1;
}

/*
 * On every series, the core holds the inode of an XRC domain's file but not its mount, and gives a
 * driver only the inode. An unmount then crashes, as test_xrc_sharing.py shows. This holds a mount
 * by which the current process has the file open. The process's own `struct file` will not do: it
 * may have locks, or be the context itself.
 */
struct file *rxe_helper_open_path_of(struct inode *inode)
{
	struct path path;
	struct path_search search = { inode, &path };
	struct file *file;

	if (!iterate_fd(current->files, 0, take_path, &search))
		return ERR_PTR(-EBADF);
	file = dentry_open(&path, O_PATH, current_cred());
	path_put(&path);
	return file;
}
