// SPDX-License-Identifier: GPL-2.0
/*
 * Sends vendor MADs from one device's QP 1 to another's, through /dev/infiniband/umad*.
 * Up to 216 bytes make single MADs, and more make one RMPP transfer. The MAD layer matches answers
 * and RMPP's ACKs by the GIDs in a GRH, so over IPv4 only a single MAD with no answer works.
 *
 * Usage: mad_transfer DEVICE GID_INDEX GID DEVICE GID_INDEX GID LENGTH
 */
#include <arpa/inet.h>
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>
#include <poll.h>
#include <stddef.h>

#include "check.h"

#define VENDOR_CLASS UMAD_CLASS_VENDOR_RANGE2_START
#define HEADER offsetof(struct umad_vendor_packet, data)
#define EXCHANGES 10
#define RETRIES 20
#define PATIENCE_MS 60000
/* The MAD layer never resends a segment whose timeout is 2000 ms or less. */
#define RMPP_TIMEOUT_MS 3000
#define SINGLE_TIMEOUT_MS 300

struct port {
	int file, agent, gid_index;
	struct in6_addr gid;
};

static uint8_t oui[3] = { 0x00, 0x14, 0x05 };
static size_t length;

static struct port open_port(char **words)
{
	long methods[16 / sizeof(long)] = { 1 << UMAD_METHOD_SET };
	struct port port = { .file = umad_open_port(words[0], 1), .gid_index = atoi(words[1]) };

	CHECK(port.file >= 0);
	CHECK_EQUAL(inet_pton(AF_INET6, words[2], &port.gid), 1);
	port.agent = umad_register_oui(port.file, VENDOR_CLASS, UMAD_RMPP_VERSION, oui, methods);
	CHECK(port.agent >= 0);
	return port;
}

static void *allocate_mad(void)
{
	void *umad = calloc(1, umad_size() + sizeof(struct umad_vendor_packet) + length);

	CHECK(umad);
	return umad;
}

static uint8_t *payload(void *umad)
{
	return (uint8_t *)umad_get_mad(umad) + HEADER;
}

static void *create_request(const struct port *from, const struct port *to, uint32_t number)
{
	void *umad = allocate_mad();
	struct umad_vendor_packet *mad = umad_get_mad(umad);
	ib_mad_addr_t *address = umad_get_mad_addr(umad);

	mad->mad_hdr = (struct umad_hdr){
		.base_version = UMAD_BASE_VERSION,
		.mgmt_class = VENDOR_CLASS,
		.class_version = 1,
		.method = UMAD_METHOD_SET,
		.tid = htobe64(number),
	};
	if (length > UMAD_LEN_VENDOR_DATA) {
		mad->rmpp_hdr.rmpp_version = UMAD_RMPP_VERSION;
		mad->rmpp_hdr.rmpp_rtime_flags = UMAD_RMPP_FLAG_ACTIVE;
	}
	memcpy(mad->oui, oui, sizeof(oui));
	fill(payload(umad), length, number);
	umad_set_addr(umad, 0, 1, 0, UMAD_QKEY);
	address->grh_present = 1;
	address->gid_index = from->gid_index;
	address->hop_limit = 64;
	memcpy(address->gid, &to->gid, sizeof(address->gid));
	return umad;
}

/* Receives a MAD, and checks it against the request that its transaction id names. */
static uint32_t receive(const struct port *port, void *umad, uint8_t method)
{
	int expected = HEADER + (length > UMAD_LEN_VENDOR_DATA ? length : UMAD_LEN_VENDOR_DATA);
	struct umad_hdr *header = umad_get_mad(umad);
	uint8_t *sent = malloc(length);
	int received = expected;

	CHECK_EQUAL(umad_recv(port->file, umad, &received, PATIENCE_MS), port->agent);
	CHECK_EQUAL(umad_status(umad), 0);
	CHECK_EQUAL(received, expected);
	CHECK_EQUAL(header->method, method);
	fill(sent, length, be64toh(header->tid));
	TRY(memcmp(payload(umad), sent, length));
	free(sent);
	return be64toh(header->tid);
}

/* Answers the request each time that it arrives, until an answer gets back. */
static void exchange(const struct port *a, const struct port *b, uint32_t number)
{
	struct pollfd files[] = { { a->file, POLLIN, 0 }, { b->file, POLLIN, 0 } };
	void *umad = create_request(a, b, number);
	struct umad_hdr *header = umad_get_mad(umad);

	TRY(umad_send(a->file, a->agent, umad, HEADER + length, SINGLE_TIMEOUT_MS, RETRIES));
	for (;;) {
		CHECK(poll(files, 2, PATIENCE_MS) > 0);
		if (files[0].revents)
			break;
		receive(b, umad, UMAD_METHOD_SET);
		TRY(memcmp(umad_get_mad_addr(umad)->gid, &a->gid, sizeof(a->gid)));
		header->method = UMAD_METHOD_GET_RESP;
		umad_set_addr(umad, 0, 1, 0, UMAD_QKEY);
		TRY(umad_send(b->file, b->agent, umad, HEADER + length, 0, 0));
	}
	CHECK_EQUAL(receive(a, umad, UMAD_METHOD_GET_RESP), number);
	free(umad);
}

int main(int argc, char **argv)
{
	struct port a, b;

	CHECK_EQUAL(argc, 8);
	length = atol(argv[7]);
	TRY(umad_init());
	a = open_port(argv + 1);
	b = open_port(argv + 4);
	if (length > UMAD_LEN_VENDOR_DATA || IN6_IS_ADDR_V4MAPPED(&a.gid)) {
		TRY(umad_send(a.file, a.agent, create_request(&a, &b, 1), HEADER + length,
			      RMPP_TIMEOUT_MS, RETRIES));
		CHECK_EQUAL(receive(&b, allocate_mad(), UMAD_METHOD_SET), 1);
	} else {
		for (uint32_t number = 1; number <= EXCHANGES; number++)
			exchange(&a, &b, number);
	}
	puts("passed");
	return 0;
}
