# SPDX-License-Identifier: GPL-2.0
"""Transfers while real-time pollers keep the driver's workers off every CPU."""

from pathlib import Path

import pytest
from verbs.support import run_program


@pytest.fixture(autouse=True)
def no_relief():
    """By default the scheduler gives starved tasks a twentieth of each second."""
    shares = list(Path("/sys/kernel/debug/sched/fair_server").glob("cpu*/runtime"))
    defaults = [share.read_text() for share in shares]
    for share in shares:
        share.write_text("0")
    yield
    for share, default in zip(shares, defaults, strict=True):
        share.write_text(default)


def test_streams_complete(pair):
    run_program("realtime_pollers", pair)
