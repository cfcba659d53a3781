// SPDX-License-Identifier: GPL-2.0
/*
 * Checks how long ibv_modify_cq makes an event wait, and that it always comes.
 *
 * Usage: moderation DEVICE GID_INDEX DEVICE GID_INDEX
 */
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "pair.h"

enum { PERIOD_US = UINT16_MAX, PATIENCE_MS = 20000 };
/* A slow machine can make any one event late, so only one of these has to beat the period. */
enum { ATTEMPTS = 50 };

static struct end a, b;

static long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void moderate(uint16_t count, uint16_t period_us)
{
	struct ibv_modify_cq_attr attr = { IBV_CQ_ATTR_MODERATE, { count, period_us } };

	TRY(ibv_modify_cq(a.cq, &attr));
}

static int has_event(int timeout_ms)
{
	struct ibv_cq *cq;
	void *context;

	if (!poll(&(struct pollfd){ .fd = a.channel->fd, .events = POLLIN }, 1, timeout_ms))
		return 0;
	TRY(ibv_get_cq_event(a.channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	return 1;
}

/* Only events are put off: the completions can be polled. */
static void arm_and_write(int count)
{
	TRY(ibv_req_notify_cq(a.cq, 0));
	for (int i = 0; i < count; i++) {
		post_rdma(&a, IBV_WR_RDMA_WRITE, NULL, 0, NULL, 0, 0);
		expect_success(&a);
	}
}

static int waits_a_period(int count, void (*meanwhile)(void))
{
	long start = microseconds();

	arm_and_write(count);
	if (meanwhile)
		meanwhile();
	CHECK(has_event(PATIENCE_MS));
	return microseconds() - start >= PERIOD_US;
}

static int beats_the_period(int count, void (*meanwhile)(void))
{
	for (int i = 0; i < ATTEMPTS; i++)
		if (!waits_a_period(count, meanwhile))
			return 1;
	return 0;
}

static void change_terms(void)
{
	moderate(100, PERIOD_US);
}

static void resize(void)
{
	TRY(ibv_resize_cq(a.cq, 1000));
}

int main(int argc, char **argv)
{
	struct ibv_modify_cq_attr unknown = { .attr_mask = IBV_CQ_ATTR_RESERVED };
	struct ibv_device_attr_ex device;

	CHECK_EQUAL(argc, 5);
	connect_pair(&a, &b, argv + 1);
	TRY(ibv_query_device_ex(a.context, NULL, &device));
	CHECK_EQUAL(device.cq_mod_caps.max_cq_count, UINT16_MAX);
	CHECK_EQUAL(device.cq_mod_caps.max_cq_period, UINT16_MAX);
	CHECK_EQUAL(ibv_modify_cq(a.cq, &unknown), EINVAL);

	moderate(4, PERIOD_US);
	CHECK(beats_the_period(4, NULL));
	CHECK(waits_a_period(3, NULL));
	CHECK(waits_a_period(1, resize));
	CHECK(beats_the_period(1, change_terms));
	moderate(0, PERIOD_US);
	CHECK(waits_a_period(8, NULL));
	moderate(1, PERIOD_US);
	CHECK(beats_the_period(1, NULL));
	moderate(4, 0);
	CHECK(beats_the_period(1, NULL));
	CHECK(!has_event(2 * PERIOD_US / 1000));

	/* Each CQ is destroyed at about the time that its timer expires. */
	for (int round = 0; round < 40; round++) {
		moderate(2, 1 << round % 14);
		arm_and_write(1);
		TRY(ibv_destroy_qp(a.qp));
		TRY(ibv_destroy_cq(a.cq));
		TRY(ibv_destroy_qp(b.qp));
		CHECK(a.cq = ibv_create_cq(a.context, QUEUE_DEPTH, NULL, a.channel, 0));
		join_ends(&a, &b);
	}
	moderate(2, PERIOD_US);
	arm_and_write(1);
	puts("passed");
	return 0;
}
