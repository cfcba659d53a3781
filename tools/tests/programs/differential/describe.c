// SPDX-License-Identifier: GPL-2.0
/* A program as text. */
#include "program.h"

const char *type_name(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC ? "RC" : type == IBV_QPT_UC ? "UC" : "UD";
}

const char *operation_name(const struct request *request)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "write",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "write_immediate",
		[IBV_WR_SEND] = "send",
		[IBV_WR_SEND_WITH_IMM] = "send_immediate",
		[IBV_WR_RDMA_READ] = "read",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "compare_swap",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "fetch_add",
		[IBV_WR_LOCAL_INV] = "invalidate",
		[IBV_WR_BIND_MW] = "bind",
		[IBV_WR_SEND_WITH_INV] = "send_invalidate",
	};

	return request->is_receive ? "receive" : names[request->opcode];
}

const char *fault_name(enum fault fault)
{
	static const char *const names[FAULTS] = {
		[NO_FAULT] = "no_fault",
		[BAD_SOURCE] = "bad_source",
		[BAD_DESTINATION] = "bad_destination",
		[BAD_RKEY] = "bad_rkey",
		[BAD_RANGE] = "bad_range",
		[NO_REGION_RIGHT] = "no_region_right",
		[NO_WINDOW_RIGHT] = "no_window_right",
		[CLOSED_WINDOW] = "closed_window",
		[NO_QP_RIGHT] = "no_qp_right",
		[NO_READ_DEPTH] = "no_read_depth",
		[BAD_INVALIDATE] = "bad_invalidate",
		[BAD_BIND] = "bad_bind",
		[SHORT_RECEIVE] = "short_receive",
		[BAD_RECEIVE] = "bad_receive",
		[NO_RECEIVE] = "no_receive",
		[SILENT_PEER] = "silent_peer",
		[WRONG_QKEY] = "wrong_qkey",
		[OWN_QKEY] = "own_qkey",
		[LONG_DATAGRAM] = "long_datagram",
	};

	return names[fault];
}

static void describe_span(const struct span *span)
{
	static const char *const keys[KEYS] = {
		[KEY_ALL] = "all",
		[KEY_TARGET] = "target",
		[KEY_LOCAL_ONLY] = "local_only",
		[KEY_NO_RIGHTS] = "no_rights",
		[KEY_OTHER_PD] = "other_pd",
		[KEY_WINDOW_1] = "window_1",
		[KEY_WINDOW_2] = "window_2",
		[KEY_WRONG] = "wrong_key",
	};

	printf(" %s:%u+%u", keys[span->key], span->offset, span->length);
}

static void describe_posts(const struct program *program, const struct step *step)
{
	printf("%c posts\n", 'a' + step->end);
	for (int id = step->first; id < step->first + step->count; id++) {
		const struct request *request = &program->requests[id];

		if (request->end != step->end ||
		    request->is_receive != (step->action == POST_RECEIVES))
			continue;
		printf("      #%d %s", id, operation_name(request));
		for (int i = 0; i < request->span_count; i++)
			describe_span(&request->spans[i]);
		if (request->remote.key != KEY_ALL) {
			printf(" at");
			describe_span(&request->remote);
		}
		printf("%s%s%s%s", request->flags & IBV_SEND_SIGNALED ? " signalled" : "",
		       request->flags & IBV_SEND_FENCE ? " fenced" : "",
		       request->flags & IBV_SEND_SOLICITED ? " solicited" : "",
		       request->flags & IBV_SEND_INLINE ? " inline" : "");
		if (request->fault)
			printf(" (%s)", fault_name(request->fault));
		putchar('\n');
	}
}

static void describe_connection(const struct connection *connection)
{
	printf("connect over IPv%d, MTU %u, class %d, hop limit %d\n", connection->is_ipv6 ? 6 : 4,
	       mtu_bytes(connection->mtu), connection->traffic_class, connection->hop_limit);
	EACH_END(end) {
		const struct side *side = &connection->sides[end];

		printf("      %c: PSN %#x, access %#x, reads %d, serves %d, timeout %d, "
		       "retries %d, RNR retries %d, RNR timer %d%s\n",
		       'a' + end, side->psn, side->access, side->read_depth, side->served_depth,
		       side->timeout, side->retries, side->rnr_retries, side->rnr_timer,
		       side->stays_in_rtr ? ", stays in RTR" : "");
	}
}

static void describe_step(const struct program *program, const struct step *step)
{
	switch (step->action) {
	case CONNECT:
		describe_connection(step->connection);
		break;
	case POST_RECEIVES:
	case POST_SENDS:
		describe_posts(program, step);
		break;
	case ARM_SRQ:
		printf("%c sets its SRQ's limit to %u\n", 'a' + step->end, step->srq_limit);
		break;
	case MOVE:
		printf("%c moves to %s%s\n", 'a' + step->end,
		       step->state == IBV_QPS_SQD ? "SQD" :
		       step->state == IBV_QPS_RTS ? "RTS" :
						    "ERR",
		       step->asks_for_event ? ", and asks for the event" : "");
		break;
	case PAUSE:
		puts("pause");
		break;
	case SETTLE:
		puts("poll");
		break;
	case INSPECT:
		puts("poll and query");
		break;
	case RESET:
		puts("reset");
		break;
	}
}

void describe(const struct program *program)
{
	printf("The program of seed %u, on %s:\n", program->seed, type_name(program->type));
	EACH_END(end) {
		const struct queues *queues = &program->ends[end];

		printf("      %c: depth %u, %u SGEs, %u bytes inline%s%s\n", 'a' + end,
		       queues->depth, queues->max_spans, queues->max_inline,
		       queues->has_srq ? ", SRQ" : "", queues->signals_all ? ", signals all" : "");
	}
	for (int i = 0; i < program->step_count; i++) {
		printf("%3d ", i);
		describe_step(program, &program->steps[i]);
	}
}
