# SPDX-License-Identifier: GPL-2.0
"""`rdma resource show`, which anyone may run, while what it lists is destroyed."""

import time

import pytest
from harness.process import Process
from harness.verbs import Endpoint
from pyverbs import enums as e
from pyverbs.qp import QP, QPCap, QPInitAttr

pytestmark = [pytest.mark.debug, pytest.mark.short]

SECONDS = 8


def test_queue_pairs_are_listed_while_they_are_destroyed(pair):
    end = Endpoint(pair.a)
    init = QPInitAttr(qp_type=e.IBV_QPT_RC, scq=end.cq, rcq=end.cq, cap=QPCap())
    show = f"resource show qp link {pair.a.device}/1"
    destroyed, deadline = 0, time.monotonic() + SECONDS
    with Process("sh", "-c", f"yes {show} | rdma -dd -b - >/dev/null") as lister:
        while time.monotonic() < deadline or destroyed < 100:
            QP(end.pd, init).close()
            destroyed += 1
        assert not lister.ended(), lister
