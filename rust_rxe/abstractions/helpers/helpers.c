// SPDX-License-Identifier: GPL-2.0
/*
 * Inline functions and macros that the abstractions call. Each helper only forwards. bindgen
 * reads this file too, and Rust sees the helpers without their prefix.
 */

#include <linux/module.h>

/* The `module!` macro has no key for this. */
MODULE_VERSION("0.1.0");

#define HELPER(type, name, ...)			\
	type rxe_helper_##name(__VA_ARGS__);	\
	type rxe_helper_##name(__VA_ARGS__)

#include "compat/compat.h"

#include "core.c"
#include "memory.c"
#include "netdev.c"
#include "rdma.c"
#include "skbuff.c"
#include "socket.c"
#include "trace.c"

#ifdef __BINDGEN__
#include "constants.c"
#endif
