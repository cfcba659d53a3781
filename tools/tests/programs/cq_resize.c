// SPDX-License-Identifier: GPL-2.0
/*
 * Grows and shrinks both CQs from another thread while messages flow. Every completion must come
 * once and in order.
 *
 * Usage: cq_resize DEVICE GID_INDEX DEVICE GID_INDEX RESIZES
 */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "pair.h"

static struct end a, b;
static atomic_long resizes_left;

static void *resize(void *unused)
{
	for (; resizes_left; resizes_left--) {
		int size = QUEUE_DEPTH << resizes_left % 5;

		TRY(ibv_resize_cq(a.cq, size));
		TRY(ibv_resize_cq(b.cq, size));
		CHECK(a.cq->cqe >= size && b.cq->cqe >= size);
		usleep(2000);
	}
	return unused;
}

static void post_message(uint64_t number)
{
	struct ibv_recv_wr *bad_receive, receive = { .wr_id = number };
	struct ibv_send_wr *bad_send, send = {
		.wr_id = number,
		.opcode = IBV_WR_SEND_WITH_IMM,
		.imm_data = number,
	};

	TRY(ibv_post_recv(b.qp, &receive, &bad_receive));
	TRY(ibv_post_send(a.qp, &send, &bad_send));
}

int main(int argc, char **argv)
{
	uint64_t posted = 0, done = 0;
	pthread_t resizer;
	struct ibv_wc wc;

	CHECK_EQUAL(argc, 6);
	resizes_left = atol(argv[5]);
	connect_pair(&a, &b, argv + 1);
	/* Half a queue of completions is kept waiting, so that each resize has some to move. */
	while (posted < QUEUE_DEPTH / 2)
		post_message(posted++);
	TRY(pthread_create(&resizer, NULL, resize, NULL));
	for (; done < posted; done++) {
		if (resizes_left)
			post_message(posted++);
		CHECK_EQUAL(expect_success(&a).wr_id, done);
		wc = expect_success(&b);
		CHECK_EQUAL(wc.wr_id, done);
		CHECK_EQUAL(wc.imm_data, done);
	}
	TRY(pthread_join(resizer, NULL));

	CHECK(done > QUEUE_DEPTH);
	CHECK_EQUAL(ibv_poll_cq(a.cq, 1, &wc), 0);
	CHECK_EQUAL(ibv_poll_cq(b.cq, 1, &wc), 0);
	printf("passed: %lu messages\n", done);
	return 0;
}
