// SPDX-License-Identifier: GPL-2.0
/* Locks, contexts, barriers and sysfs. */

#include <linux/crc32.h>
#include <linux/device.h>
#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/namei.h>
#include <linux/random.h>
#include <linux/ratelimit.h>
#include <linux/time_namespace.h>

HELPER(void, spin_lock_bh, spinlock_t *lock)
{
	spin_lock_bh(lock);
}

HELPER(int, spin_trylock_bh, spinlock_t *lock)
{
	return spin_trylock_bh(lock);
}

HELPER(void, spin_unlock_bh, spinlock_t *lock)
{
	spin_unlock_bh(lock);
}

HELPER(void, rwlock_init, rwlock_t *lock, const char *name, struct lock_class_key *key)
{
	rwlock_init(lock);
	lockdep_set_class_and_name(lock, key, name);
}

HELPER(void, read_lock_bh, rwlock_t *lock)
{
	read_lock_bh(lock);
}

HELPER(void, read_unlock_bh, rwlock_t *lock)
{
	read_unlock_bh(lock);
}

HELPER(void, write_lock_bh, rwlock_t *lock)
{
	write_lock_bh(lock);
}

HELPER(void, write_unlock_bh, rwlock_t *lock)
{
	write_unlock_bh(lock);
}

HELPER(void, local_bh_disable, void)
{
	local_bh_disable();
}

HELPER(void, local_bh_enable, void)
{
	local_bh_enable();
}

HELPER(bool, irqs_disabled, void)
{
	return irqs_disabled();
}

HELPER(bool, in_hardirq, void)
{
	return in_hardirq();
}

HELPER(bool, in_softirq, void)
{
	return in_softirq();
}

HELPER(u32, local_softirq_pending, void)
{
	return local_softirq_pending();
}

HELPER(void, preempt_disable, void)
{
	preempt_disable();
}

HELPER(void, preempt_enable, void)
{
	preempt_enable();
}

HELPER(void, mutex_init, struct mutex *lock)
{
	mutex_init(lock);
}

HELPER(void, warn_once, const char *text, int length)
{
	WARN_ONCE(true, "rust_rxe: broke the rule that %.*s\n", length, text);
}

HELPER(bool, current_is_kthread, void)
{
	return current->flags & PF_KTHREAD;
}

HELPER(long, work_on_cpu, int cpu, long (*function)(void *), void *data)
{
	return work_on_cpu(cpu, function, data);
}

HELPER(void, init_waitqueue_func_entry, struct wait_queue_entry *entry, wait_queue_func_t function)
{
	init_waitqueue_func_entry(entry, function);
}

HELPER(void, INIT_LIST_HEAD, struct list_head *list)
{
	INIT_LIST_HEAD(list);
}

HELPER(void, list_del_init, struct list_head *entry)
{
	list_del_init(entry);
}

HELPER(struct workqueue_struct *, alloc_workqueue, const char *name, unsigned int flags)
{
	return alloc_workqueue("%s", flags, 0, name);
}

HELPER(void, ratelimit_state_init, struct ratelimit_state *state, int seconds, int burst)
{
	ratelimit_state_init(state, seconds * HZ, burst);
	ratelimit_set_flags(state, RATELIMIT_MSG_ON_RELEASE);
}

HELPER(int, notifier_from_errno, int error)
{
	return notifier_from_errno(error);
}

HELPER(void, sysfs_attr_init, struct attribute *attribute)
{
	sysfs_attr_init(attribute);
}

HELPER(void, attribute_group_set_attrs, struct attribute_group *group, struct attribute **attrs)
{
	group->attrs = attrs;
}

HELPER(void, device_attribute_set_show, struct device_attribute *attribute,
       ssize_t (*show)(struct device *, struct device_attribute *, char *))
{
	attribute->show = show;
}

HELPER(void, smp_mb, void)
{
	smp_mb();
}

HELPER(void, smp_wmb, void)
{
	smp_wmb();
}

HELPER(s64, monotonic_offset, void)
{
	struct timespec64 offset = {};

	/* A task that is exiting has no namespaces. */
	if (current->nsproxy)
		timens_add_monotonic(&offset);
	return timespec64_to_ns(&offset);
}
