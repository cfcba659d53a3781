// SPDX-License-Identifier: GPL-2.0
/*
 * A mistake on purpose: it asks for a path MTU of 4096 without a look at the port. That goes
 * unnoticed while its messages are short.
 */
#include "pair.h"

int main(int argc, char **argv)
{
	static uint64_t source = 1, sink;
	struct end a, b;

	CHECK_EQUAL(argc, 5);
	open_end(&a, argv + 1);
	open_end(&b, argv + 3);
	a.path_mtu = b.path_mtu = IBV_MTU_4096;
	join_ends(&a, &b);
	post_rdma(&a, IBV_WR_RDMA_WRITE, &source, register_memory(&a, &source, 8, 0)->lkey, &sink,
		  register_memory(&b, &sink, 8, FULL_ACCESS)->rkey, 8);
	expect_success(&a);
	CHECK_EQUAL(sink, 1);
	puts("passed");
}
