// SPDX-License-Identifier: GPL-2.0
/* Regions that a kernel consumer registers over its caller's memory, as RDS does. */
#include <linux/mman.h>

#include "consumer.h"

#define MAPPING_SIZE SZ_64K
#define OFFSET 100
#define LENGTH 20001

static int use_mapping(struct run *run, unsigned long mapping)
{
	int access = FULL_ACCESS | (run->arg[0] ? IB_ACCESS_ON_DEMAND : 0);
	struct end *a = &run->a, *b = &run->b;
	u64 start = mapping + OFFSET;
	struct ib_sge whole;
	struct ib_send_wr send = {
		.opcode = IB_WR_SEND,
		.sg_list = &whole,
		.num_sge = 1,
		.send_flags = IB_SEND_SIGNALED,
	};
	struct ib_mr *mr;
	struct ib_wc wc;

	mr = ib_reg_user_mr(b->pd, start, LENGTH, start, access);
	TRY(PTR_ERR_OR_ZERO(mr));
	swap(mr, b->mr);
	TRY(ib_dereg_mr(mr));
	whole = (struct ib_sge){ .addr = start, .length = LENGTH, .lkey = b->mr->lkey };
	if (run->arg[1])
		TRY(ib_advise_mr(b->pd, IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE,
				 IB_UVERBS_ADVISE_MR_FLAG_FLUSH, &whole, 1));

	fill(a->buffer, LENGTH, 9);
	TRY(post_rdma(a, IB_WR_RDMA_WRITE, buffer_sge(a, 0, LENGTH), start, b->mr->rkey));
	TRY(expect_success(run, a, IB_WC_RDMA_WRITE));
	TRY(copy_from_user(b->buffer, (void __user *)mapping, MAPPING_SIZE));
	CHECK(!memchr_inv(b->buffer, 0, OFFSET));
	TRY(memcmp(b->buffer + OFFSET, a->buffer, MAPPING_SIZE - OFFSET));

	fill(b->buffer, LENGTH, 10);
	TRY(copy_to_user(u64_to_user_ptr(start), b->buffer, LENGTH));
	TRY(receive_into(a, 0, LENGTH));
	TRY(post_message(b, &send));
	TRY(expect_success(run, b, IB_WC_SEND));
	TRY(expect_success(run, a, IB_WC_RECV));
	TRY(memcmp(a->buffer, b->buffer, LENGTH));

	TRY(post_rdma(a, IB_WR_RDMA_WRITE, buffer_sge(a, 0, 1), start + LENGTH, b->mr->rkey));
	return expect_status(run, a, IB_WC_REM_ACCESS_ERR, &wc);
}

/* Writes to untouched memory, and sends from it. Arguments: on demand, prefetch. */
int scenario_user_region(struct run *run)
{
	unsigned long mapping;
	int error;

	TRY(connect_pair(run));
	mapping = vm_mmap(NULL, 0, MAPPING_SIZE, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, 0);
	CHECK(!IS_ERR_VALUE(mapping));
	error = use_mapping(run, mapping);
	TRY(vm_munmap(mapping, MAPPING_SIZE));
	return error;
}
