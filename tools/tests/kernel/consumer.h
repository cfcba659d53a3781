/* SPDX-License-Identifier: GPL-2.0 */
#ifndef VERBS_CONSUMER_H
#define VERBS_CONSUMER_H

#include <rdma/ib_verbs.h>

#define BUFFER_SIZE SZ_4M
#define QUEUE_DEPTH 64
#define MAX_SGE 4
#define MAX_INLINE 256
#define FIRST_PSN 0xfffff0
#define UD_QKEY 0x1234
#define PATIENCE (20 * HZ)
#define REMOTE_ACCESS \
	(IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IB_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

/* One QP and all that it needs. Sends and receives share the CQ. */
struct end {
	struct ib_device *device;
	unsigned int gid_index;
	union ib_gid gid;
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_srq *srq;
	struct ib_qp *qp;
	struct ib_ah *ah;
	struct ib_mr *mr;
	struct end *peer;
	u8 *buffer;
	atomic_t last_wqe_events;
};

/* One run of a scenario. Its objects last until the file that started it is closed. */
struct run {
	struct end a, b;
	enum ib_qp_type type;
	unsigned int arg[2];
	bool use_srq;
	/* With core_cq the core polls the CQs, in poll_context. Otherwise the scenario does. */
	bool core_cq;
	enum ib_poll_context poll_context;
	ib_comp_handler handler;
	/* The scenario's own memory, freed after the CQs are gone. */
	void *state;
	char report[512];
	size_t report_length;
};

__printf(2, 3) void report(struct run *run, const char *format, ...);

/* These end the calling function with an error, and say where in the report. */
#define CHECK(condition)                                                          \
	do {                                                                      \
		if (!(condition)) {                                               \
			report(run, "%s:%d: %s\n", __func__, __LINE__, #condition); \
			return -EIO;                                              \
		}                                                                 \
	} while (0)

#define CHECK_EQUAL(actual, expected)                                              \
	do {                                                                       \
		long long got_ = (actual), want_ = (expected);                     \
		if (got_ != want_) {                                               \
			report(run, "%s:%d: %s is %lld, not %lld\n", __func__,     \
			       __LINE__, #actual, got_, want_);                    \
			return -EIO;                                               \
		}                                                                  \
	} while (0)

#define TRY(call) CHECK_EQUAL(call, 0)

/* pair.c */
int connect_pair(struct run *run);
void release_pair(struct run *run);
void fill(u8 *bytes, size_t length, u32 seed);
struct ib_sge buffer_sge(struct end *end, size_t offset, u32 length);
int create_ah(struct run *run, struct end *end, u32 flags);
int post_receive(struct end *end, struct ib_recv_wr *wr);
int receive_into(struct end *end, size_t offset, u32 length);
int post_message(struct end *end, const struct ib_send_wr *wr);
int post_rdma(struct end *end, enum ib_wr_opcode opcode, struct ib_sge sge, u64 address, u32 rkey);
int expect_status(struct run *run, struct end *end, enum ib_wc_status status, struct ib_wc *wc);
int expect_success(struct run *run, struct end *end, enum ib_wc_opcode opcode);
int post_registration(struct run *run, struct end *end, int access);
int expose(struct run *run, struct end *end, u32 length, int access);

/* transfers.c */
int scenario_send(struct run *run);
int scenario_inline(struct run *run);
int scenario_write(struct run *run);
int scenario_read(struct run *run);
int scenario_atomics(struct run *run);
int scenario_ping_pong(struct run *run);
int scenario_bad_posts(struct run *run);
int scenario_unsignalled(struct run *run);
int scenario_port(struct run *run);

/* registration.c */
int scenario_fast_registration(struct run *run);
int scenario_invalidate(struct run *run);
int scenario_stale_registration(struct run *run);
int scenario_registration_limit(struct run *run);
int scenario_remote_dma_region(struct run *run);
int scenario_hold_keys(struct run *run);

/* user_memory.c */
int scenario_user_region(struct run *run);

/* contexts.c */
int scenario_drain(struct run *run);
int scenario_handler(struct run *run);
int scenario_interrupts_off(struct run *run);
int scenario_missed_events(struct run *run);

/* moderation.c */
int scenario_moderation(struct run *run);

#endif
