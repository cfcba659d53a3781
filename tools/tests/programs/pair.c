// SPDX-License-Identifier: GPL-2.0
#include <time.h>
#include <unistd.h>

#include "pair.h"

#define PATIENCE_SECONDS 30

void open_end(struct end *end, char **words)
{
	struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
	struct ibv_device_attr limits;
	struct ibv_port_attr port;

	CHECK(devices);
	while (*device && strcmp(ibv_get_device_name(*device), words[0]))
		device++;
	CHECK(*device);
	CHECK(end->context = ibv_open_device(*device));
	ibv_free_device_list(devices);
	end->gid_index = atoi(words[1]);
	end->timeout = 17;
	TRY(ibv_query_port(end->context, 1, &port));
	end->path_mtu = port.active_mtu;
	TRY(ibv_query_device(end->context, &limits));
	end->max_rd_atomic = limits.max_qp_rd_atom < QUEUE_DEPTH ? limits.max_qp_rd_atom : QUEUE_DEPTH;
	end->max_dest_rd_atomic = end->max_rd_atomic;
	TRY(ibv_query_gid(end->context, 1, end->gid_index, &end->gid));
	CHECK(end->pd = ibv_alloc_pd(end->context));
	CHECK(end->channel = ibv_create_comp_channel(end->context));
	CHECK(end->cq = ibv_create_cq(end->context, 2 * QUEUE_DEPTH, NULL, end->channel, 0));
}

struct ibv_qp *create_qp(struct end *end, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = { .max_send_wr = QUEUE_DEPTH, .max_recv_wr = QUEUE_DEPTH,
			 .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = type,
		.sq_sig_all = 1,
	};
	struct ibv_qp *qp = ibv_create_qp(end->pd, &attr);

	CHECK(qp);
	return qp;
}

struct ibv_ah_attr address_of(const struct end *peer, const struct end *from)
{
	return (struct ibv_ah_attr){
		.is_global = 1,
		.port_num = 1,
		.grh = { .dgid = peer->gid, .sgid_index = from->gid_index, .hop_limit = 64 },
	};
}

void connect_end(struct end *end, const struct end *peer)
{
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = FULL_ACCESS,
		.ah_attr = address_of(peer, end),
		.dest_qp_num = peer->qp->qp_num,
		.max_rd_atomic = end->max_rd_atomic,
		.max_dest_rd_atomic = end->max_dest_rd_atomic,
		.path_mtu = end->path_mtu,
		.min_rnr_timer = 12,
		.timeout = end->timeout,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	attr.qp_state = IBV_QPS_INIT;
	TRY(ibv_modify_qp(end->qp, &attr,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	TRY(ibv_modify_qp(end->qp, &attr,
			  IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	TRY(ibv_modify_qp(end->qp, &attr,
			  IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
			  IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY));
}

void start_datagram_qp(struct end *end, uint32_t qkey)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = qkey };

	TRY(ibv_modify_qp(end->qp, &attr,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	TRY(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	TRY(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

void join_ends(struct end *a, struct end *b)
{
	a->qp = create_qp(a, IBV_QPT_RC);
	b->qp = create_qp(b, IBV_QPT_RC);
	connect_end(a, b);
	connect_end(b, a);
}

void connect_pair(struct end *a, struct end *b, char **words)
{
	open_end(a, words);
	open_end(b, words + 2);
	join_ends(a, b);
}

struct ibv_mr *register_memory(struct end *end, void *memory, size_t length, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(end->pd, memory, length, access);

	CHECK(mr);
	return mr;
}

void post_rdma(struct end *end, enum ibv_wr_opcode opcode, void *local, uint32_t lkey,
	       void *remote, uint32_t rkey, uint32_t length)
{
	struct ibv_sge sge = { .addr = (uintptr_t)local, .length = length, .lkey = lkey };
	struct ibv_send_wr *bad, wr = {
		.opcode = opcode,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.rdma = { .remote_addr = (uintptr_t)remote, .rkey = rkey },
	};

	TRY(ibv_post_send(end->qp, &wr, &bad));
}

struct ibv_wc next_completion(struct end *end)
{
	time_t deadline = time(NULL) + PATIENCE_SECONDS;
	struct ibv_wc wc;

	while (ibv_poll_cq(end->cq, 1, &wc) != 1) {
		CHECK(time(NULL) < deadline);
		usleep(100);
	}
	return wc;
}

struct ibv_wc expect_success(struct end *end)
{
	struct ibv_wc wc = next_completion(end);

	CHECK_EQUAL(wc.status, IBV_WC_SUCCESS);
	return wc;
}
