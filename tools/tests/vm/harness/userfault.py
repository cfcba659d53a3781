# SPDX-License-Identifier: GPL-2.0
"""A page that arrives only when the test supplies it, through userfaultfd."""

import ctypes
import fcntl
import mmap
import os
import select
import struct
from typing import Self

from harness.process import Failure

_SYS_USERFAULTFD = {"x86_64": 323, "aarch64": 282}[os.uname().machine]
_API_VERSION, _MODE_MISSING = 0xAA, 1
_UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_COPY = 0xC018AA3F, 0xC020AA00, 0xC028AA03


class WithheldPage:
    """Whoever touches the page, which must be absent, waits until it is supplied or this closes."""

    def __init__(self, address: int) -> None:
        self._address = address
        libc = ctypes.CDLL(None, use_errno=True)
        self._faults = int(libc.syscall(_SYS_USERFAULTFD, os.O_CLOEXEC | os.O_NONBLOCK))
        if self._faults < 0:
            raise OSError(ctypes.get_errno(), "userfaultfd failed")
        self._control(_UFFDIO_API, _API_VERSION, 0, 0)
        self._control(_UFFDIO_REGISTER, address, mmap.PAGESIZE, _MODE_MISSING, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._faults)

    def _control(self, command: int, *words: int) -> None:
        fcntl.ioctl(self._faults, command, struct.pack(f"{len(words)}Q", *words))

    def wait_until_wanted(self, timeout: float = 10) -> None:
        if not select.select([self._faults], [], [], timeout)[0]:
            raise Failure(f"waited {timeout} s for a fault on the withheld page")

    def supply(self, content: bytes) -> None:
        source = ctypes.create_string_buffer(content, mmap.PAGESIZE)
        self._control(_UFFDIO_COPY, self._address, ctypes.addressof(source), mmap.PAGESIZE, 0, 0)
