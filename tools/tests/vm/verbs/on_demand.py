# SPDX-License-Identifier: GPL-2.0
"""Gives an endpoint an on-demand region."""

import ctypes
import mmap

from harness.verbs import ALL_ACCESS
from pyverbs import enums as e
from pyverbs.mr import MR

PAGE, SIZE = mmap.PAGESIZE, 16 * mmap.PAGESIZE
ON_DEMAND = ALL_ACCESS | e.IBV_ACCESS_ON_DEMAND


def unpin(end, kind, start=0, memory=None):
    """Gives an end memory that nothing has touched, in an on-demand region."""
    end.pinned = end.memory, end.mr
    end.memory = memory or mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE)
    end.address = ctypes.addressof(ctypes.c_char.from_buffer(end.memory))
    if kind == "implicit":
        end.mr = MR(end.pd, access=ON_DEMAND, implicit=True)
    else:
        end.mr = MR(end.pd, SIZE - start, ON_DEMAND, address=end.address + start)
    end.rkey = end.mr.rkey
    return end
