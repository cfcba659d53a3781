// SPDX-License-Identifier: GPL-2.0
/* The module's parameters. Rust cannot declare any before 6.19, nor a `bool` before 7.3. */

#include <linux/module.h>
#include <linux/string.h>
#include <linux/sysfs.h>

#include "compat.h"

static struct rxe_parameters values = {
	.max_qp = 1048576,
	.max_cq = 1048576,
	.max_srq = 1048576,
	.max_pd = 1048576,
	.max_ah = 1048576,
	.max_mr = 1048576,
	.max_mw = 1048576,
	.max_gid = 1024,
	.max_qp_wr = 1048576,
	.max_srq_wr = 1048576,
	.max_cqe = 4194303,
	.max_qp_rd_atom = 128,
	.max_sge = 32,
	.max_inline_data = 512,
	.max_dm_size = 16777216,
	.strict_delay_us = 1000,
	.batching = true,
	.nic_segmentation = false,
	.ecn = false,
	.replace_rxe = false,
	.shortcut = true,
	.strict = false,
};

/* As a parameter in Rust does, this also takes 0b and 0o as prefixes. */
static int set_limit(const char *text, const struct kernel_param *parameter)
{
	if (!strncasecmp(text, "0b", 2))
		return kstrtou32(text + 2, 2, parameter->arg);
	if (!strncasecmp(text, "0o", 2))
		return kstrtou32(text + 2, 8, parameter->arg);
	return param_set_uint(text, parameter);
}

static const struct kernel_param_ops limit_ops = { .set = set_limit, .get = param_get_uint };

/* A name that is cut short is no card's, and is refused like any other. */
static int set_card(const char *text, const struct kernel_param *parameter)
{
	strscpy(values.card, text);
	return 0;
}

static int get_card(char *page, const struct kernel_param *parameter)
{
	return sysfs_emit(page, "%s\n", values.card);
}

static const struct kernel_param_ops card_ops = { .set = set_card, .get = get_card };

/* None can be written in sysfs: Rust relies on their never changing. */
#define LIMIT(name, description)					\
	module_param_cb(name, &limit_ops, &values.name, 0444);	\
	__MODULE_PARM_TYPE(name, "u32");				\
	MODULE_PARM_DESC(name, description)

#define SWITCH(name, description)				\
	module_param_named(name, values.name, bool, 0444);	\
	MODULE_PARM_DESC(name, description)

LIMIT(max_qp, "Queue pairs per device (least: 1, default and most: 1048576)");
LIMIT(max_cq, "Completion queues per device (least: 1, default and most: 1048576)");
LIMIT(max_srq, "Shared receive queues per device (least: 1, default and most: 1048576)");
LIMIT(max_pd, "Protection domains per device (least: 1, default and most: 1048576)");
LIMIT(max_ah, "Address handles per device (least: 1, default and most: 1048576)");
LIMIT(max_mr, "Memory regions per device (least: 1, default and most: 1048576)");
LIMIT(max_mw, "Memory windows per device (least: 1, default and most: 1048576)");
LIMIT(max_gid, "GIDs per device; fewer make links and namespaces cheaper (least: 2, default and most: 1024)");
LIMIT(max_qp_wr, "Requests in a send or receive queue (least: 1, default and most: 1048576)");
LIMIT(max_srq_wr, "Requests in a shared receive queue (least: 1, default and most: 1048576)");
LIMIT(max_cqe, "Entries in a completion queue (least: 1, default and most: 4194303)");
LIMIT(max_qp_rd_atom, "Outstanding reads and atomics per queue pair (least: 1, default and most: 128)");
LIMIT(max_sge, "Scatter/gather entries per request (least: 1, default and most: 32)");
LIMIT(max_inline_data, "Bytes of inline data per request (default and most: 512)");
LIMIT(max_dm_size, "Bytes of device memory per device (default: 16777216, most: 1073741824)");
LIMIT(strict_delay_us, "How late the strict mode begins a request (default: 1000, most: 1000000)");
SWITCH(batching, "Send batches, with UDP checksums; off sends single frames with none (default: on)");
SWITCH(nic_segmentation, "Let a NIC cut batches; it must number IPv4 ids consecutively (default: off)");
SWITCH(ecn, "Mark RC packets ECN-capable whatever their traffic class (default: off)");
SWITCH(replace_rxe, "Also serve the link type rxe, and keep rdma_rxe from loading (default: off)");
SWITCH(shortcut, "Hand packets for a device's own address over directly; off sends them over lo (default: on)");
SWITCH(strict, "Be as unforgiving as the rules allow, and log the rule that a program breaks (default: off)");

/* Scripts read the names after the last colon. They are those of cards.rs. */
module_param_cb(card, &card_ops, NULL, 0444);
__MODULE_PARM_TYPE(card, "string");
MODULE_PARM_DESC(card, "Lower the limits to those of a card, one of: connectx-3,connectx-6,e810,ql41000");

struct rxe_parameters *rxe_helper_parameters(void)
{
	return &values;
}
