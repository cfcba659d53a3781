// SPDX-License-Identifier: GPL-2.0
/*
 * A kernel consumer of RDMA verbs, for the tests in the virtual machine.
 *
 * Write one line to /sys/kernel/debug/verbs_consumer:
 *
 *	SCENARIO DEVICE GID_INDEX DEVICE GID_INDEX rc|uc|ud NUMBER NUMBER
 *
 * and read the report from the same open file. Its last line is "passed" or "failed".
 * The devices cannot be removed until the file is closed.
 */
#include <linux/debugfs.h>
#include <linux/module.h>

#include "consumer.h"

static const struct scenario {
	const char *name;
	int (*run)(struct run *run);
} scenarios[] = {
	{ "send", scenario_send },
	{ "inline", scenario_inline },
	{ "write", scenario_write },
	{ "read", scenario_read },
	{ "atomics", scenario_atomics },
	{ "ping_pong", scenario_ping_pong },
	{ "bad_posts", scenario_bad_posts },
	{ "unsignalled", scenario_unsignalled },
	{ "port", scenario_port },
	{ "fast_registration", scenario_fast_registration },
	{ "invalidate", scenario_invalidate },
	{ "stale_registration", scenario_stale_registration },
	{ "registration_limit", scenario_registration_limit },
	{ "remote_dma_region", scenario_remote_dma_region },
	{ "hold_keys", scenario_hold_keys },
	{ "user_region", scenario_user_region },
	{ "drain", scenario_drain },
	{ "handler", scenario_handler },
	{ "interrupts_off", scenario_interrupts_off },
	{ "missed_events", scenario_missed_events },
	{ "moderation", scenario_moderation },
};

static DEFINE_XARRAY(devices);
static struct dentry *control_file;

static int add_device(struct ib_device *device)
{
	return xa_insert(&devices, device->index, device, GFP_KERNEL);
}

static void remove_device(struct ib_device *device, void *unused)
{
	xa_erase(&devices, device->index);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static struct ib_device *get_device_named(const char *name)
{
	struct ib_device *device, *found = NULL;
	unsigned long index;

	xa_lock(&devices);
	xa_for_each(&devices, index, device)
		if (!found && !strcmp(dev_name(&device->dev), name) && ib_device_try_get(device))
			found = device;
	xa_unlock(&devices);
	return found;
}

void report(struct run *run, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	run->report_length += vscnprintf(run->report + run->report_length,
					 sizeof(run->report) - run->report_length, format, args);
	va_end(args);
}

static int run_line(struct run *run, const char *line)
{
	static const char *const type_names[] = { "rc", "uc", "ud" };
	static const enum ib_qp_type types[] = { IB_QPT_RC, IB_QPT_UC, IB_QPT_UD };
	char name[32], device_a[64], device_b[64], type_name[3];
	int type;

	CHECK_EQUAL(sscanf(line, "%31s %63s %u %63s %u %2s %u %u", name, device_a,
			   &run->a.gid_index, device_b, &run->b.gid_index, type_name,
			   &run->arg[0], &run->arg[1]), 8);
	type = match_string(type_names, ARRAY_SIZE(type_names), type_name);
	CHECK(type >= 0);
	run->type = types[type];
	run->a.device = get_device_named(device_a);
	run->b.device = get_device_named(device_b);
	CHECK(run->a.device && run->b.device);

	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++)
		if (!strcmp(scenarios[i].name, name))
			return scenarios[i].run(run);
	report(run, "no scenario is called %s\n", name);
	return -ENOENT;
}

static ssize_t control_write(struct file *file, const char __user *text, size_t length, loff_t *at)
{
	struct run *run = file->private_data;
	char *line;

	if (run->report_length)
		return -EBUSY;
	line = memdup_user_nul(text, min(length, PAGE_SIZE));
	if (IS_ERR(line))
		return PTR_ERR(line);
	report(run, "%s\n", run_line(run, line) ? "failed" : "passed");
	kfree(line);
	return length;
}

static ssize_t control_read(struct file *file, char __user *text, size_t length, loff_t *at)
{
	struct run *run = file->private_data;

	return simple_read_from_buffer(text, length, at, run->report, run->report_length);
}

static int control_open(struct inode *inode, struct file *file)
{
	file->private_data = kzalloc(sizeof(struct run), GFP_KERNEL);
	return file->private_data ? 0 : -ENOMEM;
}

static int control_release(struct inode *inode, struct file *file)
{
	struct run *run = file->private_data;

	release_pair(run);
	if (run->a.device)
		ib_device_put(run->a.device);
	if (run->b.device)
		ib_device_put(run->b.device);
	kfree(run->state);
	kfree(run);
	return 0;
}

static const struct file_operations control_operations = {
	.owner = THIS_MODULE,
	.open = control_open,
	.read = control_read,
	.write = control_write,
	.release = control_release,
};

static int __init consumer_init(void)
{
	int error = ib_register_client(&client);

	if (!error)
		control_file = debugfs_create_file(KBUILD_MODNAME, 0600, NULL, NULL,
						   &control_operations);
	return error;
}

static void __exit consumer_exit(void)
{
	debugfs_remove(control_file);
	ib_unregister_client(&client);
}

module_init(consumer_init);
module_exit(consumer_exit);
MODULE_DESCRIPTION("Kernel verbs scenarios for the tests of rust_rxe");
MODULE_LICENSE("GPL");
