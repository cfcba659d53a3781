// SPDX-License-Identifier: GPL-2.0
/*
 * While this is loaded, all that arrives on one interface looks as if its NIC had taken the
 * buffers from the memory reserves. The interface is in the namespace of whoever loads it.
 */
#include <linux/module.h>
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <linux/rtnetlink.h>

static char *interface = "eth0";
module_param(interface, charp, 0);

static struct net_device *netdev;

static rx_handler_result_t mark(struct sk_buff **skb)
{
	(*skb)->pfmemalloc = 1;
	return RX_HANDLER_PASS;
}

static int __init marker_init(void)
{
	int error;

	netdev = dev_get_by_name(current->nsproxy->net_ns, interface);
	if (!netdev)
		return -ENODEV;
	rtnl_lock();
	error = netdev_rx_handler_register(netdev, mark, NULL);
	rtnl_unlock();
	if (error)
		dev_put(netdev);
	return error;
}

static void __exit marker_exit(void)
{
	rtnl_lock();
	netdev_rx_handler_unregister(netdev);
	rtnl_unlock();
	dev_put(netdev);
}

module_init(marker_init);
module_exit(marker_exit);
MODULE_DESCRIPTION("Marks packets as from the memory reserves, for the tests of rust_rxe");
MODULE_LICENSE("GPL");
