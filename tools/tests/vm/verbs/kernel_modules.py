# SPDX-License-Identifier: GPL-2.0
"""The modules of tools/tests/kernel."""

import contextlib
from pathlib import Path

from harness.process import run

from verbs.support import BUILT

DEBUGFS = Path("/sys/kernel/debug")


@contextlib.contextmanager
def loaded(name, *parameters, runner=run):
    runner("insmod", BUILT / f"test-modules/{name}.ko", *parameters)
    try:
        yield
    finally:
        run("rmmod", name)


@contextlib.contextmanager
def holding(hosts, name, qp_type="rc", first=0, second=0, version=4):
    """Runs a scenario, and gives the figures that it reports while its objects still exist."""
    devices = " ".join(f"{host.device} {host.gid_index(version)}" for host in hosts)
    with open(DEBUGFS / "verbs_consumer", "r+b", buffering=0) as control:
        control.write(f"{name} {devices} {qp_type} {first} {second}".encode())
        *lines, verdict = control.read(4096).decode().splitlines()
        assert verdict == "passed", "\n".join(lines)
        yield {key: int(value) for key, value in (line.split("=") for line in lines)}


def scenario(*arguments, **options):
    with holding(*arguments, **options) as figures:
        return figures
