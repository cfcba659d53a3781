// SPDX-License-Identifier: GPL-2.0
/*
 * A mistake on purpose: it keeps 8 READs outstanding, and its peer has a max_dest_rd_atomic of 3.
 * A last argument gives another.
 */
#include "pair.h"

#define READS 8
#define ROUNDS 50

int main(int argc, char **argv)
{
	static uint64_t source, sink;
	struct ibv_sge sge = { .addr = (uintptr_t)&sink, .length = sizeof(sink) };
	struct ibv_send_wr *bad, reads[READS];
	struct end a, b;
	uint32_t rkey;

	CHECK(argc >= 5);
	open_end(&a, argv + 1);
	open_end(&b, argv + 3);
	b.max_dest_rd_atomic = argv[5] ? atoi(argv[5]) : 3;
	join_ends(&a, &b);
	sge.lkey = register_memory(&a, &sink, sizeof(sink), FULL_ACCESS)->lkey;
	rkey = register_memory(&b, &source, sizeof(source), FULL_ACCESS)->rkey;
	for (int i = 0; i < READS; i++)
		reads[i] = (struct ibv_send_wr){
			.next = i + 1 < READS ? &reads[i + 1] : NULL,
			.opcode = IBV_WR_RDMA_READ,
			.sg_list = &sge,
			.num_sge = 1,
			.wr.rdma = { .remote_addr = (uintptr_t)&source, .rkey = rkey },
		};

	for (int round = 0; round < ROUNDS; round++) {
		TRY(ibv_post_send(a.qp, reads, &bad));
		for (int i = 0; i < READS; i++)
			expect_success(&a);
	}
	puts("passed");
}
