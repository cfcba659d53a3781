// SPDX-License-Identifier: GPL-2.0
/*
 * A mistake on purpose: it takes a write to have left after some time, and uses its buffer again
 * before the completion. The last argument is that time, in microseconds.
 */
#include <unistd.h>

#include "pair.h"

int main(int argc, char **argv)
{
	static char source[4096], sink[sizeof(source)];
	struct ibv_mr *from, *to;
	struct end a, b;

	CHECK_EQUAL(argc, 6);
	connect_pair(&a, &b, argv + 1);
	from = register_memory(&a, source, sizeof(source), 0);
	to = register_memory(&b, sink, sizeof(sink), FULL_ACCESS);

	for (int left = 1000000, pause = atoi(argv[5]); left > 0; left -= pause + 20000) {
		memset(source, 'a', sizeof(source));
		post_rdma(&a, IBV_WR_RDMA_WRITE, source, from->lkey, sink, to->rkey, sizeof(source));
		if (pause)
			usleep(pause);
		memset(source, 'b', sizeof(source));
		expect_success(&a);
		CHECK(!memchr(sink, 'b', sizeof(sink)));
	}
	puts("passed");
}
