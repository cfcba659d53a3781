// SPDX-License-Identifier: GPL-2.0
/*
 * Posts datagrams as fast as a small send queue takes them, so that its index can go all the way
 * round during one pass. A WQE that the driver overlooks then never completes.
 *
 * Usage: small_rings DEVICE GID_INDEX DEVICE GID_INDEX DEPTH
 */
#include <time.h>

#include "pair.h"

enum { BURSTS = 400, QKEY = 1, PATIENCE_SECONDS = 20 };

int main(int argc, char **argv)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_UD, .sq_sig_all = 1 };
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_SEND };
	struct ibv_ah_attr address;
	struct end a = {}, b = {};
	struct ibv_wc wc;

	CHECK_EQUAL(argc, 6);
	open_end(&a, argv + 1);
	open_end(&b, argv + 3);
	attr.send_cq = attr.recv_cq = a.cq;
	attr.cap.max_send_wr = atoi(argv[5]);
	CHECK(a.qp = ibv_create_qp(a.pd, &attr));
	b.qp = create_qp(&b, IBV_QPT_UD);
	start_datagram_qp(&a, QKEY);
	start_datagram_qp(&b, QKEY);
	address = address_of(&b, &a);
	CHECK(wr.wr.ud.ah = ibv_create_ah(a.pd, &address));
	wr.wr.ud.remote_qpn = b.qp->qp_num;
	wr.wr.ud.remote_qkey = QKEY;

	for (int burst = 0; burst < BURSTS; burst++) {
		int unposted = 1 + rand() % QUEUE_DEPTH, incomplete = unposted;
		time_t deadline = time(NULL) + PATIENCE_SECONDS;

		while (unposted)
			if (!ibv_post_send(a.qp, &wr, &bad))
				unposted--;
			else
				CHECK(errno == ENOMEM && time(NULL) < deadline);
		while (incomplete)
			if (ibv_poll_cq(a.cq, 1, &wc) == 1)
				incomplete -= wc.status == IBV_WC_SUCCESS;
			else
				CHECK(time(NULL) < deadline);
	}
	puts("passed");
	return 0;
}
