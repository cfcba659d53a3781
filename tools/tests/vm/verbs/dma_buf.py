# SPDX-License-Identifier: GPL-2.0
"""dma-bufs: udmabuf's, and those of tools/tests/kernel, which any kernel can have."""

import contextlib
import fcntl
import os
import struct

from harness.process import wait_until

from verbs.kernel_modules import DEBUGFS, loaded

QUIRKS = ("none", "io memory", "no vmap", "movable", "read-only", "no attachment", "no cpu access")
_FOLDER = DEBUGFS / "dma_buf_exporter"
_FIRST_COMMAND, _UDMABUF_CREATE = 0x58E0, 0x40187542


def udmabuf(size):
    """A descriptor that is the only reference to its memory."""
    with open(os.memfd_create("dma-buf", os.MFD_ALLOW_SEALING), "r+b") as memory:
        memory.truncate(size)
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        with open("/dev/udmabuf", "r+b", buffering=0) as device:
            request = bytearray(struct.pack("IIQQ", memory.fileno(), 1, 0, size))
            return fcntl.ioctl(device, _UDMABUF_CREATE, request)


def exported(size, quirk="none"):
    with open(_FOLDER / "export", "rb", buffering=0) as file:
        return fcntl.ioctl(file, _FIRST_COMMAND + QUIRKS.index(quirk), size)


def held():
    """How many of the exporter's buffers, attachments, kernel maps and CPU accesses there are."""
    names = ("buffers", "attachments", "maps", "accesses")
    return tuple(int((_FOLDER / name).read_text()) for name in names)


@contextlib.contextmanager
def exporting():
    with loaded("dma_buf_exporter"):
        yield
        wait_until(lambda: held() == (0, 0, 0, 0), "every dma-buf to be released")
