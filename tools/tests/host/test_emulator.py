# SPDX-License-Identifier: GPL-2.0
"""The emulator that set-up installs is one that a guest can rely on."""

import json
import os
import subprocess

import pytest
from conftest import CHECKOUT


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_cpu_reaches_its_device_while_another_changes_the_memory_map():
    """A boot does that as it scans the PCI bus. A CPU whose end of interrupt then goes to the wrong
    device never gets another tick. The race needs the guest's CPUs to share one of the host's."""
    one_cpu = ("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))))
    vm = (CHECKOUT / "scripts/vm", "--cable", "e1000e")
    script = CHECKOUT / "tools/tests/host/remap_card.py"

    output = subprocess.check_output([*one_cpu, *vm, "--", "python3", script])

    values = json.loads(output)
    assert len(values) == 1, values
