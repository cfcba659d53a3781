// SPDX-License-Identifier: GPL-2.0
/*
 * UD multicast with ibv_attach_mcast, which pyverbs lacks.
 *
 * Usage: multicast DEVICE GID_INDEX DEVICE GID_INDEX GROUP_GID traffic|lids|members|groups
 *
 * "traffic" prints "attached" and "detached", and waits for SIGUSR1 after each, so that the caller
 * can look at the network's view of the groups. "members" and "groups" reach the limits.
 */
#include <arpa/inet.h>
#include <signal.h>
#include <unistd.h>

#include "pair.h"

#define QKEY 0x1234
#define MULTICAST_QPN 0xffffff
#define LENGTH 500
#define SLOT (sizeof(struct ibv_grh) + LENGTH)
/* More than one socket may join. */
#define GROUPS 30

static struct end a, b;
static union ibv_gid first_group;

struct member {
	struct end end;
	struct ibv_mr *mr;
	uint8_t buffer[SLOT];
};

static union ibv_gid *group(int number)
{
	static union ibv_gid gid;

	gid = first_group;
	gid.raw[14] += number >> 8;
	gid.raw[15] += number;
	return &gid;
}

static void post_receive(struct member *member)
{
	struct ibv_sge sge = { (uintptr_t)member->buffer, SLOT, member->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	TRY(ibv_post_recv(member->end.qp, &wr, &bad));
}

/* A UD QP with a CQ of its own and one receive waiting. */
static struct member *create_member(const struct end *host)
{
	struct member *member = calloc(1, sizeof(*member));
	struct end *end = &member->end;

	*end = *host;
	CHECK(end->cq = ibv_create_cq(end->context, QUEUE_DEPTH, NULL, NULL, 0));
	end->qp = create_qp(end, IBV_QPT_UD);
	member->mr = register_memory(end, member->buffer, SLOT, IBV_ACCESS_LOCAL_WRITE);
	start_datagram_qp(end, QKEY);
	post_receive(member);
	return member;
}

static void send_to(struct member *sender, int number)
{
	struct ibv_ah_attr address = {
		.is_global = 1,
		.port_num = 1,
		.grh = { .dgid = *group(number), .sgid_index = sender->end.gid_index, .hop_limit = 4 },
	};
	struct ibv_sge sge = { (uintptr_t)sender->buffer, LENGTH, sender->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_SEND,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.ud = { ibv_create_ah(sender->end.pd, &address), MULTICAST_QPN, QKEY },
	};

	CHECK(wr.wr.ud.ah);
	fill(sender->buffer, LENGTH, number);
	TRY(ibv_post_send(sender->end.qp, &wr, &bad));
	CHECK_EQUAL(expect_success(&sender->end).opcode, IBV_WC_SEND);
	TRY(ibv_destroy_ah(wr.wr.ud.ah));
}

static void expect_message(struct member *member, const struct member *sender)
{
	struct ibv_wc wc = expect_success(&member->end);

	CHECK_EQUAL(wc.byte_len, SLOT);
	CHECK_EQUAL(wc.src_qp, sender->end.qp->qp_num);
	TRY(memcmp(member->buffer + sizeof(struct ibv_grh), sender->buffer, LENGTH));
	post_receive(member);
}

static void expect_nothing(struct member *member)
{
	struct ibv_wc wc;

	usleep(100000);
	CHECK_EQUAL(ibv_poll_cq(member->end.cq, 1, &wc), 0);
}

static void announce_and_wait(const char *news)
{
	sigset_t signals;
	int number;

	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	TRY(sigprocmask(SIG_BLOCK, &signals, NULL));
	puts(news);
	fflush(stdout);
	TRY(sigwait(&signals, &number));
}

static void test_traffic(void)
{
	struct member *sender = create_member(&a), *neighbour = create_member(&a);
	struct member *in_all = create_member(&b), *in_first = create_member(&b);

	for (int number = 0; number < GROUPS; number++)
		TRY(ibv_attach_mcast(in_all->end.qp, group(number), 0));
	/* Attaching twice gives one copy, and takes one detach to undo. */
	TRY(ibv_attach_mcast(in_first->end.qp, group(0), 0));
	TRY(ibv_attach_mcast(in_first->end.qp, group(0), 0));
	TRY(ibv_attach_mcast(neighbour->end.qp, group(0), 0));
	announce_and_wait("attached");

	for (int number = 0; number < GROUPS; number++) {
		send_to(sender, number);
		expect_message(in_all, sender);
		if (!number) {
			expect_message(in_first, sender);
			expect_message(neighbour, sender);
		}
	}
	expect_nothing(in_first);
	expect_nothing(neighbour);
	expect_nothing(sender);

	TRY(ibv_detach_mcast(in_first->end.qp, group(0), 0));
	CHECK(ibv_detach_mcast(in_first->end.qp, group(0), 0));
	send_to(sender, 0);
	expect_message(in_all, sender);
	expect_nothing(in_first);

	for (int number = 0; number < GROUPS; number++)
		TRY(ibv_detach_mcast(in_all->end.qp, group(number), 0));
	announce_and_wait("detached");
}

/* The core counts an attachment for each LID, and destroys no QP while it counts any. */
static void test_two_lids(void)
{
	struct member *sender = create_member(&a), *member = create_member(&b);
	struct member *left_attached = create_member(&b);

	for (int lid = 0; lid < 2; lid++) {
		TRY(ibv_attach_mcast(member->end.qp, group(0), lid));
		TRY(ibv_attach_mcast(left_attached->end.qp, group(0), lid));
	}
	for (int lid = 0; lid < 2; lid++) {
		send_to(sender, 0);
		expect_message(member, sender);
		expect_nothing(member);
		TRY(ibv_detach_mcast(member->end.qp, group(0), lid));
	}
	send_to(sender, 0);
	expect_nothing(member);
	TRY(ibv_destroy_qp(member->end.qp));
}

static void test_member_limit(int limit)
{
	struct member *sender = create_member(&a), *members[limit];

	for (int i = 0; i < limit; i++) {
		members[i] = create_member(&b);
		TRY(ibv_attach_mcast(members[i]->end.qp, group(0), 0));
	}
	CHECK(ibv_attach_mcast(create_member(&b)->end.qp, group(0), 0));
	send_to(sender, 0);
	for (int i = 0; i < limit; i++)
		expect_message(members[i], sender);
	printf("%d members\n", limit);
}

static void test_group_limit(int limit)
{
	struct member *sender = create_member(&a), *member = create_member(&b);

	for (int number = 0; number < limit; number++)
		TRY(ibv_attach_mcast(member->end.qp, group(number), 0));
	CHECK(ibv_attach_mcast(member->end.qp, group(limit), 0));
	send_to(sender, limit - 1);
	expect_message(member, sender);
	printf("%d groups\n", limit);
}

int main(int argc, char **argv)
{
	struct ibv_device_attr device;

	CHECK_EQUAL(argc, 7);
	open_end(&a, argv + 1);
	open_end(&b, argv + 3);
	CHECK_EQUAL(inet_pton(AF_INET6, argv[5], &first_group), 1);
	TRY(ibv_query_device(b.context, &device));
	if (!strcmp(argv[6], "traffic"))
		test_traffic();
	else if (!strcmp(argv[6], "lids"))
		test_two_lids();
	else if (!strcmp(argv[6], "members"))
		test_member_limit(device.max_mcast_qp_attach);
	else if (!strcmp(argv[6], "groups"))
		test_group_limit(device.max_mcast_grp);
	else
		FAIL("unknown test %s", argv[6]);
	puts("passed");
	return 0;
}
