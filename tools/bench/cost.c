// SPDX-License-Identifier: GPL-2.0
/*
 * Prints the nanoseconds that one request takes, with both of its ends in this process.
 *
 * Each request is posted alone and signalled. The process sleeps on a completion channel, so that
 * on a counted clock the time is the instructions of both hosts, and of nothing else.
 *
 * Usage: cost DEVICE GID_INDEX DEVICE GID_INDEX write|read|send BYTES IN_FLIGHT COUNT
 */
#include <math.h>
#include <time.h>

#include "pair.h"

enum { STREAMS = 3 };

static struct end a, b;
static enum ibv_wr_opcode opcode;
static size_t size;
static uint64_t depth;
/* Each request in flight has a slot of its own at both ends. */
static struct ibv_mr *local, *remote, *source, *target;

static uint64_t *slot(const struct ibv_mr *mr, uint64_t number)
{
	return (uint64_t *)((char *)mr->addr + number % depth * size);
}

static void post_receive(uint64_t number)
{
	struct ibv_sge sge = { (uintptr_t)slot(remote, number), size, remote->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	TRY(ibv_post_recv(b.qp, &wr, &bad));
}

static void post(uint64_t number)
{
	uint64_t *words = slot(source, number);

	words[0] = words[size / sizeof(*words) - 1] = number;
	if (opcode == IBV_WR_SEND)
		post_receive(number);
	post_rdma(&a, opcode, slot(local, number), local->lkey, slot(remote, number), remote->rkey,
		  size);
}

static void sleep_until_success(struct end *end)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	while (!ibv_poll_cq(end->cq, 1, &wc)) {
		TRY(ibv_req_notify_cq(end->cq, 0));
		if (ibv_poll_cq(end->cq, 1, &wc))
			break;
		TRY(ibv_get_cq_event(end->channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
	}
	CHECK_EQUAL(wc.status, IBV_WC_SUCCESS);
}

/* Comparing every byte would cost as much as moving it, so that waits until the clock has stopped. */
static void complete(uint64_t number)
{
	const uint64_t *words = slot(target, number);

	sleep_until_success(&a);
	if (opcode == IBV_WR_SEND)
		sleep_until_success(&b);
	CHECK_EQUAL(words[0], number);
	CHECK_EQUAL(words[size / sizeof(*words) - 1], number);
}

static double nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static double stream(uint64_t count, uint32_t seed)
{
	double start, took;

	fill(source->addr, source->length, seed);
	start = nanoseconds();
	for (uint64_t done = 0, posted = 0; done < count; done++) {
		while (posted < count && posted - done < depth)
			post(posted++);
		complete(done);
	}
	took = nanoseconds() - start;
	CHECK(!memcmp(source->addr, target->addr, source->length));
	return took;
}

static struct ibv_mr *slots(struct end *end)
{
	void *memory = aligned_alloc(4096, depth * size);

	CHECK(memory);
	return register_memory(end, memory, depth * size, FULL_ACCESS);
}

int main(int argc, char **argv)
{
	double least = INFINITY;
	uint64_t count;

	CHECK_EQUAL(argc, 9);
	opcode = !strcmp(argv[5], "write") ? IBV_WR_RDMA_WRITE :
		 !strcmp(argv[5], "read")  ? IBV_WR_RDMA_READ :
					     IBV_WR_SEND;
	size = atol(argv[6]);
	depth = atol(argv[7]);
	count = atol(argv[8]);
	CHECK(depth <= QUEUE_DEPTH && depth <= count / 4 && size >= 8 && size % 8 == 0);

	connect_pair(&a, &b, argv + 1);
	local = slots(&a);
	remote = slots(&b);
	source = opcode == IBV_WR_RDMA_READ ? remote : local;
	target = opcode == IBV_WR_RDMA_READ ? local : remote;

	/* This opens the window, and fills the caches of routes and pages. */
	stream(count / 4, 1);
	/* The clock also counts whatever else the guest does, which can only add. */
	for (int number = 1; number <= STREAMS; number++) {
		double took = stream(count, 1 + number);

		least = took < least ? took : least;
	}
	printf("%.1f\n", least / count);
	return 0;
}
