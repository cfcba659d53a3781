// SPDX-License-Identifier: GPL-2.0
/*
 * A mistake on purpose: it reads a word and then overwrites it, and expects the old value. Only a
 * fence keeps the write behind the READ; a last argument of "fenced" adds that.
 */
#include "pair.h"

#define ROUNDS 50

int main(int argc, char **argv)
{
	static uint64_t local[2], word;
	struct ibv_sge old = { .addr = (uintptr_t)&local[0], .length = sizeof(word) };
	struct ibv_sge new = { .addr = (uintptr_t)&local[1], .length = sizeof(word) };
	struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE, .sg_list = &new, .num_sge = 1 };
	struct ibv_send_wr read = { .opcode = IBV_WR_RDMA_READ, .sg_list = &old, .num_sge = 1 };
	struct ibv_send_wr *bad;
	struct end a, b;

	CHECK(argc >= 5);
	connect_pair(&a, &b, argv + 1);
	old.lkey = new.lkey = register_memory(&a, local, sizeof(local), FULL_ACCESS)->lkey;
	read.wr.rdma.remote_addr = (uintptr_t)&word;
	read.wr.rdma.rkey = register_memory(&b, &word, sizeof(word), FULL_ACCESS)->rkey;
	write.wr = read.wr;
	write.send_flags = argv[5] && !strcmp(argv[5], "fenced") ? IBV_SEND_FENCE : 0;
	read.next = &write;

	for (int round = 0; round < ROUNDS; round++) {
		local[1] = round + 1;
		TRY(ibv_post_send(a.qp, &read, &bad));
		expect_success(&a);
		expect_success(&a);
		CHECK_EQUAL(local[0], round);
	}
	puts("passed");
}
