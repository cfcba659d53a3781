/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the parts of the generator share.
 *
 * A program's results must not depend on timing. So it goes in rounds, each of which ends in a
 * completion that proves all before it done, and the two ends never race for memory or a window.
 */
#ifndef GENERATOR_H
#define GENERATOR_H

#include "program.h"

enum {
	REMOTE_RIGHTS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC
};

/* The `due` of a request until its round ends. */
enum { THIS_ROUND = -1 };

struct generator {
	uint64_t random;
	struct program *program;
	struct connection *connection;
	int round_start;
	bool may_drain, is_intact, is_last_connection;
	struct plan {
		enum ibv_qp_state state;
		int limit_events;
		/* The drivers leave it in different states, which a move to ERR makes equal. */
		bool must_move_to_error;
		/* The latest READ of this round. */
		const struct request *read;
		struct window {
			bool is_bound, is_used_in_round, is_changed_in_round;
			uint32_t offset, length;
			unsigned int access;
		} windows[WINDOWS];
	} ends[ENDS];
};

/* SplitMix64. */
static inline uint64_t random_word(struct generator *g)
{
	uint64_t word = g->random += 0x9e3779b97f4a7c15;

	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
	word = (word ^ word >> 27) * 0x94d049bb133111eb;
	return word ^ word >> 31;
}

static inline uint32_t between(struct generator *g, uint32_t least, uint32_t most)
{
	return least + random_word(g) % ((uint64_t)most - least + 1);
}

static inline bool percent(struct generator *g, uint32_t chance)
{
	return between(g, 1, 100) <= chance;
}

#define ONE_OF(g, ...)                                        \
	({                                                    \
		const int choices_[] = { __VA_ARGS__ };       \
		choices_[between(g, 0, COUNT(choices_) - 1)]; \
	})

static inline struct window *window_of(struct generator *g, int end, enum key key)
{
	return &g->ends[end].windows[key - KEY_WINDOW_1];
}

/* requests.c */
unsigned int right_for(enum ibv_wr_opcode opcode);
uint32_t random_length(struct generator *g);
struct request *add_transfer(struct generator *g, int end, enum ibv_wr_opcode opcode,
			     uint32_t length);
struct request *add_receive(struct generator *g, int end, uint32_t capacity,
			    const struct request *message);
struct request *add_receive_for(struct generator *g, const struct request *message);
struct request *add_bind(struct generator *g, int end, enum key key, unsigned int access);
struct request *add_invalidation(struct generator *g, int end, enum ibv_wr_opcode opcode);
void add_requests(struct generator *g, int end, int count);
void add_read_and_overwrite(struct generator *g, int end);
void add_last_request(struct generator *g, int end);
struct request *add_flushed_request(struct generator *g, int end);
void signal_request(struct request *request);

/* faults.c */
enum fault choose_fault(struct generator *g);
void prepare_connection_for(struct generator *g, enum fault fault, int end);
void add_dropped_request(struct generator *g, int end);
void add_requests_after_error(struct generator *g, int end);
void add_failing_round(struct generator *g, enum fault fault, int end);

/* generate.c */
struct step *add_step(struct generator *g, enum action action, int end);
void add_posts(struct generator *g, enum action action, int end);
void add_move(struct generator *g, int end, enum ibv_qp_state state);
void end_round(struct generator *g, enum action action);

#endif
