/* SPDX-License-Identifier: GPL-2.0 */
/* The operands are those of the kernel's arch_static_branch! macro. Kbuild keeps what follows the mark. */
#include <linux/jump_label.h>
// Cut here.
::kernel::concat_literals!(ARCH_STATIC_BRANCH_ASM("{symb} + {off} + {branch}", "{l_yes}"))
