// SPDX-License-Identifier: GPL-2.0
/*
 * Destroys queue pairs while other threads list them, as `rdma resource show qp` does.
 *
 * Usage: list_while_destroying DEVICE GID_INDEX DEVICE GID_INDEX
 */
#include <linux/netlink.h>
#include <pthread.h>
#include <rdma/rdma_netlink.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "pair.h"

enum { LISTERS = 2, QUEUE_PAIRS = 500, LISTINGS = 2000 };

static struct end a, b;
static atomic_bool finished;
static atomic_int listings;

static void *keep_listing(void *unused)
{
	int channel = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);
	struct {
		struct nlmsghdr header;
		struct nlattr attribute;
		uint32_t device;
	} request = {
		{ sizeof(request), RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_RES_QP_GET),
		  NLM_F_REQUEST | NLM_F_DUMP, 0, 0 },
		{ sizeof(struct nlattr) + sizeof(uint32_t), RDMA_NLDEV_ATTR_DEV_INDEX },
		ibv_get_device_index(a.context->device),
	};
	struct nlmsghdr answer[2048];

	CHECK(channel >= 0);
	for (; !finished; listings++) {
		CHECK(send(channel, &request, sizeof(request), 0) > 0);
		do {
			CHECK(recv(channel, answer, sizeof(answer), 0) > 0);
			CHECK(answer->nlmsg_type != NLMSG_ERROR);
		} while (answer->nlmsg_type != NLMSG_DONE);
		CHECK_EQUAL(*(int *)NLMSG_DATA(answer), 0);
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t listers[LISTERS];

	CHECK_EQUAL(argc, 5);
	connect_pair(&a, &b, argv + 1);
	for (int i = 0; i < LISTERS; i++)
		TRY(pthread_create(&listers[i], NULL, keep_listing, NULL));
	for (int i = 0; i < QUEUE_PAIRS || listings < LISTINGS; i++) {
		struct ibv_qp_init_attr init = {
			.send_cq = a.cq, .recv_cq = a.cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
		};
		struct ibv_qp *qp = ibv_create_qp(a.pd, &init);

		CHECK(qp);
		TRY(ibv_destroy_qp(qp));
	}
	finished = true;
	for (int i = 0; i < LISTERS; i++)
		TRY(pthread_join(listers[i], NULL));
	puts("passed");
	return 0;
}
