// SPDX-License-Identifier: GPL-2.0
/*
 * A mistake on purpose: it posts 100 writes to a queue of 8, and signals none. A card frees their
 * places only when a later request has made a CQE.
 */
#include <unistd.h>

#include "pair.h"

#define WRITES 100

int main(int argc, char **argv)
{
	static uint64_t source, sink;
	struct ibv_qp_init_attr init = {
		.cap = { .max_send_wr = 8, .max_send_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_sge sge = { .addr = (uintptr_t)&source, .length = sizeof(source) };
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1 };
	struct end a, b;

	CHECK_EQUAL(argc, 5);
	open_end(&a, argv + 1);
	open_end(&b, argv + 3);
	init.send_cq = init.recv_cq = a.cq;
	CHECK(a.qp = ibv_create_qp(a.pd, &init));
	b.qp = create_qp(&b, IBV_QPT_RC);
	connect_end(&a, &b);
	connect_end(&b, &a);
	sge.lkey = register_memory(&a, &source, sizeof(source), 0)->lkey;
	wr.wr.rdma.remote_addr = (uintptr_t)&sink;
	wr.wr.rdma.rkey = register_memory(&b, &sink, sizeof(sink), FULL_ACCESS)->rkey;

	for (int posted = 0; posted < WRITES; posted++) {
		int error, tries = 200;

		while ((error = ibv_post_send(a.qp, &wr, &bad)) == ENOMEM && tries--)
			usleep(10000);
		if (error)
			FAIL("%s after %d requests, with a max_send_wr of %u", strerror(error), posted,
			     init.cap.max_send_wr);
	}
	puts("passed");
}
