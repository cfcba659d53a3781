// SPDX-License-Identifier: GPL-2.0
/*
 * Prints the nanoseconds that one request takes, with both of its ends in this process.
 *
 * Each request is posted alone and signalled. The process sleeps on a completion channel, so that
 * on a counted clock the time is the instructions of both hosts, and of nothing else.
 *
 * Usage: requests DEVICE GID_INDEX DEVICE GID_INDEX write|read|send|add|datagram BYTES IN_FLIGHT COUNT
 */
#include "counted.h"
#include "pair.h"

enum { QKEY = 0x11111111 };

static const struct operation {
	const char *name;
	enum ibv_wr_opcode opcode;
	enum ibv_qp_type type;
} operations[] = {
	{ "write", IBV_WR_RDMA_WRITE, IBV_QPT_RC },
	{ "read", IBV_WR_RDMA_READ, IBV_QPT_RC },
	{ "send", IBV_WR_SEND, IBV_QPT_RC },
	{ "add", IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_QPT_RC },
	{ "datagram", IBV_WR_SEND, IBV_QPT_UD },
	{},
};

static struct end a, b;
static struct ibv_ah *to_b;
static enum ibv_wr_opcode opcode;
/* Each request in flight has a slot of its own at both ends, after the room for a GRH. */
static struct ibv_mr *local, *remote, *source, *target;
static size_t size, grh_size;
static uint64_t depth;

static uint64_t *slot(const struct ibv_mr *mr, uint64_t number)
{
	return (uint64_t *)((char *)mr->addr + number % depth * (grh_size + size) + grh_size);
}

static void post_receive(uint64_t number)
{
	struct ibv_sge sge = { (uintptr_t)slot(remote, number) - grh_size, grh_size + size,
			       remote->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	TRY(ibv_post_recv(b.qp, &wr, &bad));
}

static void post(uint64_t number)
{
	struct ibv_sge sge = { (uintptr_t)slot(local, number), size, local->lkey };
	struct ibv_send_wr *bad, wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1 };
	uint64_t *words = slot(source, number), there = (uintptr_t)slot(remote, number);

	words[0] = words[size / sizeof(*words) - 1] = number;
	if (opcode == IBV_WR_SEND)
		post_receive(number);
	if (to_b)
		wr.wr.ud = (typeof(wr.wr.ud)){ to_b, b.qp->qp_num, QKEY };
	else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic = (typeof(wr.wr.atomic)){ there, 1, .rkey = remote->rkey };
	else
		wr.wr.rdma = (typeof(wr.wr.rdma)){ there, remote->rkey };
	TRY(ibv_post_send(a.qp, &wr, &bad));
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
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		CHECK_EQUAL(--*slot(remote, number), number);
}

static double stream(uint64_t count)
{
	static uint32_t seed;
	double start, took;

	fill(source->addr, source->length, ++seed);
	start = nanoseconds();
	for (uint64_t done = 0, posted = 0; done < count; done++) {
		while (posted < count && posted - done < depth)
			post(posted++);
		complete(done);
	}
	took = nanoseconds() - start;
	for (uint64_t number = 0; number < depth; number++)
		CHECK(!memcmp(slot(source, number), slot(target, number), size));
	return took;
}

static struct ibv_mr *slots(struct end *end)
{
	size_t length = depth * (grh_size + size);
	void *memory = aligned_alloc(4096, length);

	CHECK(memory);
	return register_memory(end, memory, length, FULL_ACCESS);
}

static void open_for_datagrams(struct end *end, char **words)
{
	open_end(end, words);
	end->qp = create_qp(end, IBV_QPT_UD);
	start_datagram_qp(end, QKEY);
}

static void join_by_datagrams(char **words)
{
	struct ibv_ah_attr address;

	open_for_datagrams(&a, words);
	open_for_datagrams(&b, words + 2);
	address = address_of(&b, &a);
	CHECK(to_b = ibv_create_ah(a.pd, &address));
	grh_size = sizeof(struct ibv_grh);
}

int main(int argc, char **argv)
{
	const struct operation *operation = operations;
	uint64_t count;
	int fetches;

	CHECK_EQUAL(argc, 9);
	while (strcmp(operation->name, argv[5]))
		CHECK((++operation)->name);
	opcode = operation->opcode;
	size = atol(argv[6]);
	depth = atol(argv[7]);
	count = atol(argv[8]);
	CHECK(depth <= QUEUE_DEPTH && depth <= count / 4 && size >= 8 && size % 8 == 0);

	if (operation->type == IBV_QPT_UD)
		join_by_datagrams(argv + 1);
	else
		connect_pair(&a, &b, argv + 1);
	local = slots(&a);
	remote = slots(&b);
	fetches = opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	source = fetches ? remote : local;
	target = fetches ? local : remote;
	print_cost(stream, count);
	return 0;
}
