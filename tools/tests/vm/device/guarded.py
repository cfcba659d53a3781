# SPDX-License-Identifier: GPL-2.0
"""Regions set in memory that no key covers, to show that the driver stays inside them."""

from harness.verbs import ALL_ACCESS, Endpoint, connect, transfer
from pyverbs import enums as e
from pyverbs.mr import MR

SECRET = b"\xee" * 8
SIZE = 8192
# Not on page boundaries, so that only the driver's own checks protect the rest of each page.
_OPEN, _READ_ONLY, _WRITE_ONLY = 4200, 20200, 36200


class Guarded:
    """Replaces an endpoint's region with three: open, read-only, and one closed to reading."""

    def __init__(self, end):
        self.end = end
        base = end.address
        end.mr.close()
        end.memory[:] = SECRET * (len(end.memory) // len(SECRET))
        for offset in (_OPEN, _READ_ONLY):
            end.memory[offset : offset + SIZE] = b"\x11" * SIZE
        writable = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE
        rights = {_OPEN: ALL_ACCESS, _READ_ONLY: e.IBV_ACCESS_REMOTE_READ, _WRITE_ONLY: writable}
        self.regions = [
            (base + offset, MR(end.pd, SIZE, access, address=base + offset))
            for offset, access in rights.items()
        ]
        end.address, end.mr = self.regions[0]
        end.rkey = end.mr.rkey
        self._expected = self._protected()

    def _protected(self):
        memory = self.end.memory
        return memory[:_OPEN] + memory[_OPEN + SIZE : _WRITE_ONLY] + memory[_WRITE_ONLY + SIZE :]

    @property
    def open_bytes(self):
        return self.end.memory[_OPEN : _OPEN + SIZE]

    def is_intact(self):
        return self._protected() == self._expected


class Bystander:
    """Two QPs of a host's device, which must go on working whatever happens to the others."""

    def __init__(self, host):
        self._ends = connect(Endpoint(host), Endpoint(host))

    def check(self):
        for operation in ("write", "read", "send"):
            transfer(*self._ends, operation, 5000)


def edge_value(rng, bits):
    top = (1 << bits) - 1
    edges = (0, 1, 2, 7, 8, 255, 1024, top >> 1, (top >> 1) + 1, top - 7, top)
    return (rng.choice(edges) if rng.random() < 0.7 else rng.getrandbits(bits)) & top
