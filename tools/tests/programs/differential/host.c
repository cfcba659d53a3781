// SPDX-License-Identifier: GPL-2.0
/* The objects that last for a whole run. */
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "host.h"

enum { MARKER_QKEY = 1, PAGE = 4096, MISALIGNMENT = 24, BUSY_TURNS = 200 };

bool keep_waiting(struct wait *wait)
{
	if (wait->turns++ < BUSY_TURNS) {
		sched_yield();
		return true;
	}
	if (!wait->deadline)
		wait->deadline = time(NULL) + PATIENCE_SECONDS;
	if (time(NULL) > wait->deadline)
		return false;
	usleep(200);
	return true;
}

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
	struct ibv_context *context;

	CHECK(devices);
	while (*device && strcmp(ibv_get_device_name(*device), name))
		device++;
	CHECK(*device);
	CHECK(context = ibv_open_device(*device));
	ibv_free_device_list(devices);
	return context;
}

static void register_regions(struct host *host)
{
	const int all = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
			IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
	struct ibv_pd *other_pd = ibv_alloc_pd(host->context);
	uint8_t *pages = aligned_alloc(PAGE, MEMORY_SIZE + PAGE);

	CHECK(other_pd && pages);
	host->memory = pages + MISALIGNMENT;
	for (enum key key = 0; key < REGIONS; key++) {
		int access = key == KEY_NO_RIGHTS  ? 0 :
			     key == KEY_LOCAL_ONLY ? IBV_ACCESS_LOCAL_WRITE :
						     all;

		host->regions[key] =
			ibv_reg_mr(key == KEY_OTHER_PD ? other_pd : host->pd, host->memory,
				   key == KEY_TARGET ? TARGET_SIZE : MEMORY_SIZE, access);
		CHECK(host->regions[key]);
	}
}

static void create_marker_qp(struct host *host)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_UD, .cap = { 4, 4, 1, 1, 0 } };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = MARKER_QKEY };

	CHECK(host->marker_cq = ibv_create_cq(host->context, 8, NULL, NULL, 0));
	init.send_cq = init.recv_cq = host->marker_cq;
	CHECK(host->marker_qp = ibv_create_qp(host->pd, &init));
	TRY(ibv_modify_qp(host->marker_qp, &attr,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	TRY(ibv_modify_qp(host->marker_qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	TRY(ibv_modify_qp(host->marker_qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

/* The words are the device's name, and the indices of its IPv4 and IPv6 GIDs. */
void open_host(struct host *host, char **words, bool is_ours)
{
	host->is_ours = is_ours;
	host->context = open_device(words[0]);
	for (int i = 0; i < COUNT(host->gids); i++) {
		host->gid_indices[i] = atoi(words[1 + i]);
		TRY(ibv_query_gid(host->context, 1, host->gid_indices[i], &host->gids[i]));
	}
	CHECK(host->pd = ibv_alloc_pd(host->context));
	CHECK(host->channel = ibv_create_comp_channel(host->context));
	TRY(fcntl(host->channel->fd, F_SETFL, O_NONBLOCK));
	TRY(fcntl(host->context->async_fd, F_SETFL, O_NONBLOCK));
	CHECK(host->send_cq = ibv_create_cq(host->context, 8 * MAX_LIST, NULL, NULL, 0));
	CHECK(host->receive_cq =
		      ibv_create_cq(host->context, 8 * MAX_LIST, NULL, host->channel, 0));
	TRY(ibv_req_notify_cq(host->receive_cq, true));
	register_regions(host);
	create_marker_qp(host);
}

struct ibv_ah_attr path_between(const struct host *from, const struct host *to, bool is_ipv6)
{
	return (struct ibv_ah_attr){
		.is_global = 1,
		.port_num = 1,
		.grh.dgid = to->gids[is_ipv6],
		.grh.sgid_index = from->gid_indices[is_ipv6],
		.grh.hop_limit = 64,
	};
}

static void await_marker_completion(struct host *host)
{
	struct wait wait = {};
	struct ibv_wc wc;

	while (!ibv_poll_cq(host->marker_cq, 1, &wc))
		CHECK(keep_waiting(&wait));
	CHECK_EQUAL(wc.status, IBV_WC_SUCCESS);
}

static void pass_marker(struct host *from, struct host *to)
{
	struct ibv_ah_attr path = path_between(from, to, false);
	struct ibv_ah **ah = &from->marker_paths[to->is_ours];
	struct ibv_sge header = { (uintptr_t)to->memory + MEMORY_SIZE - ROUTE_HEADER, ROUTE_HEADER,
				  to->regions[KEY_ALL]->lkey };
	struct ibv_recv_wr *bad_receive, receive = { .sg_list = &header, .num_sge = 1 };
	struct ibv_send_wr *bad_send, send = {
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.ud = { *ah ?: ibv_create_ah(from->pd, &path), to->marker_qp->qp_num,
			   MARKER_QKEY },
	};

	CHECK(*ah = send.wr.ud.ah);
	TRY(ibv_post_recv(to->marker_qp, &receive, &bad_receive));
	TRY(ibv_post_send(from->marker_qp, &send, &bad_send));
	await_marker_completion(from);
	await_marker_completion(to);
}

/* The network keeps order, so every packet that was sent before has then arrived. */
void exchange_markers(struct host *a, struct host *b)
{
	pass_marker(a, b);
	pass_marker(b, a);
}
