// SPDX-License-Identifier: GPL-2.0
/*
 * Moves data between on-demand regions while their pages are taken away.
 *
 * Usage: odp_transfer DEVICE GID_INDEX DEVICE GID_INDEX explicit|implicit
 *                     small|huge|transparent madvise|fork|munmap
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

#define HUGE_PAGE (2 << 20)
#define REGION (2 * HUGE_PAGE)
/* Transfers start inside a page, and cross from one huge page to the next. */
#define LENGTH 200001
#define START (HUGE_PAGE - 100123)
#define MIN_ROUNDS 6
#define MIN_DISTURBANCES 10

struct region {
	uint8_t *bytes;
	struct ibv_mr *mr;
};

static struct end a, b;
static struct region local, remote;
static bool implicit, huge, transparent;
static atomic_bool finished;
static atomic_int disturbances;

/* Shared memory comes from a file, and keeps its contents when its pages are unmapped. */
static int create_file(void)
{
	int file = memfd_create("region", huge ? MFD_HUGETLB : 0);

	CHECK(file >= 0);
	TRY(ftruncate(file, REGION));
	return file;
}

/* Maps the file, or private memory if it is -1, on a huge page boundary. */
static uint8_t *map(int file)
{
	int flags = file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | (huge ? MAP_HUGETLB : 0);
	void *space = mmap(NULL, REGION + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *start = (void *)(((uintptr_t)space + HUGE_PAGE - 1) & -(uintptr_t)HUGE_PAGE);

	CHECK(space != MAP_FAILED);
	CHECK(mmap(start, REGION, PROT_READ | PROT_WRITE, flags | MAP_FIXED, file, 0) == start);
	if (!huge)
		TRY(madvise(start, REGION, transparent ? MADV_HUGEPAGE : MADV_NOHUGEPAGE));
	return start;
}

static struct region create_region(struct end *end, int file)
{
	int access = FULL_ACCESS | IBV_ACCESS_ON_DEMAND;
	struct region region = { .bytes = map(file) };

	if (implicit)
		region.mr = register_memory(end, NULL, SIZE_MAX, access);
	else
		region.mr = register_memory(end, region.bytes, REGION,
					    access | (huge ? IBV_ACCESS_HUGETLB : 0));
	return region;
}

static void post(enum ibv_wr_opcode opcode)
{
	post_rdma(&a, opcode, local.bytes + START, local.mr->lkey, remote.bytes + START,
		  remote.mr->rkey, LENGTH);
}

/* Even rounds write and odd ones read. */
static void transfer(int round)
{
	static uint8_t expected[LENGTH];
	uint8_t *from = (round % 2 ? remote : local).bytes + START;
	uint8_t *to = (round % 2 ? local : remote).bytes + START;

	fill(expected, LENGTH, round);
	memcpy(from, expected, LENGTH);
	post(round % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
	expect_success(&a);
	TRY(memcmp(to, expected, LENGTH));
	CHECK(is_zero(to - 4096, 4096) && is_zero(to + LENGTH, 4096));
}

static void transfer_beside(void *(*disturb)(void *))
{
	pthread_t thread;

	TRY(pthread_create(&thread, NULL, disturb, NULL));
	for (int round = 0; round < MIN_ROUNDS || disturbances < MIN_DISTURBANCES; round++)
		transfer(round);
	finished = true;
	TRY(pthread_join(thread, NULL));
}

static void *keep_dropping_pages(void *unused)
{
	for (; !finished; disturbances++) {
		TRY(madvise((disturbances % 2 ? local : remote).bytes, REGION, MADV_DONTNEED));
		usleep(10000);
	}
	return unused;
}

static void test_madvise(void)
{
	local = create_region(&a, create_file());
	remote = create_region(&b, create_file());
	transfer_beside(keep_dropping_pages);

	/* Private memory comes back as zeros: the old pages must not be read. */
	remote = create_region(&b, -1);
	transfer(0);
	TRY(madvise(remote.bytes, REGION, MADV_DONTNEED));
	post(IBV_WR_RDMA_READ);
	expect_success(&a);
	CHECK(is_zero(local.bytes + START, LENGTH));
}

static void reap(pid_t child)
{
	int status;

	CHECK(child > 0 && waitpid(child, &status, 0) == child);
	CHECK_EQUAL(status, 0);
}

static void *keep_forking(void *unused)
{
	for (; !finished; disturbances++) {
		pid_t child = fork();

		usleep(5000);
		if (!child)
			_exit(0);
		reap(child);
	}
	return unused;
}

static void test_fork(void)
{
	static uint8_t before[LENGTH];
	int written[2];
	pid_t child;
	char byte;

	local = create_region(&a, -1);
	remote = create_region(&b, -1);
	transfer_beside(keep_forking);

	/* A write after the fork goes to the parent's copy alone. */
	transfer(0);
	memcpy(before, remote.bytes + START, LENGTH);
	TRY(pipe(written));
	child = fork();
	if (!child) {
		close(written[1]);
		_exit(read(written[0], &byte, 1) || memcmp(before, remote.bytes + START, LENGTH));
	}
	transfer(2);
	close(written[1]);
	reap(child);
}

static void test_munmap(void)
{
	int file = create_file(), old_file = create_file();
	uint8_t *old_pages = map(old_file), *pages = map(file);
	struct ibv_wc wc;
	int pending;

	local = create_region(&a, -1);
	remote = create_region(&b, old_file);
	transfer(0);

	/* Other memory takes the place of the target's: the region follows the address. */
	for (int i = 0; i < 4; i++)
		post(IBV_WR_RDMA_WRITE);
	CHECK(mmap(remote.bytes, REGION, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) ==
	      remote.bytes);
	memset(old_pages + START, 0, LENGTH);
	for (int i = 0; i < 4; i++)
		expect_success(&a);
	transfer(2);
	CHECK(is_zero(old_pages + START, LENGTH));

	/* Nothing takes its place: the writes fail, and stop reaching the pages at once. */
	for (pending = 0; pending < 8; pending++)
		post(IBV_WR_RDMA_WRITE);
	TRY(munmap(remote.bytes, REGION));
	memset(pages + START, 0, LENGTH);
	post(IBV_WR_RDMA_WRITE);
	for (wc = next_completion(&a); wc.status == IBV_WC_SUCCESS; wc = next_completion(&a))
		CHECK(pending--);
	CHECK(wc.status == IBV_WC_REM_ACCESS_ERR || wc.status == IBV_WC_REM_OP_ERR);
	while (pending--)
		CHECK_EQUAL(next_completion(&a).status, IBV_WC_WR_FLUSH_ERR);
	CHECK(is_zero(pages + START, LENGTH));
}

int main(int argc, char **argv)
{
	CHECK_EQUAL(argc, 8);
	implicit = !strcmp(argv[5], "implicit");
	huge = !strcmp(argv[6], "huge");
	transparent = !strcmp(argv[6], "transparent");
	connect_pair(&a, &b, argv + 1);
	if (!strcmp(argv[7], "madvise"))
		test_madvise();
	else if (!strcmp(argv[7], "fork"))
		test_fork();
	else if (!strcmp(argv[7], "munmap"))
		test_munmap();
	else
		FAIL("unknown test %s", argv[7]);
	puts("passed");
	return 0;
}
