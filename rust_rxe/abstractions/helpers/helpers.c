// SPDX-License-Identifier: GPL-2.0
/*
 * Inline functions and macros that the abstractions call. Each helper only forwards. bindgen
 * reads this file too, and Rust sees the helpers without their prefix.
 */

#include <linux/module.h>

/* The driver's version. A device shows it as that of its firmware. */
#define RXE_CONST_VERSION_MAJOR 0
#define RXE_CONST_VERSION_MINOR 1
#define RXE_CONST_VERSION_PATCH 0

/* The `module!` macro has no key for this. */
MODULE_VERSION(__stringify(RXE_CONST_VERSION_MAJOR) "." __stringify(RXE_CONST_VERSION_MINOR) "."
	       __stringify(RXE_CONST_VERSION_PATCH));

#define HELPER(type, name, ...)			\
	type rxe_helper_##name(__VA_ARGS__);	\
	type rxe_helper_##name(__VA_ARGS__)

#include "compat/compat.h"

#include "core.c"
#include "debugfs.c"
#include "dma_buf.c"
#include "memory.c"
#include "methods.c"
#include "netdev.c"
#include "rdma.c"
#include "skbuff.c"
#include "socket.c"
#include "trace.c"

#ifdef __BINDGEN__
#include "constants.c"
#endif
