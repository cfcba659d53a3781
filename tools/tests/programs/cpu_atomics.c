// SPDX-License-Identifier: GPL-2.0
/*
 * Adds to one word from a peer and from a local thread at once. No update may be lost.
 *
 * Usage: cpu_atomics DEVICE GID_INDEX DEVICE GID_INDEX COUNT
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "pair.h"

static _Atomic uint64_t word;
static atomic_bool finished;
static uint64_t local_adds;

static void run_on(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	TRY(sched_setaffinity(0, sizeof(set), &set));
}

static void *add_locally(void *unused)
{
	run_on(1);
	while (!finished) {
		word++;
		local_adds++;
	}
	return unused;
}

int main(int argc, char **argv)
{
	static uint64_t fetched;
	struct ibv_sge sge = { .addr = (uintptr_t)&fetched, .length = sizeof(fetched) };
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.atomic = { .remote_addr = (uintptr_t)&word, .compare_add = 1 },
	};
	long count, posted = 0, contended = 0;
	uint64_t previous = 0;
	pthread_t adder;
	struct end a, b;

	CHECK_EQUAL(argc, 6);
	count = atol(argv[5]);
	connect_pair(&a, &b, argv + 1);
	sge.lkey = register_memory(&a, &fetched, sizeof(fetched), FULL_ACCESS)->lkey;
	wr.wr.atomic.rkey = register_memory(&b, (void *)&word, sizeof(word), FULL_ACCESS)->rkey;

	TRY(pthread_create(&adder, NULL, add_locally, NULL));
	run_on(0);
	for (long done = 0; done < count; done++) {
		for (; posted < count && posted < done + 16; posted++)
			TRY(ibv_post_send(a.qp, &wr, &bad));
		expect_success(&a);
		contended += fetched > previous + 16;
		previous = fetched;
	}
	finished = 1;
	TRY(pthread_join(adder, NULL));

	CHECK(contended > 1);
	CHECK_EQUAL(word, local_adds + count);
	printf("passed: %ld remote and %lu local additions\n", count, local_adds);
	return 0;
}
