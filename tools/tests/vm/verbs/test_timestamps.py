# SPDX-License-Identifier: GPL-2.0
"""The times of completions."""

import errno
import re

import pytest
from harness import programs
from harness.process import run
from pyverbs import enums as e
from pyverbs.cq import CQEX, CqInitAttrEx

from verbs.support import End, program_words, refused


@pytest.mark.provider
@pytest.mark.parametrize("offset", [0, 1000000, -1], ids=["host", "ahead", "behind"])
def test_times_lie_between_post_and_poll_in_any_time_namespace(pair, offset):
    namespace = ["unshare", "--time", "--fork", f"--monotonic={offset}"] if offset else []
    assert "passed" in run(*namespace, *program_words("timestamps", pair)).output


@pytest.mark.provider
def test_pingpong_with_timestamps(pair):
    for output in programs.pingpong(pair.a, pair.b, "-t"):
        least, most = (
            int(re.search(rf"{which} receive completion clock cycles = (\d+)", output)[1])
            for which in ("Min", "Max")
        )
        assert 0 < least <= most < 60e9


@pytest.mark.stock_provider
def test_a_stock_context_has_no_times(pair):
    context = End(pair.a).context
    device = context.query_device_ex()
    assert (device.completion_timestamp_mask, device.hca_core_clock) == (0, 0)
    with refused(errno.EOPNOTSUPP):
        CQEX(context, CqInitAttrEx(wc_flags=e.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP))
