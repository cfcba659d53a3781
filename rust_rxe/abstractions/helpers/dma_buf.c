// SPDX-License-Identifier: GPL-2.0
/* Buffers of other drivers. The RDMA core selects CONFIG_DMA_SHARED_BUFFER. */

#include <linux/dma-buf.h>
#include <linux/dma-resv.h>

MODULE_IMPORT_NS("DMA_BUF");

HELPER(size_t, dma_buf_size, const struct dma_buf *buffer)
{
	return buffer->size;
}

HELPER(fmode_t, dma_buf_mode, const struct dma_buf *buffer)
{
	return buffer->file->f_mode;
}

HELPER(bool, dma_buf_has_pin, const struct dma_buf *buffer)
{
	return buffer->ops->pin;
}

HELPER(bool, dma_buf_has_vmap, const struct dma_buf *buffer)
{
	return buffer->ops->vmap;
}

HELPER(bool, dma_buf_is_udmabuf, const struct dma_buf *buffer)
{
	return buffer->exp_name && !strcmp(buffer->exp_name, "udmabuf");
}

HELPER(long, dma_buf_wait_for_fences, struct dma_buf *buffer, bool write)
{
	return dma_resv_wait_timeout(buffer->resv, dma_resv_usage_rw(write), true,
				     MAX_SCHEDULE_TIMEOUT);
}
