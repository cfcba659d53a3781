# SPDX-License-Identifier: GPL-2.0
import pytest


@pytest.fixture
def wire(lab):
    """Two hosts that send frame by frame, through a bridge whose faults end with the test."""
    pair = lab.pair(bridged=True)
    pair.set_offloads(False)
    pair.set_faults(None)
    yield pair
    pair.set_faults(None)
