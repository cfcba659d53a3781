// SPDX-License-Identifier: GPL-2.0
/* Routes and sockets. */

#include <net/ip6_checksum.h>
#include <net/ip6_route.h>
#include <net/route.h>
#include <net/udp_tunnel.h>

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

HELPER(struct xfrm_state *, dst_xfrm, const struct dst_entry *dst)
{
	return dst_xfrm(dst);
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
