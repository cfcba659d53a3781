// SPDX-License-Identifier: GPL-2.0
/*
 * The differences from the C driver that are meant. Documentation/verbs.md gives the reason for
 * each, under its name.
 *
 * A rule looks at one end that has this driver, and rewrites what the C driver did there into what
 * this one must do. It leaves no choice: the old result fails as any other would.
 */
#include "trace.h"

/* A request or a step of one of our ends. */
struct subject {
	const struct program *program;
	struct trace *trace;
	int end;
	const struct request *request;
	/* Of the request, or of the message that a receive is meant for. */
	enum fault fault;
	uint32_t *completion;
	int step;
	uint32_t *seen;
};

static bool replace(uint32_t *field, uint32_t theirs, uint32_t ours)
{
	if (*field != theirs || theirs == ours)
		return false;
	*field = ours;
	return true;
}

static uint32_t *completion_of(const struct subject *s, const struct request *request)
{
	return s->trace->completions[request - s->program->requests];
}

static uint32_t *event_count(const struct subject *s, enum ibv_event_type type)
{
	int step = s->step;

	while (s->program->steps[step].action != RESET)
		step++;
	return &s->trace->ends[step][s->end][EVENTS + type];
}

static bool is_on(const struct subject *s, enum ibv_qp_type type)
{
	return s->program->type == type;
}

static bool is_receive_with(const struct subject *s, enum fault fault)
{
	return s->request->is_receive && s->fault == fault;
}

static bool has_received(const struct subject *s)
{
	return s->request->is_receive && s->completion[STATUS] == IBV_WC_SUCCESS;
}

/* Whether a request of the peer with this fault completes in this step. */
static bool refuses(const struct subject *s, enum fault fault)
{
	for (int id = 0; id < s->program->request_count; id++) {
		const struct request *request = &s->program->requests[id];

		if (request->end != s->end && request->fault == fault && request->due == s->step)
			return true;
	}
	return false;
}

static bool bad_lkey_status(const struct subject *s)
{
	return s->request->fault == BAD_SOURCE &&
	       replace(&s->completion[STATUS], IBV_WC_WR_FLUSH_ERR, IBV_WC_LOC_PROT_ERR);
}

static bool bad_bind_status(const struct subject *s)
{
	return s->request->fault == BAD_BIND &&
	       replace(&s->completion[STATUS], IBV_WC_WR_FLUSH_ERR, IBV_WC_MW_BIND_ERR);
}

static bool bad_receive_status(const struct subject *s)
{
	return is_receive_with(s, BAD_RECEIVE) &&
	       replace(&s->completion[STATUS], IBV_WC_LOC_QP_OP_ERR, IBV_WC_LOC_PROT_ERR);
}

static bool send_queue_error(const struct subject *s)
{
	return s->request->fault == BAD_SOURCE && !is_on(s, IBV_QPT_RC) &&
	       replace(&s->seen[STATE], IBV_QPS_ERR, IBV_QPS_SQE);
}

static bool short_rc_receive(const struct subject *s)
{
	return is_receive_with(s, SHORT_RECEIVE) && is_on(s, IBV_QPT_RC) &&
	       replace(&s->completion[STATUS], IBV_WC_LOC_QP_OP_ERR, IBV_WC_LOC_LEN_ERR) &&
	       replace(&completion_of(s, s->request->message)[STATUS], IBV_WC_REM_OP_ERR,
		       IBV_WC_REM_INV_REQ_ERR);
}

/* The empty message that follows gets the receive. */
static bool short_uc_receive(const struct subject *s)
{
	bool stays_in_rtr = s->program->steps[s->step].connection->sides[s->end].stays_in_rtr;

	if (!is_receive_with(s, SHORT_RECEIVE) || !is_on(s, IBV_QPT_UC) ||
	    !replace(&s->completion[STATUS], IBV_WC_LOC_QP_OP_ERR, IBV_WC_SUCCESS))
		return false;
	s->completion[OPCODE] = IBV_WC_RECV;
	return replace(&s->seen[STATE], IBV_QPS_ERR, stays_in_rtr ? IBV_QPS_RTR : IBV_QPS_RTS);
}

/* The empty message that follows gets this receive, and not the next. */
static bool short_shared_ud_receive(const struct subject *s)
{
	size_t size = sizeof(*s->trace->completions);
	uint32_t *next;

	if (!is_receive_with(s, SHORT_RECEIVE) || !is_on(s, IBV_QPT_UD) ||
	    !s->program->ends[s->end].has_srq || s->completion[STATUS] != IBV_WC_REM_INV_REQ_ERR)
		return false;
	next = completion_of(s, s->request + 1);
	memcpy(s->completion, next, size);
	memset(next, 0, size);
	next[STEP] = NEVER;
	return true;
}

static bool refused_write_receive(const struct subject *s)
{
	return s->request->is_receive && s->fault && is_write(s->request->message->opcode) &&
	       replace(&s->completion[STATUS], IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR);
}

static bool refused_invalidate(const struct subject *s)
{
	uint32_t *send;

	if (!is_receive_with(s, BAD_INVALIDATE))
		return false;
	send = completion_of(s, s->request->message);
	send[OPCODE] = send[BYTES] = 0;
	return replace(&send[STATUS], IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR) &&
	       replace(&s->trace->ends[s->step][!s->end][STATE], IBV_QPS_RTS, IBV_QPS_ERR);
}

/* The datagram arrives, and takes the peer's only receive from the one that follows. */
static bool own_qkey(const struct subject *s)
{
	const struct request *receive = s->request + 1, *follower = s->request + 2;

	return s->request->fault == OWN_QKEY && replace(&completion_of(s, receive)[IMMEDIATE],
							follower->immediate, s->request->immediate);
}

static bool no_immediate_flag_on_sends(const struct subject *s)
{
	return !s->request->is_receive && has_immediate(s->request->opcode) &&
	       replace(&s->completion[FLAGS], IBV_WC_WITH_IMM, 0);
}

static bool header_flag_on_ud_only(const struct subject *s)
{
	return has_received(s) && !is_on(s, IBV_QPT_UD) &&
	       replace(&s->completion[FLAGS], s->completion[FLAGS],
		       s->completion[FLAGS] & ~IBV_WC_GRH);
}

static bool invalidate_flag(const struct subject *s)
{
	return has_received(s) && s->request->message &&
	       s->request->message->opcode == IBV_WR_SEND_WITH_INV &&
	       replace(&s->completion[FLAGS], IBV_WC_IP_CSUM_OK, IBV_WC_WITH_INV);
}

static bool ipv4_service_level(const struct subject *s)
{
	return has_received(s) && is_on(s, IBV_QPT_UD) &&
	       !s->program->steps[s->step].connection->is_ipv6 &&
	       replace(&s->completion[SERVICE_LEVEL], 0, 2);
}

static bool error_notifies(const struct subject *s)
{
	return s->request->is_receive && s->completion[STATUS] != IBV_WC_SUCCESS &&
	       replace(&s->seen[NOTIFICATIONS], 0, 1);
}

static bool invalid_request_event(const struct subject *s)
{
	return is_on(s, IBV_QPT_RC) && (refuses(s, NO_QP_RIGHT) || refuses(s, NO_READ_DEPTH)) &&
	       replace(event_count(s, IBV_EVENT_QP_REQ_ERR), 0, 1);
}

/* Whether a step puts a packet on the wire, to a peer that has not failed. */
static bool sends_packet(const struct program *program, const struct step *step)
{
	for (int id = step->first; step->action == POST_SENDS && id < step->first + step->count;
	     id++) {
		const struct request *request = &program->requests[id];

		if (request->end != step->end || request->is_receive)
			continue;
		if (request->fault == BAD_SOURCE || request->fault == BAD_BIND ||
		    request->fault == SILENT_PEER || step->state == IBV_QPS_ERR)
			return false;
		if (request->opcode != IBV_WR_BIND_MW && request->opcode != IBV_WR_LOCAL_INV)
			return true;
	}
	return false;
}

static bool established_event(const struct subject *s)
{
	const struct step *step = &s->program->steps[s->step];

	return !is_on(s, IBV_QPT_UD) && step->connection->sides[s->end].stays_in_rtr &&
	       step->end != s->end && sends_packet(s->program, step) &&
	       replace(event_count(s, IBV_EVENT_COMM_EST), 0, 1);
}

static bool unasked_drain_event(const struct subject *s)
{
	const struct step *step = &s->program->steps[s->step];
	uint32_t *count = event_count(s, IBV_EVENT_SQ_DRAINED);

	return step->action == MOVE && step->end == s->end && step->state == IBV_QPS_SQD &&
	       !step->asks_for_event && *count && replace(count, *count, *count - 1);
}

static uint32_t power_of_two_from(uint32_t number)
{
	return number < 2 ? number : 2 * power_of_two_from((number + 1) / 2);
}

static bool exact_read_depth(const struct subject *s)
{
	const struct side *side = &s->program->steps[s->step].connection->sides[s->end];
	bool own = replace(&s->seen[READ_DEPTH], power_of_two_from(side->read_depth),
			   side->read_depth);

	return replace(&s->seen[SERVED_DEPTH], power_of_two_from(side->served_depth),
		       side->served_depth) ||
	       own;
}

enum scope { EACH_COMPLETION, EACH_STEP, AFTER_RUN };

static struct rule {
	const char *name;
	bool (*apply)(const struct subject *);
	enum scope scope;
	bool is_disabled;
	int count;
} rules[] = {
#define RULE(function, where) { .name = #function, .apply = function, .scope = where }
	{ .name = "one_last_wqe_event", .scope = AFTER_RUN },
	{ .name = "read_in_parts", .scope = AFTER_RUN },
	RULE(bad_lkey_status, EACH_COMPLETION),
	RULE(bad_bind_status, EACH_COMPLETION),
	RULE(bad_receive_status, EACH_COMPLETION),
	RULE(send_queue_error, EACH_COMPLETION),
	RULE(short_rc_receive, EACH_COMPLETION),
	RULE(short_uc_receive, EACH_COMPLETION),
	RULE(short_shared_ud_receive, EACH_COMPLETION),
	RULE(refused_write_receive, EACH_COMPLETION),
	RULE(refused_invalidate, EACH_COMPLETION),
	RULE(own_qkey, EACH_COMPLETION),
	/* These also apply to the completions that the ones above have made. */
	RULE(no_immediate_flag_on_sends, EACH_COMPLETION),
	RULE(header_flag_on_ud_only, EACH_COMPLETION),
	RULE(invalidate_flag, EACH_COMPLETION),
	RULE(ipv4_service_level, EACH_COMPLETION),
	RULE(error_notifies, EACH_COMPLETION),
	RULE(invalid_request_event, EACH_STEP),
	RULE(established_event, EACH_STEP),
	RULE(unasked_drain_event, EACH_STEP),
	RULE(exact_read_depth, EACH_STEP),
}, *const one_last_wqe_event = rules, *const read_in_parts = rules + 1;

static void apply_in(enum scope scope, struct subject *s)
{
	s->seen = s->trace->ends[s->step][s->end];
	for (struct rule *rule = rules; rule < rules + COUNT(rules); rule++) {
		if (rule->scope == scope && !rule->is_disabled)
			rule->count += rule->apply(s);
	}
}

void apply_rules(const struct program *program, const struct pairing *pairing,
		 struct trace *expected)
{
	struct subject s = { .program = program, .trace = expected };

	for (int id = 0; id < program->request_count; id++) {
		s.request = &program->requests[id];
		s.fault = (s.request->message ?: s.request)->fault;
		s.completion = expected->completions[id];
		s.step = s.completion[STEP];
		s.end = s.request->end;
		if (s.step != NEVER && pairing->hosts[s.end]->is_ours)
			apply_in(EACH_COMPLETION, &s);
	}
	for (s.step = 0; s.step < program->step_count; s.step++) {
		for (s.end = 0; s.end < ENDS; s.end++) {
			if (pairing->hosts[s.end]->is_ours)
				apply_in(EACH_STEP, &s);
		}
	}
}

/* How often the C driver repeats this event depends on timing, so its own count is rewritten. */
void forgive_repeated_events(const struct program *program, const struct pairing *pairing,
			     struct trace *trace)
{
	for (int step = 0; step < program->step_count && !one_last_wqe_event->is_disabled; step++) {
		EACH_END(end) {
			uint32_t *count =
				&trace->ends[step][end][EVENTS + IBV_EVENT_QP_LAST_WQE_REACHED];

			if (!pairing->hosts[end]->is_ours && *count)
				one_last_wqe_event->count += replace(count, *count, 1);
		}
	}
}

/* Where a long read is cut depends on the window, so the buffers of a refused one are rewritten. */
void forgive_partial_reads(const struct program *program, const struct pairing *pairing,
			   uint8_t (*reference)[MEMORY_SIZE])
{
	for (int id = 0; id < program->request_count && !read_in_parts->is_disabled; id++) {
		const struct request *request = &program->requests[id];
		struct host *host = pairing->hosts[request->end];

		if (!host->is_ours || request->opcode != IBV_WR_RDMA_READ ||
		    request->fault != BAD_RANGE || request->remote.offset >= TARGET_SIZE)
			continue;
		for (int i = 0; i < request->span_count; i++) {
			const struct span *span = &request->spans[i];

			memcpy(host->memory + span->offset, reference[request->end] + span->offset,
			       span->length);
		}
		read_in_parts->count++;
	}
}

bool disable_rule(const char *name)
{
	for (int i = 0; i < COUNT(rules); i++) {
		if (!strcmp(rules[i].name, name))
			return rules[i].is_disabled = true;
	}
	return false;
}

void print_rule_counts(void)
{
	for (int i = 0; i < COUNT(rules); i++)
		printf("rule %s %d\n", rules[i].name, rules[i].count);
}
