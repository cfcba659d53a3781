// SPDX-License-Identifier: GPL-2.0
/* Finds and prints the differences between a run and what the C driver leads us to expect. */
#include "trace.h"

enum { MAX_SHOWN = 6 };

struct comparison {
	const struct program *program;
	const struct pairing *pairing;
	int differences;
};

/* Starts a line for a difference, unless enough are shown. */
static bool report(struct comparison *comparison, int end)
{
	if (comparison->differences++ >= MAX_SHOWN)
		return false;
	printf("Seed %u, %s, %s, end %c: ", comparison->program->seed, comparison->pairing->name,
	       type_name(comparison->program->type), 'a' + end);
	return true;
}

static void print_completion_field(int field, uint32_t actual, uint32_t expected)
{
	static const char *const names[] = {
		[IS_MISPLACED] = "being in the wrong queue or order",
		[OPCODE] = "opcode",
		[BYTES] = "byte_len",
		[FLAGS] = "wc_flags",
		[IMMEDIATE] = "imm_data",
		[NAMES_INVALIDATED_KEY] = "having the right invalidated_rkey",
		[NAMES_SENDER] = "having the right src_qp",
		[SERVICE_LEVEL] = "sl",
		[PKEY_INDEX] = "pkey_index",
	};

	if (field == STATUS)
		printf("status is '%s', not '%s'\n", ibv_wc_status_str(actual),
		       ibv_wc_status_str(expected));
	else if (field == STEP && actual == NEVER)
		printf("no completion, but one was due in step %u\n", expected);
	else if (field == STEP && expected == NEVER)
		printf("a completion in step %u, but none was due\n", actual);
	else if (field == STEP)
		printf("completed in step %u, not %u\n", actual, expected);
	else if (field >= HEADER_WORDS)
		printf("word %d of the header is %#x, not %#x\n", field - HEADER_WORDS, actual,
		       expected);
	else
		printf("%s is %#x, not %#x\n", names[field], actual, expected);
}

static void compare_completion(struct comparison *comparison, int id, const uint32_t *actual,
			       const uint32_t *expected)
{
	const struct request *request = &comparison->program->requests[id];
	enum fault fault = request->message ? request->message->fault : request->fault;

	for (int field = actual[STEP] == NEVER ? STEP : STATUS; field < COMPLETION_FIELDS;
	     field++) {
		if (actual[field] == expected[field])
			continue;
		if (report(comparison, request->end)) {
			printf("#%d %s (%s): ", id, operation_name(request), fault_name(fault));
			print_completion_field(field, actual[field], expected[field]);
		}
		/* The other fields then differ as a matter of course. */
		if (field == STATUS || field == STEP)
			return;
	}
}

static void compare_end(struct comparison *comparison, int step, int end, const uint32_t *actual,
			const uint32_t *expected)
{
	static const char *const names[] = {
		[POST_ERROR] = "the error of the post",
		[STRAY_COMPLETIONS] = "the count of unknown or repeated wr_ids",
		[NOTIFICATIONS] = "the count of solicited notifications",
		[STATE] = "qp_state",
		[SEND_PSN] = "sq_psn",
		[READ_DEPTH] = "max_rd_atomic",
		[SERVED_DEPTH] = "max_dest_rd_atomic",
	};

	for (int field = 0; field < END_FIELDS; field++) {
		if (actual[field] == expected[field] || !report(comparison, end))
			continue;
		if (field < EVENTS)
			printf("in step %d, %s", step, names[field]);
		else
			printf("in step %d, the count of events '%s'", step,
			       ibv_event_type_str(field - EVENTS));
		printf(" is %u, not %u\n", actual[field], expected[field]);
	}
}

static void compare_memory(struct comparison *comparison, int end, const uint8_t *expected)
{
	const uint8_t *actual = comparison->pairing->hosts[end]->memory;
	uint32_t first = 0, last = comparison->program->ends[end].memory_used - 1;

	if (!memcmp(actual, expected, last + 1) || !report(comparison, end))
		return;
	while (first < last && actual[first] == expected[first])
		first++;
	while (last > first && actual[last] == expected[last])
		last--;
	printf("memory differs from offset %u to %u: the first byte is %#x, not %#x\n", first, last,
	       actual[first], expected[first]);
}

/* Returns the number of differences. The hosts must still hold the memory of the run. */
int compare(const struct program *program, const struct pairing *pairing,
	    const struct trace *expected, uint8_t (*memory)[MEMORY_SIZE], const struct trace *trace)
{
	struct comparison comparison = { .program = program, .pairing = pairing };
	bool is_whole = trace->steps_done == program->step_count;

	for (int id = 0; id < program->request_count; id++) {
		const uint32_t *actual = trace->completions[id], *due = expected->completions[id];

		if (actual[STEP] != NEVER ||
		    (trace->timed_out ? (int)due[STEP] <= trace->steps_done : is_whole))
			compare_completion(&comparison, id, actual, due);
	}
	/* The step that was given up is incomplete, and of interest only if nothing else is. */
	for (int step = 0; step < trace->steps_done + (!is_whole && !comparison.differences);
	     step++) {
		EACH_END(end)
			compare_end(&comparison, step, end, trace->ends[step][end],
				    expected->ends[step][end]);
	}
	if (is_whole) {
		EACH_END(end)
			compare_memory(&comparison, end, memory[end]);
	} else if (report(&comparison, program->steps[trace->steps_done].end)) {
		printf("%s in step %d\n", trace->timed_out ? "timed out" : "gave up",
		       trace->steps_done);
	}
	return comparison.differences;
}
