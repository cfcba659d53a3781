// SPDX-License-Identifier: GPL-2.0
/*
 * Measures the cost of many verbs objects. Prints "VALUE METRIC" lines.
 *
 * Usage: objects DEVICE GID_INDEX DEVICE GID_INDEX MODE AMOUNT
 *
 *   qps          AMOUNT connected pairs
 *   overflows    AMOUNT QPs, each with a CQ that overflows
 *   regions      AMOUNT regions of one page
 *   region       one region of AMOUNT MiB
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define MUST(call) ({ __auto_type ok_ = (call); if (!ok_) err(1, "%s", #call); ok_; })

enum { PAGE = 4096, DEPTH = 16, IDLE_DEPTH = 4 };

struct host {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	union ibv_gid gid;
	int gid_index;
};

static struct host hosts[2];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static long kernel_kib(void)
{
	FILE *file = MUST(fopen("/proc/meminfo", "r"));
	long total = 0, value;
	char name[64];

	while (fscanf(file, "%63s %ld%*[^\n]", name, &value) == 2)
		if (!strcmp(name, "Slab:") || !strcmp(name, "VmallocUsed:") || !strcmp(name, "Percpu:"))
			total += value;
	fclose(file);
	return total;
}

static double busy_seconds(void)
{
	FILE *file = MUST(fopen("/proc/stat", "r"));
	long user, system, irq, softirq;

	MUST(fscanf(file, "cpu %ld %*d %ld %*d %*d %ld %ld", &user, &system, &irq, &softirq) == 4);
	fclose(file);
	return (double)(user + system + irq + softirq) / sysconf(_SC_CLK_TCK);
}

static char *memory(size_t length)
{
	char *start = mmap(NULL, length, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	MUST(start != MAP_FAILED);
	return start;
}

static void open_host(struct host *host, const char *name, int gid_index)
{
	struct ibv_device **device = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context;

	while (strcmp(ibv_get_device_name(MUST(*device)), name))
		device++;
	context = MUST(ibv_open_device(*device));
	host->pd = MUST(ibv_alloc_pd(context));
	host->cq = MUST(ibv_create_cq(context, 4096, NULL, NULL, 0));
	host->gid_index = gid_index;
	MUST(!ibv_query_gid(context, 1, gid_index, &host->gid));
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq, int depth)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
		.cap = { .max_send_wr = depth, .max_recv_wr = depth,
			 .max_send_sge = 1, .max_recv_sge = 1 },
	};

	return MUST(ibv_create_qp(pd, &init));
}

/* Element 2n is on the first host, and its peer, 2n + 1, on the second. */
static struct ibv_qp **create_pairs(int pairs, int depth)
{
	struct ibv_qp **qps = MUST(calloc(2 * pairs, sizeof(*qps)));

	for (int i = 0; i < 2 * pairs; i++)
		qps[i] = create_qp(hosts[i % 2].pd, hosts[i % 2].cq, depth);
	return qps;
}

static void connect_pairs(struct ibv_qp **qps, int pairs)
{
	for (int i = 0; i < 2 * pairs; i++) {
		struct ibv_qp_attr attr = {
			.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ACCESS,
			.path_mtu = IBV_MTU_1024, .dest_qp_num = qps[i ^ 1]->qp_num,
			.max_dest_rd_atomic = DEPTH, .max_rd_atomic = DEPTH, .min_rnr_timer = 12,
			.timeout = 14, .retry_cnt = 7, .rnr_retry = 7,
			.ah_attr = { .is_global = 1, .port_num = 1,
				     .grh = { .dgid = hosts[(i ^ 1) % 2].gid, .hop_limit = 64,
					      .sgid_index = hosts[i % 2].gid_index } },
		};

		MUST(!ibv_modify_qp(qps[i], &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				    IBV_QP_ACCESS_FLAGS));
		attr.qp_state = IBV_QPS_RTR;
		MUST(!ibv_modify_qp(qps[i], &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
				    IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER));
		attr.qp_state = IBV_QPS_RTS;
		MUST(!ibv_modify_qp(qps[i], &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
				    IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
	}
}

static void measure_qps(int pairs)
{
	long kib = kernel_kib();
	double start = now(), busy;
	struct ibv_qp **qps = create_pairs(pairs, IDLE_DEPTH);

	printf("%f s to create\n", now() - start);
	start = now();
	connect_pairs(qps, pairs);
	printf("%f s to connect\n", now() - start);
	printf("%f KiB/QP\n", (kernel_kib() - kib) / (2.0 * pairs));
	busy = busy_seconds();
	sleep(1);
	printf("%f %% CPU when idle\n", 100 * (busy_seconds() - busy));
}

/* Each QP flushes more receives than its CQ has room for. */
static void measure_overflows(int count)
{
	struct ibv_context *context = hosts[0].pd->context;
	struct ibv_qp **qps = MUST(calloc(count, sizeof(*qps)));
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_recv_wr *refused, receive = {};
	struct ibv_async_event event;
	double busy;

	for (int i = 0; i < count; i++) {
		qps[i] = create_qp(hosts[0].pd, MUST(ibv_create_cq(context, 1, NULL, NULL, 0)), DEPTH);
		MUST(!ibv_modify_qp(qps[i], &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				    IBV_QP_ACCESS_FLAGS));
		for (int posted = 0; posted <= qps[i]->recv_cq->cqe; posted++)
			MUST(!ibv_post_recv(qps[i], &receive, &refused));
	}
	attr.qp_state = IBV_QPS_ERR;
	busy = busy_seconds();
	for (int i = 0; i < count; i++)
		MUST(!ibv_modify_qp(qps[i], &attr, IBV_QP_STATE));
	for (int overflowed = 0; overflowed < count; ibv_ack_async_event(&event)) {
		MUST(!ibv_get_async_event(context, &event));
		overflowed += event.event_type == IBV_EVENT_CQ_ERR;
	}
	printf("%f CPU s\n", busy_seconds() - busy);
}

static void measure_regions(int count, size_t length)
{
	char *start = memory(count * length);
	long kib = kernel_kib();
	double began = now();

	for (int i = 0; i < count; i++)
		MUST(ibv_reg_mr(hosts[0].pd, start + i * length, length, ACCESS));
	printf("%f s to register\n", now() - began);
	printf("%ld KiB in the kernel\n", kernel_kib() - kib);
}

int main(int argc, char **argv)
{
	if (argc != 7)
		errx(2, "usage: objects DEVICE GID_INDEX DEVICE GID_INDEX MODE AMOUNT");
	const char *mode = argv[5];
	int amount = atoi(argv[6]);

	open_host(&hosts[0], argv[1], atoi(argv[2]));
	open_host(&hosts[1], argv[3], atoi(argv[4]));
	if (!strcmp(mode, "qps"))
		measure_qps(amount);
	else if (!strcmp(mode, "overflows"))
		measure_overflows(amount);
	else if (!strcmp(mode, "regions"))
		measure_regions(amount, PAGE);
	else if (!strcmp(mode, "region"))
		measure_regions(1, (size_t)amount << 20);
	else
		errx(2, "no such mode: %s", mode);
	return 0;
}
