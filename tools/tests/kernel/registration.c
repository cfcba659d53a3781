// SPDX-License-Identifier: GPL-2.0
/* Fast registration, invalidation, and the kernel's keys. */
#include "consumer.h"

#define MAX_BLOCKS 4
#define TAIL 13

static int local_invalidate(struct run *run, struct end *end, u32 key)
{
	struct ib_send_wr wr = {
		.opcode = IB_WR_LOCAL_INV,
		.send_flags = IB_SEND_SIGNALED,
		.ex.invalidate_rkey = key,
	};

	TRY(ib_post_send(end->qp, &wr, NULL));
	return expect_success(run, end, IB_WC_LOCAL_INV);
}

/*
 * Registers blocks in falling order of address, so that the region is not contiguous, starting
 * inside the first and ending inside the last. Arguments: page size, offset.
 */
int scenario_fast_registration(struct run *run)
{
	u32 page = run->arg[0], offset = run->arg[1], blocks, length, done = 0;
	struct end *a = &run->a, *b = &run->b;
	struct scatterlist sg[MAX_BLOCKS];
	unsigned int sg_offset = offset;
	struct ib_wc wc;

	CHECK(is_power_of_2(page) && page <= BUFFER_SIZE / 2 && offset < page);
	blocks = min(MAX_BLOCKS, BUFFER_SIZE / page);
	length = blocks * page - offset - TAIL;
	TRY(connect_pair(run));
	sg_init_table(sg, blocks);
	for (u32 i = 0; i < blocks; i++)
		sg_set_buf(&sg[i], b->buffer + (blocks - 1 - i) * page,
			   i == blocks - 1 ? page - TAIL : page);
	CHECK_EQUAL(ib_dma_map_sg(b->device, sg, blocks, DMA_BIDIRECTIONAL), blocks);
	CHECK_EQUAL(ib_map_mr_sg(b->mr, sg, blocks, &sg_offset, page), blocks);
	CHECK_EQUAL(b->mr->length, length);
	/* NFS puts a number of its own in the upper half of the address. */
	b->mr->iova = lower_32_bits(b->mr->iova) | 0x1234ULL << 32;
	TRY(post_registration(run, b, FULL_ACCESS));

	fill(a->buffer, length, page + offset);
	TRY(post_rdma(a, IB_WR_RDMA_WRITE, buffer_sge(a, 0, length), b->mr->iova, b->mr->rkey));
	TRY(expect_success(run, a, IB_WC_RDMA_WRITE));
	for (u32 i = 0; i < blocks; i++) {
		u32 skip = i ? 0 : offset;

		TRY(memcmp(sg_virt(&sg[i]) + skip, a->buffer + done, sg[i].length - skip));
		done += sg[i].length - skip;
	}
	CHECK(!memchr_inv(sg_virt(&sg[0]), 0, offset));
	CHECK(!memchr_inv(b->buffer + page - TAIL, 0, TAIL));

	/* The bytes on either side of the first seam, read back. */
	TRY(post_rdma(a, IB_WR_RDMA_READ, buffer_sge(a, length, 2),
		      b->mr->iova + page - offset - 1, b->mr->rkey));
	TRY(expect_success(run, a, IB_WC_RDMA_READ));
	TRY(memcmp(a->buffer + length, a->buffer + page - offset - 1, 2));

	TRY(post_rdma(a, IB_WR_RDMA_WRITE, buffer_sge(a, 0, 1), b->mr->iova + length, b->mr->rkey));
	TRY(expect_status(run, a, IB_WC_REM_ACCESS_ERR, &wc));
	CHECK(!memchr_inv(b->buffer + page - TAIL, 0, TAIL));
	return 0;
}

static int remote_invalidate(struct run *run, u32 key)
{
	struct ib_send_wr wr = {
		.opcode = IB_WR_SEND_WITH_INV,
		.send_flags = IB_SEND_SIGNALED,
		.ex.invalidate_rkey = key,
	};
	struct ib_wc wc;

	TRY(receive_into(&run->b, SZ_1M, PAGE_SIZE));
	TRY(post_message(&run->a, &wr));
	TRY(expect_success(run, &run->a, IB_WC_SEND));
	TRY(expect_status(run, &run->b, IB_WC_SUCCESS, &wc));
	CHECK(wc.wc_flags & IB_WC_WITH_INVALIDATE);
	CHECK_EQUAL(wc.ex.invalidate_rkey, key);
	return 0;
}

/*
 * Registers, uses and invalidates one region several times, and then tries its last key.
 * Arguments: the peer invalidates; the region is registered again before that try.
 */
int scenario_invalidate(struct run *run)
{
	struct end *a = &run->a, *b = &run->b;
	struct ib_wc wc;
	u32 key;

	TRY(connect_pair(run));
	for (u32 round = 0; round < 3; round++) {
		TRY(expose(run, b, PAGE_SIZE, FULL_ACCESS));
		key = b->mr->rkey;
		fill(a->buffer, PAGE_SIZE, round);
		TRY(post_rdma(a, IB_WR_RDMA_WRITE, buffer_sge(a, 0, PAGE_SIZE), b->mr->iova, key));
		TRY(expect_success(run, a, IB_WC_RDMA_WRITE));
		TRY(memcmp(a->buffer, b->buffer, PAGE_SIZE));
		TRY(run->arg[0] ? remote_invalidate(run, key) : local_invalidate(run, b, key));
	}
	if (run->arg[1])
		TRY(expose(run, b, PAGE_SIZE, FULL_ACCESS));
	memset(b->buffer, 0, PAGE_SIZE);
	TRY(post_rdma(a, IB_WR_RDMA_WRITE, buffer_sge(a, 0, PAGE_SIZE), b->mr->iova, key));
	TRY(expect_status(run, a, IB_WC_REM_ACCESS_ERR, &wc));
	CHECK(!memchr_inv(b->buffer, 0, PAGE_SIZE));
	return 0;
}

/* A registration that waits while its region is mapped again does not lend the newer pages. */
int scenario_stale_registration(struct run *run)
{
	struct ib_reg_wr wr = { .wr.opcode = IB_WR_REG_MR, .wr.send_flags = IB_SEND_SIGNALED };
	struct ib_qp_attr attr = { .qp_state = IB_QPS_SQD };
	struct end *a = &run->a, *b = &run->b;
	struct scatterlist sg;
	struct ib_wc wc;
	u64 address = 0;

	TRY(connect_pair(run));
	TRY(ib_modify_qp(b->qp, &attr, IB_QP_STATE));
	wr.mr = b->mr;
	wr.key = b->mr->rkey;
	wr.access = FULL_ACCESS;
	for (u32 page = 0; page < 2; page++) {
		sg_init_one(&sg, b->buffer + page * PAGE_SIZE, PAGE_SIZE);
		CHECK_EQUAL(ib_dma_map_sg(b->device, &sg, 1, DMA_BIDIRECTIONAL), 1);
		CHECK_EQUAL(ib_map_mr_sg(b->mr, &sg, 1, NULL, PAGE_SIZE), 1);
		if (!page) {
			address = b->mr->iova;
			TRY(ib_post_send(b->qp, &wr.wr, NULL));
		}
	}
	attr.qp_state = IB_QPS_RTS;
	TRY(ib_modify_qp(b->qp, &attr, IB_QP_STATE));
	TRY(expect_success(run, b, IB_WC_REG_MR));

	fill(a->buffer, PAGE_SIZE, 1);
	TRY(post_rdma(a, IB_WR_RDMA_WRITE, buffer_sge(a, 0, PAGE_SIZE), address, wr.key));
	TRY(expect_status(run, a, IB_WC_REM_ACCESS_ERR, &wc));
	CHECK(!memchr_inv(b->buffer, 0, 2 * PAGE_SIZE));
	return 0;
}

/* The advertised number of pages can be registered and reached, and one more is refused. */
int scenario_registration_limit(struct run *run)
{
	u32 pages = run->b.device->attrs.max_fast_reg_page_list_len;
	struct end *a = &run->a, *b = &run->b;
	struct scatterlist *sg;
	struct ib_mr *mr;

	report(run, "pages=%u\n", pages);
	TRY(connect_pair(run));
	mr = ib_alloc_mr(b->pd, IB_MR_TYPE_MEM_REG, pages + 1);
	if (!IS_ERR(mr))
		ib_dereg_mr(mr);
	CHECK(IS_ERR(mr));
	mr = ib_alloc_mr(b->pd, IB_MR_TYPE_MEM_REG, pages);
	TRY(PTR_ERR_OR_ZERO(mr));
	swap(mr, b->mr);
	TRY(ib_dereg_mr(mr));

	/* Every entry but the last names the buffer's second page. */
	run->state = sg = kcalloc(pages, sizeof(*sg), GFP_KERNEL);
	CHECK(sg);
	sg_init_table(sg, pages);
	for (u32 i = 0; i < pages; i++)
		sg_set_buf(&sg[i], b->buffer + (i == pages - 1 ? 0 : PAGE_SIZE), PAGE_SIZE);
	CHECK_EQUAL(ib_dma_map_sg(b->device, sg, pages, DMA_BIDIRECTIONAL), pages);
	CHECK_EQUAL(ib_map_mr_sg(b->mr, sg, pages, NULL, PAGE_SIZE), pages);
	TRY(post_registration(run, b, FULL_ACCESS));
	fill(a->buffer, PAGE_SIZE, 6);
	TRY(post_rdma(a, IB_WR_RDMA_WRITE, buffer_sge(a, 0, PAGE_SIZE),
		      b->mr->iova + b->mr->length - PAGE_SIZE, b->mr->rkey));
	TRY(expect_success(run, a, IB_WC_RDMA_WRITE));
	TRY(memcmp(a->buffer, b->buffer, 2 * PAGE_SIZE));
	return 0;
}

/* A DMA region takes kernel pointers, so no address from the wire may go through one. */
int scenario_remote_dma_region(struct run *run)
{
	struct end *a = &run->a, *b = &run->b;
	struct ib_sge target;
	struct ib_wc wc;
	struct ib_pd *pd;

	pd = ib_alloc_pd(b->device, IB_PD_UNSAFE_GLOBAL_RKEY);
	if (!IS_ERR(pd))
		ib_dealloc_pd(pd);
	CHECK(IS_ERR(pd));

	TRY(connect_pair(run));
	fill(a->buffer, PAGE_SIZE, 7);
	target = buffer_sge(b, 0, PAGE_SIZE);
	TRY(post_rdma(a, IB_WR_RDMA_WRITE, buffer_sge(a, 0, PAGE_SIZE), target.addr, target.lkey));
	TRY(expect_status(run, a, IB_WC_REM_ACCESS_ERR, &wc));
	CHECK(!memchr_inv(b->buffer, 0, PAGE_SIZE));
	return 0;
}

/*
 * Reports keys of the first device that stay valid, for a page of this module's own,
 * and the QP that reaches it.
 */
int scenario_hold_keys(struct run *run)
{
	struct end *a = &run->a;

	TRY(connect_pair(run));
	fill(a->buffer, PAGE_SIZE, 8);
	TRY(expose(run, a, PAGE_SIZE, FULL_ACCESS));
	report(run, "address=%llu\ndma_key=%u\nregistered_key=%u\n", a->mr->iova,
	       a->pd->local_dma_lkey, a->mr->rkey);
	report(run, "qpn=%u\nexpected_psn=%u\n", a->qp->qp_num, FIRST_PSN);
	return 0;
}
