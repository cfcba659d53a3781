// SPDX-License-Identifier: GPL-2.0
/* A program's requests as work requests. */
#include "host.h"

#define WRONG_TAG 0x80
#define USE_OWN_QKEY (1u << 31)

struct list {
	int count;
	struct ibv_send_wr requests[MAX_LIST];
	struct ibv_sge buffers[MAX_LIST][MAX_SPANS];
};

static struct ibv_mw *window(struct end *end, enum key key)
{
	struct ibv_mw **window = &end->windows[key - KEY_WINDOW_1];

	if (!*window)
		*window = ibv_alloc_mw(end->host->pd,
				       key == KEY_WINDOW_1 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2);
	CHECK(*window);
	return *window;
}

static uint32_t lkey(struct end *end, enum key key)
{
	return key == KEY_WRONG ? lkey(end, KEY_ALL) ^ WRONG_TAG : end->host->regions[key]->lkey;
}

static uint32_t rkey(struct end *end, enum key key)
{
	if (key == KEY_WRONG)
		return rkey(end, KEY_ALL) ^ WRONG_TAG;
	return key < REGIONS ? end->host->regions[key]->rkey : window(end, key)->rkey;
}

static uint64_t address(const struct end *end, const struct span *span)
{
	return (uintptr_t)end->host->memory + span->offset;
}

static void list_buffers(struct end *end, const struct request *request, struct ibv_sge *buffers)
{
	for (int i = 0; i < request->span_count; i++) {
		const struct span *span = &request->spans[i];

		buffers[i] =
			(struct ibv_sge){ address(end, span), span->length, lkey(end, span->key) };
	}
}

int post_receives(struct end *end, const struct program *program, const struct step *step)
{
	struct ibv_recv_wr receives[MAX_LIST], *bad;
	struct ibv_sge buffers[MAX_LIST][MAX_SPANS];
	int count = 0;

	for (int id = step->first; id < step->first + step->count; id++) {
		const struct request *request = &program->requests[id];

		if (request->end != step->end || !request->is_receive)
			continue;
		CHECK(count < MAX_LIST);
		list_buffers(end, request, buffers[count]);
		receives[count] =
			(struct ibv_recv_wr){ id, NULL, buffers[count], request->span_count };
		if (count)
			receives[count - 1].next = &receives[count];
		count++;
	}
	if (!count)
		return 0;
	return end->srq ? ibv_post_srq_recv(end->srq, receives, &bad) :
			  ibv_post_recv(end->qp, receives, &bad);
}

static struct ibv_mw_bind_info binding(struct end *end, const struct request *request)
{
	return (struct ibv_mw_bind_info){
		.mr = end->host->regions[request->fault == BAD_BIND ? KEY_LOCAL_ONLY : KEY_TARGET],
		.addr = address(end, &request->remote),
		.length = request->remote.length,
		.mw_access_flags = request->window_access,
	};
}

static void set_operands(struct end *end, const struct request *request, struct ibv_send_wr *wr)
{
	const struct span *remote = &request->remote;

	if (has_immediate(request->opcode))
		wr->imm_data = request->immediate;
	if (request->opcode == IBV_WR_BIND_MW) {
		wr->bind_mw.mw = window(end, remote->key);
		wr->bind_mw.rkey = ibv_inc_rkey(wr->bind_mw.mw->rkey);
		wr->bind_mw.bind_info = binding(end, request);
	} else if (request->opcode == IBV_WR_LOCAL_INV) {
		wr->invalidate_rkey = rkey(end, remote->key);
	} else if (request->opcode == IBV_WR_SEND_WITH_INV) {
		wr->invalidate_rkey = end->invalidated[wr->wr_id] = rkey(end->peer, remote->key);
	} else if (is_atomic(request->opcode)) {
		wr->wr.atomic.remote_addr = address(end->peer, remote);
		wr->wr.atomic.rkey = rkey(end->peer, remote->key);
		wr->wr.atomic.compare_add = request->compare_add;
		wr->wr.atomic.swap = request->swap;
	} else if (!is_send(request->opcode)) {
		wr->wr.rdma.remote_addr = address(end->peer, remote);
		wr->wr.rdma.rkey = rkey(end->peer, remote->key);
	}
}

static void append(struct list *list, struct end *end, const struct program *program,
		   const struct step *step, int id)
{
	const struct request *request = &program->requests[id];
	struct ibv_send_wr *wr = &list->requests[list->count];
	uint32_t qkey = step->connection->qkey;

	CHECK(list->count < MAX_LIST);
	*wr = (struct ibv_send_wr){
		.wr_id = id,
		.sg_list = list->buffers[list->count],
		.num_sge = request->span_count,
		.opcode = request->opcode,
		.send_flags = request->flags,
	};
	list_buffers(end, request, wr->sg_list);
	set_operands(end, request, wr);
	if (program->type == IBV_QPT_UD) {
		wr->wr.ud.ah = end->ah;
		wr->wr.ud.remote_qpn = end->peer->qp->qp_num;
		wr->wr.ud.remote_qkey = request->fault == OWN_QKEY   ? USE_OWN_QKEY :
					request->fault == WRONG_QKEY ? qkey ^ 1 :
								       qkey;
	}
	if (list->count++)
		wr[-1].next = wr;
}

static int post_list(struct list *list, struct end *end)
{
	struct ibv_send_wr *bad;
	int error = list->count ? ibv_post_send(end->qp, list->requests, &bad) : 0;

	for (int i = 0; i < list->count; i++) {
		struct ibv_send_wr *wr = &list->requests[i];

		if (wr->opcode == IBV_WR_BIND_MW)
			wr->bind_mw.mw->rkey = wr->bind_mw.rkey;
	}
	list->count = 0;
	return error;
}

int post_sends(struct end *end, const struct program *program, const struct step *step)
{
	struct list list;
	int error = 0;

	list.count = 0;
	for (int id = step->first; id < step->first + step->count && !error; id++) {
		const struct request *request = &program->requests[id];

		if (request->end != step->end || request->is_receive)
			continue;
		if (request->opcode == IBV_WR_BIND_MW && request->remote.key == KEY_WINDOW_1) {
			struct ibv_mw_bind bind = { id, request->flags, binding(end, request) };

			error = post_list(&list, end) ?:
					ibv_bind_mw(end->qp, window(end, KEY_WINDOW_1), &bind);
		} else {
			append(&list, end, program, step, id);
		}
	}
	return error ?: post_list(&list, end);
}
