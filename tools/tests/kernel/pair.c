// SPDX-License-Identifier: GPL-2.0
/* Two connected kernel QPs, and the steps that most scenarios take with them. */
#include <linux/delay.h>
#include <rdma/ib_cache.h>

#include "consumer.h"

#define REGION_PAGES 64

/* Stores a verb's object, or leaves the field NULL and fails. */
#define CREATE(field, call)                         \
	do {                                        \
		typeof(field) created = (call);     \
		TRY(PTR_ERR_OR_ZERO(created));      \
		(field) = created;                  \
	} while (0)

static void qp_event(struct ib_event *event, void *context)
{
	struct end *end = context;

	if (event->event == IB_EVENT_QP_LAST_WQE_REACHED)
		atomic_inc(&end->last_wqe_events);
}

static int create_end(struct run *run, struct end *end)
{
	struct ib_cq_init_attr cq = { .cqe = 4 * QUEUE_DEPTH };
	struct ib_srq_init_attr srq = { .attr = { .max_wr = QUEUE_DEPTH, .max_sge = MAX_SGE } };
	struct ib_qp_init_attr qp = {
		.event_handler = qp_event,
		.qp_context = end,
		.cap = {
			.max_send_wr = QUEUE_DEPTH,
			.max_recv_wr = QUEUE_DEPTH,
			.max_send_sge = MAX_SGE,
			.max_recv_sge = MAX_SGE,
			.max_inline_data = MAX_INLINE,
		},
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = run->type,
	};

	end->buffer = (u8 *)__get_free_pages(GFP_KERNEL | __GFP_ZERO | __GFP_RETRY_MAYFAIL,
					     get_order(BUFFER_SIZE));
	CHECK(end->buffer);
	TRY(rdma_query_gid(end->device, 1, end->gid_index, &end->gid));
	CREATE(end->pd, ib_alloc_pd(end->device, 0));
	if (run->core_cq)
		CREATE(end->cq, ib_alloc_cq(end->device, run, cq.cqe, 0, run->poll_context));
	else
		CREATE(end->cq, ib_create_cq(end->device, run->handler, NULL, run, &cq));
	if (run->use_srq)
		CREATE(end->srq, ib_create_srq(end->pd, &srq));
	qp.send_cq = end->cq;
	qp.recv_cq = end->cq;
	qp.srq = end->srq;
	CREATE(end->qp, ib_create_qp(end->pd, &qp));
	CREATE(end->mr, ib_alloc_mr(end->pd, IB_MR_TYPE_MEM_REG, REGION_PAGES));
	return 0;
}

static struct rdma_ah_attr peer_address(struct end *end)
{
	struct rdma_ah_attr address = { .type = RDMA_AH_ATTR_TYPE_ROCE, .port_num = 1 };

	rdma_ah_set_grh(&address, &end->peer->gid, 0, end->gid_index, 64, 0);
	return address;
}

int create_ah(struct run *run, struct end *end, u32 flags)
{
	struct rdma_ah_attr address = peer_address(end);

	CREATE(end->ah, rdma_create_ah(end->pd, &address, flags));
	return 0;
}

static int connect_end(struct run *run, struct end *end)
{
	int init = IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT;
	int rtr = IB_QP_STATE, rts = IB_QP_STATE | IB_QP_SQ_PSN;
	struct ib_qp_attr attr = {
		.port_num = 1,
		.qkey = UD_QKEY,
		.qp_access_flags = REMOTE_ACCESS,
		.ah_attr = peer_address(end),
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = end->peer->qp->qp_num,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 12,
		.timeout = 17,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	if (run->type == IB_QPT_UD) {
		init |= IB_QP_QKEY;
		TRY(create_ah(run, end, RDMA_CREATE_AH_SLEEPABLE));
	} else {
		init |= IB_QP_ACCESS_FLAGS;
		rtr |= IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN;
	}
	if (run->type == IB_QPT_RC) {
		rtr |= IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER;
		rts |= IB_QP_MAX_QP_RD_ATOMIC | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY;
	}
	attr.qp_state = IB_QPS_INIT;
	TRY(ib_modify_qp(end->qp, &attr, init));
	attr.qp_state = IB_QPS_RTR;
	TRY(ib_modify_qp(end->qp, &attr, rtr));
	attr.qp_state = IB_QPS_RTS;
	TRY(ib_modify_qp(end->qp, &attr, rts));
	return 0;
}

int connect_pair(struct run *run)
{
	run->a.peer = &run->b;
	run->b.peer = &run->a;
	TRY(create_end(run, &run->a));
	TRY(create_end(run, &run->b));
	TRY(connect_end(run, &run->a));
	TRY(connect_end(run, &run->b));
	return 0;
}

static void release_end(struct run *run, struct end *end)
{
	if (end->qp)
		WARN_ON(ib_destroy_qp(end->qp));
	if (end->mr)
		WARN_ON(ib_dereg_mr(end->mr));
	if (end->ah)
		rdma_destroy_ah(end->ah, RDMA_DESTROY_AH_SLEEPABLE);
	if (end->srq)
		ib_destroy_srq(end->srq);
	if (end->cq && run->core_cq)
		ib_free_cq(end->cq);
	else if (end->cq)
		ib_destroy_cq(end->cq);
	if (end->pd)
		ib_dealloc_pd(end->pd);
	free_pages((unsigned long)end->buffer, get_order(BUFFER_SIZE));
}

void release_pair(struct run *run)
{
	release_end(run, &run->a);
	release_end(run, &run->b);
}

/* No byte is zero, so an untouched buffer never passes for data. */
void fill(u8 *bytes, size_t length, u32 seed)
{
	for (size_t i = 0; i < length; i++) {
		seed = seed * 1664525 + 1013904223;
		bytes[i] = seed >> 24 | 1;
	}
}

struct ib_sge buffer_sge(struct end *end, size_t offset, u32 length)
{
	return (struct ib_sge){
		.addr = ib_dma_map_single(end->device, end->buffer + offset, length,
					  DMA_BIDIRECTIONAL),
		.length = length,
		.lkey = end->pd->local_dma_lkey,
	};
}

int post_receive(struct end *end, struct ib_recv_wr *wr)
{
	return end->srq ? ib_post_srq_recv(end->srq, wr, NULL) : ib_post_recv(end->qp, wr, NULL);
}

int receive_into(struct end *end, size_t offset, u32 length)
{
	struct ib_sge sge = buffer_sge(end, offset, length);
	struct ib_recv_wr wr = { .wr_id = offset, .sg_list = &sge, .num_sge = 1 };

	return post_receive(end, &wr);
}

/* Posts a send to the peer, on a QP of any type. */
int post_message(struct end *end, const struct ib_send_wr *wr)
{
	struct ib_ud_wr datagram = {
		.wr = *wr,
		.ah = end->ah,
		.remote_qpn = end->peer->qp->qp_num,
		.remote_qkey = UD_QKEY,
	};

	return ib_post_send(end->qp, &datagram.wr, NULL);
}

int post_rdma(struct end *end, enum ib_wr_opcode opcode, struct ib_sge sge, u64 address, u32 rkey)
{
	struct ib_rdma_wr wr = {
		.wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1,
			.send_flags = IB_SEND_SIGNALED },
		.remote_addr = address,
		.rkey = rkey,
	};

	return ib_post_send(end->qp, &wr.wr, NULL);
}

int expect_status(struct run *run, struct end *end, enum ib_wc_status status, struct ib_wc *wc)
{
	unsigned long deadline = jiffies + PATIENCE;

	while (ib_poll_cq(end->cq, 1, wc) != 1) {
		CHECK(time_before(jiffies, deadline));
		usleep_range(500, 1000);
	}
	CHECK_EQUAL(wc->status, status);
	CHECK(wc->qp == end->qp);
	return 0;
}

int expect_success(struct run *run, struct end *end, enum ib_wc_opcode opcode)
{
	struct ib_wc wc;

	TRY(expect_status(run, end, IB_WC_SUCCESS, &wc));
	CHECK_EQUAL(wc.opcode, opcode);
	return 0;
}

/* Publishes the pages that were last mapped, under a new key. */
int post_registration(struct run *run, struct end *end, int access)
{
	struct ib_reg_wr wr = {
		.wr = { .opcode = IB_WR_REG_MR, .send_flags = IB_SEND_SIGNALED },
		.mr = end->mr,
		.access = access,
	};

	ib_update_fast_reg_key(end->mr, ib_inc_rkey(end->mr->rkey));
	wr.key = end->mr->rkey;
	TRY(ib_post_send(end->qp, &wr.wr, NULL));
	return expect_success(run, end, IB_WC_REG_MR);
}

/* Registers the start of the buffer as end->mr. */
int expose(struct run *run, struct end *end, u32 length, int access)
{
	struct scatterlist sg;

	sg_init_one(&sg, end->buffer, length);
	CHECK_EQUAL(ib_dma_map_sg(end->device, &sg, 1, DMA_BIDIRECTIONAL), 1);
	CHECK_EQUAL(ib_map_mr_sg(end->mr, &sg, 1, NULL, PAGE_SIZE), 1);
	return post_registration(run, end, access);
}
