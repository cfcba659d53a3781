# SPDX-License-Identifier: GPL-2.0
"""Samples where the CPUs spend a run. `scripts/bench` reads the samples outside the machine."""

import os
import re
import shutil
import signal
from collections.abc import Callable
from pathlib import Path

from harness.process import Process

from bench.model import Sample


def profiled(measure: Callable[[str], Sample], name: str, folder: Path) -> Callable[[str], Sample]:
    def run(contender: str) -> Sample:
        samples = Path("/tmp", re.sub(r"\W+", "_", f"{name} {contender}") + ".perf")
        record: tuple[object, ...]
        record = ("perf", "record", "-aBN", "--all-kernel", "-e", "cpu-clock", "-o", samples)
        if os.cpu_count() == 1:
            # On the counted clock a whole run lasts a twentieth of a second.
            record += ("-c", "20011")
            # The first run also loads modules and makes the hosts, which takes far longer.
            measure(contender)
        with Process(*record, "sh", "-c", "echo sampling; exec sleep 1d") as perf:
            # The counted clock races ahead while the guest waits for the host's files.
            perf.wait_for_output("sampling", timeout=3600)
            sample = measure(contender)
            perf.kill(signal.SIGINT)
        shutil.move(samples, folder / samples.name, shutil.copyfile)
        if not (folder / "kallsyms").exists():
            shutil.copyfile("/proc/kallsyms", folder / "kallsyms")
        return sample

    return run
