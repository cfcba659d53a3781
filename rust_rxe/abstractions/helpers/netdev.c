// SPDX-License-Identifier: GPL-2.0
/* Namespaces and interfaces. */

#include <linux/if_arp.h>
#include <linux/if_macvlan.h>
#include <linux/if_vlan.h>
#include <linux/igmp.h>
#include <linux/inetdevice.h>
#include <net/addrconf.h>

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
