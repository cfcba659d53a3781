// SPDX-License-Identifier: GPL-2.0
/*
 * Prints the nanoseconds that the life of one object takes: a connected QP, or a region of 4 KiB.
 *
 * Usage: control DEVICE GID_INDEX DEVICE GID_INDEX qp|region COUNT
 */
#include "counted.h"
#include "pair.h"

static struct end a, b;

static double qps(uint64_t count)
{
	double start = nanoseconds();

	while (count--) {
		a.qp = create_qp(&a, IBV_QPT_RC);
		connect_end(&a, &b);
		TRY(ibv_destroy_qp(a.qp));
	}
	return nanoseconds() - start;
}

static double regions(uint64_t count)
{
	static char memory[4096] __attribute__((aligned(4096)));
	double start = nanoseconds();

	while (count--)
		TRY(ibv_dereg_mr(register_memory(&a, memory, sizeof(memory), FULL_ACCESS)));
	return nanoseconds() - start;
}

int main(int argc, char **argv)
{
	CHECK_EQUAL(argc, 7);
	CHECK(!strcmp(argv[5], "qp") || !strcmp(argv[5], "region"));
	connect_pair(&a, &b, argv + 1);
	print_cost(strcmp(argv[5], "qp") ? regions : qps, atol(argv[6]));
	return 0;
}
