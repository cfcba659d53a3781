// SPDX-License-Identifier: GPL-2.0
/*
 * Threads ask the kernel at once to join a multicast group, through a handle from ibv_open_qp.
 * The provider would refuse that by itself, so they write the command.
 *
 * Usage: xrc_multicast DEVICE GID_INDEX DEVICE GID_INDEX
 */
#include <fcntl.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include "pair.h"

enum { THREADS = 8, ROUNDS = 50000 };

static void *join(void *handle)
{
	struct ibv_qp *qp = handle;
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_attach_mcast body;
	} command = { { IB_USER_VERBS_CMD_ATTACH_MCAST, sizeof(command) / 4, 0 },
		      { .gid = { 0xff, 2 }, .qp_handle = qp->handle } };

	for (int i = 0; i < ROUNDS; i++)
		CHECK(write(qp->context->cmd_fd, &command, sizeof(command)) < 0 && errno == EINVAL);
	return NULL;
}

int main(int argc, char **argv)
{
	struct ibv_xrcd_init_attr domain = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};
	struct ibv_qp_init_attr_ex target = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
	};
	struct ibv_qp_open_attr handle = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	pthread_t threads[THREADS];
	struct end end = {};

	CHECK_EQUAL(argc, 5);
	open_end(&end, argv + 1);
	CHECK(handle.xrcd = target.xrcd = ibv_open_xrcd(end.context, &domain));
	CHECK(end.qp = ibv_create_qp_ex(end.context, &target));
	handle.qp_num = end.qp->qp_num;
	if (!(end.qp = ibv_open_qp(end.context, &handle))) {
		CHECK_EQUAL(errno, EOPNOTSUPP);
		puts("refused");
		return 0;
	}
	for (int i = 0; i < THREADS; i++)
		TRY(pthread_create(&threads[i], NULL, join, end.qp));
	for (int i = 0; i < THREADS; i++)
		TRY(pthread_join(threads[i], NULL));
	puts("passed");
	return 0;
}
