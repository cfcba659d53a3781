// SPDX-License-Identifier: GPL-2.0
/*
 * Gives each of several connected pairs of QPs a turn with a thread and a CPU of its own, for sharing_plugin.c.
 *
 * Usage: sharing DEVICE GID_INDEX DEVICE GID_INDEX BYTES IN_FLIGHT COUNT
 */
#include <pthread.h>
#include <sched.h>

#include "pair.h"
#include "sharing.h"

static struct pair {
	struct end a, b;
	struct ibv_mr *local, *remote;
} pairs[PAIRS];

static int depth, count;

__attribute__((section(".switch"), noipa)) static void switch_counting(void)
{
}

static void confine_workers(unsigned int cpus)
{
	FILE *mask = fopen("/sys/devices/virtual/workqueue/cpumask", "w");

	CHECK(mask && fprintf(mask, "%x", cpus) > 0 && !fclose(mask));
}

static void move_to(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	TRY(sched_setaffinity(0, sizeof(set), &set));
	confine_workers(1u << cpu);
}

static void stream(struct pair *pair, enum ibv_wr_opcode opcode)
{
	struct ibv_mr *local = pair->local, *remote = pair->remote;

	for (int done = 0, posted = 0; done < count / 2; done++) {
		for (; posted < count / 2 && posted - done < depth; posted++)
			post_rdma(&pair->a, opcode, local->addr, local->lkey, remote->addr,
				  remote->rkey, local->length);
		expect_success(&pair->a);
	}
}

static void write_and_read(struct pair *pair)
{
	stream(pair, IBV_WR_RDMA_WRITE);
	stream(pair, IBV_WR_RDMA_READ);
}

/* Each thread outlives the later ones, which would otherwise inherit its stack. */
static void *take_turns_from(void *first)
{
	struct pair *pair = first;
	pthread_t next;

	move_to(pair - pairs);
	write_and_read(pair);
	switch_counting();
	write_and_read(pair);
	switch_counting();
	if (++pair < pairs + PAIRS) {
		TRY(pthread_create(&next, NULL, take_turns_from, pair));
		TRY(pthread_join(next, NULL));
	}
	return NULL;
}

static struct ibv_mr *region(struct end *end, size_t size)
{
	void *memory = aligned_alloc(4096, size);

	CHECK(memory);
	return register_memory(end, memory, size, FULL_ACCESS);
}

int main(int argc, char **argv)
{
	CHECK_EQUAL(argc, 8);
	CHECK_EQUAL((uintptr_t)switch_counting, SWITCH_ADDRESS);
	int size = atoi(argv[5]);

	depth = atoi(argv[6]);
	count = atoi(argv[7]);
	/* Objects that one CPU allocates are the likeliest to be neighbours. */
	for (struct pair *pair = pairs; pair < pairs + PAIRS; pair++) {
		connect_pair(&pair->a, &pair->b, argv + 1);
		pair->local = region(&pair->a, size);
		pair->remote = region(&pair->b, size);
	}
	take_turns_from(pairs);
	confine_workers((1u << PAIRS) - 1);
	return 0;
}
