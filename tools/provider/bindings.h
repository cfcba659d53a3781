/* SPDX-License-Identifier: GPL-2.0 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <infiniband/driver.h>
#include <rdma/ib_user_ioctl_cmds.h>
