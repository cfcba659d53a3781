// SPDX-License-Identifier: GPL-2.0
/*
 * Checks that a completion's times lie between its post and its poll, on the clocks of this process.
 *
 * Usage: timestamps DEVICE GID_INDEX DEVICE GID_INDEX
 */
#include <time.h>
#include <unistd.h>

#include "pair.h"

struct times {
	uint64_t device, wall_clock;
};

static struct end a, b;
static struct ibv_cq_ex *sent, *received;

static uint64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static uint64_t read_clock(clockid_t clock)
{
	struct timespec now;

	TRY(clock_gettime(clock, &now));
	return nanoseconds(now);
}

static struct times now(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	uint64_t before = read_clock(CLOCK_MONOTONIC), device;

	TRY(ibv_query_rt_values_ex(a.context, &values));
	CHECK_EQUAL(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	device = nanoseconds(values.raw_clock);
	CHECK(before <= device && device <= read_clock(CLOCK_MONOTONIC));
	return (struct times){ device, read_clock(CLOCK_REALTIME) };
}

static struct ibv_cq_ex *open_timed(struct end *end, char **words)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = QUEUE_DEPTH,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
			    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_cq_ex *cq;

	open_end(end, words);
	CHECK(cq = ibv_create_cq_ex(end->context, &attr));
	end->cq = ibv_cq_ex_to_cq(cq);
	return cq;
}

/* Takes the next completion, whose times may not be before `earliest`, and returns those. */
static struct times next_times(struct ibv_cq_ex *cq, enum ibv_wc_status status,
			       struct times earliest)
{
	struct times times, latest;

	for (int tries = 0; ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}); usleep(1000))
		CHECK(++tries < 20000);
	CHECK_EQUAL(cq->status, status);
	times.device = ibv_wc_read_completion_ts(cq);
	times.wall_clock = ibv_wc_read_completion_wallclock_ns(cq);
	ibv_end_poll(cq);
	latest = now();
	CHECK(earliest.device <= times.device && times.device <= latest.device);
	CHECK(earliest.wall_clock <= times.wall_clock && times.wall_clock <= latest.wall_clock);
	return times;
}

static void post_receive(void)
{
	struct ibv_recv_wr *bad, wr = {};

	TRY(ibv_post_recv(b.qp, &wr, &bad));
}

static struct times post_message(void)
{
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_SEND };
	struct times posted = now();

	post_receive();
	TRY(ibv_post_send(a.qp, &wr, &bad));
	return posted;
}

int main(int argc, char **argv)
{
	struct ibv_values_ex unknown = { .comp_mask = IBV_VALUES_MASK_RESERVED };
	struct times posted[QUEUE_DEPTH], last = {}, acknowledged;
	struct ibv_device_attr_ex device;

	CHECK_EQUAL(argc, 5);
	sent = open_timed(&a, argv + 1);
	received = open_timed(&b, argv + 3);
	join_ends(&a, &b);
	TRY(ibv_query_device_ex(a.context, NULL, &device));
	CHECK(device.completion_timestamp_mask == UINT64_MAX);
	CHECK_EQUAL(device.hca_core_clock, 1000000);
	CHECK_EQUAL(ibv_query_rt_values_ex(a.context, &unknown), EINVAL);

	for (int round = 0; round < 4; round++) {
		for (int i = 0; i < QUEUE_DEPTH; i++)
			posted[i] = post_message();
		for (int i = 0; i < QUEUE_DEPTH; i++)
			next_times(sent, IBV_WC_SUCCESS, posted[i]);
		acknowledged = now();
		TRY(ibv_resize_cq(b.cq, QUEUE_DEPTH << round));
		for (int i = 0; i < QUEUE_DEPTH; i++) {
			struct times times = next_times(received, IBV_WC_SUCCESS, posted[i]);

			/* It is the time of the completion, and not of the poll. */
			CHECK(last.device <= times.device && times.device <= acknowledged.device);
			last = times;
		}
	}

	post_receive();
	last = now();
	TRY(ibv_modify_qp(b.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	next_times(received, IBV_WC_WR_FLUSH_ERR, last);
	puts("passed");
	return 0;
}
