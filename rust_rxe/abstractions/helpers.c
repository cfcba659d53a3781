// SPDX-License-Identifier: GPL-2.0
/*
 * Inline functions and macros that the abstractions call. Each helper only forwards. bindgen
 * reads this file too, and Rust sees the helpers without their prefix.
 */

#include <linux/crc32.h>
#include <linux/hmm.h>
#include <linux/hrtimer.h>
#include <linux/if_arp.h>
#include <linux/if_macvlan.h>
#include <linux/if_vlan.h>
#include <linux/igmp.h>
#include <linux/inetdevice.h>
#include <linux/interrupt.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/namei.h>
#include <linux/random.h>
#include <linux/ratelimit.h>
#include <linux/vmalloc.h>
#include <net/addrconf.h>
#include <net/gso.h>
#include <net/ip6_checksum.h>
#include <net/ip6_route.h>
#include <net/route.h>
#include <net/udp_tunnel.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_sysfs.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_netlink.h>
#include <rdma/rdma_user_rxe.h>
#include <rdma/uverbs_ioctl.h>

#include "compat/compat.h"
#include "trace.h"

/* The `module!` macro has no key for this. */
MODULE_VERSION("0.1.0");

#ifdef __BINDGEN__
/* Macros that bindgen cannot evaluate. */
const gfp_t RXE_CONST_GFP_SHARED_RING = GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN;
const gfp_t RXE_CONST_GFP_PACKET = GFP_ATOMIC | __GFP_NOWARN | __GFP_NOMEMALLOC;
const gfp_t RXE_CONST_GFP_RESERVE_PACKET = GFP_ATOMIC | __GFP_NOWARN | __GFP_MEMALLOC;
const gfp_t RXE_CONST_GFP_PACKET_PAGES = __GFP_COMP | __GFP_ZERO;
const u32 RXE_CONST_ROCE_V2_PORT = RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;
const u8 RXE_CONST_NETREG_REGISTERED = NETREG_REGISTERED;
const u32 RXE_CONST_LL_MAX_HEADER = LL_MAX_HEADER;
const u32 RXE_CONST_MAX_SKB_FRAGS = MAX_SKB_FRAGS;
const u32 RXE_CONST_UDP_MAX_SEGMENTS = UDP_MAX_SEGMENTS;
const u32 RXE_CONST_SKB_OVERHEAD = SKB_TRUESIZE(0);
const unsigned long RXE_CONST_HMM_TIMEOUT = HZ * HMM_RANGE_DEFAULT_TIMEOUT / MSEC_PER_SEC;
const u32 RXE_CONST_NET_RX_PENDING = BIT(NET_RX_SOFTIRQ);
const gfp_t RXE_CONST_GFP_CLONE = GFP_ATOMIC | __GFP_NOWARN;
const u32 RXE_CONST_MSG_DONTWAIT = MSG_DONTWAIT;
const int RXE_CONST_NLDEV_ATTR_DRIVER = RDMA_NLDEV_ATTR_DRIVER;
const u64 RXE_CONST_NETIF_F_GSO_UDP_L4 = NETIF_F_GSO_UDP_L4;
const u64 RXE_CONST_NETIF_F_SG_CSUM = NETIF_F_SG | NETIF_F_HW_CSUM;
#endif

#define HELPER(type, name, ...)			\
	type rxe_helper_##name(__VA_ARGS__);	\
	type rxe_helper_##name(__VA_ARGS__)

/* Locks, contexts and sysfs */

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

/* Memory */

HELPER(struct page *, alloc_pages, gfp_t flags, unsigned int order)
{
	return alloc_pages(flags, order);
}

HELPER(void, get_page, struct page *page)
{
	get_page(page);
}

HELPER(void, put_page, struct page *page)
{
	put_page(page);
}

HELPER(int, page_ref_count, const struct page *page)
{
	return page_ref_count(page);
}

HELPER(bool, page_is_pfmemalloc, const struct page *page)
{
	return page_is_pfmemalloc(page);
}

HELPER(void *, page_address, const struct page *page)
{
	return page_address(page);
}

HELPER(struct page *, virt_to_page, const void *address)
{
	return virt_to_page(address);
}

HELPER(struct page *, hmm_pfn_to_page, unsigned long pfn)
{
	return hmm_pfn_to_page(pfn);
}

HELPER(struct mm_struct *, current_mm, void)
{
	return current->mm;
}

HELPER(struct mem_cgroup *, get_mem_cgroup_from_mm, struct mm_struct *mm)
{
	return get_mem_cgroup_from_mm(mm);
}

HELPER(struct mem_cgroup *, set_active_memcg, struct mem_cgroup *group)
{
	return set_active_memcg(group);
}

HELPER(void, mem_cgroup_put, struct mem_cgroup *group)
{
	mem_cgroup_put(group);
}

HELPER(bool, mmu_interval_read_retry, struct mmu_interval_notifier *notifier,
       unsigned long sequence)
{
	return mmu_interval_read_retry(notifier, sequence);
}

HELPER(void, mmu_interval_set_seq, struct mmu_interval_notifier *notifier, unsigned long sequence)
{
	mmu_interval_set_seq(notifier, sequence);
}

HELPER(bool, mmu_notifier_range_blockable, const struct mmu_notifier_range *range)
{
	return mmu_notifier_range_blockable(range);
}

HELPER(struct scatterlist *, sg_next, struct scatterlist *entry)
{
	return sg_next(entry);
}

HELPER(void *, sg_virt, struct scatterlist *entry)
{
	return sg_virt(entry);
}

/* RDMA */

HELPER(size_t, ib_umem_num_pages, struct ib_umem *umem)
{
	return ib_umem_num_pages(umem);
}

HELPER(struct device *, ib_device_dev, struct ib_device *device)
{
	return &device->dev;
}

HELPER(struct ib_device *, rdma_device_to_ibdev, struct device *dev)
{
	return rdma_device_to_ibdev(dev);
}

HELPER(bool, ib_device_try_get, struct ib_device *device)
{
	return ib_device_try_get(device);
}

HELPER(struct ib_udata *, bundle_udata, struct uverbs_attr_bundle *bundle)
{
	return &bundle->driver_udata;
}

HELPER(struct ib_ucontext *, udata_context, struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

HELPER(u16, rdma_get_udp_sport, u32 flow_label, u32 local_qpn, u32 remote_qpn)
{
	return rdma_get_udp_sport(flow_label, local_qpn, remote_qpn);
}

HELPER(struct nlattr *, nla_nest_start_noflag, struct sk_buff *message, int type)
{
	return nla_nest_start_noflag(message, type);
}

HELPER(int, nla_nest_end, struct sk_buff *message, struct nlattr *start)
{
	return nla_nest_end(message, start);
}

HELPER(void, nla_nest_cancel, struct sk_buff *message, struct nlattr *start)
{
	nla_nest_cancel(message, start);
}

/* Namespaces and interfaces */

HELPER(struct net *, maybe_get_net, struct net *net)
{
	return maybe_get_net(net);
}

HELPER(void, put_net, struct net *net)
{
	put_net(net);
}

HELPER(u64, net_cookie, const struct net *net)
{
	return net->net_cookie;
}

HELPER(struct net *, dev_net, const struct net_device *dev)
{
	return dev_net(dev);
}

HELPER(void, dev_hold, struct net_device *dev)
{
	dev_hold(dev);
}

HELPER(void, dev_put, struct net_device *dev)
{
	dev_put(dev);
}

HELPER(bool, netif_is_macvlan, const struct net_device *dev)
{
	return netif_is_macvlan(dev);
}

HELPER(struct net_device *, macvlan_dev_real_dev, const struct net_device *dev)
{
	return macvlan_dev_real_dev(dev);
}

HELPER(bool, netdev_has_peer, const struct net_device *dev)
{
	return dev->netdev_ops->ndo_get_peer_dev;
}

HELPER(bool, is_vlan_dev, const struct net_device *dev)
{
	return is_vlan_dev(dev);
}

HELPER(u16, vlan_dev_get_egress_qos_mask, struct net_device *dev, u32 priority)
{
	return vlan_dev_get_egress_qos_mask(dev, priority);
}

HELPER(bool, netif_running, const struct net_device *dev)
{
	return netif_running(dev);
}

HELPER(bool, netif_carrier_ok, const struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

HELPER(u8, netdev_reg_state, const struct net_device *dev)
{
	return READ_ONCE(dev->reg_state);
}

HELPER(struct net_device *, netdev_notifier_info_to_dev, const struct netdev_notifier_info *info)
{
	return netdev_notifier_info_to_dev(info);
}

HELPER(struct net_device *, in_ifaddr_dev, const struct in_ifaddr *address)
{
	return address->ifa_dev->dev;
}

HELPER(struct net_device *, inet6_ifaddr_dev, const struct inet6_ifaddr *address)
{
	return address->idev->dev;
}

HELPER(struct in_device *, in_dev_get, const struct net_device *dev)
{
	return in_dev_get(dev);
}

HELPER(void, in_dev_put, struct in_device *dev)
{
	in_dev_put(dev);
}

HELPER(void, ip_mc_dec_group, struct in_device *dev, __be32 group)
{
	ip_mc_dec_group(dev, group);
}

HELPER(struct ip_mc_list *, ip_mc_list_next, const struct ip_mc_list *entry)
{
	return rtnl_dereference(entry->next_rcu);
}

HELPER(struct inet6_dev *, in6_dev_get, const struct net_device *dev)
{
	return in6_dev_get(dev);
}

HELPER(void, in6_dev_put, struct inet6_dev *dev)
{
	in6_dev_put(dev);
}

HELPER(bool, ipv6_mod_enabled, void)
{
	return ipv6_mod_enabled();
}

/* Routes and sockets */

HELPER(void, flowi4_init_udp, struct flowi4 *flow, int oif, u8 tos, __be32 daddr, __be32 saddr,
       __be16 dport, __be16 sport)
{
	flowi4_init_output(flow, oif, 0, tos, RT_SCOPE_UNIVERSE, IPPROTO_UDP, 0,
			   daddr, saddr, dport, sport, GLOBAL_ROOT_UID);
}

HELPER(struct dst_entry *, dst_check, struct dst_entry *dst, u32 cookie)
{
	return dst_check(dst, cookie);
}

HELPER(struct dst_entry *, dst_clone, struct dst_entry *dst)
{
	return dst_clone(dst);
}

HELPER(struct net_device *, dst_dev_rcu, const struct dst_entry *dst)
{
	return dst_dev_rcu(dst);
}

HELPER(u32, dst_mtu, const struct dst_entry *dst)
{
	return dst_mtu(dst);
}

HELPER(u32, rt6_get_cookie, const struct dst_entry *dst)
{
	return rt6_get_cookie(dst_rt6_info(dst));
}

HELPER(u8, rt_tos2priority, u8 tos)
{
	return rt_tos2priority(tos);
}

HELPER(int, udp_sock_create, struct net *net, struct udp_port_cfg *config, struct socket **socket)
{
	return udp_sock_create(net, config, socket);
}

HELPER(struct net *, sock_net, const struct sock *sk)
{
	return sock_net(sk);
}

HELPER(struct net *, init_net, void)
{
	return &init_net;
}

HELPER(struct socket *, sk_socket, const struct sock *sk)
{
	return sk->sk_socket;
}

HELPER(void, sock_set_flag, struct sock *sk, enum sock_flags flag)
{
	sock_set_flag(sk, flag);
}

HELPER(void, sock_hold, struct sock *sk)
{
	sock_hold(sk);
}

HELPER(void, sock_put, struct sock *sk)
{
	sock_put(sk);
}

HELPER(wait_queue_head_t *, sk_sleep, struct sock *sk)
{
	return sk_sleep(sk);
}

HELPER(int, sk_wmem_alloc_get, const struct sock *sk)
{
	return sk_wmem_alloc_get(sk);
}

HELPER(bool, sock_writeable, const struct sock *sk)
{
	return sock_writeable(sk);
}

HELPER(void, sk_set_sndbuf, struct sock *sk, int size)
{
	WRITE_ONCE(sk->sk_sndbuf, size);
}

HELPER(int, setsockopt, struct socket *socket, int level, int name, int value)
{
	return socket->ops->setsockopt(socket, level, name, KERNEL_SOCKPTR(&value), sizeof(value));
}

HELPER(void, rcu_assign_sk_user_data, struct sock *sk, void *data)
{
	rcu_assign_sk_user_data(sk, data);
}

HELPER(void *, rcu_dereference_sk_user_data, struct sock *sk)
{
	return rcu_dereference_sk_user_data(sk);
}

HELPER(__sum16, udp_v4_check, int length, __be32 saddr, __be32 daddr, __wsum base)
{
	return udp_v4_check(length, saddr, daddr, base);
}

HELPER(__sum16, udp_v6_check, int length, const struct in6_addr *saddr,
       const struct in6_addr *daddr, __wsum base)
{
	return udp_v6_check(length, saddr, daddr, base);
}

/* Socket buffers */

HELPER(struct sk_buff *, alloc_skb, unsigned int size, gfp_t flags)
{
	return alloc_skb(size, flags);
}

HELPER(void, consume_skb, struct sk_buff *skb)
{
	consume_skb(skb);
}

HELPER(struct sk_buff *, skb_get, struct sk_buff *skb)
{
	return skb_get(skb);
}

HELPER(void, skb_orphan, struct sk_buff *skb)
{
	skb_orphan(skb);
}

HELPER(bool, skb_pfmemalloc, const struct sk_buff *skb)
{
	return skb_pfmemalloc(skb);
}

HELPER(u8, skb_pkt_type, const struct sk_buff *skb)
{
	return skb->pkt_type;
}

HELPER(void, skb_reserve, struct sk_buff *skb, int length)
{
	skb_reserve(skb, length);
}

HELPER(void, skb_reset_network_header, struct sk_buff *skb)
{
	skb_reset_network_header(skb);
}

HELPER(void, skb_set_transport_header, struct sk_buff *skb, int offset)
{
	skb_set_transport_header(skb, offset);
}

HELPER(unsigned char *, skb_network_header, const struct sk_buff *skb)
{
	return skb_network_header(skb);
}

HELPER(struct skb_shared_info *, skb_shinfo, const struct sk_buff *skb)
{
	return skb_shinfo(skb);
}

HELPER(void *, __skb_pull, struct sk_buff *skb, unsigned int length)
{
	return __skb_pull(skb, length);
}

HELPER(void, skb_add_rx_frag, struct sk_buff *skb, int index, struct page *page, int offset,
       int size, unsigned int truesize)
{
	skb_add_rx_frag(skb, index, page, offset, size, truesize);
}

HELPER(void *, skb_frag_address_safe, const skb_frag_t *frag)
{
	return skb_frag_address_safe(frag);
}

HELPER(bool, skb_has_shared_frag, const struct sk_buff *skb)
{
	return skb_has_shared_frag(skb);
}

HELPER(void, skb_dst_set, struct sk_buff *skb, struct dst_entry *dst)
{
	skb_dst_set(skb, dst);
}

HELPER(int, skb_iif, const struct sk_buff *skb)
{
	return skb->skb_iif;
}

#ifdef CONFIG_NET_RX_BUSY_POLL
HELPER(void, sk_set_ll_usec, struct sock *sk, unsigned int usec)
{
	WRITE_ONCE(sk->sk_ll_usec, usec);
}
#endif

HELPER(void, sk_set_data_ready, struct sock *sk, void (*data_ready)(struct sock *))
{
	WRITE_ONCE(sk->sk_data_ready, data_ready);
}

HELPER(spinlock_t *, sk_receive_queue_lock, struct sock *sk)
{
	return &sk->sk_receive_queue.lock;
}

HELPER(void, skb_set_sender_cpu, struct sk_buff *skb, unsigned int cpu)
{
	skb->sender_cpu = cpu + 1;
}

HELPER(void, skb_set_priority, struct sk_buff *skb, u32 priority)
{
	skb->priority = priority;
}

HELPER(void, skb_set_protocol, struct sk_buff *skb, __be16 protocol)
{
	skb->protocol = protocol;
}

HELPER(void, skb_set_dev, struct sk_buff *skb, struct net_device *dev)
{
	skb->dev = dev;
}

HELPER(struct sk_buff *, skb_next, const struct sk_buff *skb)
{
	return skb->next;
}

HELPER(void, skb_set_next, struct sk_buff *skb, struct sk_buff *next)
{
	skb->next = next;
}

/* Barriers */

HELPER(void, smp_mb, void)
{
	smp_mb();
}

HELPER(void, smp_wmb, void)
{
	smp_wmb();
}

/* Tracepoints */

HELPER(void, trace_send, const char *dev, u32 qp, u8 opcode, u32 psn, u32 length)
{
	trace_rust_rxe_send(dev, qp, opcode, psn, length);
}

HELPER(void, trace_resend, const char *dev, u32 qp, u8 opcode, u32 psn, u32 length)
{
	trace_rust_rxe_resend(dev, qp, opcode, psn, length);
}

HELPER(void, trace_receive, const char *dev, u32 qp, u8 opcode, u32 psn, u32 length)
{
	trace_rust_rxe_receive(dev, qp, opcode, psn, length);
}

HELPER(void, trace_drop, const char *dev, const char *reason, u32 packets)
{
	trace_rust_rxe_drop(dev, reason, packets);
}

HELPER(void, trace_complete, const char *dev, u32 qp, u32 opcode, u32 status, u32 length)
{
	trace_rust_rxe_complete(dev, qp, opcode, status, length);
}

HELPER(void, trace_state, const char *dev, u32 qp, u32 from, u32 to)
{
	trace_rust_rxe_state(dev, qp, from, to);
}
