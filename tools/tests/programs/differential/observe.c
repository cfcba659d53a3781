// SPDX-License-Identifier: GPL-2.0
/* Completions, events and attributes, as entries of a trace. */
#include <arpa/inet.h>
#include <netinet/ip.h>

#include "trace.h"

static void subtract(void *bytes, const void *expected, size_t length)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)bytes)[i] ^= ((const uint8_t *)expected)[i];
}

/* Moves a datagram's IP header from memory to the trace, with the right addresses as 0. */
static void take_route_header(struct observer *observer, const struct request *receive, int step,
			      uint32_t *words)
{
	const struct program *program = observer->program;
	const struct host *host = observer->end->host, *sender = observer->end->peer->host;
	union {
		uint8_t bytes[ROUTE_HEADER];
		struct ibv_grh ipv6;
		struct {
			uint8_t unused[ROUTE_HEADER - sizeof(struct iphdr)];
			struct iphdr ipv4;
		};
	} header;
	int taken = 0;

	for (const struct span *span = receive->spans; taken < ROUTE_HEADER; span++) {
		for (uint32_t i = 0; i < span->length && taken < ROUTE_HEADER; i++) {
			uint32_t at = span->offset + i;

			header.bytes[taken++] = host->memory[at];
			host->memory[at] = initial_memory(program, observer->index)[at];
		}
	}
	if (program->steps[step].connection->is_ipv6) {
		subtract(&header.ipv6.sgid, &sender->gids[true], sizeof(union ibv_gid));
		subtract(&header.ipv6.dgid, &host->gids[true], sizeof(union ibv_gid));
	} else {
		subtract(&header.ipv4.saddr, sender->gids[false].raw + 12, 4);
		subtract(&header.ipv4.daddr, host->gids[false].raw + 12, 4);
		header.ipv4.id = header.ipv4.check = 0;
	}
	memcpy(words, header.bytes, ROUTE_HEADER);
	for (int i = 0; i < ROUTE_HEADER / 4; i++)
		words[i] = ntohl(words[i]);
}

static void note_success(struct observer *observer, const struct ibv_wc *wc, int step)
{
	const struct program *program = observer->program;
	const struct request *request = &program->requests[wc->wr_id], *message = request->message;
	const struct end *peer = observer->end->peer;
	uint32_t *fields = observer->trace->completions[wc->wr_id];

	fields[OPCODE] = wc->opcode;
	fields[BYTES] = wc->byte_len;
	fields[FLAGS] = wc->wc_flags;
	if (!request->is_receive)
		return;
	if (wc->wc_flags & IBV_WC_WITH_IMM)
		fields[IMMEDIATE] = wc->imm_data;
	if (message && message->opcode == IBV_WR_SEND_WITH_INV)
		fields[NAMES_INVALIDATED_KEY] =
			wc->invalidated_rkey == peer->invalidated[message - program->requests];
	if (program->type == IBV_QPT_UD) {
		fields[NAMES_SENDER] = wc->src_qp == peer->qp->qp_num;
		fields[SERVICE_LEVEL] = wc->sl;
		fields[PKEY_INDEX] = wc->pkey_index;
		take_route_header(observer, request, step, fields + HEADER_WORDS);
	}
}

static void note_completion(struct observer *observer, const struct ibv_wc *wc, bool is_receive,
			    int step)
{
	const struct request *request;
	uint32_t *fields;

	if (wc->wr_id >= (uint64_t)observer->program->request_count ||
	    observer->trace->completions[wc->wr_id][STEP] != NEVER) {
		observer->trace->ends[step][observer->index][STRAY_COMPLETIONS]++;
		return;
	}
	request = &observer->program->requests[wc->wr_id];
	fields = observer->trace->completions[wc->wr_id];
	fields[STEP] = step;
	fields[STATUS] = wc->status;
	fields[IS_MISPLACED] = request->end != observer->index ||
			       request->is_receive != is_receive ||
			       wc->qp_num != observer->end->qp->qp_num ||
			       wc->wr_id < observer->next_ids[is_receive];
	observer->next_ids[is_receive] = wc->wr_id + 1;
	if (wc->status == IBV_WC_SUCCESS && !fields[IS_MISPLACED])
		note_success(observer, wc, step);
}

void take_completions(struct observer *observer, int step)
{
	struct host *host = observer->end->host;
	struct ibv_wc wc;

	while (ibv_poll_cq(host->send_cq, 1, &wc) == 1)
		note_completion(observer, &wc, false, step);
	while (ibv_poll_cq(host->receive_cq, 1, &wc) == 1)
		note_completion(observer, &wc, true, step);
}

static bool take_notification(struct host *host)
{
	struct ibv_cq *cq;
	void *unused;

	if (ibv_get_cq_event(host->channel, &cq, &unused))
		return false;
	ibv_ack_cq_events(cq, 1);
	TRY(ibv_req_notify_cq(cq, true));
	return true;
}

void take_notifications(struct observer *observer, int step)
{
	observer->trace->ends[step][observer->index][NOTIFICATIONS] +=
		take_notification(observer->end->host);
}

void take_events(struct observer *observer, int step)
{
	struct ibv_async_event event;

	while (!ibv_get_async_event(observer->end->host->context, &event)) {
		/* The port and its GIDs are no part of a program. */
		if (event.event_type != IBV_EVENT_PORT_ACTIVE &&
		    event.event_type != IBV_EVENT_GID_CHANGE) {
			CHECK(EVENTS + event.event_type < END_FIELDS);
			observer->trace->ends[step][observer->index][EVENTS + event.event_type]++;
		}
		ibv_ack_async_event(&event);
	}
}

void take_attributes(struct observer *observer, int step)
{
	const struct program *program = observer->program;
	uint32_t *fields = observer->trace->ends[step][observer->index];
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	TRY(ibv_query_qp(observer->end->qp, &attr,
			 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
				 IBV_QP_MAX_DEST_RD_ATOMIC,
			 &init));
	fields[STATE] = attr.qp_state;
	if (program->type == IBV_QPT_RC)
		fields[SERVED_DEPTH] = attr.max_dest_rd_atomic;
	if (program->steps[step].connection->sides[observer->index].stays_in_rtr)
		return;
	if (program->type == IBV_QPT_RC)
		fields[READ_DEPTH] = attr.max_rd_atomic;
	if (program->steps[step].is_intact)
		fields[SEND_PSN] = attr.sq_psn;
}

/* Keeps a run that was given up from spoiling the next. */
void discard_leftovers(struct host *host)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(host->send_cq, 1, &wc) == 1 ||
	       ibv_poll_cq(host->receive_cq, 1, &wc) == 1)
		;
	take_notification(host);
}
