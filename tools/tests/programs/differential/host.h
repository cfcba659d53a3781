/* SPDX-License-Identifier: GPL-2.0 */
/* A device with what every program reuses, and the objects that one program makes on it. */
#ifndef HOST_H
#define HOST_H

#include <time.h>

#include "program.h"

enum { PATIENCE_SECONDS = 30 };

struct host {
	bool is_ours;
	struct ibv_context *context;
	/* For IPv4, then IPv6. */
	int gid_indices[2];
	union ibv_gid gids[2];
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	/* The receive CQ is always armed for solicited completions. */
	struct ibv_cq *send_cq, *receive_cq, *marker_cq;
	struct ibv_qp *marker_qp;
	/* To the peer with the C driver, then to the one with ours. */
	struct ibv_ah *marker_paths[2];
	uint8_t *memory;
	struct ibv_mr *regions[REGIONS];
};

struct end {
	struct host *host;
	struct end *peer;
	struct ibv_qp *qp;
	struct ibv_srq *srq;
	struct ibv_ah *ah;
	struct ibv_mw *windows[WINDOWS];
	/* The key that each send with invalidate named. */
	uint32_t invalidated[MAX_REQUESTS];
};

/* A wait that gives the CPU to the drivers, and has a limit. */
struct wait {
	int turns;
	time_t deadline;
};

/* host.c */
void open_host(struct host *host, char **words, bool is_ours);
struct ibv_ah_attr path_between(const struct host *from, const struct host *to, bool is_ipv6);
void exchange_markers(struct host *a, struct host *b);
bool keep_waiting(struct wait *wait);

/* end.c */
void create_end(struct end *end, const struct program *program, int index);
void connect_end(struct end *end, const struct connection *connection, int index);
void reset_end(struct end *end);
void destroy_end(struct end *end);

/* post.c */
int post_receives(struct end *end, const struct program *program, const struct step *step);
int post_sends(struct end *end, const struct program *program, const struct step *step);

#endif
