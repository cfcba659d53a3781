# SPDX-License-Identifier: GPL-2.0
import re

import pytest
from harness.process import run

from verbs.kernel_modules import loaded


def seeds(text):
    """A count, or the first and the last."""
    if not (match := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9})", text)):
        raise ValueError(text)
    if not (chosen := range(int(match[1] or 1), int(match[2]) + 1)):
        raise ValueError(text)
    return chosen


def pytest_addoption(parser):
    parser.addoption("--seeds", type=seeds, default="20000", help="those of the differential soak")


@pytest.fixture
def wire(lab):
    """Two hosts that send frame by frame, through a bridge whose faults end with the test."""
    pair = lab.pair(bridged=True)
    pair.set_offloads(False)
    pair.set_faults(None)
    yield pair
    pair.set_faults(None)


@pytest.fixture(scope="module")
def consumer_module():
    run("modprobe", "ib_core")
    with loaded("verbs_consumer"):
        yield
