/* SPDX-License-Identifier: GPL-2.0 */
/* A verbs program for two queue pairs, as data that names no device, key or address. */
#ifndef PROGRAM_H
#define PROGRAM_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "../check.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))
#define EACH_END(end) for (int end = 0; end < ENDS; end++)

enum {
	ENDS = 2,
	MAX_CONNECTIONS = 3,
	MAX_STEPS = 160,
	MAX_REQUESTS = 400,
	MAX_SPANS = 6,
	MAX_LIST = 8,
	PORT_MTU = 4096,
	ROUTE_HEADER = 40,
	NEVER = MAX_STEPS,
};

/* An end's memory starts with the target, which only its peer touches. Its own buffers follow. */
enum { TARGET_SIZE = 40 << 10, MEMORY_SIZE = 1 << 20 };

enum key {
	KEY_ALL,
	KEY_TARGET,
	KEY_LOCAL_ONLY,
	KEY_NO_RIGHTS,
	KEY_OTHER_PD,
	REGIONS,
	KEY_WINDOW_1 = REGIONS,
	KEY_WINDOW_2,
	KEY_WRONG,
	KEYS,
};

enum { WINDOWS = KEY_WRONG - KEY_WINDOW_1 };

enum fault {
	NO_FAULT,
	BAD_SOURCE,
	BAD_DESTINATION,
	BAD_RKEY,
	BAD_RANGE,
	NO_REGION_RIGHT,
	NO_WINDOW_RIGHT,
	CLOSED_WINDOW,
	NO_QP_RIGHT,
	NO_READ_DEPTH,
	BAD_INVALIDATE,
	BAD_BIND,
	SHORT_RECEIVE,
	BAD_RECEIVE,
	NO_RECEIVE,
	SILENT_PEER,
	WRONG_QKEY,
	OWN_QKEY,
	LONG_DATAGRAM,
	FAULTS,
};

struct span {
	uint32_t offset, length;
	enum key key;
};

/* Its index is its wr_id. */
struct request {
	int end;
	bool is_receive;
	enum ibv_wr_opcode opcode;
	unsigned int flags;
	enum fault fault;
	int span_count;
	struct span spans[MAX_SPANS];
	/* What it reads, writes, binds or invalidates. */
	struct span remote;
	unsigned int window_access;
	uint32_t immediate;
	uint64_t compare_add, swap;
	/* Of a receive: the request that it is meant for, if any. */
	const struct request *message;
	/* The step in which the C driver completes it, or NEVER. */
	int due;
};

struct connection {
	enum ibv_mtu mtu;
	bool is_ipv6;
	uint8_t traffic_class, hop_limit;
	uint32_t qkey;
	struct side {
		uint32_t psn;
		unsigned int access;
		uint8_t read_depth, served_depth, timeout, retries, rnr_retries, rnr_timer;
		bool stays_in_rtr;
	} sides[ENDS];
};

enum action {
	CONNECT,
	POST_RECEIVES,
	POST_SENDS,
	ARM_SRQ,
	MOVE,
	/* Lets the packets that are on their way arrive. */
	PAUSE,
	/* Takes the completions that are due. */
	SETTLE,
	/* The same, and queries the queue pairs. */
	INSPECT,
	/* Resets both queue pairs, and takes the events of their connection. */
	RESET,
};

struct step {
	enum action action;
	int end;
	const struct connection *connection;
	/* The posts take those of these requests that are their end's and their queue's. */
	int first, count;
	uint32_t srq_limit;
	/* Of the end: after a move, or as it posts. */
	enum ibv_qp_state state;
	bool asks_for_event;
	/* Of INSPECT: no request has failed, so the PSNs do not depend on timing. */
	bool is_intact;
	/* What to wait for on the C driver. */
	struct {
		enum ibv_qp_state state;
		int limit_events;
		bool last_receive_event;
	} due[ENDS];
};

struct program {
	uint32_t seed;
	enum ibv_qp_type type;
	struct queues {
		bool has_srq, signals_all;
		uint32_t depth, max_spans, max_inline, memory_used;
	} ends[ENDS];
	int connection_count, step_count, request_count;
	struct connection connections[MAX_CONNECTIONS];
	struct step steps[MAX_STEPS];
	struct request requests[MAX_REQUESTS];
};

void generate(struct program *program, uint32_t seed);
const uint8_t *initial_memory(const struct program *program, int end);

void describe(const struct program *program);
const char *type_name(enum ibv_qp_type type);
const char *operation_name(const struct request *request);
const char *fault_name(enum fault fault);

static inline uint32_t mtu_bytes(enum ibv_mtu mtu)
{
	return 128u << mtu;
}

static inline uint32_t length_of(const struct request *request)
{
	uint32_t length = 0;

	for (int i = 0; i < request->span_count; i++)
		length += request->spans[i].length;
	return length;
}

static inline bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static inline bool is_write(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static inline bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
	       opcode == IBV_WR_SEND_WITH_INV;
}

static inline bool fetches(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

static inline bool takes_receive(enum ibv_wr_opcode opcode)
{
	return is_send(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static inline bool has_immediate(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

#endif
