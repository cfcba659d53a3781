# SPDX-License-Identifier: GPL-2.0
"""Completion events that wait for a count or a period."""

import errno

import pytest
from device.raw_commands import moderate_cq
from harness.rules import Rules
from pyverbs import enums as e

from verbs.kernel_modules import scenario
from verbs.support import End, run_program

pytestmark = pytest.mark.debug


@pytest.mark.provider
def test_a_processs_events_wait(pair):
    run_program("moderation", pair)


@pytest.mark.usefixtures("consumer_module")
def test_a_kernel_consumers_events_wait(pair):
    scenario(pair, "moderation")


@pytest.mark.stock_provider
def test_a_stock_context_has_no_moderation(pair):
    end = End(pair.a, e.IBV_QPT_UD)
    assert end.context.query_device_ex().cq_mod_caps.max_cq_count == 0
    with pytest.raises(OSError) as refusal:
        moderate_cq(end, 4, 100)
    assert refusal.value.errno == errno.EOPNOTSUPP


@pytest.mark.provider
def test_a_rule_fails_the_verb(pair):
    end = End(pair.a, e.IBV_QPT_UD)
    with Rules(end.device) as rules:
        rules.add("fail modify_cq nth=2 errno=ENOSPC")
        moderate_cq(end, 4, 100)
        with pytest.raises(OSError) as refusal:
            moderate_cq(end, 4, 100)
        moderate_cq(end, 4, 100)
    assert refusal.value.errno == errno.ENOSPC
