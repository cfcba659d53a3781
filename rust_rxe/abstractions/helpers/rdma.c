// SPDX-License-Identifier: GPL-2.0
/* RDMA. */

#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_sysfs.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_netlink.h>
#include <rdma/rdma_user_rxe.h>
#include <rdma/uverbs_ioctl.h>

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

HELPER(struct ib_ucontext *, udata_file_context, struct ib_udata *udata)
{
	return ib_uverbs_get_ucontext(rdma_udata_to_uverbs_attr_bundle(udata));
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
