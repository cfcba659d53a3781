# SPDX-License-Identifier: GPL-2.0
"""Gives an endpoint a region in a dma-buf or in device memory, in place of its own."""

import mmap
import os

from harness.verbs import ALL_ACCESS
from pyverbs import enums as e
from pyverbs.device import DM, AllocDmAttr
from pyverbs.mr import DMMR, DmaBufMR

from verbs.dma_buf import exported, udmabuf

DM_ACCESS = ALL_ACCESS | e.IBV_ACCESS_ZERO_BASED


class DeviceBytes:
    """Device memory, sliced as an `mmap` is."""

    def __init__(self, dm, size):
        self.dm, self._size = dm, size

    def __len__(self):
        return self._size

    def __getitem__(self, part):
        start, stop, _ = part.indices(self._size)
        return self.dm.copy_from_dm(start, stop - start)

    def __setitem__(self, part, data):
        self.dm.copy_to_dm(part.indices(self._size)[0], data, len(data))


def use_dma_buf(end, descriptor, start=0, length=None, access=ALL_ACCESS):
    """`memory` is the whole buffer, and `address` that of the region. Closes the descriptor."""
    try:
        size = os.fstat(descriptor).st_size
        end.mr = DmaBufMR(end.pd, length or size - start, access, descriptor, start)
        end.memory = mmap.mmap(descriptor, size, trackfd=False)
    finally:
        os.close(descriptor)
    end.address, end.rkey = start, end.mr.rkey
    return end


def use_device_memory(end, size, start=0, length=None, access=ALL_ACCESS):
    end.memory = DeviceBytes(DM(end.context, AllocDmAttr(size)), size)
    access |= e.IBV_ACCESS_ZERO_BASED
    end.mr = DMMR(end.pd, length or size - start, access, end.memory.dm, start)
    end.address, end.rkey = 0, end.mr.rkey
    return end


BACKINGS = {
    "udmabuf": lambda end, size, **part: use_dma_buf(end, udmabuf(size), **part),
    "dma-buf": lambda end, size, **part: use_dma_buf(end, exported(size), **part),
    "device memory": use_device_memory,
}
