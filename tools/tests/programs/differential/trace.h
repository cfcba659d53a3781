/* SPDX-License-Identifier: GPL-2.0 */
/* What a program saw in one run, in terms that do not depend on the devices. */
#ifndef TRACE_H
#define TRACE_H

#include "host.h"

enum completion_field {
	STATUS,
	/* The step that polled it, or NEVER. */
	STEP,
	/* It was in the wrong CQ, named another QP, or came out of turn. */
	IS_MISPLACED,
	/* The verbs define the rest only for success. */
	OPCODE,
	BYTES,
	FLAGS,
	IMMEDIATE,
	NAMES_INVALIDATED_KEY,
	NAMES_SENDER,
	SERVICE_LEVEL,
	PKEY_INDEX,
	HEADER_WORDS,
	COMPLETION_FIELDS = HEADER_WORDS + ROUTE_HEADER / 4,
};

enum end_field {
	POST_ERROR,
	STRAY_COMPLETIONS,
	NOTIFICATIONS,
	STATE,
	SEND_PSN,
	READ_DEPTH,
	SERVED_DEPTH,
	/* A count for each ibv_event_type. */
	EVENTS,
	END_FIELDS = EVENTS + IBV_EVENT_WQ_FATAL + 1,
};

struct trace {
	/* Fewer than the program has, if the run was given up. */
	int steps_done;
	bool timed_out;
	uint32_t completions[MAX_REQUESTS][COMPLETION_FIELDS];
	uint32_t ends[MAX_STEPS][ENDS][END_FIELDS];
};

struct pairing {
	const char *name;
	struct host *hosts[ENDS];
};

/* run.c */
void say_where_it_stopped(void);
void predict(const struct program *program, struct trace *due);
void run(const struct program *program, const struct pairing *pairing, const struct trace *due,
	 bool knows_statuses, struct trace *trace);

/* observe.c */
struct observer {
	const struct program *program;
	struct trace *trace;
	struct end *end;
	int index;
	/* The least wr_id that the send and the receive CQ may give next. */
	uint64_t next_ids[2];
};

void take_completions(struct observer *observer, int step);
void take_notifications(struct observer *observer, int step);
void take_events(struct observer *observer, int step);
void take_attributes(struct observer *observer, int step);
void discard_leftovers(struct host *host);

/* rules.c */
void apply_rules(const struct program *program, const struct pairing *pairing,
		 struct trace *expected);
void forgive_repeated_events(const struct program *program, const struct pairing *pairing,
			     struct trace *trace);
void forgive_partial_reads(const struct program *program, const struct pairing *pairing,
			   uint8_t (*reference)[MEMORY_SIZE]);
bool disable_rule(const char *name);
void print_rule_counts(void);

/* compare.c */
int compare(const struct program *program, const struct pairing *pairing,
	    const struct trace *expected, uint8_t (*memory)[MEMORY_SIZE],
	    const struct trace *trace);

/* coverage.c */
void note_coverage(const struct program *program, const struct trace *trace);
void print_coverage(void);

#endif
