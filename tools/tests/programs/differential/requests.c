// SPDX-License-Identifier: GPL-2.0
/* Requests that succeed, with their buffers and the receives that they need. */
#include <sys/param.h>

#include "generator.h"

/* Most accesses start this close to the start of the target, so that they overlap. */
enum { BUSY_BYTES = 600, LONGEST = TARGET_SIZE - BUSY_BYTES, WORD = 8 };

unsigned int right_for(enum ibv_wr_opcode opcode)
{
	if (is_atomic(opcode))
		return IBV_ACCESS_REMOTE_ATOMIC;
	if (is_write(opcode))
		return IBV_ACCESS_REMOTE_WRITE;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : 0;
}

uint32_t random_length(struct generator *g)
{
	bool is_datagram = g->program->type == IBV_QPT_UD;
	uint32_t mtu = mtu_bytes(g->connection->mtu), kind = between(g, 1, 200), length;

	if (kind <= 20) {
		length = 0;
	} else if (kind <= 90) {
		length = between(g, 1, 70);
	} else if (kind <= 170) {
		length = mtu * ONE_OF(g, 1, 1, 1, 2, 2, 3);
		length += ONE_OF(g, -4, -3, -1, 0, 0, 1, 2, 4);
	} else {
		/* At the least MTU, the longest outgrow either driver's window. */
		length = between(g, 1, kind < 200 ? 4 * mtu : LONGEST);
	}
	return MIN(length, is_datagram ? PORT_MTU : LONGEST);
}

static struct request *add_request(struct generator *g, int end)
{
	struct program *program = g->program;
	struct request *request = &program->requests[program->request_count++];

	CHECK(program->request_count <= MAX_REQUESTS);
	*request = (struct request){ .end = end, .due = THIS_ROUND };
	return request;
}

void signal_request(struct request *request)
{
	request->flags |= IBV_SEND_SIGNALED;
	request->due = THIS_ROUND;
}

static struct request *add_send_request(struct generator *g, int end, enum ibv_wr_opcode opcode)
{
	struct request *request = add_request(g, end);

	request->opcode = opcode;
	if (percent(g, 50))
		signal_request(request);
	else if (!g->program->ends[end].signals_all)
		request->due = NEVER;
	if (g->program->type == IBV_QPT_RC && percent(g, 15))
		request->flags |= IBV_SEND_FENCE;
	return request;
}

/* Gives a request fresh buffers, some of them empty, with gaps that must stay as they are. */
static void add_spans(struct generator *g, struct request *request, uint32_t length)
{
	struct queues *queues = &g->program->ends[request->end];

	request->span_count = percent(g, 40) ? 1 : between(g, length ? 1 : 0, queues->max_spans);
	for (int i = 0; i < request->span_count; i++) {
		struct span *span = &request->spans[i];

		if (i == request->span_count - 1)
			span->length = length;
		else
			span->length = percent(g, 25) ? 0 :
				       percent(g, 15) ? length :
							between(g, 0, length);
		length -= span->length;
		span->key = span->length ? ONE_OF(g, KEY_ALL, KEY_LOCAL_ONLY) :
					   ONE_OF(g, KEY_ALL, KEY_WRONG);
		span->offset = queues->memory_used;
		queues->memory_used += span->length + between(g, 1, 16);
	}
	CHECK(queues->memory_used <= MEMORY_SIZE - ROUTE_HEADER);
}

static void aim_at(struct generator *g, struct request *request, uint32_t offset)
{
	request->remote.offset = is_atomic(request->opcode) ? offset & -WORD : offset;
	if (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP && percent(g, 70))
		memcpy(&request->compare_add,
		       initial_memory(g->program, !request->end) + request->remote.offset, WORD);
}

struct request *add_transfer(struct generator *g, int end, enum ibv_wr_opcode opcode,
			     uint32_t length)
{
	struct request *request = add_send_request(g, end, opcode);

	if (is_atomic(opcode)) {
		length = WORD;
		request->compare_add = random_word(g);
		request->swap = random_word(g);
	}
	add_spans(g, request, length);
	if (has_immediate(opcode))
		request->immediate = random_word(g);
	if (percent(g, 20))
		request->flags |= IBV_SEND_SOLICITED;
	if (!fetches(opcode) && length <= g->program->ends[end].max_inline && percent(g, 50))
		request->flags |= IBV_SEND_INLINE;
	if (right_for(opcode)) {
		request->remote.length = length;
		request->remote.key = !length && percent(g, 50) ? KEY_WRONG : KEY_TARGET;
		aim_at(g, request,
		       percent(g, 10) ? TARGET_SIZE - length : between(g, 0, BUSY_BYTES));
	}
	return request;
}

struct request *add_receive(struct generator *g, int end, uint32_t capacity,
			    const struct request *message)
{
	struct request *receive = add_request(g, end);

	receive->is_receive = true;
	receive->message = message;
	add_spans(g, receive, capacity + (g->program->type == IBV_QPT_UD ? ROUTE_HEADER : 0));
	return receive;
}

struct request *add_receive_for(struct generator *g, const struct request *message)
{
	uint32_t needed = is_send(message->opcode) ? length_of(message) : 0;

	return add_receive(g, !message->end, needed + ONE_OF(g, 0, 0, 1, 50), message);
}

struct request *add_bind(struct generator *g, int end, enum key key, unsigned int access)
{
	struct request *request = add_send_request(g, end, IBV_WR_BIND_MW);
	struct window *window = window_of(g, end, key);

	window->offset = between(g, 0, BUSY_BYTES) & -WORD;
	window->length = percent(g, 30) ? between(g, WORD, 2000) : LONGEST;
	window->access = request->window_access = access;
	window->is_bound = window->is_changed_in_round = true;
	request->remote = (struct span){ window->offset, window->length, key };
	return request;
}

/* Closes the type 2 window of this end, or with a send that of its peer. */
struct request *add_invalidation(struct generator *g, int end, enum ibv_wr_opcode opcode)
{
	bool is_local = opcode == IBV_WR_LOCAL_INV;
	struct window *window = window_of(g, is_local ? end : !end, KEY_WINDOW_2);
	/* A send that is no longer than a READ request can share its batch. */
	uint32_t length = percent(g, 60) ? between(g, 0, WORD) : random_length(g);
	struct request *request =
		is_local ? add_send_request(g, end, opcode) : add_transfer(g, end, opcode, length);

	request->remote.key = KEY_WINDOW_2;
	window->is_bound = false;
	window->is_changed_in_round = true;
	if (!is_local)
		add_receive_for(g, request);
	return request;
}

static bool is_open(const struct window *window)
{
	return window->is_bound && !window->is_changed_in_round;
}

static struct request *try_window_change(struct generator *g, int end)
{
	enum key key = ONE_OF(g, KEY_WINDOW_1, KEY_WINDOW_2, KEY_WINDOW_2);
	struct window *own = window_of(g, end, key);
	bool is_reliable = g->program->type == IBV_QPT_RC;

	if (is_reliable && is_open(window_of(g, !end, KEY_WINDOW_2)) && percent(g, 70))
		return add_invalidation(g, end, IBV_WR_SEND_WITH_INV);
	if (own->is_used_in_round || own->is_changed_in_round)
		return NULL;
	if (key == KEY_WINDOW_1 || !own->is_bound)
		return add_bind(g, end, key, REMOTE_RIGHTS);
	return is_reliable ? add_invalidation(g, end, IBV_WR_LOCAL_INV) : NULL;
}

static void try_to_use_window(struct generator *g, struct request *request)
{
	enum key key = ONE_OF(g, KEY_WINDOW_1, KEY_WINDOW_2);
	struct window *window;

	if (!is_open(window_of(g, !request->end, key)))
		key = key == KEY_WINDOW_1 ? KEY_WINDOW_2 : KEY_WINDOW_1;
	window = window_of(g, !request->end, key);
	if (!is_open(window) || !(window->access & right_for(request->opcode)) ||
	    request->remote.length > window->length)
		return;
	window->is_used_in_round = true;
	request->remote.key = key;
	aim_at(g, request, window->offset + ONE_OF(g, 0, window->length - request->remote.length));
}

static bool is_allowed(struct generator *g, int end, enum ibv_wr_opcode opcode)
{
	const struct side *peer = &g->connection->sides[!end];

	if (right_for(opcode) & ~peer->access)
		return false;
	if (fetches(opcode))
		return g->program->type == IBV_QPT_RC && peer->served_depth;
	return is_send(opcode) || g->program->type != IBV_QPT_UD;
}

static enum ibv_wr_opcode random_opcode(struct generator *g, int end)
{
	enum ibv_wr_opcode opcode;

	do
		opcode = ONE_OF(g, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
				IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
				IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,
				IBV_WR_ATOMIC_FETCH_AND_ADD);
	while (!is_allowed(g, end, opcode));
	return opcode;
}

/* Makes a request depend on the READ before it: it changes the bytes read, or passes them on. */
static void tie_to_read(struct generator *g, struct request *request, const struct request *read)
{
	if (right_for(request->opcode) && percent(g, 60)) {
		request->remote.key = KEY_TARGET;
		aim_at(g, request, MIN(read->remote.offset, TARGET_SIZE - request->remote.length));
	} else if (!fetches(request->opcode) && request->remote.key < REGIONS) {
		request->flags = (request->flags | IBV_SEND_FENCE) & ~IBV_SEND_INLINE;
		request->span_count = read->span_count;
		memcpy(request->spans, read->spans, sizeof(read->spans));
		if (is_write(request->opcode))
			request->remote = (struct span){ 0, read->remote.length, KEY_TARGET };
	}
}

static struct request *add_message(struct generator *g, int end, enum ibv_wr_opcode opcode)
{
	struct request *request = add_transfer(g, end, opcode, random_length(g));

	if (right_for(opcode) && percent(g, 70))
		try_to_use_window(g, request);
	if (g->ends[end].read && percent(g, 50))
		tie_to_read(g, request, g->ends[end].read);
	if (opcode == IBV_WR_RDMA_READ)
		g->ends[end].read = request;
	if (takes_receive(opcode))
		add_receive_for(g, request);
	return request;
}

static struct request *add_any_request(struct generator *g, int end)
{
	bool peer_has_window = is_open(window_of(g, !end, KEY_WINDOW_2));
	struct request *request = NULL;

	if (g->program->type != IBV_QPT_UD && percent(g, peer_has_window ? 30 : 15))
		request = try_window_change(g, end);
	return request ?: add_message(g, end, random_opcode(g, end));
}

void add_requests(struct generator *g, int end, int count)
{
	while (count--) {
		if (g->program->type != IBV_QPT_RC && percent(g, 15))
			add_dropped_request(g, end);
		else
			add_any_request(g, end);
	}
}

/* A READ that may take the responder several turns, and a WRITE to the bytes that it sends last. */
void add_read_and_overwrite(struct generator *g, int end)
{
	uint32_t length = g->connection->mtu == IBV_MTU_256 ? LONGEST : random_length(g) + 70;
	struct request *read = add_transfer(g, end, IBV_WR_RDMA_READ, MIN(length, LONGEST));
	struct request *write = add_transfer(g, end, IBV_WR_RDMA_WRITE, between(g, 1, 70));

	write->remote.offset = read->remote.offset + read->remote.length - write->remote.length;
	write->flags &= ~IBV_SEND_FENCE;
	signal_request(write);
}

/* Without acknowledgements, only a receive shows that the peer has seen a list. */
void add_last_request(struct generator *g, int end)
{
	if (g->program->type == IBV_QPT_RC)
		signal_request(add_any_request(g, end));
	else
		signal_request(add_message(g, end, ONE_OF(g, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM)));
}

struct request *add_flushed_request(struct generator *g, int end)
{
	enum ibv_wr_opcode opcode = random_opcode(g, end);
	struct request *request = add_transfer(g, end, opcode, random_length(g));

	request->due = THIS_ROUND;
	return request;
}
