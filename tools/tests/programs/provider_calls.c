// SPDX-License-Identifier: GPL-2.0
/*
 * What our provider does by itself. Usage: provider_calls DEVICE GID_INDEX DEVICE GID_INDEX CASE
 */
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

#define SIZE 4096
#define INLINE 64
#define THREADS 4
#define ROUNDS 500

static struct end a, b;
static uint8_t *source, *sink;
static struct ibv_mr *source_mr, *sink_mr;

/* Gives `a` a QP with the ibv_wr_* calls, in RESET. */
static struct ibv_qp_ex *extended_qp(void)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = a.cq,
		.recv_cq = a.cq,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 2, 2, INLINE },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = a.pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};

	CHECK(a.qp = ibv_create_qp_ex(a.context, &attr));
	return ibv_qp_to_qp_ex(a.qp);
}

static void connect_a(void)
{
	b.qp = create_qp(&b, IBV_QPT_RC);
	connect_end(&a, &b);
	connect_end(&b, &a);
}

static struct ibv_send_wr empty_write(uint64_t id)
{
	return (struct ibv_send_wr){ .wr_id = id, .opcode = IBV_WR_RDMA_WRITE };
}

static int post_empty_write(uint64_t id)
{
	struct ibv_send_wr *bad, wr = empty_write(id);

	return ibv_post_send(a.qp, &wr, &bad);
}

static void start_write(struct ibv_qp_ex *qp, uint64_t id)
{
	ibv_wr_start(qp);
	qp->wr_id = id;
	ibv_wr_rdma_write(qp, sink_mr->rkey, (uintptr_t)sink);
}

/* Requests complete in order, so this also shows that no other was posted. */
static void expect_nothing_posted(void)
{
	TRY(post_empty_write(777));
	CHECK_EQUAL(expect_success(&a).wr_id, 777);
}

static void expect_write(void)
{
	post_rdma(&a, IBV_WR_RDMA_WRITE, source, source_mr->lkey, sink, sink_mr->rkey, SIZE);
	expect_success(&a);
	TRY(memcmp(source, sink, SIZE));
}

static void inline_list(void)
{
	struct ibv_data_buf parts[] = { { source, 5 }, { NULL, 0 }, { source + 5, INLINE - 5 } };
	struct ibv_qp_ex *qp = extended_qp();

	connect_a();
	start_write(qp, 1);
	ibv_wr_set_inline_data_list(qp, 3, parts);
	TRY(ibv_wr_complete(qp));
	expect_success(&a);
	TRY(memcmp(source, sink, INLINE));
	CHECK(is_zero(sink + INLINE, SIZE - INLINE));

	parts[2].length++;
	start_write(qp, 2);
	ibv_wr_set_inline_data_list(qp, 3, parts);
	CHECK_EQUAL(ibv_wr_complete(qp), ENOSPC);
	expect_nothing_posted();
}

static void failed_batches(void)
{
	struct ibv_qp_ex *qp = extended_qp();
	struct ibv_sge list[3] = {};

	connect_a();
	start_write(qp, 1);
	ibv_wr_abort(qp);

	start_write(qp, 2);
	ibv_wr_set_sge_list(qp, 3, list);
	CHECK_EQUAL(ibv_wr_complete(qp), ENOSPC);

	start_write(qp, 3);
	for (int i = 0; i < 2 * QUEUE_DEPTH; i++)
		ibv_wr_rdma_write(qp, sink_mr->rkey, (uintptr_t)sink);
	CHECK_EQUAL(ibv_wr_complete(qp), ENOSPC);

	ibv_wr_start(qp);
	ibv_wr_set_sge(qp, source_mr->lkey, (uintptr_t)source, 1);
	CHECK_EQUAL(ibv_wr_complete(qp), EINVAL);
	expect_nothing_posted();
}

static void refused_requests(void)
{
	struct ibv_sge huge[2] = { { .length = 1u << 31 }, { .length = 1u << 31 } };
	struct ibv_send_wr *bad, first = empty_write(1), second = empty_write(2);
	struct ibv_recv_wr *bad_receive, receive = {};
	struct ibv_qp_ex *qp = extended_qp();

	CHECK_EQUAL(ibv_post_send(a.qp, &first, &bad), EINVAL);
	CHECK(bad == &first);
	start_write(qp, 1);
	CHECK_EQUAL(ibv_wr_complete(qp), EINVAL);
	CHECK_EQUAL(ibv_post_recv(a.qp, &receive, &bad_receive), EINVAL);
	CHECK(bad_receive == &receive);
	connect_a();
	expect_nothing_posted();

	first.next = &second;
	second.num_sge = -1;
	CHECK_EQUAL(ibv_post_send(a.qp, &first, &bad), EINVAL);
	CHECK(bad == &second);
	CHECK_EQUAL(expect_success(&a).wr_id, 1);

	/* In 32 bits, these lengths add up to nothing. */
	second.num_sge = 2;
	second.sg_list = huge;
	second.send_flags = IBV_SEND_INLINE;
	CHECK_EQUAL(ibv_post_send(a.qp, &second, &bad), EINVAL);
	expect_nothing_posted();
}

static struct ibv_cq_ex *extended_cq(void)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = THREADS * ROUNDS, .channel = a.channel };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(a.context, &attr);

	CHECK(cq);
	a.cq = ibv_cq_ex_to_cq(cq);
	return cq;
}

static int seen[THREADS * ROUNDS], polled;

static void poll_some(struct ibv_cq_ex *cq)
{
	if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}))
		return;
	do {
		CHECK_EQUAL(cq->status, IBV_WC_SUCCESS);
		seen[cq->wr_id]++;
	} while (!ibv_next_poll(cq));

	/* The CQ is still this thread's alone. */
	CHECK_EQUAL(++polled, 1);
	sched_yield();
	CHECK_EQUAL(--polled, 0);
	ibv_end_poll(cq);
}

static void *post_and_poll(void *thread)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)a.cq;
	int first = (intptr_t)thread * ROUNDS, error;

	for (int id = first; id < first + ROUNDS; id++) {
		while ((error = post_empty_write(id)) == ENOMEM)
			sched_yield();
		TRY(error);
		poll_some(cq);
	}
	while (!__atomic_load_n(&seen[first + ROUNDS - 1], __ATOMIC_RELAXED))
		poll_some(cq);
	return NULL;
}

static void threads(void)
{
	pthread_t all[THREADS];

	extended_cq();
	join_ends(&a, &b);
	for (intptr_t i = 0; i < THREADS; i++)
		TRY(pthread_create(&all[i], NULL, post_and_poll, (void *)i));
	for (int i = 0; i < THREADS; i++)
		TRY(pthread_join(all[i], NULL));
	for (int id = 0; id < THREADS * ROUNDS; id++)
		CHECK_EQUAL(seen[id], 1);
}

static void arming_in_a_poll(void)
{
	struct pollfd event = { .fd = a.channel->fd, .events = POLLIN };
	struct ibv_cq_ex *cq = extended_cq();

	join_ends(&a, &b);
	TRY(post_empty_write(1));
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}))
		sched_yield();
	TRY(ibv_req_notify_cq(a.cq, 0));
	ibv_end_poll(cq);
	CHECK_EQUAL(poll(&event, 1, 0), 0);
	TRY(post_empty_write(2));
	CHECK_EQUAL(poll(&event, 1, 30000), 1);
}

static int is_over;

static void *keep_arming(void *unused)
{
	while (!__atomic_load_n(&is_over, __ATOMIC_RELAXED))
		TRY(ibv_req_notify_cq(a.cq, 0));
	return unused;
}

/* Arming can ring a QP's doorbell, and the kernel refuses to destroy a QP during that. */
static void arming_and_destroying(void)
{
	struct ibv_wc wcs[QUEUE_DEPTH];
	pthread_t thread;

	TRY(pthread_create(&thread, NULL, keep_arming, NULL));
	for (int round = 0; round < 100; round++) {
		join_ends(&a, &b);
		for (int id = 0; id < 8 + round % 32; id++)
			TRY(post_empty_write(id));
		TRY(ibv_destroy_qp(a.qp));
		TRY(ibv_destroy_qp(b.qp));
		CHECK(ibv_poll_cq(a.cq, QUEUE_DEPTH, wcs) >= 0);
	}
	__atomic_store_n(&is_over, 1, __ATOMIC_RELAXED);
	TRY(pthread_join(thread, NULL));
}

static void reset_in_a_poll(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_cq_ex *cq = extended_cq();
	struct ibv_qp *qps[2];
	struct ibv_wc wc;

	for (int i = 0; i < 2; i++) {
		join_ends(&a, &b);
		TRY(ibv_modify_qp(qps[i] = a.qp, &attr, IBV_QP_STATE));
	}
	for (int id = 0; id < 9; id++) {
		a.qp = qps[id % 2];
		TRY(ibv_req_notify_cq(a.cq, 0));
		TRY(post_empty_write(id));
		TRY(ibv_get_cq_event(a.channel, &a.cq, &(void *){ NULL }));
	}
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}))
		sched_yield();
	CHECK_EQUAL(cq->wr_id, 0);
	attr.qp_state = IBV_QPS_RESET;
	TRY(ibv_modify_qp(qps[0], &attr, IBV_QP_STATE));
	ibv_end_poll(cq);
	for (int id = 1; id < 9; id += 2)
		CHECK_EQUAL(next_completion(&a).wr_id, id);
	TRY(ibv_poll_cq(a.cq, 1, &wc));
}

/* The kernel knows nothing of a parent domain, so only the provider can refuse to free one. */
static void check_queues_hold(struct ibv_pd *parent)
{
#define CHECK_HOLDS(create, destroy)                        \
	do {                                                \
		void *object = create;                      \
		CHECK(object);                              \
		CHECK_EQUAL(ibv_dealloc_pd(parent), EBUSY); \
		TRY(destroy(object));                       \
	} while (0)
	struct ibv_cq_init_attr_ex cq = {
		.cqe = 1,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
		.parent_domain = parent,
	};
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };

	CHECK_HOLDS(ibv_create_cq_ex(a.context, &cq), ibv_destroy_cq);
	CHECK_HOLDS(ibv_create_srq(parent, &srq), ibv_destroy_srq);
}

static void domains(void)
{
	struct ibv_td_init_attr thread = { .comp_mask = 1 };
	struct ibv_parent_domain_init_attr attr = {};
	struct ibv_pd *inner = a.pd, *spare = ibv_alloc_pd(a.context), *parent;

	CHECK(!ibv_alloc_td(a.context, &thread) && errno == EINVAL);
	thread.comp_mask = 0;
	CHECK(attr.td = ibv_alloc_td(a.context, &thread));
	CHECK(!ibv_alloc_parent_domain(a.context, &attr) && errno == EINVAL);
	attr.pd = b.pd;
	CHECK(!ibv_alloc_parent_domain(a.context, &attr) && errno == EINVAL);

	attr.pd = spare;
	CHECK(parent = ibv_alloc_parent_domain(a.context, &attr));
	CHECK_EQUAL(ibv_dealloc_pd(spare), EBUSY);
	CHECK_EQUAL(ibv_dealloc_td(attr.td), EBUSY);
	TRY(ibv_dealloc_pd(parent));
	TRY(ibv_dealloc_pd(spare));

	/* A region of the inner domain serves a QP of the parent. */
	attr.pd = inner;
	CHECK(a.pd = ibv_alloc_parent_domain(a.context, &attr));
	join_ends(&a, &b);
	expect_write();
	CHECK_EQUAL(ibv_dealloc_pd(a.pd), EBUSY);
	TRY(ibv_destroy_qp(a.qp));
	check_queues_hold(a.pd);
	TRY(ibv_dealloc_pd(a.pd));
	TRY(ibv_dealloc_td(attr.td));
}

static void single_threaded(void)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = QUEUE_DEPTH,
		.channel = a.channel,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
	};
	struct pollfd event = { .fd = a.channel->fd, .events = POLLIN };

	CHECK(a.cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(a.context, &attr)));
	join_ends(&a, &b);
	TRY(ibv_req_notify_cq(a.cq, 0));
	TRY(ibv_resize_cq(a.cq, 4 * QUEUE_DEPTH));
	expect_write();
	CHECK_EQUAL(poll(&event, 1, 30000), 1);
}

/* The kernel refuses a child the `write` that is the usual doorbell. */
static void in_child(void (*action)(void))
{
	int status;

	if (!fork()) {
		alarm(60);
		action();
		exit(0);
	}
	CHECK(wait(&status) > 0);
	TRY(status);
}

static void import_and_write(void)
{
	CHECK(!ibv_import_device(STDOUT_FILENO));
	CHECK(a.context = ibv_import_device(dup(a.context->cmd_fd)));
	CHECK(a.pd = ibv_import_pd(a.context, a.pd->handle));
	CHECK(!ibv_import_mr(a.pd, 1000));
	CHECK(source_mr = ibv_import_mr(a.pd, source_mr->handle));
	CHECK_EQUAL(source_mr->length, SIZE);
	CHECK(a.cq = ibv_create_cq(a.context, QUEUE_DEPTH, NULL, NULL, 0));
	join_ends(&a, &b);
	expect_write();
	ibv_unimport_mr(source_mr);
}

static void import(void)
{
	in_child(import_and_write);
	memset(sink, 0, SIZE);
	join_ends(&a, &b);
	expect_write();
}

static void changed_user(void)
{
	join_ends(&a, &b);
	TRY(setuid(65534));
	expect_write();
}

int main(int argc, char **argv)
{
#define CASE(name) { #name, name }
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = { CASE(inline_list), CASE(failed_batches), CASE(refused_requests), CASE(threads),
		      CASE(arming_in_a_poll), CASE(reset_in_a_poll), CASE(domains), CASE(import),
		      CASE(changed_user), CASE(single_threaded), CASE(arming_and_destroying) };

	CHECK_EQUAL(argc, 6);
	open_end(&a, argv + 1);
	open_end(&b, argv + 3);
	source = mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(source != MAP_FAILED);
	sink = source + SIZE;
	fill(source, SIZE, 1);
	source_mr = register_memory(&a, source, SIZE, FULL_ACCESS);
	sink_mr = register_memory(&b, sink, SIZE, FULL_ACCESS);
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		if (!strcmp(cases[i].name, argv[5])) {
			cases[i].run();
			puts("passed");
			return 0;
		}
	}
	FAIL("no such case: %s", argv[5]);
}
