// SPDX-License-Identifier: GPL-2.0
/* Runs a program on two hosts. A step waits for what is due, and records whatever has come. */
#include "trace.h"

struct runner {
	const struct program *program;
	const struct trace *due;
	bool knows_statuses;
	struct trace *trace;
	struct end ends[ENDS];
	struct observer observers[ENDS];
};

static const struct runner *running;
static const char *running_pairing;

/* A call that fails ends the process. */
void say_where_it_stopped(void)
{
	if (running)
		printf("Seed %u, %s: stopped at step %d\n", running->program->seed, running_pairing,
		       running->trace->steps_done);
}

static void clear(const struct program *program, struct trace *trace)
{
	trace->steps_done = 0;
	trace->timed_out = false;
	memset(trace->ends, 0, program->step_count * sizeof(*trace->ends));
	memset(trace->completions, 0, program->request_count * sizeof(*trace->completions));
	for (int id = 0; id < program->request_count; id++)
		trace->completions[id][STEP] = NEVER;
}

/* What the C driver must be given time for, although no run has shown it yet. */
void predict(const struct program *program, struct trace *due)
{
	clear(program, due);
	for (int id = 0; id < program->request_count; id++) {
		const struct request *request = &program->requests[id];

		due->completions[id][STEP] = request->due;
		if (request->message && request->message->flags & IBV_SEND_SOLICITED)
			due->ends[request->due][request->end][NOTIFICATIONS] = 1;
	}
	for (int i = 0; i < program->step_count; i++) {
		EACH_END(end) {
			const struct step *step = &program->steps[i];
			uint32_t *fields = due->ends[i][end];

			fields[STATE] = step->due[end].state;
			fields[EVENTS + IBV_EVENT_SRQ_LIMIT_REACHED] = step->due[end].limit_events;
			fields[EVENTS + IBV_EVENT_QP_LAST_WQE_REACHED] =
				step->due[end].last_receive_event;
		}
	}
}

static bool has_completions(struct runner *runner, int step)
{
	EACH_END(end)
		take_completions(&runner->observers[end], step);
	for (int id = 0; id < runner->program->request_count; id++) {
		if (runner->due->completions[id][STEP] == (uint32_t)step &&
		    runner->trace->completions[id][STEP] == NEVER)
			return false;
	}
	return true;
}

static bool has_notifications(struct runner *runner, int step)
{
	bool has_all = true;

	EACH_END(end) {
		take_notifications(&runner->observers[end], step);
		has_all &= runner->trace->ends[step][end][NOTIFICATIONS] >=
			   runner->due->ends[step][end][NOTIFICATIONS];
	}
	return has_all;
}

static bool has_states(struct runner *runner, int step)
{
	bool has_all = true;

	EACH_END(end) {
		take_attributes(&runner->observers[end], step);
		has_all &= runner->trace->ends[step][end][STATE] ==
			   runner->due->ends[step][end][STATE];
	}
	return has_all;
}

static bool has_events(struct runner *runner, int step)
{
	bool has_all = true;

	EACH_END(end) {
		take_events(&runner->observers[end], step);
		for (int i = EVENTS; i < END_FIELDS; i++)
			has_all &= runner->trace->ends[step][end][i] >=
				   runner->due->ends[step][end][i];
	}
	return has_all;
}

static bool has_drained(struct runner *runner, int step)
{
	struct ibv_qp *qp = runner->ends[runner->program->steps[step].end].qp;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	TRY(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return !attr.sq_draining;
}

/* After a wrong status, what is due may never come. */
static bool has_gone_astray(const struct runner *runner)
{
	for (int id = 0; runner->knows_statuses && id < runner->program->request_count; id++) {
		const uint32_t *fields = runner->trace->completions[id];

		if (fields[STEP] != NEVER && fields[STATUS] != runner->due->completions[id][STATUS])
			return true;
	}
	return false;
}

static bool await(struct runner *runner, bool (*has_come)(struct runner *, int), int step)
{
	struct wait wait = {};

	while (!has_come(runner, step)) {
		if (has_gone_astray(runner))
			return false;
		if (!keep_waiting(&wait)) {
			runner->trace->timed_out = true;
			return false;
		}
	}
	return true;
}

static void move(struct end *end, enum ibv_qp_state state, bool asks_for_event)
{
	struct ibv_qp_attr attr = { .qp_state = state, .en_sqd_async_notify = asks_for_event };

	TRY(ibv_modify_qp(end->qp, &attr,
			  IBV_QP_STATE | (asks_for_event ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0)));
}

static bool reset(struct runner *runner, int step)
{
	if (!await(runner, has_events, step))
		return false;
	has_completions(runner, step);
	EACH_END(end)
		reset_end(&runner->ends[end]);
	/* A reset waits for the C driver's tasks, so it has now raised all that it ever will. */
	has_events(runner, step);
	has_completions(runner, step);
	has_notifications(runner, step);
	return true;
}

static bool take_step(struct runner *runner, int index)
{
	const struct step *step = &runner->program->steps[index];
	struct end *ends = runner->ends, *end = &ends[step->end];
	uint32_t *error = &runner->trace->ends[index][step->end][POST_ERROR];

	switch (step->action) {
	case CONNECT:
		/* The new connection may use the PSNs of the old one's last packets. */
		if (index)
			exchange_markers(ends[0].host, ends[1].host);
		EACH_END(i)
			connect_end(&ends[i], step->connection, i);
		return true;
	case POST_RECEIVES:
		return !(*error = post_receives(end, runner->program, step));
	case POST_SENDS:
		return !(*error = post_sends(end, runner->program, step));
	case ARM_SRQ:
		TRY(ibv_modify_srq(end->srq, &(struct ibv_srq_attr){ .srq_limit = step->srq_limit },
				   IBV_SRQ_LIMIT));
		return true;
	case MOVE:
		move(end, step->state, step->asks_for_event);
		return step->state != IBV_QPS_SQD || await(runner, has_drained, index);
	case PAUSE:
		exchange_markers(ends[0].host, ends[1].host);
		return true;
	case SETTLE:
	case INSPECT:
		return await(runner, has_completions, index) &&
		       (step->action == SETTLE || await(runner, has_states, index)) &&
		       await(runner, has_notifications, index) && !has_gone_astray(runner);
	default:
		return reset(runner, index);
	}
}

void run(const struct program *program, const struct pairing *pairing, const struct trace *due,
	 bool knows_statuses, struct trace *trace)
{
	struct runner runner = {
		.program = program, .due = due, .knows_statuses = knows_statuses, .trace = trace
	};

	clear(program, trace);
	running = &runner;
	running_pairing = pairing->name;
	EACH_END(i) {
		struct end *end = &runner.ends[i];

		end->host = pairing->hosts[i];
		end->peer = &runner.ends[!i];
		runner.observers[i] = (struct observer){
			.program = program, .trace = trace, .end = end, .index = i
		};
		create_end(end, program, i);
	}
	while (trace->steps_done < program->step_count && take_step(&runner, trace->steps_done))
		trace->steps_done++;
	if (trace->steps_done < program->step_count) {
		EACH_END(i)
			reset_end(&runner.ends[i]);
		EACH_END(i)
			discard_leftovers(runner.ends[i].host);
	}
	EACH_END(i)
		destroy_end(&runner.ends[i]);
	running = NULL;
}
