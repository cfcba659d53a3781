# SPDX-License-Identifier: GPL-2.0
"""The guest's kernel: its log, its memory, and the modules under test."""

import os
import re
import time
from pathlib import Path

from harness.process import run

RUST = "rust_rxe"
C = "rxe"
KMEMLEAK = Path("/sys/kernel/debug/kmemleak")

_REPORT = re.compile(
    r"WARNING:|\bBUG\b|Oops|Call Trace:|cut here|blocked for more than|detected stall"
    r"|unregister_netdevice: waiting|suspected memory leak|rust_kernel: panicked"
)

# nvmet_rdma takes nvmet_config_sem and rdma_cm's handler_mutex in both orders: once for a command
# that arrives before its connection's event, and once as a port is removed. No driver takes part.
_NVMETS_OWN_CYCLE = re.compile(
    r"WARNING: possible circular locking(?:(?!</TASK>|-> #2|\[rust_rxe\]).)*?"
    r"-> #1 \((?:&id_priv->handler_mutex|nvmet_config_sem)\)(?:(?!</TASK>|\[rust_rxe\]).)*?"
    r"-> #0 \((?:&id_priv->handler_mutex|nvmet_config_sem)\)(?:(?!\[rust_rxe\]).)*?</TASK>",
    re.DOTALL,
)


def require_virtual_machine() -> None:
    if "virtme_hostname=" not in Path("/proc/cmdline").read_text():
        raise SystemExit("this loads kernel modules, so it runs only in the VM: see `make help`")


def reports_in(log: str) -> list[str]:
    """The lines that show a warning, an oops, a hang or a leak."""
    return [line for line in _NVMETS_OWN_CYCLE.sub("", log).splitlines() if _REPORT.search(line)]


class KernelLog:
    """The kernel's messages since this object was made."""

    def __init__(self) -> None:
        self._source = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._source, 0, os.SEEK_END)
        self._lines: list[str] = []
        self._quiet_since = 0.0

    def lines(self, containing: str = "") -> list[str]:
        while True:
            try:
                record = os.read(self._source, 8192).decode(errors="replace")
            except BlockingIOError:
                return [line for line in self._lines if containing in line]
            except BrokenPipeError:
                self._lines.append("WARNING: the kernel's log overflowed")
            else:
                self._lines.append(record.partition(";")[2].partition("\n")[0])

    def reports(self) -> list[str]:
        return reports_in("\n".join(self.lines()))

    def clear(self) -> None:
        if self.lines():
            self._quiet_since = time.monotonic()
        self._lines.clear()

    def outwait_rate_limit(self) -> None:
        """Earlier lines count against a device's limit for two seconds."""
        time.sleep(max(0, self._quiet_since + 2.1 - time.monotonic()))


def leaks() -> str:
    """What kmemleak finds that it has not reported before. Needs the debug kernel."""
    # It ignores objects younger than five seconds, and reports one only when a second scan agrees.
    time.sleep(5)
    for _ in range(2):
        KMEMLEAK.write_text("scan")
    found = KMEMLEAK.read_text()
    KMEMLEAK.write_text("clear")
    return found


def is_loaded(module: str) -> bool:
    return Path("/sys/module", module, "initstate").exists()


def meminfo(field: str) -> int:
    """A field of /proc/meminfo, in bytes."""
    return int(Path("/proc/meminfo").read_text().split(f"{field}:")[1].split()[0]) * 1024


class Module:
    """rust_rxe.ko, and the parameters that it is loaded with."""

    def __init__(self, path: Path, **usual: object) -> None:
        """`usual` parameters go with every load that does not set them to None."""
        self.path, self._usual = path, usual
        self.parameters: dict[str, object] = {}

    @staticmethod
    def load_dependencies(path: Path) -> None:
        needed = run("modinfo", "-F", "depends", path).output.strip().split(",")
        run("modprobe", "-a", "ib_uverbs", *filter(None, needed))

    def load(self, **parameters: object) -> None:
        self.load_dependencies(self.path)
        given = (self._usual | parameters).items()
        run("insmod", self.path, *(f"{name}={value}" for name, value in given if value is not None))
        self.parameters = parameters

    def unload(self) -> None:
        if is_loaded(RUST):
            run("rmmod", RUST)
        self.parameters = {}

    def provide(self, driver: str) -> None:
        """Makes sure that links of this type can be added."""
        if driver == RUST and not is_loaded(RUST):
            self.load()
        elif driver == C and not is_loaded("rdma_rxe"):
            run("modprobe", "rdma_rxe")
        if not is_loaded("rdma_ucm"):
            run("modprobe", "rdma_ucm")
