// SPDX-License-Identifier: GPL-2.0
/* Debugfs. Without CONFIG_DEBUG_FS its functions are inline, and fail. */

#include <linux/debugfs.h>
#include <linux/fs.h>

HELPER(struct dentry *, debugfs_create_dir, const char *name, struct dentry *parent)
{
	return debugfs_create_dir(name, parent);
}

HELPER(struct dentry *, debugfs_create_file, const char *name, umode_t mode, struct dentry *parent,
       void *data, const struct debugfs_short_fops *operations)
{
	return debugfs_create_file(name, mode, parent, data, operations);
}

HELPER(void, debugfs_remove, struct dentry *dentry)
{
	debugfs_remove(dentry);
}

HELPER(void *, file_private_data, struct file *file)
{
	return file->private_data;
}
