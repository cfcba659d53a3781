# SPDX-License-Identifier: GPL-2.0
"""Transfers when the driver's workers have one CPU and no priority."""

from itertools import cycle, islice
from pathlib import Path

import pytest
from harness.process import run
from harness.recipes import command
from harness.verbs import QKEY, Endpoint, connected, transfer
from pyverbs import enums as e

SETTINGS = [Path("/sys/bus/workqueue/devices/rust_rxe", name) for name in ("nice", "cpumask")]


@pytest.fixture(autouse=True)
def confined_workers(pair):
    defaults = [setting.read_text() for setting in SETTINGS]
    run(*command("CPU time", page="security"))
    assert [int(setting.read_text()) for setting in SETTINGS] == [0, 1]
    yield
    for setting, default in zip(SETTINGS, defaults, strict=True):
        setting.write_text(default)


@pytest.mark.parametrize("operation", ["write", "read"])
def test_a_stream_flows(pair, operation):
    a, b = connected(pair, size=4 << 20)
    transfer(a, b, operation, 1 << 16, count=64)


def test_a_burst_of_datagrams_within_one_device_loses_none(pair):
    # More than may wait for a CPU, so the sender has to be held back.
    count = 12000
    a, b = (Endpoint(pair.a, e.IBV_QPT_UD, depth=count) for _ in range(2))
    ah = a.ah(b.ip)
    # A longer datagram cannot join the batch of the one before.
    lengths = islice(cycle(range(768, 1024, 4)), count)
    requests = [a.request(e.IBV_WR_SEND, size, wr_id=index) for index, size in enumerate(lengths)]
    for request in requests:
        request.set_wr_ud(ah, b.qpn, QKEY)
        b.post_recv(2048, wr_id=request.wr_id)
    before = a.device.counters()
    a.post_together(*requests)
    a.complete(count, timeout=60)
    assert "rx_backlog_full" not in a.device.changes(before)
    assert [done.wr_id for done in b.complete(count, timeout=60)] == list(range(count))
