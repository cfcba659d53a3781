// SPDX-License-Identifier: GPL-2.0
/* A QP is destroyed as soon as its last message is in. The atomic before that must be answered. */
#include "pair.h"

int main(int argc, char **argv)
{
	static uint64_t word, earlier;
	struct ibv_sge sge = { .addr = (uintptr_t)&earlier, .length = sizeof(earlier) };
	struct ibv_send_wr *bad, last = { .opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1 };
	struct ibv_send_wr add = last;
	struct ibv_recv_wr *bad_receive, receive = { .sg_list = &(struct ibv_sge){}, .num_sge = 1 };
	struct ibv_mr *target;
	struct ibv_wc wc;
	struct end a, b;

	CHECK_EQUAL(argc, 5);
	open_end(&a, argv + 1);
	open_end(&b, argv + 3);
	sge.lkey = register_memory(&a, &earlier, sizeof(earlier), FULL_ACCESS)->lkey;
	target = register_memory(&b, &word, sizeof(word), FULL_ACCESS);
	*receive.sg_list = (struct ibv_sge){ (uintptr_t)&word, sizeof(word), target->lkey };
	add.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
	add.wr.atomic.remote_addr = (uintptr_t)&word;
	add.wr.atomic.rkey = target->rkey;
	add.next = &last;

	for (int round = 0; round < 20; round++) {
		join_ends(&a, &b);
		TRY(ibv_post_recv(b.qp, &receive, &bad_receive));
		TRY(ibv_post_send(a.qp, &add, &bad));
		while (!ibv_poll_cq(b.cq, 1, &wc))
			;
		TRY(ibv_destroy_qp(b.qp));
		expect_success(&a);
		expect_success(&a);
	}
	puts("passed");
}
