// SPDX-License-Identifier: GPL-2.0
/*
 * Streams 64 KiB messages on many QPs, and prints "VALUE METRIC" lines on how they fared.
 *
 * It sleeps while it waits, so that on a counted clock the link is the bottleneck. It measures after
 * WARM_UP seconds, for SECONDS and then up to as long again, until each QP has finished 20 messages.
 * If PINGS is 1, another QP writes 64 bytes now and then, first on the idle link.
 *
 * Usage: streams write|read QPS WARM_UP SECONDS PINGS (DEVICE GID_INDEX DEVICE GID_INDEX)...
 *
 * Each pair of devices gets QPS connections, on which the first makes the requests.
 */
#include <poll.h>

#include "counted.h"
#include "pair.h"

enum { MESSAGE = 65536, PING = 64, LEAST_MESSAGES = 20, PERFTEST_TIMEOUT = 14, MAX_PAIRS = 64 };

#define PING_INTERVAL 5e6

struct flow {
	struct end requester, responder;
	struct ibv_mr *local, *remote;
	enum ibv_wr_opcode opcode;
	uint32_t length;
	long done;
	int has_failed;
};

static struct pollfd descriptors[MAX_PAIRS];
static struct ibv_comp_channel *channels[MAX_PAIRS];
static int pairs;

static struct flow ping;
/* When the last one was posted, the longest that one has taken, and whether one is outstanding. */
static double ping_posted, longest_ping;
static int ping_is_out;

static struct ibv_mr *buffer(struct end *end)
{
	void *memory = aligned_alloc(4096, MESSAGE);

	CHECK(memory);
	fill(memory, MESSAGE, (uintptr_t)memory);
	return register_memory(end, memory, MESSAGE, FULL_ACCESS);
}

/* Gives a flow, which has its devices, QPs and buffers of its own. */
static void connect_flow(struct flow *flow)
{
	struct end *a = &flow->requester, *b = &flow->responder;

	CHECK(a->cq = ibv_create_cq(a->context, QUEUE_DEPTH, flow, a->channel, 0));
	TRY(ibv_req_notify_cq(a->cq, 0));
	a->qp = create_qp(a, IBV_QPT_RC);
	b->qp = create_qp(b, IBV_QPT_RC);
	a->timeout = b->timeout = PERFTEST_TIMEOUT;
	connect_end(a, b);
	connect_end(b, a);
	flow->local = buffer(a);
	flow->remote = buffer(b);
}

static void post(struct flow *flow)
{
	post_rdma(&flow->requester, flow->opcode, flow->local->addr, flow->local->lkey,
		  flow->remote->addr, flow->remote->rkey, flow->length);
}

static void take_completions(struct ibv_comp_channel *channel)
{
	struct flow *flow;
	struct ibv_cq *cq;
	struct ibv_wc wc;

	TRY(ibv_get_cq_event(channel, &cq, (void **)&flow));
	ibv_ack_cq_events(cq, 1);
	TRY(ibv_req_notify_cq(cq, 0));
	while (ibv_poll_cq(cq, 1, &wc) == 1) {
		if (wc.status != IBV_WC_SUCCESS) {
			flow->has_failed = 1;
		} else if (flow == &ping) {
			longest_ping = fmax(longest_ping, nanoseconds() - ping_posted);
			ping_is_out = 0;
		} else {
			flow->done++;
			post(flow);
		}
	}
}

static void run_for(double seconds)
{
	double now = nanoseconds(), end = now + 1e9 * seconds;

	for (; now < end; now = nanoseconds()) {
		if (ping.length && !ping_is_out && now > ping_posted + PING_INTERVAL) {
			ping_posted = now;
			ping_is_out = 1;
			post(&ping);
		}
		CHECK(poll(descriptors, pairs, PING_INTERVAL / 1e6) >= 0);
		for (int i = 0; i < pairs; i++)
			if (descriptors[i].revents)
				take_completions(channels[i]);
	}
}

/* Returns the longest ping since the last call, in ms. One that is outstanding counts too. */
static double take_longest_ping(void)
{
	double longest = fmax(longest_ping, ping_is_out ? nanoseconds() - ping_posted : 0);

	longest_ping = 0;
	return longest / 1e6;
}

static long least_done(const struct flow *flows, int count)
{
	long least = flows[0].done;

	for (int i = 1; i < count; i++)
		least = flows[i].done < least ? flows[i].done : least;
	return least;
}

static void report(const struct flow *flows, int count, double seconds)
{
	long total = 0, failed = 0, wrong = 0;

	for (const struct flow *flow = flows; flow < flows + count; flow++) {
		total += flow->done;
		failed += flow->has_failed;
		wrong += flow->done && memcmp(flow->local->addr, flow->remote->addr, MESSAGE);
	}
	printf("%ld messages\n%f seconds\n%ld failed QPs\n", total, seconds, failed + ping.has_failed);
	printf("%ld with wrong data\n", wrong);
	if (count > 1)
		printf("%f least share\n", total ? (double)least_done(flows, count) * count / total : 0);
}

int main(int argc, char **argv)
{
	CHECK(argc >= 10 && (argc - 6) % 4 == 0 && (argc - 6) / 4 <= MAX_PAIRS);
	int qps = atoi(argv[2]), count = qps * (argc - 6) / 4;
	double warm_up = atof(argv[3]), seconds = atof(argv[4]), idle_ping, start;
	struct flow *flows = calloc(count, sizeof(*flows));

	CHECK(flows);
	for (char **words = argv + 6; *words; words += 4, pairs++) {
		struct flow model = { .length = MESSAGE };

		model.opcode = strcmp(argv[1], "read") ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
		open_end(&model.requester, words);
		open_end(&model.responder, words + 2);
		channels[pairs] = model.requester.channel;
		descriptors[pairs] = (struct pollfd){ .fd = channels[pairs]->fd, .events = POLLIN };
		for (int i = pairs * qps; i < (pairs + 1) * qps; i++) {
			flows[i] = model;
			connect_flow(&flows[i]);
		}
	}
	if (atoi(argv[5])) {
		ping = flows[0];
		ping.length = PING;
		connect_flow(&ping);
		run_for(0.1);
	}
	idle_ping = take_longest_ping();

	for (int i = 0; i < count * QUEUE_DEPTH; i++)
		post(&flows[i % count]);
	run_for(warm_up);
	if (ping.length)
		printf("%f ms more at first\n", take_longest_ping() - idle_ping);
	for (int i = 0; i < count && warm_up > 0; i++)
		flows[i].done = 0;
	printf("%d QPs\n", count);
	fflush(stdout);

	start = nanoseconds();
	run_for(seconds);
	while (least_done(flows, count) < LEAST_MESSAGES && nanoseconds() < start + 2e9 * seconds)
		run_for(seconds / 100);
	if (ping.length)
		printf("%f ms more\n", take_longest_ping() - idle_ping);
	report(flows, count, (nanoseconds() - start) / 1e9);
	return 0;
}
