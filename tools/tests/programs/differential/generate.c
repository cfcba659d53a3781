// SPDX-License-Identifier: GPL-2.0
/* The outline of a program: its queues, its connections and their rounds. */
#include <stddef.h>

#include "generator.h"

enum { LAST_PSN = 0xffffff, RETRY_FOR_EVER = 7, PATTERN_SHIFTS = 4096 };

const uint8_t *initial_memory(const struct program *program, int end)
{
	static uint8_t pattern[MEMORY_SIZE + PATTERN_SHIFTS];

	if (!pattern[0])
		fill(pattern, sizeof(pattern), 1);
	return pattern + (program->seed * 2 + end * 1001) % PATTERN_SHIFTS;
}

struct step *add_step(struct generator *g, enum action action, int end)
{
	struct program *program = g->program;
	struct step *step = &program->steps[program->step_count++];

	CHECK(program->step_count <= MAX_STEPS);
	*step = (struct step){ .action = action, .end = end, .connection = g->connection };
	return step;
}

static int count_in_round(struct generator *g, int end, bool receives)
{
	int count = 0;

	for (int i = g->round_start; i < g->program->request_count; i++) {
		const struct request *request = &g->program->requests[i];

		count += request->end == end && request->is_receive == receives;
	}
	return count;
}

static void add_posts_from(struct generator *g, enum action action, int end, int first)
{
	struct step *step = add_step(g, action, end);

	step->state = g->ends[end].state;
	step->first = first;
	step->count = g->program->request_count - first;
}

void add_posts(struct generator *g, enum action action, int end)
{
	if (count_in_round(g, end, action == POST_RECEIVES))
		add_posts_from(g, action, end, g->round_start);
}

void add_move(struct generator *g, int end, enum ibv_qp_state state)
{
	struct step *step = add_step(g, MOVE, end);

	step->state = g->ends[end].state = state;
	step->asks_for_event = state == IBV_QPS_SQD && percent(g, 70);
}

static void add_observation(struct generator *g, enum action action)
{
	struct step *step = add_step(g, action, 0);

	step->is_intact = g->is_intact;
	EACH_END(end)
		step->due[end].state = g->ends[end].state;
}

void end_round(struct generator *g, enum action action)
{
	struct program *program = g->program;

	for (int i = g->round_start; i < program->request_count; i++) {
		if (program->requests[i].due == THIS_ROUND)
			program->requests[i].due = program->step_count;
	}
	add_observation(g, action);
	g->round_start = program->request_count;
	EACH_END(end) {
		g->ends[end].read = NULL;
		for (int i = 0; i < WINDOWS; i++) {
			g->ends[end].windows[i].is_used_in_round = false;
			g->ends[end].windows[i].is_changed_in_round = false;
		}
	}
}

static int random_sender(struct generator *g)
{
	int end = between(g, 0, 1);

	return g->connection->sides[end].stays_in_rtr ? !end : end;
}

static void add_plain_round(struct generator *g)
{
	int first = random_sender(g);
	bool both = !g->connection->sides[!first].stays_in_rtr && percent(g, 25);

	for (int i = 0; i <= both; i++) {
		add_requests(g, first ^ i, between(g, 0, both ? 3 : MAX_LIST - 2));
		add_last_request(g, first ^ i);
	}
	EACH_END(end) {
		int receives = count_in_round(g, end, true);

		add_posts(g, POST_RECEIVES, end);
		if (g->program->ends[end].has_srq && receives && percent(g, 50)) {
			add_step(g, ARM_SRQ, end)->srq_limit = between(g, 1, receives);
			g->ends[end].limit_events++;
		}
	}
	add_posts(g, POST_SENDS, first);
	add_posts(g, POST_SENDS, !first);
	end_round(g, SETTLE);
}

static void add_round_with_overtaken_read(struct generator *g)
{
	int end = random_sender(g);

	add_read_and_overwrite(g, end);
	add_posts(g, POST_SENDS, end);
	end_round(g, SETTLE);
}

static void add_round_with_late_receive(struct generator *g)
{
	int end = random_sender(g);
	enum ibv_wr_opcode opcode = ONE_OF(g, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM);
	struct request *message = add_transfer(g, end, opcode, random_length(g));

	signal_request(message);
	add_receive_for(g, message);
	add_posts(g, POST_SENDS, end);
	add_step(g, PAUSE, 0);
	add_observation(g, SETTLE);
	add_posts(g, POST_RECEIVES, !end);
	end_round(g, SETTLE);
}

static bool round_has_local_request(struct generator *g)
{
	for (int i = g->round_start; i < g->program->request_count; i++) {
		const struct request *request = &g->program->requests[i];

		if (!request->is_receive &&
		    (request->opcode == IBV_WR_BIND_MW || request->opcode == IBV_WR_LOCAL_INV))
			return true;
	}
	return false;
}

static void add_draining_round(struct generator *g)
{
	int end = random_sender(g), last;
	bool is_under_way = percent(g, 50);

	add_requests(g, end, between(g, 1, 3));
	add_posts(g, POST_RECEIVES, !end);
	/* The C driver can miss the end of a drain if a local request completes last. */
	if (is_under_way && !round_has_local_request(g)) {
		add_posts(g, POST_SENDS, end);
		add_move(g, end, IBV_QPS_SQD);
	} else {
		add_move(g, end, IBV_QPS_SQD);
		add_posts(g, POST_SENDS, end);
		add_step(g, PAUSE, 0);
		add_observation(g, INSPECT);
	}
	add_move(g, end, IBV_QPS_RTS);

	/* The C driver resumes only at the next doorbell. */
	last = g->program->request_count;
	add_last_request(g, end);
	add_posts_from(g, POST_RECEIVES, !end, last);
	add_posts_from(g, POST_SENDS, end, last);
	end_round(g, SETTLE);
}

static void add_round(struct generator *g, enum fault fault)
{
	bool is_reliable = g->program->type == IBV_QPT_RC;

	if (g->may_drain && percent(g, 40))
		add_draining_round(g);
	else if (is_reliable && fault != NO_RECEIVE && percent(g, 3))
		add_round_with_late_receive(g);
	else if (is_reliable && !fault && percent(g, 8))
		add_round_with_overtaken_read(g);
	else
		add_plain_round(g);
}

static uint32_t random_psn(struct generator *g)
{
	switch (between(g, 0, 3)) {
	case 0:
		return 0;
	case 1:
		return between(g, 0, LAST_PSN);
	default:
		return ONE_OF(g, LAST_PSN, LAST_PSN, LAST_PSN / 2) - between(g, 0, 8);
	}
}

static void choose_attributes(struct generator *g, int sender)
{
	struct connection *connection = g->connection;

	*connection = (struct connection){ .mtu = between(g, IBV_MTU_256, IBV_MTU_4096) };
	/* The C driver keeps an RC queue pair's route across a reset. */
	if (g->program->type == IBV_QPT_RC && connection != g->program->connections)
		connection->is_ipv6 = connection[-1].is_ipv6;
	else
		connection->is_ipv6 = percent(g, 30);
	connection->traffic_class = between(g, 0, 63) << 2;
	connection->hop_limit = between(g, 1, 255);
	connection->qkey = between(g, 1, INT32_MAX);
	EACH_END(end) {
		struct side *side = &connection->sides[end];

		side->psn = random_psn(g);
		side->access = REMOTE_RIGHTS;
		side->read_depth = ONE_OF(g, 1, 2, 3, 4, 5, 7, 16, 100);
		connection->sides[!end].served_depth = side->read_depth + ONE_OF(g, 0, 0, 1, 3);
		/* Nothing is lost, and a timeout that a busy host could reach would be a race. */
		side->timeout = ONE_OF(g, 0, 24, 31);
		side->retries = RETRY_FOR_EVER;
		side->rnr_retries = RETRY_FOR_EVER;
		side->rnr_timer = between(g, 1, 12);
	}
	connection->sides[!sender].stays_in_rtr = percent(g, 10);
}

static void add_moves_to_error(struct generator *g, int first_request)
{
	struct program *program = g->program;
	bool has_moved = false;

	EACH_END(end) {
		if (!g->ends[end].must_move_to_error && !percent(g, 25))
			continue;
		add_move(g, end, IBV_QPS_ERR);
		has_moved = true;
		if (percent(g, 70))
			add_requests_after_error(g, end);
		add_posts(g, POST_SENDS, end);
	}
	if (!has_moved)
		return;

	for (int i = first_request; i < program->request_count; i++) {
		struct request *request = &program->requests[i];

		if (request->is_receive && request->due == NEVER &&
		    g->ends[request->end].state == IBV_QPS_ERR &&
		    !program->ends[request->end].has_srq)
			request->due = program->step_count;
	}
	g->is_intact = false;
	end_round(g, INSPECT);
}

/* Receives that an error must flush, and a reset forget. */
static void add_idle_round(struct generator *g)
{
	EACH_END(end) {
		for (int i = g->program->ends[end].has_srq ? 0 : between(g, 0, 2); i > 0; i--)
			add_receive(g, end, between(g, 0, 100), NULL)->due = NEVER;
		add_posts(g, POST_RECEIVES, end);
	}
	end_round(g, INSPECT);
}

static void add_connection(struct generator *g)
{
	struct program *program = g->program;
	int first_request = program->request_count, sender = between(g, 0, 1);
	enum fault fault = percent(g, 55) ? choose_fault(g) : NO_FAULT;
	struct step *reset;

	g->connection = &program->connections[program->connection_count++];
	choose_attributes(g, sender);
	prepare_connection_for(g, fault, sender);
	g->is_intact = true;
	EACH_END(end) {
		g->ends[end].state =
			g->connection->sides[end].stays_in_rtr ? IBV_QPS_RTR : IBV_QPS_RTS;
		g->ends[end].limit_events = 0;
		g->ends[end].must_move_to_error = false;
	}
	add_step(g, CONNECT, 0);

	/* The short timeout of a silent peer would fail any other request on a busy host. */
	for (int i = fault == SILENT_PEER ? 0 : between(g, !fault, 3 - !!fault); i > 0; i--)
		add_round(g, fault);
	if (fault)
		add_failing_round(g, fault, sender);
	else
		add_idle_round(g);
	add_moves_to_error(g, first_request);

	reset = add_step(g, RESET, 0);
	EACH_END(end) {
		reset->due[end].limit_events = g->ends[end].limit_events;
		reset->due[end].last_receive_event =
			program->ends[end].has_srq && g->ends[end].state == IBV_QPS_ERR;
	}
}

void generate(struct program *program, uint32_t seed)
{
	struct generator generator = { .random = seed, .program = program }, *g = &generator;

	memset(program, 0, offsetof(struct program, connections));
	program->seed = seed;
	program->type = ONE_OF(g, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
	g->may_drain = percent(g, 20);
	EACH_END(end) {
		struct queues *queues = &program->ends[end];

		queues->has_srq = percent(g, 20);
		queues->signals_all = percent(g, 25);
		/* The C driver never reports a send queue drained once its ring has wrapped. */
		queues->depth = g->may_drain ? 8 * MAX_LIST : MAX_LIST;
		queues->max_spans = between(g, 1, MAX_SPANS);
		queues->max_inline = ONE_OF(g, 0, 16, 64, 300, 512);
		queues->memory_used = TARGET_SIZE;
	}
	for (int i = ONE_OF(g, 1, 1, 2, MAX_CONNECTIONS); i > 0 && !g->is_last_connection; i--)
		add_connection(g);
}
