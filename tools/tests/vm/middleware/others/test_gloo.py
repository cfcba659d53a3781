# SPDX-License-Identifier: GPL-2.0
"""Gloo's collectives over its ibverbs transport, with two ranks on each device."""

import pytest

from middleware.others import PROGRAMS
from middleware.traffic import over_rdma

pytestmark = pytest.mark.slow

ELEMENTS, ROUNDS, COLLECTIVES = 20000, 3, 4


@pytest.mark.parametrize("version", [4, 6])
def test_gloo(pair, tmp_path, version):
    hosts = [*pair, *pair]
    common = [PROGRAMS / "gloo_collectives", tmp_path, len(hosts), ELEMENTS, ROUNDS]
    # In each collective, each rank but the broadcast's root takes in a whole vector or more.
    with over_rdma(pair, ROUNDS * COLLECTIVES * (len(hosts) - 1) * ELEMENTS * 8 // 1024):
        ranks = [
            host.start(*common, rank, host.device, host.gid_index(version))
            for rank, host in enumerate(hosts)
        ]
        outputs = [process.wait().output for process in ranks]
    for rank, output in enumerate(outputs):
        assert output == f"rank {rank} passed {ROUNDS * COLLECTIVES} collectives\n"
