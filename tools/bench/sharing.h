/* SPDX-License-Identifier: GPL-2.0 */
/* What the guest's sharing.c and QEMU's sharing_plugin.c agree on. */
#ifndef SHARING_H
#define SHARING_H

/* Each pair of QPs has a turn. */
#define PAIRS 8
/* A jump to this address begins a turn, or ends it. scripts/bench links a function there. */
#define SWITCH_ADDRESS 0x52584000

#endif
