// SPDX-License-Identifier: GPL-2.0
/* Socket buffers. */

#include <linux/skbuff.h>
#include <net/gso.h>
#include <net/xfrm.h>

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

HELPER(void, secpath_reset, struct sk_buff *skb)
{
	secpath_reset(skb);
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

HELPER(void, skb_dst_set_noref, struct sk_buff *skb, struct dst_entry *dst)
{
	skb_dst_set_noref(skb, dst);
}

HELPER(bool, skb_dst_force, struct sk_buff *skb)
{
	return skb_dst_force(skb);
}

HELPER(int, skb_iif, const struct sk_buff *skb)
{
	return skb->skb_iif;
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
