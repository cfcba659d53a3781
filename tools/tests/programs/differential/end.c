// SPDX-License-Identifier: GPL-2.0
/* The objects that last for one program. */
#include "host.h"

void create_end(struct end *end, const struct program *program, int index)
{
	const struct queues *queues = &program->ends[index];
	struct host *host = end->host;
	struct ibv_srq_init_attr shared = { .attr = { queues->depth, queues->max_spans, 0 } };
	struct ibv_qp_init_attr init = {
		.send_cq = host->send_cq,
		.recv_cq = host->receive_cq,
		.cap = { queues->depth, queues->depth, queues->max_spans, queues->max_spans,
			 queues->max_inline },
		.qp_type = program->type,
		.sq_sig_all = queues->signals_all,
	};

	memcpy(host->memory, initial_memory(program, index), queues->memory_used);
	if (queues->has_srq)
		CHECK(init.srq = end->srq = ibv_create_srq(host->pd, &shared));
	CHECK(end->qp = ibv_create_qp(host->pd, &init));
}

static void move(struct end *end, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	TRY(ibv_modify_qp(end->qp, attr, IBV_QP_STATE | mask));
}

static enum ibv_qp_state state_of(struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	TRY(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

/*
 * The C driver posts an error completion, and only then sets the error state. A reset between the
 * two is undone. That reset has waited for the task, so a second one holds.
 */
void reset_end(struct end *end)
{
	struct ibv_qp_attr attr = {};

	move(end, &attr, IBV_QPS_RESET, 0);
	if (!end->host->is_ours && state_of(end) == IBV_QPS_ERR) {
		puts("The C driver undid a reset");
		move(end, &attr, IBV_QPS_RESET, 0);
	}
	CHECK_EQUAL(state_of(end), IBV_QPS_RESET);
}

void connect_end(struct end *end, const struct connection *connection, int index)
{
	const struct side *side = &connection->sides[index];
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qkey = connection->qkey,
		.qp_access_flags = side->access,
		.ah_attr = path_between(end->host, end->peer->host, connection->is_ipv6),
		.path_mtu = connection->mtu,
		.dest_qp_num = end->peer->qp->qp_num,
		.rq_psn = connection->sides[!index].psn,
		.sq_psn = side->psn,
		.max_rd_atomic = side->read_depth,
		.max_dest_rd_atomic = side->served_depth,
		.min_rnr_timer = side->rnr_timer,
		.timeout = side->timeout,
		.retry_cnt = side->retries,
		.rnr_retry = side->rnr_retries,
	};
	int init = IBV_QP_PKEY_INDEX | IBV_QP_PORT, receive = 0, send = IBV_QP_SQ_PSN;

	attr.ah_attr.grh.traffic_class = connection->traffic_class;
	attr.ah_attr.grh.hop_limit = connection->hop_limit;
	if (end->qp->qp_type == IBV_QPT_UD) {
		init |= IBV_QP_QKEY;
		if (end->ah)
			TRY(ibv_destroy_ah(end->ah));
		CHECK(end->ah = ibv_create_ah(end->host->pd, &attr.ah_attr));
	} else {
		init |= IBV_QP_ACCESS_FLAGS;
		receive |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	}
	if (end->qp->qp_type == IBV_QPT_RC) {
		receive |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		send |= IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			IBV_QP_RNR_RETRY;
	}
	move(end, &attr, IBV_QPS_INIT, init);
	move(end, &attr, IBV_QPS_RTR, receive);
	if (!side->stays_in_rtr)
		move(end, &attr, IBV_QPS_RTS, send);
}

void destroy_end(struct end *end)
{
	/* The C driver refuses to destroy a queue pair that has a window bound. */
	for (int i = 0; i < WINDOWS; i++) {
		if (end->windows[i])
			TRY(ibv_dealloc_mw(end->windows[i]));
	}
	TRY(ibv_destroy_qp(end->qp));
	if (end->srq)
		TRY(ibv_destroy_srq(end->srq));
	if (end->ah)
		TRY(ibv_destroy_ah(end->ah));
}
