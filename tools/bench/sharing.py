# SPDX-License-Identifier: GPL-2.0
"""The cache lines that more than one QP writes, which is what many CPUs would fight over.

It needs the machine in which scripts/bench loads sharing_plugin.c.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from harness import process

from bench.cost import PROGRAMS
from bench.model import Sample
from bench.testbed import Link, Testbed

SOCKET, DRIVER, KERNEL = (f"lines of the {owner}" for owner in ("socket", "driver", "kernel"))
REQUESTS = 128
# The data path writes a line at least once in a pass.
OFTEN = REQUESTS // 8
VMALLOC_START = re.compile(r"^(\w+)-", re.MULTILINE)
SOCKET_FUNCTION = re.compile(r"udp|^_*(sk|sock)_")
DRIVER_FUNCTION = re.compile(r"\[(rust|rdma)_rxe\]$")
# What these write is their caller's.
LOCK_OR_COUNT = re.compile(r"^_raw_|spin_lock|^rust_helper_")


class Symbols:
    """The functions of the kernel and its modules."""

    def __init__(self) -> None:
        self._rows = sorted(Path("/proc/kallsyms").read_text().splitlines())
        # Modules are above this, and their data counts.
        self.lowest = int(next(row for row in self._rows if row.endswith(" _text")).split()[0], 16)

    def at(self, address: int) -> str:
        row = self._rows[bisect_right(self._rows, f"{address:016x}~") - 1]
        return row.split(maxsplit=2)[2].replace("\t", " ")


def _owner(writers: list[str]) -> str:
    if any(map(DRIVER_FUNCTION.search, writers)):
        return DRIVER
    return SOCKET if any(map(SOCKET_FUNCTION.search, writers)) else KERNEL


def _busy_lines(rows: str) -> Iterator[tuple[str, str]]:
    """The owner and a description of each."""
    symbols = Symbols()
    # Stacks are in the vmalloc area, and the workers of one turn inherit those of the last.
    Path("/proc/sys/kernel/kptr_restrict").write_text("1")  # Or the addresses are hashed.
    starts = VMALLOC_START.findall(Path("/proc/vmallocinfo").read_text())
    stack_areas = {int(start, 0) >> 30 for start in starts if int(start, 0) < symbols.lowest}
    for row in rows.splitlines():
        address, writes, *instructions = (int(word, 0) for word in row.split())
        if writes >= OFTEN and address >> 30 not in stack_areas:
            pairs = batched(map(symbols.at, instructions), 2, strict=True)
            writers = sorted({by if LOCK_OR_COUNT.search(name) else name for name, by in pairs})
            yield _owner(writers), f"{writes / REQUESTS:.1f} writes a request: {', '.join(writers)}"


def shared_lines(testbed: Testbed, size: int, in_flight: int, contender: str) -> Sample:
    """Also lists them, with their writers, in a file."""
    a, b = ((host.device, host.gid_index()) for host in testbed.pair(contender, Link()))
    process.run(PROGRAMS / "bench_sharing", *a, *b, size, in_flight, REQUESTS)
    found = testbed.output / "sharing.lines"
    lines = sorted(_busy_lines(found.read_text()))
    found.unlink()
    listing = "".join(f"{owner}, {description}\n" for owner, description in lines)
    (testbed.output / f"sharing-{size}-{contender}.txt").write_text(listing)
    return {kind: sum(owner == kind for owner, _ in lines) for kind in (SOCKET, DRIVER, KERNEL)}
