// SPDX-License-Identifier: GPL-2.0
/* Each kind of work request, posted by a kernel caller. */
#include <rdma/ib_cache.h>

#include "consumer.h"

#define IMMEDIATE cpu_to_be32(0x01020304)
#define GAP 64
#define TURNS 2000

static u32 header_length(struct run *run)
{
	return run->type == IB_QPT_UD ? sizeof(struct ib_grh) : 0;
}

static int check_datagram(struct run *run, const struct ib_wc *wc)
{
	bool ipv4 = ipv6_addr_v4mapped((struct in6_addr *)&run->a.gid);
	union rdma_network_hdr *header = (void *)run->b.buffer;
	union ib_gid source, destination;
	struct rdma_ah_attr address;

	TRY(rdma_query_ah(run->a.ah, &address));
	TRY(memcmp(&address.grh.dgid, &run->b.gid, sizeof(run->b.gid)));
	CHECK_EQUAL(address.grh.sgid_index, run->a.gid_index);
	CHECK_EQUAL(address.grh.hop_limit, 64);
	CHECK_EQUAL(address.port_num, 1);

	CHECK_EQUAL(wc->src_qp, run->a.qp->qp_num);
	CHECK_EQUAL(wc->port_num, 1);
	CHECK(wc->wc_flags & IB_WC_GRH);
	CHECK(wc->wc_flags & IB_WC_WITH_NETWORK_HDR_TYPE);
	CHECK_EQUAL(wc->network_hdr_type, ipv4 ? RDMA_NETWORK_IPV4 : RDMA_NETWORK_IPV6);
	TRY(ib_get_gids_from_rdma_hdr(header, wc->network_hdr_type, &source, &destination));
	TRY(memcmp(&source, &run->a.gid, sizeof(source)));
	TRY(memcmp(&destination, &run->b.gid, sizeof(destination)));
	return 0;
}

/* Gathers two pieces, and scatters them at another boundary. Arguments: length, use an SRQ. */
int scenario_send(struct run *run)
{
	u32 length = run->arg[0], half = length / 2, third = length / 3, skip = header_length(run);
	struct end *a = &run->a, *b = &run->b;
	struct ib_sge from[2], to[2];
	struct ib_recv_wr receive = { .wr_id = 7, .sg_list = to, .num_sge = 2 };
	struct ib_send_wr send = {
		.opcode = IB_WR_SEND_WITH_IMM,
		.sg_list = from,
		.num_sge = 2,
		.send_flags = IB_SEND_SIGNALED,
		.ex.imm_data = IMMEDIATE,
	};
	struct ib_wc wc;

	CHECK(length <= BUFFER_SIZE / 2);
	run->use_srq = run->arg[1];
	TRY(connect_pair(run));
	fill(a->buffer, length, 1);
	from[0] = buffer_sge(a, 0, half);
	from[1] = buffer_sge(a, half, length - half);
	to[0] = buffer_sge(b, 0, skip + third);
	to[1] = buffer_sge(b, skip + third + GAP, length - third);
	TRY(post_receive(b, &receive));
	TRY(post_message(a, &send));
	/* The driver must have copied the requests by now. */
	memzero_explicit(from, sizeof(from));
	memzero_explicit(to, sizeof(to));

	TRY(expect_success(run, a, IB_WC_SEND));
	TRY(expect_status(run, b, IB_WC_SUCCESS, &wc));
	CHECK_EQUAL(wc.opcode, IB_WC_RECV);
	CHECK_EQUAL(wc.wr_id, 7);
	CHECK_EQUAL(wc.byte_len, skip + length);
	CHECK(wc.wc_flags & IB_WC_WITH_IMM && wc.ex.imm_data == IMMEDIATE);
	TRY(memcmp(b->buffer + skip, a->buffer, third));
	CHECK(!memchr_inv(b->buffer + skip + third, 0, GAP));
	TRY(memcmp(b->buffer + skip + third + GAP, a->buffer + third, length - third));
	return run->type == IB_QPT_UD ? check_datagram(run, &wc) : 0;
}

/* Unlike expect_status(), this does not sleep, so that an answer can be prompt. */
static int await_success(struct run *run, struct end *end)
{
	unsigned long deadline = jiffies + PATIENCE;
	struct ib_wc wc;

	while (ib_poll_cq(end->cq, 1, &wc) != 1) {
		CHECK(time_before(jiffies, deadline));
		yield();
	}
	CHECK_EQUAL(wc.status, IB_WC_SUCCESS);
	return 0;
}

/*
 * The ends take turns for long enough that ACKs wait for answers. The last message gets none, and
 * must still complete. Argument: the state that its receiver moves to, or IB_QPS_RTS to stay silent.
 */
int scenario_ping_pong(struct run *run)
{
	struct ib_qp_attr ending = { .qp_state = run->arg[0] };
	struct end *from = &run->a, *to = &run->b;

	TRY(connect_pair(run));
	for (u32 turn = 0; turn < TURNS; turn++) {
		struct ib_sge sge = buffer_sge(from, 0, 64);
		struct ib_send_wr send = {
			.opcode = IB_WR_SEND,
			.sg_list = &sge,
			.num_sge = 1,
			.send_flags = IB_SEND_SIGNALED,
		};

		fill(from->buffer, sge.length, turn);
		TRY(receive_into(to, PAGE_SIZE, sge.length));
		TRY(post_message(from, &send));
		/* The message, and the one that it answers, in either order. */
		for (int left = turn ? 2 : 1; left; left--)
			TRY(await_success(run, to));
		TRY(memcmp(to->buffer + PAGE_SIZE, from->buffer, sge.length));
		swap(from, to);
	}
	if (ending.qp_state != IB_QPS_RTS)
		TRY(ib_modify_qp(from->qp, &ending, IB_QP_STATE));
	return expect_success(run, to, IB_WC_SEND);
}

/* Inline bytes need no key, and are taken before the verb returns. */
int scenario_inline(struct run *run)
{
	struct end *a = &run->a, *b = &run->b;
	struct ib_sge from[2];
	struct ib_send_wr send = {
		.opcode = IB_WR_SEND,
		.sg_list = from,
		.num_sge = 2,
		.send_flags = IB_SEND_SIGNALED | IB_SEND_INLINE,
	};

	TRY(connect_pair(run));
	fill(a->buffer, MAX_INLINE, 2);
	from[0] = buffer_sge(a, 0, 5);
	from[1] = buffer_sge(a, 5, MAX_INLINE - 5);
	from[0].lkey = from[1].lkey = 0;
	/* On RC the receive comes late, so that the message has to be sent again. */
	if (run->type != IB_QPT_RC)
		TRY(receive_into(b, 0, PAGE_SIZE));
	TRY(post_message(a, &send));
	memset(a->buffer, 0, MAX_INLINE);
	if (run->type == IB_QPT_RC)
		TRY(receive_into(b, 0, PAGE_SIZE));
	TRY(expect_success(run, a, IB_WC_SEND));
	TRY(expect_success(run, b, IB_WC_RECV));
	fill(a->buffer, MAX_INLINE, 2);
	TRY(memcmp(b->buffer + header_length(run), a->buffer, MAX_INLINE));
	return 0;
}

/* A plain write, then one with an immediate that tells the target. Argument: length. */
int scenario_write(struct run *run)
{
	struct end *a = &run->a, *b = &run->b;
	u32 length = run->arg[0];
	struct ib_recv_wr receive = {};
	struct ib_wc wc;

	TRY(connect_pair(run));
	TRY(expose(run, b, 2 * length, FULL_ACCESS));
	fill(a->buffer, 2 * length, 3);
	TRY(post_receive(b, &receive));
	TRY(post_rdma(a, IB_WR_RDMA_WRITE, buffer_sge(a, 0, length), b->mr->iova, b->mr->rkey));
	TRY(post_rdma(a, IB_WR_RDMA_WRITE_WITH_IMM, buffer_sge(a, length, length),
		      b->mr->iova + length, b->mr->rkey));
	TRY(expect_success(run, a, IB_WC_RDMA_WRITE));
	TRY(expect_success(run, a, IB_WC_RDMA_WRITE));
	TRY(expect_status(run, b, IB_WC_SUCCESS, &wc));
	CHECK_EQUAL(wc.opcode, IB_WC_RECV_RDMA_WITH_IMM);
	CHECK_EQUAL(wc.byte_len, length);
	TRY(memcmp(b->buffer, a->buffer, 2 * length + GAP));
	return 0;
}

/* Reads through the DMA key, then through a registered region's own key. Argument: length. */
int scenario_read(struct run *run)
{
	struct end *a = &run->a, *b = &run->b;
	u32 length = run->arg[0];
	struct ib_sge sink;

	TRY(connect_pair(run));
	TRY(expose(run, b, length, IB_ACCESS_REMOTE_READ));
	fill(b->buffer, length, 4);
	TRY(post_rdma(a, IB_WR_RDMA_READ, buffer_sge(a, 0, length), b->mr->iova, b->mr->rkey));
	TRY(expect_success(run, a, IB_WC_RDMA_READ));
	TRY(memcmp(a->buffer, b->buffer, length + GAP));

	fill(b->buffer, length, 5);
	TRY(expose(run, a, length, IB_ACCESS_LOCAL_WRITE));
	sink = (struct ib_sge){ .addr = a->mr->iova, .length = length, .lkey = a->mr->lkey };
	TRY(post_rdma(a, IB_WR_RDMA_READ, sink, b->mr->iova, b->mr->rkey));
	TRY(expect_success(run, a, IB_WC_RDMA_READ));
	TRY(memcmp(a->buffer, b->buffer, length + GAP));
	return 0;
}

static int post_atomic(struct end *end, enum ib_wr_opcode opcode, u64 compare_add, u64 swap)
{
	struct ib_sge sge = buffer_sge(end, 0, sizeof(u64));
	struct ib_atomic_wr wr = {
		.wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1,
			.send_flags = IB_SEND_SIGNALED },
		.remote_addr = end->peer->mr->iova,
		.rkey = end->peer->mr->rkey,
		.compare_add = compare_add,
		.swap = swap,
	};

	return ib_post_send(end->qp, &wr.wr, NULL);
}

int scenario_atomics(struct run *run)
{
	u64 *result, *word;

	TRY(connect_pair(run));
	TRY(expose(run, &run->b, PAGE_SIZE, FULL_ACCESS));
	result = (u64 *)run->a.buffer;
	word = (u64 *)run->b.buffer;
	*word = U32_MAX;

	TRY(post_atomic(&run->a, IB_WR_ATOMIC_FETCH_AND_ADD, 2, 0));
	TRY(expect_success(run, &run->a, IB_WC_FETCH_ADD));
	CHECK_EQUAL(*result, U32_MAX);
	CHECK_EQUAL(*word, U32_MAX + 2ULL);

	TRY(post_atomic(&run->a, IB_WR_ATOMIC_CMP_AND_SWP, 1, 9));
	TRY(expect_success(run, &run->a, IB_WC_COMP_SWAP));
	CHECK_EQUAL(*result, U32_MAX + 2ULL);
	CHECK_EQUAL(*word, U32_MAX + 2ULL);

	TRY(post_atomic(&run->a, IB_WR_ATOMIC_CMP_AND_SWP, U32_MAX + 2ULL, 9));
	TRY(expect_success(run, &run->a, IB_WC_COMP_SWAP));
	CHECK_EQUAL(*word, 9);
	return 0;
}

/* A list stops at its first bad request, names it, and leaves the QP usable. */
int scenario_bad_posts(struct run *run)
{
	static struct ib_sge too_many[1024];
	struct end *a = &run->a, *b = &run->b;
	struct ib_ud_wr bad = {}, good = {
		.wr = { .next = &bad.wr, .opcode = IB_WR_SEND, .send_flags = IB_SEND_SIGNALED },
		.remote_qkey = UD_QKEY,
	};
	struct ib_recv_wr bad_receive = { .sg_list = too_many, .num_sge = ARRAY_SIZE(too_many) };
	const struct ib_recv_wr *refused_receive = NULL;
	struct ib_sge long_inline;
	struct ib_send_wr cases[] = {
		{ .opcode = IB_WR_SEND, .sg_list = too_many, .num_sge = ARRAY_SIZE(too_many) },
		{ .opcode = IB_WR_SEND, .sg_list = &long_inline, .num_sge = 1,
		  .send_flags = IB_SEND_INLINE },
		/* An opcode that this type of QP cannot carry. */
		{ .opcode = run->type == IB_QPT_RC ? IB_WR_LSO :
			    run->type == IB_QPT_UC ? IB_WR_RDMA_READ : IB_WR_RDMA_WRITE },
	};

	TRY(connect_pair(run));
	long_inline = buffer_sge(a, 0, SZ_64K);
	good.ah = a->ah;
	good.remote_qpn = b->qp->qp_num;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct ib_send_wr *refused = NULL;

		bad = good;
		bad.wr = cases[i];
		TRY(receive_into(b, 0, PAGE_SIZE));
		CHECK(ib_post_send(a->qp, &good.wr, &refused) < 0);
		CHECK(refused == &bad.wr);
		TRY(expect_success(run, a, IB_WC_SEND));
		TRY(expect_success(run, b, IB_WC_RECV));
	}
	CHECK(ib_post_recv(b->qp, &bad_receive, &refused_receive) < 0);
	CHECK(refused_receive == &bad_receive);
	return 0;
}

int scenario_port(struct run *run)
{
	struct ib_port_attr port;

	TRY(ib_query_port(run->a.device, 1, &port));
	report(run, "phys_mtu=%u\nactive_mtu=%d\npage_size_cap=%llu\n", port.phys_mtu,
	       ib_mtu_enum_to_int(port.active_mtu), run->a.device->attrs.page_size_cap);
	return 0;
}

/* Sends one message at a time, none signalled, until the queue is full or has been filled twice. */
int scenario_unsignalled(struct run *run)
{
	struct ib_send_wr wr = { .opcode = IB_WR_SEND };
	int posted, error = 0;

	TRY(connect_pair(run));
	for (posted = 0; posted < 2 * QUEUE_DEPTH; posted++) {
		TRY(receive_into(&run->b, 0, GAP));
		error = post_message(&run->a, &wr);
		if (error)
			break;
		TRY(expect_success(run, &run->b, IB_WC_RECV));
	}
	report(run, "posted=%d\nmax_send_wr=%d\nerror=%d\n", posted, QUEUE_DEPTH, -error);
	return 0;
}
