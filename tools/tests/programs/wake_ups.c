// SPDX-License-Identifier: GPL-2.0
/*
 * One thread posts writes in bursts of any length, and another sleeps until they complete. Nothing
 * follows a burst until it is done, so a doorbell or an event that was lost stops both. Between
 * some bursts' posts the CQ is resized, or the QP drains. In the last, the QP fails.
 *
 * Usage: wake_ups DEVICE GID_INDEX DEVICE GID_INDEX BURSTS
 */
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "pair.h"

enum { PATIENCE_MS = 20000, MOST_BYTES = 16384 };

static struct end a, b;
static uint8_t source[MOST_BYTES], target[MOST_BYTES];
static sem_t completed;
static atomic_int is_failing;

static void *reap(void *unused)
{
	struct pollfd channel = { .fd = a.channel->fd, .events = POLLIN };
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	for (;;) {
		TRY(ibv_req_notify_cq(a.cq, 0));
		while (ibv_poll_cq(a.cq, 1, &wc)) {
			CHECK(!wc.status || (is_failing && wc.status == IBV_WC_WR_FLUSH_ERR));
			TRY(sem_post(&completed));
		}
		CHECK_EQUAL(poll(&channel, 1, PATIENCE_MS), 1);
		TRY(ibv_get_cq_event(a.channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
	}
	return unused;
}

static void move_to(enum ibv_qp_state state)
{
	TRY(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

static void resume(void)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	do
		TRY(ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &init));
	while (attr.sq_draining);
	move_to(IBV_QPS_RTS);
}

int main(int argc, char **argv)
{
	struct ibv_mr *local, *remote;
	pthread_t reaper;

	CHECK_EQUAL(argc, 6);
	connect_pair(&a, &b, argv + 1);
	local = register_memory(&a, source, MOST_BYTES, FULL_ACCESS);
	remote = register_memory(&b, target, MOST_BYTES, FULL_ACCESS);
	TRY(sem_init(&completed, 0, 0));
	TRY(pthread_create(&reaper, NULL, reap, NULL));

	for (long left = atol(argv[5]); left--;) {
		int count = 1 + rand() % (left % 2 ? 4 : QUEUE_DEPTH), middle = rand() % count;
		int length = left % 8 ? 64 : MOST_BYTES, drains = left % 5 == 1;

		fill(source, length, left);
		is_failing = !left;
		for (int i = 0; i < count; i++) {
			if (i == middle && (drains || !left))
				move_to(drains ? IBV_QPS_SQD : IBV_QPS_ERR);
			if (i == middle && left % 7 == 1)
				TRY(ibv_resize_cq(a.cq, QUEUE_DEPTH << left % 3));
			post_rdma(&a, IBV_WR_RDMA_WRITE, source, local->lkey, target, remote->rkey,
				  length);
		}
		if (drains)
			resume();
		while (count--)
			TRY(sem_wait(&completed));
		CHECK(is_failing || !memcmp(source, target, length));
	}
	puts("passed");
	return 0;
}
