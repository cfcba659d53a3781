// SPDX-License-Identifier: GPL-2.0
/*
 * Moves 64 KiB messages while a SCHED_FIFO thread spins on every CPU, so that no worker runs.
 *
 * Usage: realtime_pollers DEVICE GID_INDEX DEVICE GID_INDEX
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "pair.h"

enum { MESSAGE = 65536, IN_FLIGHT = 16, MESSAGES = 64, SECONDS = 30 };

static uint8_t local[IN_FLIGHT * MESSAGE], remote[sizeof(local)];
static atomic_bool is_done;
static atomic_long spinners;

static void take_cpu(long cpu)
{
	struct sched_param priority = { .sched_priority = 1 };
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	TRY(sched_setaffinity(0, sizeof(cpus), &cpus));
	TRY(sched_setscheduler(0, SCHED_FIFO, &priority));
}

static void *spin(void *cpu)
{
	take_cpu((long)cpu);
	spinners++;
	while (!is_done)
		;
	return NULL;
}

static void stream(struct end *end, enum ibv_wr_opcode opcode, uint32_t lkey, uint32_t rkey)
{
	time_t deadline = time(NULL) + SECONDS;
	struct ibv_wc wc;

	for (int done = 0, posted = 0; done < MESSAGES;) {
		for (; posted < MESSAGES && posted - done < IN_FLIGHT; posted++) {
			size_t offset = posted % IN_FLIGHT * MESSAGE;

			post_rdma(end, opcode, local + offset, lkey, remote + offset, rkey, MESSAGE);
		}
		if (ibv_poll_cq(end->cq, 1, &wc) == 1) {
			CHECK_EQUAL(wc.status, IBV_WC_SUCCESS);
			done++;
		}
		CHECK(time(NULL) < deadline);
	}
	CHECK(!memcmp(local, remote, sizeof(local)));
}

static void release_cpus(void)
{
	is_done = 1;
}

int main(int argc, char **argv)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN);
	uint32_t lkey, rkey;
	struct end a, b;
	pthread_t thread;

	CHECK_EQUAL(argc, 5);
	connect_pair(&a, &b, argv + 1);
	lkey = register_memory(&a, local, sizeof(local), FULL_ACCESS)->lkey;
	rkey = register_memory(&b, remote, sizeof(remote), FULL_ACCESS)->rkey;
	/* Reading a page of this program would need a worker too. */
	TRY(mlockall(MCL_CURRENT));
	atexit(release_cpus);
	for (long cpu = 1; cpu < cpus; cpu++) {
		TRY(pthread_create(&thread, NULL, spin, (void *)cpu));
		while (spinners < cpu)
			usleep(1000);
	}
	take_cpu(0);

	fill(local, sizeof(local), 1);
	stream(&a, IBV_WR_RDMA_WRITE, lkey, rkey);
	fill(remote, sizeof(remote), 2);
	stream(&a, IBV_WR_RDMA_READ, lkey, rkey);
	puts("passed");
	return 0;
}
