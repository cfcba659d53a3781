// SPDX-License-Identifier: GPL-2.0
/* Names each device, and the provider that serves it. Only ours has thread domains. */
#include "pair.h"

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(devices);
	for (; *devices; devices++) {
		struct ibv_context *context = ibv_open_device(*devices);

		CHECK(context);
		CHECK(ibv_create_cq(context, 1, NULL, NULL, 0));
		printf("%s %s\n", ibv_get_device_name(*devices),
		       ibv_alloc_td(context, &(struct ibv_td_init_attr){}) ? "rust_rxe" : "stock");
	}
	return 0;
}
