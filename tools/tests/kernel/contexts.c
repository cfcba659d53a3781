// SPDX-License-Identifier: GPL-2.0
/* Where verbs may be called from, where handlers run, and draining. */
#include <linux/delay.h>

#include "consumer.h"

#define PENDING 8
#define MESSAGE 64
#define SLOT 128

struct drain {
	struct ib_cqe cqe;
	atomic_t completed, flushed;
};

static void count_completion(struct ib_cq *cq, struct ib_wc *wc)
{
	struct drain *drain = container_of(wc->wr_cqe, struct drain, cqe);

	atomic_inc(&drain->completed);
	if (wc->status == IB_WC_WR_FLUSH_ERR)
		atomic_inc(&drain->flushed);
}

/*
 * Drains a QP with receives waiting and sends that its peer has no room for. Every request has
 * completed when the drain returns. Arguments: use an SRQ, the CQ's poll context.
 */
int scenario_drain(struct run *run)
{
	struct drain *drain = kzalloc(sizeof(*drain), GFP_KERNEL);
	unsigned int receives = run->arg[0] ? 0 : PENDING;
	struct end *a = &run->a;
	unsigned long deadline;

	run->state = drain;
	CHECK(drain && run->arg[1] <= IB_POLL_DIRECT);
	drain->cqe.done = count_completion;
	run->use_srq = run->arg[0];
	run->core_cq = true;
	run->poll_context = run->arg[1];
	TRY(connect_pair(run));
	for (int i = 0; i < PENDING; i++) {
		struct ib_sge sge = buffer_sge(a, 0, MESSAGE);
		struct ib_recv_wr receive = { .wr_cqe = &drain->cqe, .sg_list = &sge, .num_sge = 1 };
		struct ib_send_wr send = { .wr_cqe = &drain->cqe, .sg_list = &sge, .num_sge = 1,
					   .opcode = IB_WR_SEND, .send_flags = IB_SEND_SIGNALED };

		TRY(post_receive(a, &receive));
		TRY(post_message(a, &send));
	}

	/* Without the last-WQE event the core gives up after a minute, and says nothing. */
	deadline = jiffies + PATIENCE;
	ib_drain_qp(a->qp);
	CHECK(time_before(jiffies, deadline));
	CHECK_EQUAL(atomic_read(&drain->completed), PENDING + receives);
	if (run->type == IB_QPT_RC)
		CHECK_EQUAL(atomic_read(&drain->flushed), PENDING + receives);
	CHECK(atomic_read(&drain->flushed) >= receives);
	while (run->use_srq && !atomic_read(&a->last_wqe_events)) {
		CHECK(time_before(jiffies, deadline));
		msleep(1);
	}

	/* Consumers also drain QPs that have failed already. */
	ib_drain_sq(a->qp);
	if (!run->use_srq)
		ib_drain_rq(a->qp);
	CHECK_EQUAL(atomic_read(&drain->completed), PENDING + receives);
	return 0;
}

/* A message that the two completion handlers pass back and forth. */
struct rally {
	atomic_t hits_left, failures, calls_inside_verb, overlapping_calls;
	atomic_t handlers_running[2];
	struct task_struct *task_in_verb;
	struct completion over;
};

/* Set on a CPU that is inside a verb with softirqs held off, as under a consumer's lock. */
static DEFINE_PER_CPU(bool, inside_verb);

static int hit(struct end *end)
{
	struct ib_sge sge = buffer_sge(end, PAGE_SIZE, MESSAGE);
	struct ib_send_wr send = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1,
				   .send_flags = IB_SEND_SIGNALED };

	return post_message(end, &send);
}

static int return_hits(struct rally *rally, struct end *end)
{
	struct ib_wc wc;

	do {
		while (ib_poll_cq(end->cq, 1, &wc) == 1) {
			if (wc.status != IB_WC_SUCCESS)
				return -EIO;
			if (wc.opcode != IB_WC_RECV)
				continue;
			if (atomic_dec_and_test(&rally->hits_left))
				complete(&rally->over);
			else if (receive_into(end, 0, SLOT) || hit(end))
				return -EIO;
		}
	} while (ib_req_notify_cq(end->cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) > 0);
	return 0;
}

static void rally_handler(struct ib_cq *cq, void *context)
{
	struct run *run = context;
	struct rally *rally = run->state;
	struct end *end = cq == run->a.cq ? &run->a : &run->b;
	atomic_t *running = &rally->handlers_running[end == &run->b];

	if (atomic_read(&rally->hits_left) <= 0)
		return;
	if (this_cpu_read(inside_verb) || (in_task() && current == READ_ONCE(rally->task_in_verb)))
		atomic_inc(&rally->calls_inside_verb);
	if (atomic_inc_return(running) > 1)
		atomic_inc(&rally->overlapping_calls);

	local_bh_disable();
	this_cpu_write(inside_verb, true);
	if (return_hits(rally, end)) {
		atomic_inc(&rally->failures);
		complete(&rally->over);
	}
	this_cpu_write(inside_verb, false);
	atomic_dec(running);
	local_bh_enable();
}

static void wait_for_handlers(struct rally *rally)
{
	atomic_set(&rally->hits_left, 0);
	while (atomic_read(&rally->handlers_running[0]) || atomic_read(&rally->handlers_running[1]))
		msleep(1);
}

/* Handlers poll their own CQ and post more work. Argument: the number of messages. */
int scenario_handler(struct run *run)
{
	struct rally *rally = kzalloc(sizeof(*rally), GFP_KERNEL);
	unsigned long time_left;
	int error;

	run->state = rally;
	CHECK(rally);
	atomic_set(&rally->hits_left, run->arg[0]);
	init_completion(&rally->over);
	run->handler = rally_handler;
	TRY(connect_pair(run));
	TRY(receive_into(&run->a, 0, SLOT));
	TRY(receive_into(&run->b, 0, SLOT));
	TRY(ib_req_notify_cq(run->a.cq, IB_CQ_NEXT_COMP));
	TRY(ib_req_notify_cq(run->b.cq, IB_CQ_NEXT_COMP));

	WRITE_ONCE(rally->task_in_verb, current);
	error = hit(&run->a);
	WRITE_ONCE(rally->task_in_verb, NULL);
	time_left = wait_for_completion_timeout(&rally->over, PATIENCE);
	wait_for_handlers(rally);

	TRY(error);
	CHECK(time_left);
	CHECK_EQUAL(atomic_read(&rally->failures), 0);
	CHECK_EQUAL(atomic_read(&rally->calls_inside_verb), 0);
	CHECK_EQUAL(atomic_read(&rally->overlapping_calls), 0);
	return 0;
}

static int post_without_sleeping(struct run *run)
{
	u32 skip = run->type == IB_QPT_UD ? sizeof(struct ib_grh) : 0;
	struct end *a = &run->a, *b = &run->b;
	struct ib_wc wc;

	CHECK_EQUAL(ib_poll_cq(a->cq, 1, &wc), 0);
	TRY(ib_req_notify_cq(a->cq, IB_CQ_SOLICITED));
	for (int i = 0; i < PENDING; i++) {
		struct ib_sge sge = buffer_sge(a, i * SLOT + skip, MESSAGE);
		struct ib_send_wr send = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1,
					   .send_flags = IB_SEND_SIGNALED };

		TRY(receive_into(b, i * SLOT, SLOT));
		TRY(post_message(a, &send));
		CHECK(irqs_disabled());
	}
	return 0;
}

static void ignore_completion(struct ib_cq *cq, void *context)
{
}

/* As the MAD layer posts, and SRP polls. Argument: use an SRQ. */
int scenario_interrupts_off(struct run *run)
{
	u32 skip = run->type == IB_QPT_UD ? sizeof(struct ib_grh) : 0;
	struct end *a = &run->a, *b = &run->b;
	int error = 0;

	run->use_srq = run->arg[0];
	run->handler = ignore_completion;
	TRY(connect_pair(run));
	fill(a->buffer, PENDING * SLOT, 9);

	local_irq_disable();
	/* The connection manager makes and destroys address handles under its locks. */
	if (a->ah) {
		rdma_destroy_ah(a->ah, 0);
		a->ah = NULL;
		error = create_ah(run, a, 0);
	}
	error = error ?: post_without_sleeping(run);
	local_irq_enable();
	TRY(error);

	for (int i = 0; i < PENDING; i++) {
		TRY(expect_success(run, a, IB_WC_SEND));
		TRY(expect_success(run, b, IB_WC_RECV));
		TRY(memcmp(b->buffer + i * SLOT + skip, a->buffer + i * SLOT + skip, MESSAGE));
	}
	return 0;
}

/* Arming a CQ says whether completions are waiting in it. */
int scenario_missed_events(struct run *run)
{
	const int flags = IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS;
	unsigned long deadline = jiffies + PATIENCE;

	run->handler = ignore_completion;
	TRY(connect_pair(run));
	CHECK_EQUAL(ib_req_notify_cq(run->b.cq, flags), 0);
	TRY(receive_into(&run->b, 0, SLOT));
	TRY(hit(&run->a));
	while (ib_req_notify_cq(run->b.cq, flags) <= 0) {
		CHECK(time_before(jiffies, deadline));
		msleep(1);
	}
	TRY(expect_success(run, &run->b, IB_WC_RECV));
	CHECK_EQUAL(ib_req_notify_cq(run->b.cq, flags), 0);
	return 0;
}
