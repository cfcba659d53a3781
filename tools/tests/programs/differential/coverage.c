// SPDX-License-Identifier: GPL-2.0
/* Counts what the programs did, by what their runs showed. */
#include <stdarg.h>

#include "trace.h"

/* In packets: more than a responder sends in one turn. */
enum { LONG_READ = 128 };

static struct {
	char name[64];
	int count;
} tallies[256];
static int tally_count;

static __attribute__((format(printf, 2, 3))) void tally(bool happened, const char *format, ...)
{
	char name[sizeof(tallies->name)];
	va_list arguments;
	int i = 0;

	if (!happened)
		return;
	va_start(arguments, format);
	vsnprintf(name, sizeof(name), format, arguments);
	va_end(arguments);
	while (i < tally_count && strcmp(tallies[i].name, name))
		i++;
	if (i == tally_count) {
		CHECK(tally_count < COUNT(tallies));
		strcpy(tallies[tally_count++].name, name);
	}
	tallies[i].count++;
}

static bool overlap(const struct span *a, const struct span *b)
{
	return a->offset < b->offset + b->length && b->offset < a->offset + a->length &&
	       a->length && b->length;
}

/* The next request of the same send queue, if it is posted with this one. */
static const struct request *successor(const struct program *program, const struct step *step,
				       int id)
{
	while (++id < step->first + step->count) {
		if (program->requests[id].end == step->end && !program->requests[id].is_receive)
			return &program->requests[id];
	}
	return NULL;
}

static void note_success(const struct program *program, const struct step *step, int id)
{
	const struct request *request = &program->requests[id],
			     *next = successor(program, step, id);
	uint32_t length = length_of(request), mtu = mtu_bytes(step->connection->mtu);
	bool has_empty_span = false;

	for (int i = 0; i < request->span_count; i++)
		has_empty_span |= length && !request->spans[i].length;
	tally(true, "%s %s", type_name(program->type), operation_name(request));
	tally(request->flags & IBV_SEND_INLINE, "inline");
	tally(request->flags & IBV_SEND_FENCE, "fence");
	tally(has_empty_span, "empty SGE");
	tally(!length && is_send(request->opcode), "empty message");
	tally(length > mtu && program->type != IBV_QPT_UD, "several packets of %u", mtu);
	tally(request->remote.length && request->opcode != IBV_WR_BIND_MW &&
		      request->remote.key >= KEY_WINDOW_1,
	      "access through a window");
	if (request->opcode != IBV_WR_RDMA_READ || !next || next->flags & IBV_SEND_FENCE)
		return;
	tally(is_write(next->opcode) && !next->fault && overlap(&request->remote, &next->remote),
	      "%s read, then write", length > LONG_READ * mtu ? "long" : "short");
	tally(next->opcode == IBV_WR_SEND_WITH_INV && next->remote.key == request->remote.key &&
		      !next->fault,
	      "read, then invalidate");
}

static void note_sends(const struct program *program, const struct trace *trace,
		       const struct step *step)
{
	for (int id = step->first; id < step->first + step->count; id++) {
		const struct request *request = &program->requests[id];
		const uint32_t *completion = trace->completions[id];

		if (request->end != step->end || request->is_receive)
			continue;
		if (request->fault)
			tally(true, "%s %s", type_name(program->type), fault_name(request->fault));
		else if (completion[STEP] == NEVER)
			tally(true, "unsignalled");
		else if (completion[STATUS] == IBV_WC_SUCCESS)
			note_success(program, step, id);
	}
}

void note_coverage(const struct program *program, const struct trace *trace)
{
	for (int id = 0; id < program->request_count; id++) {
		uint32_t status = trace->completions[id][STATUS];

		tally(status != IBV_WC_SUCCESS, "status %s", ibv_wc_status_str(status));
	}
	for (int i = 0; i < program->step_count; i++) {
		const struct step *step = &program->steps[i];

		if (step->action == POST_SENDS)
			note_sends(program, trace, step);
		tally(step->action == CONNECT && i, "reconnection");
		EACH_END(end) {
			const uint32_t *seen = trace->ends[i][end];

			tally(seen[NOTIFICATIONS], "notification");
			tally(seen[STATE], "state %u", seen[STATE]);
			tally(seen[SEND_PSN] && seen[SEND_PSN] < step->connection->sides[end].psn,
			      "PSN wrap");
			for (int field = EVENTS; field < END_FIELDS; field++) {
				if (seen[field])
					tally(true, "event %s", ibv_event_type_str(field - EVENTS));
			}
		}
	}
}

void print_coverage(void)
{
	for (int i = 0; i < tally_count; i++)
		printf("reached %s %d\n", tallies[i].name, tallies[i].count);
}
