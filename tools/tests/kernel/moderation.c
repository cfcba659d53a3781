// SPDX-License-Identifier: GPL-2.0
/* Completion events that are put off. */
#include <linux/delay.h>

#include "consumer.h"

#define COUNT 4
#define PERIOD_US U16_MAX
/* A slow machine can make any one event late, so only one of these has to beat the period. */
#define ATTEMPTS 50

struct events {
	struct completion came;
	ktime_t time;
};

static void note_event(struct ib_cq *cq, void *context)
{
	struct events *events = ((struct run *)context)->state;

	events->time = ktime_get();
	complete(&events->came);
}

/* Arms the receiver's CQ, and has it complete `count` messages. */
static int arm_and_send(struct run *run, int count)
{
	struct ib_send_wr wr = { .opcode = IB_WR_SEND, .send_flags = IB_SEND_SIGNALED };

	TRY(ib_req_notify_cq(run->b.cq, IB_CQ_NEXT_COMP));
	for (int i = 0; i < count; i++) {
		TRY(receive_into(&run->b, 0, 64));
		TRY(post_message(&run->a, &wr));
	}
	for (int i = 0; i < count; i++) {
		TRY(expect_success(run, &run->a, IB_WC_SEND));
		TRY(expect_success(run, &run->b, IB_WC_RECV));
	}
	return 0;
}

/* Gives the microseconds until `count` messages have had their event. */
static int time_event(struct run *run, int count, s64 *waited)
{
	struct events *events = run->state;
	ktime_t start = ktime_get();

	TRY(arm_and_send(run, count));
	CHECK(wait_for_completion_timeout(&events->came, PATIENCE));
	*waited = ktime_us_delta(events->time, start);
	return 0;
}

int scenario_moderation(struct run *run)
{
	struct events *events = run->state = kzalloc(sizeof(*events), GFP_KERNEL);
	s64 waited = PERIOD_US;

	CHECK(events);
	init_completion(&events->came);
	run->handler = note_event;
	TRY(connect_pair(run));
	TRY(rdma_set_cq_moderation(run->b.cq, COUNT, PERIOD_US));

	for (int i = 0; waited >= PERIOD_US; i++) {
		CHECK(i < ATTEMPTS);
		TRY(time_event(run, COUNT, &waited));
	}
	TRY(time_event(run, COUNT - 1, &waited));
	CHECK(waited >= PERIOD_US);
	CHECK(!wait_for_completion_timeout(&events->came, usecs_to_jiffies(2 * PERIOD_US)));

	/* The CQ is destroyed while its timer runs. */
	return arm_and_send(run, 1);
}
