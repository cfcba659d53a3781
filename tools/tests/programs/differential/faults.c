// SPDX-License-Identifier: GPL-2.0
/* Requests that are dropped, and the rounds that end a connection with an error. */
#include <sys/param.h>

#include "generator.h"

enum fault choose_fault(struct generator *g)
{
	switch (g->program->type) {
	case IBV_QPT_RC:
		return between(g, BAD_SOURCE, SILENT_PEER);
	case IBV_QPT_UC:
		return ONE_OF(g, BAD_SOURCE, NO_QP_RIGHT, SHORT_RECEIVE, BAD_RECEIVE, NO_RECEIVE);
	default:
		return ONE_OF(g, BAD_SOURCE, OWN_QKEY, SHORT_RECEIVE, BAD_RECEIVE, NO_RECEIVE);
	}
}

static enum ibv_wr_opcode random_access(struct generator *g)
{
	if (g->program->type == IBV_QPT_UC)
		return IBV_WR_RDMA_WRITE;
	return ONE_OF(g, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
		      IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static enum ibv_wr_opcode access_outside(struct generator *g, unsigned int rights)
{
	enum ibv_wr_opcode opcode;

	do
		opcode = random_access(g);
	while (right_for(opcode) & rights);
	return opcode;
}

static enum ibv_wr_opcode random_fetch(struct generator *g)
{
	return ONE_OF(g, IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,
		      IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static enum ibv_wr_opcode random_send(struct generator *g)
{
	return ONE_OF(g, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM);
}

void prepare_connection_for(struct generator *g, enum fault fault, int end)
{
	struct side *own = &g->connection->sides[end], *peer = &g->connection->sides[!end];

	switch (fault) {
	case NO_QP_RIGHT:
		peer->access &= ~right_for(random_access(g));
		break;
	case NO_READ_DEPTH:
		peer->served_depth = 0;
		break;
	case NO_WINDOW_RIGHT:
	case CLOSED_WINDOW:
		peer->stays_in_rtr = false;
		break;
	case NO_RECEIVE:
		own->rnr_retries = ONE_OF(g, 0, 0, 1, 2);
		break;
	case SILENT_PEER:
		own->timeout = between(g, 1, 10);
		own->retries = between(g, 0, 1);
		/* The C driver's timer outlives a reset. */
		g->is_last_connection = true;
		break;
	default:
		break;
	}
}

static struct request *add_faulty(struct generator *g, int end, enum fault fault,
				  enum ibv_wr_opcode opcode, uint32_t longest)
{
	uint32_t length = random_length(g);
	struct request *request = add_transfer(g, end, opcode, MAX(1, MIN(length, longest)));

	request->fault = fault;
	request->flags &= ~IBV_SEND_SOLICITED;
	return request;
}

static struct request *add_refused_access(struct generator *g, int end, enum fault fault)
{
	struct request *request = add_faulty(g, end, fault, random_access(g), TARGET_SIZE);
	struct span *remote = &request->remote;

	if (fault == BAD_RKEY)
		remote->key = ONE_OF(g, KEY_WRONG, KEY_OTHER_PD);
	else if (fault == NO_REGION_RIGHT)
		remote->key = ONE_OF(g, KEY_LOCAL_ONLY, KEY_NO_RIGHTS);
	else if (is_atomic(request->opcode))
		remote->offset = TARGET_SIZE;
	else
		remote->offset = TARGET_SIZE - remote->length + ONE_OF(g, 1, remote->length);
	return request;
}

void add_dropped_request(struct generator *g, int end)
{
	if (g->program->type == IBV_QPT_UC)
		add_refused_access(g, end, ONE_OF(g, BAD_RKEY, BAD_RANGE, NO_REGION_RIGHT));
	else if (percent(g, 50))
		add_faulty(g, end, WRONG_QKEY, random_send(g), PORT_MTU);
	else
		add_transfer(g, end, IBV_WR_SEND, PORT_MTU + between(g, 1, 9))->fault =
			LONG_DATAGRAM;
}

/* KEY_TARGET is a good key, but its region ends before the buffers. */
static void spoil_buffers(struct generator *g, struct request *request)
{
	bool is_written = request->is_receive || fetches(request->opcode);
	enum key key = ONE_OF(g, KEY_WRONG, KEY_OTHER_PD, KEY_TARGET,
			      is_written ? KEY_NO_RIGHTS : KEY_WRONG);

	request->flags &= ~IBV_SEND_INLINE;
	for (int i = 0; i < request->span_count; i++)
		request->spans[i].key = key;
}

static void add_round_of(struct generator *g, struct request *request)
{
	signal_request(request);
	add_posts(g, POST_RECEIVES, !request->end);
	add_posts(g, POST_SENDS, request->end);
	end_round(g, SETTLE);
}

static struct request *add_window_fault(struct generator *g, int end, enum fault fault)
{
	enum key key = fault == CLOSED_WINDOW ? KEY_WINDOW_2 : KEY_WINDOW_1;
	struct window *window = window_of(g, !end, key);
	enum ibv_wr_opcode opcode = random_access(g);
	struct request *request;

	if (fault == NO_WINDOW_RIGHT) {
		add_round_of(g, add_bind(g, !end, key, REMOTE_RIGHTS & ~right_for(opcode)));
	} else {
		if (!window->is_bound)
			add_round_of(g, add_bind(g, !end, key, REMOTE_RIGHTS));
		if (percent(g, 50)) {
			add_round_of(g, add_invalidation(g, !end, IBV_WR_LOCAL_INV));
		} else {
			request = add_transfer(g, end, IBV_WR_RDMA_READ,
					       between(g, 1, window->length));
			request->remote.key = key;
			request->remote.offset = window->offset;
			add_invalidation(g, end, IBV_WR_SEND_WITH_INV);
		}
	}
	request = add_faulty(g, end, fault, opcode, window->length);
	request->remote.key = key;
	request->remote.offset = window->offset;
	return request;
}

static struct request *add_failing_request(struct generator *g, int end, enum fault fault)
{
	uint32_t mtu = mtu_bytes(g->connection->mtu);
	bool is_datagram = g->program->type == IBV_QPT_UD;
	struct request *request;

	switch (fault) {
	case BAD_SOURCE:
		request =
			add_faulty(g, end, fault,
				   is_datagram || percent(g, 50) ? IBV_WR_SEND : IBV_WR_RDMA_WRITE,
				   TARGET_SIZE);
		spoil_buffers(g, request);
		return request;
	case BAD_DESTINATION:
		/* The C driver does not survive a reset in the middle of a response. */
		request = add_faulty(g, end, fault, random_fetch(g), mtu);
		spoil_buffers(g, request);
		return request;
	case BAD_RKEY:
	case BAD_RANGE:
	case NO_REGION_RIGHT:
		return add_refused_access(g, end, fault);
	case NO_WINDOW_RIGHT:
	case CLOSED_WINDOW:
		return add_window_fault(g, end, fault);
	case NO_QP_RIGHT:
		return add_faulty(g, end, fault,
				  access_outside(g, g->connection->sides[!end].access),
				  TARGET_SIZE);
	case NO_READ_DEPTH:
		return add_faulty(g, end, fault, random_fetch(g), TARGET_SIZE);
	case BAD_INVALIDATE:
		request = add_faulty(g, end, fault, IBV_WR_SEND_WITH_INV, TARGET_SIZE);
		request->remote.key = ONE_OF(g, KEY_WRONG, KEY_TARGET);
		return request;
	case BAD_BIND:
		request = add_bind(g, end, KEY_WINDOW_1, REMOTE_RIGHTS);
		request->fault = fault;
		/* The library now holds a key that the window never got. */
		g->is_last_connection = true;
		return request;
	case OWN_QKEY:
		request = add_transfer(g, end, IBV_WR_SEND_WITH_IMM, 0);
		request->flags &= ~IBV_SEND_SOLICITED;
		request->fault = fault;
		return request;
	case SHORT_RECEIVE:
		/* One packet, so that a message that is dropped leaves no bytes behind. */
		return add_faulty(g, end, fault, random_send(g),
				  g->program->type == IBV_QPT_RC ? TARGET_SIZE : mtu);
	default:
		request = add_faulty(g, end, fault, random_send(g), TARGET_SIZE);
		/* The C driver cannot resend a fenced request once a later READ has gone out. */
		request->flags &= ~IBV_SEND_FENCE;
		return request;
	}
}

static bool fails_sender(enum ibv_qp_type type, enum fault fault)
{
	return fault == BAD_SOURCE || (type == IBV_QPT_RC && fault != BAD_INVALIDATE);
}

static bool fails_receiver(enum ibv_qp_type type, enum fault fault)
{
	switch (fault) {
	case BAD_SOURCE:
	case BAD_DESTINATION:
	case BAD_BIND:
	case NO_RECEIVE:
		return false;
	case BAD_RECEIVE:
		return true;
	case SHORT_RECEIVE:
		return type != IBV_QPT_UD;
	default:
		return type == IBV_QPT_RC;
	}
}

static void add_receive_for_failing(struct generator *g, const struct request *request)
{
	int end = !request->end;
	uint32_t length = length_of(request);
	bool has_srq = g->program->ends[end].has_srq;
	struct request *receive;

	switch (request->fault) {
	case BAD_SOURCE:
	case NO_RECEIVE:
	case SILENT_PEER:
		break;
	case SHORT_RECEIVE:
		length = percent(g, 50) ? length - 1 : between(g, 0, length - 1);
		add_receive(g, end, length, request);
		/* The C driver spends a shared receive on a datagram that does not fit. */
		if (has_srq && g->program->type == IBV_QPT_UD)
			add_receive(g, end, 0, NULL);
		break;
	case BAD_RECEIVE:
		spoil_buffers(g, add_receive_for(g, request));
		break;
	default:
		if (!takes_receive(request->opcode))
			break;
		receive = add_receive_for(g, request);
		/* A write takes its receive only with its last packet, and if the QP allows it. */
		if (has_srq && is_write(request->opcode) &&
		    (request->fault == NO_QP_RIGHT || length > mtu_bytes(g->connection->mtu)))
			receive->due = NEVER;
	}
}

/* An empty message behind one that may be dropped: its arrival shows what became of the other. */
static void add_witness(struct generator *g, int end, enum fault fault)
{
	struct request *witness =
		add_transfer(g, end, fault == OWN_QKEY ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND, 0);

	witness->flags &= ~IBV_SEND_SOLICITED;
	signal_request(witness);
	if (fault == NO_QP_RIGHT)
		add_receive_for(g, witness);
}

static void add_flushed_requests(struct generator *g, int end, enum fault fault)
{
	for (int i = between(g, 0, 2); i > 0; i--) {
		struct request *request = add_flushed_request(g, end);

		/* This fault shows only in the response, and the peer would go on meanwhile. */
		if (fault == BAD_DESTINATION)
			request->flags |= IBV_SEND_FENCE;
	}
}

/* The C driver may yet send one packet just after a move to ERR, so the first request has none. */
void add_requests_after_error(struct generator *g, int end)
{
	struct request *first = add_faulty(g, end, NO_FAULT, IBV_WR_SEND, PORT_MTU);

	spoil_buffers(g, first);
	first->due = THIS_ROUND;
	add_flushed_requests(g, end, NO_FAULT);
}

void add_failing_round(struct generator *g, enum fault fault, int end)
{
	enum ibv_qp_type type = g->program->type;
	/* The C driver flushes whatever is under way when it meets a local error. */
	bool goes_first = fault == BAD_SOURCE || fault == BAD_BIND || fault == SILENT_PEER ||
			  fault == NO_WINDOW_RIGHT || fault == CLOSED_WINDOW;
	struct request *request;
	bool fails[ENDS];

	g->is_intact = false;
	/* A fault can leave receives in an SRQ, and no reset takes them out. */
	g->is_last_connection |= g->program->ends[!end].has_srq;
	if (fault == SILENT_PEER)
		add_move(g, !end, IBV_QPS_ERR);
	if (type == IBV_QPT_RC && !goes_first)
		add_requests(g, end, between(g, 0, 3));

	request = add_failing_request(g, end, fault);
	add_receive_for_failing(g, request);
	if (fails_sender(type, fault)) {
		request->due = THIS_ROUND;
		add_flushed_requests(g, end, fault);
	} else {
		signal_request(request);
	}
	if (type != IBV_QPT_RC &&
	    (fault == SHORT_RECEIVE || fault == OWN_QKEY || fault == NO_QP_RIGHT))
		add_witness(g, end, fault);

	fails[end] = fails_sender(type, fault);
	fails[!end] = fails_receiver(type, fault);
	g->ends[end].must_move_to_error =
		type == IBV_QPT_RC ? fault == BAD_INVALIDATE : fault == BAD_SOURCE;
	g->ends[!end].must_move_to_error = type == IBV_QPT_UC && fault == SHORT_RECEIVE;
	EACH_END(other) {
		bool flushes = fails[other] && fault != SILENT_PEER &&
			       !g->ends[other].must_move_to_error &&
			       !g->program->ends[other].has_srq;

		for (int i = flushes ? between(g, 0, 2) : 0; i > 0; i--)
			add_receive(g, other, between(g, 0, 100), NULL);
		add_posts(g, POST_RECEIVES, other);
	}
	add_posts(g, POST_SENDS, end);
	if (type != IBV_QPT_RC && fault == NO_RECEIVE)
		add_step(g, PAUSE, 0);
	EACH_END(other) {
		if (fails[other])
			g->ends[other].state = IBV_QPS_ERR;
	}
	end_round(g, INSPECT);
}
