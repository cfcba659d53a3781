# SPDX-License-Identifier: GPL-2.0
"""Control groups, with a controller and packet filters."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Self

_ROOT = Path("/sys/fs/cgroup")
_SYS_BPF = {"x86_64": 321, "aarch64": 280}[os.uname().machine]
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_SKB, _INET_INGRESS, _INET_EGRESS = 8, 0, 1
_RETURN_ZERO = struct.pack("B7xB7x", 0xB7, 0x95)


def _bpf(command: int, attributes: bytes) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    result = int(libc.syscall(_SYS_BPF, command, attributes, len(attributes)))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"bpf command {command} failed")
    return result


class Cgroup:
    """A child of the root group. It must be empty again when it is closed."""

    def __init__(self, name: str, controller: str = "memory") -> None:
        (_ROOT / "cgroup.subtree_control").write_text(f"+{controller}")
        self.path = _ROOT / name
        self.path.mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.path.rmdir()

    def add(self, pid: int) -> None:
        (self.path / "cgroup.procs").write_text(str(pid))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this process, and so those that it starts, into the group."""
        self.add(os.getpid())
        try:
            yield
        finally:
            (_ROOT / "cgroup.procs").write_text(str(os.getpid()))

    def drop_all_packets(self) -> None:
        """What systemd does for IPAddressDeny=any. It binds sockets that are made in the group."""
        code, licence = (ctypes.create_string_buffer(text) for text in (_RETURN_ZERO, b"GPL"))
        addresses = map(ctypes.addressof, (code, licence))
        description = struct.pack("IIQQ", _PROG_TYPE_CGROUP_SKB, len(_RETURN_ZERO) // 8, *addresses)
        with contextlib.ExitStack() as descriptors:
            descriptors.callback(os.close, program := _bpf(_PROG_LOAD, description))
            descriptors.callback(os.close, group := os.open(self.path, os.O_RDONLY))
            for direction in (_INET_INGRESS, _INET_EGRESS):
                _bpf(_PROG_ATTACH, struct.pack("4I", group, program, direction, 0))
