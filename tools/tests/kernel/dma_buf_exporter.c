// SPDX-License-Identifier: GPL-2.0
/*
 * Exports dma-bufs with the quirks of real exporters, and counts what their importers hold.
 * An ioctl on its file in debugfs takes a quirk and a size, and returns a descriptor.
 */
#include <linux/debugfs.h>
#include <linux/dma-buf.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

/* verbs/dma_buf.py has the same list. */
enum quirk { NONE, IO_MEMORY, NO_VMAP, MOVABLE, READ_ONLY, NO_ATTACHMENT, NO_CPU_ACCESS };

#define FIRST_COMMAND _IO('X', 0xe0)

struct memory {
	enum quirk quirk;
	void *bytes;
};

static struct dentry *folder;
static atomic_t buffers, attachments, maps, accesses;

static bool has(struct dma_buf *buffer, enum quirk quirk)
{
	return ((struct memory *)buffer->priv)->quirk == quirk;
}

static void *bytes_of(struct dma_buf *buffer)
{
	return ((struct memory *)buffer->priv)->bytes;
}

static int attach(struct dma_buf *buffer, struct dma_buf_attachment *attachment)
{
	if (has(buffer, NO_ATTACHMENT))
		return -EBUSY;
	atomic_inc(&attachments);
	return 0;
}

static void detach(struct dma_buf *buffer, struct dma_buf_attachment *attachment)
{
	atomic_dec(&attachments);
}

static int pin(struct dma_buf_attachment *attachment)
{
	return 0;
}

static void unpin(struct dma_buf_attachment *attachment)
{
}

static struct sg_table *map_for_dma(struct dma_buf_attachment *attachment,
				    enum dma_data_direction direction)
{
	return ERR_PTR(-ENODEV);
}

static void unmap_for_dma(struct dma_buf_attachment *attachment, struct sg_table *table,
			  enum dma_data_direction direction)
{
}

static int map_for_kernel(struct dma_buf *buffer, struct iosys_map *map)
{
	if (has(buffer, IO_MEMORY))
		iosys_map_set_vaddr_iomem(map, (void __force __iomem *)bytes_of(buffer));
	else
		iosys_map_set_vaddr(map, bytes_of(buffer));
	atomic_inc(&maps);
	return 0;
}

static void unmap_for_kernel(struct dma_buf *buffer, struct iosys_map *map)
{
	atomic_dec(&maps);
}

static int map_for_process(struct dma_buf *buffer, struct vm_area_struct *vma)
{
	return remap_vmalloc_range(vma, bytes_of(buffer), vma->vm_pgoff);
}

static int begin_access(struct dma_buf *buffer, enum dma_data_direction direction)
{
	if (has(buffer, NO_CPU_ACCESS))
		return -EIO;
	atomic_inc(&accesses);
	return 0;
}

static int end_access(struct dma_buf *buffer, enum dma_data_direction direction)
{
	atomic_dec(&accesses);
	return 0;
}

static void release(struct dma_buf *buffer)
{
	vfree(bytes_of(buffer));
	kfree(buffer->priv);
	atomic_dec(&buffers);
}

#define COMMON                                                                              \
	.attach = attach, .detach = detach, .map_dma_buf = map_for_dma,                     \
	.unmap_dma_buf = unmap_for_dma, .mmap = map_for_process, .release = release,        \
	.begin_cpu_access = begin_access, .end_cpu_access = end_access
#define VMAP .vmap = map_for_kernel, .vunmap = unmap_for_kernel

static const struct dma_buf_ops usual = { COMMON, VMAP };
static const struct dma_buf_ops without_vmap = { COMMON };
static const struct dma_buf_ops movable = { COMMON, VMAP, .pin = pin, .unpin = unpin };

static long export(struct file *file, unsigned int command, unsigned long size)
{
	enum quirk quirk = command - FIRST_COMMAND;
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *buffer;
	struct memory *memory;
	int descriptor;

	if (quirk > NO_CPU_ACCESS)
		return -ENOTTY;
	memory = kmalloc(sizeof(*memory), GFP_KERNEL);
	if (!memory)
		return -ENOMEM;
	*memory = (struct memory){ quirk, vmalloc_user(size) };
	info.ops = quirk == NO_VMAP ? &without_vmap : quirk == MOVABLE ? &movable : &usual;
	info.flags = quirk == READ_ONLY ? O_RDONLY : O_RDWR;
	info.size = size;
	info.priv = memory;
	buffer = memory->bytes ? dma_buf_export(&info) : ERR_PTR(-ENOMEM);
	if (IS_ERR(buffer)) {
		vfree(memory->bytes);
		kfree(memory);
		return PTR_ERR(buffer);
	}
	atomic_inc(&buffers);
	descriptor = dma_buf_fd(buffer, O_CLOEXEC);
	if (descriptor < 0)
		dma_buf_put(buffer);
	return descriptor;
}

static const struct file_operations operations = { .owner = THIS_MODULE, .unlocked_ioctl = export };

static int __init exporter_init(void)
{
	folder = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("export", 0600, folder, NULL, &operations);
	debugfs_create_atomic_t("buffers", 0400, folder, &buffers);
	debugfs_create_atomic_t("attachments", 0400, folder, &attachments);
	debugfs_create_atomic_t("maps", 0400, folder, &maps);
	debugfs_create_atomic_t("accesses", 0400, folder, &accesses);
	return 0;
}

static void __exit exporter_exit(void)
{
	debugfs_remove(folder);
}

module_init(exporter_init);
module_exit(exporter_exit);
MODULE_IMPORT_NS("DMA_BUF");
MODULE_DESCRIPTION("Exports dma-bufs, for the tests of rust_rxe");
MODULE_LICENSE("GPL");
