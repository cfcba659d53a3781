# SPDX-License-Identifier: GPL-2.0
"""Each allocation in the creation of an XRC object fails in turn."""

import contextlib
from pathlib import Path

import pytest
from device.test_allocation_failure import DEBUGFS, injection, sweep
from device.test_teardown import objects
from harness import kernel

from xrc.support import CREATIONS, Target

__all__ = ["injection"]
pytestmark = [pytest.mark.provider, pytest.mark.debug_only, pytest.mark.timeout(1800)]


@contextlib.contextmanager
def only_charged_allocations():
    """The RDMA core keeps a domain busy for good if its own allocation for a new target fails."""
    switches = [*Path("/sys/kernel/slab").glob("kmalloc-cg-*/failslab")]
    switches += [DEBUGFS / "failslab/cache-filter", DEBUGFS / "fail_page_alloc/ignore-gfp-wait"]
    for switch in switches:
        switch.write_text("1")
    try:
        yield
    finally:
        for switch in switches:
            switch.write_text("0")


@pytest.mark.parametrize("kind", CREATIONS)
def test_creation(pair, kernel_log, kind):
    end = Target(pair.a)
    before = objects(end.device)
    with only_charged_allocations() if kind == "target" else contextlib.nullcontext():
        assert sweep(lambda: CREATIONS[kind](end), kernel_log) > 0
    assert objects(end.device) == before


def test_nothing_has_leaked(lab):
    lab.pair()
    lab.clear()
    assert kernel.leaks() == ""
