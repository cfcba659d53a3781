// SPDX-License-Identifier: GPL-2.0
/*
 * A process in a shared XRC domain, with an SRQ, a PD and a CQ of its own. It prints what a peer
 * needs to reach it, and then each receive, event and state of its target, until it is killed.
 *
 * xrc_member DEVICE GID_INDEX DOMAIN_FILE [open QPN | create PEER_IPV6_ADDRESS PEER_QPN]
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "pair.h"

#define RECEIVES 4
#define RECEIVE_SIZE 65536

/* The last is for the peer's reads and writes. */
static uint8_t buffers[RECEIVES + 1][RECEIVE_SIZE];

static void post_receive(struct ibv_srq *srq, struct ibv_mr *mr, uint64_t index)
{
	struct ibv_sge sge = { (uintptr_t)buffers[index], RECEIVE_SIZE, mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 };

	TRY(ibv_post_srq_recv(srq, &wr, &bad));
}

static uint32_t adler32(const uint8_t *bytes, size_t length)
{
	uint32_t low = 1, high = 0;

	for (size_t i = 0; i < length; i++) {
		low = (low + bytes[i]) % 65521;
		high = (high + low) % 65521;
	}
	return high << 16 | low;
}

static void create_target(struct end *end, struct ibv_xrcd *xrcd, char **words)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = xrcd,
	};
	struct ibv_qp initiator = { .qp_num = atoi(words[1]) };
	struct end peer = { .qp = &initiator };

	CHECK(inet_pton(AF_INET6, words[0], peer.gid.raw) == 1);
	CHECK(end->qp = ibv_create_qp_ex(end->context, &attr));
	connect_end(end, &peer);
}

static void open_target(struct end *end, struct ibv_xrcd *xrcd, char **words)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = atoi(words[0]),
		.xrcd = xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};

	CHECK(end->qp = ibv_open_qp(end->context, &attr));
}

static void report_receives(struct end *end, struct ibv_srq *srq, struct ibv_mr *mr)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *unused;

	TRY(ibv_get_cq_event(end->channel, &cq, &unused));
	TRY(ibv_req_notify_cq(cq, 0));
	while (ibv_poll_cq(cq, 1, &wc) == 1) {
		if (wc.status == IBV_WC_SUCCESS)
			printf("received %u\n", adler32(buffers[wc.wr_id], wc.byte_len));
		else
			printf("failed %d\n", wc.status);
		post_receive(srq, mr, wc.wr_id);
	}
}

static void report_event(struct end *end)
{
	struct ibv_async_event event;

	TRY(ibv_get_async_event(end->context, &event));
	CHECK(event.element.qp == end->qp);
	printf("event %d\n", event.event_type);
	ibv_ack_async_event(&event);
}

/* The RDMA core gives no events to a process that has only opened the target. */
static void report_state(struct end *end)
{
	static enum ibv_qp_state reported = IBV_QPS_UNKNOWN;
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr attr;

	if (!end->qp || ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &unused))
		return;
	if (attr.qp_state != reported)
		printf("state %d\n", reported = attr.qp_state);
}

int main(int argc, char **argv)
{
	struct ibv_xrcd_init_attr domain = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.oflags = O_CREAT,
	};
	struct ibv_srq_init_attr_ex queue = {
		.attr = { .max_wr = RECEIVES, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			     IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
	};
	struct end end = {};
	struct ibv_srq *srq;
	struct ibv_mr *mr;
	uint32_t number;

	CHECK(argc == 4 || (argc == 6 && !strcmp(argv[4], "open")) ||
	      (argc == 7 && !strcmp(argv[4], "create")));
	setlinebuf(stdout);
	open_end(&end, argv + 1);
	CHECK((domain.fd = open(argv[3], O_RDONLY | O_CREAT, 0600)) >= 0);
	CHECK(queue.xrcd = ibv_open_xrcd(end.context, &domain));
	TRY(close(domain.fd));
	mr = register_memory(&end, buffers, sizeof(buffers), FULL_ACCESS);
	queue.pd = end.pd;
	queue.cq = end.cq;
	CHECK(srq = ibv_create_srq_ex(end.context, &queue));
	TRY(ibv_get_srq_num(srq, &number));
	for (int i = 0; i < RECEIVES; i++)
		post_receive(srq, mr, i);
	TRY(ibv_req_notify_cq(end.cq, 0));
	if (argc == 6)
		open_target(&end, queue.xrcd, argv + 5);
	else if (argc == 7)
		create_target(&end, queue.xrcd, argv + 5);
	if (end.qp) {
		union ibv_gid group = { { 0xff, 2 } };

		CHECK_EQUAL(ibv_attach_mcast(end.qp, &group, 0), EINVAL);
		CHECK_EQUAL(ibv_detach_mcast(end.qp, &group, 0), EINVAL);
	}
	printf("ready %u %u %lu %u\n", number, mr->rkey, (uintptr_t)buffers[RECEIVES],
	       end.qp ? end.qp->qp_num : 0);

	for (;;) {
		struct pollfd files[] = { { end.channel->fd, POLLIN, 0 },
					  { end.context->async_fd, POLLIN, 0 } };

		CHECK(poll(files, 2, 200) >= 0);
		report_state(&end);
		if (files[0].revents)
			report_receives(&end, srq, mr);
		if (files[1].revents)
			report_event(&end);
	}
}
