// SPDX-License-Identifier: GPL-2.0
/*
 * A mistake on purpose: it asks for 32 SGEs in each request, without a look at the device's limits.
 */
#include "pair.h"

int main(int argc, char **argv)
{
	struct ibv_qp_init_attr init = {
		.cap = { .max_send_wr = 16, .max_send_sge = 32 },
		.qp_type = IBV_QPT_RC,
	};
	struct end end;

	CHECK(argc >= 3);
	open_end(&end, argv + 1);
	init.send_cq = init.recv_cq = end.cq;
	CHECK(ibv_create_qp(end.pd, &init));
	puts("passed");
}
