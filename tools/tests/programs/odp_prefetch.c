// SPDX-License-Identifier: GPL-2.0
/*
 * Prefetches on-demand pages with the ADVISE_MR ioctl, which the rxe provider of rdma-core 56
 * cannot issue, and looks at which pages became resident.
 *
 * Usage: odp_prefetch DEVICE GID_INDEX DEVICE GID_INDEX explicit|implicit
 */
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pair.h"

#define PART (64 << 10)
#define PART_PAGES (PART / getpagesize())

enum part { FOR_READ, FOR_WRITE, IN_BACKGROUND, WITHOUT_FAULT, NEVER_NAMED, PARTS };

static int advise(struct ibv_pd *pd, int advice, int flags, void *start, uint32_t lkey)
{
	struct ibv_sge sge = { .addr = (uintptr_t)start, .length = PART, .lkey = lkey };
	struct ib_uverbs_attr attrs[] = {
		{ .attr_id = UVERBS_ATTR_ADVISE_MR_PD_HANDLE, .data = pd->handle },
		{ .attr_id = UVERBS_ATTR_ADVISE_MR_ADVICE, .len = 8, .data = advice },
		{ .attr_id = UVERBS_ATTR_ADVISE_MR_FLAGS, .len = 8, .data = flags },
		{ .attr_id = UVERBS_ATTR_ADVISE_MR_SGE_LIST, .len = sizeof(sge),
		  .data = (uintptr_t)&sge },
	};
	struct ib_uverbs_ioctl_hdr *command = alloca(sizeof(*command) + sizeof(attrs));

	*command = (struct ib_uverbs_ioctl_hdr){
		.length = sizeof(*command) + sizeof(attrs),
		.object_id = UVERBS_OBJECT_MR,
		.method_id = UVERBS_METHOD_ADVISE_MR,
		.num_attrs = sizeof(attrs) / sizeof(*attrs),
		.driver_id = RDMA_DRIVER_RXE,
	};
	memcpy(command->attrs, attrs, sizeof(attrs));
	return ioctl(pd->context->cmd_fd, RDMA_VERBS_IOCTL, command) ? errno : 0;
}

static int resident_pages(void *part)
{
	unsigned char pages[PART_PAGES];
	int count = 0;

	TRY(mincore(part, PART, pages));
	for (int i = 0; i < PART_PAGES; i++)
		count += pages[i] & 1;
	return count;
}

int main(int argc, char **argv)
{
	const int wait = IBV_ADVISE_MR_FLAG_FLUSH, access = FULL_ACCESS | IBV_ACCESS_ON_DEMAND;
	const int for_write = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	static uint8_t source[PART];
	uint8_t (*parts)[PART];
	struct ibv_mr *mr, *read_only, *pinned;
	struct end a, b;

	CHECK_EQUAL(argc, 6);
	connect_pair(&a, &b, argv + 1);
	parts = mmap(NULL, (PARTS + 1) * PART, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
		     -1, 0);
	CHECK(parts != MAP_FAILED);
	TRY(madvise(parts, PARTS * PART, MADV_NOHUGEPAGE));
	mr = strcmp(argv[5], "implicit") ? register_memory(&b, parts, PARTS * PART, access) :
					   register_memory(&b, NULL, SIZE_MAX, access);
	/* A driver may fault pages in when the region is registered. */
	TRY(madvise(parts, PARTS * PART, MADV_DONTNEED));

	TRY(advise(b.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, wait, parts[FOR_READ], mr->lkey));
	CHECK_EQUAL(resident_pages(parts[FOR_READ]), PART_PAGES);
	CHECK_EQUAL(resident_pages(parts[FOR_WRITE]), 0);
	TRY(advise(b.pd, for_write, wait, parts[FOR_WRITE], mr->lkey));
	CHECK_EQUAL(resident_pages(parts[FOR_WRITE]), PART_PAGES);
	TRY(advise(b.pd, for_write, 0, parts[IN_BACKGROUND], mr->lkey));
	for (int tries = 0; resident_pages(parts[IN_BACKGROUND]) < PART_PAGES; tries++) {
		CHECK(tries < 2000);
		usleep(10000);
	}
	TRY(advise(b.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, wait, parts[WITHOUT_FAULT],
		   mr->lkey));
	CHECK_EQUAL(resident_pages(parts[WITHOUT_FAULT]), 0);
	CHECK_EQUAL(resident_pages(parts[NEVER_NAMED]), 0);

	/* Pages fetched for reading are the shared zero page, which a write must not go to. */
	pinned = register_memory(&a, source, PART, 0);
	for (int part = FOR_READ; part <= FOR_WRITE; part++) {
		fill(source, PART, part);
		post_rdma(&a, IBV_WR_RDMA_WRITE, source, pinned->lkey, parts[part], mr->rkey, PART);
		expect_success(&a);
		TRY(memcmp(parts[part], source, PART));
	}
	CHECK(is_zero(parts[NEVER_NAMED], PART));

	read_only = register_memory(&b, parts, PART, IBV_ACCESS_ON_DEMAND);
	CHECK(advise(b.pd, for_write, wait, parts, read_only->lkey));
	CHECK(advise(b.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, wait, parts[1], read_only->lkey));
	CHECK(advise(b.pd, for_write, wait, parts, mr->lkey ^ 0x5a5a5a));
	CHECK(advise(ibv_alloc_pd(b.context), for_write, wait, parts, mr->lkey));
	puts("passed");
	return 0;
}
