# SPDX-License-Identifier: GPL-2.0
import contextlib
from pathlib import Path

import pytest
from harness.features import need_c_driver_in_a_namespace
from harness.process import run, wait_until

from consumers.fabric import Fabric


@pytest.fixture
def fabric(lab, network, pairing):
    if pairing != "us-us":
        need_c_driver_in_a_namespace()
    with contextlib.closing(Fabric(lab, network, pairing)) as fabric:
        yield fabric


@pytest.fixture
def modules(fabric):
    """Loads modules for one test. Some make objects on every device, which other tests count."""
    loaded = []

    def load(name, *parameters):
        run("modprobe", name, *parameters)
        loaded.append(name)

    yield load
    for name in reversed(loaded):
        wait_until(lambda name=name: run("rmmod", name, check=False).status == 0, f"rmmod {name}")


@pytest.fixture
def disk():
    """An empty disk in memory."""
    run("modprobe", "brd", "rd_nr=1", "rd_size=32768")
    yield Path("/dev/ram0")
    wait_until(lambda: run("rmmod", "brd", check=False).status == 0, "the disk to be released")
