/* SPDX-License-Identifier: GPL-2.0 */
/* Two connected RC QPs in one process, on the devices that the command line names. */
#ifndef PAIR_H
#define PAIR_H

#include <infiniband/verbs.h>

#include "check.h"

#define QUEUE_DEPTH 64
#define FULL_ACCESS                                                                  \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | \
	 IBV_ACCESS_REMOTE_ATOMIC)

/* Sends and receives share the CQ. */
struct end {
	struct ibv_context *context;
	int gid_index;
	union ibv_gid gid;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	/* For `connect_end`. `open_end` makes it half a second. */
	uint8_t timeout;
	/* Likewise. `open_end` makes them the port's MTU, and QUEUE_DEPTH if that fits. */
	enum ibv_mtu path_mtu;
	uint8_t max_rd_atomic, max_dest_rd_atomic;
};

/* Makes all but the QP. The words are DEVICE GID_INDEX. */
void open_end(struct end *end, char **words);
struct ibv_qp *create_qp(struct end *end, enum ibv_qp_type type);
struct ibv_ah_attr address_of(const struct end *peer, const struct end *from);
/* Brings the RC QP of `end` to RTS. */
void connect_end(struct end *end, const struct end *peer);
/* Brings the UD QP of `end` to RTS. */
void start_datagram_qp(struct end *end, uint32_t qkey);
/* Gives two open ends RC QPs, and connects those. */
void join_ends(struct end *a, struct end *b);
/* The words are DEVICE GID_INDEX DEVICE GID_INDEX. */
void connect_pair(struct end *a, struct end *b, char **words);
struct ibv_mr *register_memory(struct end *end, void *memory, size_t length, int access);
void post_rdma(struct end *end, enum ibv_wr_opcode opcode, void *local, uint32_t lkey,
	       void *remote, uint32_t rkey, uint32_t length);
struct ibv_wc next_completion(struct end *end);
struct ibv_wc expect_success(struct end *end);

#endif
